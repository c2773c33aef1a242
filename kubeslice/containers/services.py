"""Start a container as a transient service. systemd is then its parent, and keeps its exit status.

Any user can read a unit's properties over the bus. So the variables go to systemd in a file that only its
own user can read, and which is deleted once the program runs.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import subprocess
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from kubeslice.containers.command import PLAIN_NAME, Command, cannot_start, tool
from kubeslice.containers.ending import Terminator
from kubeslice.containers.exits import Exits
from kubeslice.containers.limits import ContainerLimits, Wanted
from kubeslice.containers.runs import CLEARING_SECONDS, Runs, StillEndingError, in_the_way
from kubeslice.errors import ApplyError, RefusedError, UnavailableError, UnitExistsError, bad_argument
from kubeslice.findings import error, quoted
from kubeslice.host.host import Host
from kubeslice.kernel.usage import read_processes
from kubeslice.model.descriptions import describe_service, is_container_in, read_command_digest
from kubeslice.model.observed import Unit
from kubeslice.tasks import pauses

# These are the variables that systemd would add, beside those of its own environment.
_ADDED_BY_SYSTEMD = (
    "HOME INVOCATION_ID JOURNAL_STREAM LOGNAME MANAGERPID MANAGERPIDFDID MEMORY_PRESSURE_WATCH "
    "MEMORY_PRESSURE_WRITE SHELL SYSTEMD_EXEC_PID USER"
)
# With these statuses, systemd's child says which step before the program failed.
_FAILED_STEPS = {
    200: "it cannot enter its folder",
    203: "the kernel refused to run it",
}
_FIRST_STATUS_OF_SYSTEMD = 200
# systemd takes only UTF-8, and in that none of Unicode's noncharacters.
_NOT_UNICODE = re.compile(
    "[\ud800-\udfff\ufdd0-\ufdef"
    + "".join(f"{chr(plane << 16 | 0xFFFE)}-{chr(plane << 16 | 0xFFFF)}" for plane in range(17))
    + "]"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# systemd reads the unit's file again at each reload, where these would be syntax, and a line may be 1 MiB.
_UNFIT_FOR_A_FOLDER = re.compile(r"[\x00-\x1f\x7f]|[\\ ]$")
_UNFIT_FOR_A_PROGRAM = re.compile(r"""[\x00-\x1f\x7f'"\\$;]|/\.\.?/""")
_MOST_ARGUMENT_BYTES = 200_000


def check_for_systemd(command: Command) -> None:
    """Refuse what could not reach the program unchanged."""
    texts = {f"argv[{index}]": word for index, word in enumerate(command.argv)}
    texts.update({f"the variable {quoted(name)}": name + value for name, value in command.env.items()})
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
        self._inherited: list[str] | None = None

    async def start(self, wanted: Wanted, command: Command) -> None:
        scope, host = wanted.scope, self._host
        digest = f"{zlib.crc32(json.dumps(command._replace(env={})).encode()):08x}"
        # A call whose answer was lost is sent again. The token then tells that this start made the unit.
        description = describe_service(wanted.pod_slice.unit, digest, os.urandom(8).hex())
        await self._check_control_characters(command)
        await _check_permission(command)
        to_run = _as_systemd_can_run(command)
        with _environment_file(host, scope.unit, to_run.env) as file:
            properties = await self._properties(wanted, to_run, file)
            async for _ in pauses(CLEARING_SECONDS):
                try:
                    await self._manager.create_service(scope.unit, {**properties, "Description": description})
                    break
                except UnitExistsError:
                    unit = await self._manager.unit(scope.unit)
                    if unit.description == description:
                        await self._check_doubtful_start(wanted, command)
                        break
                    if await self._runs_already(wanted, unit, digest):
                        return
                except ApplyError as failure:
                    if failure.findings[0].code != "job-failed":
                        raise
                    await self._check_doubtful_start(wanted, command)
                    break
            else:
                raise in_the_way(host, scope, scope.unit)
        try:
            pids = read_processes(host.cgroups, scope.path) or ()
            self._limits.finish_start(wanted, pids, is_new=True)
        except ApplyError:
            # A container must not run on without its limits.
            if run := await self._runs.current(scope):
                self._terminator.end_container(run, 0)
            raise

    async def _runs_already(self, wanted: Wanted, unit: Unit, digest: str) -> bool:
        """Deal with the unit that has the service's name. If it only keeps an exit, it is discarded."""
        scope, runs = wanted.scope, self._runs
        if unit.load_state == "not-found" and not unit.is_live:  # It has gone meanwhile.
            return False
        if not is_container_in(unit.description, wanted.pod_slice.unit):
            raise in_the_way(self._host, scope, scope.unit)
        if await runs.has_processes(scope.unit, scope.path):
            if unit.sub_state in ("start", "running"):
                if read_command_digest(unit.description) == digest:
                    return True
                cause = (
                    f"{wanted.pod.title}: container {scope.name} runs already, with another command or user"
                )
                raise RefusedError(error("container-running", cause, "kill it first", scope.pod_uid))
            if not unit.has_job and (run := await runs.current(scope)):
                self._terminator.end_container(run, 0)  # These have outlived the main process.
            raise StillEndingError(scope)
        if unit.sub_state in ("exited", "failed"):
            await self._exits.save_for_waiters(scope.pod_uid, scope.name)
            await self._discard(scope.unit, has_failed=unit.sub_state == "failed")
        return False

    async def _check_doubtful_start(self, wanted: Wanted, command: Command) -> None:
        """A start job can also fail if the program runs and fails at once. That is an ordinary exit."""
        scope = wanted.scope
        async for _ in pauses(self._host.bus.timeout):
            if not (unit := await self._manager.unit(scope.unit)).has_job:
                break
        if unit.active:
            return
        run = await self._runs.current(scope)
        ended = await self._exits.settled(run) if run else None
        if ended and (ended.exit_code or 0) < _FIRST_STATUS_OF_SYSTEMD:
            return
        if unit.sub_state == "failed" or ended:
            await self._discard(scope.unit, has_failed=True)
        if ended and ended.exit_code in _FAILED_STEPS:
            raise cannot_start(command.argv[0], _FAILED_STEPS[ended.exit_code])
        cause = f"systemd could not start {scope.unit}" + (f": status {ended.exit_code}" if ended else "")
        raise ApplyError(
            error("job-failed", cause, f"see `{self._host.target.journalctl(scope.unit)}`", scope.unit)
        )

    async def _discard(self, unit: str, *, has_failed: bool) -> None:
        with contextlib.suppress(ApplyError):  # Somebody else may have done so.
            await (self._manager.reset_failed(unit) if has_failed else self._manager.stop(unit))

    async def _check_control_characters(self, command: Command) -> None:
        """Before 248, systemd drops such a variable, and writes its value to the journal."""
        names = [name for name, value in command.env.items() if _CONTROL.search(name + value)]
        if names and not await self._manager.services_have("ExtensionImages"):  # That came with 248 too.
            cause = (
                f"the variable {quoted(names[0])} holds a control character, which this systemd does not pass"
            )
            raise bad_argument(cause, "encode it, or use spawn")

    async def _properties(self, wanted: Wanted, command: Command, file: str) -> dict[str, Any]:
        if self._inherited is None:
            own = (entry.partition("=")[0] for entry in await self._manager.own_property("Environment"))
            self._inherited = sorted({*_ADDED_BY_SYSTEMD.split(), *filter(PLAIN_NAME.fullmatch, own)})
        # OOMPolicy came with 243. Type=exec, whose job fails if the program cannot be run, came with 240.
        is_recent = await self._manager.services_have("OOMPolicy")
        return {
            **wanted.properties(has_oom_policy=is_recent),
            "Type": "exec" if is_recent else "simple",
            "ExecStart": [[command.program, [word.replace("$", "$$") for word in command.argv], False]],
            "EnvironmentFiles": [[file, False]],
            "UnsetEnvironment": [name for name in self._inherited if name not in command.env],
            "WorkingDirectory": command.cwd or "/",
            "OOMScoreAdjust": wanted.values.oom_score_adj,
            "RemainAfterExit": True,
            "KillMode": "mixed",  # As in a container, the other processes end with the main one.
            "IgnoreSIGPIPE": False,
            "StandardOutput": "journal",
            "StandardError": "journal",
            "SyslogIdentifier": wanted.scope.name,
        }


def _as_systemd_can_run(command: Command) -> Command:
    """systemd drops a variable such as `log.level`, and refuses some characters in a program's path."""
    if setpriv := _change_of_user(command):
        # `setpriv` runs as root, so the container's variables are unpacked only after it.
        inner = command.through_env()
        return inner._replace(program=setpriv[0], argv=[*setpriv, *inner.argv])
    if _UNFIT_FOR_A_PROGRAM.search(command.program) or not all(map(PLAIN_NAME.fullmatch, command.env)):
        return command.through_env()
    return command


def _change_of_user(command: Command) -> list[str]:
    """The words that run a program with the container's IDs and no other group. Empty if none are needed.

    systemd's own User= would add the groups of the host's account with that number, such as sudo or docker.
    """
    is_unprivileged_agent = command.uid == os.geteuid() and command.gid == os.getegid() != 0
    ids = {"--reuid": command.uid, "--regid": command.gid}
    options = [f"{option}={number}" for option, number in ids.items() if number is not None]
    return (
        [tool("setpriv"), *options, "--clear-groups", "--"] if options and not is_unprivileged_agent else []
    )


async def _check_permission(command: Command) -> None:
    """systemd sees only `setpriv` start, so it cannot tell whether the user may run the program."""
    if setpriv := _change_of_user(command):
        test = [*setpriv, tool("test"), "-x", command.program]
        if (await asyncio.to_thread(subprocess.run, test, capture_output=True, env={})).returncode == 1:
            raise cannot_start(command.argv[0], "its user may not run it")


@contextlib.contextmanager
def _environment_file(host: Host, unit: str, env: Mapping[str, str]) -> Iterator[str]:
    """Gives the path under which systemd finds the file."""
    path = f"{host.state_dir}/{unit}.env"
    quoted_values = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in env.items()}
    try:
        try:
            with contextlib.suppress(FileNotFoundError):  # An agent may have been killed at this step.
                os.unlink(path)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write("".join(f'{name}="{value}"\n' for name, value in quoted_values.items()).encode())
        except OSError as failure:
            cause = f"cannot write {path}: {failure.strerror}"
            raise UnavailableError(
                error("no-permission", cause, "make room there, and run as root")
            ) from failure
        yield path.removeprefix(host.machine.root)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
