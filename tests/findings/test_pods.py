"""Manifests and lists of pods that cannot be served as they are."""

import asyncio

import kubeslice
from kubeslice import NodeConfig

from ..helpers import CAPACITY, burstable, eventually, guaranteed, manifest
from .support import found

A, B = burstable("a"), burstable("b")


async def test_a_call_is_given_what_it_cannot_take(node):
    await node.ensure_pod(A)
    apart = [manifest("a", nodeName="one"), manifest("b", nodeName="two")]
    for code, severity, call in [
        ("not-a-pod", "error", lambda: node.ensure_pod({**B, "kind": "Deployment"})),
        ("pod-finished", "error", lambda: node.ensure_pod({**B, "status": {"phase": "Succeeded"}})),
        ("qos-class-changed", "error", lambda: node.ensure_pod(guaranteed("a"))),
        ("pod-repeated", "error", lambda: node.sync_pods([A, A])),
        ("several-nodes", "error", lambda: node.sync_pods(apart)),
        ("prune-all", "error", lambda: node.sync_pods([], prune=True)),
        ("prune-skipped", "warning", lambda: node.sync_pods(["junk"], prune=True)),
        ("wrong-loop", "error", lambda: asyncio.to_thread(asyncio.run, node.list_pods())),
    ]:
        assert (code, severity) in await found(call())


async def test_the_config_has_no_slices_for_pods(systemd):
    flat = NodeConfig(cgroups_per_qos=False, enforce_node_allocatable=["none"])
    async with kubeslice.connect(flat, capacity=CAPACITY) as node:
        assert await found(node.ensure_pod(A)) == {("no-pod-tree", "error")}


async def test_another_program_has_made_a_pods_slice(systemd, node):
    systemd.systemctl("start", "kubepods-burstable-podforeign.slice")
    assert await found(node.admit(A)) == {("requests-unknown", "error")}
    assert ("tiers-unknown", "info") in await found(node.sync_pods(["junk", A]))


async def test_a_resize_is_left_half_done(node, monkeypatch):
    smaller = burstable("a", memory_limit="64Mi")
    await node.ensure_pod(A)
    await node.ensure_pod(smaller, raise_only=True)
    assert ("resize-unfinished", "warning") in await found(node.sync_pods([smaller]))
    monkeypatch.setattr("kubeslice.pods.update.ABANDONED_RESIZE_SECONDS", 0)
    assert ("resize-abandoned", "warning") in await found(node.sync_pods([smaller]))


async def test_a_listed_pod_is_removed_while_the_list_waits_for_another(systemd, node):
    slow_to_end = systemd.attach((await node.ensure_pod(B)).unit, "trap '' TERM; exec sleep 600")
    listing = asyncio.ensure_future(node.sync_pods([A], prune=True, stop=True, grace_seconds=600))
    await eventually(lambda: "kubepods-burstable-poda.slice" in systemd.slices())
    await node.remove_pod("a")
    slow_to_end.kill()
    assert ("overtaken", "warning") in await found(listing)
