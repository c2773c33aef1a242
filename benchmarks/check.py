"""A bare `check` on a kubeadm node, beside that of release 0.2.0, and beside the kubelet's own start."""

from __future__ import annotations

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import CHECKOUT
from kubeslice.sandbox import Sandbox
from tests.inputs.distributions import DISTRIBUTIONS, Root
from tests.node_files import OVERLAY
from tests.vm.images import kubelet_program

RELEASE, ROUNDS = "d6deafb", 31


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Sandbox() as sandbox:
        release, node = Path(scratch, "release"), Root(Path(scratch, "node"))
        release.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "--extract"], input=archive, cwd=release, check=True)
        kubeadm = DISTRIBUTIONS["kubeadm deb"]
        node.put_all(kubeadm.files)
        Path(scratch).chmod(0o755)  # The kubelet is run as nobody.
        kubelet = shutil.copy(kubelet_program(), scratch)
        node.put_all(
            {
                path.replace("/usr/lib", "/etc"): text.replace("/usr/bin/kubelet", kubelet)
                for path, text in kubeadm.units.items()
            }
        )

        command = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            OVERLAY,
            str(node.path),
            sys.executable,
            "-m",
            "kubeslice",
            "check",
        ]
        seconds: dict[Path, list[float]] = {CHECKOUT: [], release: []}
        for source in seconds:
            compileall.compile_dir(source / "kubeslice", quiet=1)
        starts = []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            subprocess.run([kubelet, "--version"], check=True, capture_output=True)
            starts.append(time.perf_counter() - began)
            for source, times in seconds.items():
                began = time.perf_counter()
                subprocess.run(
                    command,
                    cwd=source,
                    env={**os.environ, **sandbox.environment},
                    check=True,
                    capture_output=True,
                )
                times.append(time.perf_counter() - began)
    ours, theirs = map(statistics.median, seconds.values())
    start = statistics.median(starts)
    print(f"check: {ours:.3f} s = {ours / theirs:.2f} x that of 0.2.0 ({theirs:.3f} s)")
    print(f"the difference is {(ours - theirs) / start:.2f} x the kubelet's start ({start:.3f} s)")


if __name__ == "__main__":
    main()
