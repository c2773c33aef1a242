"""floor.py LIBRARY COUNT: the least that any client can do. One bare call a slice, 32 at once, no checks."""

from __future__ import annotations

import asyncio
import importlib
import sys
import time
from typing import Any

SYSTEMD = "org.freedesktop.systemd1"
BUS = "org.freedesktop.DBus"
PROPERTIES = [
    *((f"{kind}Accounting", "b", True) for kind in ("Memory", "CPU", "IO", "Tasks")),
    ("DefaultDependencies", "b", False),
    ("CPUWeight", "t", 4),
    ("MemoryMax", "t", 128 * 2**20),
    ("CPUQuotaPeriodUSec", "t", 100_000),
    ("CPUQuotaPerSecUSec", "t", 500_000),
]


async def make_slices(package: str, count: int) -> float:
    library, aio = importlib.import_module(package), importlib.import_module(f"{package}.aio")
    bus = await aio.MessageBus(bus_type=library.BusType.SYSTEM).connect()
    rule = "type='signal',member='JobRemoved'"
    await bus.call(library.Message(BUS, "/org/freedesktop/DBus", BUS, "AddMatch", signature="s", body=[rule]))
    loop, places = asyncio.get_running_loop(), asyncio.Semaphore(32)
    jobs = {f"kubepods-burstable-pod{number}.slice": loop.create_future() for number in range(count)}

    def on_message(message: Any) -> None:
        if message.member == "JobRemoved" and message.body[2] in jobs:
            jobs[message.body[2]].set_result(message.body[3])

    async def make(name: str) -> None:
        properties = [[key, library.Variant(signature, value)] for key, signature, value in PROPERTIES]
        method = SYSTEMD, "/org/freedesktop/systemd1", f"{SYSTEMD}.Manager", "StartTransientUnit"
        async with places:
            body = [name, "replace", properties, []]
            reply = await bus.call(library.Message(*method, signature="ssa(sv)a(sa(sv))", body=body))
            assert not reply.error_name, reply.body
            assert await jobs[name] == "done"

    bus.add_message_handler(on_message)
    began = time.perf_counter()
    await asyncio.gather(*map(make, jobs))
    return time.perf_counter() - began


if __name__ == "__main__":
    print(asyncio.run(make_slices(sys.argv[1], int(sys.argv[2]))))
