"""`check` for Prometheus and node-problem-detector, and the shipped alert rules."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from ..helpers import CAPACITY_FLAG, cli, cli_json
from ..recorded import RecordedNode
from ..usage.promtool import promtool
from .node import ENFORCED

MONITORING = Path(__file__).parents[2] / "examples/monitoring"
MISSING = 'kubeslice_check_findings{code="slice-missing",severity="error"}'


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(ENFORCED)
    return ["--config", file, CAPACITY_FLAG]


@pytest.fixture
def textfile(tmp_path):
    (tmp_path / "collector").mkdir()
    return tmp_path / "collector/kubeslice.prom"


def samples(text):
    checked = subprocess.run([promtool(), "check", "metrics"], input=text.encode(), capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
    pairs = re.findall(r"(?m)^(kubeslice_.*) (\S+)$", text)
    assert len(dict(pairs)) == len(pairs)  # promtool lets a repeat pass, and the collector does not.
    return {series: float(value) for series, value in pairs}


def npd(*arguments):
    result = cli("check", "--output=npd", *arguments)
    (line,) = result.stdout_bytes.splitlines()
    assert len(line) <= 80
    return result.exit_code, line.decode()


def test_the_metrics_count_the_findings(systemd, config):
    began = int(time.time())
    result = cli("check", *config, "--output=prometheus")
    found = samples(result.stdout)
    assert (result.exit_code, found[MISSING], found["kubeslice_check_success"]) == (3, 1, 1)
    assert began <= found["kubeslice_check_timestamp_seconds"] <= time.time()
    assert found['kubeslice_protected{resource="memory"}'] == 0
    counted = sum(value for series, value in found.items() if series.startswith("kubeslice_check_findings"))
    assert counted == len(cli_json("check", *config, exit_code=3)["findings"])

    cli("apply", *config)
    result = cli("check", *config, "--output=prometheus")
    assert (result.exit_code, MISSING in samples(result.stdout)) == (0, False)


def test_the_textfile_has_the_metrics_of_status_too(systemd, config, textfile):
    cli("apply", *config)
    earlier = os.umask(0o077)
    try:
        result = cli("check", *config, "--textfile", textfile)
    finally:
        os.umask(earlier)
    assert (result.exit_code, result.stdout) == (0, cli("check", *config).stdout)
    of_status = samples(cli("status", *config, "--interval=0", "--output=prometheus").stdout)
    of_check = samples(cli("check", *config, "--output=prometheus").stdout)
    assert samples(textfile.read_text()).keys() == {*of_status, *of_check}
    assert (textfile.stat().st_mode & 0o777, list(textfile.parent.iterdir())) == (0o644, [textfile])


def test_a_reader_keeps_the_whole_earlier_file(systemd, config, textfile):
    assert cli("check", *config, "--textfile", textfile).exit_code == 3
    with textfile.open() as reader:
        cli("apply", *config)
        cli("check", *config, "--textfile", textfile)
        assert MISSING in samples(reader.read())
    assert MISSING not in samples(textfile.read_text())


def test_a_faulty_config_is_a_finding_in_the_textfile(systemd, config, textfile):
    assert cli("check", *config, "--system-reserved=memory=1GB", "--textfile", textfile).exit_code == 3
    found = samples(textfile.read_text())
    assert found['kubeslice_check_findings{code="bad-value",severity="error"}'] == 1


def test_a_check_that_fails_leaves_no_healthy_metrics(systemd, config, textfile):
    cli("check", *config, "--textfile", textfile)
    config[1].unlink()
    result = cli("check", *config, "--textfile", textfile, "--output=prometheus")
    assert (result.exit_code, "config.yaml" in result.stderr) == (2, True)
    for found in map(samples, (result.stdout, textfile.read_text())):
        assert (found["kubeslice_check_success"], len(found)) == (0, 2)


@pytest.mark.parametrize("name", ["absent/kubeslice.prom", "folder.prom"])
def test_an_unwritable_textfile_fails_but_keeps_the_result(systemd, config, textfile, name):
    (folder := textfile.with_name("folder.prom")).mkdir()
    result = cli("check", *config, "--textfile", textfile.parent / name)
    assert (result.exit_code, "does not exist" in result.stdout) == (1, True)
    assert f"cannot write {textfile.parent / name}" in result.stderr
    assert list(textfile.parent.iterdir()) == [folder]


def test_another_kind_of_file_is_never_replaced(config):
    result = cli("check", *config, "--textfile", config[1])
    assert (result.exit_code, "does not end in .prom" in result.stderr) == (2, True)
    assert config[1].read_text() == ENFORCED


@pytest.mark.parametrize("extra", [[], ["--system-reserved=memory=1GB"]], ids=["checked", "failed"])
def test_another_programs_metrics_are_never_replaced(systemd, config, textfile, extra):
    textfile.write_text("backup_last_success 1\n")
    result = cli("check", *config, *extra, "--textfile", textfile)
    assert (result.exit_code != 0, "holds another program's metrics" in result.stderr) == (True, True)
    assert textfile.read_text() == "backup_last_success 1\n"


@pytest.mark.parametrize("remains", ["", "\0" * 4096])
def test_what_a_crash_left_of_the_textfile_is_replaced(systemd, config, textfile, remains):
    textfile.write_text(remains)
    cli("check", *config, "--textfile", textfile)
    assert samples(textfile.read_text())["kubeslice_check_success"] == 1


def test_npd_is_told_of_a_problem_and_of_its_end(systemd, config):
    status, line = npd(*config)
    assert (status, line[:15]) == (1, "slice-missing: ")
    assert npd(*config, "--cgroup-root=/node")[1].startswith("slice-missing (+1): ")
    cli("apply", *config)
    status, line = npd(*config)
    assert (status, line[:9]) == (0, "no errors")


def test_npd_is_not_told_that_a_node_without_a_bus_is_healthy(config):
    status, line = npd(*config)
    assert (status, line[:15]) == (2, "checks-left-out")
    assert npd(*config, "--system-reserved=memory=1GB")[0] == 1


@pytest.mark.parametrize("name", ["a\nb\x1b[31m", "é" * 60, "x" + "é" * 60])
def test_npd_gets_one_short_line_about_an_unreadable_config(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, line = npd("--config", name)
    assert (status, line.isprintable(), name[0] in line) == (2, True, True)


def test_a_crash_is_not_blamed_on_the_node(config, monkeypatch):
    monkeypatch.setattr("kubeslice.checks.run.ask_kubelet", lambda *_: 1 / 0)
    assert npd(*config) == (2, "kubeslice failed: ZeroDivisionError('division by zero')")


def test_each_alert_has_a_case_that_passes():
    tested = subprocess.run(
        [promtool(), "test", "rules", "alerts-test.yaml"], cwd=MONITORING, capture_output=True
    )
    assert tested.returncode == 0, (tested.stdout + tested.stderr).decode()
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load((MONITORING / "alerts-test.yaml").read_text())["tests"]
    cases = {
        (case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]
    }
    assert cases == {(rule["alert"], fires) for rule in group["rules"] for fires in (True, False)}


def test_the_alerts_use_only_metrics_that_the_textfile_has(tmp_path, textfile):
    node = RecordedNode(tmp_path / "node", 2)
    node.add("/podruntime.slice")
    cli("check", "--root", node.root, "--kube-reserved=memory=1Gi", "--textfile", textfile)
    written = {series.partition("{")[0] for series in samples(textfile.read_text())}
    assert set(re.findall(r"kubeslice_\w+", (MONITORING / "alerts.yaml").read_text())) - written == set()
