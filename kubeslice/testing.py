"""A private, real systemd for the tests of programs that embed kubeslice.

Where pytest is installed, this module is also a plug-in that pytest loads by itself.
"""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.sandbox import Sandbox

__all__ = ["Sandbox"]

try:
    import pytest
except ImportError:
    pass
else:
    __all__ += ["kubeslice_sandbox"]

    @pytest.fixture
    def kubeslice_sandbox(monkeypatch: pytest.MonkeyPatch) -> Iterator[Sandbox]:
        """A fresh private systemd. For the test's duration, it is what `connect` and the CLI reach."""
        with Sandbox() as sandbox, monkeypatch.context() as patch:
            for name, value in sandbox.environment.items():
                patch.setenv(name, value)
            yield sandbox
