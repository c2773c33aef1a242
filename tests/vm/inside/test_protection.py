"""Full protection in the kernel's files, and the verdict on it."""

import asyncio
import os
from pathlib import Path

import kubeslice
from kubeslice import NodeConfig, apply_sync
from kubeslice.systemd.manager import Manager

from ...helpers import MI, cli_json, codes, remove
from .machine import (
    SYSTEMD,
    V2,
    clean_node,  # noqa: F401
    cpu_share,
    kernel,
    kernel_file,
    run,
    start,
    without_recursive_protection,
)

HOME = "/podruntime.slice"
FULL = NodeConfig(
    kube_reserved={"memory": "400Mi", "pid": "1000"}, system_reserved={"memory": "300Mi"}, protect="full"
)
FLOOR = 200 * MI


def findings(code):
    found = asyncio.run(kubeslice.check(FULL, kubelet_version="1.34"))
    return [finding for finding in found if finding.code == code]


def verdicts():
    return asyncio.run(kubeslice.status(FULL, interval=0)).protection


def protected():
    return [verdict.resource for verdict in verdicts() if verdict.is_protected]


def test_each_value_is_in_force_is_found_when_it_drifts_and_is_restored():
    assert protected() == ["swap"]  # The guest has none.
    report = apply_sync(FULL)
    assert cpu_share(HOME) == 2 * cpu_share("/kubepods.slice")
    if not V2:
        assert (codes(report.findings), protected()) == (["protect-needs-v2"], ["PIDs", "CPU", "swap"])
        return
    limits = ("memory.min", "memory.low", "memory.swap.max")
    assert [kernel(HOME, name) for name in limits] == [FLOOR, 400 * MI, 0]
    assert [kernel("/system.slice", name) for name in limits] == [40 * MI, 300 * MI, None]
    assert kernel_file(HOME, "io.weight").read_text() == "default 1000\n"
    assert protected() == ["memory", "PIDs", "CPU", "swap"]
    run("sh", "-ec", "modprobe bfq; echo bfq > /sys/block/vda/queue/scheduler")
    apply_sync(FULL)
    assert "disk" not in protected()

    for name in ("io.weight", "memory.swap.max", "memory.min", "memory.low", "cpu.weight"):
        kernel_file(HOME, name).write_text("4096")
    assert len(findings("kernel-drift")) == 5
    apply_sync(FULL)
    assert not findings("kernel-drift")

    apply_sync(NodeConfig(kube_reserved={"memory": "400Mi"}))
    assert (kernel(HOME, "memory.swap.max"), protected()) == (None, ["swap"])
    apply_sync(FULL)
    assert not remove().failures
    assert kernel("/system.slice", "memory.low") == 0


if V2:

    def test_each_service_keeps_a_floor_when_recursive_protection_ends():
        apply_sync(NodeConfig())
        early = start("early", "podruntime.slice", "sleep 600")
        apply_sync(FULL)
        with without_recursive_protection():
            late = start("late", "podruntime.slice", "sleep 600")
            assert [kernel(f"{HOME}/{name}", "memory.min") for name in (early, late)] == [FLOOR] * 2
            assert ("memory" in protected(), findings("kernel-drift")) == (True, [])

            kernel_file(f"{HOME}/{early}", "memory.min").write_text("0")
            assert ("memory" in protected(), len(findings("kernel-drift"))) == (False, 1)
            apply_sync(FULL)
            assert not findings("kernel-drift")
        apply_sync(NodeConfig())
        assert kernel(f"{HOME}/{late}", "memory.min") == 0

    def test_a_systemd_that_dropped_the_property_relies_on_the_option(monkeypatch):
        """systemd 262 is imitated by hiding DefaultMemoryMin and DefaultMemoryLow from kubeslice."""
        slice_properties = Manager.slice_properties

        async def without_default_floor(manager, unit):
            found = await slice_properties(manager, unit)
            return {name: value for name, value in found.items() if not name.startswith("DefaultMemory")}

        monkeypatch.setattr(Manager, "slice_properties", without_default_floor)
        assert "DefaultMemoryMin" not in [change.property for change in apply_sync(FULL).changes]
        start("daemon", "podruntime.slice", "sleep 600")
        assert ("memory" in protected(), findings("not-enforced") + findings("kernel-drift")) == (True, [])
        with without_recursive_protection():
            assert ("memory" in protected(), len(findings("not-enforced"))) == (False, 2)

    def test_a_stopped_service_gets_the_floor_and_one_that_wants_none_does_not():
        apply_sync(NodeConfig())
        run("systemd-run", "--unit=test-opted-out", "--property=MemoryMin=0", "sleep", "600")
        # Like containerd, this service leaves a process behind when it stops.
        unit = ["--unit=test-runtime", "--slice=podruntime.slice", "--property=KillMode=process"]
        run("systemd-run", "--wait", *unit, "sh", "-c", "sleep 600 &")
        try:
            assert kernel(f"{HOME}/test-runtime.service", "memory.min") == 0
            assert not apply_sync(FULL).failures
            assert kernel(HOME, "memory.min") == FLOOR
            assert kernel("/system.slice/test-opted-out.service", "memory.min") == 0
            assert kernel(f"{HOME}/test-runtime.service", "memory.min") == FLOOR
            assert findings("kernel-drift") == []
        finally:
            run("systemctl", "kill", "test-runtime")


def test_a_daemon_whose_program_was_read_elsewhere_and_systemd_oomd():
    """containerd is the daemon, and a stand-in has the name of systemd-oomd."""
    Path("/usr/bin/containerd").read_bytes()
    cli_json("install", "--kube-reserved=memory=400Mi")
    run("systemd-run", "--unit=systemd-oomd", "sleep", "600")
    run("systemctl", "start", "containerd")
    try:
        assert [finding.subject for finding in findings("charged-outside")] == ["containerd.service"]
        run(
            "sh",
            "-ec",
            "systemctl stop containerd; echo 1 > /proc/sys/vm/drop_caches; systemctl start containerd",
        )
        assert not findings("charged-outside")

        assert len(findings("protect-ineffective")) == V2
        cli_json("install", "--protection=full")
        if V2 and SYSTEMD >= 248:
            run("systemctl", "restart", "containerd")
            assert os.getxattr(kernel_file(HOME, "containerd.service"), "user.oomd_omit") == b"1"
            assert not findings("protect-ineffective")
    finally:
        run("systemctl", "stop", "containerd", "systemd-oomd")
        cli_json("uninstall")
        # systemd started this slice for containerd, so `remove` only restores it.
        cli_json("remove")
        run("systemctl", "stop", "podruntime.slice")
