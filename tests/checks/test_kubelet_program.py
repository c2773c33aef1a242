"""Which program `check` runs, as whom and for how long. The tests in vm/ ask real kubelets."""

import shutil
import tempfile
from pathlib import Path

import pytest

from ..helpers import cli, is_running, wait_until
from ..inputs.distributions import CONFIG, ETC, YAML, service

# The script hands over to sh at once, so that no process on this machine keeps the kubelet's name.
STAND_IN = """#!/bin/sh
exec sh -c '
echo "$(id -u) $$ $*" >>{log}
case "$*" in
*--hang*) exec sleep 600 ;;
*--confined*) echo "Error: failed to read kubelet config file, error: open /tmp/config: permission denied" ;;
--version*) echo Kubernetes v1.29.4 ;;
esac' sh "$@"
"""


@pytest.fixture
def program():
    """It is outside pytest's folder, which only its owner may enter."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    (folder / "kubelet").write_text(STAND_IN.format(log=folder / "log"))
    (folder / "kubelet").chmod(0o755)
    yield folder / "kubelet"
    shutil.rmtree(folder)


def lay_out(node_files, program, flags="", config=""):
    node_files.put(CONFIG, f"{YAML}cgroupDriver: systemd\nfailCgroupV1: false\nfailSwapOn: false\n{config}")
    return node_files.put(f"{ETC}/kubelet.service", service(f"ExecStart={program} --config={CONFIG} {flags}"))


def calls(program):
    log = program.with_name("log")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def messages(result, code):
    return [finding["message"] for finding in result["findings"] if finding["code"] == code]


def test_the_version_is_asked_as_nobody_and_shapes_the_drop_in(node_files, program):
    lay_out(node_files, program, config="cpuCFSQuotaPeriod: 50ms")
    assert node_files.run("plan", "--kubelet-config")["featureGates"] == {"CustomCPUCFSQuotaPeriod": True}
    assert [(uid, arguments) for uid, _, *arguments in calls(program)] == [("65534", ["--version"])]
    assert "kubelet 1.29 refuses" in messages(node_files.run("check", exit_code=3), "kubelet-refuses")[0]


def test_a_program_that_only_root_may_run_is_not_run_as_root(node_files, program):
    program.chmod(0o700)
    lay_out(node_files, program)
    node_files.run("check")
    assert [uid for uid, *_ in calls(program)] == ["65534"] * 2


def test_a_kubelet_that_does_not_answer_is_killed_at_the_deadline(node_files, program):
    lay_out(node_files, program, "--hang")
    left_out = messages(node_files.run("check", "--timeout=1"), "checks-left-out")
    assert any("no answer in 1 s" in message for message in left_out)
    wait_until(lambda: not is_running(int(calls(program)[-1][1])))


def test_a_kubelet_that_SELinux_keeps_from_the_copy_of_its_config_has_not_refused_it(node_files, program):
    lay_out(node_files, program, "--confined")
    result = node_files.run("check")
    assert messages(result, "kubelet-refuses") == []
    assert any("gave no verdict" in message for message in messages(result, "checks-left-out"))


def test_no_other_program_is_ever_run(node_files, program):
    unit = lay_out(node_files, program)
    node_files.run("plan")
    node_files.run("check", "--kubelet-version=1.34")
    node_files.put(str(program), program.read_text()).chmod(0o755)
    for command in (["check"], ["plan", "--kubelet-config"]):
        assert cli(*command, "--root", node_files.root).exit_code == 0
        assert cli(*command, "--config", unit, "--config", f"{node_files.root}{CONFIG}").exit_code == 0
    wrapper = shutil.copy(program, program.with_name("kubelet-wrapper"))
    lay_out(node_files, wrapper)
    node_files.run("check")
    assert calls(program) == []
