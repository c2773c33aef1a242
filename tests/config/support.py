from __future__ import annotations

from pathlib import Path
from textwrap import dedent

from kubeslice.config.arguments import Inputs
from kubeslice.config.settings import Settings
from kubeslice.config.validation import parse_settings
from kubeslice.errors import InputError
from kubeslice.findings import Finding
from kubeslice.inputs.discovery import read_source
from kubeslice.inputs.evaluate import evaluate
from kubeslice.inputs.node_state import NodeState
from kubeslice.kernel.machine import Machine

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
CAPACITY = {"cpu": "8", "memory": "16Gi", "pid": "100000"}


def write(path: Path, content: str | bytes) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
    return str(path)


def read(folder: Path, *contents: str | bytes, **inputs) -> Settings:
    """The settings in files that are named 1, 2 and so on."""
    files = tuple(write(folder / str(number), content) for number, content in enumerate(contents, 1))
    named = Inputs(files, **inputs)
    desired = evaluate(
        NodeState(Machine(), {**CAPACITY, **named.capacity}), read_source(named, Machine()), named
    )
    desired.raise_if_unreadable()
    return desired.written


def findings(folder: Path, *contents: str | bytes, **inputs) -> list[Finding]:
    """The errors and warnings of the readers and the model, whether raised or returned."""
    try:
        found = parse_settings(read(folder, *contents, **inputs)).findings
    except InputError as refusal:
        found = refusal.findings
    return [finding for finding in found if finding.severity != "info"]


def container(requests=None, limits=None, **fields):
    return {"name": "app", "resources": {"requests": requests, "limits": limits}, **fields}


def manifest(*containers, uid="1-a", status=None, annotations=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web", "namespace": "shop", "uid": uid, "annotations": annotations},
        "spec": {"containers": list(containers) or [container()], **spec},
        "status": status,
    }
