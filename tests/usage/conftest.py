import pytest

from benchmarks.recorded import RecordedNode
from kubeslice import NodeConfig
from kubeslice.inputs.resolve import lay_out
from kubeslice.kernel.cgroups import Cgroups
from kubeslice.kernel.machine import Machine
from kubeslice.usage.meter import Meter


@pytest.fixture(params=[2, 1], ids=["v2", "v1"])
def recorded(request, tmp_path):
    return RecordedNode(tmp_path, request.param)


@pytest.fixture
def meter(recorded):
    """Makes a meter of the recorded node, with these settings and no bus."""

    def make(manager=None, capacity=None, **settings):
        machine = Machine(str(recorded.root))
        layout = lay_out(NodeConfig(**settings), machine, capacity, None)
        return Meter(layout, machine, Cgroups.of(machine), manager)

    return make
