"""Containers that cannot be started or found."""

import asyncio

from ..helpers import burstable, eventually, manifest
from .support import found

POD, SLEEP = burstable("a"), ["sleep", "600"]


async def test_a_call_is_given_what_it_cannot_take(node):
    def start(pod, argv=SLEEP):
        return node.start_container(pod, "main", argv)

    not_as_root = manifest("b", securityContext={"runAsNonRoot": True})
    confined = manifest("b", securityContext={"seccompProfile": {"type": "RuntimeDefault"}})
    spawned = burstable("c")
    await start(POD)
    process = await node.spawn(spawned, "main", SLEEP)
    for code, severity, call in [
        ("no-container", "error", lambda: node.freeze_container("a", "other")),
        ("cannot-start", "error", lambda: start(burstable("b"), ["/nonexistent"])),
        ("container-running", "error", lambda: start(POD, ["sleep", "601"])),
        ("root-forbidden", "error", lambda: start(not_as_root)),
        ("not-enforced", "error", lambda: start(confined)),
        ("scope-in-the-way", "error", lambda: start(spawned)),
    ]:
        assert await found(call()) == {(code, severity)}
    process.kill()
    await process.wait()


async def test_a_start_waits_for_the_last_run_to_end_and_a_kill_comes_after_it(node, tmp_path):
    ready, asked = tmp_path / "ready", tmp_path / "asked"
    stubborn = f"trap ': >{asked}' TERM; : >{ready}; while :; do sleep 600 & wait; done"
    await node.start_container(POD, "main", ["sh", "-c", stubborn])
    await eventually(ready.exists)
    ending = asyncio.ensure_future(node.kill_container("a", "main", grace_seconds=600))
    await eventually(asked.exists)
    starting, *_ = await asyncio.gather(
        found(node.start_container(POD, "main", SLEEP)), node.kill_container("a", "main"), ending
    )
    assert starting == {("overtaken", "error")}


async def test_a_frozen_container_is_resized_under_systemd_256(node, traffic):
    """kubeslice knows that version by one property, which an older systemd is made to show here."""

    def show_property_of_256(call):
        if "EffectiveMemoryMax" in call.body:
            call.body[1] = "MemoryMax"

    traffic.before_each = show_property_of_256
    await node.start_container(POD, "main", SLEEP)
    await node.freeze_container("a", "main")
    resizing = node.ensure_pod(burstable("a", memory_limit="256Mi"))
    assert await found(resizing) == {("container-frozen", "error")}
