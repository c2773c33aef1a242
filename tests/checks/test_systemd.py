"""Faults in a private systemd's slices and services, each cleared by pasting its fix."""

from pathlib import Path

import pytest

from ..helpers import CAPACITY_FLAG, cli, cli_json
from .node import ENFORCED, follow


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "my config.yaml"
    file.write_text(f"{ENFORCED}podPidsLimit: 100\n")
    return ["--config", file, CAPACITY_FLAG]


def faults(config, exit_code=0):
    findings = cli_json("check", *config, exit_code=exit_code)["findings"]
    return [finding for finding in findings if finding["severity"] != "info"]


def test_missing_slices_are_errors_only_where_the_kubelet_needs_them(systemd, config):
    config.append("--cgroup-root=/node")
    findings = faults(config, 3)
    assert [(finding["code"], finding["severity"], finding["subject"]) for finding in findings] == [
        ("slice-missing", "error", "podruntime.slice"),
        ("slice-missing", "error", "node.slice"),
        ("slice-missing", "warning", "node-kubepods.slice"),
    ]
    assert systemd.slices() == {"system.slice"}
    assert not systemd.state_file.parent.exists()

    follow(findings[0]["fix"], systemd)
    assert faults(config) == []


def test_a_directory_with_no_unit_behind_it(systemd, config):
    (systemd.cgroup("-.slice") / "podruntime.slice").mkdir()
    finding = faults(config, 3)[0]
    assert finding["code"] == "slice-inactive"
    follow(finding["fix"], systemd)
    assert faults(config) == []


def test_a_masked_slice_does_not_hide_the_other_findings(systemd, config):
    mask = systemd.sandbox.unit_dir / "podruntime.slice"
    mask.symlink_to("/dev/null")
    systemd.systemctl("daemon-reload")
    assert [finding["code"] for finding in faults(config, 3)] == ["unit-not-loaded", "slice-missing"]
    mask.unlink()
    systemd.systemctl("daemon-reload")
    assert "unit-not-loaded" not in [finding["code"] for finding in faults(config, 3)]


def test_drift_and_accounting(systemd, config):
    cli("apply", *config)
    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "MemoryMax=2G", "TasksAccounting=no")
    drift, accounting = faults(config, 3)
    assert (drift["code"], accounting["code"]) == ("drift", "accounting-off")
    assert drift["message"] == "podruntime.slice: MemoryMax should be 1Gi, systemd has 2Gi"
    follow(drift["fix"], systemd)
    assert faults(config) == []


def test_a_faulty_config_is_not_compared_with_systemd(systemd, config):
    cli("apply", *config)
    findings = cli_json("check", *config, "--system-reserved=cpu=99", exit_code=3)["findings"]
    assert "drift" not in [finding["code"] for finding in findings]
    assert "not checked: drift, until the config's errors are corrected" in [
        finding["message"] for finding in findings
    ]


def test_what_a_running_kubelet_owns_is_not_drift(systemd, config):
    cli("apply", *config)
    systemd.run_service(
        "kubelet.service", "podruntime.slice", settings="CPUAccounting=yes\nMemoryAccounting=yes"
    )
    systemd.systemctl("set-property", "--runtime", "kubepods.slice", "MemoryMax=2G")
    systemd.systemctl("set-property", "--runtime", "kubepods-burstable.slice", "CPUWeight=50")
    assert faults(config) == []
    assert "[kubelet-owns] kubepods.slice" in cli("check", "--explain", *config).stdout

    systemd.systemctl("stop", "kubelet")
    assert [(finding["code"], finding["subject"]) for finding in faults(config, 3)] == [
        ("drift", "kubepods.slice")
    ]


