"""Attribution from a recorded kernel log and cgroup tree. The guest tests have real victims."""

import json

import pytest

from kubeslice import read_pod
from kubeslice.model.oom import PlacedProcesses
from kubeslice.usage.oom_kills import OomKills

from ..helpers import pod_of
from ..recorded import KUBEPODS, RecordedNode, set_figures

ID = "0123456789abcdef" * 4


@pytest.fixture
def recorded(tmp_path):
    return RecordedNode(tmp_path, 2)


class Kernel:
    """It counts and logs kills in one pod, whose scopes have all gone."""

    def __init__(self, recorded, meter):
        self.recorded, self.pod, self.count = recorded, recorded.add_pod("a"), 0
        self.log = recorded.root / "dev/kmsg"
        self.log.parent.mkdir()
        self.log.write_text("3,1,1,-;Out of memory: Killed process 9 (earlier) anon-rss:1kB\n")
        self.counts(kills=0)
        self.placed = PlacedProcesses()
        self.kills = OomKills(meter(), self.placed)

    def counts(self, kills, own_hits=0, hits_below=0):
        set_figures(self.recorded.root / "proc/vmstat", oom_kill=kills)
        set_figures(self.recorded.file(self.pod, "memory.events"), oom_kill=kills, oom=own_hits + hits_below)
        self.recorded.write(self.pod, "memory.events.local", f"oom {own_hits}\n")

    def says(self, *lines, priority=3):
        with self.log.open("a") as log:
            log.writelines(f"{priority},7,123456,-;{line}\n" for line in lines)

    def summary(self, limited, unit, pid):
        where = f"oom_memcg={limited}" if limited else "global_oom"
        return f"oom-kill:constraint=X,{where},task_memcg={self.pod}/{unit},task=a,b,pid={pid},uid=0"

    def group(self, unit):
        return f"Tasks in {self.pod}/{unit} are going to be killed due to memory.oom.group set"

    def news(self):
        self.kills.ready.clear()
        self.kills.collect()
        return [(kill.pod_uid, kill.container, kill.limit, kill.kills) for kill in self.kills.ready]


def killed(pid, kibibytes=100):
    return (
        f"Memory cgroup out of memory: Killed process {pid} (dd) total-vm:9kB, anon-rss:{kibibytes}kB, UID:0"
    )


@pytest.fixture
def kernel(recorded, meter):
    kernel = Kernel(recorded, meter)
    yield kernel
    kernel.kills.close()


@pytest.mark.parametrize("scope", ["kubeslice-a-web.scope", "kubeslice-a-web.service"])
def test_a_full_record_tells_whose_limit_was_met(kernel, scope):
    limited = [f"{kernel.pod}/{scope}/inner", kernel.pod, KUBEPODS, None]
    for pid, cgroup in enumerate(limited, 10):
        kernel.says(kernel.summary(cgroup, scope, pid), killed(pid))
    kernel.counts(kills=4)
    assert kernel.news() == [("a", "web", level, 1) for level in ("container", "pod", "node", "node")]


def test_a_group_is_one_event_even_if_it_is_read_in_parts_or_counted_first(kernel, monkeypatch):
    kernel.counts(kills=1, own_hits=1)
    assert kernel.news() == []
    kernel.says(killed(10), kernel.group("kubeslice-a-web.scope"), killed(11), killed(10))
    kernel.counts(kills=4, own_hits=1)
    assert kernel.news() == [("a", "web", "pod", 2)]
    kernel.says(killed(12))
    monkeypatch.setattr("kubeslice.usage.oom_kills._PATIENCE_SECONDS", 0)
    assert kernel.news() == []


def test_when_both_limits_were_met_it_goes_by_the_manifest_or_says_nothing(kernel):
    pod = read_pod(pod_of("a", full=({}, {"memory": "1Mi"}), free=({}, {}), unclear=({}, {"memory": "1Mi"})))
    for pid, container in enumerate(pod.containers, 10):
        kernel.placed.add(pid, f"{kernel.pod}/kubeslice-a-{container.name}.scope", pod, container)
    kernel.says(killed(12), killed(10, kibibytes=1000), killed(11))
    kernel.counts(kills=3, own_hits=2, hits_below=2)
    assert kernel.news() == [
        ("a", "unclear", None, 1),
        ("a", "full", "container", 1),
        ("a", "free", "pod", 1),
    ]


def test_a_line_that_a_process_wrote_is_no_kill(kernel):
    kernel.says(kernel.summary(kernel.pod, "x.scope", 10), killed(10), priority=11)
    assert kernel.news() == []


@pytest.mark.parametrize("source", ["containerd", "kubelet", "nothing"])
def test_a_runtimes_container_gets_its_name(kernel, recorded, source):
    unit = f"cri-containerd-{ID}.scope"
    files = {
        "containerd": f"run/containerd/io.containerd.runtime.v2.task/k8s.io/{ID}/config.json",
        "kubelet": f"var/log/containers/pod-a_default_my-web-{ID}.log",
        "nothing": "other",
    }
    file = recorded.root / files[source]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"annotations": {"io.kubernetes.cri.container-name": "my-web"}}))
    kernel.says(killed(10), kernel.group(unit))
    kernel.counts(kills=1, hits_below=1)
    assert kernel.news() == [("a", unit if source == "nothing" else "my-web", "container", 1)]


def test_a_victim_that_is_not_yet_reaped_tells_its_cgroup_unless_its_id_was_reused(kernel, recorded):
    innocent = recorded.add_pod("b")
    for pid, path in ((10, f"{kernel.pod}/app.scope (deleted)"), (11, f"{innocent}/app.scope")):
        (recorded.root / f"proc/{pid}").mkdir()
        (recorded.root / f"proc/{pid}/cgroup").write_text(f"0::{path}\n")
    kernel.says(killed(10), killed(11))
    kernel.counts(kills=2, hits_below=2)
    assert kernel.news() == [("a", "app.scope", "container", 1)]
