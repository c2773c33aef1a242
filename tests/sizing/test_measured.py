"""`recommend --measured`, on a recorded node and on copied histories."""

import asyncio

import pytest
import yaml

import kubeslice
from kubeslice.inputs.resolve import resolve
from kubeslice.sizing.history import HISTORY
from kubeslice.sizing.sampling import Sampler

from ..helpers import MI, cli, cli_json, codes
from ..recorded import RecordedNode, set_figures
from .histories import STEP, history, sample, save

KUBELET, CONTAINERD = "/system.slice/kubelet.service", "/system.slice/containerd.service"


def charge(node, path, held, cache=0):
    """The cgroup holds this many MiB, and this many more of page cache that nothing maps."""
    if not node.file(path, "memory.stat").exists():
        node.add(path)
    node.write(path, "memory.current", f"{(held + cache) * MI}\n")
    figures = {"active_file": cache * MI, "inactive_file": 0, "slab_reclaimable": 0, "file_mapped": 0}
    set_figures(node.file(path, "memory.stat"), **figures)


def run(node, path, programs):
    """`programs` has the name and the mapped MiB of each process, by its ID."""
    node.write(path, "cgroup.procs", "".join(f"{pid}\n" for pid in programs))
    for pid, (name, mapped) in programs.items():
        (node.root / f"proc/{pid}").mkdir()
        (node.root / f"proc/{pid}/status").write_text(f"Name:\t{name}\nRssFile:\t{mapped * 1024} kB\n")


def take(node):
    return Sampler(resolve(kubeslice.NodeConfig(), root=node.root)).take()


@pytest.fixture
def stock(recorded):
    """The daemons run in system.slice. The machine holds 1000Mi, of which the pods hold 600Mi."""
    for path, held, cache in ((KUBELET, 34, 500), (CONTAINERD, 60, 900), ("/kubepods.slice", 600, 100)):
        charge(recorded, path, held, cache)
    charge(recorded, "/podruntime.slice", 0)
    spare = dict.fromkeys((r"Active\(file\)", r"Inactive\(file\)", "SReclaimable", "Mapped"), 0)
    set_figures(recorded.root / "proc/meminfo", MemTotal=8000 * 1024, MemFree=7000 * 1024, **spare)
    return recorded


def test_the_daemons_count_where_they_run_and_page_cache_does_not(stock):
    taken = take(stock)
    assert (taken.kube.memory, taken.system.memory) == (94 * MI, 306 * MI)


def test_mapped_files_count_once_for_each_program_wherever_they_are_charged(stock):
    run(stock, KUBELET, {7: ("kubelet", 48)})
    run(stock, CONTAINERD, {8: ("containerd", 30), 9: ("containerd-shim", 9), 10: ("containerd-shim", 10)})
    set_figures(stock.root / "proc/meminfo", Mapped=100 * 1024)
    taken = take(stock)
    assert (taken.kube.memory, taken.system.memory) == ((94 + 88) * MI, (306 + 12) * MI)


def test_all_that_runs_in_the_kube_reserved_slice_counts(stock):
    charge(stock, "/podruntime.slice", 25)
    charge(stock, "/podruntime.slice/iscsid.service", 25)
    taken = take(stock)
    assert (taken.kube.memory, taken.system.memory) == (119 * MI, 281 * MI)


def test_a_daemons_oom_kill_is_not_laid_to_the_system(stock):
    for path, kills in ((KUBELET, 1), ("/system.slice", 3)):
        set_figures(stock.file(path, "memory.events"), oom_kill=kills)
    taken = take(stock)
    assert (taken.kube.oom_kills, taken.system.oom_kills) == (1, 2)


def test_cgroup_v1_is_measured_too(tmp_path):
    node = RecordedNode(tmp_path, 1)
    for path, rss in ((KUBELET, 40 * MI), ("/podruntime.slice", 0)):
        node.add(path)
        set_figures(node.file(path, "memory/memory.stat"), total_rss=rss, total_shmem=0)
    node.add_pod("a")
    assert (take(node).kube.memory, take(node).pods) == (40 * MI, 1)


def test_the_output_is_a_config_that_gives_the_allocatable_it_promises(stock, tmp_path):
    result = cli("recommend", "--measured", "--for=0.1", "--max-pods=20", f"--root={stock.root}")
    config = yaml.safe_load(result.stdout)
    # That is (94 + 20 x 8) x 1.4, and (306 + 20) x 1.4.
    assert (config["kubeReserved"]["memory"], config["systemReserved"]["memory"]) == ("356Mi", "457Mi")
    assert (config["kind"], config["maxPods"], set(config["kubeReserved"])) == (
        "KubeletConfiguration",
        20,
        {"cpu", "memory", "pid"},
    )
    for expected in ("Confidence: low", "40%", "preset gke", "no kubelet runs", "less than a week"):
        assert expected in result.stderr
    (tmp_path / "sized.yaml").write_text(result.stdout)
    planned = cli_json("plan", f"--config={tmp_path}/sized.yaml", f"--root={stock.root}")
    assert planned["allocatable"]["memory_bytes"] == (8000 - 356 - 457 - 100) * MI
    assert "7087Mi" in result.stderr


