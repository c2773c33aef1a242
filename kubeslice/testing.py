"""For the tests of programs that embed kubeslice: a private, real systemd, and made-up summaries.

Where pytest is installed, this module is also a plug-in that pytest loads by itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from kubeslice.manifests.lists import read_pod
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.names import SliceName, pod_slice_name
from kubeslice.model.quantity import parse_quantity
from kubeslice.model.usage import PodUsage, Reading, Summary, Usage
from kubeslice.sandbox import Sandbox

__all__ = ["Sandbox", "make_summary"]

_KUBEPODS = SliceName("kubepods")


def make_summary(
    manifests: Iterable[object] = (),
    *,
    working_sets: Mapping[str, str | int] | None = None,
    processes: Mapping[str, int] | None = None,
    signals: Mapping[str, tuple[str | int, str | int]] | None = None,
) -> Summary:
    """A `Summary` of these pods, with figures by UID or by name. A pod without figures is unmeasured.

    Each of `signals` is the amount available and the capacity. Amounts may be quantities, such as "1Gi".
    """
    pods, memory, counts = [read_pod(manifest) for manifest in manifests], working_sets or {}, processes or {}
    if unknown := {*memory, *counts} - {key for pod in pods for key in (pod.uid, pod.name)}:
        raise wrong_argument("a key of the figures", unknown.pop(), "give the UID or the name of a manifest")
    measured = {}
    for pod in pods:
        used, count = (figures.get(pod.uid, figures.get(pod.name)) for figures in (memory, counts))
        if used is not None or count is not None:
            path, tasks = pod_slice_name(_KUBEPODS, pod.qos_class, pod.uid).path, _amount(count or 0)
            usage = _usage(path, None if used is None else _amount(used), tasks, pod.memory_limit_bytes)
            measured[pod.uid] = PodUsage(pod.uid, pod.namespace, pod.name, pod.qos_class, tasks, usage)
    total = sum(pod.usage.working_set_bytes or 0 for pod in measured.values())
    together = _usage(_KUBEPODS.path, total, sum(pod.processes for pod in measured.values()), None)
    return Summary(
        node_name="test",
        time="1970-01-01T00:00:00Z",
        node=together._replace(path="/"),
        system_containers={"pods": together},
        slices={},
        pods=measured,
        signals={name: Reading(*map(_amount, amounts)) for name, amounts in (signals or {}).items()},
    )


def _amount(quantity: str | int) -> int:
    return int(parse_quantity(quantity))


def _usage(path: str, used: int | None, tasks: int, limit: int | None) -> Usage:
    return Usage(path, memory_bytes=used, working_set_bytes=used, memory_limit_bytes=limit, tasks=tasks)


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
