"""A bare `check` on a kubeadm node, beside the start of the kubelet that it asks."""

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

ROUNDS = 31


def seconds_of(command: list[str], environment: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=CHECKOUT, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Sandbox() as sandbox:
        node, kubeadm = Root(Path(scratch, "node")), DISTRIBUTIONS["kubeadm deb"]
        node.put_all(kubeadm.files)
        Path(scratch).chmod(0o755)  # The kubelet is run as nobody.
        kubelet = shutil.copy(kubelet_program(), scratch)
        for path, text in kubeadm.units.items():
            node.put(path.replace("/usr/lib", "/etc"), text.replace("/usr/bin/kubelet", kubelet))

        compileall.compile_dir(CHECKOUT / "kubeslice", quiet=1)
        on_node = ["unshare", "--mount", "sh", "-c", OVERLAY, str(node.path)]
        commands = ([*on_node, sys.executable, "-m", "kubeslice", "check"], [kubelet, "--version"])
        environment = {**os.environ, **sandbox.environment}
        rounds = [[seconds_of(command, environment) for command in commands] for _ in range(ROUNDS)]
    check, start = map(statistics.median, zip(*rounds))
    print(f"check: {check:.3f} s = {check / start:.1f} x `kubelet --version` ({start:.3f} s)")


if __name__ == "__main__":
    main()