def test_a_drop_in_is_named_before_the_reload_at_which_it_wins(systemd, config):
    cli("apply", *config)
    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "MemoryMax=1G")
    folder = systemd.sandbox.unit_dir / "podruntime.slice.d"
    folder.mkdir()
    (folder / "10-loses.conf").write_text("[Slice]\nMemoryMax=3G\n")
    (folder / "60-agrees.conf").write_text("[Slice]\nCPUWeight=118\n# MemoryMax=4G\nTasksMax=infinity\n")
    (folder / "70-ignored.conf").write_text('[Slice]\nMemoryMax="5G"\nMemoryMax=6G # why\n')
    systemd.systemctl("daemon-reload")
    assert faults(config) == []

    (folder / "override.conf").write_text("[Slice]\nMemoryMax = 2G\n")
    (finding,) = faults(config)
    assert finding["code"] == "drop-in-overrides"
    assert finding["message"].startswith(f"{folder}/override.conf:2 sets MemoryMax=2G")
    systemd.systemctl("daemon-reload")
    assert systemd.limits("podruntime.slice")["MemoryMax"] == 2 * 2**30

    (folder / "override.conf").write_text("[Slice]\n")
    follow(finding["fix"], systemd)
    assert faults(config) == []


def test_drop_ins_for_a_prefix_and_for_all_slices_count_too(systemd, config):
    cli("apply", *config)
    for name in ("kubepods-.slice.d/a.conf", "slice.d/b.conf"):
        (systemd.sandbox.unit_dir / name).parent.mkdir()
    (systemd.sandbox.unit_dir / "kubepods-.slice.d/a.conf").write_text("[Slice]\nMemoryMax=50%\n")
    (systemd.sandbox.unit_dir / "slice.d/b.conf").write_text("[Slice]\nTasksMax=60000\n")
    assert sorted(finding["subject"] for finding in faults(config)) == [
        "kubepods-besteffort.slice",
        "kubepods-burstable.slice",
    ]
    (systemd.sandbox.unit_dir / "slice.d/b.conf").write_text("[Slice]\nTasksMax=50000\n")
    assert "kubepods.slice" in [finding["subject"] for finding in faults(config)]


def test_a_daemon_outside_its_slice_and_without_accounting(systemd, config):
    cli("apply", *config)
    systemd.run_service("containerd.service", "system.slice", settings="MemoryAccounting=no")
    outside, accounting = faults(config)
    assert (outside["code"], accounting["code"]) == ("daemon-outside-slice", "accounting-off")
    assert "runs in /system.slice/containerd.service" in outside["message"]

    shipped = Path(__file__).parents[2] / "units/50-kubeslice.conf"
    systemd.add_file(f"containerd.service.d/{shipped.name}", shipped.read_text())
    (outside,) = faults(config)
    follow(outside["fix"], systemd)
    assert faults(config) == []


def test_a_daemon_that_its_shims_hold_outside_its_slice(systemd, config):
    cli("apply", *config)
    systemd.run_service("containerd.service", "system.slice", settings="KillMode=process")
    shim = systemd.attach("containerd.service")
    systemd.add_file("containerd.service.d/slice.conf", "[Service]\nSlice=podruntime.slice\n")
    systemd.systemctl("restart", "containerd")
    (outside,) = faults(config)
    assert outside["fix"].startswith("reboot")
    shim.kill()
    shim.wait()
    systemd.systemctl("restart", "containerd")
    assert faults(config) == []


def test_a_sandbox_says_which_checks_it_left_out(config):
    findings = cli_json("check", "--sandbox", *config, exit_code=3)["findings"]
    assert "the next boot" in " ".join(
        finding["message"] for finding in findings if finding["code"] == "checks-left-out"
    )


def test_no_start_limit_stops_the_boot_unit(systemd, tmp_path):
    shipped = (Path(__file__).parents[2] / "units/kubeslice.service").read_text()
    counting = shipped.replace("kubeslice apply --keep-going", f"mktemp {tmp_path}/run.XXXXXX")
    systemd.add_file("kubeslice.service", counting.replace("[Unit]", "[Unit]\nDefaultDependencies=no"))
    for _ in range(8):
        systemd.systemctl("start", "kubeslice")
    assert len(list(tmp_path.glob("run.*"))) == 8


def test_check_only_reads(systemd, traffic, config):
    assert faults(config, 3)
    assert {call.member for call in traffic.calls} <= {
        "AddMatch",
        "Get",
        "GetAll",
        "ListUnitsByNames",
        "ListUnitsByPatterns",
    }
