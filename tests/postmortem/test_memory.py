"""OOM kills and evictions, and who is blamed for them."""

import pytest

from .journals import (
    BOOT,
    SHUTDOWN,
    consumed,
    evicted,
    incidents_in,
    journald,
    kernel,
    klog,
    named,
    no_lease,
    pod,
    reclaim,
    sandbox,
    started,
)
from .nodes import protected_node, stock_node

PAGES_PER_MIB = 256
PEAK = "1min 2s CPU time, 900M memory peak"
PRESSURE = journald("Under memory pressure, flushing caches.")


def kill(full, cgroup, victim, score=1000, **mebibytes_by_process):
    """1 GiB was in use. A process's name is a letter and its ID."""
    where = f"oom_memcg={full}" if full else "global_oom"
    sizes = f"total-vm:9kB, anon-rss:{mebibytes_by_process[victim] * 1024}kB, file-rss:0kB, shmem-rss:0kB"
    return kernel(
        "memory: usage 1048576kB, limit 1048576kB, failcnt 9" if full else "262144 pages RAM",
        *(
            f"[  {name[1:]}]  0  {name[1:]}  999999  {size * PAGES_PER_MIB}  0  0  0  4096  0  1000 {name}"
            for name, size in mebibytes_by_process.items()
        ),
        f"oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),{where},task_memcg={cgroup},task=x,pid=1,uid=0",
        f"Out of memory: Killed process {victim[1:]} ({victim}) {sizes}, UID:0 oom_score_adj:{score}",
    )


def test_a_victim_is_the_culprit_only_if_it_held_the_memory(tmp_path):
    innocent = kill("/kubepods.slice", pod("small"), "p11", p11=2, p22=800)
    guilty = kill("/kubepods.slice", pod("large"), "p22", p22=800)
    in_files = kill(None, pod("small"), "p33", p33=2)
    service = kill(None, "/system.slice/leaky.service", "p44", p44=800)
    own_limit = kill(pod("capped"), pod("capped"), "p55", p55=1)
    services_limit = kill("/system.slice/a.service", "/system.slice/a.service", "p66", p66=800)
    incidents = incidents_in(tmp_path, [*innocent, *guilty, *in_files, *service, *own_limit, *services_limit])
    assert named(incidents) == [
        ("pods-oom", "pod large"),
        ("node-oom", None),
        ("node-oom", "leaky.service"),
        ("container-oom", "pod capped"),
    ]
    assert incidents[0].count == 2
    assert "in pod small; the largest was p22" in incidents[0].evidence
    assert "only the victim is known" in incidents[1].evidence


@pytest.mark.parametrize(
    ("cgroup", "score", "culprit", "words"),
    [
        (pod("a", "burstable"), 200, None, "within its request of about 819.2Mi, so the pod is a victim"),
        (pod("a", "burstable"), 300, "pod a", "of 780Mi"),
        (pod("a", "besteffort"), 1000, "pod a", "of 780Mi"),
        ("/kubepods.slice/kubepods-poda.slice/c.scope", -997, None, "Guaranteed pod, so the pod is a victim"),
    ],
)
def test_a_pod_that_kept_to_its_request_is_a_victim(tmp_path, cgroup, score, culprit, words):
    end = consumed(cgroup.split("/")[-2], PEAK)
    (incident,) = incidents_in(tmp_path, [*BOOT, *kill(None, cgroup, "p1", score, p1=780), *end])
    assert (incident.culprit, words in incident.evidence) == (culprit, True)
    assert ("recommend --measured" in incident.fix) == (culprit is None)


@pytest.mark.parametrize(
    ("settings", "full", "reservation"),
    [("", "/system.slice", "system-reserved"), ("kubeReservedCgroup: /kube", "/kube.slice", "kube-reserved")],
)
def test_the_cap_of_a_reservation_is_named(tmp_path, settings, full, reservation):
    boot = [*BOOT, *kill(full, f"{full}/a.service", "p1", p1=10)]
    (incident,) = incidents_in(stock_node(tmp_path, settings), boot)
    assert (incident.cause, f"take {reservation} out of" in incident.fix) == ("reserved-oom", True)


def test_a_kernel_before_5_0_words_a_kill_otherwise(tmp_path):
    killed = "Killed process 7 (a) total-vm:9kB, anon-rss:2048kB, file-rss:0kB, shmem-rss:0kB"
    at_limit = kernel(f"Task in {pod('a')} killed as a result of limit of {pod('a')}", killed)
    on_machine = kernel("Out of memory: Kill process 7 (a) score 900 or sacrifice child", killed)
    incidents = incidents_in(tmp_path, [*at_limit, *on_machine])
    assert named(incidents) == [("container-oom", "pod a"), ("node-oom", None)]


def test_an_evicted_pod_has_the_uid_that_its_name_had_then(tmp_path):
    first = [
        *BOOT,
        *sandbox("web", "a-1"),
        *reclaim("memory"),
        *evicted("web"),
        *sandbox("web", "a-2"),
        *SHUTDOWN,
    ]
    second = [*BOOT, *reclaim("pids"), *evicted("web")]
    assert named(incidents_in(tmp_path, first, second)) == [
        ("eviction", "pod shop/web (a-1)"),
        ("eviction", "pod shop/web (a-2)"),
    ]


