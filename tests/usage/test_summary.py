"""Summaries of a recorded cgroup tree, and of a private systemd's."""

import shutil

import pytest

import kubeslice
from kubeslice.errors import DeadlineError
from kubeslice.kernel import usage
from kubeslice.model.observed import Unit

from ..helpers import GI, MI, burstable
from ..recorded import KUBEPODS, set_figures

only_v2 = pytest.mark.parametrize("recorded", [2], indirect=True)
only_v1 = pytest.mark.parametrize("recorded", [1], indirect=True)


def remove(recorded, path):
    for directory in list(recorded.root.glob(f"sys/fs/cgroup/**/{path.rpartition('/')[2]}")):
        shutil.rmtree(directory)


async def test_pods_is_kubepods_itself_and_not_a_sum(recorded, meter):
    recorded.use_memory(KUBEPODS, 700 * MI, limit=GI)
    recorded.use_memory(recorded.add_pod("a-1"), 10 * MI)
    summary = await meter().summary()
    pods = summary.system_containers["pods"]
    assert (pods.memory_bytes, pods.working_set_bytes, pods.available_bytes) == (701 * MI, 700 * MI, 324 * MI)
    assert summary.signals["allocatableMemory.available"] == (324 * MI, GI)
    pod = summary.pods["a-1"]
    assert (pod.qos_class, pod.processes, pod.usage.working_set_bytes) == ("Burstable", 3, 10 * MI)
    assert (pod.usage.cpu_limit_millis, pod.usage.memory_limit_bytes, pod.usage.tasks_limit) == (
        500,
        256 * MI,
        1024,
    )
    assert list(summary.slices) == [
        "podruntime.slice",
        "system.slice",
        "kubepods-burstable.slice",
        "kubepods-besteffort.slice",
    ]


@only_v2
async def test_the_v2_root_uses_anon_and_file_and_its_signal_counts_huge_pages(recorded, meter):
    set_figures(recorded.file("/", "memory.stat"), anon=GI, file=GI, inactive_file=512 * MI)
    set_figures(recorded.root / "proc/meminfo", MemTotal=4 * MI, SwapTotal=1024, SwapFree=768)
    summary = await meter(capacity={"hugepages-2Mi": "512Mi"}).summary()
    node = summary.as_dict()["node"]
    assert [node["memory"][f"{name}Bytes"] for name in ("usage", "workingSet", "rss", "available")] == [
        2 * GI,
        1536 * MI,
        GI,
        2 * GI,
    ]
    assert summary.signals["memory.available"] == (2 * GI, 3584 * MI)
    assert (node["swap"]["swapUsageBytes"], node["swap"]["swapAvailableBytes"]) == (256 * 1024, 768 * 1024)


async def test_pids_are_all_tasks_against_the_lower_of_the_two_limits(recorded, meter):
    (recorded.root / "proc/loadavg").write_text("0.10 0.20 0.30 2/150 999\n")
    (recorded.root / "proc/sys/kernel/threads-max").write_text("1000\n")
    assert (await meter().summary()).signals["pid.available"] == (850, 1000)


async def test_the_working_set_is_never_negative_and_no_limit_gives_no_signal(recorded, meter):
    recorded.use_memory(KUBEPODS, -4096, limit="max" if recorded.version == 2 else 9223372036854771712)
    summary = await meter().summary()
    assert summary.system_containers["pods"].working_set_bytes == 0
    assert "availableBytes" not in summary.as_dict()["node"]["systemContainers"][0]["memory"]
    assert "allocatableMemory.available" not in summary.signals


async def test_what_the_kernel_does_not_give_is_absent(recorded, meter):
    recorded.add_pod("a")
    for file in recorded.root.glob("sys/fs/cgroup/**/*poda.slice/*.*"):
        if file.is_file() and file.name != "cgroup.procs":
            file.unlink()
    document = (await meter().summary()).as_dict()
    containers = [{"name": "main.scope"}, {"name": "pause.scope"}]
    assert document["pods"] == [
        {"podRef": {"uid": "a"}, "containers": containers, "process_stats": {"process_count": 3}}
    ]
    assert list(document["kubeslice"]["pods"]["a"]) == ["path"]


