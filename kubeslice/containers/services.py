"""Start a container as a transient service. systemd is then its parent, and keeps its exit status.

systemd unloads a transient service when it ends, unless an active unit refers to it. So each service gets a
timer that never fires. The exit then outlasts `systemctl stop` and `systemctl reset-failed`.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import zlib
from typing import Any

from kubeslice.containers.command import MOST_OPEN_FILES, PLAIN_NAME, ContainerCommand
from kubeslice.containers.ending import Terminator
from kubeslice.containers.exits import FINAL_STATES, Exits
from kubeslice.containers.limits import ContainerLimits, WantedContainer
from kubeslice.containers.runs import CLEARING_SECONDS, Runs, StillEndingError, in_the_way
from kubeslice.errors import ApplyError, DeadlineError, RefusedError, UnitExistsError, bad_argument
from kubeslice.findings import error, quoted
from kubeslice.host.environment_files import environment_file, keyed_digest
from kubeslice.host.host import Host
from kubeslice.kernel.usage import read_processes
from kubeslice.model.containers import ContainerScope
from kubeslice.model.descriptions import (
    Digests,
    describe_service,
    describe_timer,
    is_container_in,
    read_digests,
    timer_of,
)
from kubeslice.model.limits import INFINITY
from kubeslice.model.observed import Unit
from kubeslice.tasks import pauses

# systemd would add these variables, and would also pass on its manager's environment.
_ADDED_BY_SYSTEMD = (
    "HOME INVOCATION_ID JOURNAL_STREAM LOGNAME MANAGERPID MANAGERPIDFDID MEMORY_PRESSURE_WATCH "
    "MEMORY_PRESSURE_WRITE SHELL SYSTEMD_EXEC_PID USER"
)
# systemd takes only UTF-8, without Unicode's noncharacters.
_NOT_UNICODE = re.compile(
    "[\ud800-\udfff\ufdd0-\ufdef"
    + "".join(f"{chr(plane << 16 | 0xFFFE)}-{chr(plane << 16 | 0xFFFF)}" for plane in range(17))
    + "]"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# systemd reads the unit's file again at each reload, where these characters would be syntax.
_UNFIT_FOR_A_FOLDER = re.compile(r"[\x00-\x1f\x7f]|[\\ ]$")
_UNFIT_FOR_A_PROGRAM = re.compile(r"""[\x00-\x1f\x7f'"\\$;]|/\.\.?/""")
_MOST_ARGUMENT_BYTES = 200_000  # Escaped, the arguments must fit in a unit file's line of 1 MiB.


def check_for_systemd(command: ContainerCommand) -> None:
    """Refuse what could not reach the program unchanged."""
    texts = {f"argv[{index}]": word for index, word in enumerate(command.argv)}
    texts.update(
        {f"the variable {quoted(name)}": name + value for name, value in command.environment.items()}
    )
    for place, text in {**texts, "the program's path": command.program, "cwd": command.cwd or ""}.items():
        if not text.isascii() and _NOT_UNICODE.search(text):
            raise bad_argument(
                f"{place} is not valid Unicode, which systemd demands", "encode it, or use spawn"
            )
    if sum(len(word.encode()) + 1 for word in command.argv) > _MOST_ARGUMENT_BYTES:
        raise bad_argument(f"argv is over {_MOST_ARGUMENT_BYTES:,} bytes", "pass it in a file, or use spawn")
    if _UNFIT_FOR_A_FOLDER.search(command.cwd or ""):
        cause = f"cwd is {quoted(command.cwd)}, which systemd cannot store"
        raise bad_argument(cause, "give a folder with no control character, and no space or \\ at its end")


class Services:
    def __init__(
        self, host: Host, runs: Runs, terminator: Terminator, exits: Exits, limits: ContainerLimits
    ) -> None:
        self._host = host
        self._manager = host.manager
        self._runs = runs
        self._terminator = terminator
        self._exits = exits
        self._limits = limits
        self._defaults: tuple[list[str], int] | None = None

    async def start(self, wanted: WantedContainer, command: ContainerCommand) -> str:
        """Returns the run's ID. Once systemd has forked, this succeeds however soon the program exits."""
        scope, host, digests = wanted.scope, self._host, self._digests(command)
        # A call whose answer was lost is sent again. The token then shows that this start made the unit.
        description = describe_service(wanted.pod_slice.unit, digests, os.urandom(8).hex())
        await self._check_control_characters(command)
        await command.check_privileges()
        to_run = command if _can_run_directly(command) else command.wrapped()
        with environment_file(host.state_dir, scope.unit, to_run.environment) as file:
            properties = await self._properties(wanted, to_run, str(file).removeprefix(host.machine.root))
            is_new = await self._create(wanted, {**properties, "Description": description}, digests)
        run = await self._runs.current(scope)
        if not run or not run.invocation:
            cause = f"{scope.unit} was removed by another program as it started, and may have run"
            raise ApplyError(
                error("job-failed", cause, f"see `{host.target.journalctl(scope.unit)}`", scope.unit)
            )
        try:
            if is_new:
                self._limits.finish_start(wanted, read_processes(host.cgroups, scope.path) or (), is_new=True)
        except ApplyError:
            self._terminator.end_container(run, 0)  # A container must not run on without its limits.
            raise
        return run.invocation

    def _digests(self, command: ContainerCommand) -> Digests:
        """The agent's PATH is left out, since a restarted agent may have another."""
        identity = json.dumps([command.program, command.argv, {}, command.cwd, command.uid, command.gid])
        settings = json.dumps([sorted(command.env.items()), command.setpriv_options])
        return Digests(f"{zlib.crc32(identity.encode()):08x}", keyed_digest(self._host.state_dir, settings))

    async def _create(self, wanted: WantedContainer, properties: dict[str, Any], digests: Digests) -> bool:
        """Returns False if the container already runs this command."""
        scope, pod_unit = wanted.scope, wanted.pod_slice.unit
        timer = {
            "Description": describe_timer(scope.unit),
            "TimersMonotonic": [["OnActiveSec", INFINITY]],
            "PartOf": [pod_unit],
            "After": [pod_unit],
        }
        async for _ in pauses(CLEARING_SECONDS):
            try:
                await self._manager.create_service(scope.unit, properties, {timer_of(scope.unit): timer})
                return True
            except UnitExistsError:
                # The timer's run is read first, so it cannot belong to a service that is newer than `unit`.
                timer_run = await self._manager.invocation(timer_of(scope.unit))
                unit = await self._manager.unit(scope.unit)
                if unit.description != properties["Description"]:
                    if await self._runs_already(wanted, unit, timer_run, digests):
                        return False
                    continue
            except ApplyError as failure:
                if failure.findings[0].code != "job-failed":
                    raise
            await self._check_that_it_forked(scope)
            return True
        raise in_the_way(self._host, scope)

    async def _runs_already(
        self, wanted: WantedContainer, unit: Unit, timer_run: str, digests: Digests
    ) -> bool:
        """Examine the unit that has the service's name. If it only keeps an exit, discard it."""
        scope = wanted.scope
        if unit.load_state == "not-found" and not unit.is_live:  # It has been unloaded meanwhile.
            return False
        if not is_container_in(unit.description, wanted.pod_slice.unit):
            raise in_the_way(self._host, scope, "and is not part of this pod")
        if await self._runs.has_processes(scope.unit, scope.path):
            if unit.sub_state in ("start", "running"):
                _refuse_other_command(wanted, read_digests(unit.description), digests)
                return True
            run = await self._runs.current(scope)
            if await self._manager.unit(scope.unit) != unit:
                return False  # Another agent may have just started these processes, so look again.
            if run and not unit.has_job:
                self._terminator.end_container(run, 0)  # These processes have outlived the main one.
            raise StillEndingError(scope)
        if unit.sub_state in FINAL_STATES and not unit.has_job:
            await self._discard(scope, unit, timer_run)
        return False

    async def _check_that_it_forked(self, scope: ContainerScope) -> None:
        """The start job has failed, or its result was lost. The program may have run all the same."""
        async for _ in pauses(self._host.bus.timeout):
            if not (unit := await self._manager.unit(scope.unit)).has_job:
                break
        is_removed = unit.load_state == "not-found"  # The caller reports that.
        if is_removed or await self._manager.unit_property(scope.unit, "ExecMainPID", "Service"):
            return
        journal = f"see `{self._host.target.journalctl(scope.unit)}`"
        if unit.has_job:
            cause = f"systemd has not started {scope.unit} yet, and may still do so"
            raise DeadlineError(error("deadline", cause, journal, scope.unit))
        await self._discard(scope, unit, await self._manager.invocation(timer_of(scope.unit)))
        raise ApplyError(error("job-failed", f"systemd could not start {scope.unit}", journal, scope.unit))

    async def _discard(self, scope: ContainerScope, unit: Unit, timer_run: str) -> None:
        """Let systemd unload a service that has ended. Another agent may be doing so too, or starting it."""
        run = await self._runs.current(scope)
        if run and run.invocation:
            with contextlib.suppress(ApplyError):
                if await self._manager.unit_property(run.invocation, "Description") != unit.description:
                    return
                await self._exits.save(run)
                if unit.sub_state == "failed":
                    await self._manager.reset_failed(scope.unit)
                elif unit.is_live:
                    await self._manager.stop_invocation(run.invocation)
        if timer_run:
            with contextlib.suppress(ApplyError):
                await self._manager.stop_invocation(timer_run)

    async def _check_control_characters(self, command: ContainerCommand) -> None:
        """Before 248, systemd drops such a variable, and writes its value to the journal."""
        names = [name for name, value in command.env.items() if _CONTROL.search(name + value)]
        if names and not await self._manager.services_have("ExtensionImages"):  # This property marks 248.
            cause = (
                f"the variable {quoted(names[0])} holds a control character, which this systemd does not pass"
            )
            raise bad_argument(cause, "encode it, or use spawn")

    async def _properties(
        self, wanted: WantedContainer, command: ContainerCommand, file: str
    ) -> dict[str, Any]:
        inherited, open_files = self._defaults = self._defaults or await self._read_defaults()
        # OOMPolicy came with 243. Type=exec, whose job ends only once the program runs, came with 240.
        is_recent = await self._manager.services_have("OOMPolicy")
        return {
            **wanted.properties(has_oom_policy=is_recent),
            "Type": "exec" if is_recent else "simple",
            # With True, no exit counts as a failure. A failed unit would make the machine "degraded".
            "ExecStart": [[command.program, [word.replace("$", "$$") for word in command.argv], True]],
            # An OOM kill is still a failure. Waiting for a restart that never comes avoids the failed state.
            "Restart": "on-failure",
            "RestartUSec": INFINITY,
            "EnvironmentFiles": [[file, False]],
            "UnsetEnvironment": [name for name in inherited if name not in command.environment],
            "WorkingDirectory": command.cwd or "/",
            "OOMScoreAdjust": wanted.values.oom_score_adj,
            "LimitNOFILE": open_files,
            "KillMode": "mixed",  # As in a container, the other processes end with the main one.
            "IgnoreSIGPIPE": False,
            "StandardOutput": "journal",
            "StandardError": "journal",
            "SyslogIdentifier": wanted.scope.name,
        }

    async def _read_defaults(self) -> tuple[list[str], int]:
        """The variables that systemd would give a service, and the limit of open files for a container."""
        names = (entry.partition("=")[0] for entry in await self._manager.manager_property("Environment"))
        inherited = sorted({*_ADDED_BY_SYSTEMD.split(), *filter(PLAIN_NAME.fullmatch, names)})
        return inherited, min(await self._manager.manager_property("DefaultLimitNOFILE"), MOST_OPEN_FILES)


def _can_run_directly(command: ContainerCommand) -> bool:
    """systemd drops a variable such as `log.level`, and refuses some characters in a program's path."""
    has_plain_names = all(map(PLAIN_NAME.fullmatch, command.env))
    return (
        has_plain_names and not command.setpriv_options and not _UNFIT_FOR_A_PROGRAM.search(command.program)
    )


def _refuse_other_command(wanted: WantedContainer, running: Digests, asked: Digests) -> None:
    if running.command != asked.command:
        difference = "another command, folder or user"
    elif running.settings not in (None, asked.settings):
        difference = "other variables or privileges"
    else:
        return
    cause = f"{wanted.pod.title}: container {wanted.scope.name} is already running with {difference}"
    raise RefusedError(error("container-running", cause, "kill it first", wanted.scope.pod_uid))
