"""Excerpts of real journals, from guests with Debian 13, containerd and kubelet 1.34.3.

The loads are those of `benchmarks/starved`, and the faults those of `tests/vm/test_incidents.py`. An excerpt
has the lines that bear on its period, and one of each other kind of error. A line is "UPTIME SOURCE| TEXT",
and an empty line stands between two boots. Containers' IDs are shortened.
"""

import re
from pathlib import Path

import pytest

from .journals import KUBELET, daemon, import_entries, incidents_in, journald, kernel, systemd
from .nodes import protected_node, stock_node

RECORDED = Path(__file__).with_name("recorded")
LOAD = "pod default/load"


def entries_of(name):
    for boot, lines in enumerate((RECORDED / f"{name}.log").read_text().split("\n\n")):
        for line in lines.splitlines():
            uptime, source, unit, text = re.fullmatch(r"(\S+) ([^ |]+) ?([^|]*)\| (.*)", line).groups()
            if source == "systemd":
                (fields,) = systemd(unit, text)
            elif source in ("kernel", "journald"):
                (fields,) = kernel(text) if source == "kernel" else journald(text)
            else:
                (fields,) = daemon(source, text)
            yield boot, float(uptime), fields


# For each excerpt: the cause of each incident, its culprit, and words of its evidence and of its fix.
EXPECTED = {
    "stock-leak": [("stall", LOAD, "memory peaked at 1.6Gi", "--protection")],
    "stock-emptydir": [("stall", LOAD, "memory peaked at 1.6Gi", "--protection")],
    "stock-service": [("stall", "leak.service", "memory peaked at 1.6Gi", "--protection")],
    "stock-writers": [("stall", LOAD, "wrote 900Mi", "--disk-limits")],
    "stock-spinners": [("stall", LOAD, "38 s of CPU", "--protection")],
    "stock-fork-bomb": [
        ("pids", LOAD, "could not start a process", "--protection"),
        ("daemon-exit", KUBELET, "pthread_create failed", "--protection"),
    ],
    "protected-leak": [("eviction", LOAD, "short of memory", "a limit for memory")],
    "protected-starved-eviction": [("eviction", LOAD, "short of memory", "a limit for memory")],
    "protected-service": [("stall", "leak.service", "memory peaked at 1.6Gi", "leak.service MemoryMax")],
    "protected-fork-bomb": [("pids", LOAD, "and then in pod default/new", "podPidsLimit")],
    "limits": [
        ("container-oom", "pod default/container-oom", "its own memory limit", "raise"),
        ("pods-oom", "pod default/pods-oom", "/kubepods.slice", "a memory limit"),
        ("pids", "pod default/pids", "refused a fork", "forks so much"),
        ("eviction", "pod default/eviction", "short of memory", "a limit for memory"),
    ],
    # Fourteen minutes with a reboot, and restarts of the kubelet, containerd, journald and systemd.
    "healthy": [],
    "full-disk": [("disk-full", None, "evicted default/pod-1, default/pod-0", "du -x")],
    "stopped-api-server": [("api-server", None, "TLS handshake", "check the API server")],
    "reset": [("unclean-reboot", None, "Failed to ensure lease exists", "console")],
}


@pytest.mark.parametrize("name", sorted(file.stem for file in RECORDED.iterdir()))
def test_a_real_journal_gives_its_causes_and_culprits(tmp_path, name):
    make_node = protected_node if name.startswith("protected") else stock_node
    import_entries(make_node(tmp_path), entries_of(name))
    incidents = incidents_in(tmp_path)
    without_uids = [(found.cause, found.culprit and found.culprit.split(" (")[0]) for found in incidents]
    assert without_uids == [expected[:2] for expected in EXPECTED[name]]
    for incident, (_, _, evidence, fix) in zip(incidents, EXPECTED[name]):
        assert evidence in incident.evidence
        assert fix in incident.fix
