"""Making pod slices: `sync_pods` beside go-systemd and the floor, in turns, each on a fresh sandbox."""

from __future__ import annotations

import argparse
import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kubeslice
from benchmarks.common import LIBRARIES, environment_for, manifest
from kubeslice.sandbox import Sandbox

PEERS = Path(__file__).with_name("peers")
# A variable of its own, so that a child that is run by hand cannot reach the machine's systemd.
SANDBOX_BUS = "KUBESLICE_BENCHMARK_BUS"


async def sync_twice(count: int) -> list[float]:
    manifests, seconds = [manifest(number) for number in range(count)], []
    async with kubeslice.connect(kubeslice.NodeConfig(), bus_address=os.environ[SANDBOX_BUS]) as node:
        for is_first in (True, False):
            began = time.perf_counter()
            report = await node.sync_pods(manifests)
            seconds.append(time.perf_counter() - began)
            assert report.changed == is_first and not report.failures
    return seconds


def build_go_peer(folder: Path) -> Path:
    source = folder / "src/peer"
    source.mkdir(parents=True)
    shutil.copy(PEERS / "kubelet_calls.go", source)
    (source / "go.mod").write_text("module peer\n")  # lets a GOPATH build resolve the /v22 in an import
    settings = ["GO111MODULE=off", f"GOPATH={folder}:/usr/share/gocode"]
    subprocess.run(["env", *settings, "go", "build", "-o", "peer"], cwd=source, check=True)
    return source / "peer"


def measure(command: list[object], library: str = "") -> list[float]:
    with Sandbox() as sandbox:
        kubeslice.apply_sync(kubeslice.NodeConfig(), bus_address=sandbox.address)
        environment = {**environment_for(library), **sandbox.environment, SANDBOX_BUS: sandbox.address}
        printed = subprocess.check_output(list(map(str, command)), env=environment, text=True)
    return [float(word) for word in printed.split()]


def compare(count: int, rounds: int, go_peer: Path) -> None:
    samples: dict[str, list[float]] = {}
    for _ in range(rounds):
        samples.setdefault("go", []).extend(measure([go_peer, count, 32]))
        for library in LIBRARIES:
            floor = measure([sys.executable, PEERS / "floor.py", library, count])
            ours = measure([sys.executable, "-m", "benchmarks.pods", "--only-sync", count], library)
            for name, seconds in zip(("floor", "first", "again"), floor + ours):
                samples.setdefault(f"{name} {library}", []).append(seconds)
    median = {name: statistics.median(seconds) for name, seconds in samples.items()}
    for library in LIBRARIES:
        floor, first, again = (median[f"{name} {library}"] for name in ("floor", "first", "again"))
        ratios = [ours / peer for ours, peer in zip(samples[f"first {library}"], samples["go"])]
        low, _, high = statistics.quantiles(ratios)
        print(
            f"{count:5} pods, {library}: {first:.3f} s"
            f" = {first / median['go']:.2f} x go-systemd ({median['go']:.3f} s),"
            f" with quartiles {low:.2f} and {high:.2f},"
            f" = {first / floor:.2f} x floor ({floor:.3f} s);"
            f" again {again:.3f} s = {again / first:.2f} x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[110, 250, 1000])
    parser.add_argument("--rounds", type=int, help="31 by default, and 11 from 1,000 pods")
    parser.add_argument("--only-sync", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_sync:
        print(*asyncio.run(sync_twice(options.counts[0])))
        return
    with tempfile.TemporaryDirectory() as folder:
        go_peer = build_go_peer(Path(folder))
        for count in options.counts:
            # A short run is the noisiest, so it is repeated more often.
            compare(count, options.rounds or (31 if count < 1000 else 11), go_peer)


if __name__ == "__main__":
    main()