@pytest.mark.parametrize("resource", ["ephemeral-storage", "inodes"])
def test_pods_that_leave_a_disk_full_did_not_fill_it(tmp_path, resource):
    one_by_one = [line for name in "abcd" for line in (*reclaim(resource), *evicted(name), 10)]
    only_one = [*reclaim(resource), *evicted("e"), *[10, *reclaim(resource)] * 7]
    relieved = [*reclaim(resource), *evicted("f")]
    incidents = incidents_in(tmp_path, [*BOOT, *one_by_one, 4000, *only_one, 4000, *relieved])
    assert named(incidents) == [("disk-full", None), ("disk-full", None), ("eviction", "pod shop/f")]
    assert incidents[0].evidence.endswith("evicted shop/a, shop/b, shop/c and 1 more")
    assert ("--inodes" in incidents[0].fix) == (resource == "inodes")


def test_a_shortage_that_deleting_images_ends_is_no_incident(tmp_path):
    ended = klog('"Eviction manager: able to reduce resource pressure without evicting pods."')
    (incident,) = incidents_in(tmp_path, [*BOOT, *reclaim("ephemeral-storage"), 90, *ended, *evicted("logs")])
    assert (incident.culprit, incident.evidence) == (
        "pod shop/logs",
        "the kubelet found the pod over a limit",
    )


def test_a_pod_that_is_evicted_for_a_services_leak_is_not_blamed(tmp_path):
    eviction = [*reclaim("memory"), *evicted("web")]
    boot = [*BOOT, *started("leak.service"), *eviction, 300, *consumed("leak.service", PEAK)]
    (incident,) = incidents_in(tmp_path, boot)
    assert (incident.culprit, "evicted shop/web; the likely" in incident.evidence) == ("leak.service", True)


@pytest.mark.parametrize(("later_pods", "culprit"), [((), "pod shop/web"), (("db", "cache"), "leak.service")])
def test_a_leak_that_begins_after_an_eviction_is_blamed_only_if_the_shortage_lasts(
    tmp_path, later_pods, culprit
):
    boot = [*BOOT, *reclaim("memory"), *evicted("web"), *started("leak.service"), 10, *reclaim("memory")]
    for name in later_pods:
        boot += [*evicted(name), *reclaim("memory")]
    incidents = incidents_in(tmp_path, [*boot, 10, *consumed("leak.service", PEAK)])
    assert named(incidents) == [("eviction", culprit)]


def test_the_kubelets_ranking_outweighs_the_peak_of_another_pod(tmp_path):
    boot = [*BOOT, *reclaim("memory"), *evicted("web"), *consumed(pod("db").split("/")[-2], PEAK)]
    assert named(incidents_in(tmp_path, boot)) == [("eviction", "pod shop/web")]


@pytest.mark.parametrize(
    ("unit", "amounts", "pressure", "culprit"),
    [
        ("leak.service", PEAK, [], "leak.service"),
        ("small.service", "9s CPU time, 90M memory peak", PRESSURE, None),
        ("backup.service", f"{PEAK}, 9G read from disk", [], None),
        ("containerd.service", PEAK, [], None),
        ("containerd.service", PEAK, PRESSURE, "containerd.service"),
    ],
)
def test_a_peak_explains_a_stall_unless_it_may_be_cache(tmp_path, unit, amounts, pressure, culprit):
    boot = [*BOOT, *pressure, *no_lease("deadline exceeded", 3), 60, *consumed(unit, amounts)]
    (incident,) = incidents_in(tmp_path, boot)
    assert (incident.cause, incident.culprit) == ("stall", culprit)
    assert ("likely" in incident.evidence) == bool(culprit)


@pytest.mark.parametrize(
    ("unit", "amounts", "is_incident"),
    [
        ("leak.service", PEAK, True),
        ("large.service", "9s CPU time, 600M memory peak", False),
        ("containerd.service", PEAK, False),
        (pod("db").split("/")[-2], PEAK, False),
    ],
)
def test_pressure_alone_counts_only_if_a_service_filled_the_machine(tmp_path, unit, amounts, is_incident):
    incidents = incidents_in(tmp_path, [*BOOT, *PRESSURE, 60, *consumed(unit, amounts)])
    assert named(incidents) == [("stall", unit)] * is_incident


def test_a_shortage_in_the_middle_of_a_long_outage_does_not_explain_it(tmp_path):
    timeouts = no_lease("deadline exceeded", 60)
    shortage = [*PRESSURE, *reclaim("memory"), *evicted("web"), *consumed(pod("web").split("/")[-2], PEAK)]
    incidents = incidents_in(tmp_path, [*BOOT, *timeouts, *shortage, *timeouts])
    assert named(incidents) == [("api-server", None), ("eviction", "pod shop/web")]


def test_the_api_server_is_not_blamed_for_a_starved_kubelet(tmp_path):
    no_status = klog('"Error updating node status, will retry" err="http2: client connection lost"')
    boot = [*BOOT, *PRESSURE, *[*no_status, *no_lease("deadline exceeded", 1)] * 20]
    assert named(incidents_in(tmp_path, boot)) == [("stall", None)]


@pytest.mark.parametrize(
    ("make_node", "advises_protection"),
    [
        (stock_node, True),
        (protected_node, False),
        (lambda root: stock_node(root, "cgroupDriver: cgroupfs"), False),
    ],
)
def test_protection_is_advised_only_where_it_can_be_added(tmp_path, make_node, advises_protection):
    no_thread = klog('"Mount failed" err="fork/exec /usr/bin/mount: resource temporarily unavailable"')
    boot = [*BOOT, *no_lease("deadline exceeded", 3), *kill(None, pod("a"), "p1", p1=800), *no_thread]
    incidents = incidents_in(make_node(tmp_path), boot)
    assert named(incidents) == [("stall", "pod a"), ("node-oom", "pod a"), ("pids", None)]
    assert ["--protection" in incident.fix for incident in incidents] == [advises_protection] * 3
