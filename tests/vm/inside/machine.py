"""The guest's own systemd and kernel, read without kubeslice."""

import contextlib
import os
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

import kubeslice

from ...helpers import MI, wait_until

CGROUPS = Path("/sys/fs/cgroup")
V2 = (CGROUPS / "cgroup.controllers").exists()
MEMORY_CAP = "MemoryMax" if V2 else "MemoryLimit"
_V1_FILES = {"memory.max": "memory.limit_in_bytes", "memory.current": "memory.usage_in_bytes"}


def run(*command, check=True):
    return subprocess.run(command, check=check, capture_output=True, text=True).stdout.strip()


SYSTEMD = int(run("systemctl", "--version").split()[1])


def show(unit, name):
    return run("systemctl", "show", "--value", "--property", name, unit)


def kernel_file(path, name):
    """A cgroup's file, given by its v2 name."""
    if V2:
        return CGROUPS / path.lstrip("/") / name
    return CGROUPS / name.partition(".")[0] / path.lstrip("/") / _V1_FILES.get(name, name)


def kernel(path, name):
    """The file's number, or None for no limit."""
    word = kernel_file(path, name).read_text().split()[0]
    return int(word) if word.isdigit() and int(word) < 2**62 else None


def cpu_share(path):
    return kernel(path, "cpu.weight" if V2 else "cpu.shares")


def controllers(path):
    if V2:
        return set(kernel_file(path, "cgroup.controllers").read_text().split())
    return {hierarchy.name for hierarchy in CGROUPS.iterdir() if (hierarchy / path.lstrip("/")).is_dir()}


def cgroups_named(*patterns):
    # os.walk, unlike rglob, passes over a cgroup that vanishes meanwhile.
    found = (path for path, _, _ in os.walk(CGROUPS))
    return sorted(
        path for path in found if any(fnmatch(os.path.basename(path), pattern) for pattern in patterns)
    )


@contextlib.contextmanager
def without_recursive_protection():
    """A runtime clears this mount option in the same way when it starts a privileged pod."""
    run("mount", "-o", "remount,nsdelegate", "--options-mode=ignore", "/sys/fs/cgroup")
    try:
        yield
    finally:
        run("mount", "-o", "remount,nsdelegate,memory_recursiveprot", "/sys/fs/cgroup")


def start(name, slice_unit, script):
    run(
        "systemd-run",
        f"--unit=test-{name}",
        f"--slice={slice_unit}",
        "--property=OOMPolicy=continue",
        "sh",
        "-c",
        script,
    )
    return f"test-{name}.service"


def hold_memory(name, slice_unit, path, mebibytes):
    """Start a service that keeps this much, and wait until it has it."""
    before = kernel(path, "memory.current")
    service = start(name, slice_unit, f"dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock | sleep 600")
    wait_until(lambda: kernel(path, "memory.current") >= before + (mebibytes - 1) * MI)
    return service


def processes(service):
    hierarchy = CGROUPS if V2 else CGROUPS / "systemd"
    return (hierarchy / show(service, "ControlGroup").lstrip("/") / "cgroup.procs").read_text().split()


@pytest.fixture(autouse=True)
async def clean_node():
    """Each test leaves the machine as it found it, by way of `remove`."""
    yield
    run("systemctl", "stop", "test-*")
    run("systemctl", "reset-failed")
    async with kubeslice.connect() as node:
        assert not (await node.remove()).failures
    assert not cgroups_named("*kubepods*", "podruntime.slice", "kube.slice")
    assert not os.path.exists("/run/kubeslice/state.json")
