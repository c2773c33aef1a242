import pytest

from .live_node import LiveNode, build_stand_in
from .test_unit_shapes import lay_out


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def live(tmp_path, stand_in):
    node = LiveNode(tmp_path / "node", stand_in)
    with node.sandbox:
        yield node


@pytest.fixture
def node(live):
    """A live node whose kubelet runs."""
    lay_out(live, "an empty variable last")
    live.start()
    live.flags()
    return live
