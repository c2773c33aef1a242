"""What the kubelet itself says of its version and its input, with the file and line that it concerns."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from kubeslice.checks.context import CheckContext
from kubeslice.config.flags import Flag
from kubeslice.config.settings import BY_FLAG
from kubeslice.errors import bad_argument
from kubeslice.findings import Finding, Place, error, info, warning
from kubeslice.formats.yaml_json import LocatedMap
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.kubelet.program import KubeletProgram, last_error
from kubeslice.model.parsed_settings import KubeletVersion

_NOT_CHECKED = "not checked: whether the kubelet accepts every setting and flag"
_ASK_ONE = "name a kubelet of that version with --kubelet"
_OUR_FAULT = re.compile(r"(, )?invalid configuration: \w+ \([\w-]+\) (-777[78]) [^,]*")
# These words of the kubelet's only say at which step it found the fault.
_STEPS = re.compile(
    r"failed to (validate kubelet \w+|parse kubelet flag|merge global .*? defaults|set feature gates[^:]*)"
    r"(, error)?: |failed to load kubelet config file, path: .* error failed to decode: |, path: &TypeMeta.*"
)


class Answers(NamedTuple):
    version: KubeletVersion | None = None
    findings: tuple[Finding, ...] = ()
    has_judged: bool = False
    """Whether the kubelet has validated its input, so that kubeslice need not."""


def ask_kubelet(context: CheckContext, other: str | None = None) -> Answers:
    """`other` is a kubelet to ask in place of the node's own."""
    kubelet, timeout = context.kubelet, context.target.timeout
    program = _other_program(other, context) if other else KubeletProgram.of(kubelet, timeout)
    if not (kubelet and kubelet.command):
        return Answers()
    if not program:
        cause = f"{_NOT_CHECKED}, as only a kubelet that this machine's own unit names is run"
        return Answers(None, (info("checks-left-out", cause, _ASK_ONE),))
    try:
        # The version may be known already. If asking for it failed, asking again brings up the cause.
        version = (not other and context.desired.node.kubelet_version) or program.version()
        return _ask(program, kubelet, version)
    except (OSError, ValueError, subprocess.TimeoutExpired) as failure:
        why = getattr(failure, "strerror", None) or f"it gave no answer in {program.timeout:g} s"
        if os.path.exists(program.path) and os.stat(program.path).st_mode & 0o111:
            cause = f"{_NOT_CHECKED}: {getattr(failure, 'filename', None) or program.path}: {why}"
            is_slow = isinstance(failure, subprocess.TimeoutExpired)
            fix = "give a longer --timeout" if is_slow else "run it as root, or pass --kubelet-version"
            return Answers(None, (warning("checks-left-out", cause, fix),))
        cause = f"{context.unit} runs {program.path}, which cannot be run: {why}"
        fault = error("executable-missing", cause, "install the kubelet again", context.unit)
        return Answers(
            None, (fault if kubelet.process or kubelet.is_enabled else fault.with_severity("warning"),)
        )


def _other_program(path: str, context: CheckContext) -> KubeletProgram:
    root, command = context.desired.machine.root, context.kubelet and context.kubelet.command
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        raise bad_argument(f"--kubelet: {path} is not a program", "name a kubelet, and make it executable")
    if root and os.path.realpath(path).startswith(f"{os.path.realpath(root)}/"):
        raise bad_argument(f"--kubelet: no program inside {root} is run", "copy it out, if you trust it")
    if not (command and command.kind == "kubelet"):
        cause = "--kubelet: this node has no unit that starts a plain kubelet, so its flags are unknown"
        raise bad_argument(cause, "pass --kubelet-version instead")
    return KubeletProgram(os.path.abspath(path), context.target.timeout)


