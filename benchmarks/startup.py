"""`kubeslice apply` as a whole process: beside a Python that only imports its libraries, and as one file."""

from __future__ import annotations

import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import CHECKOUT, LIBRARIES, environment_for
from kubeslice.sandbox import Sandbox

ROUNDS = 41
APPLY = [
    str(Path(sys.executable).with_name("kubeslice")),
    "apply",
    f"--config={CHECKOUT}/examples/kubelet.yaml",
]


def seconds_of(command: list[str], environment: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def peak_mebibytes(environment: dict[str, str]) -> float:
    # Measured from a small parent, since a child's peak starts at its parent's size.
    report = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], capture_output=True, check=True)"
    )
    report += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", report, *APPLY], env=environment)) / 1024


def compare_one_file(folder: str) -> None:
    """The installed package gets dbus-next too. The first run of the one file fills its cache."""
    one_file = f"{folder}/kubeslice.pyz"
    subprocess.run([sys.executable, CHECKOUT / "packaging/one_file.py", one_file], check=True)
    commands = {"installed": APPLY, "one file": [sys.executable, one_file, *APPLY[1:]]}
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            with Sandbox() as sandbox:
                environment = {
                    **environment_for("dbus_next"),
                    **sandbox.environment,
                    "XDG_CACHE_HOME": folder,
                }
                times[name].append(seconds_of(command, environment))
    installed, ours = map(statistics.median, times.values())
    print(
        f"one file: {ours:.3f} s = {ours / installed:.2f} x the installed package ({installed:.3f} s);"
        f" its first run {times['one file'][0]:.3f} s; {Path(one_file).stat().st_size // 1024} KiB"
    )


def main() -> None:
    compileall.compile_dir(CHECKOUT / "kubeslice", quiet=1)  # as pip does on installing
    for library in LIBRARIES:
        imports = [sys.executable, "-c", f"import asyncio, attrs, click, yaml, {library}.aio"]
        baseline, applies = [], []
        for _ in range(ROUNDS):
            with Sandbox() as sandbox:
                environment = {**environment_for(library), **sandbox.environment}
                baseline.append(seconds_of(imports, environment))
                applies.append(seconds_of(APPLY, environment))
        with Sandbox() as sandbox:
            peak = peak_mebibytes({**environment_for(library), **sandbox.environment})
        ours, theirs = statistics.median(applies), statistics.median(baseline)
        print(
            f"{library}: {ours:.3f} s = {ours / theirs:.2f} x the imports ({theirs:.3f} s), in {peak:.1f} MiB"
        )
    with tempfile.TemporaryDirectory() as folder:
        compare_one_file(folder)


if __name__ == "__main__":
    main()