@only_v2
async def test_psi_and_throttling_are_in_the_kubelets_units(recorded, meter):
    recorded.write(KUBEPODS, "cpu.pressure", "some avg10=1.50 avg60=0.25 avg300=0.00 total=1234\n")
    set_figures(recorded.file(KUBEPODS, "cpu.stat"), usage_usec=7, nr_throttled=2, throttled_usec=5)
    pods = (await meter().summary()).system_containers["pods"]
    assert pods.cpu_psi == {"some": {"total": 1234, "avg10": 1.5, "avg60": 0.25, "avg300": 0}}
    assert (pods.cpu_nanoseconds, pods.cpu_throttled_periods, pods.cpu_throttled_nanoseconds) == (
        7000,
        2,
        5000,
    )


@only_v1
async def test_the_cpu_rate_needs_two_samples_of_one_cgroup(recorded, meter, monkeypatch):
    node, rates = meter(), []
    for second, used in ((1, 10**9), (3, 2 * 10**9), (4, 5)):
        monkeypatch.setattr("time.monotonic_ns", lambda now=second: now * 10**9)
        recorded.write(KUBEPODS, "cpuacct/cpuacct.usage", f"{used}\n")
        rates.append((await node.summary()).system_containers["pods"].cpu_nanocores)
    assert rates == [None, 500_000_000, None]


async def test_a_pod_that_vanishes_during_the_read_is_left_out(recorded, meter, monkeypatch):
    doomed, read_figure = recorded.add_pod("a"), usage._read_figure
    recorded.add_pod("b")

    def read_and_remove(file):
        if doomed in file:
            remove(recorded, doomed)
        return read_figure(file)

    monkeypatch.setattr(usage, "_read_figure", read_and_remove)
    assert list((await meter().summary()).pods) == ["b"]


async def test_daemons_are_found_by_the_config_or_else_by_their_units(recorded, meter):
    kubelet, runtime = "/podruntime.slice/kubelet.service", "/system.slice/containerd.service"
    for path in (kubelet, runtime, "/other"):
        recorded.add(path)

    async def paths(**settings):
        return {
            name: usage.path for name, usage in (await meter(**settings).summary()).system_containers.items()
        }

    assert await paths() == {"pods": KUBEPODS, "kubelet": kubelet, "runtime": runtime}
    written = {
        "kubelet_cgroups": "/missing",
        "runtime_cgroups": "podruntime.slice/",
        "system_cgroups": "/../other",
    }
    assert await paths(cgroup_root="/", **written) == {
        "pods": KUBEPODS,
        "runtime": "/podruntime.slice",
        "misc": "/other",
    }


async def test_without_a_pod_tree_pods_is_the_root(recorded, meter):
    recorded.add_pod("a")
    summary = await meter(cgroups_per_qos=False, enforce_node_allocatable=[]).summary()
    assert (summary.system_containers["pods"], summary.pods) == (summary.node, {})


@only_v2
async def test_systemd_is_asked_only_about_new_pods_and_may_fail(recorded, meter):
    asked = []

    class Manager:
        async def units(self, names):
            asked.append(len(names))
            if len(asked) == 1:
                raise DeadlineError()
            return {name: Unit(name, "kubeslice v1 pod shop/web cpu=0m memory=0") for name in names}

    recorded.add_pod("a")
    node = meter(Manager())
    assert [(await node.summary()).pods["a"].name for _ in range(3)] == [None, "web", "web"]
    recorded.add_pod("b")
    await node.summary()
    assert asked == [1, 1, 1]


@only_v2
async def test_a_kubelets_pod_is_named_once_it_has_a_log_folder(recorded, meter):
    recorded.add_pod("a-1")
    node = meter()
    assert (await node.summary()).pods["a-1"].name is None
    (recorded.root / "var/log/pods/kube-system_etcd_a-1").mkdir(parents=True)
    assert (await node.summary()).pods["a-1"][:3] == ("a-1", "kube-system", "etcd")


async def test_on_a_live_systemd_pods_have_their_names_and_processes(systemd):
    async with kubeslice.connect(kubeslice.NodeConfig()) as node:
        systemd.attach((await node.ensure_pod(burstable("a"))).unit)
        pod = (await node.summary()).pods["a"]
    assert (pod.namespace, pod.name, pod.processes) == ("default", "pod-a", 1)
