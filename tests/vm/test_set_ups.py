"""The README's command and its way back, on each row of the table of set-ups."""

import hashlib
import re

import pytest
import yaml

from ..package.building import CHECKOUT, build_one_file
from .booting import CONFIG, cgroup_of, check, floors, show, wait_for
from .cluster import FILES, PODS, reboot_node, run_json, sleepers, start_pod
from .full_node import INSTALL
from .guest import Guest
from .inside.pod_api import DATA, KUBEPODS, SIGNALS
from .set_ups import SET_UPS, SetUp
from .set_ups.distributions import COS
from .set_ups.set_up import start_node
from .set_ups.watching import POD_SPECS, assert_healthy, flags_in_force, settings_in_force, start_usual_pods
from .shipping import KUBELET_CONFIG
from .tools import give_loads, tools_disk

IN_CI = ("GKE",)
UNTIL_REBOOT = {"daemon-outside-slice", "charged-outside"}


@pytest.fixture(scope="module")
def one_file(tmp_path_factory):
    return build_one_file(tmp_path_factory.mktemp("one-file"))


def run_readmes_command(guest: Guest, set_up: SetUp) -> None:
    command = f"{INSTALL} 2>&1"
    if set_up.needs_pod_list:
        kubelet, refused = show(guest, "kubelet", "MainPID"), guest.run(command, check=False, timeout=400)
        assert (refused.returncode, show(guest, "kubelet", "MainPID")) == (1, kubelet)
        assert guest.run(FILES).stdout == ""
        fetch, options = re.findall(r"run `(.*)`, and give install (.*)", refused.stdout)[0]
        guest.run(f"KUBECONFIG=/etc/kubernetes/kubelet.conf /mnt/{fetch}", timeout=400)
        command += f" {options}"
    print(guest.run(command, timeout=900).stdout)


def faults(guest: Guest) -> dict[str, str]:
    findings = check(guest)[1]
    return {finding["code"]: finding["message"] for finding in findings if finding["severity"] != "info"}


def assert_keeps_its_settings(guest: Guest, set_up: SetUp, settings: dict, flags: list[str]) -> None:
    kept = dict(settings)
    if "kubeletCgroups" in kept:
        kept["kubeletCgroups"] = f"{set_up.home}/kubelet.service"
    if not any("podPidsLimit" in text or "pod-max-pids" in text for text in set_up.files.values()):
        del kept["podPidsLimit"]  # This is only the kubelet's default, so it is filled in.
    now = settings_in_force(guest)
    assert {name: now.get(name) for name in kept} == kept
    assert {"kubeReserved.memory", "kubeReserved.pid"} <= now.keys()
    assert flags_in_force(guest)[: len(flags)] == flags
    assert cgroup_of(guest, "kubelet") == f"{set_up.home}/kubelet.service"


def leak_in_a_pod(guest: Guest) -> None:
    # It takes all but a little of the pods' memory at once, and then goes on slowly.
    cap, used = (int(guest.run(f"cat {KUBEPODS}/memory.{name}").stdout) >> 20 for name in ("max", "current"))
    give_loads(guest)
    guest.run(f"mkdir -p {DATA} {SIGNALS} && truncate --size 8M {DATA}/program {SIGNALS}/work")
    # The kubelet first evicts pods that exceed their request, by figures that may predate the leak.
    # With no memory request, this pod exceeds its request even by those old figures.
    resources = {"requests": {"cpu": "100m"}}
    create = f"create_pod('leak', [LOAD, 'leak', '{cap - used - 80}'], resources={resources})"
    guest.run(f'python -c "from tests.vm.inside.pod_api import *; {create}"')
    wait_for(guest, f"""{PODS}/leak | grep '"phase": "Failed"' """)
    failed = guest.run(f"{PODS}/leak").stdout
    assert re.search(r'"exitCode": 137|"reason": "Evicted"', failed), failed
    guest.run(f"{PODS}/leak -X DELETE")


