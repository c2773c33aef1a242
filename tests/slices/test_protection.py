"""Full protection: its values, and how they come and go on a real systemd. The guests test its effect."""

import asyncio
import json

import attrs
import pytest
import yaml

import kubeslice
from kubeslice import InputError, NodeConfig

from ..helpers import CAPACITY, CAPACITY_FLAG, GI, MI, apply, cli, cli_json, codes, enforced, remove
from ..inputs.distributions import Root

FULL = enforced(enforce_node_allocatable=["pods"], protect="full")


def planned(config, version=2, **options):
    plan = kubeslice.plan(config, cgroup_version=version, **{"capacity": CAPACITY, **options})
    limits = ((wanted.unit, wanted.properties.items()) for wanted in plan.slices)
    return {
        unit: {name: value for name, value in items if "Accounting" not in name} for unit, items in limits
    }


@pytest.mark.parametrize(
    ("cpus", "pods", "daemons"),
    [(1, 10, 100), (2, 49, 100), (4, 127, 254), (16, 596, 1000), (192, 7470, 1000)],
)
def test_the_daemons_weight_is_twice_the_pods_within_bounds(cpus, pods, daemons):
    slices = planned(FULL, capacity={**CAPACITY, "cpu": cpus})
    assert (slices["kubepods.slice"]["CPUWeight"], slices["podruntime.slice"]["CPUWeight"]) == (pods, daemons)


def test_a_large_cpu_reservation_keeps_its_own_weight():
    config = attrs.evolve(FULL, kube_reserved={"cpu": "64"})
    assert planned(config, capacity={**CAPACITY, "cpu": 192})["podruntime.slice"]["CPUWeight"] == 2500


def test_every_ancestor_carries_the_floor_and_the_weights():
    slices = planned(attrs.evolve(FULL, kube_reserved_cgroup="/kube.slice/kube-reserved.slice"))
    shared = {"MemoryMin": 512 * MI, "MemoryLow": GI, "CPUWeight": 568, "IOWeight": 1000}
    assert slices["kube.slice"] == shared
    of_members = {"DefaultMemoryMin": 512 * MI, "DefaultMemoryLow": GI, "MemorySwapMax": 0}
    assert slices["kube-reserved.slice"] == {**shared, **of_members}
    assert slices["system.slice"] == {"MemoryMin": 40 * MI, "MemoryLow": 768 * MI}


def test_system_slice_has_the_floor_for_logins_even_if_another_slice_is_reserved_for_the_system():
    slices = planned(attrs.evolve(FULL, system_reserved_cgroup="/services.slice"))
    assert slices["system.slice"] == {"MemoryMin": 40 * MI}
    assert slices["services.slice"] == {"MemoryLow": 768 * MI}


def test_there_is_one_level():
    assert planned(attrs.evolve(FULL, protect=True)) == planned(FULL)
    for level in ("memory", "ful"):
        with pytest.raises(InputError, match="full"):
            NodeConfig(protect=level)


def test_on_cgroup_v1_the_cpu_is_protected_and_the_rest_is_named():
    assert planned(FULL, 1)["podruntime.slice"] == {"CPUShares": 2 * 7424}
    (finding,) = kubeslice.plan(FULL, capacity=CAPACITY, cgroup_version=1).findings
    assert "no memory floor, no swap limit and no disk weight" in finding.message


@pytest.mark.parametrize("form", ["kube-reserved", "kube-reserved-compressible"])
def test_the_kubelets_drop_in_does_not_overwrite_the_weight(form):
    config = attrs.evolve(FULL, enforce_node_allocatable=["pods", form, "system-reserved"])
    assert planned(config) == planned(FULL)
    assert (
        codes(kubeslice.plan(config, capacity=CAPACITY, cgroup_version=2).findings)
        == ["protect-overridden"] * 2
    )
    assert yaml.safe_load(config.to_kubelet_yaml())["enforceNodeAllocatable"] == ["pods"]


