"""Each fault is brought about for real, and then cleared by the fix that `check` gives."""

import asyncio
import re
import subprocess
from pathlib import Path

import pytest

from kubeslice import NodeConfig, apply_sync, check, recommend_measured
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine
from kubeslice.kernel.usage import read_current_use
from kubeslice.sizing.history import HISTORY

from ...helpers import MI, cli, cli_json, wait_until
from ...sizing.histories import STEP, sample, save
from .machine import V2, hold_memory, kernel_file, start


def sh(command):
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout.strip()


def reserving(cgroup, memory="256Mi", enforce=("pods", "kube-reserved")):
    return NodeConfig(
        kube_reserved={"memory": memory},
        system_reserved={"memory": "700Mi"},
        kube_reserved_cgroup=cgroup,
        enforce_node_allocatable=enforce,
    )


def found(code, config=None):
    return [finding for finding in asyncio.run(check(config)) if finding.code == code]


def advised_memory(finding):
    return re.search(r"--kube-reserved=memory=(\w+)", finding.fix)[1]


def test_a_top_level_slice_without_controllers_is_fatal_only_on_v1():
    config = reserving("/top.slice")
    sh("systemctl start top.slice")
    (finding,) = found("controllers-missing", config)
    assert finding.severity == ("warning" if V2 else "error")
    assert "hugetlb" in finding.message
    apply_sync(config)
    assert not found("controllers-missing", config)


def test_a_nested_slice_lacks_controllers_by_name():
    config = reserving("/outer.slice/outer-inner.slice")
    sh("systemctl start outer-inner.slice")
    (finding,) = found("controllers-missing", config)
    assert finding.severity == "error"
    assert re.search("cpuset, hugetlb.*the kubelet will exit", finding.message)
    apply_sync(config)
    assert not found("controllers-missing", config)


def test_a_write_behind_systemds_back_is_kernel_drift():
    config = reserving("/drifting.slice")
    apply_sync(config)
    kernel_file("/drifting.slice", "memory.max").write_text(str(300 * MI))
    (finding,) = found("kernel-drift", config)
    assert "should be 256Mi, systemd has 256Mi, the kernel has 300Mi" in finding.message
    apply_sync(config)
    assert not found("kernel-drift", config)


@pytest.mark.parametrize(
    ("code", "memory", "enforce"),
    [("near-cap", "45Mi", ["pods", "kube-reserved"]), ("reservation-too-small", "20Mi", ["pods"])],
)
def test_use_against_the_reservation(code, memory, enforce):
    unit = f"{code.replace('-', '')}.slice"
    config = reserving(f"/{unit}", memory, enforce)
    apply_sync(config)
    service = hold_memory(code, unit, f"/{unit}", 42)
    (finding,) = found(code, config)

    config = reserving(f"/{unit}", advised_memory(finding), enforce)
    apply_sync(config)
    assert not found(code, config)
    sh(f"systemctl stop {service}")


def test_the_advice_is_what_the_history_recommends_and_page_cache_needs_none():
    config = reserving("/advice.slice", "20Mi", ["pods"])
    apply_sync(config)
    # Pages that came in through a mapping stay active for a while, and so count in the working set.
    touch = (
        "import mmap; file = open('/cached', 'r+b'); [mmap.mmap(file.fileno(), 0)[::4096] for _ in range(3)]"
    )
    cacher = start(
        "cacher",
        "advice.slice",
        f'truncate --size=40M /cached; python3 -ISc "{touch}"; touch /cached-and-read; sleep 600',
    )
    wait_until(lambda: Path("/cached-and-read").exists())
    assert read_current_use(Cgroups.of(Machine()), "/advice.slice").working_set_bytes > 30 * MI
    assert not found("reservation-too-small", config)

    # The history is of a machine of this size, and needs more than the present use does.
    samples = [sample(seconds, kube=1000 * MI, pods=110) for seconds in (0, STEP)]
    history = save(Path(HISTORY), [each._replace(memory_bytes=3072 * MI) for each in samples])
    holder = hold_memory("holder", "advice.slice", "/advice.slice", 42)
    (finding,) = found("reservation-too-small", config)
    recommended = asyncio.run(recommend_measured(config, max_pods=110))
    assert advised_memory(finding) == recommended.config.kube_reserved["memory"] == "1398Mi"
    history.write_bytes(b"\xff" * 2 * MI)
    assert found("reservation-too-small", config)
    sh(f"systemctl stop {cacher} {holder} && rm /cached* {history}")