def test_the_history_is_used_unless_a_time_is_given(stock):
    save(stock.root / HISTORY.lstrip("/"), history("a leak", days=8))
    shares = []
    remembered, now = (
        asyncio.run(kubeslice.recommend_measured(root=stock.root, seconds=seconds, progress=shares.append))
        for seconds in (None, 0.1)
    )
    assert (remembered.confidence, remembered.most_pods_seen, now.confidence) == ("high", 30, "low")
    assert ("use-growing" in codes(remembered.findings), shares) == (True, [1])
    assert "history-short" not in codes(remembered.findings)


def test_with_no_history_it_measures_briefly_and_says_so(stock, monkeypatch):
    monkeypatch.setattr("kubeslice.sizing.measured._BRIEF_SECONDS", 0.1)
    assert "has no history yet" in cli("recommend", "--measured", f"--root={stock.root}").stderr
    assert not (stock.root / HISTORY.lstrip("/")).exists()


def test_a_pool_gets_what_its_neediest_node_needs_from_a_folder_or_a_joined_file(tmp_path):
    hungry, busy = history("daily peaks", node="a"), history(node="b", cores=0.5)
    files = [save(tmp_path / f"pool/{samples[0].node}/history.jsonl", samples) for samples in (hungry, busy)]
    joined = save(tmp_path / "joined", [each for pair in zip(hungry, busy) for each in pair])
    a, b, pool, both = (
        cli_json("recommend", "--measured", f"--history={path}")["kubeReserved"]
        for path in (*files, tmp_path / "pool", joined)
    )
    assert pool == both == {"cpu": b["cpu"], "memory": a["memory"], "pid": a["pid"]}
    assert pool not in (a, b)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--for=0"], "more than 0"),
        (["--for=nan"], "more than 0"),
        (["--for=1", "--history=x"], "either"),
        (["--preset=eks"], "for presets"),
        (["--history={}/absent"], "absent"),
        (["--history={}/proc"], "no file that ends in .jsonl"),
        (["--history={}/proc/meminfo"], "holds no sample"),
        (["--history={}/one"], "no two samples"),
        (["--history={}/two", "--max-pods=5000"], "lower --max-pods"),
    ],
)
def test_bad_input_is_refused_with_its_cause(recorded, arguments, cause):
    save(recorded.root / "one", [sample()])
    save(recorded.root / "two", [sample(), sample(STEP)])
    result = cli("recommend", "--measured", *(word.format(recorded.root) for word in arguments))
    assert (result.exit_code, result.stdout, cause in result.stderr) == (2, "", True), result.stderr


def test_status_shows_each_reservations_trend(recorded):
    save(recorded.root / HISTORY.lstrip("/"), [sample(step * STEP, kube=step * 64 * MI) for step in range(8)])
    arguments = ("status", f"--root={recorded.root}", "--interval=0", "--kube-reserved=memory=448Mi")
    kube, _ = cli_json(*arguments)["kubeslice"]["trends"]
    assert (kube["peak_bytes"][-1], kube["reserved_bytes"], kube["seconds"]) == (448 * MI, 448 * MI, 7 * STEP)
    assert "kube-reserved    ▁▂▃▄▅▆▇█" in cli(*arguments).stdout


def test_a_pool_is_only_as_sure_as_its_neediest_node_and_keeps_its_limits_of_pods(tmp_path):
    new = [sample(seconds, kube=2000 * MI, node="new") for seconds in (0, STEP)]
    pool = f"--history={save(tmp_path / 'pool', [*history(days=8), *new])}"
    result = cli("recommend", "--measured", pool)
    assert ("Confidence: low" in result.stderr, "maxPods" in result.stdout) == (True, False)
    assert "up to 30 pods ran" in cli("recommend", "--measured", pool, "--max-pods=20").stderr


async def test_reserved_cpus_still_decide_what_is_allocatable(stock):
    config = kubeslice.NodeConfig(reserved_system_cpus="0")
    sizing = await kubeslice.recommend_measured(config, seconds=0.1, root=stock.root)
    assert sizing.allocatable.cpu_millis == sizing.alternatives["now"].cpu_millis == 1000


def test_busy_daemons_are_given_no_more_than_a_quarter_of_the_cpu(tmp_path):
    result = cli("recommend", "--measured", f"--history={save(tmp_path / 'busy', history(cores=3.9))}")
    assert (yaml.safe_load(result.stdout)["kubeReserved"]["cpu"], "held at a quarter" in result.stderr) == (
        "1000m",
        True,
    )
