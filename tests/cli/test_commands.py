import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import kubeslice
from kubeslice import NodeConfig

from ..helpers import CAPACITY_FLAG, GI, MI, burstable, cli, cli_json, planned

EXAMPLE = Path(__file__).parents[2] / "examples/kubelet.yaml"
KOPS = Path(__file__).parents[1] / "recordings/kops/kubelet.yaml"
SHAPE = (CAPACITY_FLAG, "--cgroup-version=2")
KUBESLICE = [sys.executable, "-m", "kubeslice"]


def test_plan_as_json():
    result = cli_json("plan", "--config", EXAMPLE, *SHAPE)
    assert (result["version"], result["files"]) == (1, [str(EXAMPLE)])
    assert result["slices"][2] == {
        "unit": "kubepods.slice",
        "path": "/kubepods.slice",
        "properties": {
            **dict.fromkeys(("CPUAccounting", "MemoryAccounting", "TasksAccounting"), True),
            "CPUWeight": 301,
            "MemoryMax": 15616 * MI,
            "TasksMax": 59000,
        },
    }
    assert result["allocatable"] == {
        "cpu_millis": 7700,
        "memory_bytes": 15516 * MI,
        "pids": 59000,
        "pods": 110,
        "hugepages": {},
    }


def test_plan_as_text():
    result = cli("plan", "--config", KOPS, *SHAPE)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["-", "kube-reserved", "750m", "1.3Gi"] in lines
    assert ["=", "allocatable", "7", "13.24Gi", "60000"] in lines
    assert ["├─", "kubepods.slice", "274", "66%", "13.97Gi", "60000"] in lines
    assert "warning: enforcing system-reserved gives system.slice a CPUWeight of 10" in result.stderr


def test_flags_beat_the_file_and_explain_says_so():
    flags = ("--kube_reserved", "memory=2Gi", "--cpu-cfs-quota=false", "--cgroups-per-qos")
    result = cli_json("plan", "--config", EXAMPLE, *flags, "--explain", *SHAPE)
    settings = {row["key"]: (row["value"], row["origin"]) for row in result["settings"]}
    assert settings["kubeReserved.memory"] == ("2Gi", "--kube-reserved")
    assert settings["systemReserved.cpu"] == ("100m", f"{EXAMPLE}:10")
    assert (settings["cpuCFSQuota"][0], settings["maxPods"]) == ("false", ("110", "default"))
    assert "kubeReserved.cpu" not in settings


@pytest.mark.parametrize(
    "arguments",
    [
        ("--config", KOPS),
        ("--config", KOPS, "--protect"),
        ("--preset=eks", "--reserved-cpus=0-1", "--enforce-node-allocatable=", "--cgroup-root=/a"),
    ],
)
def test_the_kubelet_drop_in_gives_the_same_plan(arguments):
    dropin = cli("plan", *arguments, *SHAPE, "--kubelet-config").stdout
    protect = [word for word in arguments if word == "--protect"]
    again = json.loads(cli("plan", "--config=-", *protect, *SHAPE, "--output=json", stdin=dropin).stdout)
    first = cli_json("plan", *arguments, *SHAPE)
    assert (again["slices"], again["allocatable"]) == (first["slices"], first["allocatable"])
    assert "protect-overridden" not in [finding["code"] for finding in again["findings"]]


def test_every_fault_comes_in_one_message_and_nothing_changes(systemd, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text('kubeReserved:\n  cpu: "500"\n  memory: 1GB\nenforceNodeAllocatable: [pod]\n')
    result = cli("apply", "--config", config, CAPACITY_FLAG)
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"{config}:3: kubeReserved.memory: '1GB' has the unknown unit GB. Fix: write 1Gi" in result.stderr
    assert "Fix: write pods" in result.stderr
    assert "write 500m" in result.stderr
    assert systemd.slices() == {"system.slice"}


def test_keep_going_makes_the_slices_of_a_faulty_config_but_sets_no_limit(systemd):
    flags = (f"--config={KOPS}", CAPACITY_FLAG, "--keep-going", "--kube-reserved=memory=256m")
    assert cli("apply", *flags, "--cgroup-driver=cgroupfs").exit_code == 2
    assert systemd.slices() == {"system.slice"}
    assert cli_json("apply", *flags, "--dry-run", exit_code=2)["changed"]
    result = cli("apply", *flags)
    assert result.exit_code == 2
    assert "write 256Mi" in result.stderr
    assert {unit: systemd.limits(unit) for unit in systemd.slices()} == {
        wanted.unit: {"CPUWeight": 1} if wanted.role == "tier" else {} for wanted in planned().slices
    }


@pytest.mark.parametrize("broken", ["--config=broken.yaml", "--config=absent.yaml", "--pods=broken.yaml"])
def test_keep_going_makes_the_slices_that_the_readable_input_names(systemd, tmp_path, monkeypatch, broken):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "broken.yaml").write_text("kubeReserved: {cpu: [\n")
    (tmp_path / "good.yaml").write_text("kubeReservedCgroup: /runtime.slice\n")
    flags = ("apply", "--config=good.yaml", "--system-reserved-cgroup=/daemons.slice", CAPACITY_FLAG)
    assert cli(*flags, broken).exit_code == 2
    assert systemd.slices() == {"system.slice"}
    assert cli_json(*flags, broken, "--keep-going", exit_code=2)["changed"]
    assert {"runtime.slice", "daemons.slice", "kubepods.slice"} < systemd.slices()
    cli_json(*flags)
    config = NodeConfig(kube_reserved_cgroup="/runtime.slice", system_reserved_cgroup="/daemons.slice")
    systemd.assert_matches(planned(config), besides=["system.slice"])


