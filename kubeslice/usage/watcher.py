"""The stream of pressure events. It never uses the bus, which often hangs when memory is short."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncGenerator

from kubeslice.kernel.events import Notifier
from kubeslice.model.eviction import SHORTEST_WAIT_SECONDS, Pressure, PressureEvent
from kubeslice.usage.meter import Meter
from kubeslice.usage.oom_kills import OomKills


async def watch(meter: Meter, kills: OomKills) -> AsyncGenerator[PressureEvent, None]:
    """The kernel cannot notify on a working-set threshold, so the thresholds are polled.

    A change of `memory.events` ends the wait early: a pod has reached a limit, or has had an OOM kill.
    """
    settings = meter.tree.settings
    pressure = Pressure(settings.thresholds, settings.transition_seconds)
    events_file = f"{meter.cgroups.directory('memory', meter.pods_path)}/memory.events"
    with contextlib.closing(Notifier(events_file)) as notifier, contextlib.closing(kills):
        kills.listen(notifier.wake)
        while True:
            notifier.arm()
            kills.look()
            while kills.ready:
                yield PressureEvent("oom-kill", pressure.conditions, **kills.ready.popleft()._asdict())
            readings, now = meter.signals(pressure.signals), time.monotonic()
            meter.pressure.observe(readings, now)
            for event in pressure.observe(readings, now):
                yield event
            await notifier.wait(0 if kills.ready else pressure.wait_seconds, at_least=SHORTEST_WAIT_SECONDS)
