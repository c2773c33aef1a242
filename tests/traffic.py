"""The `traffic` fixture, which watches kubeslice's calls to systemd."""

import pytest

from kubeslice.systemd.connection import Connection

WRITES = ("StartTransientUnit", "SetUnitProperties", "StartUnit", "StopUnit", "KillUnit")


class Traffic:
    """The calls that kubeslice sends. They all still go to the real systemd."""

    def __init__(self):
        self.calls = []
        self.before_each = lambda call: None

    @property
    def writes(self):
        return [(call.member, call.body[0]) for call in self.calls if call.member in WRITES]

    def before_write(self, number, action):
        """Run `action` just before that write from now, counting from 1."""
        due = len(self.writes) + number

        def when_due(call):
            if call.member in WRITES and len(self.writes) == due:
                action()

        self.before_each = when_due


@pytest.fixture
def traffic(systemd, monkeypatch):
    seen, send = Traffic(), Connection.send

    def watched(self, call):
        seen.calls.append(call)
        seen.before_each(call)
        return send(self, call)

    monkeypatch.setattr(Connection, "send", watched)
    return seen
