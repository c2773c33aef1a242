"""Each wording gives its cause, through a real journalctl's search. Nothing that a pod writes gives any."""

import json

import pytest

from .journals import (
    BOOT,
    CONTAINERD,
    KUBELET,
    daemon,
    evicted,
    incidents_in,
    kernel,
    klog,
    named,
    pod,
    reclaim,
    systemd,
)

KERNEL_LINES = {
    "BUG: kernel NULL pointer dereference, address: 0000000000000008": "kernel-bug",
    "BUG: unable to handle page fault for address: ffff8880": "kernel-bug",
    "Unable to handle kernel paging request at virtual address dead": "kernel-bug",
    "Internal error: Oops: 0000000096000004 [#1] PREEMPT SMP": "kernel-bug",
    "Oops: general protection fault, maybe for address 0x1: 0000 [#1] SMP": "kernel-bug",
    "invalid opcode: 0000 [#1] SMP PTI": "kernel-bug",
    "Kernel panic - not syncing: Fatal exception": "kernel-bug",
    "watchdog: BUG: soft lockup - CPU#2 stuck for 26s! [a:29]": "stall",
    "NMI watchdog: Watchdog detected hard LOCKUP on cpu 3": "stall",
    "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:": "stall",
    "INFO: rcu_sched self-detected stall on CPU": "stall",
    "BUG: workqueue lockup - pool cpus=1 node=0 flags=0x0 nice=0 stuck for 58s!": "stall",
    "INFO: task jbd2/vda-8:213 blocked in I/O wait for more than 122 seconds.": "stall",
    "EXT4-fs (vda): Remounting filesystem read-only": "disk-error",
    "XFS (sda3): Filesystem has been shut down due to log error (0x2).": "disk-error",
    "XFS (dm-0): Log I/O Error Detected. Shutting down filesystem": "disk-error",
    "BTRFS info (device sda2 state EA): forced readonly": "disk-error",
}
NO_ROOM = "Failed to create new system journal: No space left on device"
NO_NETWORK = "NetworkReady=false reason:NetworkPluginNotReady message:no CNI file"


def in_json(message, **fields):
    line = {"ts": 1780000267118.204, "caller": "kubelet/kubelet.go:1", "msg": message, **fields}
    return daemon(KUBELET, json.dumps(line, separators=(",", ":")))


@pytest.mark.parametrize(("line", "cause"), KERNEL_LINES.items())
def test_a_fault_of_the_kernel_is_quoted_and_gets_no_advice_of_protection(tmp_path, line, cause):
    (incident,) = incidents_in(tmp_path, kernel(line))
    assert (incident.cause, incident.evidence.endswith(line.rstrip("."))) == (cause, True)
    assert "--protection" not in incident.fix
    assert ("--disk-limits" in incident.fix) == ("blocked" in line)


