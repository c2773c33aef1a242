"""Finding a node's input, and the record that `install` leaves."""

import json

import pytest

from kubeslice.config.settings import Settings
from kubeslice.errors import InputError
from kubeslice.inputs.discovery import OWN_CONFIG, RECORDED_INPUT, Inputs

from .support import CAPACITY, write

KUBEADM_CONFIG = "/var/lib/kubelet/config.yaml"
# Nodes keep this text across upgrades, so every later release must read it.
VERSION_1 = """{"version": 1, "files": ["/etc/k.yaml"], "config_dir": "/etc/k.d", "capacity": {"cpu": "4"},
    "flags": [["max-pods", "3"], ["kube-reserved", "pid=1"]], "protect": true, "preset": "eks"}"""


@pytest.fixture
def put(tmp_path):
    return lambda path, content: write(tmp_path / path.lstrip("/"), content)


def test_no_input_is_empty_and_gives_the_defaults(tmp_path):
    assert Inputs().discovered(tmp_path).is_empty
    assert Inputs().read(CAPACITY) == Settings()
    assert not Inputs(protect=True).is_empty


def test_the_first_place_that_exists_is_taken(tmp_path, put):
    kubeadm = put(KUBEADM_CONFIG, "maxPods: 1"), put("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_ARGS=")
    put("/etc/default/kubelet", "# KUBELET_EXTRA_ARGS=--v=2")
    extra = put("/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=2")
    assert Inputs().discovered(tmp_path).files == (*kubeadm, extra)
    own = put(OWN_CONFIG, "maxPods: 3")
    assert Inputs().discovered(tmp_path).files == (own,)
    record, named = put(RECORDED_INPUT, Inputs(("/k.yaml",)).to_json()), put("/k.yaml", "maxPods: 4")
    assert Inputs().discovered(tmp_path).read(CAPACITY).provenance.files == (record, named)
    assert Inputs(("given",)).discovered(tmp_path) == Inputs(("given",))


def test_the_drop_ins_that_kubeadms_flags_name_are_found(tmp_path, put):
    put("/var/lib/kubelet/kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--config-dir=/etc/k.d"')
    assert Inputs().discovered(tmp_path).config_dir == f"{tmp_path}/etc/k.d"


def test_a_record_without_files_falls_through(tmp_path, put):
    put(RECORDED_INPUT, Inputs(preset="gke").to_json())
    config = put(KUBEADM_CONFIG, "maxPods: 1")
    assert Inputs().discovered(tmp_path) == Inputs((config,), preset="gke")


def test_recorded_paths_may_not_exist_yet_and_the_callers_input_goes_on_top(tmp_path, put):
    put(RECORDED_INPUT, VERSION_1)
    found = Inputs(flags=(("kube-reserved", "cpu=1"),), capacity={"memory": "1Gi"}).discovered(tmp_path)
    flags = (("max-pods", "3"), ("kube-reserved", "cpu=1"))
    assert found == Inputs((), None, flags, {"cpu": "4", "memory": "1Gi"}, True, "eks")
    assert [finding.code for finding in found.read(CAPACITY).provenance.findings] == ["input-absent"] * 2


def test_the_record_keeps_its_format_and_has_absolute_paths(tmp_path, monkeypatch):
    assert json.loads(Inputs.from_json(VERSION_1).to_json()) == json.loads(VERSION_1)
    monkeypatch.chdir(tmp_path)
    assert Inputs.from_json(Inputs(("a",), "d").to_json()) == Inputs((f"{tmp_path}/a",), f"{tmp_path}/d")


def test_standard_input_cannot_be_recorded():
    with pytest.raises(InputError, match="again at boot"):
        Inputs(("-",)).to_json()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        VERSION_1[:40],
        VERSION_1.replace(": 1,", ": 2,"),
        VERSION_1.replace("true", '"yes"'),
        '{"version": 1}',
    ],
)
def test_a_damaged_record_is_refused(tmp_path, put, text):
    put(RECORDED_INPUT, text)
    with pytest.raises(InputError, match=r"input\.json.*install again"):
        Inputs().discovered(tmp_path)
