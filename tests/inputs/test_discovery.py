"""Finding a node's input, and the record that `install` leaves."""

import asyncio
import json

import pytest

import kubeslice
from kubeslice import InputError
from kubeslice.boot.record import Record, format_record, parse_record
from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import Settings
from kubeslice.inputs.desired import ApplyMode
from kubeslice.inputs.discovery import KUBESLICE_CONFIG, discover
from kubeslice.inputs.node_state import NodeState
from kubeslice.inputs.resolve import resolve
from kubeslice.kernel.machine import Machine
from kubeslice.model.installed_files import RECORDED_INPUT

from ..config.support import write
from ..helpers import CAPACITY, codes

KUBEADM_CONFIG = "/var/lib/kubelet/config.yaml"
# Nodes keep this text across upgrades, so every later release must read it.
VERSION_1 = """{"version": 1, "files": ["/etc/k.yaml"], "config_dir": "/etc/k.d", "capacity": {"cpu": "4"},
    "flags": [["max-pods", "3"], ["kube-reserved", "pid=1"]], "protect": true, "preset": "eks"}"""


@pytest.fixture
def put(tmp_path):
    return lambda path, content: write(tmp_path / path.lstrip("/"), content)


@pytest.fixture
def found(tmp_path):
    return lambda **named: resolve(Inputs(**named), root=tmp_path, capacity=CAPACITY)


def test_no_input_gives_the_defaults_and_may_change_no_limit(found):
    assert (found().written, found().mode) == (Settings(), ApplyMode.CREATE_ONLY)
    assert found(protect=True, capacity={"cpu": "1"}).mode is ApplyMode.CREATE_ONLY
    assert found(preset="eks").mode is ApplyMode.ALL_LIMITS


def test_the_first_place_that_exists_is_taken(found, put):
    config = put(KUBEADM_CONFIG, "maxPods: 1")
    flags = put("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_ARGS=--v=2")
    put("/etc/default/kubelet", "# KUBELET_EXTRA_ARGS=--v=2")
    extra = put("/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=2")
    assert found().files == (config, flags, extra)
    own = put(KUBESLICE_CONFIG, "maxPods: 3")
    assert found().files == (own,)
    record, named = (
        put(RECORDED_INPUT, format_record(Record(Inputs(("/k.yaml",))))),
        put("/k.yaml", "maxPods: 4"),
    )
    assert found().files == (record, named)
    assert found(files=(config,)).files == (config,)


def test_the_drop_ins_that_kubeadms_flags_name_are_found(found, put):
    put("/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--config-dir=/etc/k.d"')
    put(
        "/etc/k.d/a.conf", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 7"
    )
    assert found().settings.max_pods == 7


def test_a_record_without_files_falls_through(found, put):
    put(RECORDED_INPUT, format_record(Record(Inputs(preset="eks"))))
    put(KUBEADM_CONFIG, "maxPods: 1")
    assert found().written.kube_reserved["memory"] == "266Mi"


def test_recorded_paths_may_not_exist_yet_and_the_callers_input_goes_on_top(tmp_path, found, put):
    put(RECORDED_INPUT, VERSION_1)
    named = {"flags": (("kube-reserved", "cpu=1"),), "capacity": {"memory": "1Gi"}}
    flags = (("max-pods", "3"), ("kube-reserved", "pid=1,cpu=1"))
    merged = discover(Inputs(**named), NodeState(Machine.at(tmp_path))).options
    assert merged == Inputs((), None, flags, {"cpu": "4", "memory": "1Gi"}, "full", "eks")
    assert codes(found(**named).settings.findings) == ["input-absent"] * 2
    assert found(**named).mode is ApplyMode.CREATE_ONLY


def test_the_first_version_of_the_record_is_written_back_whole_as_the_newest():
    added = {"kubelet_drop_in": None, "adds_to_kubelet": False, "fills_in": False, "disk_limits": None}
    added.update(filled_memory=None, daemons_kind=None)
    migrated = {**json.loads(VERSION_1), **added, "version": 4, "protect": "full"}
    migrated.update(program=[], services=[], timer=False, textfile=None, outranked={})
    assert json.loads(format_record(parse_record(VERSION_1))) == migrated


def test_standard_input_cannot_be_recorded(tmp_path):
    with pytest.raises(InputError, match="again at boot"):
        asyncio.run(kubeslice.install("-", root=tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        VERSION_1[:40],
        VERSION_1.replace(": 1,", ": 3,"),
        VERSION_1.replace("true", '"yes"'),
        VERSION_1.replace('"eks"', '"other"'),
        VERSION_1.replace('"4"', '"many"'),
        '{"version": 1}',
    ],
)
def test_a_damaged_record_is_refused(tmp_path, put, text):
    put(RECORDED_INPUT, text)
    with pytest.raises(InputError, match=r"input\.json.*`kubeslice install`"):
        kubeslice.load_node_config(tmp_path)
