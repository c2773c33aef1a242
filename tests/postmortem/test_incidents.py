"""The command: what it says that it has read, `--since`, and journals that are damaged or out of sight."""

import os
import shlex
import subprocess
from datetime import datetime, timezone

import pytest

import kubeslice

from ..helpers import cli, cli_json
from ..inputs.distributions import Root
from .journals import (
    BOOT,
    MACHINE,
    SHUTDOWN,
    START,
    incidents_in,
    kernel,
    klog,
    named,
    started,
    write_journal,
)
from .nodes import stock_node

HEALTHY = [*BOOT, *klog("Running")]
HUNG = kernel("INFO: task dd:9 blocked for more than 120 seconds.")


def warnings_of(root, *options):
    findings = cli_json("incidents", "--root", root, *options)["findings"]
    assert {finding["code"] for finding in findings} <= {"journal-incomplete"}
    return [finding["message"] for finding in findings]


def test_no_incident_says_what_was_read(tmp_path):
    write_journal(tmp_path, HEALTHY)
    start, end = (datetime.fromtimestamp(START + seconds) for seconds in (1, len(HEALTHY)))
    assert cli("incidents", "--root", tmp_path).stdout == (
        f"No incident. The journal goes back to {start}.\n"
        f"Read up to {end}: the kernel, systemd, containerd.service, kubelet.service.\n"
    )


@pytest.mark.parametrize(
    ("boot", "file", "words"),
    [
        (BOOT, None, "no line from a kubelet"),
        (HEALTHY[len(MACHINE) :], None, "no line from the kernel"),
        (HEALTHY, "/etc/rancher/rke2/config.yaml", "the log of RKE2's kubelet was not read"),
    ],
)
def test_a_log_that_was_not_read_is_named(tmp_path, caplog, boot, file, words):
    if file:
        Root(tmp_path).put(file, "")
    assert (incidents_in(tmp_path, boot), words in caplog.text) == ([], True)
    (message,) = warnings_of(tmp_path)
    assert (words in message, words in cli("incidents", "--root", tmp_path).stdout) == (True, True)


@pytest.mark.parametrize("has_folder", [False, True])
def test_a_journal_that_is_lost_at_each_boot_is_named(tmp_path, has_folder):
    write_journal(tmp_path, HEALTHY)
    (tmp_path / "var").rename(tmp_path / "run")
    if has_folder:
        (tmp_path / "var/log/journal").mkdir(parents=True)
    (message,) = warnings_of(tmp_path)
    assert "lost at each reboot" in message


@pytest.mark.parametrize("rest", [[], HUNG])
def test_a_damaged_file_is_named_and_the_rest_is_told(tmp_path, rest):
    write_journal(tmp_path, HEALTHY, name="system@1-1.journal")
    os.truncate(next(tmp_path.rglob("system@1-1.journal")), 100_000)
    with pytest.raises(kubeslice.UnavailableError, match="system@1-1.journal.*journalctl --verify"):
        incidents_in(tmp_path)
    assert len(incidents_in(tmp_path, [*HEALTHY, *rest])) == len(rest)
    (message,) = warnings_of(tmp_path)
    assert "system@1-1.journal" in message


def test_a_file_with_a_hole_is_never_passed_over_in_silence(tmp_path):
    write_journal(tmp_path, [*HEALTHY, *klog(*(f"Line {number}." for number in range(1000))), *HUNG])
    file = next(tmp_path.rglob("system.journal"))
    content = file.read_bytes()
    hole = content.index(b"Line 500.")
    file.write_bytes(content[:hole] + bytes(8192) + content[hole + 8192 :])
    # journalctl either steps over the hole, or gives up on the file.
    assert incidents_in(tmp_path) or "system.journal" in warnings_of(tmp_path)[0]


def test_a_journal_that_is_out_of_sight_is_not_a_quiet_node(tmp_path):
    with pytest.raises(kubeslice.UnavailableError, match="cannot read the journal.*var/log/journal"):
        incidents_in(tmp_path)


def test_since_takes_the_times_that_the_output_gives(tmp_path):
    write_journal(tmp_path, [*HEALTHY, *HUNG, *SHUTDOWN], [*HEALTHY, *HUNG])
    _, second = cli_json("incidents", "--root", tmp_path)["incidents"]
    for since in (second["time"], second["time"].replace("+00:00", "Z")):
        assert cli_json("incidents", "--root", tmp_path, "--since", since)["incidents"] == [second]
    assert len(incidents_in(tmp_path, since=datetime.fromtimestamp(START + 3600, timezone.utc))) == 1
    assert len(incidents_in(tmp_path, since=datetime.min)) == 2


@pytest.mark.parametrize("since", ["12h", "1h30m", "1.5h", "2 hours", "yesterday"])
def test_a_period_with_no_entry_is_not_a_quiet_one(tmp_path, since):
    write_journal(tmp_path, [*HEALTHY, *HUNG])
    assert incidents_in(tmp_path, since=since) == []
    assert warnings_of(tmp_path, "--since", since) == ["the journal has no entry in that time"]


@pytest.mark.parametrize("since", ["soon", "3 fortnights", " ", "a\nb"])
def test_a_time_that_cannot_be_read_is_refused(tmp_path, since):
    write_journal(tmp_path, HEALTHY)
    refused = cli("incidents", "--root", tmp_path, "--since", since)
    assert (refused.exit_code, "since" in refused.stderr, "12h" in refused.stderr) == (2, True, True)


def test_the_command_in_a_fix_shows_the_line(tmp_path):
    (incident,) = incidents_in(stock_node(tmp_path / "a node"), [*HEALTHY, *HUNG, *SHUTDOWN], HEALTHY)
    shown = subprocess.run(shlex.split(incident.fix.split("`")[1]), capture_output=True, text=True)
    assert HUNG[0]["MESSAGE"] in shown.stdout


def test_text_from_the_log_stays_text(tmp_path):
    fork = kernel("cgroup: fork rejected by pids controller in /\x1b[2J.service")
    hung = kernel("INFO: task \x1b[2J{x}:9 blocked for more than 120 seconds.")
    assert named(incidents_in(tmp_path, [*started("a"), *fork, *hung]))[1] == ("stall", None)
    output = cli("incidents", "--root", tmp_path).stdout
    assert (output.count("[2J"), "\x1b" in output) == (3, False)
