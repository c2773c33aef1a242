"""`incidents` on journal files. A guest stages each cause for real."""

import asyncio
from datetime import datetime, timezone

import pytest

import kubeslice

from ..helpers import cli, cli_json
from ..inputs.distributions import SECRET
from .journals import START, daemon, kernel, systemd, write_journal

KUBELET, CONTAINERD = "kubelet.service", "containerd.service"
BOOT = kernel("Linux version 6.12.0")
LEASE = 'E0301 04:00:00.000001   700 controller.go:195] "Failed to update lease" err="%s"'
MANAGER = 'I0301 04:00:00.000001   700 eviction_manager.go:369] "Eviction manager: '
EVICTION = (
    MANAGER + 'attempting to reclaim" resourceName="memory"',
    MANAGER + 'pod is evicted successfully" pod="shop/web"',
)
SANDBOX = 'time="t" level=info msg="RunPodSandbox for &PodSandboxMetadata{Name:web,Uid:a-1,Namespace:shop,}"'


def pod(uid):
    return f"/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{uid}.slice/c.scope"


def kill(full, victim, pid, **pages_by_process):
    """1 GiB was in use."""
    where = f"oom_memcg={full}" if full else "global_oom"
    return kernel(
        "memory: usage 1048576kB, limit 1048576kB, failcnt 9" if full else "262144 pages RAM",
        *(
            f"[  {name[1:]}]  0  {name[1:]}  999999  {pages}  0  0  0  4096  0  1000 {name}"
            for name, pages in pages_by_process.items()
        ),
        f"oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),{where},task_memcg={victim},task=x,pid={pid},uid=0",
        f"Out of memory: Killed process {pid} (x) total-vm:9kB, anon-rss:2048kB, file-rss:0kB, shmem-rss:0kB",
    )


def found(root, *boots, **options):
    write_journal(root, *boots)
    return asyncio.run(kubeslice.incidents(root=root, **options))


def named(incidents):
    return [(each.cause, each.culprit, each.count) for each in incidents]


def test_a_victim_is_the_culprit_only_if_it_held_the_memory(tmp_path):
    innocent = kill("/kubepods.slice", pod("small"), 11, p11=500, p22=200_000)
    guilty = kill("/kubepods.slice", pod("large"), 22, p22=200_000)
    in_files = kill(None, pod("small"), 33, p33=500)
    service = kill(None, "/system.slice/leaky.service", 44, p44=200_000)
    own_limit = kill(pod("capped"), pod("capped"), 55, p55=10)
    incidents = found(tmp_path, [*innocent, *guilty, *in_files, *service, *own_limit])
    assert named(incidents) == [
        ("pods-oom", "pod large", 2),
        ("node-oom", None, 1),
        ("node-oom", "leaky.service", 1),
        ("container-oom", "pod capped", 1),
    ]
    assert "in pod small; the largest was p22" in incidents[0].evidence
    assert "only the victim is known" in incidents[1].evidence


def test_a_pod_gets_its_uid_from_the_runtime_and_earlier_boots_count(tmp_path):
    first = [*daemon(CONTAINERD, SANDBOX), *daemon(KUBELET, *EVICTION)]
    second = [
        *kernel(f"cgroup: fork rejected by pids controller in {pod('a_1')}"),
        *kernel("INFO: task dd:9 blocked for more than 120 seconds."),
        *daemon(KUBELET, *[LEASE % "context deadline exceeded"] * 3),
    ]
    write_journal(tmp_path, first, second)
    listed = cli_json("incidents", "--root", tmp_path)["incidents"]
    assert [(each["cause"], each["culprit"], each["count"]) for each in listed] == [
        ("eviction", "pod shop/web (a-1)", 1),
        ("pids", "pod shop/web (a-1)", 1),
        ("stall", None, 1),
        ("stall", None, 3),
    ]
    since = datetime.fromtimestamp(START + 3600, timezone.utc)
    assert len(asyncio.run(kubeslice.incidents(since, root=tmp_path))) == 3


def test_only_an_end_that_nobody_asked_for_is_an_incident_and_quotes_no_secret(tmp_path):
    started = systemd(KUBELET, "Started kubelet.service.")
    failed = systemd(
        KUBELET,
        f"{KUBELET}: Main process exited, code=exited, status=1/FAILURE",
        f"{KUBELET}: Failed with result 'exit-code'.",
    )
    again = systemd(KUBELET, f"{KUBELET}: Scheduled restart job, restart counter is at 1.")
    last_words = daemon(
        KUBELET, f'E0301 04:00:00.000001 700 run.go:72] "command failed" err="bad token={SECRET}"'
    )
    asked = [*started, *systemd(KUBELET, "Stopping kubelet.service..."), *failed]
    (incident,) = found(tmp_path, [*asked, *started, *last_words, *failed, *again, *started, *again])
    assert named([incident]) == [("daemon-exit", KUBELET, 2)]
    assert incident.evidence.endswith('status=1/FAILURE; "bad token=***"')


def test_nothing_that_a_pod_can_say_is_an_incident(tmp_path):
    fork = f"cgroup: fork rejected by pids controller in {pod('a')}"
    forged = [
        *daemon("cri-containerd-1.scope", fork, *EVICTION),
        {"_TRANSPORT": "kernel", "SYSLOG_FACILITY": 1, "MESSAGE": fork},
        {**systemd(KUBELET, f"{KUBELET}: Failed with result 'signal'.")[0], "_PID": 77},
        *daemon(
            KUBELET,
            f'I0301 04:00:00.000001 700 prober.go:1] "Probe failed" output="{EVICTION[1]}"',
            f"\t{EVICTION[1]}",
        ),
        *daemon(KUBELET, LEASE % "connection refused"),
    ]
    assert found(tmp_path, [*BOOT, *forged]) == []
    assert cli("incidents", "--root", tmp_path).stdout.startswith(
        "No incident. The journal goes back to 2026-05-2"
    )


def test_text_from_the_log_stays_text(tmp_path):
    write_journal(tmp_path, kernel("INFO: task \x1b[2Jx:9 blocked for more than 120 seconds."))
    output = cli("incidents", "--root", tmp_path).stdout
    assert ("blocked" in output, "[2J" in output, "\x1b" in output) == (True, True, False)


def test_a_journal_that_is_out_of_sight_is_not_a_quiet_node(tmp_path):
    with pytest.raises(kubeslice.UnavailableError, match="cannot read the journal"):
        asyncio.run(kubeslice.incidents(root=tmp_path))
    write_journal(tmp_path, BOOT)
    assert cli("incidents", "--root", tmp_path, "--since=12h").exit_code == 0
    refused = cli("incidents", "--root", tmp_path, "--since=soon")
    assert (refused.exit_code, "--since" in refused.stderr) == (2, True)
