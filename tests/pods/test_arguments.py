"""A wrong argument works or raises `InputError`. None passes in silence."""

import asyncio
import uuid

import pytest

import kubeslice

from ..helpers import burstable


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda node: node.remove_pod(None), "uid is None"),
        (lambda node: node.remove_pod(burstable("a")), "read_pod"),
        (lambda node: node.remove_pod(b"a"), "uid is a bytes"),
        (lambda node: node.remove_pod("a", stop="false"), "give True or False"),
        (lambda node: node.remove_pod("a", stop=True, grace_seconds="5"), "grace_seconds is '5'"),
        (lambda node: node.sync_pods([], grace_seconds=float("nan")), "grace_seconds is nan"),
        (lambda node: node.sync_pods([], prune="no", allow_empty=True), "prune is 'no'"),
        (lambda node: node.apply(force="0"), "force is '0'"),
        (lambda node: node.start_reconciling(list, interval="60"), "interval is '60'"),
        (lambda node: node.start_reconciling(list, interval=-1), "interval is -1"),
        (lambda node: node.start_reconciling([burstable("a")]), "give a function"),
        (lambda node: node.pod_usage(None), "uid is None"),
        (lambda node: node.pod_processes("a", 0), "container is 0"),
        (lambda node: node.pod_for_cgroup(1), "path is 1"),
        (lambda node: node.container_resources(burstable("a"), "main", weight_formula="old"), "linear"),
    ],
)
async def test_a_wrong_argument_is_refused(node, traffic, call, cause):
    await node.ensure_pod(burstable("a"))
    traffic.calls.clear()
    with pytest.raises(kubeslice.InputError, match=cause):
        await call(node)
    assert traffic.calls == []


async def test_a_uid_may_be_a_uuid_or_a_pod_that_kubeslice_returned(node):
    uid = uuid.uuid4()
    for given in (uid, kubeslice.read_pod(burstable(str(uid))), await node.ensure_pod(burstable(str(uid)))):
        await node.ensure_pod(burstable(str(uid)))
        await node.remove_pod(given)
        assert await node.list_pods() == []


async def test_a_second_event_loop_gets_a_clear_error(node):
    for call in (node.apply, node.remove, node.list_pods, node.summary, node.list_containers):
        with pytest.raises(kubeslice.InputError, match="connected in another event loop"):
            await asyncio.to_thread(asyncio.run, call())
    assert await node.list_pods() == []


@pytest.mark.parametrize(
    "call", [lambda: kubeslice.connect().__aenter__(), kubeslice.check, kubeslice.status]
)
def test_another_async_library_gets_a_clear_error(systemd, call):
    with pytest.raises(kubeslice.InputError, match="needs asyncio"):
        call().send(None)  # This is how trio runs a coroutine.