def test_only_an_environment_file_may_be_empty_and_only_beside_another(tmp_path):
    for name in ("flags.env", "config.yaml"):
        (tmp_path / name).write_text("# nothing\n")
    environment, config, kops = (
        f"--config={path}" for path in (tmp_path / "flags.env", tmp_path / "config.yaml", KOPS)
    )
    given = ([kops, environment], [kops, config], [environment])
    assert [cli("plan", CAPACITY_FLAG, *words).exit_code for words in given] == [0, 2, 2]


def test_apply_and_remove(systemd, tmp_path):
    pods = [burstable("a"), burstable("b")]
    (tmp_path / "pods.json").write_text(json.dumps({"kind": "List", "items": pods}))
    arguments = ("--config", KOPS, CAPACITY_FLAG, "--pods", tmp_path)
    assert cli("apply", *arguments, "--dry-run").stdout.endswith("Would change 7 slices.\n")
    result = cli_json("apply", *arguments, "--user")
    assert {"unit": "system.slice", "property": "MemoryMax", "old": None, "new": 750 * MI} in result[
        "changes"
    ]
    systemd.assert_matches(planned(kubeslice.load_config(KOPS), pods))
    assert cli_json("apply", *arguments)["changed"] is False

    assert "update   system.slice: CPUWeight 10 -> unset, MemoryMax 750Mi -> 1Gi" in (
        cli("apply", *arguments, "--system-reserved=memory=1Gi").stdout
    )
    assert systemd.limits("system.slice") == {"MemoryMax": GI}
    process = systemd.attach("kubepods-burstable-poda.slice")
    assert cli("remove").exit_code == 1
    process.kill()
    process.wait()
    assert cli("remove").exit_code == 0
    assert systemd.slices() == {"system.slice"}


def test_a_bad_pod_fails_the_run_but_not_the_other_pods(systemd):
    pods = json.dumps([burstable("good"), burstable("bad", memory="1GB")])
    result = cli("apply", "--config", EXAMPLE, "--pods=-", stdin=pods)
    assert result.exit_code == 1
    assert "pod-bad" in result.stderr
    assert "kubepods-burstable-podgood.slice" in systemd.slices()


def test_a_pods_name_cannot_steer_the_terminal():
    pod = burstable("a")
    pod["metadata"]["name"] = "x\x1b]0;y\x07\nz"
    result = cli("plan", "--config", EXAMPLE, "--pods=-", *SHAPE, stdin=json.dumps(pod))
    assert r"default/x\x1b]0;y\x07\nz" in result.stdout


