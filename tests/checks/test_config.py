"""What `check` can tell with no bus."""

import asyncio

import pytest
import yaml

from kubeslice import NodeConfig, check

from ..helpers import CAPACITY, CAPACITY_FLAG, cli, cli_json

SOUND = {
    "kubeReserved": {"cpu": "3", "memory": "1Gi"},
    "kubeReservedCgroup": "/podruntime.slice",
    "enforceNodeAllocatable": ["pods", "kube-reserved"],
    "failCgroupV1": False,
}
ADVICE = ("checks-left-out", "no-pid-reservation", "nothing-reserved", "reservation-too-small")
NUMA = {"memoryManagerPolicy": "Static", "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}


@pytest.fixture
def run(tmp_path):
    def run(settings, *flags, exit_code=0):
        file = tmp_path / "config.yaml"
        file.write_text(yaml.safe_dump({key: value for key, value in settings.items() if value is not None}))
        findings = cli_json("check", "--config", file, CAPACITY_FLAG, *flags, exit_code=exit_code)["findings"]
        return {finding["code"]: finding for finding in findings if finding["code"] not in ADVICE}

    return run


@pytest.mark.parametrize(
    ("code", "exit_code", "fault", "advice", "fixed"),
    [
        (
            "doubled-suffix",
            3,
            {"kubeReservedCgroup": "/a.slice.slice"},
            "set",
            "kubeReservedCgroup: /a.slice",
        ),
        ("doubled-suffix", 0, {"cgroupRoot": "/a.slice"}, "set", "cgroupRoot: /a"),
        (
            "service-as-cgroup",
            3,
            {"kubeReservedCgroup": "/system.slice/kubelet.service"},
            "set",
            "kubeReservedCgroup: /podruntime.slice",
        ),
        ("dash-nests", 0, {"kubeReservedCgroup": "/a-b"}, "set", "kubeReservedCgroup: /a.slice/a-b.slice"),
        (
            "reserved-cgroup-unnamed",
            3,
            {"kubeReservedCgroup": None},
            "set",
            "kubeReservedCgroup: /podruntime.slice",
        ),
        ("parents-dropped", 0, {"kubeReservedCgroup": "/a/b"}, "set", "kubeReservedCgroup: /b.slice"),
        ("gate-off", 0, {"qosReserved": {"memory": "50%"}}, "set", "featureGates: {QOSReserved: true}"),
        ("cgroupfs-driver", 3, {"cgroupDriver": "cgroupfs"}, "set", "cgroupDriver: systemd"),
        (
            "reserved-memory-mismatch",
            3,
            NUMA,
            "set",
            'reservedMemory: [{numaNode: 0, limits: {memory: "1124Mi"}}]',
        ),
        (
            "reserved-nested",
            3,
            {"systemReservedCgroup": "/podruntime.slice/podruntime-os.slice"},
            "and",
            "systemReservedCgroup: /system.slice",
        ),
    ],
)
def test_a_fault_whose_fix_is_a_line_to_paste(run, code, exit_code, fault, advice, fixed):
    finding = run({**SOUND, **fault}, exit_code=exit_code)[code]
    assert f"{advice} {fixed}" in finding["fix"]
    assert run({**SOUND, **fault, **yaml.safe_load(fixed)}) == {}


@pytest.mark.parametrize(
    ("code", "exit_code", "key", "value", "advice"),
    [
        ("reserved-cpus-with-cgroups", 3, "reservedSystemCPUs", "0-2", "or reservedSystemCPUs"),
        ("reservation-exceeds-capacity", 3, "systemReserved", {"memory": "64Gi"}, "reserve less"),
        ("eviction-defaults-lost", 0, "evictionHard", {"memory.available": "1Gi"}, "nodefs.available"),
        ("cgroup-has-children", 3, "kubeletCgroups", "/podruntime.slice/", "remove kubeletCgroups"),
        ("daemon-moved", 0, "kubeletCgroups", "/systemd/system.slice", "remove kubeletCgroups"),
        ("daemon-moved", 0, "kubeletCgroups", "/system.slice/kubelet.service", "remove kubeletCgroups"),
        ("cgroup-has-children", 0, "systemCgroups", "/podruntime.slice", "remove systemCgroups"),
        ("system-cgroups-invalid", 3, "systemCgroups", "/", "remove systemCgroups"),
        ("daemon-moved", 0, "systemCgroups", "/misc", "remove systemCgroups"),
    ],
)
def test_a_fault_that_goes_with_its_key(run, code, exit_code, key, value, advice):
    sound = {**SOUND, "cgroupRoot": "/"}
    assert advice in run({**sound, key: value}, exit_code=exit_code)[code]["fix"]
    assert run(sound) == {}


@pytest.mark.parametrize(
    ("code", "exit_code", "fault", "advice", "cure"),
    [
        (
            "amount-suspect",
            0,
            {"kubeReserved": {"memory": "512"}},
            "write 512Mi",
            {"kubeReserved": {"memory": "512Mi"}},
        ),
        (
            "reserved-cpus-offline",
            3,
            {"reservedSystemCPUs": "8"},
            "choose among 0-7",
            {"reservedSystemCPUs": "7"},
        ),
        (
            "static-policy-unreserved",
            3,
            {"cpuManagerPolicy": "static"},
            '{cpu: "500m"}',
            {"kubeReserved": {"cpu": "500m"}},
        ),
    ],
)
def test_a_fault_in_what_is_reserved(run, code, exit_code, fault, advice, cure):
    faulty = {"failCgroupV1": False, **fault}
    assert advice in run(faulty, exit_code=exit_code)[code]["fix"]
    assert run({**faulty, **cure}) == {}


def test_flags_alone_have_no_eviction_defaults():
    def codes_with(*flags):
        return [
            finding["code"]
            for finding in cli_json("check", CAPACITY_FLAG, "--max-pods=9", *flags)["findings"]
        ]

    assert "no-eviction-defaults" in codes_with()
    assert "no-eviction-defaults" not in codes_with("--eviction-hard=memory.available<100Mi")


@pytest.mark.parametrize(
    ("code", "path"),
    [("daemon-moved", "/system.slice/crio.service"), ("cgroup-has-children", "/system.slice")],
)
def test_runtime_cgroups_must_name_the_runtimes_unit(run, code, path):
    fix = run(SOUND, f"--runtime-cgroups={path}")[code]["fix"]
    assert (
        run({**SOUND, "kubeletCgroups": "/podruntime.slice/kubelet.service"}, fix.removeprefix("pass ")) == {}
    )


def test_a_file_that_only_the_kubelet_refuses_is_an_error(run):
    assert '"3"' in run({**SOUND, "kubeReserved": {"cpu": 3}}, exit_code=3)["unquoted-number"]["fix"]
    assert run({**SOUND, "kubeReserved": {"cpu": "3"}}) == {}


def test_one_run_reports_every_fault_with_errors_first(run):
    faults = {"cgroupRoot": "/a.slice", "cgroupDriver": "cgroupfs", "systemReserved": {"cpu": "lots"}}
    findings = run({**SOUND, **faults}, exit_code=3)
    assert list(findings) == ["bad-value", "cgroupfs-driver", "doubled-suffix"]


def test_with_no_bus_it_says_what_it_left_out():
    result = cli("check", "--kube-reserved=memory=1Gi,pid=500", "--fail-cgroupv1=false")
    assert result.exit_code == 0
    assert "warning [checks-left-out] only the config was checked, and not slices" in result.stdout
    assert result.stdout.startswith("0 errors, 1 warning.\n")


def test_a_file_that_cannot_be_read_is_bad_input(tmp_path):
    result = cli("check", "--config", tmp_path / "absent.yaml")
    assert result.exit_code == 2
    assert "absent.yaml" in result.stderr


@pytest.mark.parametrize(("fail", "severities"), [(True, ["error"]), (None, ["warning"]), (False, [])])
def test_cgroup_v1(tmp_path, fail, severities):
    (tmp_path / "sys/fs/cgroup/memory").mkdir(parents=True)
    findings = asyncio.run(check(NodeConfig(fail_cgroup_v1=fail), capacity=CAPACITY, root=str(tmp_path)))
    assert [finding.severity for finding in findings if finding.code == "cgroup-v1"] == severities
