"""Quantities, names and CPU arithmetic, at their edges."""

import pytest

from kubeslice import InputError
from kubeslice.model.limits import cpu_quota_usec, cpu_shares, cpu_weight, in_force, quota_per_second
from kubeslice.model.names import parse_cgroup_root, parse_reserved_cgroup
from kubeslice.model.parsed_settings import Level
from kubeslice.model.quantity import Quantity

from ..helpers import GI


@pytest.mark.parametrize(
    ("text", "value", "millis"),
    [
        ("1.3Gi", 1395864372, 1395864371200),
        ("256M", 256000000, 256000000000),
        ("100m", 1, 100),
        ("0.1m", 1, 1),
        ("1.", 1, 1000),
        (".5", 1, 500),
        ("1E3", 1000, 10**6),
        ("1E", 10**18, 10**21),
        ("9Ei", 2**63 - 1, (2**63 - 1) * 1000),
        ("1e-12", 1, 1),
    ],
)
def test_a_quantity_is_exact_and_rounds_up(text, value, millis):
    assert (Quantity.parse(text).value, Quantity.parse(text).millis) == (value, millis)


@pytest.mark.parametrize("text", ["", "1K", "1.1.M", "1mi", "1 ", "1e", "1e1.5", "\u0661", "Mi", "1e65"])
def test_what_is_not_a_quantity(text):
    with pytest.raises(InputError):
        Quantity.parse(text)


@pytest.mark.parametrize(
    ("millis", "shares", "weight"),
    [
        (0, 2, 1),
        (1, 2, 1),
        (100, 102, 4),
        (1000, 1024, 39),
        (2538, 2598, 100),
        (8000, 8192, 313),
        (10**6, 262144, 10000),
    ],
)
def test_cpu_shares_and_the_kubelets_linear_weight(millis, shares, weight):
    assert (cpu_shares(millis), cpu_weight(shares)) == (shares, weight)


@pytest.mark.parametrize(
    ("millis", "period", "per_second"),
    [
        (1, 100_000, 10_000),
        (105, 100_000, 110_000),
        (1000, 100_000, 10**6),
        (1, 20_000, 50_000),
        (555, 900_000, 560_000),
    ],
)
def test_a_quota_rounds_up_to_a_whole_percent(millis, period, per_second):
    assert quota_per_second(cpu_quota_usec(millis, period), period) == per_second


@pytest.mark.parametrize(("percent", "amount"), [(5, 536870920), (10, 1073741840), (7.5, 805306400)])
def test_a_percentage_goes_through_32_bit_floats(percent, amount):
    assert Level(percent=percent).of(10 * GI).value == amount


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("/runtime", "/runtime.slice"),
        ("kube.slice", "/kube.slice"),
        ("/kube-reserved", "/kube.slice/kube-reserved.slice"),
        ("/a.slice/b.slice", "/b.slice"),
        ("/kube_reserved.slice", "/kube_reserved.slice"),
    ],
)
def test_a_reserved_cgroup_is_read_as_a_unit_name(text, path):
    assert parse_reserved_cgroup(text).path == path


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("/", "/kubepods.slice"),
        ("/a/b", "/a.slice/a-b.slice/a-b-kubepods.slice"),
        ("/my-root", "/my_root.slice/my_root-kubepods.slice"),
        ("/kubelet.slice", "/kubelet.slice.slice/kubelet.slice-kubepods.slice"),
    ],
)
def test_cgroup_root_is_read_as_a_path(text, path):
    assert parse_cgroup_root(text).child("kubepods").path == path


@pytest.mark.parametrize(
    ("name", "wanted", "found", "verdict"),
    [
        ("MemoryMax", 1395864372, 1395863552, True),
        ("MemoryMax", 1395864372, 1395863552 - 4096, False),
        ("MemoryMax", GI, None, False),
        ("MemoryMax", None, GI, False),
        ("MemoryMax", 2**63 - 1, None, True),
        ("MemoryMin", None, 0, True),
        ("CPUWeight", None, 100, True),
        ("CPUWeight", 39, 40, False),
        ("CPUQuotaPerSecUSec", 1_010_000, 1_009_009, True),
        ("CPUQuotaPerSecUSec", 260_000, 250_000, False),
        ("CPUQuotaPerSecUSec", 64_010_000, 64_000_000, False),
    ],
)
def test_read_back_allows_for_rounding_and_no_more(name, wanted, found, verdict):
    assert in_force(name, wanted, found, 4096) == verdict
