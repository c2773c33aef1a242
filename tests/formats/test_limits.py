"""The stated limits: input at one is read, and input past it is refused."""

import json

import pytest
import yaml

from kubeslice.errors import InputError
from kubeslice.formats.text import MAX_CONFIG_BYTES
from kubeslice.formats.yaml_json import MAX_DEPTH
from kubeslice.manifests.lists import MAX_PODS, parse_pods, read_pods

from ..config.support import findings, manifest, write


def codes(folder, content):
    return [finding.code for finding in findings(folder, content)]


def test_file_size(tmp_path):
    assert codes(tmp_path, b"maxPods: 1 #".ljust(MAX_CONFIG_BYTES)) == []
    assert codes(tmp_path, b"maxPods: 1 #".ljust(MAX_CONFIG_BYTES + 1)) == ["past-limit"]
    with (tmp_path / "pods.json").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="larger than 64 MiB"):
        read_pods(file.name)


@pytest.mark.parametrize(
    ("depth", "expected"), [(MAX_DEPTH, []), (MAX_DEPTH + 1, ["past-limit"]), (10**5, ["past-limit"])]
)
def test_nesting(tmp_path, depth, expected):
    text = '{"maxPods": 1, "items": null, "kind": "List", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    assert codes(tmp_path, text.replace('"kind"', '"y"')) == expected
    if expected:
        with pytest.raises(InputError, match="nested"):
            read_pods(write(tmp_path / "pods", text))
    else:
        assert read_pods(write(tmp_path / "pods", text)).given == 0


def test_document_count(tmp_path):
    assert codes(tmp_path, "maxPods: 1\n" + "---\nkind: Other\n" * 499) == []
    assert codes(tmp_path, "maxPods: 1\n" + "---\nkind: Other\n" * 500) == ["past-limit"]


def test_alias_expansion(tmp_path):
    def tenfold(levels):
        lines = (f"k{level + 1}: &a{level + 1} [{f'*a{level},' * 10}]\n" for level in range(levels))
        return "maxPods: 1\nk0: &a0 x\n" + "".join(lines)

    assert codes(tmp_path, tenfold(5)) == []
    assert codes(tmp_path, tenfold(30)) == ["past-limit"]
    assert codes(tmp_path, "kubeReserved: &self {cpu: *self}") == ["not-understood"]


@pytest.mark.parametrize(("amount", "cause"), [("1" * 5000, "longer than 64"), ("1e999999999", "exponent")])
def test_length_and_exponent_of_a_quantity(tmp_path, amount, cause):
    assert cause in findings(tmp_path, f"kubeReserved: {{memory: {amount}}}")[-1].message


def test_pod_count():
    finished = manifest(status={"phase": "Failed"})
    assert parse_pods([finished] * MAX_PODS).given == MAX_PODS
    with pytest.raises(InputError, match="more than 10,000"):
        parse_pods([finished] * (MAX_PODS + 1))


YAML_POD = "- metadata: {name: p}\n  spec:\n    containers:\n    - name: c\n"
JSON_POD = '{"metadata": {"name": "p"}, "spec": {"containers": [{"name": "c"}]}},'


@pytest.mark.parametrize(
    ("start", "item", "count", "cause"),
    [
        ("items:\n", YAML_POD, MAX_PODS + 1, "more than 10,000"),
        ('{"items": [', JSON_POD, MAX_PODS + 1, "more than 10,000"),
        ("", "---\nkind: Pod\n", MAX_PODS + 1, "more than 10,000"),
        ("", "- 0\n", MAX_PODS + 2, "more than 10,000"),
        ("[", "0,", 2_000_001, "lines and commas"),
    ],
    ids=["yaml", "json", "documents", "scalars", "commas"],
)
def test_a_long_file_is_refused_before_its_end_is_read(tmp_path, start, item, count, cause):
    with pytest.raises(InputError, match=cause):
        read_pods(write(tmp_path / "pods", f"{start}{item * count}---\n}} not valid".encode()))


@pytest.mark.parametrize("dump", [json.dumps, lambda pods: yaml.dump(pods, Dumper=yaml.CSafeDumper)])
def test_copies_of_a_spec_inside_a_pod_do_not_count_as_pods(tmp_path, monkeypatch, dump):
    monkeypatch.setattr("kubeslice.manifests.lists.MAX_PODS", 2)
    pods = [manifest(uid=uid, annotations={"last-applied": json.dumps(manifest())}) for uid in "ab"]
    for pod in pods:
        pod["metadata"]["managedFields"] = [{"f:spec": {"f:containers": [{}]}}]
    assert len(read_pods(write(tmp_path / "pods", dump(pods).encode())).pods) == 2
