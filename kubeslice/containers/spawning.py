"""Start a process that waits, before its program's first instruction, until it has been placed.

Memory that a process has touched, and children that it has forked, stay behind when it is moved to another
cgroup. So a shell waits for a line on its input first, and then replaces itself with the program. If the
agent dies in between, the shell reads the end of its input instead, and the program never runs.

The shell renames itself, and `exec` replaces that name. So a process that exits under the shell's name has
never run the program.
"""

from __future__ import annotations

import _thread
import asyncio
import contextlib
import errno
import os
import re
import resource
import signal
import subprocess
from asyncio.base_subprocess import BaseSubprocessTransport
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process, SubprocessStreamProtocol
from collections.abc import AsyncIterator, Callable
from typing import IO, Any, NamedTuple, Union

from kubeslice.containers.command import MOST_OPEN_FILES, PLAIN_NAME, ContainerCommand
from kubeslice.containers.programs import cannot_start
from kubeslice.errors import KubesliceError, RefusedError
from kubeslice.findings import error
from kubeslice.kernel.files import read
from kubeslice.model.arguments import wrong_argument

Output = Union[int, IO[Any], None]
OnExit = Callable[[int, int], None]

_WAITING = "kubeslice-held"
_WAIT_THEN_RUN = f'printf {_WAITING} >/proc/self/comm; read -r _ && unset _ PWD OLDPWD SHLVL && exec "$@"'
# dash or bash would change or obey these variables, and the loader would run code outside the cgroup.
_NOT_FOR_THE_SHELL = re.compile(
    r"_|IFS|ENV|OPT(IND|ERR|ARG)|(OLD)?PWD|SHLVL|PS[0-4]|PPID|LINENO|E?UID|S?RANDOM|SECONDS|GROUPS|TMOUT"
    r"|SHELLOPTS|POSIXLY_CORRECT|HISTCMD|DIRSTACK|FUNCNAME|PIPESTATUS|COMP_WORDBREAKS|(BASH|EPOCH|LD_).*"
)
_STREAM_LIMIT = 2**16  # This is asyncio's default.
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
# A program on a slow disk may take long to load. After this time it is taken to have started.
_MOST_LOADING_SECONDS = 10.0


class Streams(NamedTuple):
    stdin: int
    stdout: Output
    stderr: Output

    @classmethod
    def checked(cls, stdin: int, stdout: Output, stderr: Output) -> Streams:
        if stdin not in (DEVNULL, PIPE):
            raise wrong_argument("stdin", stdin, "give asyncio.subprocess.DEVNULL or PIPE")
        for name, stream in (("stdout", stdout), ("stderr", None if stderr == STDOUT else stderr)):
            try:
                if stream is not None and stream not in (DEVNULL, PIPE):
                    os.fstat(stream if isinstance(stream, int) else stream.fileno())
            except (OSError, ValueError, TypeError, AttributeError, OverflowError):
                raise wrong_argument(name, stream, "give PIPE, DEVNULL, an open file or None") from None
        return cls(stdin, stdout, stderr)


class _Transport(BaseSubprocessTransport):
    """asyncio's transport would kill the process when the loop closes, and hold a descriptor for it."""

    last_name: str | None = None
    """The name that the process had when it ended."""

    def _start(self, args: Any, shell: bool, **options: Any) -> None:  # type: ignore[override]
        self._popen = self._proc = subprocess.Popen(args, **options)

    def watch(self, on_exit: OnExit) -> None:
        loop, pid = asyncio.get_running_loop(), self._popen.pid

        def reap() -> None:
            self.last_name = _name_of(pid)
            status = self._popen.wait()
            self._process_exited(status)
            on_exit(pid, status)

        def wait_for_exit() -> None:
            with contextlib.suppress(ChildProcessError):  # The agent may reap all of its children itself.
                os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            with contextlib.suppress(RuntimeError):  # The loop may have been closed.
                loop.call_soon_threadsafe(reap)

        # `threading` would block the event loop until the new thread runs.
        _thread.start_new_thread(wait_for_exit, ())

    def close(self) -> None:
        popen, self._proc = self._proc, None  # The base class would kill it.
        super().close()
        self._proc = popen


