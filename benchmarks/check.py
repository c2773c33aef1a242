"""A bare `kubeslice check` on a kubeadm node, beside that of release 0.1.0. It has no kubelet to ask."""

from __future__ import annotations

import compileall
import os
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

RELEASE, ROUNDS = "f198836", 31


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Sandbox() as sandbox:
        release, node = Path(scratch, "release"), Root(Path(scratch, "node"))
        release.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "--extract"], input=archive, cwd=release, check=True)
        kubeadm = DISTRIBUTIONS["kubeadm deb"]
        node.put_all(kubeadm.files)
        node.put_all({path.replace("/usr/lib", "/etc"): text for path, text in kubeadm.units.items()})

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
        for _ in range(ROUNDS):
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
    print(f"check: {ours:.3f} s = {ours / theirs:.2f} x that of 0.1.0 ({theirs:.3f} s)")


if __name__ == "__main__":
    main()
