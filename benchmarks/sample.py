"""`kubeslice sample` beside `kubeslice status --interval 0`, as whole processes on a recorded node."""

from __future__ import annotations

import compileall
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.common import CHECKOUT
from tests.recorded import RecordedNode

PODS, ROUNDS = 110, 21


def main() -> None:
    compileall.compile_dir(CHECKOUT / "kubeslice", quiet=1)
    seconds: dict[str, list[float]] = {"sample": [], "status --interval=0": []}
    with tempfile.TemporaryDirectory() as root:
        node = RecordedNode(root)
        for number in range(PODS):
            node.add_pod(f"{number:08x}-0000-4000-8000-000000000000")
        # The runtime has a shim for each pod, whose mapped files a sample looks up.
        node.add("/podruntime.slice/containerd.service", processes=PODS)
        for pid in range(100, 100 + PODS):
            (node.root / f"proc/{pid}").mkdir()
            (node.root / f"proc/{pid}/status").write_text("Name:\tcontainerd-shim\nRssFile:\t9000 kB\n")
        for _ in range(ROUNDS):
            for command, times in seconds.items():
                words = [sys.executable, "-m", "kubeslice", *command.split(), f"--root={root}"]
                began = time.perf_counter()
                subprocess.run(words, cwd=CHECKOUT, check=True, capture_output=True)
                times.append(time.perf_counter() - began)
    ours, theirs = map(statistics.median, seconds.values())
    print(f"sample: {ours:.3f} s = {ours / theirs:.2f} x status ({theirs:.3f} s), with {PODS} pods")


if __name__ == "__main__":
    main()
