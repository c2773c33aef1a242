"""`install --configure-kubelet`, on folders that stand for nodes."""

import contextlib
import os
import shutil

import pytest
import yaml
from kubeslice.installer.configure_kubelet import configure, refresh, withdraw

import kubeslice
from benchmarks.recorded import KUBEPODS, RecordedNode
from kubeslice.boot.files import Installation
from kubeslice.boot.kubelet_route import find_route
from kubeslice.errors import RefusedError
from kubeslice.inputs.arguments import Inputs
from kubeslice.inputs.node_kubelet import find_node_kubelet
from kubeslice.inputs.resolve import kubelets_own_settings, resolve
from kubeslice.kernel.machine import Machine

from ..config.support import HEADER
from ..helpers import GI, MI, cli, cli_json, codes
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, ETC, LIB, Root, service

FOLDER = "/etc/kubeslice/kubelet.conf.d"
OURS = f"{FOLDER}/99-kubeslice.conf"
KUBEADM_UNIT = f"{LIB}/kubelet.service.d/10-kubeadm.conf"
SYSTEM = "--system-reserved=memory=700Mi,pid=500"
DELETING = "--kube-reserved=memory=600Mi"
CPU_STATE = "/var/lib/kubelet/cpu_manager_state"


class Node(Root):
    def __init__(self, path, distribution="kubeadm deb"):
        super().__init__(path)
        self.lay_out(DISTRIBUTIONS[distribution])
        self.put("/usr/bin/kubeslice", "")
        self.boot()
        self.machine = Machine.at(path)

    def install(self, *arguments):
        return cli("install", "--root", self.path, "--executable=/usr/bin/kubeslice", *arguments)

    def configure(self, *arguments):
        result = self.install("--configure-kubelet", *arguments)
        assert result.exit_code == 0, result.stderr
        return result

    def desired(self):
        return resolve(Inputs(), root=self.path)

    def kubelets_settings(self):
        """What the kubelet would start with."""
        return kubelets_own_settings(find_node_kubelet(self.machine), self.desired())

    def start_kubelet(self):
        """The part of the boot unit's work that concerns the drop-in."""
        desired = self.desired()
        return refresh(desired.machine, desired.settings.provenance.kubelet_drop_in, dry_run=False)

    def propose(self, *flags):
        """What `install` works out on a live node, before it writes."""
        route = find_route(find_node_kubelet(self.machine))
        typed = Inputs(flags=tuple(tuple(flag[2:].split("=", 1)) for flag in flags))
        return configure(route, resolve(typed, root=self.path), Installation(self.path), is_image=False)

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}

    def read(self, path):
        return (self.path / path.lstrip("/")).read_text()


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize(
    "distribution", ["kubeadm deb", "kubeadm rpm", "kind", "EKS", "OpenShift", "k3s", "RKE2"]
)
def test_the_kubelet_gets_the_settings_and_uninstall_leaves_nothing(tmp_path, distribution):
    node = Node(tmp_path, distribution)
    (node.path / ETC.lstrip("/")).mkdir(parents=True, exist_ok=True)
    before = node.files()
    node.configure(SYSTEM)
    assert before.items() < node.files().items()
    settings = node.kubelets_settings()
    assert (settings.system_reserved, settings.max_pods) == ({"memory": "700Mi", "pid": "500"}, 58)
    assert settings.kube_reserved["memory"] == "1465Mi"
    assert "Nothing to change" in node.install().stdout
    assert node.start_kubelet() == []
    cli_json("uninstall", "--root", node.path)
    assert node.files() == before


@pytest.mark.parametrize(
    ("distribution", "place"),
    [
        ("GKE", "/etc/default/kubelet:1"),
        ("kops", "/etc/sysconfig/kubelet:1"),
        ("Kubespray", "/etc/kubernetes/kubelet.env:"),
        ("AKS", "kubelet.service:"),
    ],
)
def test_where_no_folder_can_be_given_safely_the_line_to_add_is_printed(tmp_path, distribution, place):
    node = Node(tmp_path, distribution)
    before = node.files()
    result = node.install("--configure-kubelet", SYSTEM)
    assert (result.exit_code, node.files()) == (1, before)
    assert f"add --config-dir={FOLDER} to the kubelet's flags at " in result.stderr
    assert place in result.stderr


def test_a_folder_that_the_kubelets_own_flag_names_outlasts_uninstall(tmp_path):
    node = Node(tmp_path, "GKE")
    node.put(
        "/etc/default/kubelet", node.read("/etc/default/kubelet").replace("--v=2", f"--config-dir={FOLDER}")
    )
    node.configure(SYSTEM)
    assert node.kubelets_settings().system_reserved["memory"] == "700Mi"
    cli_json("uninstall", "--root", node.path)
    assert os.listdir(f"{node.path}{FOLDER}") == []


