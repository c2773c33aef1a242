import pytest

import kubeslice

from .helpers import CAPACITY

pytest_plugins = ["kubeslice.testing", "tests.traffic"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def systemd(kubeslice_sandbox):
    """A fresh private systemd, seen through a client that shares no code with kubeslice."""
    from .private_systemd import PrivateSystemd

    private = PrivateSystemd(kubeslice_sandbox)
    yield private
    private.close()


@pytest.fixture
def node_files(tmp_path):
    from .node_files import NodeFiles

    return NodeFiles(tmp_path / "node")


@pytest.fixture
async def node(systemd):
    """An applied node with the default config."""
    async with kubeslice.connect(kubeslice.NodeConfig(), capacity=CAPACITY) as connected:
        await connected.apply()
        yield connected
