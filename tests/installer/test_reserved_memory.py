"""The memory that `install` reserves, and where its floors go. Plain files stand in for the kernel's."""

import re
import shlex

import pytest

from kubeslice.config.arguments import Inputs
from kubeslice.inputs.node_state import NodeState
from kubeslice.installer.proposal import InstallArguments, propose_install
from kubeslice.installer.writing import write_files
from kubeslice.sizing.history import HISTORY

from ..config.support import HEADER
from ..helpers import GI, MI, cli_json
from ..inputs.distributions import CONFIG, DISTRIBUTIONS, ETC
from ..recorded import KUBEPODS, RecordedNode, set_figures
from ..sizing.histories import history, save
from .test_configure_kubelet import Node

FOR_LOGINS = 40 * MI


class StockNode(Node):
    """It has 3 GB, and reserves nothing."""

    def __init__(self, path):
        super().__init__(path)
        self.kernel = RecordedNode(path)
        self.kernel.use_memory(KUBEPODS, 0)
        self.kernel.write(KUBEPODS, "memory.max", "max")
        self.put(CONFIG, HEADER)

    def use(self, mebibytes):
        """Let the system's services hold this much."""
        set_figures(self.path / "proc/meminfo", MemFree=2891440 - mebibytes * 1024)

    def protect(self, *words, replace=False):
        """Write what the README's command would on a live node. Returns its findings by their codes."""
        typed = Inputs.from_python((), None, words, protect=True, preset=None)
        arguments = InstallArguments(typed, (), False, None, True, "/usr/bin/kubeslice", replace)
        proposal = propose_install(arguments, NodeState(self.machine), is_image=False)
        write_files(proposal.node, proposal.changes, proposal.files)
        return {finding.code: finding for finding in proposal.findings}

    def reserved(self):
        """What the kubelet gets at its next start."""
        self.start_kubelet()
        return self.kubelets_settings().kube_reserved.get("memory")

    def memory_verdict(self):
        floors = {"/podruntime.slice": 254 * MI, "/podruntime.slice/kubelet.service": 119 * MI}
        for cgroup, floor in floors.items():
            self.kernel.write(cgroup, "memory.min", str(floor))
        return cli_json("status", "--root", self.path, "--interval=0")["kubeslice"]["protection"][0]


def planned(node, unit):
    slices = cli_json("plan", "--root", node.path, "--cgroup-version=2")["slices"]
    properties = next(each["properties"] for each in slices if each["unit"] == unit)
    return {name: value for name, value in properties.items() if "Accounting" not in name}


def memory_lines(node, service):
    return re.findall(r"(?m)^Memory(?:Min|Low|SwapMax)=.*", node.read(f"{ETC}/{service}.d/50-kubeslice.conf"))


@pytest.fixture
def node(tmp_path):
    return StockNode(tmp_path)


def test_a_stock_node_gets_the_formula_and_each_daemon_a_finite_floor(node):
    assert ("reservation-too-small" in node.protect(), node.reserved()) == (False, "693Mi")
    assert memory_lines(node, "kubelet.service") == ["MemoryMin=119M", "MemoryLow=238M", "MemorySwapMax=0"]
    assert memory_lines(node, "containerd.service") == ["MemoryMin=135M", "MemoryLow=271M", "MemorySwapMax=0"]


def test_a_busy_system_raises_the_amount_once_and_it_then_stays(node):
    node.use(500)
    node.protect()
    raised = node.reserved()
    assert 500 + 254 < int(raised.removesuffix("Mi")) < 1200
    for mebibytes in (560, 0):
        node.use(mebibytes)
        assert node.reserved() == raised
        node.protect()
        assert node.reserved() == raised


def test_a_system_that_takes_most_of_the_node_is_named_and_not_paid_for(node):
    node.use(1500)
    assert "kubeslice status" in node.protect()["reservation-too-small"].fix
    assert node.reserved() == "693Mi"


@pytest.mark.parametrize("own", ["", "kubeReserved: {memory: 600Mi}\n"])
def test_memory_is_no_while_the_system_takes_more_than_is_withheld_and_the_fix_cures_it(node, own):
    node.put(CONFIG, HEADER + own)
    node.protect()
    assert node.memory_verdict()["is_protected"]
    node.use(600)
    verdict = node.memory_verdict()
    assert (verdict["is_protected"], "kept from the pods" in verdict["reason"]) == (False, True)
    words = shlex.split(verdict["fix"].split("`")[1])
    node.protect(*(word for word in words if "-reserved=" in word))
    assert node.memory_verdict()["is_protected"]


