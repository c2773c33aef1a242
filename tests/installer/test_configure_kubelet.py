"""`install --configure-kubelet`, on folders that stand for nodes."""

import os
import shutil

import pytest
import yaml

import kubeslice
from kubeslice.config.arguments import Inputs
from kubeslice.errors import RefusedError
from kubeslice.findings import errors_in
from kubeslice.gate.node_pods import read_node_pods
from kubeslice.inputs.evaluate import as_kubelet_has_it
from kubeslice.inputs.node_state import NodeState
from kubeslice.inputs.resolve import resolve
from kubeslice.installer.kubelet_start import give_settings
from kubeslice.installer.preflight import check_files, check_pods
from kubeslice.installer.proposal import InstallArguments, propose_install, propose_uninstall
from kubeslice.kernel.machine import Machine

from ..config.support import HEADER
from ..helpers import GI, MI, cli, cli_json, codes
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, ETC, LIB, Root, service
from ..recorded import KUBEPODS, RecordedNode

FOLDER = "/etc/kubeslice/kubelet.conf.d"
OURS = f"{FOLDER}/99-kubeslice.conf"
KUBEADM_UNIT = f"{LIB}/kubelet.service.d/10-kubeadm.conf"
SYSTEM = "--system-reserved=memory=700Mi,pid=500"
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

    def configure_and_start(self, *arguments):
        self.configure(*arguments)
        self.start_kubelet()

    def desired(self):
        return resolve(Inputs(), root=self.path)

    def kubelets_settings(self):
        """What the kubelet would start with."""
        desired = self.desired()
        return as_kubelet_has_it(desired.node.configured_kubelet, desired.node, desired.options).written

    def start_kubelet(self):
        """What kubeslice does just before the kubelet starts."""
        (self.path / "run/kubeslice").mkdir(parents=True, exist_ok=True)
        findings = give_settings(NodeState(self.machine), "1")
        shutil.rmtree(self.path / "run/kubeslice")
        return findings

    def harms(self, *flags, pods=None):
        """The codes with which `install` would refuse these flags on a live node."""
        typed = Inputs(flags=tuple(tuple(flag[2:].split("=", 1)) for flag in flags))
        arguments = InstallArguments(typed, (), False, None, True, "/usr/bin/kubeslice", False)
        proposal = propose_install(arguments, NodeState(self.machine), is_image=False)
        about_pods = check_pods(proposal, read_node_pods(proposal.before, pods), is_kubelet_down=False)
        return codes(errors_in([*proposal.findings, *check_files(proposal), *about_pods]))

    def files(self):
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}

    def read(self, path):
        return (self.path / path.lstrip("/")).read_text()


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_the_kubelet_gets_the_settings_and_uninstall_leaves_nothing(tmp_path, distribution):
    node = Node(tmp_path, distribution)
    (node.path / ETC.lstrip("/")).mkdir(parents=True, exist_ok=True)
    (node.path / "run/systemd/system").mkdir(parents=True)
    before = node.files()
    node.configure(SYSTEM)
    assert node.start_kubelet() == []
    assert before.items() < node.files().items()
    settings = node.kubelets_settings()
    assert (settings.system_reserved, settings.max_pods) == ({"memory": "700Mi", "pid": "500"}, 58)
    assert settings.kube_reserved["memory"] == "1465Mi"
    cli_json("uninstall", "--root", node.path)
    assert node.files() == before


def test_a_folder_that_the_kubelets_own_flag_names_outlasts_uninstall(tmp_path):
    node = Node(tmp_path, "GKE")
    node.put(
        "/etc/default/kubelet", node.read("/etc/default/kubelet").replace("--v=2", f"--config-dir={FOLDER}")
    )
    node.configure(SYSTEM)
    assert node.kubelets_settings().system_reserved["memory"] == "700Mi"
    cli_json("uninstall", "--root", node.path)
    assert os.listdir(f"{node.path}{FOLDER}") == []


