"""What a container is to run, and as whom. All of it is checked before anything is changed."""

from __future__ import annotations

import errno
import functools
import glob
import grp
import os
import pwd
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Union

from kubeslice.errors import InputError, RefusedError, bad_argument
from kubeslice.findings import error, quoted
from kubeslice.manifests.process import MAX_ID, is_id
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.containers import find_container
from kubeslice.model.names import parse_container_name
from kubeslice.model.pods import Pod

Text = Union[str, "os.PathLike[str]"]

PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
"""The names of variables that a shell and systemd pass on. Kubernetes also allows such as `log.level`."""
_LONGEST_WORD = 2**17 - 64  # The kernel takes 128 KiB for each argument or variable.
_MOST_INTERPRETERS = 5


class Command(NamedTuple):
    program: str
    """The absolute path of `argv[0]`."""
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None
    uid: int | None
    gid: int | None
    """None stands for that of the parent, as for `uid`."""

    def through_env(self) -> Command:
        """The same, run by way of `env`, for variables that the parent would drop, change or obey.

        Each variable travels inside one with a plain name, which `env -S` unpacks. So none is ever on a
        command line, where any user could read it.
        """
        carriers = {f"KUBESLICE_{index}": "=".join(item) for index, item in enumerate(self.env.items())}
        unpack = " ".join(["-i", "--", *(f"${{{name}}}" for name in carriers)])
        # `env` would take a path with "=" for one more variable.
        program = [tool("nice"), "-n0", "--", self.program] if "=" in self.program else [self.program]
        argv = [tool("env"), "-S", unpack, *program, *self.argv[1:]]
        return self._replace(program=argv[0], argv=argv, env=carriers)


def make_command(
    pod: Pod,
    name: str,
    argv: Sequence[Text],
    env: Mapping[str, str] | None,
    cwd: Text | None,
    user: str | int | None,
    group: str | int | None,
    *,
    parent_uid: int,
) -> Command:
    """`parent_uid` is the user that the program would run as if nothing named another."""
    settings = find_container(pod, name).process
    parse_container_name(name)
    if settings.faults:
        faults = (error("bad-value", f"{pod.title}: {cause}", fix, pod.uid) for cause, fix in settings.faults)
        raise InputError(*faults)
    words = _checked_words(argv)
    if env is not None and not isinstance(env, Mapping):
        raise bad_argument("env is not a mapping", "give a mapping of strings to strings")
    variables = {"PATH": os.environ.get("PATH", os.defpath), **settings.env, **(env or {})}
    _check_variables(variables)
    folder = None if cwd is None else _checked_folder(cwd, words[0])
    uid = settings.uid if user is None else _id_of("user", user)
    gid = settings.gid if group is None else _id_of("group", group)
    if settings.forbids_root and (parent_uid if uid is None else uid) == 0:
        cause = f"{pod.title}: container {name} would run as root, which its securityContext forbids"
        raise RefusedError(error("root-forbidden", cause, "set runAsUser, or pass another user", pod.uid))
    if gid is None and uid is not None:
        account = _account_of(uid)
        gid = account.pw_gid if account else uid
    return Command(_locate(words[0], folder, variables["PATH"]), words, variables, folder, uid, gid)


def _account_of(uid: int) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        return None


def cannot_start(program: str, reason: str) -> InputError:
    cause = f"{quoted(program)} cannot be started: {reason}"
    return InputError(error("cannot-start", cause, "check argv, cwd, the user and the PATH in env"))


def tool(name: str) -> str:
    """One of the system's own programs. The container's PATH has no say in which that is."""
    found = shutil.which(name, path="/usr/bin:/bin")
    if not found:
        cause = f"this container is started by way of {name}, which is not in /usr/bin or /bin"
        raise RefusedError(error("cannot-start", cause, "install coreutils and util-linux"))
    return found


