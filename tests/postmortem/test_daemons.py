"""Exits and absences of the kubelet and the runtime, and boots that break off."""

import json
from datetime import timedelta

import pytest

from ..helpers import cli_json
from ..inputs.distributions import SECRET
from .journals import (
    BOOT,
    CONTAINERD,
    KUBELET,
    LATER,
    MULTI_USER,
    SHUTDOWN,
    START,
    daemon,
    failed,
    incidents_in,
    journald,
    kernel,
    klog,
    named,
    no_lease,
    started,
    stopped,
    systemd,
    write_journal,
)
from .nodes import stock_node

RESTARTING = systemd(KUBELET, f"{KUBELET}: Scheduled restart job, restart counter is at 1.")
RUNTIME_DOWN = klog('"Skipping pod synchronization" err="container runtime is down"')


def test_only_an_exit_that_nobody_asked_for_is_an_incident_and_quotes_no_secret(tmp_path):
    asked = [*systemd(KUBELET, "Stopping kubelet.service..."), *failed(KUBELET), *started(KUBELET)]
    crashed = [*klog(f'"command failed" err="bad token={SECRET}"'), *failed(KUBELET), *RESTARTING]
    (incident,) = incidents_in(tmp_path, [*BOOT, *asked, *crashed, *started(KUBELET), *RESTARTING])
    assert (incident.cause, incident.culprit, incident.count) == ("daemon-exit", KUBELET, 2)
    assert incident.evidence.endswith('status=1/FAILURE; "bad token=***"')


@pytest.mark.parametrize(
    ("lines", "result", "ending"),
    [
        ([*klog('"Something new" err="broke"'), *daemon(KUBELET, "Goodbye")], "exit-code", 'err="broke"'),
        (daemon(KUBELET, "Goodbye"), "exit-code", "Goodbye"),
        (daemon(KUBELET, "panic: nil map", *["goroutine 1 [select]:"] * 50), "exit-code", "panic: nil map"),
        ([*daemon(KUBELET, "panic: long ago"), 600], "exit-code", "status=1/FAILURE"),
        (klog('"Unrelated"'), "signal", "status=1/FAILURE"),
    ],
)
def test_an_exit_has_the_last_line_that_bears_on_it(tmp_path, lines, result, ending):
    next_run = [*started(KUBELET), *klog('"The next run"')]
    (incident,) = incidents_in(tmp_path, [*BOOT, *lines, *failed(KUBELET, result), *next_run])
    assert incident.evidence.endswith(ending)


def test_a_known_error_has_its_own_fix(tmp_path):
    words = klog('"Failed to start cAdvisor" err="inotify_add_watch /sys/fs: no space left on device"')
    (incident,) = incidents_in(tmp_path, [*BOOT, *words, *failed(KUBELET)])
    assert incident.fix == "raise the sysctl fs.inotify.max_user_watches"


@pytest.mark.parametrize(
    ("lines", "reason", "fix"),
    [
        (stopped(KUBELET), "it was stopped", f"run `systemctl start {KUBELET}`"),
        (systemd(KUBELET, f"{KUBELET}: Succeeded."), "it ended", f"run `systemctl start {KUBELET}`"),
        (systemd(KUBELET, "Starting kubelet..."), "its start did not finish", "see `journalctl"),
        (systemd(KUBELET, "Dependency failed for kubelet."), "a unit that it depends on", "see `journalctl"),
        ([*stopped(KUBELET), 700, *started(KUBELET)], "it was stopped", "see `journalctl"),
    ],
)
def test_a_long_absence_is_an_incident(tmp_path, lines, reason, fix):
    (incident,) = incidents_in(stock_node(tmp_path), [*BOOT, *lines, 700, *LATER])
    assert (incident.cause, incident.culprit) == ("daemon-stopped", KUBELET)
    assert (incident.evidence.startswith(reason), incident.fix.startswith(fix)) == (True, True)


def test_a_kubelet_that_a_reboot_did_not_bring_back_is_an_incident(tmp_path):
    (incident,) = incidents_in(stock_node(tmp_path), [*BOOT, *SHUTDOWN], [*MULTI_USER, 700, *LATER])
    assert (incident.cause, incident.fix) == ("daemon-stopped", f"run `systemctl enable --now {KUBELET}`")


@pytest.mark.parametrize("is_known", [True, False])
def test_only_the_runtime_that_the_kubelet_uses_is_missed_and_its_absence_is_no_stall(tmp_path, is_known):
    boot = [*BOOT, *stopped("docker.service"), 700, *stopped(CONTAINERD), 30, *RUNTIME_DOWN, 700, *LATER]
    incidents = incidents_in(stock_node(tmp_path) if is_known else tmp_path, boot)
    assert named(incidents) == [("daemon-stopped", CONTAINERD)]


def test_a_kubelet_that_has_just_stopped_is_a_warning(tmp_path):
    write_journal(stock_node(tmp_path), [*BOOT, *klog("Running"), *stopped(KUBELET), 60, *LATER])
    report = cli_json("incidents", "--root", tmp_path)
    assert report["incidents"] == []
    assert [(found["code"], found["subject"]) for found in report["findings"]] == [("daemon-down", KUBELET)]


def test_since_keeps_an_outage_that_lasted_into_its_period(tmp_path):
    past = [*BOOT, *failed(KUBELET), *started(KUBELET), 4000, *stopped(KUBELET), 9000, *LATER]
    incidents = incidents_in(stock_node(tmp_path), past, since=f"@{START + 10_000}")
    assert named(incidents) == [("daemon-stopped", KUBELET)]


def test_a_boot_that_breaks_off_is_an_incident_with_its_last_complaints(tmp_path):
    hot = {**kernel("thermal zone0: critical temperature")[0], "PRIORITY": 2}
    secret = {**daemon("cri-containerd-1.scope", SECRET)[0], "PRIORITY": 3}
    restart_of_journald = journald("Journal stopped", "Journal started")
    oops = kernel("kernel BUG at mm/slub.c:448!")
    write_journal(tmp_path, [*BOOT, *restart_of_journald, *oops, hot, secret, *LATER], BOOT)
    bug, reboot = incidents_in(tmp_path)
    assert named([bug, reboot]) == [("kernel-bug", None), ("unclean-reboot", None)]
    assert reboot.evidence.endswith(
        "came kernel-bug; among its last lines: thermal zone0: critical temperature"
    )
    assert reboot.last_time - reboot.time > timedelta(hours=23)
    assert named(incidents_in(tmp_path, since=reboot.time + timedelta(hours=1))) == [("unclean-reboot", None)]
    assert SECRET not in json.dumps(cli_json("incidents", "--root", tmp_path))


@pytest.mark.parametrize("last_line", ["Stopped target Multi-User System.", "Shutting down."])
def test_a_shutdown_counts_although_the_journal_misses_its_end(tmp_path, last_line):
    assert incidents_in(tmp_path, [*BOOT, *systemd("multi-user.target", last_line)], BOOT) == []


def test_incidents_end_at_a_reboot(tmp_path):
    timeouts = no_lease("deadline exceeded", 3)
    # The second boot begins two minutes after the first one's failures.
    incidents = incidents_in(tmp_path, [*BOOT, 86_250, *timeouts, *SHUTDOWN], [*BOOT, *timeouts])
    assert [(incident.cause, incident.count) for incident in incidents] == [("stall", 3), ("stall", 3)]
