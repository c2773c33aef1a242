"""Findings about limits and use. A private systemd has no controllers, so recorded files show them."""

import os

import pytest

import kubeslice
from kubeslice import NodeConfig

from ..helpers import GI, MI, guaranteed
from ..inputs.distributions import ETC, service
from ..recorded import BURSTABLE, KUBEPODS, RecordedNode, set_figures
from .support import found

DAEMONS = "/podruntime.slice"
DISK_LIMITS = {"protect": "full", "disk_limits": "bandwidth=100M,iops=1000"}


def record_kernel(folder, sandbox):
    kernel = RecordedNode(folder.path, systemd_pid=sandbox.pid)
    folder.boot()
    folder.put("/sys/fs/cgroup/cgroup.controllers", "cpu io memory pids")
    (folder.path / sandbox.environment["XDG_RUNTIME_DIR"].lstrip("/")).mkdir(parents=True)
    return kernel


@pytest.fixture
def kernel(folder, systemd):
    return record_kernel(folder, systemd.sandbox)


@pytest.fixture
def systems_kernel(folder, live, monkeypatch):
    """The same under a systemd that kubeslice takes for the system's."""
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", live.sandbox.address)
    return record_kernel(folder, live.sandbox)


async def apply(folder, wanted, **options):
    async with kubeslice.connect(wanted, root=folder.path) as node:
        return await found(node.apply(**options))


async def test_memory_runs_out(folder, kernel):
    sound = await folder.check()
    kernel.use_memory(KUBEPODS, 2 * GI - MI, limit=2 * GI)
    set_figures(kernel.file(DAEMONS, "memory.events"), oom_kill=1)
    assert await folder.check() - sound == {("near-cap", "warning"), ("oom-killed", "warning")}


async def test_a_limit_would_lie_below_the_use(folder, kernel):
    kernel.use_memory(KUBEPODS, 2 * GI, limit=16 * GI)
    assert ("limit-below-use", "error") in await apply(folder, NodeConfig(kube_reserved={"memory": "15Gi"}))


async def test_a_tier_uses_more_than_the_pods_above_it_leave(folder, kernel):
    kernel.use_memory(BURSTABLE, 2 * GI)
    wanted = NodeConfig(qos_reserved={"memory": "100%"}, feature_gates={"QOSReserved": True})
    pods = [guaranteed("a", memory="15Gi")]
    assert ("limit-held", "info") in await apply(folder, wanted, pods=pods, dry_run=True)


async def test_the_kernel_keeps_another_value_than_systemd_has(folder, kernel):
    assert ("not-in-force", "error") in await apply(folder, NodeConfig(), keep_going=True)
    assert ("kernel-drift", "error") in await folder.check(NodeConfig())


async def test_a_controller_cannot_be_switched_on(folder, kernel):
    kernel.write("/", "cgroup.controllers", "cpu memory pids hugetlb")
    kernel.file("/", "cgroup.subtree_control").unlink(missing_ok=True)
    assert ("cgroupfs-refused", "error") in await apply(folder, NodeConfig())


async def test_a_sandbox_has_no_memory_controller(folder, kernel):
    sound = await folder.check()
    kernel.write("/", "cgroup.controllers", "cpu pids")
    assert ("not-enforced", "info") in await folder.check() - sound


async def test_a_daemons_program_is_charged_elsewhere(folder, live, systems_kernel):
    live.put(f"{ETC}/containerd.service", service("Slice=podruntime.slice", "ExecStart=/bin/sleep 600"))
    live.start("containerd.service")
    pid = live.show("containerd.service", "MainPID")
    folder.put(f"/proc/{pid}/status", "Name:\tcontainerd\nRssFile:\t900000 kB\n")
    await folder.install()
    assert ("charged-outside", "warning") in await folder.check()


async def test_the_kernel_lacks_a_controller_that_full_protection_uses(folder, systems_kernel):
    await folder.install(protect="full")
    systems_kernel.write("/", "cgroup.controllers", "cpu memory pids")
    assert ("not-enforced", "warning") in await folder.check()


async def test_a_disk_has_limits_of_its_own(folder, systems_kernel):
    await folder.install(**DISK_LIMITS)
    folder.put("/sys/fs/cgroup/io.cost.qos", f"{add_disk(folder)} enable=1 ctrl=user\n")
    assert ("disk-left-alone", "info") in await folder.check()


async def test_a_login_lacks_its_floors(folder, systems_kernel):
    assert ("login-unprotected", "warning") not in await folder.check()
    await folder.install(protect="full")
    assert ("login-unprotected", "warning") in await folder.check()


def add_disk(folder):
    """It holds the folder. Returns its number."""
    device = folder.path.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    folder.put(f"/sys/dev/block/{number}/dev", number)
    return number
