import pytest

from .building import build


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dist"))


@pytest.fixture(autouse=True)
def own_byte_code_cache(monkeypatch, tmp_path):
    """The one file would otherwise keep its byte code in this machine's /var/cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
