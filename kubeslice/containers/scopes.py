"""Put a process into its container: the service that runs it, or a scope, which is made if need be."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from kubeslice.containers.limits import ContainerLimits, WantedContainer
from kubeslice.containers.runs import CLEARING_SECONDS, StillEndingError, in_the_way
from kubeslice.errors import ApplyError, RefusedError, UnitExistsError
from kubeslice.findings import error
from kubeslice.host.host import Host
from kubeslice.kernel import direct_writes
from kubeslice.model.descriptions import describe_container
from kubeslice.tasks import pauses

log = logging.getLogger(__name__)


async def place(host: Host, limits: ContainerLimits, wanted: WantedContainer, pid: int) -> None:
    with _oom_score(host, pid, wanted.values.oom_score_adj):
        if wanted.scope.is_service:
            await _join_service(host, wanted, pid)
        is_new = not wanted.scope.is_service and await _create_or_join(host, wanted, pid)
    limits.finish_start(wanted, [pid], is_new=is_new)


async def _join_service(host: Host, wanted: WantedContainer, pid: int) -> None:
    scope = wanted.scope
    try:
        await host.manager.attach(scope.unit, pid)
    except ApplyError as failure:
        cause = f"{wanted.pod.title}: no process can join container {scope.name}"
        if not await host.manager.processes(scope.unit):
            ended = error(
                "no-container", f"{cause}, because it has just ended", "start it again", scope.pod_uid
            )
            raise RefusedError(ended) from failure
        if not await host.manager.unit_property(scope.unit, "Delegate", "Service"):
            cause += ", because an older release of kubeslice started it"
            raise RefusedError(error("container-running", cause, "restart it", scope.pod_uid)) from failure
        raise


async def _create_or_join(host: Host, wanted: WantedContainer, pid: int) -> bool:
    """Returns whether the scope is new."""
    manager, scope, description = host.manager, wanted.scope, describe_container(wanted.pod_slice.unit)
    properties = wanted.properties(has_oom_policy=await manager.scopes_have_oom_policy())
    async for _ in pauses(CLEARING_SECONDS):
        with contextlib.suppress(UnitExistsError):
            await manager.create_scope(scope.unit, pid, {**properties, "Description": description})
            return True
        unit, pids = await manager.unit(scope.unit), await manager.processes(scope.unit)
        if unit.active and unit.description != description:
            raise in_the_way(host, scope, "and is not part of this pod")
        if pids and not unit.active:
            raise StillEndingError(scope)
        with contextlib.suppress(ApplyError):  # The scope may end at any moment.
            if pids:
                await manager.attach(scope.unit, pid)
                return False
            # systemd has yet to remove the scope of the container's last run.
            await manager.stop(scope.unit)
    raise in_the_way(host, scope)


@contextlib.contextmanager
def _oom_score(host: Host, pid: int, score: int) -> Iterator[None]:
    """Set the score, and restore the old score if the block fails."""
    try:
        earlier = direct_writes.exchange_oom_score(pid, score)
    except OSError as failure:
        cause = f"the OOM score of process {pid} cannot be set to {score}: {failure.strerror}"
        if host.is_system or not isinstance(failure, PermissionError):
            fix = "give a process that is running, and run as root with CAP_SYS_RESOURCE"
            raise RefusedError(error("not-enforced", cause, fix)) from failure
        log.info("%s", cause)
        earlier = None
    try:
        yield
    except BaseException:
        if earlier is not None:
            with contextlib.suppress(OSError):
                direct_writes.exchange_oom_score(pid, earlier)
        raise