def test_what_is_swapped_out_takes_no_memory(node):
    node.protect()
    set_figures(node.path / "proc/meminfo", SwapTotal=2**20, SwapFree=0)
    assert node.memory_verdict()["is_protected"]


@pytest.mark.parametrize(
    ("own", "use"), [("systemReserved: {memory: 100Mi}", 0), ("kubeReserved: {memory: 500Mi}", 500)]
)
def test_a_reservation_of_the_nodes_that_is_too_small_is_kept_with_the_amount_to_type(node, own, use):
    node.put(CONFIG, f"{HEADER}{own}\n")
    node.use(use)
    fix = node.protect()["reservation-too-small"].fix
    assert node.reserved() == ("500Mi" if use else None)
    assert "reservation-too-small" not in node.protect(re.search(r"--\w+-reserved=\S+", fix)[0])


@pytest.mark.parametrize(("kube", "reserved"), [(300 * MI, "443Mi"), (9 * GI, "693Mi")])
def test_the_history_replaces_the_formula_and_gives_way_to_the_nodes_config(node, kube, reserved):
    samples = history(days=2, pods=lambda _: 23)
    samples = [
        sample._replace(memory_bytes=3 * GI, kube=sample.kube._replace(memory=kube)) for sample in samples
    ]
    save(node.path / HISTORY.lstrip("/"), samples)
    node.protect()
    assert node.reserved() == reserved
    node.put(CONFIG, f"{HEADER}kubeReserved: {{memory: 800Mi}}\n")
    assert node.reserved() == "800Mi"


def test_a_later_system_reservation_takes_nothing_from_the_daemons(node):
    node.protect()
    before = planned(node, "podruntime.slice")
    node.put(CONFIG, f"{HEADER}systemReserved: {{memory: 100Mi}}\n")
    for step in (node.start_kubelet, node.protect):
        step()
        assert node.reserved() == "693Mi"
        assert all(planned(node, "podruntime.slice")[name] >= value for name, value in before.items())


def test_a_later_kube_reservation_leaves_the_floors_where_the_daemons_run(node):
    node.put(CONFIG, f"{HEADER}systemReserved: {{memory: 700Mi}}\n")
    node.protect()
    node.put(CONFIG, node.read(CONFIG) + "kubeReserved: {memory: 100Mi}\n")
    assert (planned(node, "podruntime.slice"), planned(node, "system.slice")["IOWeight"]) == ({}, 1000)


def test_a_runtime_that_its_shims_hold_in_system_slice_takes_its_floor_along(node):
    node.protect()
    assert planned(node, "podruntime.slice")["MemoryMin"] == 254 * MI
    assert planned(node, "system.slice") == {"MemoryMin": FOR_LOGINS}
    node.put("/sys/fs/cgroup/system.slice/containerd.service/cgroup.procs", "700\n")
    assert planned(node, "podruntime.slice")["MemoryMin"] == 119 * MI
    assert planned(node, "system.slice") == {"MemoryMin": 135 * MI + FOR_LOGINS, "MemoryLow": 271 * MI}


@pytest.mark.parametrize("has_own_reservation", [False, True])
def test_on_rke2_the_amounts_and_the_weights_go_to_system_slice(tmp_path, has_own_reservation):
    node, unit = Node(tmp_path, "RKE2"), DISTRIBUTIONS["RKE2"].unit
    (tmp_path / "var/lib/rancher/rke2/agent/etc/kubelet.conf.d").mkdir(parents=True, exist_ok=True)
    for file in () if has_own_reservation else DISTRIBUTIONS["RKE2"].files:
        (tmp_path / file.lstrip("/")).unlink()
    assert "daemon-outside-slice" not in StockNode.protect(node)
    node.start_kubelet()
    settings, home = node.kubelets_settings(), planned(node, "system.slice")
    assert ("memory" in settings.kube_reserved, "memory" in settings.system_reserved) == (
        has_own_reservation,
        not has_own_reservation,
    )
    assert planned(node, "podruntime.slice") == {}
    assert home.keys() == {"MemoryMin", "MemoryLow", "CPUWeight", "IOWeight"}
    assert memory_lines(node, unit)[0] == f"MemoryMin={(home['MemoryMin'] - FOR_LOGINS) // MI}M"


def test_a_measured_amount_does_not_drift_when_a_playbook_installs_again_with_replace(node):
    node.use(700)
    node.protect(replace=True)
    measured = node.reserved()
    node.use(600)
    node.protect(replace=True)
    assert node.reserved() == measured != "693Mi"
