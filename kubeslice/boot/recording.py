"""From the input that `install` was given to the record for boot, and to the settings that it has today."""

from __future__ import annotations

import os
from pathlib import Path

import attrs

from kubeslice.boot.files import Installation
from kubeslice.findings import Finding, info, warning
from kubeslice.formats.text import STDIN, is_absent
from kubeslice.inputs.discovery import KUBEADM_EXTRA_ARGS, KUBEADM_FILES, OWN_CONFIG, RECORDED_INPUT, Inputs

_MACHINES_OWN = (OWN_CONFIG, *KUBEADM_FILES, *KUBEADM_EXTRA_ARGS)


def on_node(path: str, root: Path) -> str:
    """The absolute path that the node will know, whether or not it was typed with `root` before it."""
    absolute = Path(os.path.abspath(path))
    for prefix in (root, os.path.realpath(root)):
        if absolute.is_relative_to(prefix):
            return str("/" / absolute.relative_to(prefix))
    return str(absolute)


def to_record(typed: Inputs, installed: Installation) -> Inputs:
    """Without files of its own, `typed` adds to the earlier record, as it does for every other command."""
    root = installed.root
    files = tuple(path if path == STDIN else on_node(path, root) for path in typed.files)
    directory = on_node(typed.config_dir, root) if typed.config_dir else None
    if not files and RECORDED_INPUT in installed.files:
        earlier = Inputs.from_json(str(installed.files[RECORDED_INPUT]))
        typed, files, directory = typed.discovered(root), earlier.files, directory or earlier.config_dir
    return attrs.evolve(typed, files=files, config_dir=directory, record=None, findings=())


def readable_now(record: Inputs, installed: Installation) -> Inputs:
    """The record with its paths as they are found from here, less those that do not exist yet."""
    findings: list[Finding] = []

    def find(path: str) -> str | None:
        place = installed.follow(path)
        if not is_absent(place):
            return str(place)
        if not is_absent(path) and path not in _MACHINES_OWN:
            cause = f"{path} was read from this machine, but is not in {installed.root}"
            findings.append(warning("input-outside-root", cause, f"copy it to {place}"))
            return path
        findings.append(info("input-absent", f"{place} does not exist yet, and is read once it does"))
        return None

    files = tuple(filter(None, map(find, record.files)))
    usual = Inputs() if record.files else Inputs().with_usual_files(installed.root)
    return attrs.evolve(
        record,
        files=files or usual.files,
        config_dir=find(record.config_dir) if record.config_dir else usual.config_dir,
        findings=tuple(findings),
    )