@pytest.mark.parametrize(
    ("path", "text", "fix"),
    [
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--system-reserved=memory=1Gi\n", "--system-reserved"),
        (f"{FOLDER}/zz.conf", f"{HEADER}systemReserved: {{memory: 1Gi}}\n", "systemReserved"),
    ],
)
def test_what_would_override_the_drop_in_is_named_and_nothing_changes(node, path, text, fix):
    node.configure()
    node.put(path, text)
    before = node.files()
    result = node.install(SYSTEM)
    assert (result.exit_code, node.files()) == (1, before)
    assert f"{path}:" in result.stderr
    assert f"remove {fix} there" in result.stderr


def test_a_preset_follows_the_machine_and_is_never_read_back(node):
    node.put(CONFIG, HEADER)
    node.configure("--preset=gke")
    assert "kubeReserved" not in node.read(OURS)
    for kibibytes, reserved in ((16000 * 1024, "2600Mi"), (4000 * 1024, "1000Mi"), (16000 * 1024, "2600Mi")):
        node.put("/proc/meminfo", f"MemTotal: {kibibytes} kB\n")
        assert codes(node.start_kubelet()) == ["kubelet-configured"]
        assert node.kubelets_settings().kube_reserved["memory"] == reserved


def test_the_kubelets_own_files_still_count_after_kubeadm_rewrites_them(node):
    node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure("--config=/etc/sized.yaml")
    assert yaml.safe_load(node.read(OURS))["kubeReserved"] == {"memory": "600Mi"}
    node.put(CONFIG, f"{HEADER}kubeReserved: {{cpu: 900m}}\n")
    node.put("/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--v=2"\n')
    assert node.start_kubelet() == []
    assert node.kubelets_settings().kube_reserved == {"cpu": "900m", "memory": "600Mi"}
    assert node.desired().written.kube_reserved == {"cpu": "900m", "memory": "600Mi"}


def test_a_flag_replaces_the_whole_map_for_the_kubelet_too(node):
    node.configure(DELETING)
    assert node.kubelets_settings().kube_reserved == {"memory": "600Mi"}


def test_under_full_protection_the_kubelet_stops_enforcing_the_reservation(node):
    enforced = "kubeReservedCgroup: /podruntime.slice\nenforceNodeAllocatable: [pods, kube-reserved]\n"
    node.put(CONFIG, node.read(CONFIG) + enforced)
    node.configure("--protection=full")
    assert list(node.kubelets_settings().enforce_node_allocatable) == ["pods"]


def test_faulty_input_at_boot_leaves_the_kubelet_its_last_settings(node):
    node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure("--config=/etc/sized.yaml")
    node.put("/etc/sized.yaml", "kubeReserved: {memory: 600mb}\n")
    node.start_kubelet()
    assert node.kubelets_settings().kube_reserved["memory"] == "600Mi"


def test_a_file_that_has_gone_changes_none_of_the_kubelets_settings(node):
    sized = node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure("--config=/etc/sized.yaml")
    sized.unlink()
    assert (node.install("--timer").exit_code, node.start_kubelet()) == (0, [])
    assert node.kubelets_settings().kube_reserved["memory"] == "600Mi"


def test_an_edit_that_would_stop_the_kubelet_is_not_passed_on_at_its_start(node):
    sized = node.put("/etc/sized.yaml", "kubeReserved: {cpu: 0.5}\n")
    assert "refuse" not in node.configure("--config=/etc/sized.yaml").stderr
    node.put(CPU_STATE, '{"policyName":"none"}')
    # Swap stops this kubelet with any settings, and so is no reason to hold back an edit.
    node.put("/proc/swaps", "Filename Type Size Used Priority\n/swap file 8188 0 -2\n")
    sized.write_text("kubeReserved: {cpu: 600m}\n")
    assert codes(node.start_kubelet()) == ["kubelet-configured"]
    sized.write_text("kubeReserved: {cpu: 600m}\ncpuManagerPolicy: static\n")
    assert set(codes(node.start_kubelet())) == {"kubelet-not-configurable"}
    assert node.kubelets_settings().cpu_manager_policy == "none"


def test_the_way_back_warns_of_what_would_stop_the_kubelet(node):
    node.configure("--cpu-manager-policy=static", SYSTEM)
    node.put(CPU_STATE, '{"policyName":"static","defaultCpuSet":"0-7"}')
    change = withdraw(find_node_kubelet(node.machine))
    assert [(found.code, found.severity) for found in change.findings] == [
        ("manager-state-differs", "warning")
    ]
    assert change.after.memory_bytes - change.before.memory_bytes == 700 * MI


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (CONFIG, f"{HEADER}enforceNodeAllocatable: []\n"),
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--enforce-node-allocatable=\n"),
    ],
)
def test_a_kubelet_that_enforces_nothing_still_enforces_nothing(node, path, text):
    node.put(path, text)
    node.configure(SYSTEM)
    assert node.start_kubelet() == []
    assert "pods" not in node.kubelets_settings().enforce_node_allocatable


