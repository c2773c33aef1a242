"""What a container is to run, and as whom."""

from __future__ import annotations

import asyncio
import grp
import os
import pwd
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Union

from kubeslice.containers.programs import cannot_start, locate, tool
from kubeslice.errors import InputError, RefusedError, bad_argument
from kubeslice.findings import error, quoted
from kubeslice.manifests.process import MAX_ID, is_id
from kubeslice.model.arguments import wrong_argument
from kubeslice.model.containers import find_container
from kubeslice.model.names import parse_container_name
from kubeslice.model.pods import Pod, ProcessSettings

Text = Union[str, "os.PathLike[str]"]

PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
"""The names of variables that a shell and systemd pass on. Kubernetes also allows names like `log.level`."""
MOST_OPEN_FILES = 2**20
"""A container gets its parent's hard limit, up to this. Some programs loop over all possible descriptors."""
_LONGEST_WORD = 2**17 - 64  # The kernel takes 128 KiB for each argument or variable.


class ContainerCommand(NamedTuple):
    program: str
    """The absolute path of `argv[0]`."""
    argv: Sequence[str]
    env: Mapping[str, str]
    """The variables from the manifest and the caller."""
    cwd: str | None
    uid: int | None
    gid: int | None
    """A `uid` or `gid` of None keeps the ID of the parent, which is systemd or the agent."""
    setpriv_options: Sequence[str]
    """Options that set the process's IDs and drop its privileges. Empty if it may run like its parent."""

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": os.environ.get("PATH", os.defpath), **self.env}

    def wrapped(self) -> ContainerCommand:
        """The same command, run by way of `setpriv` and `env`, so that no parent sees its variables.

        A parent may drop or change a variable, and `setpriv` would obey one such as LD_PRELOAD as root. So
        each travels inside a variable with a plain name, which `env -S` unpacks last. No value is ever on a
        command line, where any user could read it.
        """
        variables = self.environment
        carriers = {f"KUBESLICE_{index}": "=".join(item) for index, item in enumerate(variables.items())}
        unpack = " ".join(["-i", "--", *(f"${{{name}}}" for name in carriers)])
        # Given a bare name, `env` finds the same program on PATH, and argv[0] stays as the caller wrote it.
        folders = variables["PATH"].split(":")
        is_on_path = "/" not in self.argv[0] and all(folder.startswith("/") for folder in folders)
        name = self.argv[0] if is_on_path else self.program
        # `env` would take a name with "=" for one more variable.
        program = [tool("nice"), "-n0", "--", name] if "=" in name else [name]
        argv = [*self._setpriv(), tool("env"), "-S", unpack, *program, *self.argv[1:]]
        return self._replace(program=argv[0], argv=argv, env=carriers)

    async def check_privileges(self) -> None:
        """Try `setpriv` first. Its failure in the real start would look like an exit of the program."""
        if not self.setpriv_options:
            return
        test = [*self._setpriv(), tool("test"), "-x", self.program]
        tried = await asyncio.to_thread(subprocess.run, test, capture_output=True, env={})
        if reason := tried.stderr.decode(errors="replace").strip():
            cause = f"{quoted(self.argv[0])} cannot get its user, groups and capabilities: {reason}"
            fix = "check the securityContext, and run the agent as root"
            raise RefusedError(error("not-enforced", cause, fix))
        if tried.returncode:
            raise cannot_start(self.argv[0], "its user may not run it")

    def _setpriv(self) -> list[str]:
        return [tool("setpriv"), *self.setpriv_options, "--"] if self.setpriv_options else []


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
) -> ContainerCommand:
    """Check the arguments and the manifest. `parent_uid` is the user of the process that will fork."""
    settings = _checked_settings(pod, name)
    words = _checked_words(argv)
    if env is not None and not isinstance(env, Mapping):
        raise bad_argument("env is not a mapping", "give a mapping of strings to strings")
    variables = {**settings.env, **(env or {})}
    _check_variables(variables)
    _check_total_size([*words, *variables, *variables.values()])
    cwd = settings.cwd if cwd is None else cwd
    folder = None if cwd is None else _checked_folder(cwd, words[0])
    uid = settings.uid if user is None else _id_of("user", user)
    gid = settings.gid if group is None else _id_of("group", group)
    if settings.forbids_root and (parent_uid if uid is None else uid) == 0:
        cause = f"{pod.title}: container {name} would run as root, which its securityContext forbids"
        raise RefusedError(error("root-forbidden", cause, "set runAsUser, or pass another user", pod.uid))
    if gid is None and uid is not None:
        account = _account_of(uid)
        gid = account.pw_gid if account else uid
    command = ContainerCommand(
        "", words, variables, folder, uid, gid, _setpriv_options(settings, uid, gid, parent_uid)
    )
    return command._replace(program=locate(words[0], folder, command.environment["PATH"]))


