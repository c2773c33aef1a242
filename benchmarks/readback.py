"""The share of `sync_pods` that goes to cgroupfs, which a private systemd lacks. It boots a guest for it."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kubeslice
from benchmarks.common import manifest
from kubeslice.slices.writer import Writer

PODS = 250
STEPS = {"read_back": "reading limits back", "_write_cgroupfs": "huge page limits"}
seconds: Counter[str] = Counter()


def timed(name: str) -> Callable[..., Any]:
    method = getattr(Writer, name)

    def with_timing(*arguments: Any) -> Any:
        began = time.perf_counter()
        try:
            return method(*arguments)
        finally:
            seconds[name] += time.perf_counter() - began

    return with_timing


async def measure() -> None:
    async with kubeslice.connect(kubeslice.NodeConfig()) as node:
        await node.apply()
        for name in STEPS:
            setattr(Writer, name, timed(name))
        began = time.perf_counter()
        assert not (await node.sync_pods(map(manifest, range(PODS)))).failures
        whole = time.perf_counter() - began
    shares = ", ".join(f"{title} {seconds[name] / whole:.0%}" for name, title in STEPS.items())
    print(f"{PODS} pods in {whole:.1f} s: {shares}")


if __name__ == "__main__":
    if "kubeslice_guest=" in Path("/proc/cmdline").read_text():
        asyncio.run(measure())
    else:
        from tests.vm.guest import Guest

        with Guest("257") as guest:
            guest.copy_in(Path(__file__).parent, "/src/benchmarks")
            print(guest.run("python -m benchmarks.readback", timeout=900).stdout, end="")
