"""Start a process that waits, before its program's first instruction, until it has been placed.

Memory that a process has touched, and children that it has forked, stay behind when it is moved to another
cgroup. So a shell waits for a line on its input first, and then replaces itself with the program. If the
agent dies in between, the shell reads the end of its input instead, and the program never runs.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import shutil
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import IO, Any, NamedTuple, Union

from kubeslice.errors import InputError
from kubeslice.findings import error, quoted
from kubeslice.model.arguments import wrong_argument

Output = Union[int, IO[Any], None]
Word = Union[str, "os.PathLike[str]"]

_WAIT_THEN_RUN = 'read -r _ && exec "$@"'
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_STREAM_LIMIT = 2**16  # This is asyncio's own default.


class Command(NamedTuple):
    argv: Sequence[Word]
    env: Mapping[str, str] | None
    cwd: Word | None
    stdin: int
    stdout: Output
    stderr: Output


class _LastingProcess(Process):
    """A process that outlives the agent. asyncio would kill it when its event loop is cleaned up."""

    def __init__(self, transport: asyncio.SubprocessTransport, protocol: SubprocessStreamProtocol) -> None:
        super().__init__(transport, protocol, asyncio.get_running_loop())
        if popen := transport.get_extra_info("subprocess"):
            popen.kill = lambda: None

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class _Protocol(SubprocessStreamProtocol):
    def __init__(self) -> None:
        super().__init__(_STREAM_LIMIT, asyncio.get_running_loop())
        self.on_exit: Callable[[], None] = lambda: None

    def process_exited(self) -> None:
        super().process_exited()
        self.on_exit()


@contextlib.asynccontextmanager
async def held_process(
    command: Command, on_exit: Callable[[int, int | None], None]
) -> AsyncIterator[Process]:
    """The process runs its program once the block has ended well. `on_exit` gets its PID and status."""
    words = _shell_command(command)
    reader, writer = os.pipe()
    with open(reader, "rb", 0) as gate, open(writer, "wb", 0) as release:  # noqa: ASYNC230
        try:
            transport, protocol = await asyncio.get_running_loop().subprocess_exec(
                _Protocol,
                *words,
                stdin=PIPE if command.stdin == PIPE else gate,
                stdout=command.stdout,
                stderr=command.stderr,
                env=command.env,
                cwd=command.cwd,
                start_new_session=True,  # A Ctrl-C for the agent must not reach its containers.
            )
        except (OSError, ValueError, TypeError, AttributeError) as failure:
            raise _cannot_start(command, str(failure)) from failure
        process = _LastingProcess(transport, protocol)
        protocol.on_exit = lambda: on_exit(process.pid, process.returncode)
        try:
            yield process
        except BaseException:
            # `process.kill()` could reap the process, and asyncio would then warn that it has gone.
            with contextlib.suppress(ProcessLookupError):
                if process.returncode is None:
                    os.kill(process.pid, signal.SIGKILL)
            raise
        (process.stdin or release).write(b"\n")


def _shell_command(command: Command) -> list[str]:
    argv, env = command.argv, os.environ if command.env is None else command.env
    if not (
        isinstance(argv, (list, tuple))
        and argv
        and all(isinstance(word, (str, os.PathLike)) for word in argv)
    ):
        raise wrong_argument("argv", argv, 'give a list of strings, such as ["sleep", "60"]')
    if env is not os.environ and not _is_environment(env):
        raise wrong_argument("env", env, "give a mapping of strings to strings")
    if command.stdin not in (DEVNULL, PIPE):
        raise wrong_argument("stdin", command.stdin, "give asyncio.subprocess.DEVNULL or PIPE")
    if not isinstance(command.cwd, (str, os.PathLike, type(None))):
        raise wrong_argument("cwd", command.cwd, "give the path of a folder")
    program, *arguments = map(os.fspath, argv)
    located = os.path.join(command.cwd or "", program) if "/" in program else program
    if "\0" in located or not shutil.which(located, path=env.get("PATH", os.defpath)):
        raise _cannot_start(command, "there is no such program, or it is not executable")
    # dash drops variables with names such as `log.level`, which Kubernetes allows, so `env` sets them again.
    dropped = [f"{name}={env[name]}" for name in env if not _SHELL_NAME.fullmatch(name)]
    restoring = ["/usr/bin/env", "--", *dropped] if dropped else []
    script = _WAIT_THEN_RUN if command.stdin == PIPE else f"{_WAIT_THEN_RUN} </dev/null"
    return ["/bin/sh", "-c", script, "kubeslice", *restoring, program, *arguments]


def _is_environment(env: object) -> bool:
    return isinstance(env, Mapping) and all(isinstance(part, str) for item in env.items() for part in item)


def _cannot_start(command: Command, reason: str) -> InputError:
    cause = f"{quoted(os.fspath(command.argv[0]))} cannot be started: {reason}"
    return InputError(error("cannot-start", cause, "check argv, cwd and the PATH in env"))
