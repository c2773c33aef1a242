"""What `check` finds in systemd's services and slices, on a node whose files are in a folder."""

import pytest

import kubeslice

from ..helpers import wait_until
from ..inputs.distributions import ETC
from .support import ENFORCED, PROGRAM, config

KUBELET, BOOT_UNIT = "kubelet.service", "kubeslice.service"


def oneshot(command):
    return f"[Unit]\nDefaultDependencies=no\n[Service]\nType=oneshot\nExecStart={command}\n"


@pytest.fixture
async def installed(folder, systemd):
    """Its kubelet demands podruntime.slice, and nothing has been applied yet."""
    folder.put_all(config(**ENFORCED))
    await folder.install()
    return folder


async def test_nothing_is_installed(folder, systemd):
    assert ("boot-not-installed", "warning") in await folder.check()


async def test_the_installation_decays(installed):
    sound = await installed.check()
    installed.put("/proc/1/mounts", "/dev/vda / ext4 rw 0 0\ntmpfs /etc tmpfs rw 0 0\n")
    assert ("boot-not-installed", "info") in await installed.check() - sound
    installed.put_all(config(**{**ENFORCED, "kubeReservedCgroup": "/other.slice"}))
    assert ("boot-slice-stale", "warning") in await installed.check() - sound
    installed.delete(PROGRAM)
    assert ("executable-missing", "error") in await installed.check() - sound
    installed.delete(f"{ETC}/{BOOT_UNIT}")
    assert ("boot-not-installed", "error") in await installed.check() - sound


async def test_the_boot_unit_reads_other_input_than_was_checked(installed):
    assert ("boot-input-differs", "warning") in await installed.check(kubeslice.NodeConfig())


async def test_the_kubelets_settings_are_gone(installed):
    await installed.install(flags=["--max-pods=3"], configure_kubelet=True)
    sound = await installed.check()
    (drop_in,) = installed.path.glob("etc/**/kubelet.conf.d/*.conf")
    drop_in.unlink()
    assert ("kubelet-not-configurable", "warning") in await installed.check() - sound


async def test_the_boot_unit_fails(installed, systemd):
    for code, severity, program in [
        ("boot-unit-failed", "warning", "/bin/false"),
        ("boot-unit-failed", "error", "/nonexistent"),
    ]:
        systemd.add_file(BOOT_UNIT, oneshot(program))
        systemd.systemctl("start", BOOT_UNIT, check=False)
        assert (code, severity) in await installed.check()


async def test_the_kubelet_is_restarted_once_is_stopped_and_fails(installed, systemd, tmp_path):
    def has(name, value):
        return systemd.systemctl("show", "--value", f"--property={name}", KUBELET).strip() == value

    installed.enable(KUBELET)
    exits_once = f"/bin/sh -c 'mkdir {tmp_path}/ran || exec sleep 600'"
    systemd.run_service(KUBELET, "podruntime.slice", exits_once, "Restart=always")
    wait_until(lambda: has("NRestarts", "1") and has("SubState", "running"))
    assert ("kubelet-failing", "warning") in await installed.check()
    systemd.systemctl("stop", KUBELET)
    assert ("kubelet-stopped", "warning") in await installed.check()
    systemd.run_service(KUBELET, "podruntime.slice", "/bin/false")
    wait_until(lambda: has("ActiveState", "failed"))
    assert ("kubelet-failing", "error") in await installed.check()


async def test_a_daemon_runs_outside_its_slice_and_without_accounting(installed, systemd):
    systemd.run_service(KUBELET, "system.slice", settings="MemoryAccounting=no")
    assert {("daemon-outside-slice", "warning"), ("accounting-off", "warning")} <= await installed.check()


async def test_crio_keeps_its_monitors_outside_the_slice(installed, systemd):
    systemd.add_file("crio.service", oneshot("/bin/true"))
    assert ("daemon-outside-slice", "info") in await installed.check()


async def test_slices_are_missing_and_then_only_directories(installed, systemd):
    assert {("slice-missing", "error"), ("slice-missing", "warning")} <= await installed.check()
    installed.put("/sys/fs/cgroup/init.scope/cgroup.procs", str(systemd.sandbox.pid))
    for name in ("podruntime.slice", "kubepods.slice"):
        (installed.path / "sys/fs/cgroup" / name).mkdir()
    assert {("slice-inactive", "error"), ("slice-inactive", "warning")} <= await installed.check()
    systemd.systemctl("start", "podruntime.slice")
    assert {("controllers-missing", "warning"), ("drift", "error")} <= await installed.check()


async def test_a_drop_in_has_another_limit(installed, systemd):
    drop_in = systemd.add_file("podruntime.slice.d/cap.conf", "[Slice]\nMemoryMax=5G\n")
    installed.put(str(drop_in), drop_in.read_text())
    assert ("drop-in-overrides", "warning") in await installed.check()