def test_a_later_drop_in_that_would_win_is_named_and_nothing_changes(node):
    node.configure_and_start()
    node.put("/etc/default/kubelet", f"KUBELET_EXTRA_ARGS=--config-dir={FOLDER}\n")
    node.put(f"{FOLDER}/zz.conf", f"{HEADER}systemReserved: {{memory: 1Gi}}\n")
    before = node.files()
    result = node.install(SYSTEM)
    assert (result.exit_code, node.files()) == (1, before)
    assert "zz.conf:3: systemReserved overrides" in result.stderr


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
    node.configure_and_start("--config=/etc/sized.yaml")
    assert yaml.safe_load(node.read(OURS))["kubeReserved"] == {"memory": "600Mi"}
    node.put(CONFIG, f"{HEADER}kubeReserved: {{cpu: 900m}}\n")
    node.put("/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--v=2"\n')
    assert node.start_kubelet() == []
    assert node.kubelets_settings().kube_reserved == {"cpu": "900m", "memory": "600Mi"}
    assert node.desired().written.kube_reserved == {"cpu": "900m", "memory": "600Mi"}


def test_a_typed_map_is_laid_over_the_nodes_and_the_recorded_one_by_key(node):
    node.put(CONFIG, node.read(CONFIG) + "evictionHard: {nodefs.available: 7%}\n")
    node.configure("--kube-reserved=pid=1000", "--eviction-hard=memory.available<500Mi")
    node.configure_and_start("--kube-reserved=memory=600Mi")
    settings = node.kubelets_settings()
    assert settings.kube_reserved == {"cpu": "70m", "memory": "600Mi", "pid": "1000"}
    assert settings.eviction_hard == {"nodefs.available": "7%", "memory.available": "500Mi"}


@pytest.mark.parametrize(
    ("memory_gib", "own", "reserved"),
    [
        (1, "", {"memory": "341Mi", "pid": "3200"}),
        (2, "", {"memory": "608Mi", "pid": "3200"}),
        (16, "", {"memory": "1754Mi", "pid": "3200"}),
        (512, "", {"memory": "5722Mi", "pid": "3200"}),
        (16, "kubeReserved: {memory: 700Mi}", {"memory": "700Mi", "pid": "3200"}),
    ],
)
def test_protection_fills_in_only_what_the_node_does_not_reserve(node, memory_gib, own, reserved):
    node.put_all({CONFIG: f"{HEADER}{own}\n", "/etc/default/kubelet": ""})
    node.put("/proc/meminfo", f"MemTotal: {memory_gib * 2**20} kB\n")
    node.configure_and_start("--protection=full")
    assert node.kubelets_settings().kube_reserved == reserved


@pytest.mark.parametrize(
    ("own", "limits"),
    [("", [15120, 33120]), ("kubeReserved: {pid: '2000'}", [16200, 34200]), ("podPidsLimit: -1", [-1, -1])],
)
def test_one_pod_cannot_take_all_the_pods_pids_unless_the_node_says_so(node, own, limits):
    node.put_all({CONFIG: f"{HEADER}{own}\n", "/etc/default/kubelet": ""})
    for pids, limit in zip((20000, 40000), limits):
        node.put_all({f"/proc/sys/kernel/{name}": f"{pids}\n" for name in ("pid_max", "threads-max")})
        node.configure_and_start("--protection=full")
        assert node.kubelets_settings().pod_pids_limit == limit


def test_under_full_protection_the_kubelet_stops_enforcing_the_reservation(node):
    enforced = "kubeReservedCgroup: /podruntime.slice\nenforceNodeAllocatable: [pods, kube-reserved]\n"
    node.put(CONFIG, node.read(CONFIG) + enforced)
    node.configure_and_start("--protection=full")
    assert list(node.kubelets_settings().enforce_node_allocatable) == ["pods"]


def test_faulty_input_at_boot_leaves_the_kubelet_its_last_settings(node):
    node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure_and_start("--config=/etc/sized.yaml")
    node.put("/etc/sized.yaml", "kubeReserved: {memory: 600mb}\n")
    node.start_kubelet()
    assert node.kubelets_settings().kube_reserved["memory"] == "600Mi"


def test_a_drop_in_that_only_root_may_read_and_a_config_that_kubeslice_cannot_read_cost_no_setting(node):
    node.configure_and_start("--kube-reserved=memory=600Mi")
    (node.path / OURS[1:]).chmod(0o600)
    assert node.start_kubelet() == []
    node.put(CONFIG, "{")
    node.start_kubelet()
    assert NodeState(node.machine).configured_kubelet.added_flags == [f"--config-dir={FOLDER}"]
    assert yaml.safe_load(node.read(OURS))["kubeReserved"] == {"memory": "600Mi"}


def test_a_file_that_has_gone_changes_none_of_the_kubelets_settings(node):
    sized = node.put("/etc/sized.yaml", "kubeReserved: {memory: 600Mi}\n")
    node.configure_and_start("--config=/etc/sized.yaml")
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


def test_the_way_back_is_barred_by_what_would_stop_the_kubelet(node):
    node.configure_and_start("--cpu-manager-policy=static", SYSTEM)
    node.put(CPU_STATE, '{"policyName":"static","defaultCpuSet":"0-7"}')
    assert codes(check_files(propose_uninstall(NodeState(node.machine)))) == ["manager-state-differs"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (CONFIG, f"{HEADER}enforceNodeAllocatable: []\n"),
        ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--enforce-node-allocatable=\n"),
    ],
)
def test_a_kubelet_that_enforces_nothing_still_enforces_nothing(node, path, text):
    node.put(path, text)
    node.configure_and_start(SYSTEM)
    assert node.start_kubelet() == []
    assert "pods" not in node.kubelets_settings().enforce_node_allocatable