def _checked_settings(pod: Pod, name: str) -> ProcessSettings:
    settings = find_container(pod, name).process
    parse_container_name(name)
    if settings.faults:
        faults = (error("bad-value", f"{pod.title}: {cause}", fix, pod.uid) for cause, fix in settings.faults)
        raise InputError(*faults)
    if settings.unsupported:
        causes = (f"{pod.title}: only a runtime can enforce {field}" for field in settings.unsupported)
        fix = "give the pod to a container runtime, or remove the field to run without that isolation"
        raise RefusedError(*(error("not-enforced", cause, fix, pod.uid) for cause in causes))
    return settings


def _setpriv_options(
    settings: ProcessSettings, uid: int | None, gid: int | None, parent_uid: int
) -> list[str]:
    """systemd's User= is not used, because it adds the groups of the host's account, such as sudo."""
    ids = {"--reuid": uid, "--regid": gid}
    options = [f"{option}={number}" for option, number in ids.items() if number is not None]
    if parent_uid != 0 and uid in (None, parent_uid) and gid in (None, os.getegid()):
        options = []  # A parent that is not root has these IDs already, and may not clear its groups.
    if settings.groups:
        options.append(f"--groups={','.join(map(str, settings.groups))}")
    elif options:
        options.append("--clear-groups")
    if settings.no_new_privileges:
        options.append("--no-new-privs")
    if dropped := settings.dropped_capabilities:
        # As in containerd, dropping ALL comes first, and dropping one capability wins over adding it.
        kept = settings.added_capabilities - dropped - {"all"}
        changes = ["-all"] if "all" in dropped else []
        changes += [
            *(f"+{name}" for name in sorted(kept)),
            *(f"-{name}" for name in sorted(dropped - {"all"})),
        ]
        options += ["--inh-caps=-all", f"--bounding-set={','.join(changes)}"]
    return options


def _account_of(uid: int) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        return None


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
            raise bad_argument(
                f"{quoted(name)} in env, or its value, is not a string",
                "give a mapping of strings to strings",
            )
        if not name or "=" in name:
            # What follows the equals sign may be a secret.
            cause = f"the name of the variable {quoted(name.partition('=')[0])} is empty or holds '='"
            raise bad_argument(cause, "give the name as the key, and the value separately")
        _check_text(f"the variable {quoted(name)}", f"{name}={value}")


def _check_text(place: str, text: str) -> None:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        raise bad_argument(f"{place} cannot be encoded", "give valid text") from None
    if b"\0" in encoded:
        raise bad_argument(f"{place} holds a null byte", "remove that byte")
    if len(encoded) > _LONGEST_WORD:
        raise bad_argument(f"{place} is longer than the kernel's 128 KiB", "pass it in a file")


def _check_total_size(texts: Sequence[str]) -> None:
    most = os.sysconf("SC_ARG_MAX")
    # The kernel counts a pointer and a null byte for each text. The margin is for the wrappers' words.
    if sum(len(os.fsencode(text)) + 32 for text in texts) > most - 2**14:
        cause = f"argv and env together are too large for the kernel's limit of {most:,} bytes"
        raise bad_argument(cause, "pass the data in a file")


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
