"""The daemons' floors fit in what is reserved, on every machine and wherever the daemons run."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeslice import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.model.floors import BOTH, LOGIN_FLOORS
from kubeslice.model.names import ROOT
from kubeslice.model.tree import PodRequestTotals

from ..helpers import MI


def tree_of(node_mib, kube_mib, system_mib=0, max_pods=110):
    kube, system = ({"memory": f"{amount}Mi"} if amount else {} for amount in (kube_mib, system_mib))
    config = NodeConfig(kube_reserved=kube, system_reserved=system, max_pods=max_pods, protect="full")
    return resolve(config, capacity={"memory": f"{node_mib}Mi"}).tree_for(2)


@pytest.mark.parametrize(
    ("node_mib", "reserved_mib", "kubelet", "runtime", "soft"),
    [
        (2979, 693, 119, 135, 509),
        (2979, 509, 100, 100, 325),
        (16384, 1754, 206, 527, 1466),
        (131072, 9543, 206, 654, 8359),
        (16384, 100, 37, 38, 75),
    ],
)
def test_the_floors_of_some_nodes(node_mib, reserved_mib, kubelet, runtime, soft):
    floors = tree_of(node_mib, reserved_mib).floors
    assert (floors.kubelet.hard, floors.runtime.hard) == (kubelet * MI, runtime * MI)
    assert floors.of(BOTH).soft == soft * MI


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    node_mib=st.integers(400, 2**20),
    shares=st.tuples(st.floats(0, 0.4), st.floats(0, 0.4)),
    max_pods=st.integers(1, 500),
    left_behind=st.frozensets(st.sampled_from(sorted(BOTH))),
)
def test_the_floors_of_all_slices_stay_within_the_reservation(node_mib, shares, max_pods, left_behind):
    kube_mib, system_mib = (int(share * node_mib) for share in shares)
    tree = attrs.evolve(tree_of(node_mib, kube_mib, system_mib, max_pods), left_behind=left_behind)
    top = [wanted.limits for wanted in tree.node_slices(PodRequestTotals()) if wanted.name.parent == ROOT]
    hard, soft = (sum(limits.get(name) or 0 for limits in top) for name in ("MemoryMin", "MemoryLow"))
    reserved = (kube_mib + system_mib) * MI
    daemons = tree.floors.of(BOTH)
    assert min(reserved * 3 // 4 - MI, 200 * MI) <= daemons.hard <= (200 + 6 * max_pods) * MI
    assert daemons.hard <= daemons.soft <= soft <= reserved
    if tree.floors.covers_logins:
        hard += LOGIN_FLOORS["init.scope"] + LOGIN_FLOORS["user.slice"]
    assert hard == daemons.hard + 80 * MI * tree.floors.covers_logins <= reserved * 3 // 4


@pytest.mark.parametrize(("reserved_mib", "has_room"), [(693, True), (374, True), (373, False), (100, False)])
def test_logins_get_floors_only_where_the_daemons_leave_room(reserved_mib, has_room):
    assert tree_of(2979, reserved_mib).floors.covers_logins == has_room