def test_the_drop_in_is_found_without_the_record(tmp_path):
    node = Node(tmp_path, "EKS")
    node.configure(SYSTEM)
    shutil.rmtree(node.path / "etc/kubeslice")
    cli_json("uninstall", "--root", node.path)
    assert node.kubelets_settings().system_reserved == {}


def test_an_enforced_reservation_is_never_lowered_below_use(node):
    RecordedNode(node.path).use_memory("/system.slice", GI)
    enforced = "systemReservedCgroup: /system.slice\nenforceNodeAllocatable: [pods, system-reserved]\n"
    node.put(CONFIG, f"{HEADER}{enforced}")
    assert node.harms("--system-reserved=memory=1100Mi") == []
    assert set(node.harms(SYSTEM)) == {"limit-below-use"}


def test_daemons_are_not_moved_under_a_cap_that_they_do_not_fit(node):
    kernel = RecordedNode(node.path)
    kernel.add("/system.slice/kubelet.service", processes=1)
    kernel.use_memory("/system.slice/kubelet.service", 600 * MI)
    enforce = ("--kube-reserved-cgroup=/podruntime.slice", "--enforce-node-allocatable=pods,kube-reserved")
    assert node.harms(*enforce, "--kube-reserved=memory=700Mi") == []
    assert set(node.harms(*enforce, "--kube-reserved=memory=200Mi")) == {"limit-below-use"}


def test_a_daemons_own_slice_is_kept_and_bars_a_protection_that_would_miss_it(node):
    node.put(f"{ETC}/kubelet.service.d/20-slice.conf", service("Slice=daemons.slice"))
    node.configure(SYSTEM)
    assert "Slice=" not in node.read(f"{ETC}/kubelet.service.d/50-kubeslice.conf")
    result = node.install("--protect")
    assert (result.exit_code, "20-slice.conf:2" in result.stderr) == (1, True)
    assert node.install("--protect", "--kube-reserved-cgroup=/daemons.slice").exit_code == 0


def test_amounts_that_the_kubelet_would_not_get_are_refused(node):
    before = node.files()
    result = node.install(SYSTEM)
    assert (result.exit_code, node.files()) == (1, before)
    assert result.stderr.endswith("add --configure-kubelet\n")


def test_a_named_file_adds_to_the_installation_and_replace_drops_it(node):
    node.configure(SYSTEM, "--protect")
    node.put("/etc/pods.yaml", "podPidsLimit: 500\n")
    node.configure_and_start("--config=/etc/pods.yaml")
    settings = node.kubelets_settings()
    assert (settings.system_reserved["memory"], settings.pod_pids_limit) == ("700Mi", 500)
    assert node.desired().settings.protect
    assert f"delete  {OURS}" in node.install("--replace").stdout
    assert NodeState(node.machine).configured_kubelet.added_flags == ()


@pytest.mark.parametrize(
    ("config", "flag", "code"),
    [
        ("", "--cpu-manager-policy=static", "manager-state-differs"),
        ("", "--root-dir=/srv/kubelet", "kubelet-not-configurable"),
        ("cpuManagerPolicy: static\n", "--system-reserved=cpu=2", "manager-state-differs"),
    ],
)
def test_what_would_stop_the_kubelet_is_refused(node, config, flag, code):
    node.put(CONFIG, node.read(CONFIG) + config)
    policy = "static" if config else "none"
    node.put(CPU_STATE, f'{{"policyName":"{policy}","defaultCpuSet":"0-7"}}')
    assert set(node.harms(flag)) == {code}


def test_pods_that_use_more_than_will_be_allocatable_are_at_risk(node):
    RecordedNode(node.path).use_memory(KUBEPODS, GI)
    assert node.harms("--system-reserved=memory=100Mi") == []
    assert node.harms(SYSTEM) == ["pods-at-risk"]


async def test_a_node_without_a_kubelet_and_a_second_folder_are_refused(node, tmp_path_factory):
    with pytest.raises(RefusedError, match="install the kubelet first"):
        await kubeslice.install(configure_kubelet=True, root=tmp_path_factory.mktemp("bare"))
    with pytest.raises(kubeslice.InputError, match="--config-dir would hide"):
        await kubeslice.install(configure_kubelet=True, config_dir="/etc/other", root=node.path)
