import json
import os

import pytest

import kubeslice
from kubeslice import NodeConfig
from kubeslice.systemd import dbus_library

from ..helpers import GI, MI, apply, burstable, codes, enforced, is_running, planned, remove

TIERS = ["kubepods.slice", "kubepods-burstable.slice", "kubepods-besteffort.slice"]


def test_the_expected_dbus_library_is_in_use():
    hidden = "without_dbus_fast" in os.environ.get("PYTHONPATH", "")
    assert dbus_library.Message.__module__.partition(".")[0] == ("dbus_next" if hidden else "dbus_fast")


def test_apply_makes_transient_slices_and_only_updates_system_slice(systemd):
    report = apply(enforced())
    systemd.assert_matches(planned(enforced()))
    assert all(systemd.get_unit(unit, "Transient") for unit in (*TIERS, "podruntime.slice"))
    assert not systemd.get_unit("system.slice", "Transient")
    assert systemd.limits("kubepods.slice") == {"CPUWeight": 284, "MemoryMax": 14592 * MI, "TasksMax": 60000}
    assert ("system.slice", "MemoryMax", None, 768 * MI) in report.changes


def test_limits_travel_in_the_creating_call_and_a_second_apply_writes_nothing(traffic):
    apply(NodeConfig())
    assert traffic.writes == [("StartTransientUnit", unit) for unit in ("podruntime.slice", *TIERS)]
    traffic.calls.clear()
    assert not apply(NodeConfig()).changed
    assert traffic.writes == []


def test_a_dry_run_tells_the_same_changes_and_makes_none(systemd, traffic):
    pods = [burstable("a")]
    foretold = apply(enforced(), pods=pods, dry_run=True)
    assert traffic.writes == []
    assert not systemd.state_file.parent.exists()
    assert foretold.changes == apply(enforced(), pods=pods).changes
    assert set(remove(dry_run=True).changes) == set(remove().changes) != set()


@pytest.mark.parametrize(
    "config",
    [
        enforced(kube_reserved_cgroup="/kube-reserved", protect=True),
        enforced(cgroup_root="/a/my-root"),
        NodeConfig(cgroups_per_qos=False, enforce_node_allocatable=[]),
        NodeConfig(kube_reserved_cgroup="/system.slice", system_reserved_cgroup="/system.slice"),
    ],
    ids=["nested", "cgroup-root", "no-qos", "shared"],
)
def test_other_shapes_apply_and_remove(systemd, config):
    apply(config)
    systemd.assert_matches(planned(config))
    assert not remove().failures
    assert systemd.slices() == {"system.slice"}
    assert systemd.limits("system.slice") == {}


def test_a_dropped_setting_is_lifted_and_an_administrators_is_not(systemd):
    systemd.systemctl("set-property", "--runtime", "system.slice", "MemoryMax=4G", "TasksMax=5000")
    apply(enforced())
    assert systemd.limits("system.slice") == {"CPUWeight": 10, "MemoryMax": 768 * MI, "TasksMax": 5000}
    apply(NodeConfig())
    assert systemd.limits("system.slice") == {"MemoryMax": 4 * GI, "TasksMax": 5000}
    assert systemd.limits("podruntime.slice") == {}
    systemd.systemctl("set-property", "--runtime", "system.slice", "MemoryMax=5G")
    assert not apply(NodeConfig()).changed


def test_a_slice_that_the_config_no_longer_names_loses_its_limits(systemd):
    apply(enforced(kube_reserved_cgroup="/old"))
    pid = systemd.run_service("daemon.service", "old.slice")
    report = apply(enforced(system_reserved_cgroup="/other"))
    assert systemd.limits("old.slice") == systemd.limits("system.slice") == {}
    assert "slice-dropped" in codes(report.findings)
    assert is_running(pid)


def test_an_administrators_limit_on_a_reserved_slice_of_ours_stays(systemd):
    apply(enforced())
    assert (
        systemd.get_unit("podruntime.slice", "Description")
        == b"kubeslice v1 kube-reserved sets CPUWeight,MemoryMax"
    )
    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "TasksMax=5000")
    systemd.systemctl("daemon-reload")
    assert not apply(enforced()).changed
    assert not apply(None).changed
    apply(NodeConfig())
    assert systemd.limits("podruntime.slice") == {"TasksMax": 5000}
    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "MemoryMax=2G")
    assert not apply(NodeConfig()).changed
    apply(NodeConfig(kube_reserved_cgroup="/elsewhere"))
    assert systemd.limits("podruntime.slice") == {"MemoryMax": 2 * GI, "TasksMax": 5000}


