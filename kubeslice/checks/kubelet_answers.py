"""What the node's own kubelet says of its version, its flags and its feature gates."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator

from kubeslice.checks.kubelet import KubeletContext
from kubeslice.config.commands import Command
from kubeslice.findings import Finding, error, info, warning
from kubeslice.inputs.kubelet_program import Answer, KubeletProgram, last_error
from kubeslice.inputs.node_kubelet import NodeKubelet
from kubeslice.model.kubelet_versions import HUGEPAGE_GATE, find_version
from kubeslice.model.parsed_settings import KubeletVersion

_NOT_CHECKED = "not checked: whether the kubelet knows its flags and feature gates"
_OFFLINE = "pass --kubelet-version, for the checks that depend on the version"


def ask_kubelet(context: KubeletContext) -> tuple[KubeletVersion | None, list[Finding]]:
    found = context.found
    program = KubeletProgram.of(found, context.target.timeout)
    if not (found and found.command):
        return None, []
    if not program:
        cause = f"{_NOT_CHECKED}, as only a kubelet that this machine's own unit names is ever run"
        return None, [info("checks-left-out", cause, _OFFLINE)]
    try:
        # Starting a kubelet takes a while, so its version is asked for alone only if it refuses its flags.
        is_plain = found.command.kind == "kubelet"
        answer = program.parse_flags([word.text for word in found.command.arguments if is_plain])
        version = program.version() if answer.status else find_version(answer.output)
        if not version:
            cause = f"{_NOT_CHECKED}, as `{program.path} --version` gave no version"
            return None, [warning("checks-left-out", cause, _OFFLINE)]
        refusals = [_refusal_of_flags(found, found.command, answer)] if answer.status else []
        return version, [*refusals, *(_check_gates(context, program) if is_plain else ())]
    except FileNotFoundError:
        cause = f"{context.unit} runs {program.path}, which does not exist"
        return None, [warning("executable-missing", cause, "install the kubelet", context.unit)]
    except (OSError, ValueError, subprocess.TimeoutExpired) as failure:
        why = getattr(failure, "strerror", None) or f"it gave no answer in {program.timeout:g} s"
        return None, [warning("checks-left-out", f"{_NOT_CHECKED}: {program.path}: {why}", _OFFLINE)]


def _refusal_of_flags(kubelet: NodeKubelet, command: Command, answer: Answer) -> Finding:
    said = kubelet.hide_secrets(last_error(answer.output) or f"it exited with status {answer.status}")
    named = re.search(r'flag: (--[\w-]+)|for \\?"(--[\w-]+)', said)
    words = (word for word in command.arguments if named and word.text.startswith(named[1] or named[2]))
    place = next((word.place for word in words), kubelet.unit)
    cause = f"{place}: {command.program} refuses its flags: {said}"
    return error("kubelet-refuses", cause, "correct or remove that flag", kubelet.unit or "")


def _check_gates(context: KubeletContext, program: KubeletProgram) -> Iterator[Finding]:
    """The kubelet names one fault at a time, so it is asked again without each gate that it refuses."""
    own, checked = context.settings, context.checked.settings
    gates = {**checked.feature_gates, **own.feature_gates}
    gates.pop(HUGEPAGE_GATE, None)  # The rules for each version cover this one.
    while gates and (refusal := program.refusal_of_gates(gates)):
        refused = [name for name in re.findall(r"\w+", refusal) if gates.pop(name, None) is not None]
        gate = refused[0] if refused else None
        place = (own if gate in own.feature_gates else checked).provenance.place("featureGates", gate)
        yield error(
            "kubelet-refuses", f"{place}: {program.path} refuses it: {refusal}", "remove it", context.unit
        )
        if not refused:
            return