def test_it_is_applied_checked_lifted_and_restored(systemd):
    def held(unit):
        return [systemd.get(unit, name) for name in ("MemoryMin", "MemorySwapMax", "CPUWeight", "IOWeight")]

    unset = 2**64 - 1
    systemd.add_file("system.slice", "[Slice]\nMemorySwapMax=1G\n")
    systemd.systemctl("start", "system.slice")
    apply(FULL)
    assert (held("podruntime.slice"), held("system.slice")[1]) == ([512 * MI, 0, 568, 1000], GI)
    assert (systemd.get("system.slice", "MemoryLow"), apply(FULL).changed) == (768 * MI, False)

    systemd.systemctl("set-property", "--runtime", "podruntime.slice", "IOWeight=5", "MemorySwapMax=1M")
    findings = asyncio.run(kubeslice.check(FULL, capacity=CAPACITY))
    assert sorted(finding.message.split()[1] for finding in findings if finding.code == "drift") == [
        "IOWeight",
        "MemorySwapMax",
    ]

    apply(attrs.evolve(FULL, protect=False))
    assert (held("podruntime.slice"), held("system.slice")[1]) == ([0, unset, unset, unset], GI)
    apply(FULL)
    assert not remove().failures
    assert (held("system.slice"), systemd.get("system.slice", "MemoryLow")) == ([0, GI, unset, unset], 0)


def test_the_busy_column_has_the_weights_in_force(systemd):
    systemd.add_file("podruntime.slice", "[Slice]\nCPUWeight=1000\n")
    systemd.systemctl("start", "podruntime.slice")
    for options in (["--dry-run"], []):
        lines = cli("apply", "--kube-reserved=cpu=1", CAPACITY_FLAG, *options).stdout.splitlines()
        rows = [line.split() for line in lines if "%" in line and ".slice" in line]
        others = sum(row[1] not in ("podruntime.slice", "kubepods.slice") for row in rows)
        (row,) = (row for row in rows if row[1] == "podruntime.slice")
        assert row[2:4] == ["1000", f"{1000 / (1000 + 274 + 100 * others):.0%}"]


def test_install_records_it_and_keeps_systemd_oomd_away(tmp_path):
    def install(*arguments):
        cli_json("install", "--root", tmp_path, "--kube-reserved=memory=1Gi", *arguments)
        record = json.loads((tmp_path / "etc/kubeslice/input.json").read_text())
        drop_in = (tmp_path / "etc/systemd/system/kubelet.service.d/50-kubeslice.conf").read_text()
        return (
            record["version"],
            kubeslice.load_node_config(tmp_path).protect,
            "\nManagedOOMPreference=omit" in drop_in,
        )

    assert install("--protect") == install("--protection=full") == install() == (4, "full", True)
    Root(tmp_path).put("/lib/systemd/libsystemd-shared-247.so", "")
    assert install() == (4, "full", False)
    assert install("--replace") == (4, False, False)


@pytest.mark.parametrize(
    "text",
    ["", "iops=3000", "bandwidth=125,iops=3000", "bandwidth=125MB,iops=3000", "bandwidth=1G,iops=3,iops=300"],
)
def test_disk_limits_that_would_stall_the_node_are_refused(tmp_path, text):
    result = cli("install", "--root", tmp_path, "--protect", f"--disk-limits={text}")
    assert (result.exit_code, "--disk-limits: " in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("bits", "meant"), [("125Mbps", "15.625M"), ("1Gbit", "125M"), ("4.75 Gbit/s", "593.75M")]
)
def test_a_bandwidth_in_bits_is_converted_in_the_advice(bits, meant):
    result = cli("plan", "--protect", f"--disk-limits=bandwidth={bits},iops=3000")
    assert (result.exit_code, result.stderr.endswith(f"write {meant}\n")) == (2, True)
    assert cli("plan", "--protect", f"--disk-limits=bandwidth={meant},iops=3000").exit_code == 0


def test_disk_limits_of_none_take_only_that_option_out_of_the_installation(tmp_path):
    def record_after(*options):
        assert cli("install", "--root", tmp_path, "--executable=/bin/k", *options).exit_code == 0
        return (tmp_path / "etc/kubeslice/input.json").read_text()

    without = record_after("--protect", "--timer")
    assert record_after("--disk-limits=bandwidth=125M,iops=3000") != without
    assert record_after("--disk-limits=auto") == record_after()
    assert json.loads(record_after())["disk_limits"] == "auto"
    assert record_after("--disk-limits=none") == without


@pytest.mark.parametrize("shared", ["kube.slice", "system.slice"])
@pytest.mark.parametrize("floor", ["MemoryMin", "MemoryLow"])
@pytest.mark.parametrize("earlier", [MI, 2 * GI])
def test_a_slice_that_other_units_share_gets_the_higher_floor(systemd, shared, floor, earlier):
    config = attrs.evolve(FULL, kube_reserved_cgroup="/kube.slice/kube-reserved.slice")
    systemd.systemctl("set-property", "--runtime", shared, f"{floor}={earlier}")
    apply(config)
    assert systemd.limits(shared)[floor] == max(earlier, planned(config)[shared][floor])
    assert not apply(config).changes
    remove()
    assert systemd.limits(shared) == {floor: earlier}