def test_a_dropped_pod_tree_keeps_its_limits_while_pods_run_in_it(systemd):
    apply(NodeConfig(), pods=[burstable("a")])
    before, moved = systemd.limits("kubepods.slice"), NodeConfig(cgroup_root="/moved")
    process = systemd.attach("kubepods-burstable-poda.slice")
    assert any("keeps its limits" in finding.message for finding in apply(moved).findings)
    assert systemd.limits("kubepods.slice") == before
    process.kill()
    process.wait()
    apply(moved)
    assert systemd.limits("kubepods.slice") == {}
    apply(NodeConfig())
    assert systemd.limits("kubepods-burstable.slice") == {"CPUWeight": 4}


@pytest.mark.parametrize("kind", ["kube", "system"])
def test_a_reserved_slice_that_becomes_a_parent_loses_its_limits(systemd, kind):
    apply(enforced(**{f"{kind}_reserved_cgroup": f"/{kind}"}))
    nested = enforced(**{f"{kind}_reserved_cgroup": f"/{kind}-reserved"})
    apply(nested)
    systemd.assert_matches(planned(nested))


def test_a_dropped_slice_that_kubeslice_started_is_stopped_only_by_remove(systemd):
    systemd.add_file("old.slice", "[Slice]\n")
    apply(enforced(kube_reserved_cgroup="/old"))
    systemd.run_service("daemon.service", "old.slice")
    assert not apply(enforced()).failures
    assert systemd.limits("old.slice") == {}
    systemd.systemctl("stop", "daemon.service")
    assert not apply(enforced()).changed
    remove()
    assert systemd.slices() == {"system.slice"}


def test_no_config_makes_what_is_missing_and_changes_no_limit(systemd):
    apply(enforced())
    systemd.systemctl("stop", "kubepods-besteffort.slice")
    assert {change.unit for change in apply(None).changes} == {"kubepods-besteffort.slice"}
    systemd.assert_matches(planned(enforced()))


def test_no_pod_list_leaves_pods_and_their_tier_alone(systemd):
    pods = [burstable("a", cpu="2")]
    apply(NodeConfig(), pods=pods)
    assert not apply(NodeConfig()).changed
    systemd.assert_matches(planned(pods=pods))


def test_a_slice_that_a_service_started_is_adopted_and_given_back(systemd):
    pid = systemd.run_service("daemon.service", "podruntime.slice")
    apply(enforced())
    systemd.assert_matches(planned(enforced()))
    assert not remove().failures
    assert systemd.limits("podruntime.slice") == {}
    assert is_running(pid)
    assert not systemd.state_file.exists()


def test_a_drop_in_that_wins_when_the_slice_is_started_does_not_beat_the_plan(systemd):
    systemd.add_file("podruntime.slice.d/override.conf", "[Slice]\nMemoryMax=3G\n")
    apply(enforced())
    systemd.assert_matches(planned(enforced()))


@pytest.mark.parametrize("file", ["podruntime.slice", "podruntime.slice.d/10-admin.conf"])
def test_a_slice_with_files_of_its_own_is_adopted_and_started(systemd, file):
    systemd.add_file(file, "[Slice]\nMemoryMax=3G\nTasksMax=77\n")
    apply(enforced())
    systemd.systemctl("daemon-reload")
    assert systemd.limits("podruntime.slice") == {"CPUWeight": 20, "MemoryMax": GI, "TasksMax": 77}
    assert not remove().failures
    assert "podruntime.slice" not in systemd.slices()
    assert systemd.limits("podruntime.slice") == {"MemoryMax": 3 * GI, "TasksMax": 77}


def test_a_drop_in_for_all_slices_does_not_beat_the_plan(systemd):
    systemd.add_file("kubepods-.slice.d/10-admin.conf", "[Slice]\nCPUWeight=500\n")
    apply(NodeConfig())
    systemd.assert_matches(planned())


def test_values_left_by_a_set_on_a_stopped_slice_do_not_come_back(systemd):
    systemd.systemctl("set-property", "--runtime", "kubepods.slice", "MemoryMax=1G")
    apply(NodeConfig())
    systemd.systemctl("daemon-reload")
    systemd.assert_matches(planned())


def test_a_stopped_slice_that_systemd_still_holds_is_started_again(systemd):
    apply(enforced())
    systemd.run_service("daemon.service", "podruntime.slice")
    systemd.add_file("default.target.d/keep.conf", "[Unit]\nWants=daemon.service\n")
    process = systemd.attach("kubepods-besteffort.slice")
    systemd.systemctl("stop", "podruntime.slice", "kubepods-besteffort.slice")
    apply(enforced(kube_reserved={"memory": "2Gi"}))
    systemd.assert_matches(planned(enforced(kube_reserved={"memory": "2Gi"})))
    assert process.poll() is None


def test_a_masked_slice_is_refused_before_any_write(systemd, traffic):
    (systemd.sandbox.unit_dir / "kubepods-besteffort.slice").symlink_to("/dev/null")
    systemd.systemctl("daemon-reload")
    with pytest.raises(kubeslice.RefusedError, match="systemctl unmask kubepods-besteffort.slice"):
        apply(enforced())
    assert traffic.writes == []


