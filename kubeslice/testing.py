"""A pytest fixture for programs that embed kubeslice. Add `pytest_plugins = ["kubeslice.testing"]`."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from kubeslice.sandbox import Sandbox

__all__ = ["Sandbox", "kubeslice_sandbox"]


@pytest.fixture
def kubeslice_sandbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
    """A fresh private systemd. For the test's duration, it is what `connect` and the CLI reach."""
    with Sandbox() as sandbox, monkeypatch.context() as patch:
        for name, value in sandbox.environment.items():
            patch.setenv(name, value)
        yield sandbox