def test_the_drop_in_is_found_without_the_record(tmp_path):
    node = Node(tmp_path, "EKS")
    node.configure(SYSTEM)
    shutil.rmtree(node.path / "etc/kubeslice")
    cli_json("uninstall", "--root", node.path)
    assert node.kubelets_settings().system_reserved == {}


@pytest.mark.parametrize(
    ("version", "flag", "is_refused"),
    [(29, SYSTEM, True), (30, SYSTEM, False), (31, DELETING, True), (32, DELETING, False)],
)
def test_a_kubelet_that_would_misread_the_drop_in_is_refused(node, monkeypatch, version, flag, is_refused):
    monkeypatch.setattr("kubeslice.installer.preflight.ask_kubelet", lambda context: ((1, version), []))
    node.put(CONFIG, node.read(CONFIG) + "cgroupDriver: systemd\n")
    with (
        pytest.raises(RefusedError, match=f"kubelet 1.{version}") if is_refused else contextlib.nullcontext()
    ):
        node.propose(flag)


def test_an_enforced_reservation_is_never_lowered_below_use(node):
    RecordedNode(node.path).use_memory("/system.slice", GI)
    enforced = "systemReservedCgroup: /system.slice\nenforceNodeAllocatable: [pods, system-reserved]\n"
    node.put(CONFIG, f"{HEADER}{enforced}")
    assert codes(node.propose("--system-reserved=memory=1100Mi").findings) == []
    with pytest.raises(RefusedError, match="which uses 1Gi"):
        node.propose(SYSTEM)


def test_naming_a_file_again_without_the_option_takes_the_drop_in_away(node):
    node.configure(SYSTEM)
    assert "this drops" in (result := node.install(f"--config={CONFIG}")).stderr
    assert ("--configure-kubelet" in result.stderr, f"delete   {OURS}" in result.stdout) == (True, True)
    assert find_node_kubelet(node.machine).drop_in_folder is None


def test_check_notices_an_upgrade_that_changes_the_copied_variable(node, systemd):
    def warnings():
        found = cli("check", "--root", node.path).stdout
        return found.count("[kubelet-not-configurable]")

    node.configure(SYSTEM)
    assert warnings() == 0
    node.put(KUBEADM_UNIT, node.read(KUBEADM_UNIT).replace(CONFIG, "/etc/moved.yaml"))
    node.put("/etc/moved.yaml", node.read(CONFIG))
    assert warnings() == 1
    node.install()
    assert warnings() == 0
    assert "/etc/moved.yaml" in node.read(f"{ETC}/kubelet.service.d/90-kubeslice-config-dir.conf")


def test_allocatable_is_given_before_and_after(node):
    change = node.propose(SYSTEM)
    assert change.before.memory_bytes == 16 * GI - 1565 * MI
    assert (change.before.memory_bytes - change.after.memory_bytes, change.after.pids) == (700 * MI, 59500)


@pytest.mark.parametrize(
    ("config", "flag", "code"),
    [
        ("", "--system-reserved=memory=15Gi", "reservation-exceeds-capacity"),
        ("", "--runtime-cgroups=/podruntime.slice/containerd.service", "kubelet-not-configurable"),
        ("cpuManagerPolicy: static\n", "--system-reserved=cpu=2", "manager-state-differs"),
    ],
)
def test_what_would_stop_the_kubelet_is_refused(node, config, flag, code):
    node.put(CONFIG, node.read(CONFIG) + config)
    policy = "static" if config else "none"
    node.put(CPU_STATE, f'{{"policyName":"{policy}","defaultCpuSet":"0-7"}}')
    with pytest.raises(RefusedError) as refusal:
        node.propose(flag)
    assert codes(refusal.value.findings) == [code]


def test_pods_that_use_more_than_will_be_allocatable_give_a_warning(node):
    RecordedNode(node.path).use_memory(KUBEPODS, GI)
    assert codes(node.propose("--system-reserved=memory=100Mi").findings) == []
    assert codes(node.propose(SYSTEM).findings) == ["pods-at-risk"]


async def test_a_node_without_a_kubelet_and_a_second_folder_are_refused(node, tmp_path_factory):
    with pytest.raises(RefusedError, match="install the kubelet first"):
        await kubeslice.install(configure_kubelet=True, root=tmp_path_factory.mktemp("bare"))
    with pytest.raises(kubeslice.InputError, match="--config-dir would hide"):
        await kubeslice.install(configure_kubelet=True, config_dir="/etc/other", root=node.path)


def test_a_variable_with_more_than_paths_is_never_copied(node):
    unit = service(
        f'Environment="ARGS=--config={CONFIG} --token=secret"', "ExecStart=", "ExecStart=/k/kubelet $ARGS"
    )
    node.put(KUBEADM_UNIT, unit)
    result = node.install("--configure-kubelet")
    assert (result.exit_code, "secret" in result.stderr) == (1, False)