def _ask(program: KubeletProgram, kubelet: NodeKubelet, version: KubeletVersion | None) -> Answers:
    command = kubelet.command
    if not version:
        cause = f"{_NOT_CHECKED}, as `{program.path} --version` gave no version"
        return Answers(None, (warning("checks-left-out", cause, "pass --kubelet-version"),))
    if kubelet.absent:
        return Answers(version)  # That is reported already, and the kubelet would not get beyond it.
    if not command or command.kind != "kubelet":
        return Answers(
            version, (info("checks-left-out", f"{_NOT_CHECKED}, as {program.path} cannot be asked"),)
        )
    said = program.validate(kubelet, [word.text for word in command.arguments]).output.replace('\\"', '"')
    faults = _faults_in(said)
    # SELinux can keep the kubelet from kubeslice's copies of its files, which says nothing about the files.
    is_barred = any(fault.endswith(": permission denied") for fault in faults)
    if is_barred or not (faults or _OUR_FAULT.search(said)):
        return Answers(
            version, (info("checks-left-out", f"{_NOT_CHECKED}, as {program.path} gave no verdict"),)
        )
    name, unit = f"kubelet {version[0]}.{version[1]}", kubelet.unit or ""
    findings, fix = [], "correct or remove that"
    for fault in faults:
        place = _place_of(fault, kubelet)
        cause = f"{place.origin}: {name} refuses it: {kubelet.hide_secrets(fault)}"
        findings.append(error("kubelet-refuses", cause, fix, unit, place))
    for key in re.findall(r'unknown field "([^"]+)"', said) if "lenient decoding" in said else ():
        place = _place_of(key, kubelet)
        findings.append(warning("key-unknown", f"{place.origin}: {name} ignores {key}", fix, unit, place))
    return Answers(version, tuple(findings), has_judged=True)


def _faults_in(said: str) -> list[str]:
    """The kubelet stops at the first bad syntax, flag or feature gate, but lists all invalid values."""
    # An error of several lines has a form of its own, and so has a log in JSON.
    block = re.search(r'"command failed"(?: err=<\n\s*|,"err":")(.*?)(?:"}|$)', said, re.MULTILINE)
    line = block[1] if block else last_error(said) or ""
    text = _STEPS.sub("", line.removeprefix("panic: ").removeprefix("Error: ").strip('"'))
    text = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    faults = re.split(r"(?:^|, )invalid configuration: ", _OUR_FAULT.sub("", text).removeprefix(", "))
    if [value for _, value in _OUR_FAULT.findall(text)] == ["-7778"]:
        faults.append("its last flag has no value")
    return list(filter(None, faults))


def _place_of(fault: str, kubelet: NodeKubelet) -> Place:
    """The first flag or key that the kubelet's words name. Flags win over files, and later files win."""
    layers = kubelet.layers
    flags = {f"--{flag.name}": _place_of_flag(flag) for flag in layers.flags}
    entries = [
        entry
        for document in (*layers.documents, *layers.drop_ins)
        for entry in _entries_in(document.block, document.file)
    ]
    keys = {key.lower(): place for key, _, place in entries}
    # For a bad duration or taint, the kubelet names only the value.
    values = (place for _, value, place in entries if re.search(rf'(: |"){re.escape(value)}("|,|$)', fault))
    words = re.findall(r"[\w-]+", fault)
    # In `memorySwap.swapBehavior`, the last part has the line that matters.
    names = [name for dotted in re.findall(r"[\w.]+", fault) for name in reversed(dotted.lower().split("."))]
    file = next((file for file in layers.drop_in_files if file in fault), layers.config_file)
    line = re.search(r"yaml: line (\d+)", fault)
    places = [
        *(flags[word] for word in words if word in flags),
        *([Place(f"{file}:{line[1]}")] if line and file else []),
        *(keys[name] for name in names if name in keys and name not in ("kind", "apiversion")),
        *values,
        *(place for key, place in keys.items() for name in names if len(name) > 4 and name in key),
        *(_place_of_flag(flag) for flag in layers.flags if {*re.findall(r"(\w+)=", flag.value)} & {*words}),
    ]
    return next(iter(places), Place(file or kubelet.unit or "the kubelet"))


def _place_of_flag(flag: Flag) -> Place:
    return Place(flag.origin, BY_FLAG[flag.name].key if flag.name in BY_FLAG else flag.name)


def _entries_in(block: object, file: str, setting: str = "") -> Iterator[tuple[str, str, Place]]:
    """Every key, with its value as text and its place. `setting` is the top-level key above `block`."""
    for item in block if isinstance(block, list) else [block]:
        if isinstance(item, LocatedMap):
            for key, value in item.items():
                yield from _entries_in(value, file, setting or key)
                yield key, str(value), Place(item.place(file, key), setting or key)
