"""Random calls from many tasks. systemd ends up with what was last asked for, and nothing else is killed."""

import asyncio
import random

import pytest

import kubeslice
from kubeslice import NodeConfig, RefusedError

from ..helpers import CAPACITY, codes, eventually, planned, pod_of

UIDS, NAMES = "abc", ("one", "two")
SLEEP = ["sleep", "600"]
CALLS = ("start", "start", "start", "kill", "resize", "remove", "sync")


def sized(uid, mebibytes):
    return pod_of(uid, **{name: ({"cpu": "10m"}, {"memory": f"{mebibytes}Mi"}) for name in NAMES})


class Wishes:
    """What has been asked for so far. Each method notes its call, and returns it."""

    def __init__(self, chance):
        self.chance = chance
        self.pods, self.running, self.ended = {}, set(), set()

    def start(self, node, uid, name):
        self.running.add((uid, name))
        return node.start_container(self.pods.setdefault(uid, sized(uid, 64)), name, SLEEP)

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
        self._end({(uid, name) for name in NAMES})

    def _end(self, containers):
        self.running -= containers
        self.ended |= containers


async def make_calls(node, wishes, systemd):
    chance, tasks = wishes.chance, []
    restart_at = chance.randrange(36)  # The bus restarts in a third of the rounds.
    for step in range(12):
        kind, uid, name = map(chance.choice, (CALLS, UIDS, NAMES))
        print(kind, uid, name)
        call = getattr(wishes, kind)(node, uid, name)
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
    await eventually(lambda: not node._pods.workers.busy and not node._pods.tasks.running)


@pytest.mark.parametrize("seed", range(6))
async def test_systemd_holds_exactly_what_was_last_asked_for(systemd, seed):
    wishes, pids = Wishes(random.Random(seed)), {}
    for _ in range(4):
        async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as node:
            await node.apply()
            for _ in range(2):
                await make_calls(node, wishes, systemd)
                earlier = pids
                pids = {
                    (each.pod_uid, each.name): await node.pod_processes(each.pod_uid, each.name)
                    for each in await node.list_containers()
                }
                assert pids.keys() == wishes.running
                assert all(pids[key] == earlier[key] for key in earlier.keys() - wishes.ended)
                wishes.ended.clear()
                systemd.assert_matches(planned(pods=list(wishes.pods.values())))
                for uid, name in pids:
                    cap = systemd.get(
                        f"kubeslice-{uid}-{name}.service", "MemoryMax", "org.freedesktop.systemd1.Service"
                    )
                    assert cap == node.container_resources(wishes.pods[uid], name).memory_limit_bytes
