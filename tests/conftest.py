import glob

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


def _own_files_on_this_machine():
    folders = ("/etc", "/run", "/var/lib", "/etc/systemd/system", "/*/systemd/system/*.d")
    return {path for folder in folders for path in glob.glob(f"{folder}/*kubeslice*")}


@pytest.fixture(autouse=True)
def _leaves_this_machine_alone(request):
    """The tests run as root, so one that forgets a private folder would change the developer's machine."""
    before = _own_files_on_this_machine()
    yield
    assert "inside" in request.path.parts or _own_files_on_this_machine() == before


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