@pytest.mark.parametrize(
    ("lines", "cause", "evidence"),
    [
        (in_json("Failed to update lease", err="Unauthorized"), "api-server", ": Unauthorized"),
        (
            klog("failed to ensure lease exists, will retry in 7s, error: Unauthorized"),
            "api-server",
            ": Unau",
        ),
        (klog('"Unable to register node with API server" err="forbidden"'), "api-server", ": forbidden"),
        (klog('"Failed to update lease" err="EOF"', unit="k3s-agent.service"), "api-server", ": EOF"),
        (in_json("Container runtime network not ready", networkReady=NO_NETWORK), "network-plugin", "no CNI"),
        (
            in_json("Skipping pod synchronization", err="container runtime is down"),
            "stall",
            "runtime is down",
        ),
        (
            klog('"Skipping pod synchronization" err="pleg has yet to be successful"'),
            "stall",
            "pods: pleg has",
        ),
        (klog('"Housekeeping took longer than expected" expected="1s" actual="1m6.9s"'), "stall", "for 67 s"),
        (klog('"Housekeeping took longer than 15s" err="too long" seconds=41.2'), "stall", "for 41 s"),
        (klog('"Error syncing pod" err="Timeout waiting for systemd to create a.slice"'), "stall", "systemd"),
        (
            in_json("Mount failed", err="fork/exec /bin/mount: resource temporarily unavailable"),
            "pids",
            "start",
        ),
        (daemon(CONTAINERD, "runtime/cgo: pthread_create failed: Resource"), "pids", CONTAINERD),
        (systemd("", "Freezing execution."), "stall", "systemd crashed"),
        (systemd("kubepods.slice", "kubepods.slice: systemd-oomd killed 3 process(es)"), "node-oom", "oomd"),
        (
            [{**kernel(NO_ROOM)[0], "SYSLOG_FACILITY": 5, "SYSLOG_IDENTIFIER": "systemd-journald"}],
            "disk-full",
            "No",
        ),
        (
            daemon("rke2-agent.service", 'time="t" level=error msg="Kubelet exited: 1"'),
            "daemon-exit",
            "exited: 1",
        ),
    ],
)
def test_a_line_that_is_repeated_for_minutes_gives_its_cause(tmp_path, lines, cause, evidence):
    (incident,) = incidents_in(tmp_path, [*BOOT, 100, *[*lines, 9] * 30])
    assert (incident.cause, incident.count, evidence in incident.evidence) == (cause, 30, True)


@pytest.mark.parametrize(
    "lines",
    [
        [*reclaim("memory"), *klog('"Eviction manager: pod failed to evict" err="timeout" pod="shop/web"')],
        klog(
            "eviction manager: attempting to reclaim memory",
            "eviction manager: pod web_shop(a-1) is evicted successfully",
        ),
        [
            *in_json("Eviction manager: attempting to reclaim", v=0, resourceName="memory"),
            *in_json(
                "Eviction manager: pod is evicted successfully", pod={"name": "web", "namespace": "shop"}
            ),
        ],
    ],
)
def test_an_eviction_has_its_pod_in_every_form(tmp_path, lines):
    (incident,) = incidents_in(tmp_path, [*BOOT, *lines])
    assert (incident.culprit, "short of memory" in incident.evidence) == ("pod shop/web", True)


@pytest.mark.parametrize(
    ("unit", "line"),
    [
        (
            CONTAINERD,
            'time="t" level=info msg="RunPodSandbox for name:\\"web\\" uid:\\"a\\" namespace:\\"shop\\""',
        ),
        (
            CONTAINERD,
            '{"level":"info","msg":"RunPodSandbox for &PodSandboxMetadata{Name:web,Uid:a,Namespace:shop,}"}',
        ),
        (
            "crio.service",
            'time="t" level=info msg="Got pod network &{Name:web Namespace:shop ID:1 UID:a NetNS:/x}"',
        ),
    ],
)
def test_each_runtime_joins_a_pods_name_to_its_uid(tmp_path, unit, line):
    boot = [*BOOT, *daemon(unit, line), *reclaim("memory"), *evicted("web")]
    assert named(incidents_in(tmp_path, boot)) == [("eviction", "pod shop/web (a)")]


def test_nothing_that_a_pod_can_say_is_an_incident(tmp_path):
    fork = f"cgroup: fork rejected by pids controller in {pod('a')}"
    eviction = evicted("web")[0]["MESSAGE"]
    crash = "[7]: segfault at 0 ip 0 sp 0 error 4 in"
    forged = [
        *daemon("cri-containerd-1.scope", fork, eviction),
        {"_TRANSPORT": "kernel", "SYSLOG_FACILITY": 1, "MESSAGE": fork},
        {**systemd(KUBELET, f"{KUBELET}: Failed with result 'signal'.")[0], "_PID": 77},
        *klog(f'"Probe failed" output="{eviction}"'),
        *daemon(KUBELET, f"\t{eviction}"),
        # A process chooses its own name, and that of its file.
        *kernel(f"Oops: 0000 [#1]{crash} a", f"XFS (sda): x{crash} Shutting down filesystem"),
    ]
    assert incidents_in(tmp_path, [*BOOT, *forged]) == []