def one_error_line(monkeypatch, address):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", address)
    result = cli("apply", "--config", EXAMPLE)
    assert (result.exit_code, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def test_no_bus(monkeypatch, tmp_path):
    line = one_error_line(monkeypatch, f"unix:path={tmp_path}/bus")
    assert f"cannot reach the bus at unix:path={tmp_path}/bus" in line
    assert "--sandbox" in line
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(f"{tmp_path}/bus")
        monkeypatch.setattr("kubeslice.systemd.bus._FIRST_CONTACT_SECONDS", 0.1)
        assert "Connection refused" in one_error_line(monkeypatch, f"unix:path={tmp_path}/bus")
    assert "names no Unix socket" in one_error_line(monkeypatch, "nonsense")


def test_no_systemd_on_the_bus(monkeypatch, tmp_path):
    rules = '<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/></policy>'
    (tmp_path / "conf").write_text(f"<busconfig><listen>unix:path={tmp_path}/bus</listen>{rules}</busconfig>")
    command = ["dbus-daemon", f"--config-file={tmp_path}/conf", "--print-address"]
    monkeypatch.setattr("kubeslice.systemd.bus._FIRST_CONTACT_SECONDS", 0.1)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            assert "systemd is not on the bus" in one_error_line(
                monkeypatch, daemon.stdout.readline().strip()
            )
        finally:
            daemon.kill()


@pytest.mark.parametrize("arguments", [["--help"], ["plan", "--config", str(EXAMPLE)]])
def test_offline_commands_do_not_load_a_dbus_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kubeslice", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "kubeslice.model.plan" in imported
    assert "dbus_" not in imported


def test_version_and_shell_completion():
    assert cli("--version").stdout == f"kubeslice, version {kubeslice.__version__}\n"
    words = {"_KUBESLICE_COMPLETE": "bash_complete", "COMP_WORDS": "kubeslice apply --dry", "COMP_CWORD": "2"}
    completed = subprocess.run(KUBESLICE, env={**os.environ, **words}, capture_output=True, text=True)
    assert completed.stdout == "plain,--dry-run\n"


def test_slow_work_shows_progress_on_a_terminal(systemd):
    screen, terminal = pty.openpty()
    os.kill(systemd.sandbox.pid, signal.SIGSTOP)
    with subprocess.Popen(
        [*KUBESLICE, "apply", "--config", EXAMPLE], stdout=subprocess.DEVNULL, stderr=terminal
    ) as run:
        os.close(terminal)
        try:
            assert b"working with systemd" in os.read(screen, 100)
        finally:
            os.kill(systemd.sandbox.pid, signal.SIGCONT)
    os.close(screen)
    assert run.returncode == 0


@pytest.mark.parametrize(
    "arguments", [["--help"], ["plan", "--config", EXAMPLE], ["recommend", "-o", "json"]]
)
def test_a_full_disk_under_the_output_gives_one_line(arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run([*KUBESLICE, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "cannot write the output: No space left" in line) == (1, True)


def test_every_unreadable_file_is_named_at_once(tmp_path):
    (tmp_path / "d").mkdir()
    for name in ("broken.yaml", "d/1.conf", "d/2.conf"):
        (tmp_path / name).write_text("kubeReserved: {cpu: [\n")
    files = (
        f"--config={tmp_path}/broken.yaml",
        f"--config={tmp_path}/absent.yaml",
        f"--config-dir={tmp_path}/d",
    )
    result = cli("apply", *files, f"--pods={tmp_path}/pods.yaml")
    named = [line.split(":")[1].removeprefix(f" {tmp_path}/") for line in result.stderr.splitlines()]
    assert (result.exit_code, named) == (
        2,
        ["broken.yaml", "absent.yaml", "d/1.conf", "d/2.conf", "pods.yaml"],
    )


def test_the_kubelet_drop_in_as_json_is_the_same_document():
    arguments = (
        "plan",
        "--kube-reserved=cpu=1e0,pid=100",
        "--runtime-cgroups=/a b",
        *SHAPE,
        "--kubelet-config",
    )
    as_yaml, as_json = cli(*arguments), cli(*arguments, "--output=json")
    assert json.loads(as_json.stdout) == yaml.safe_load(as_yaml.stdout)
    assert 'cpu: "1e0"' in as_yaml.stdout
    assert all("'--runtime-cgroups=/a b'" in text for text in (as_yaml.stdout, as_json.stderr))


def test_a_preset_reserves_for_as_many_pods_as_are_allowed_when_max_pods_is_zero():
    zero, default = (cli_json("plan", "--preset=eks", f"--max-pods={count}", *SHAPE) for count in (0, 110))
    assert zero["allocatable"] == default["allocatable"]
    printed = cli_json("recommend", "--preset=eks", "--max-pods=0", CAPACITY_FLAG)
    assert (printed["maxPods"], printed["kubeReserved"]["memory"]) == (110, "1465Mi")


def test_a_suggested_command_is_quoted_and_names_the_same_systemd(systemd):
    (systemd.sandbox.unit_dir / r"kube\x2dreserved.slice").symlink_to("/dev/null")
    systemd.systemctl("daemon-reload")
    result = cli("apply", "--user", r"--kube-reserved-cgroup=/kube\x2dreserved.slice")
    (command,) = re.findall("`(.*?)`", result.stderr)
    assert shlex.split(command) == ["systemctl", "--user", "unmask", r"kube\x2dreserved.slice"]
