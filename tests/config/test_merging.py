"""Files, drop-ins and flags merge as in the kubelet, and each value remembers its place."""

import pytest

from kubeslice.config.export import explain
from kubeslice.config.settings import DEFAULT_EVICTION_HARD as DEFAULTS

from .support import HEADER, findings, read, write

HARD = "evictionHard: {memory.available: 1Gi}\n"
ONLY_MEMORY = {"memory.available": "1Gi"}
RESERVED = "kubeReserved: {cpu: 1m, memory: 1Gi}\n"
MERGE = "mergeDefaultEvictionSettings: true\n"


@pytest.mark.parametrize(
    ("main", "drop_in", "flags", "attribute", "expected"),
    [
        ("", None, "", "eviction_hard", DEFAULTS),
        ("evictionHard: null", None, "", "eviction_hard", DEFAULTS),
        ("evictionHard: {}", None, "", "eviction_hard", {}),
        (HARD, None, "", "eviction_hard", ONLY_MEMORY),
        (HARD + MERGE, None, "", "eviction_hard", {**DEFAULTS, **ONLY_MEMORY}),
        ("", HARD, "", "eviction_hard", {**DEFAULTS, **ONLY_MEMORY}),
        (HARD, MERGE, "", "eviction_hard", ONLY_MEMORY),
        ("", "evictionHard: null", "", "eviction_hard", {}),
        (MERGE, None, "--eviction-hard=memory.available<1Gi", "eviction_hard", ONLY_MEMORY),
        (None, None, "--max-pods=3", "eviction_hard", {}),
        (None, HARD, "", "eviction_hard", ONLY_MEMORY),
        (RESERVED, "kubeReserved: {cpu: null, pid: 1k}", "", "kube_reserved", {"memory": "1Gi", "pid": "1k"}),
        (RESERVED, None, "--kube-reserved=pid=1 --kube-reserved=pid=2,", "kube_reserved", {"pid": "2"}),
        (RESERVED, None, "--kube-reserved=", "kube_reserved", {}),
        ("featureGates: {A: on}", None, "--feature-gates=B=false", "feature_gates", {"A": True, "B": False}),
        ("enforceNodeAllocatable: []", None, "", "enforce_node_allocatable", ()),
        ("enforceNodeAllocatable: []", "", "", "enforce_node_allocatable", ("pods",)),
        ("", "enforceNodeAllocatable: [none]", "", "enforce_node_allocatable", ("none",)),
        (
            "",
            None,
            "--enforce-node-allocatable=a --enforce-node-allocatable=b",
            "enforce_node_allocatable",
            ("a", "b"),
        ),
        ("cgroupRoot: /a", "cgroupRoot: ''", "", "cgroup_root", ""),
        ("maxPods: 5", "maxPods: 0", "", "max_pods", 110),
        ("maxPods: 5", "maxPods: 6", "--max-pods=7", "max_pods", 7),
        ("cpuCFSQuota: false", None, "--cpu-cfs-quota", "cpu_cfs_quota", True),
        ("evictionPressureTransitionPeriod: 0s", None, "", "eviction_pressure_transition_period", "5m"),
        ("", None, "--eviction-pressure-transition-period=0s", "eviction_pressure_transition_period", "0s"),
        (
            "",
            None,
            "--reserved-memory 1:memory=1Gi",
            "reserved_memory",
            ({"numaNode": 1, "limits": {"memory": "1Gi"}},),
        ),
    ],
)
def test_precedence(tmp_path, main, drop_in, flags, attribute, expected):
    # The flags come first, to show that the order of the files does not decide.
    contents = [flags] * bool(flags) + ([] if main is None else [HEADER + main])
    if drop_in is not None:
        write(tmp_path / "d/10.conf", HEADER + drop_in)
    settings = read(tmp_path, *contents, config_dir=None if drop_in is None else str(tmp_path / "d"))
    assert getattr(settings, attribute) == expected


def test_drop_ins_are_walked_in_the_kubelets_order(tmp_path):
    names = ["10.conf", "2.conf", "a/z.conf", "a.conf"]
    for name in [*names, "ignored.yaml", "a.conf~"]:
        write(tmp_path / "d" / name, HEADER)
    files = read(tmp_path, config_dir=str(tmp_path / "d")).provenance.files
    assert files == tuple(f"{tmp_path}/d/{name}" for name in names)


@pytest.mark.parametrize("content", ["", "maxPods: 3", "--max-pods=3"])
def test_a_drop_in_must_be_a_whole_configuration(tmp_path, content):
    write(tmp_path / "d/10.conf", content)
    assert [finding.code for finding in findings(tmp_path, config_dir=str(tmp_path / "d"))] == [
        "not-understood"
    ]


def test_a_second_config_is_laid_over_the_first(tmp_path):
    settings = read(tmp_path, RESERVED, "kubeReserved: {cpu: 2m}")
    assert settings.kube_reserved == {"cpu": "2m", "memory": "1Gi"}


def test_flag_files_accumulate_and_the_callers_flags_replace_them(tmp_path):
    files = "--kube-reserved=cpu=1", "--kube-reserved=pid=2"
    assert read(tmp_path, *files).kube_reserved == {"cpu": "1", "pid": "2"}
    assert read(tmp_path, *files, flags=(("kube-reserved", "pid=3"),)).kube_reserved == {"pid": "3"}


def test_explain_gives_the_origin_of_each_value(tmp_path):
    main = "kubeReserved:\n  cpu: 1m\n  pid: 1k\n"
    settings = read(tmp_path, main, "\nkubeReserved: {cpu: 2m}", flags=(("max-pods", "10"),), preset="eks")
    assert set(explain(settings)) >= {
        ("kubeReserved.cpu", "2m", f"{tmp_path}/2:2"),
        ("kubeReserved.pid", "1k", f"{tmp_path}/1:3"),
        ("kubeReserved.memory", "365Mi", "preset eks"),
        ("maxPods", "10", "--max-pods"),
        ("evictionHard.memory.available", "100Mi", "default"),
        ("enforceNodeAllocatable", '["pods"]', "default"),
        ("failCgroupV1", "unset", "default"),
    }
