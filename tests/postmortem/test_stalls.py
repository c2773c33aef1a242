"""Lost leases, silent runtimes and failed forks, and the fixes that can help with each."""

import pytest

from ..inputs.distributions import Root
from .journals import (
    BOOT,
    CONTAINERD,
    consumed,
    incidents_in,
    kernel,
    klog,
    named,
    no_lease,
    pod,
    sandbox,
    started,
)
from .nodes import protected_node, stock_node

PLEG = klog('"Skipping pod synchronization" err="PLEG is not healthy: pleg was last seen active 3m2s ago"')
DISK_LIMITS = "--disk-limits=bandwidth=100M,iops=3000"


@pytest.mark.parametrize(
    ("error", "times", "cause", "fix"),
    [
        ("Unauthorized", 8, "api-server", "renew the kubelet's client certificate"),
        ("tls: x509: certificate has expired", 8, "api-server", "check the node's clock"),
        ("connect: no route to host", 8, "api-server", "check the API server"),
        ("something new", 8, "api-server", "check the API server"),
        ("connect: connection refused", 14, "api-server", "check the API server"),
        ("context deadline exceeded", 14, "api-server", "check the API server"),
        ("context deadline exceeded", 2, "stall", "check the API server"),
    ],
)
def test_a_lease_that_keeps_failing_is_an_incident_whatever_the_error(tmp_path, error, times, cause, fix):
    (incident,) = incidents_in(tmp_path, [*BOOT, *no_lease(error, times)])
    assert (incident.cause, incident.count, incident.fix.startswith(fix)) == (cause, times, True)
    assert incident.evidence.endswith(error) == (cause == "api-server")


@pytest.mark.parametrize(
    ("error", "times"),
    [
        ("connection refused", 9),
        ("deadline exceeded", 1),
        ("Unauthorized", 2),
        ("the object has been modified", 20),
    ],
)
def test_a_failure_that_passes_is_none(tmp_path, error, times):
    assert incidents_in(tmp_path, [*BOOT, *no_lease(error, times)]) == []


def test_a_dead_link_is_not_blamed_on_a_large_service(tmp_path):
    link = kernel("igb 0000:01:00.0 eno1: igb: eno1 NIC Link is Down")
    large = consumed("db.service", "9s CPU time, 900M memory peak")
    (incident,) = incidents_in(tmp_path, [*BOOT, *link, *no_lease("deadline exceeded", 20), *large])
    assert (incident.cause, incident.culprit) == ("api-server", None)
    assert (incident.evidence.endswith("Link is Down"), "network" in incident.fix) == (True, True)


def test_a_silent_runtime_is_to_blame_unless_the_kernel_tells_of_another_cause(tmp_path):
    dead_server = kernel("nfs: server files not responding, still trying")
    incidents = incidents_in(tmp_path, [*BOOT, *PLEG, 4000, *dead_server, 100, *PLEG])
    assert named(incidents) == [("stall", CONTAINERD), ("stall", None)]
    assert "nfs: server files not responding" in incidents[1].evidence
    assert not any("install" in incident.fix for incident in incidents)


@pytest.mark.parametrize(
    ("amounts", "options", "fix"),
    [
        ("2s CPU time, 1.5G written to disk", None, "--disk-limits"),
        ("2s CPU time, 1.5G written to disk", [], "--disk-limits"),
        ("2s CPU time, 1.5G written to disk", [DISK_LIMITS], "a disk of its own"),
        ("2min 1s CPU time", None, "--protection"),
        ("2min 1s CPU time", [], "CPUQuota"),
    ],
)
def test_a_busy_unit_explains_a_slow_sandbox(tmp_path, amounts, options, fix):
    node = stock_node(tmp_path) if options is None else protected_node(tmp_path, *options)
    slow = [*sandbox("web", "a"), 59, *sandbox("web", "a", " returns sandbox id 1")]
    busy = [*started("busy.service"), *slow, *consumed("busy.service", amounts)]
    (incident,) = incidents_in(node, [*BOOT, *slow, 4000, *busy])
    assert (incident.culprit, fix in incident.fix) == ("busy.service", True)
    assert incident.evidence.startswith("a new pod's sandbox took 60 s; the likely cause is busy.service")


@pytest.mark.parametrize(
    ("pod_limit", "tasks_max", "fix"),
    [
        (4096, "500", "raise systemd's DefaultTasksMax, which is 500"),
        (4096, "5%", "raise systemd's DefaultTasksMax, which is 1500"),
        (4096, None, "raise the kubelet's podPidsLimit, which is 4096"),
        (-1, None, "raise systemd's DefaultTasksMax, which is 4500"),
        (-1, "infinity", "bound each pod with --pod-max-pids"),
    ],
)
def test_a_refused_fork_names_the_limit_that_binds(tmp_path, pod_limit, tasks_max, fix):
    Root(stock_node(tmp_path, f"podPidsLimit: {pod_limit}")).put("/proc/sys/kernel/threads-max", "30000\n")
    if tasks_max:
        Root(tmp_path).put(
            "/etc/systemd/system.conf.d/tasks.conf", f"[Manager]\nDefaultTasksMax={tasks_max}\n"
        )
    (incident,) = incidents_in(tmp_path, kernel(f"cgroup: fork rejected by pids controller in {pod('a')}"))
    assert (incident.cause, incident.culprit, incident.fix.endswith(fix)) == ("pids", "pod a", True)


def test_the_limit_that_kubeslice_gives_the_kubelet_counts(tmp_path):
    Root(protected_node(tmp_path, "--pod-max-pids=900")).put("/proc/sys/kernel/threads-max", "30000\n")
    (incident,) = incidents_in(tmp_path, kernel(f"cgroup: fork rejected by pids controller in {pod('a')}"))
    assert incident.fix.endswith("podPidsLimit, which is 900")


def test_a_pod_that_finds_the_pods_limit_used_up_is_not_blamed(tmp_path):
    cgroups = [pod("bomb"), pod("new"), "/system.slice/a.service", pod("later")]
    bomb, new, service, later = kernel(*(f"cgroup: fork rejected by pids controller in {c}" for c in cgroups))
    incidents = incidents_in(tmp_path, [bomb, new, service, 600, later])
    assert named(incidents) == [("pids", "pod bomb"), ("pids", "a.service"), ("pids", "pod later")]
    assert "and then in pod new" in incidents[0].evidence