def test_an_oom_kill_is_reported_for_as_long_as_the_slice_lasts():
    config = reserving("/killing.slice", "16Mi")
    apply_sync(config)
    start("victim", "killing.slice", "dd if=/dev/zero bs=40M count=1 | sleep 600")
    (finding,) = wait_until(lambda: found("oom-killed", config))
    assert "in killing.slice" in finding.message

    sh("systemctl stop killing.slice")  # as a reboot would
    config = reserving("/killing.slice", "64Mi")
    apply_sync(config)
    assert not found("oom-killed", config)


def test_cgroup_v1_is_held_against_fail_cgroup_v1():
    severities = [
        [finding.severity for finding in found("cgroup-v1", NodeConfig(fail_cgroup_v1=fail))]
        for fail in (True, None, False)
    ]
    assert severities == ([[], [], []] if V2 else [["error"], ["warning"], []])


def test_install_on_a_live_node_and_uninstall():
    service = Path("/etc/systemd/system/store@.service")
    service.write_text("[Service]\nExecStart=/bin/sleep 600\n")
    program = Path("/opt/100% odd/kubeslice")
    program.parent.mkdir()
    program.symlink_to("/usr/local/bin/kubeslice")
    sh("systemctl start store@1")
    pid = sh("systemctl show --value -p MainPID store@1")
    install = [
        "install",
        "--kube-reserved=memory=1Gi",
        "--service=store@",
        "--timer",
        "--executable",
        program,
    ]

    first, second = cli_json(*install), cli_json(*install)
    assert (first["changed"], second["changed"]) == (True, False)
    assert first["restarts_due"] == second["restarts_due"] == ["store@1.service", "kubeslice-check.timer"]
    assert sh("systemctl show --value -p MainPID -p Slice store@1").split() == [pid, "podruntime.slice"]
    assert sh("systemctl is-enabled kubeslice.service kubeslice-check.timer").split() == ["enabled"] * 2
    assert sh("systemd-analyze verify /etc/systemd/system/kubeslice* kubelet.service 2>&1") == ""
    (finding,) = found("daemon-outside-slice")
    assert finding.fix.endswith("systemctl restart store@1.service`")

    sh(f"systemctl restart {' '.join(first['restarts_due'])} && systemctl start kubeslice kubeslice-check")
    assert not found("daemon-outside-slice")
    assert cli_json(*install)["restarts_due"] == []
    assert cli("check").exit_code == 0

    assert cli_json("uninstall")["restarts_due"] == ["store@1.service"]
    assert sh("systemctl show --value -p LoadState kubeslice") == "not-found"
    assert sh("systemctl show --value -p ActiveState kubeslice-check.timer") == "inactive"
    sh("systemctl stop store@1")


def test_with_no_bus_install_writes_its_files_and_says_what_is_left(monkeypatch, tmp_path):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    assert cli("install", "--kube-reserved=memory=900Ti").exit_code == 2
    for command in ("install", "uninstall"):
        report = cli_json(command)
        faults = [finding["code"] for finding in report["findings"] if finding["severity"] != "info"]
        assert (report["changed"], faults) == (True, ["not-reloaded"])


def test_used_up_inotify_instances_are_named_with_their_holder_and_the_fix_works():
    take = "import ctypes, time; [ctypes.CDLL(None).inotify_init() for _ in range(200)]; time.sleep(600)"
    holder = start("watcher", "watching.slice", f'exec python3 -ISc "{take}"')
    (finding,) = wait_until(lambda: found("inotify-used-up", None))
    assert f"/watching.slice/{holder}" in finding.message
    sh(finding.fix.split("`")[1])
    assert not found("inotify-used-up", None)
    sh(f"systemctl stop {holder}")
