import pytest

from .live_node import LiveNode, build_stand_in


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def live(tmp_path, stand_in):
    node = LiveNode(tmp_path / "node", stand_in)
    with node.sandbox:
        yield node
