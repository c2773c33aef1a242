"""Builders that tests share, on the host and in guests."""

import asyncio
import json
import time
from pathlib import Path

from click.testing import CliRunner

import kubeslice
from kubeslice import NodeConfig
from kubeslice.cli import main

KI, MI, GI = 2**10, 2**20, 2**30
CAPACITY = {"cpu": "8", "memory": "16Gi", "pid": "60000"}
CAPACITY_FLAG = "--capacity=cpu=8,memory=16Gi,pid=60000"


def enforced(**changes):
    """A config that reserves for both kinds of daemon, and enforces both reservations."""
    settings = {
        "kube_reserved": {"cpu": "500m", "memory": "1Gi"},
        "system_reserved": {"cpu": "250m", "memory": "768Mi"},
        "kube_reserved_cgroup": "/podruntime.slice",
        "system_reserved_cgroup": "/system.slice",
        "enforce_node_allocatable": ["pods", "kube-reserved", "system-reserved"],
    }
    return NodeConfig(**{**settings, **changes})


def manifest(uid, requests=None, limits=None, **spec):
    resources = {"requests": requests or {}, "limits": limits or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{uid}", "namespace": "default", "uid": uid},
        "spec": {"containers": [{"name": "main", "resources": resources}], **spec},
    }


def pod_of(uid, **containers):
    """A pod with these containers, each given as its requests and its limits."""
    listed = [
        {"name": name, "resources": {"requests": requests, "limits": limits}}
        for name, (requests, limits) in containers.items()
    ]
    return manifest(uid, containers=listed)


def burstable(uid, cpu="100m", memory="64Mi", memory_limit="128Mi"):
    return manifest(uid, {"cpu": cpu, "memory": memory}, {"memory": memory_limit})


def guaranteed(uid, cpu="200m", memory="128Mi"):
    return manifest(uid, limits={"cpu": cpu, "memory": memory})


def codes(findings):
    return [finding.code for finding in findings]


def cli(*arguments, stdin=None):
    """Run the command line in this process. The result has `exit_code`, `stdout` and `stderr`."""
    try:
        runner = CliRunner(mix_stderr=False)
    except TypeError:  # from click 8.2, the streams are always apart
        runner = CliRunner()
    return runner.invoke(main, [str(word) for word in arguments], input=stdin, catch_exceptions=False)


def cli_json(*arguments, exit_code=0):
    result = cli(*arguments, "--output", "json")
    assert result.exit_code == exit_code, result.stderr
    return json.loads(result.stdout)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return ") Z " not in stat.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


async def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.01)
    return result


def planned(config=None, pods=()):
    return kubeslice.plan(config or NodeConfig(), pods=pods, capacity=CAPACITY, cgroup_version=2)


def apply(config, **how):
    return kubeslice.apply_sync(config, capacity=CAPACITY, **how)


def remove(**how):
    async def connected():
        async with kubeslice.connect() as node:
            return await node.remove(**how)

    return asyncio.run(connected())