def _checked_words(argv: Sequence[Text]) -> list[str]:
    is_list = isinstance(argv, (list, tuple))
    words = [os.fspath(word) if isinstance(word, os.PathLike) else word for word in argv] if is_list else []
    if not words or not all(isinstance(word, str) for word in words):
        raise wrong_argument("argv", argv, 'give a list of strings, such as ["sleep", "60"]')
    for index, word in enumerate(words):
        _check_text(f"argv[{index}]", word)
    return words


def _check_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise bad_argument(f"{quoted(name)} in env is no text", "give a mapping of strings to strings")
        if not name or "=" in name:
            # What follows the sign may be a secret.
            cause = f"the name of the variable {quoted(name.partition('=')[0])} is empty or holds '='"
            raise bad_argument(cause, "give the name and the value apart")
        _check_text(f"the variable {quoted(name)}", f"{name}={value}")


def _check_text(place: str, text: str) -> None:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        raise bad_argument(f"{place} cannot be encoded", "give valid text") from None
    if b"\0" in encoded:
        raise bad_argument(f"{place} holds a null byte", "leave that out")
    if len(encoded) > _LONGEST_WORD:
        raise bad_argument(f"{place} is longer than the kernel's 128 KiB", "pass it in a file")


def _checked_folder(cwd: Text, program: str) -> str:
    folder = os.fspath(cwd) if isinstance(cwd, os.PathLike) else cwd
    if not isinstance(folder, str):
        raise wrong_argument("cwd", cwd, "give the path of a folder")
    _check_text("cwd", folder)
    try:
        os.stat(os.path.join(folder, ""))
    except OSError as failure:
        raise cannot_start(program, f"{quoted(folder)}: {failure.strerror}") from None
    return os.path.realpath(folder)


def _id_of(kind: str, given: object) -> int:
    if isinstance(given, str) and re.fullmatch("[0-9]{1,10}", given):
        given = int(given)
    try:
        if isinstance(given, str):
            return pwd.getpwnam(given).pw_uid if kind == "user" else grp.getgrnam(given).gr_gid
    except (KeyError, ValueError):
        pass
    if not isinstance(given, int) or not is_id(given):
        raise wrong_argument(kind, given, f"give the name of a {kind} that exists, or an ID up to {MAX_ID}")
    return given


def _locate(program: str, cwd: str | None, search_path: str) -> str:
    for folder in [""] if "/" in program else search_path.split(":"):
        path = os.path.join(folder, program)
        path = path if path.startswith("/") else os.path.join(cwd or os.getcwd(), path)
        if _is_executable(path):
            if reason := _format_fault(path):
                raise cannot_start(program, reason)
            return path
    raise cannot_start(program, "there is no such program, or it is not executable")


def _is_executable(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _format_fault(path: str) -> str | None:
    """Why the kernel would not run this file. A shell and `env` would then run it as a script of `sh`."""
    for _ in range(_MOST_INTERPRETERS):
        head = _head_of(path)
        if head is None or _is_runnable_binary(head):
            return None
        script = re.match(rb"#![ \t]*([^ \t\n\0]+)", head)
        if not script:
            return f"{os.strerror(errno.ENOEXEC)}: it is no program for this machine, and has no #! line"
        path = os.fsdecode(script[1])
        if not _is_executable(path):
            return f"its interpreter {quoted(path)} is missing, or is not executable"
    return "its #! lines go round in a circle"


def _is_runnable_binary(head: bytes) -> bool:
    if not head.startswith(b"\x7fELF") or len(head) < 52 or head[4] not in (1, 2):
        return False
    # A 64-bit kernel may run 32-bit programs too, and QEMU those of other machines.
    return head[18:20] == _own_machine() or head[4] == 1 or bool(glob.glob("/proc/sys/fs/binfmt_misc/qemu-*"))


@functools.cache
def _own_machine() -> bytes:
    return (_head_of("/proc/self/exe") or b"")[18:20]


def _head_of(path: str) -> bytes | None:
    """None if it cannot be read, which does not keep it from being run."""
    try:
        with open(path, "rb", 0) as file:
            return file.read(256)
    except OSError:
        return None
