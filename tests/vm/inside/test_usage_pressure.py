"""The watcher against the kernel's own OOM killer and notifications."""

import asyncio
import os
import subprocess
from pathlib import Path

import kubeslice
from kubeslice.kernel.events import Notifier

from ...helpers import burstable, eventually

PATIENCE_SECONDS = 120


def exceed_the_limit_of(pod):
    """The shell lives on, and with it the cgroup in which v1 counts the kill."""
    service = ["systemd-run", "--quiet", "--collect", f"--slice={pod.unit}", "--property=OOMPolicy=continue"]
    subprocess.run([*service, "sh", "-c", "tail /dev/zero; sleep infinity"], check=True)


def open_files():
    """Without sockets: the journal's is opened at the first change, and stays."""
    links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    return sorted(link for link in links if "socket:" not in link)


async def test_oom_kills_name_their_pod_even_after_kubepods_is_made_anew():
    before, events = open_files(), []
    async with kubeslice.connect(kubeslice.NodeConfig()) as node:

        async def collect():
            async for event in node.watch_pressure():
                events.append(event)

        watcher = asyncio.ensure_future(collect())
        for round_number in (1, 2):
            await node.apply()
            exceed_the_limit_of(
                await node.ensure_pod(burstable("greedy", memory="16Mi", memory_limit="32Mi"))
            )
            await eventually(lambda n=round_number: len(events) >= n, PATIENCE_SECONDS)
            pod = (await node.summary()).pods["greedy"]
            assert (pod.name, pod.usage.oom_kills, pod.usage.memory_limit_bytes) == ("pod-greedy", 1, 2**25)
            await node.remove_pod("greedy", stop=True, grace_seconds=1)
            assert not (await node.remove()).failures
            assert "pods" not in (await node.summary()).system_containers
        watcher.cancel()
        await asyncio.wait([watcher])
        assert watcher.cancelled()
        assert [(event.kind, event.pod_uid, event.kills) for event in events] == [
            ("oom-kill", "greedy", 1)
        ] * 2
    assert open_files() == before


async def test_the_kernel_wakes_a_waiter_on_a_cgroup_that_was_made_anew():
    unified = next(path for path in ("/sys/fs/cgroup/unified", "/sys/fs/cgroup") if os.path.isdir(path))
    cgroup = Path(unified, "notifier-test")
    notifier = Notifier(f"{cgroup}/cgroup.events")
    for _ in range(2):
        cgroup.mkdir()
        notifier.arm()
        waiting = asyncio.ensure_future(notifier.wait(3600, at_least=0))
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
        subprocess.run(["sh", "-c", f"echo $$ > {cgroup}/cgroup.procs"], check=True)
        await asyncio.wait_for(waiting, PATIENCE_SECONDS)
        cgroup.rmdir()
    notifier.close()
