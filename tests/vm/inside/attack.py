"""Runs a stand-in daemon under hostile pods, in a guest of 1 GiB. The tests and the benchmark share this."""

import asyncio
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import attrs

import kubeslice
from kubeslice import NodeConfig

RUN, DATA, CGROUPS = Path("/run/attack"), Path("/var/lib/attack"), Path("/sys/fs/cgroup")
PROGRAM_MIB, LARGE_MIB, SYSTEM_SERVICE_MIB = 60, 400, 300
POD = "kubepods-burstable-podhostile.slice"

RESERVED = NodeConfig(
    kube_reserved={"cpu": "200m", "memory": "128Mi", "pid": "200"},
    system_reserved={"cpu": "100m", "memory": "128Mi", "pid": "200"},
    kube_reserved_cgroup="/podruntime.slice",
    system_reserved_cgroup="/system.slice",
)


class Settings(NamedTuple):
    config: NodeConfig
    home: str = "podruntime.slice"
    of_slice: tuple = ()
    """Properties that are set by hand on the daemon's slice."""


SETTINGS = {
    "stock": Settings(NodeConfig(), "system.slice"),
    "reserved": Settings(RESERVED),
    "enforced": Settings(attrs.evolve(RESERVED, enforce_node_allocatable=["pods", "kube-reserved"])),
    "full": Settings(attrs.evolve(RESERVED, protect="full")),
}
MEMORY_LOADS = ["memory", "memory and system", "the same with swap"]


class Outcome(NamedTuple):
    is_alive: bool
    failed_forks: int
    bytes_read_again: int
    delays: list
    pods_work_per_second: float


def sh(command):
    assert os.system(command) == 0, command


def prepare(most_pids=1200):
    assert "kubeslice_guest=" in Path("/proc/cmdline").read_text()
    DATA.mkdir(exist_ok=True)
    for name, size in (("program", PROGRAM_MIB), ("large", LARGE_MIB), ("swap", 256)):
        sh(f"dd if=/dev/zero of={DATA / name} bs=4M count={size // 4} oflag=direct status=none")
    sh(f"chmod 600 {DATA}/swap && mkswap --quiet {DATA}/swap")
    Path("/proc/sys/kernel/pid_max").write_text(str(most_pids))
    sh("systemctl set-property --runtime harness.slice MemoryMin=100M MemorySwapMax=0")


def use(settings):
    async def apply_afresh():
        async with kubeslice.connect(settings.config) as node:
            sh(f"systemctl stop {POD}")
            assert not (await node.remove()).failures
            await node.apply()

    asyncio.run(apply_afresh())
    if settings.of_slice:
        sh(f"systemctl set-property --runtime {settings.home} {' '.join(settings.of_slice)}")


def clear_signals():
    shutil.rmtree(RUN, ignore_errors=True)
    RUN.mkdir()
    (RUN / "work").write_bytes(bytes(8))


def start(name, slice_unit, arguments, *properties):
    options = " ".join(f"--property={line}" for line in ("KillSignal=KILL", "TasksMax=infinity", *properties))
    sh(f"systemd-run --quiet --collect --unit=attack-{name} --slice={slice_unit} {options} load {arguments}")


def appears(name, seconds=60):
    """It waits without starting a process, which a fork bomb would prevent."""
    deadline = time.monotonic() + seconds
    while not (RUN / name).exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    return (RUN / name).exists()


def room_for_pods(protected_mib):
    """The most memory that pods can keep without being killed, whether or not the daemon has a floor."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    cap = int((CGROUPS / "kubepods.slice/memory.max").read_text()) >> 20
    return min(cap - 32, (int(fields["MemAvailable:"]) >> 10) - protected_mib)


def start_load(load, home):
    if load in ("memory and system", "the same with swap"):
        start("system", "system.slice", f"hold {SYSTEM_SERVICE_MIB}")
        assert appears("held")
    if load == "runaway daemon":
        start("runaway", home, "runaway 8", "CPUWeight=1")
    arguments = {"CPU": "spin 16", "runaway daemon": "spin 16", "fork bomb": "fork"}.get(load)
    start("pod", POD, arguments or f"thrash {room_for_pods(PROGRAM_MIB)}", "OOMScoreAdjust=900")
    assert appears("loaded")
    time.sleep(1)


def attack(settings, load, seconds):
    """`use` must have been called with these settings. A load of None measures the idle daemon."""

    def work():
        return int.from_bytes((RUN / "work").read_bytes(), "little")

    clear_signals()
    # The daemon has to be the first to read its program, or those pages would be charged elsewhere.
    for name in ("program", "large"):
        with (DATA / name).open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if load == "the same with swap":
        sh(f"swapon {DATA}/swap")
    start("daemon", settings.home, f"daemon {seconds}", "OOMScoreAdjust=-999")
    assert appears("ready")
    if load:
        start_load(load, settings.home)
    began, work_before = time.monotonic(), work()
    (RUN / "go").touch()
    is_alive = appears("result", seconds + 60)
    rate = (work() - work_before) / (time.monotonic() - began)

    (CGROUPS / "kubepods.slice/cgroup.kill").write_text("1")
    while int((CGROUPS / "kubepods.slice/pids.current").read_text()):  # Zombies still hold PIDs.
        time.sleep(0.02)
    sh("systemctl stop 'attack-*' && swapoff --all")
    failed_forks, read_again, *delays = (RUN / "result").read_text().split() if is_alive else (0, 0)
    return Outcome(is_alive, int(failed_forks), int(read_again), sorted(map(float, delays)), rate)
