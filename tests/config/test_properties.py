"""Whatever goes into a parser, only `KubesliceError` comes out, and what is printed reads back equal."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kubeslice.boot.record import Record, format_record, parse_record
from kubeslice.config.arguments import Inputs
from kubeslice.config.export import explain
from kubeslice.config.settings import BY_FLAG, OUR_KEYS
from kubeslice.errors import KubesliceError
from kubeslice.inputs.node_config import load_config
from kubeslice.manifests.lists import parse_pod, parse_pods, read_pods
from kubeslice.model import names, syntax
from kubeslice.model.capacity import hugepage_size
from kubeslice.model.descriptions import describe, read_pod_slice
from kubeslice.model.names import QOS_CLASSES, pod_slice_name
from kubeslice.model.pods import Pod
from kubeslice.model.quantity import Quantity, parse_amount

from .support import container, manifest, write
from .test_kinds import KINDS

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)

PIECES = [
    *"019.,-+e%=<:/ \n\t\"'\\#$&*!{}[]",
    "Mi",
    "m",
    "s",
    "cpu",
    "memory",
    "{{",
    "---",
    "<<",
    "\u0663",
    "\0",
]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=8)
keys = st.sampled_from(["cpu", "memory", "limits", "requests", "name", "items", "memory.available"]) | texts
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
FULL_POD = manifest(
    container({"cpu": "1"}, {"memory": "1Gi", "hugepages-2Mi": "2Mi"}),
    initContainers=[container({"cpu": "1"}, restartPolicy="Always")],
    resources={"requests": {"cpu": "2"}},
    overhead={"cpu": "1m"},
    priority=1,
    nodeName="node",
    status={"phase": "Running", "qosClass": "Burstable"},
)


def spliced(data, text):
    start = data.draw(st.integers(0, len(text)))
    return text[:start] + data.draw(texts) + text[start + data.draw(st.integers(0, 5)) :]


def damaged(data, value):
    """`value` with one part, at any depth, replaced."""
    if not value or not isinstance(value, (dict, list)) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(values)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value)[::-1] if isinstance(value, dict) else range(len(value))))
    copy[key] = damaged(data, value[key])
    return copy


@pytest.fixture
def load(tmp_path):
    return lambda content, **options: load_config(write(tmp_path / "config", content), **options)


@seeded
@given(texts)
def test_small_syntaxes_raise_only_our_errors(text):
    for parse in (
        Quantity.parse,
        lambda text: parse_amount("memory", text),
        lambda text: hugepage_size(f"hugepages-{text}"),
        syntax.parse_duration,
        syntax.parse_cpu_list,
        names.parse_cgroup_root,
        names.parse_reserved_cgroup,
        names.parse_pod_uid,
        lambda text: read_pod_slice("kubepods-poda.slice", f"kubeslice v1 pod {text}/ cpu=1m memory=1"),
    ):
        with suppress(KubesliceError):
            parse(text)


@seeded
@given(st.sampled_from(list(KINDS.values())), st.data())
def test_damaged_files_raise_only_our_errors(load, text, data):
    with suppress(KubesliceError):
        explain(load(spliced(data, text)))


@seeded
@given(st.dictionaries(st.sampled_from(sorted(OUR_KEYS)), values, min_size=1, max_size=3))
def test_any_values_raise_only_our_errors(load, config):
    with suppress(KubesliceError):
        explain(load(json.dumps(config)))


@seeded
@given(st.lists(st.tuples(st.sampled_from(sorted(BY_FLAG)), texts).map("=".join), max_size=3))
def test_any_flags_raise_only_our_errors(flags):
    with suppress(KubesliceError):
        explain(load_config(flags=[f"--{flag}" for flag in flags]))


@seeded
@given(st.data())
def test_damaged_manifests_raise_only_our_errors(tmp_path, data):
    pod = damaged(data, FULL_POD)
    path = write(tmp_path / "pods", spliced(data, json.dumps(pod)))
    for parse, argument in ((parse_pod, pod), (parse_pods, pod), (parse_pods, [pod]), (read_pods, path)):
        with suppress(KubesliceError):
            parse(argument)


@seeded
@given(
    st.lists(st.tuples(st.sampled_from(list(BY_FLAG)), texts), max_size=2),
    st.dictionaries(texts, texts, max_size=2),
    st.data(),
)
def test_a_record_reads_back_equal_or_is_refused(flags, outranked, data):
    inputs = Inputs(("/a",), "/d", tuple(flags), {"cpu": "2"}, "full", "eks")
    record = Record(inputs, ("/bin/k",), ("iscsid.service",), True, "/k.prom", outranked)
    assert parse_record(format_record(record)) == record
    with suppress(KubesliceError):
        parse_record(json.dumps(damaged(data, json.loads(format_record(record)))))


@seeded
@given(st.integers(-(2**30), 2**62), st.sampled_from([1, 10**6, 10**9, 2**20 * 10**9]))
def test_a_quantity_reads_back_equal(count, unit):
    quantity = Quantity(count * unit)
    assert Quantity.parse(str(quantity)) == quantity


@seeded
@given(st.frozensets(st.integers(0, 40) | st.just(syntax.MAX_CPU_NUMBER)))
def test_a_cpu_list_reads_back_equal(cpus):
    assert syntax.parse_cpu_list(syntax.show_cpu_list(cpus)) == cpus


@seeded
@given(st.integers(0, 999), st.integers(0, 10**6))
def test_a_duration_reads_back_equal(minutes, millis):
    text = f"{minutes}m{millis // 1000}.{millis % 1000:03}s"
    assert syntax.parse_duration(text) == (minutes * 60_000 + millis) * 1000


@seeded
@given(st.lists(st.text("xyz09", min_size=1, max_size=4), min_size=1, max_size=4))
def test_a_slice_name_reads_back_equal(parts):
    name = names.parse_cgroup_root("/" + "/".join(parts))
    assert names.parse_reserved_cgroup(name.path) == names.SliceName.of_unit(name.unit) == name


@seeded
@given(st.text("ab0-:.", min_size=1), st.sampled_from(QOS_CLASSES), texts, texts, st.integers(0, 2**63))
def test_a_pods_description_reads_back_equal(uid, qos_class, namespace, name, amount):
    fields = {"uid": uid, "qos_class": qos_class, "namespace": namespace, "name": name}
    fields.update(cpu_request_millis=amount, memory_request_bytes=amount)
    unit = pod_slice_name(names.ROOT.child("kubepods"), qos_class, uid).unit
    read_back = read_pod_slice(unit, describe(Pod(**fields)))
    assert {field: getattr(read_back, field) for field in fields} == fields
