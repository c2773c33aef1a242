"""The background loop behind `Node.start_reconciling`."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Union

from kubeslice.manifests.lists import parse_pods
from kubeslice.model.report import Report
from kubeslice.pods.manager import PodManager

log = logging.getLogger(__name__)

PodSource = Callable[[], Union[Iterable[object], Awaitable[Iterable[object]]]]


async def keep_reconciling(
    manager: PodManager, active_pods: PodSource, interval: float, *, prune: bool
) -> None:
    while True:
        try:
            for finding in (await _reconcile(manager, active_pods, prune=prune)).findings:
                if finding.severity == "error" or finding.code == "resize-abandoned":
                    log.warning("%s", finding)
        except Exception:
            log.exception("reconciling failed; trying again in %g s", interval)
        await asyncio.sleep(interval)


async def _reconcile(manager: PodManager, active_pods: PodSource, *, prune: bool) -> Report:
    with manager.order.for_fetched_list() as later_calls:
        listed = active_pods()
        pods = parse_pods(await listed if inspect.isawaitable(listed) else listed)
        if not pods.given:
            # A source that has lost its data also gives an empty list, so every pod is left as it is.
            later_calls.listed.update(pod.uid for pod in await manager.list_pods())
        return await manager.apply(pods, later_calls, prune=prune and pods.given > 0, keep_going=True)
