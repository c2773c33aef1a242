import pytest

from .node import FolderNode


@pytest.fixture(autouse=True)
def no_bus_but_a_private_one(monkeypatch, tmp_path):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")


@pytest.fixture
def node(systemd, tmp_path):
    return FolderNode(tmp_path / "node", systemd)
