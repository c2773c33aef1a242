"""`apply` and `remove` meet a slice, a file or another writer that is in their way."""

import fcntl

import pytest

import kubeslice
from kubeslice import NodeConfig

from ..helpers import CAPACITY, burstable, enforced
from .support import ENFORCED, config, found, name_row

UNIT_FILES = [
    ("job-failed", "error", "[Unit]\nAssertPathExists=/nonexistent\n"),
    ("systemd-refused", "error", "[Unit]\nRefuseManualStart=yes\n"),
    ("slice-stops", "error", "[Unit]\nDefaultDependencies=no\nStopWhenUnneeded=yes\n"),
    ("unit-not-loaded", "error", ""),  # An empty file masks the unit.
]
LAST_SLICE = "kubepods-besteffort.slice"


async def apply(wanted, *, root="", timeout=60, **options):
    async with kubeslice.connect(wanted, capacity=CAPACITY, root=root, timeout=timeout) as node:
        return await found(node.apply(**options))


async def remove(root=""):
    async with kubeslice.connect(root=root) as node:
        return await found(node.remove())


@pytest.fixture
def root(folder, systemd):
    """The folder of a node whose kubelet demands podruntime.slice."""
    folder.put_all(config(**ENFORCED))
    (folder.path / systemd.state_file.parents[1].relative_to("/")).mkdir(parents=True)
    return folder.path


@pytest.mark.parametrize(("code", "severity", "text"), UNIT_FILES, ids=name_row)
async def test_a_slice_has_a_unit_file_that_keeps_it_from_running(systemd, code, severity, text):
    systemd.add_file(LAST_SLICE, text)
    assert (code, severity) in await apply(NodeConfig())


async def test_a_rollback_stops_what_it_started_unless_that_has_filled_up(systemd, traffic):
    systemd.add_file(LAST_SLICE, "[Unit]\nRefuseManualStart=yes\n")
    traffic.before_write(3, lambda: systemd.attach("podruntime.slice"))
    assert {("undone", "info"), ("not-undone", "error")} <= await apply(enforced())


async def test_a_faulty_config_is_applied_as_far_as_it_goes(systemd):
    too_much = NodeConfig(kube_reserved={"memory": "17Gi"})
    assert ("limits-skipped", "info") in await apply(too_much, keep_going=True)


async def test_slices_leave_the_config_or_are_removed_while_something_runs_in_them(systemd):
    await apply(enforced())
    assert ("slice-dropped", "info") in await apply(NodeConfig(kube_reserved_cgroup="/other.slice"))
    systemd.attach(LAST_SLICE)
    assert ("slice-dropped", "warning") in await apply(NodeConfig(cgroup_root="/other"))
    assert ("slice-occupied", "error") in await remove()


async def test_the_pods_belong_to_a_running_kubelet(systemd, node):
    systemd.run_service("kubelet.service", "system.slice")
    assert ("kubelet-owns", "error") in await found(node.ensure_pod(burstable("a")))
    assert ("kubelet-owns", "warning") in await apply(enforced())
    assert ("kubelet-owns", "info") in await remove()


async def test_the_kubelet_needs_a_slice_that_apply_has_made(root):
    assert ("kept-for-boot", "info") in await apply(kubeslice.load_node_config(root), root=root)
    assert ("slice-needed", "info") in await remove(root)


async def test_other_input_would_lift_an_installed_limit(folder, root):
    await folder.install()
    assert ("installed-lifted", "warning") in await apply(NodeConfig(), root=root)


async def test_the_state_file_cannot_be_used(systemd):
    await apply(enforced())
    systemd.state_file.write_text('{"version": 999}')
    assert ("state-too-new", "error") in await apply(enforced())
    systemd.state_file.write_text("{")
    assert ("state-damaged", "warning") in await apply(enforced())
    assert ("state-damaged", "error") in await remove()
    systemd.state_file.mkdir()
    assert ("state-unwritable", "error") in await apply(enforced(system_reserved={"memory": "2Gi"}))


async def test_another_writer_keeps_the_lock(systemd):
    systemd.state_file.parent.mkdir()
    with systemd.state_file.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert await apply(NodeConfig(), timeout=3) == {("lock-busy", "error")}