@contextlib.asynccontextmanager
async def held_process(
    command: ContainerCommand, streams: Streams, on_exit: OnExit
) -> AsyncIterator[Process]:
    """The program runs once the block ends without an error. `on_exit` gets the PID and the status."""
    await command.check_privileges()
    is_plain = not command.setpriv_options and all(
        PLAIN_NAME.fullmatch(name) and not _NOT_FOR_THE_SHELL.fullmatch(name) for name in command.env
    )
    to_run = command if is_plain else command.wrapped()
    loop = asyncio.get_running_loop()
    protocol, connected = SubprocessStreamProtocol(_STREAM_LIMIT, loop), loop.create_future()
    with contextlib.ExitStack() as pipe:
        try:
            gate, release = (PIPE, None) if streams.stdin == PIPE else os.pipe()
            for descriptor in () if release is None else (gate, release):
                pipe.callback(os.close, descriptor)
            transport = _fork(to_run, streams._replace(stdin=gate), protocol, connected)
        except OSError as failure:
            raise _failed(command, failure) from failure
        pid = transport.get_pid() or 0
        try:
            try:
                transport.watch(on_exit)
            except RuntimeError as failure:
                raise _failed(command, OSError(errno.EAGAIN, str(failure))) from failure
            _raise_open_file_limit(pid)
            await connected
            process = Process(transport, protocol, loop)
            yield process
            if release is not None:
                os.write(release, b"\n")
            elif process.stdin:
                process.stdin.write(b"\n")
            # If the program is itself named like a helper, that name cannot show a failed start.
            helpers = set() if is_plain else {"setpriv", "env", "nice"} - {os.path.basename(command.program)}
            await _until_running(transport, command, {_WAITING, *helpers})
        except BaseException:
            if transport.get_returncode() is None:
                os.kill(pid, signal.SIGKILL)
            connected.add_done_callback(lambda _: transport.close())
            raise


def _fork(
    command: ContainerCommand,
    streams: Streams,
    protocol: SubprocessStreamProtocol,
    connected: asyncio.Future[None],
) -> _Transport:
    script = _WAIT_THEN_RUN if streams.stdin == PIPE else f"{_WAIT_THEN_RUN} </dev/null"
    # The shell finds the same program again, unless it would take the name for an option.
    program = command.program if command.argv[0].startswith("-") else command.argv[0]
    drops_groups = os.geteuid() == 0 and bool(os.getgroups())  # Only root may drop its groups.
    return _Transport(
        asyncio.get_running_loop(),
        protocol,
        ["/bin/sh", "-c", script, "kubeslice", program, *command.argv[1:]],
        False,
        *streams,
        0,
        connected,
        env=command.environment,
        cwd=command.cwd,
        extra_groups=[] if drops_groups else None,
        start_new_session=True,  # A Ctrl-C for the agent must not reach its containers.
    )


def _raise_open_file_limit(pid: int) -> None:
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], MOST_OPEN_FILES)
    with contextlib.suppress(ProcessLookupError):  # Placing the process then reports that it has gone.
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (most, most))


async def _until_running(transport: _Transport, command: ContainerCommand, helpers: set[str]) -> None:
    waited, pid = 0.0, transport.get_pid() or 0
    while transport.get_returncode() is None and waited < _MOST_LOADING_SECONDS:
        pause = max(0.001, waited / 4)
        await asyncio.sleep(pause)
        waited += pause
        if transport.get_returncode() is None and _name_of(pid) not in helpers:
            return
    status = transport.get_returncode()
    if transport.last_name in helpers and status is not None and status > 0:
        reason = "it, or its loader, was not found" if status == 127 else "the kernel refused to run it"
        raise cannot_start(command.argv[0], reason)


def _name_of(pid: int) -> str | None:
    try:
        return read(f"/proc/{pid}/comm")
    except OSError:  # The agent may be out of descriptors, and must still reap its children.
        return None


def _failed(command: ContainerCommand, failure: OSError) -> KubesliceError:
    if failure.errno not in _EXHAUSTED:
        return cannot_start(command.argv[0], str(failure))
    cause = f"no further process can be started: {failure.strerror}"
    fix = "try again when others have ended, or raise the agent's LimitNOFILE and TasksMax"
    return RefusedError(error("cannot-start", cause, fix))
