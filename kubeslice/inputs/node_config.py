"""The library's way from a kubelet's files to a checked config."""

from __future__ import annotations

import os
from collections.abc import Sequence

import attrs

from kubeslice.config.flags import parse_arguments
from kubeslice.config.merge import merge
from kubeslice.config.settings import Settings
from kubeslice.config.validation import parse_settings
from kubeslice.errors import InputError
from kubeslice.findings import error, errors_in
from kubeslice.formats.shell_words import Word


@attrs.frozen(kw_only=True)
class NodeConfig(Settings):
    """A node's kubelet settings, under their names in snake case. Raises `InputError` with every fault."""

    def __attrs_post_init__(self) -> None:
        findings = parse_settings(self).findings
        if errors_in(findings):
            raise InputError(*findings)


def load_config(
    *paths: str | os.PathLike[str],
    config_dir: str | os.PathLike[str] | None = None,
    flags: Sequence[str] = (),
    protect: bool = False,
) -> NodeConfig:
    """Read `paths` (`-` is standard input), the drop-ins in `config_dir` and `flags`, as the kubelet would.

    `flags` is an argument list, such as `["--kube-reserved", "memory=1Gi"]`. Raises `InputError` with
    every fault.
    """
    if not (paths or config_dir or flags):
        fix = 'pass a file, such as "/var/lib/kubelet/config.yaml", or use NodeConfig() for the defaults'
        raise InputError(error("no-input", "load_config was given nothing to read", fix))
    if isinstance(flags, str) or not all(isinstance(word, str) for word in flags):
        raise InputError(
            error("bad-value", "flags is not a list of strings", 'write it like ["--max-pods=58"]')
        )
    if not all(isinstance(path, (str, os.PathLike)) for path in (*paths, config_dir or "")):
        fix = "pass each path as its own argument, or settings to NodeConfig(...)"
        raise InputError(error("bad-value", "load_config was given something other than a path", fix))
    settings = merge(
        [os.fspath(path) for path in paths],
        os.fspath(config_dir) if config_dir else None,
        parse_arguments(map(Word, flags)),
    )
    return NodeConfig(**{**attrs.asdict(settings, recurse=False), "protect": protect})