def test_a_wedged_slice_is_named_with_its_cure(systemd):
    systemd.run_service("daemon.service", "podruntime.slice")
    systemd.busctl(
        "StartTransientUnit", "ssa(sv)a(sa(sv))", "podruntime.slice", "replace", "1", "Nope", "b", "1", "0"
    )
    with pytest.raises(kubeslice.RefusedError, match="stub. Fix: run `systemctl daemon-reload`"):
        apply(enforced())
    systemd.systemctl("daemon-reload")
    apply(enforced())
    systemd.assert_matches(planned(enforced()))


def test_a_running_kubelet_keeps_its_pod_tree_unless_forced(systemd):
    apply(NodeConfig(), pods=[burstable("a")])
    systemd.run_service("kubelet.service", "system.slice")
    report = apply(enforced(), pods=[])
    assert {change.unit for change in report.changes} == {"system.slice", "podruntime.slice"}
    assert "MemoryMax 16Gi -> 14.25Gi" in next(
        finding.message for finding in report.findings if finding.code == "kubelet-owns"
    )
    removal = remove()
    assert (codes(removal.findings), removal.failures) == (["kubelet-owns"], ())
    apply(enforced(), force=True)
    systemd.assert_matches(planned(enforced(), [burstable("a")]))


def test_what_a_running_kubelet_set_on_an_enforced_slice_is_not_fought(systemd):
    apply(enforced(protect=True))
    systemd.run_service("kubelet.service", "podruntime.slice")
    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "MemoryMax=1G")
    assert not apply(enforced(protect=True)).changed


def test_remove_leaves_what_runs_and_names_it(systemd):
    apply(NodeConfig(), pods=[burstable("busy"), burstable("idle")])
    process = systemd.attach("kubepods-burstable-podbusy.slice")
    systemd.run_service(
        "mounts.service", "podruntime.slice", "/bin/true", "Type=oneshot\nRemainAfterExit=yes"
    )
    report = remove()
    left = {
        "kubepods.slice",
        "kubepods-burstable.slice",
        "kubepods-burstable-podbusy.slice",
        "podruntime.slice",
    }
    assert {failure.subject for failure in report.failures} == left == systemd.slices() - {"system.slice"}
    assert f"{process.pid} (sleep 600)" in report.failures[0].message
    assert "mounts.service" in report.failures[-1].message
    assert process.poll() is None


def test_remove_spares_a_strangers_slice_below_ours(systemd):
    apply(NodeConfig())
    systemd.systemctl("start", "kubepods-other.slice")
    assert [failure.subject for failure in remove().failures] == ["kubepods.slice"]
    assert "kubepods-other.slice" in systemd.slices()


def test_the_first_format_of_the_state_file_is_written_and_read(systemd):
    apply(enforced())
    assert json.loads(systemd.state_file.read_text()) == {
        "version": 1,
        "damaged": False,
        "adopted": {"system.slice": {"CPUWeight": None, "MemoryMax": None}},
    }
    systemd.state_file.write_text(
        '{"version": 1, "damaged": false, "adopted": {"system.slice": {"CPUWeight": 70, "MemoryMax": null}}}'
    )
    remove()
    assert systemd.limits("system.slice") == {"CPUWeight": 70}


def test_a_state_file_of_a_later_release_is_not_overwritten(systemd):
    apply(enforced())
    systemd.state_file.write_text('{"version": 2}')
    with pytest.raises(kubeslice.RefusedError, match="newer kubeslice"):
        apply(NodeConfig())
    assert systemd.state_file.read_text() == '{"version": 2}'


def test_limits_without_a_controller_are_said_to_be_not_enforced(systemd):
    has_memory = (systemd.cgroup("system.slice") / "memory.max").exists()
    messages = [finding.message for finding in apply(NodeConfig()).findings if finding.severity == "info"]
    assert ("memory limits are not enforced here: systemd has no memory controller" in messages) != has_memory


async def test_apply_sync_inside_an_event_loop_says_what_to_use():
    with pytest.raises(kubeslice.InputError, match="async with connect"):
        kubeslice.apply_sync(NodeConfig(), bus_address="unix:path=/nonexistent")


@pytest.mark.parametrize("timeout", [None, 0, float("nan"), float("inf"), "30"])
def test_a_deadline_that_is_none_is_refused(timeout):
    with pytest.raises(kubeslice.InputError, match="timeout is"):
        kubeslice.apply_sync(NodeConfig(), bus_address="unix:path=/nonexistent", timeout=timeout)


def test_an_infinite_floor_on_an_adopted_slice_is_recorded_and_restored(systemd):
    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "MemoryLow=infinity")
    report = apply(enforced(protect=True))
    assert "podruntime.slice: MemoryLow infinity -> 1Gi" in map(str, report.changes)
    assert "state-damaged" not in codes(apply(enforced(protect=True)).findings)
    assert not remove().failures
    assert systemd.limits("podruntime.slice") == {"MemoryLow": 2**64 - 1}
