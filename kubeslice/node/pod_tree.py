"""The pod API behind `Node`: single pods in batches, and whole lists."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from kubeslice.config.manifests import PodList
from kubeslice.errors import InputError, RefusedError
from kubeslice.findings import Finding, error, errors_in, warning
from kubeslice.model.changes import Unit
from kubeslice.model.plan import require_pod_tree, require_sound, review_pods
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.model.report import Report
from kubeslice.model.slices import Demand, Layout
from kubeslice.node.concurrency import Batcher, for_each
from kubeslice.node.host import Host
from kubeslice.node.ledger import Ledger
from kubeslice.node.pod_round import PodRound, frame
from kubeslice.node.signalling import end_processes
from kubeslice.node.writer import Writer

log = logging.getLogger(__name__)

DEFAULT_GRACE_SECONDS = 10.0


class Request(NamedTuple):
    pod: Pod | None
    """None to remove it."""
    raise_only: bool = False
    stop: bool = False


class Pruning(NamedTuple):
    prune: bool = False
    stop: bool = False
    allow_empty: bool = False
    grace_seconds: float = DEFAULT_GRACE_SECONDS

    def require_consent(self, pods: PodList) -> None:
        if self.prune and not pods.given and not self.allow_empty:
            cause = "pruning against an empty list would remove every pod's slice"
            raise InputError(
                error("prune-all", cause, "if that is meant, pass allow_empty=True (--allow-empty)")
            )


class PodTree:
    def __init__(self, host: Host, layout: Layout) -> None:
        require_sound(layout)
        require_pod_tree(layout)
        self._host = host
        self.layout = layout
        self._ledger = Ledger(layout.policy.kubepods)
        self._frame = [each.unit for each in frame(layout, Demand())]
        self._epoch = -1
        self._onlookers: list[set[str]] = []
        self.requests: Batcher[Request, PodSlice | None] = Batcher(self._serve)

    async def list_pods(self) -> list[PodSlice]:
        units = (unit for unit in (await self._list_all()).values() if unit.active)
        return sorted(self._ledger.read(units).values(), key=lambda pod: pod.unit)

    @contextlib.contextmanager
    def noting_requests(self) -> Iterator[set[str]]:
        """The UIDs ensured or removed meanwhile, for which a list fetched earlier is out of date."""
        touched: set[str] = set()
        self._onlookers.append(touched)
        try:
            yield touched
        finally:
            self._onlookers = [each for each in self._onlookers if each is not touched]

    async def sync(
        self,
        writer: Writer,
        given: PodList,
        pruning: Pruning,
        spare: Collection[str] = (),
    ) -> Report:
        """The caller holds the turn, and adds the writer's changes to the report."""
        ledger = Ledger(self._ledger.kubepods) if writer.dry_run else self._ledger
        if not writer.force and (pruning.prune or self._is_stale()):
            await self._refuse_beside_kubelet()
        units = await self._relearn(ledger, forget_writes=self._is_stale())

        # A pod whose manifest is bad may well be running, and must not be taken for gone.
        faults = errors_in(given.findings)
        present = {pod.uid for pod in given.pods}.union(fault.subject for fault in faults)
        considered = (pod for pod in ledger.slices.values() if pod.uid not in spare)
        orphans = [pod for pod in considered if pod.uid not in present]
        ledger.orphans = {pod.unit for pod in orphans}
        findings = [*given.findings, *review_pods(self.layout, given.pods)]
        leaving = orphans if pruning.prune else []
        if leaving and "" in present:
            cause = "nothing is pruned, because a manifest that cannot be read may be that of any pod"
            findings.append(warning("prune-skipped", cause, "correct or remove that manifest"))
            leaving = []

        pods = [pod for pod in given.pods if pod.uid not in spare]
        findings += self._unenforceable(pods)
        stopping = {pod.uid for pod in leaving if pruning.stop}
        if stopping and not writer.dry_run:
            await for_each(leaving, lambda pod: end_processes(self._host, pod.unit, pruning.grace_seconds))
        outcome = PodRound(writer, self.layout, ledger, units)
        await outcome.run(pods, leaving, stopping=stopping)
        findings += [
            *outcome.findings,
            *(each for failure in outcome.failures.values() for each in failure.findings),
        ]
        return Report(
            (), tuple(dict.fromkeys(findings)), tuple(pod for pod in orphans if pod.unit in ledger.slices)
        )

    async def evacuate(self, uid: str, grace_seconds: float) -> None:
        """End a pod's processes, outside any turn, so that other pods need not wait for it."""
        await self._refuse_beside_kubelet()
        units = await self._host.manager.units(self._ledger.units_for(uid))
        for name in self._ledger.read(units.values()):
            await end_processes(self._host, name, grace_seconds)

    async def _serve(self, requests: Mapping[str, Request]) -> dict[str, PodSlice | Exception | None]:
        ledger = self._ledger
        pods = [request.pod for request in requests.values() if request.pod]
        self._unenforceable(pods)
        async with self._host.turn.take():
            for touched in self._onlookers:
                touched.update(requests)
            theirs = [unit for uid in requests for unit in ledger.units_for(uid)]
            units = await self._look_up(theirs)
            found = (ledger.slices[unit] for unit in theirs if unit in ledger.slices)
            leaving = [pod for pod in found if not requests[pod.uid].pod]
            ledger.raising.difference_update(requests)
            ledger.raising.update(uid for uid, request in requests.items() if request.raise_only)
            with Writer(self._host, self.layout.capacity.hugepages) as writer:
                outcome = PodRound(writer, self.layout, ledger, units)
                await outcome.run(pods, leaving, stopping={uid for uid in requests if requests[uid].stop})
            ledger.raising.difference_update(outcome.failures)
        for finding in outcome.findings:
            log.log(logging.INFO if finding.severity == "info" else logging.WARNING, "%s", finding)
        made = {pod.uid: ledger.slices.get(ledger.unit_of(pod)) for pod in pods}
        return {uid: outcome.failures.get(uid) or made.get(uid) for uid in requests}

    async def _look_up(self, names: list[str]) -> dict[str, Unit]:
        """These pods' units and the frame. Asked each time: a set would half revive a lost slice."""
        ledger = self._ledger
        units = await self._host.manager.units_matching([*self._frame, *names])
        # Stopping any slice of the frame stops the pods in it.
        if self._is_stale() or not all(name in units and units[name].active for name in self._frame):
            await self._refuse_beside_kubelet()
            units = await self._relearn(ledger, forget_writes=True)
        ledger.learn({name: units.get(name) or Unit(name) for name in names}, complete=False)
        return units

    async def _relearn(self, ledger: Ledger, *, forget_writes: bool) -> dict[str, Unit]:
        if forget_writes:
            ledger.written.clear()
        units = await self._list_all()
        ledger.learn(units, complete=True)
        if ledger is self._ledger:
            self._epoch = self._host.turn.epoch
        return units

    def _is_stale(self) -> bool:
        return self._epoch != self._host.turn.epoch

    def _unenforceable(self, pods: list[Pod]) -> list[Finding]:
        """Judged on one pod with every kind of limit that these have, which is cheaper than on each."""
        kinds = {
            (pod.qos_class, bool(pod.cpu_limit_millis), bool(pod.memory_limit_bytes)): pod for pod in pods
        }
        findings = self._host.unenforceable(map(self.layout.pod_slice, kinds.values()))
        if errors_in(findings):
            raise RefusedError(*findings)
        return findings

    async def _list_all(self) -> dict[str, Unit]:
        return await self._host.manager.units_matching(
            [*self._frame, f"{self._ledger.kubepods.stem}-*.slice"]
        )

    async def _refuse_beside_kubelet(self) -> None:
        if pid := await self._host.kubelet_pid():
            cause = (
                f"a kubelet is running (pid {pid}); the pods' slices are its own, and it removes any others"
            )
            raise RefusedError(error("kubelet-owns", cause, "stop the kubelet"))