def assert_an_edit_of_the_unit_ends_the_last_drop_in(guest: Guest, flags: list[str]) -> None:
    guest.write("/etc/systemd/system/kubelet.service.d/override.conf", "[Service]\nRestartSec=3\n")
    guest.run("systemctl daemon-reload && systemctl restart kubelet", timeout=400)
    assert (flags_in_force(guest), guest.run("find /run/systemd -name '*kubeslice*.conf'").stdout) == (
        flags,
        "",
    )


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.ci] if name in IN_CI else []) for name in SET_UPS]
)
def test_the_one_command_protects_the_node_and_loses_nothing(name: str) -> None:
    set_up = SET_UPS[name]
    count = len(POD_SPECS) + set_up.has_docker
    with Guest(set_up.guest, tools=tools_disk()) as guest:
        start_node(guest, set_up)
        start_usual_pods(guest)
        pods, settings, flags = sleepers(guest, count), settings_in_force(guest), flags_in_force(guest)

        def assert_protected_and_whole() -> None:
            assert_healthy(guest)
            assert sleepers(guest, count) == pods
            assert_keeps_its_settings(guest, set_up, settings, flags)

        run_readmes_command(guest, set_up)
        assert_protected_and_whole()
        assert {code: text for code, text in faults(guest).items() if code not in UNTIL_REBOOT} == {}

        reboot_node(guest)
        pods = sleepers(guest, count)
        assert_protected_and_whole()
        assert cgroup_of(guest, "containerd") == f"{set_up.home}/containerd.service"
        checked = run_json(guest, "check --timeout 180")
        assert [finding for finding in checked["findings"] if finding["severity"] != "info"] == []
        assert {each["resource"] for each in checked["protection"] if not each["is_protected"]} <= {"disk"}

        for _ in range(2):
            guest.run("systemctl restart kubelet", timeout=400)
            assert_healthy(guest)
        kubelet = show(guest, "kubelet", "MainPID")
        leak_in_a_pod(guest)
        assert_protected_and_whole()
        assert show(guest, "kubelet", "MainPID") == kubelet

        print(guest.run("kubeslice uninstall --restart 2>&1", timeout=900).stdout)
        assert_healthy(guest)
        assert (sleepers(guest, count), settings_in_force(guest)) == (pods, settings)
        assert (flags_in_force(guest)[: len(flags)], guest.run(FILES).stdout) == (flags, "")
        assert not {"kubelet-outdated", "daemon-moved"} & faults(guest).keys()
        if flags_in_force(guest) != flags:
            assert_an_edit_of_the_unit_ends_the_last_drop_in(guest, flags)


def test_under_SELinux_the_boot_unit_runs_the_one_file_from_a_home_folder(one_file) -> None:
    """There is no kubelet here, since a stock one does not start under Debian's policy."""
    with Guest("selinux") as guest:
        guest.copy_in(one_file, "/root/kubeslice.pyz")
        guest.run("restorecon /root/kubeslice.pyz")
        assert guest.run("getenforce").stdout == "Enforcing\n"
        install = "install --kube-reserved=memory=400Mi --protection=full --configure-kubelet"
        guest.write(CONFIG, KUBELET_CONFIG)
        guest.run(f"python3 /root/kubeslice.pyz {install}", timeout=400)
        guest.reboot()
        assert show(guest, "kubeslice", "Result") == "success"
        assert floors(guest, "/podruntime.slice") == [200]


def test_on_COS_the_daemonset_installs_at_each_boot(one_file) -> None:
    example = (CHECKOUT / "examples/daemonset.yaml").read_text()
    example = example.replace("CHECKSUM", hashlib.sha256(one_file.read_bytes()).hexdigest())
    example = re.sub(r"https://\S+/", "file:///root/", example)
    spec = yaml.safe_load(example)["spec"]["template"]["spec"]
    spec["containers"][0].update(image="localhost/busybox:test", imagePullPolicy="Never")
    del spec["hostNetwork"], spec["terminationGracePeriodSeconds"]  # Every pod of the tests gets these.

    with Guest(COS.guest, tools=tools_disk()) as guest:
        start_node(guest, COS)
        guest.copy_in(one_file, "/root/kubeslice.pyz")
        start_usual_pods(guest)
        reboot_node(guest)
        settings, flags = settings_in_force(guest), flags_in_force(guest)
        pods = sleepers(guest, len(POD_SPECS))
        start_pod(guest, "kubeslice", **spec)
        for is_rebooted in (False, True):
            if is_rebooted:
                reboot_node(guest)
                pods = sleepers(guest, len(POD_SPECS))
            wait_for(guest, "pgrep -xf 'busybox sleep 2147483647'")
            said = guest.run("cat $(ls -t /var/log/pods/*kubeslice*/install/*.log | head -1)").stdout
            print(said)
            assert ("Protected: memory, PIDs" in said, "/etc is kept in memory" in said) == (True, True)
            assert_healthy(guest)
            assert sleepers(guest, len(POD_SPECS)) == pods
            assert_keeps_its_settings(guest, COS, settings, flags)
