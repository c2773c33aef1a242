"""The node's own slices, on the kernel's files."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import kubeslice
from kubeslice import NodeConfig, apply_sync

from ...helpers import GI, MI, cli, cli_json, codes, enforced, wait_until
from .machine import (
    MEMORY_CAP,
    V2,
    cgroups_named,
    clean_node,  # noqa: F401
    controllers,
    cpu_share,
    hold_memory,
    kernel,
    kernel_file,
    processes,
    run,
    show,
    start,
)

KUBELET_NEEDS = {"cpu", "cpuset", "memory", "hugetlb", "pids"}
BEST_EFFORT = "/kubepods.slice/kubepods-besteffort.slice"
SHAPE = {"cpu": "4", "memory": "3Gi", "pid": "5000"}


def apply_with_pod_memory(mebibytes, **how):
    return apply_sync(NodeConfig(eviction_hard={}), capacity={"memory": f"{mebibytes}Mi"}, **how)


def test_limits_are_in_the_kernel_and_outlive_reload_and_reexec():
    def kernel_view():
        paths = ("/kubepods.slice", "/podruntime.slice", "/system.slice")
        return [(cpu_share(path), kernel(path, "memory.max"), kernel(path, "pids.max")) for path in paths]

    shares = (127, 20, 10) if V2 else (3328, 512, 256)
    expected = list(zip(shares, (1280 * MI, GI, 768 * MI), (5000, None, None)))
    assert apply_sync(enforced(), capacity=SHAPE).changed
    assert kernel_view() == expected
    assert [show(unit, "Transient") for unit in ("kubepods.slice", "podruntime.slice", "system.slice")] == [
        "yes",
        "yes",
        "no",
    ]
    for event in ("daemon-reload", "daemon-reexec"):
        run("systemctl", event)
        assert not apply_sync(enforced(), capacity=SHAPE).changed
        assert kernel_view() == expected

    apply_sync(NodeConfig(), capacity=SHAPE)
    assert kernel("/system.slice", "memory.max") is kernel("/podruntime.slice", "memory.max") is None
    assert cpu_share("/system.slice") == (100 if V2 else 1024)


def test_nested_names_get_every_controller_that_the_kubelet_demands():
    config = enforced(
        kube_reserved_cgroup="/kube-reserved", kube_reserved={"memory": "1Gi"}, cgroup_root="/a/b"
    )
    apply_sync(config, capacity=SHAPE)
    run("systemctl", "daemon-reload")
    for path in ("/kube.slice/kube-reserved.slice", "/system.slice", "/a.slice/a-b.slice"):
        assert controllers(path) >= KUBELET_NEEDS, path
    assert V2 or kernel_file("/kube.slice/kube-reserved.slice", "cpuset.cpus").read_text() == "0-1\n"
    assert not apply_sync(config, capacity=SHAPE).changed


def test_remove_restores_system_slice_and_leaves_no_directory():
    before = cgroups_named("system.slice")
    apply_sync(enforced(), capacity=SHAPE)
    assert cli("remove").exit_code == 0
    assert kernel("/system.slice", "memory.max") is None
    assert show("system.slice", MEMORY_CAP) == "infinity"
    assert cgroups_named("system.slice", "*kubepods*", "podruntime.slice") == before


def test_a_process_that_outgrows_kubepods_is_killed_and_one_outside_lives():
    apply_with_pod_memory(100)
    grow = ["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1", "iflag=fullblock"]
    inside = subprocess.run(["systemd-run", "--scope", "--slice=kubepods-besteffort.slice", *grow])
    outside = subprocess.run(["systemd-run", "--scope", "--slice=podruntime.slice", *grow])
    assert (inside.returncode, outside.returncode) == (-9, 0)
    assert "oom_memcg=/kubepods.slice" in run("dmesg")


def test_a_memory_limit_below_use_is_refused_before_anything_is_written():
    apply_with_pod_memory(1000)
    service = hold_memory("hog", "kubepods-burstable.slice", "/kubepods.slice", 150)
    running = processes(service)
    config = enforced(kube_reserved={"memory": "200Mi"}, system_reserved={"memory": "700Mi"})

    with pytest.raises(kubeslice.RefusedError, match=r"kubepods\.slice uses 1[45]\d"):
        apply_sync(config, capacity={"memory": "1000Mi"})
    assert kernel("/podruntime.slice", "memory.max") is None

    report = apply_sync(config, capacity={"memory": "1000Mi"}, keep_going=True)
    assert codes(report.failures) == ["limit-below-use"]
    assert kernel("/podruntime.slice", "memory.max") == 200 * MI
    assert kernel("/kubepods.slice", "memory.max") == 1000 * MI
    assert processes(service) == running


def test_force_lowers_it_on_v2_and_what_v1_refuses_is_put_back():
    apply_with_pod_memory(1000)
    hold_memory("hog", "kubepods-burstable.slice", "/kubepods.slice", 150)
    config = enforced(kube_reserved={"memory": "200Mi"}, system_reserved={"memory": "700Mi"})
    if V2:
        apply_sync(config, capacity={"memory": "1000Mi"}, force=True)
        assert kernel("/kubepods.slice", "memory.max") == 100 * MI
        return
    with pytest.raises(kubeslice.ApplyError, match="but the kernel has 1000Mi") as failure:
        apply_sync(config, capacity={"memory": "1000Mi"}, force=True)
    assert codes(failure.value.findings).count("undone") == 3
    assert show("kubepods.slice", MEMORY_CAP) == str(1000 * MI)
    assert kernel("/system.slice", "memory.max") is kernel("/podruntime.slice", "memory.max") is None


def test_page_cache_does_not_count_as_use():
    apply_with_pod_memory(1000)
    write = ["dd", "if=/dev/zero", "of=/var/tmp/cache", "bs=1M", "count=80", "conv=fsync"]
    run("systemd-run", "--scope", "--slice=kubepods-burstable.slice", *write)
    assert kernel("/kubepods.slice", "memory.current") > 80 * MI
    apply_with_pod_memory(50)
    os.unlink("/var/tmp/cache")
    assert kernel("/kubepods.slice", "memory.max") == 50 * MI


def test_a_task_limit_below_use_is_refused():
    apply_sync(NodeConfig(), capacity=SHAPE)
    start("forks", "kubepods-besteffort.slice", "for _ in 1 2 3 4 5; do sleep 600 & done; wait")
    wait_until(lambda: kernel("/kubepods.slice", "pids.current") == 6)
    with pytest.raises(kubeslice.RefusedError, match="uses 6: with TasksMax at 3"):
        apply_sync(NodeConfig(), capacity={**SHAPE, "pid": "3"})
    assert kernel("/kubepods.slice", "pids.max") == 5000


def test_drift_in_the_kernel_alone_is_repaired():
    apply_with_pod_memory(1000)
    kernel_file("/kubepods.slice", "memory.max").write_text(str(GI))
    kernel_file(BEST_EFFORT, "memory.max").write_text(str(GI))
    assert set(apply_with_pod_memory(1000).changes) == {
        ("kubepods.slice", MEMORY_CAP, GI, 1000 * MI),
        ("kubepods-besteffort.slice", MEMORY_CAP, GI, None),
    }
    assert kernel("/kubepods.slice", "memory.max") == 1000 * MI
    assert kernel(BEST_EFFORT, "memory.max") is None


def test_protection_sets_a_weight_and_no_cap_and_on_v2_the_floors():
    report = apply_sync(enforced(protect=True, kube_reserved_cgroup="/kube-reserved"), capacity=SHAPE)
    reserved = "/kube.slice/kube-reserved.slice"
    if V2:
        paths = (reserved, "/kube.slice", "/system.slice")
        assert [kernel(path, "memory.min") for path in paths] == [344 * MI, 344 * MI, 40 * MI]
        assert [kernel(path, "memory.low") for path in paths] == [GI, GI, 768 * MI]
    assert kernel(reserved, "memory.max") is None
    assert cpu_share(reserved) == 2 * cpu_share("/kubepods.slice") == (254 if V2 else 6656)
    assert ("protect-needs-v2" in codes(report.findings)) != V2


def test_a_process_named_kubelet_keeps_the_pod_tree(tmp_path):
    apply_with_pod_memory(1000)
    (tmp_path / "kubelet").symlink_to("/bin/sleep")
    with subprocess.Popen([tmp_path / "kubelet", "600"]) as kubelet:
        try:
            assert codes(apply_with_pod_memory(900).findings) == ["kubelet-owns"]
        finally:
            kubelet.kill()
    assert kernel("/kubepods.slice", "memory.max") == 1000 * MI


def test_the_journal_has_a_record_of_each_change():
    apply_with_pod_memory(1000)
    apply_with_pod_memory(999)
    query = ["journalctl", "-o", "json", "KUBESLICE_UNIT=kubepods.slice", f"KUBESLICE_NEW={999 * MI}"]
    record = json.loads(wait_until(lambda: run(*query)).splitlines()[-1])
    assert (record["KUBESLICE_PROPERTY"], record["KUBESLICE_OLD"]) == (MEMORY_CAP, str(1000 * MI))


def test_the_sandbox_leaves_the_machine_alone():
    result = cli_json("apply", "--sandbox")
    assert result["changed"]
    assert ("not-enforced" in [finding["code"] for finding in result["findings"]]) != V2
    assert not cgroups_named("*kubepods*", "kubeslice-sandbox-*")
    assert not list(Path("/tmp").glob("kubeslice-*"))


def test_apply_outlasts_a_restart_of_the_bus():
    apply_with_pod_memory(1000)
    run("systemctl", "restart", "dbus.service")
    assert apply_with_pod_memory(900).changed
    assert kernel("/kubepods.slice", "memory.max") == 900 * MI
