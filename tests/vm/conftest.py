"""The `guest` fixture: one fresh guest for each test module and kind.

KUBESLICE_GUESTS=257,247 chooses the kinds of a run. A test narrows them with
`@pytest.mark.guests("257", "252-hybrid")`, and a module with the same mark as its `pytestmark`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import pytest

from .guest import KINDS, Guest
from .tools import tools_disk

collect_ignore = ["inside"]


def known_kinds(names: Iterable[str]) -> list[str]:
    kinds = [name.strip() for name in names]
    if not kinds or not set(kinds) <= set(KINDS):
        raise pytest.UsageError(f"bad list of guests {kinds}: choose from {', '.join(KINDS)}")
    return kinds


@pytest.fixture(
    scope="module", params=known_kinds((os.environ.get("KUBESLICE_GUESTS") or ",".join(KINDS)).split(","))
)
def guest(request: pytest.FixtureRequest) -> Iterator[Guest]:
    tools = tools_disk() if request.node.get_closest_marker("tools") else None
    memory = request.node.get_closest_marker("mebibytes")
    with Guest(request.param, tools=tools, **({"mebibytes": memory.args[0]} if memory else {})) as running:
        yield running


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "guests(*kinds): run only in these kinds of guest")
    config.addinivalue_line("markers", "tools: the module's guest has a cluster's programs in /mnt")
    config.addinivalue_line("markers", "ci: CI runs it, on systemd 257 and on cgroup v1")
    config.addinivalue_line("markers", "mebibytes(amount): the memory of the module's guest")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if kind := kind_of(item):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.stem}-{kind}"))
    # Deselected, not skipped, so that a skip always means something is wrong.
    unwanted = [item for item in items if not suits_its_guest(item)]
    if unwanted:
        config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in unwanted]


def kind_of(item: pytest.Item) -> str | None:
    return item.callspec.params.get("guest") if hasattr(item, "callspec") else None


def suits_its_guest(item: pytest.Item) -> bool:
    marker, kind = item.get_closest_marker("guests"), kind_of(item)
    return marker is None or kind is None or kind in known_kinds(marker.args)
