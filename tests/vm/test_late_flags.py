"""`install --restart` on a node whose flags are written at boot. The tests run in order."""

from contextlib import ExitStack

import pytest

from .booting import CONFIG, check, faults_among, pid_cap, show, wait_for_kubelet
from .cluster import FILES, allocatable, assert_alike, reboot_node, sleepers, start_pods, start_stock_node
from .full_node import INSTALL
from .guest import Guest

pytestmark = [pytest.mark.guests("257", "252-hybrid"), pytest.mark.tools, pytest.mark.ci]
# The flags come only once the boot unit has ended.
WRITER = f"""\
[Unit]
After=kubeslice.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -c 'echo KUBELET_FILES=--kubeconfig=/etc/kubernetes/kubelet.conf --config={CONFIG} > /run/flags'
"""
LATE_FLAGS = """\
[Unit]
Wants=write-flags.service
After=write-flags.service
[Service]
Environment=KUBELET_FILES=
EnvironmentFile=/run/flags
"""


@pytest.fixture(scope="module")
def control_plane(guest: Guest) -> ExitStack:
    running = start_stock_node(guest)
    guest.write("/etc/systemd/system/write-flags.service", WRITER)
    guest.write("/etc/systemd/system/kubelet.service.d/20-late.conf", LATE_FLAGS)
    guest.run(f"echo 'kubeReserved: {{cpu: 200m, memory: 800Mi}}' >> {CONFIG}")
    guest.run("systemctl daemon-reload && systemctl restart kubelet", timeout=400)
    wait_for_kubelet(guest)
    start_pods(guest, range(1))
    return running


def refusal(guest: Guest) -> str:
    before = show(guest, "kubelet", "MainPID"), guest.run(FILES).stdout
    refused = guest.run(INSTALL, check=False, timeout=400)
    print(refused.stderr)
    assert (refused.returncode, show(guest, "kubelet", "MainPID"), guest.run(FILES).stdout) == (1, *before)
    return refused.stderr


def test_it_refuses_while_the_runtime_is_stopped(guest: Guest, control_plane: ExitStack) -> None:
    sleepers(guest, 1)
    guest.run("systemctl stop containerd")
    guest.run(refusal(guest).split("`")[1], timeout=400)


def test_the_nodes_own_reservation_outlasts_a_reboot_and_uninstall(
    guest: Guest, control_plane: ExitStack
) -> None:
    own, all_pids = allocatable(guest), pid_cap(guest, "/kubepods.slice")
    assert own["cpu_millis"] == 1800
    print(guest.run(f"{INSTALL} 2>&1", timeout=900).stdout)
    reboot_node(guest)
    wait_for_kubelet(guest)
    pod = sleepers(guest, 1)
    assert_alike(allocatable(guest), own)
    assert all_pids - pid_cap(guest, "/kubepods.slice") == pytest.approx(3200, abs=10)
    assert faults_among(guest, check(guest)[1]) == []

    print(guest.run("kubeslice uninstall --restart 2>&1", timeout=900).stdout)
    assert (sleepers(guest, 1), guest.run(FILES).stdout) == (pod, "")
    assert pid_cap(guest, "/kubepods.slice") == pytest.approx(all_pids, abs=10)


def test_it_refuses_while_the_api_server_is_stopped(guest: Guest, control_plane: ExitStack) -> None:
    control_plane.close()
    assert "no connection to its API server" in refusal(guest)
    assert "api-unreachable" in [finding["code"] for finding in check(guest)[1]]
