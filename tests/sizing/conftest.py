import pytest

from ..recorded import RecordedNode


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("DBUS_SYSTEM_BUS_ADDRESS", f"unix:path={tmp_path}/no-bus")
    return RecordedNode(tmp_path)
