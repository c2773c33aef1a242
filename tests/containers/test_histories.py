"""Random calls from many tasks. systemd ends up with what was last asked for, and nothing else is killed."""

import asyncio
import collections
import random

import pytest

import kubeslice
from kubeslice import NodeConfig, RefusedError

from ..helpers import CAPACITY, codes, eventually, planned, pod_of

UIDS, NAMES = "abc", ("one", "two")
STEPS = 12
JOBS = [f"job{number}" for number in range(STEPS)]
SLEEP = ["sleep", "600"]
CALLS = ("start", "start", "start", "job", "job", "kill", "resize", "remove", "sync")


def sized(uid, mebibytes):
    return pod_of(uid, **{name: ({"cpu": "10m"}, {"memory": f"{mebibytes}Mi"}) for name in (*NAMES, *JOBS)})


class Expected:
    """What has been asked for so far. Each method notes its call, and returns it."""

    def __init__(self, chance):
        self.chance = chance
        self.pods, self.running, self.ended = {}, set(), set()
        self.job_checks, self.removals = [], collections.Counter()

    def start(self, node, uid, name):
        self.running.add((uid, name))
        return node.start_container(self.pods.setdefault(uid, sized(uid, 64)), name, SLEEP)

    def job(self, node, uid, _):
        """A program that exits at once, with any status. It has a container to itself."""
        status = self.chance.choice([0, 1, 126, 127, 200, 203, 255, self.chance.randrange(256)])
        name = JOBS[len(self.job_checks) % len(JOBS)]
        pod = self.pods.setdefault(uid, sized(uid, 64))
        starting = asyncio.ensure_future(node.start_container(pod, name, ["sh", "-c", f"exit {status}"]))
        waiting = asyncio.ensure_future(node.wait_container(uid, name))
        removals = self.removals[uid]

        async def check():
            started, ended = await asyncio.gather(starting, waiting)
            assert ended.run_id == started.run_id
            is_stopped = self.removals[uid] > removals and ended.signal in (9, 15)
            assert ended.exit_code == status or is_stopped

        self.job_checks.append(asyncio.ensure_future(check()))
        return asyncio.sleep(0)  # A job is never cancelled, so that each one's exit is checked.

    def kill(self, node, uid, name):
        self._end({(uid, name)})
        return node.kill_container(uid, name, grace_seconds=self.chance.choice([0, 5]))

    def resize(self, node, uid, _):
        self.pods[uid] = sized(uid, self.chance.choice([64, 96, 128]))
        return node.ensure_pod(self.pods[uid])

    def remove(self, node, uid, _):
        self._drop(uid)
        return node.remove_pod(uid, stop=True, grace_seconds=self.chance.choice([0, 5]))

    def sync(self, node, uid, _):
        self._drop(uid)
        return node.sync_pods(list(self.pods.values()), prune=True, stop=True, allow_empty=True)

    def _drop(self, uid):
        self.pods.pop(uid, None)
        self.removals[uid] += 1
        self._end({(uid, name) for name in NAMES})

    def _end(self, containers):
        self.running -= containers
        self.ended |= containers


async def make_calls(node, expected, systemd):
    chance, tasks = expected.chance, []
    restart_at = chance.randrange(3 * STEPS)  # The bus restarts in a third of the rounds.
    for step in range(STEPS):
        kind, uid, name = map(chance.choice, (CALLS, UIDS, NAMES))
        print(kind, uid, name)
        call = getattr(expected, kind)(node, uid, name)
        tasks.append(asyncio.ensure_future(call))
        await asyncio.sleep(0)  # The call is made now.
        await asyncio.sleep(chance.choice([0, 0, 0.002, 0.02]))
        if chance.random() < 0.15:
            chance.choice(tasks).cancel()
        if step == restart_at:
            tasks.append(
                asyncio.ensure_future(asyncio.to_thread(systemd.systemctl, "restart", "dbus", check=False))
            )
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, RefusedError):
            assert codes(outcome.findings) == ["overtaken"]
        elif isinstance(outcome, Exception):
            raise outcome
    await asyncio.gather(*expected.job_checks)
    await eventually(lambda: not node._pods.workers.busy and not node._pods.tasks.running)


@pytest.mark.parametrize("seed", range(6))
async def test_systemd_holds_exactly_what_was_last_asked_for(systemd, seed):
    expected, pids = Expected(random.Random(seed)), {}
    for _ in range(4):
        async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as node:
            await node.apply()
            for _ in range(2):
                await make_calls(node, expected, systemd)
                earlier = pids
                pids = {
                    (each.pod_uid, each.name): await node.pod_processes(each.pod_uid, each.name)
                    for each in await node.list_containers()
                }
                assert pids.keys() == expected.running
                assert all(pids[key] == earlier[key] for key in earlier.keys() - expected.ended)
                expected.ended.clear()
                systemd.assert_matches(planned(pods=list(expected.pods.values())))
                for uid, name in pids:
                    cap = systemd.get(
                        f"kubeslice-{uid}-{name}.service", "MemoryMax", "org.freedesktop.systemd1.Service"
                    )
                    assert cap == node.container_resources(expected.pods[uid], name).memory_limit_bytes
