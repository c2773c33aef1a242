import pytest

from kubeslice import NodeConfig
from kubeslice.inputs.resolve import resolve
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.usage.meter import Meter

from ..recorded import RecordedNode


@pytest.fixture(params=[2, 1], ids=["v2", "v1"])
def recorded(request, tmp_path):
    return RecordedNode(tmp_path, request.param)


@pytest.fixture
def meter(recorded):
    """Makes a meter of the recorded node, with these settings and no bus."""

    def make(manager=None, capacity=None, **settings):
        desired = resolve(NodeConfig(**settings), root=recorded.root, capacity=capacity)
        return Meter(desired.tree, desired.machine, Cgroups.of(desired.machine), manager)

    return make
