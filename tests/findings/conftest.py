import pytest

from ..installer.conftest import live, stand_in  # noqa: F401
from .support import SoundNode


@pytest.fixture(autouse=True)
def no_bus_but_a_private_one(monkeypatch, tmp_path):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")


@pytest.fixture
def folder(tmp_path):
    return SoundNode(tmp_path / "folder")
