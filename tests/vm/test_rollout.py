"""From a stock kubeadm node with pods to a sized and protected one, and back. The tests run in order."""

import json
import shlex

import pytest

from kubeslice.model.quantity import parse_amount

from .booting import assert_floors_are_gone, cgroup_of, check, wait_for_kubelet
from .cluster import (
    FILES,
    allocatable,
    assert_alike,
    kubeadm,
    reboot_node,
    run_json,
    sleepers,
    start_pods,
    start_stock_node,
)
from .guest import Guest

pytestmark = [pytest.mark.guests("257", "252-hybrid"), pytest.mark.tools]
SIZED = "/etc/kubeslice/reserved.yaml"
# This is worked out from each process's own pages, and shares nothing with kubeslice's sum.
DAEMONS_KIBIBYTES = (
    "for pid in $(pgrep '^(kubelet|containerd)'); do cat /proc/$pid/smaps_rollup; done 2>/dev/null"
    " | awk '/^Pss:/ {sum += $2} END {print sum}'"
)
WATCH = f"while sleep 3; do {DAEMONS_KIBIBYTES} >> /tmp/peaks; done"


@pytest.fixture(scope="module")
def seen():
    """What an earlier test saw."""
    return {}


def restart(guest: Guest, report: dict) -> None:
    guest.run(f"systemctl restart {' '.join(report['restarts_due'])}", timeout=400)
    wait_for_kubelet(guest)


def test_a_recommendation_and_one_install_give_the_planned_allocatable(guest: Guest, seen: dict) -> None:
    start_stock_node(guest)
    start_pods(guest, range(3))
    pods, seen["first"], seen["files"] = sleepers(guest, 3), allocatable(guest), guest.run(FILES).stdout

    seen["for 20"] = run_json(guest, "recommend --measured --for 10 --max-pods 20")["kubeReserved"]
    print(guest.run("kubeslice recommend --measured --max-pods 30 > /root/sized.yaml").stderr)
    guest.run(f"install -D -m 644 /root/sized.yaml {SIZED}")
    command = f"install --config {SIZED} --configure-kubelet --protection full --timer"
    preview, before = run_json(guest, f"{command} --dry-run"), guest.run(FILES).stdout
    assert before.split() == [*seen["files"].split(), SIZED]
    print(guest.run(f"kubeslice {command} --dry-run 2>&1").stdout)
    installed = run_json(guest, command)
    assert installed["restarts_due"] == ["kubelet.service", "kubeslice-check.timer"]
    restart(guest, installed)

    seen["sized"] = allocatable(guest, unlike=seen["first"])
    assert seen["first"].items() <= preview["allocatable_before"].items()
    assert seen["sized"].items() <= preview["allocatable_after"].items()
    assert preview["allocatable_after"] == run_json(guest, "plan")["allocatable"]
    assert sleepers(guest, 3) == pods
    assert cgroup_of(guest, "kubelet") == "/podruntime.slice/kubelet.service"
    assert check(guest)[0] == 0


def test_it_survives_kubeadm_and_a_reboot(guest: Guest, seen: dict) -> None:
    guest.run("rm /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env")
    kubeadm(guest, "kubelet-start")
    guest.run("systemctl start kubeslice-check", timeout=400)
    reboot_node(guest)
    earlier, seen["sized"] = seen["sized"], allocatable(guest)
    assert_alike(seen["sized"], earlier)
    assert seen["sized"].items() <= run_json(guest, "plan")["allocatable"].items()
    sleepers(guest, 3)
    status, findings = check(guest)
    assert (status, [found for found in findings if found["code"].startswith(("kubelet-", "boot-"))]) == (
        0,
        [],
    )
    assert cgroup_of(guest, "containerd") == "/podruntime.slice/containerd.service"

    guest.run("systemctl start kubeslice-check", timeout=400)
    samples = guest.run("cat /var/lib/kubeslice/history.jsonl", user="alice").stdout.splitlines()
    assert len({json.loads(line)["boot"] for line in samples}) == 2


def test_what_was_recommended_with_3_pods_fits_the_peak_with_20(guest: Guest, seen: dict) -> None:
    guest.run(f"systemd-run --unit=peak bash -c {shlex.quote(WATCH.replace('$', '$$'))}")
    start_pods(guest, range(3, 20))
    sleepers(guest, 20)
    guest.run("sleep 30 && systemctl stop peak")
    peak = max(map(int, guest.run("cat /tmp/peaks").stdout.split())) * 1024
    recommended = parse_amount("memory", seen["for 20"]["memory"]).value
    print(f"recommended {recommended >> 20}Mi; the daemons' peak was {peak >> 20}Mi")
    assert peak <= recommended <= 2 * peak


def test_uninstall_and_remove_bring_the_first_allocatable_back(guest: Guest, seen: dict) -> None:
    pods = sleepers(guest, 20)
    uninstalled = run_json(guest, "uninstall")
    restart(guest, uninstalled)
    guest.run(f"rm {SIZED}")
    restored = allocatable(guest, unlike=seen["sized"])
    assert_alike(restored, seen["first"])
    assert restored.items() <= uninstalled["allocatable_after"].items()
    removed = json.loads(guest.run("kubeslice remove --output json", check=False).stdout)
    assert {finding["code"] for finding in removed["findings"]} == {"kubelet-owns"}
    assert guest.run(FILES).stdout.split() == [*seen["files"].split(), "/var/lib/kubeslice/history.jsonl"]
    assert_floors_are_gone(guest)
    assert sleepers(guest, 20) == pods
