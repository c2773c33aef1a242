"""A scope for each container, on a private systemd. The guest tests have the kernel's limits."""

import asyncio
import subprocess
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

import kubeslice
from kubeslice import InputError, NodeConfig, RefusedError

from ..helpers import CAPACITY, MI, burstable, eventually, is_running, manifest, planned, pod_of, wait_until

SCOPE = "org.freedesktop.systemd1.Scope"
SLEEP = ["sleep", "600"]
POD = "kubepods-burstable-podp.slice"


def sized(**containers):
    """Each container is given as its CPU in thousandths and its memory in Mi. It requests half of them."""
    return pod_of(
        "p",
        **{
            name: (
                {"cpu": f"{cpu // 2}m", "memory": f"{memory // 2}Mi"},
                {"cpu": f"{cpu}m", "memory": f"{memory}Mi"},
            )
            for name, (cpu, memory) in containers.items()
        },
    )


async def output_of(node, argv, **how):
    process = await node.spawn(burstable("p"), "main", argv, stdout=PIPE, **how)
    return (await process.communicate(b"typed\n" if "stdin" in how else None))[0].decode()


@pytest.fixture
def stranger():
    with subprocess.Popen(SLEEP) as process:
        yield process
        process.kill()


async def test_a_program_starts_in_its_scope_with_its_limits_and_score(systemd, node):
    pod, unit = sized(web=(500, 512)), "kubeslice-p-web.scope"
    script = "grep ^0:: /proc/self/cgroup; cat /proc/self/oom_score_adj; exec sleep 600"
    process = await node.spawn(pod, "web", ["sh", "-c", script], stdout=PIPE)
    assert isinstance(process, asyncio.subprocess.Process)
    assert (await process.stdout.readline()).decode().endswith(f"/{POD}/{unit}\n")
    assert await process.stdout.readline() == b"985\n"
    names = ("CPUWeight", "CPUQuotaPerSecUSec", "MemoryMax", "MemorySwapMax", "TasksMax")
    assert [systemd.get(unit, name, SCOPE) for name in names] == [35, 500_000, 512 * MI, 0, 2**64 - 1]
    systemd.assert_matches(planned(pods=[pod]))
    process.kill()
    assert await process.wait() == -9


async def test_input_arrives_and_no_other_descriptor_does(node):
    assert await output_of(node, ["cat"], stdin=PIPE) == "typed\n"
    assert await output_of(node, ["cat"]) == ""
    assert (await output_of(node, ["ls", "/proc/self/fd"])).split() == ["0", "1", "2", "3"]
    for stream in ({"stdin": 0}, {"stdout": "log"}, {"stderr": 2**20}):
        with pytest.raises(InputError, match="give .*PIPE"):
            await node.spawn(burstable("p"), "main", SLEEP, **stream)


async def test_a_container_can_be_restarted_the_moment_that_it_has_ended(node):
    for _ in range(30):
        assert "kubeslice-p-main.scope" in await output_of(node, ["cat", "/proc/self/cgroup"])
    assert await node.list_containers() == []
    await node.remove_pod("p")


async def test_many_start_at_once_and_two_of_one_container_share_its_scope(node):
    pod = pod_of("p", **{f"c-{number}": ({"cpu": "1m"}, {}) for number in range(20)})
    names = [*(container["name"] for container in pod["spec"]["containers"]), "c-0", "c-0"]
    processes = await asyncio.gather(*(node.spawn(pod, name, SLEEP) for name in names))
    assert {scope.name for scope in await node.list_containers("p")} == set(names)
    assert await node.pod_processes("p", "c-0") == sorted(processes[index].pid for index in (0, 20, 21))
    usage = await node.pod_usage("p")
    assert (usage.name, usage.processes, usage.containers["c-0"].processes) == ("pod-p", 22, 3)
    await node.remove_pod("p", stop=True)
    assert {await process.wait() for process in processes} == {-15}
    assert (await node.pod_usage("p"), await node.pod_processes("p")) == (None, [])


async def test_a_process_that_exists_is_attached_and_its_pod_is_found_by_cgroup(node, stranger):
    scope = await node.attach_process(manifest("a-1"), "main", stranger.pid)
    assert await node.attach_process(manifest("a-1"), "main", stranger.pid) == scope
    assert (scope.unit, await node.list_containers()) == ("kubeslice-a_1-main.scope", [scope])
    assert Path(f"/proc/{stranger.pid}/oom_score_adj").read_text() == "1000\n"
    cgroups = Path(f"/proc/{stranger.pid}/cgroup").read_text()
    for path in (cgroups, scope.path, Path(f"/sys/fs/cgroup{scope.path}/inner")):
        assert [await node.pod_for_cgroup(path)] == await node.list_pods()
    for path in ("/", "/kubepods.slice/kubepods-besteffort.slice", "/other-kubepods-poda.slice"):
        assert await node.pod_for_cgroup(path) is None


async def test_a_bad_pid_or_name_changes_nothing(node, traffic, stranger):
    for pid in (0, 1, -1, True, str(stranger.pid), None, 2**22 + 1, 2**70):
        with pytest.raises(InputError, match="pid is"):
            await node.attach_process(burstable("p"), "main", pid)
    for name in ("a/b", "*", "a\nb", "x" * 64):
        with pytest.raises(InputError, match="cannot be part of a unit's name"):
            await node.attach_process(pod_of("p", **{name: ({}, {})}), name, stranger.pid)
        with pytest.raises(InputError, match="cannot be part of a unit's name"):
            await node.kill_container("p", name)
    assert traffic.writes == []


@pytest.mark.parametrize("how", ["refused", "cancelled"])
async def test_a_program_that_is_not_placed_never_runs(node, traffic, tmp_path, how):
    await node.ensure_pod(burstable("p") if how == "cancelled" else manifest("p"))
    spawning = asyncio.ensure_future(node.spawn(burstable("p"), "main", ["touch", tmp_path / "ran"]))
    traffic.before_write(1, spawning.cancel)
    with pytest.raises(RefusedError if how == "refused" else asyncio.CancelledError):
        await spawning
    await eventually(lambda: not subprocess.run(["pgrep", "-f", str(tmp_path)], capture_output=True).stdout)
    assert not (tmp_path / "ran").exists()


async def test_a_scope_of_the_same_name_in_another_pod_tree_is_left_alone(node, stranger):
    async with kubeslice.connect(NodeConfig(cgroup_root="/other"), capacity=CAPACITY) as other:
        process = await other.spawn(burstable("p"), "main", SLEEP)
        with pytest.raises(RefusedError, match="is in the way"):
            await node.attach_process(burstable("p"), "main", stranger.pid)
        assert (
            Path(f"/proc/{stranger.pid}/oom_score_adj").read_text()
            == Path("/proc/self/oom_score_adj").read_text()
        )
        await node.kill_container("p", "main")
        assert (await node.list_containers(), await other.pod_processes("p")) == ([], [process.pid])
        await other.kill_container("p", "main")


async def test_a_resize_follows_the_kubelets_order(systemd, node, traffic):
    before, after = sized(b=(1000, 256), a=(200, 512)), sized(b=(100, 768), a=(400, 256))
    for name in "ab":
        await node.spawn(before, name, SLEEP)
    traffic.calls.clear()
    await node.ensure_pod(after)
    caps = [
        (call.body[0].removeprefix("kubeslice-p-"), value.value)
        for call in traffic.calls
        for name, value in (call.body[2] if call.member == "SetUnitProperties" else ())
        if name in ("MemoryMax", "CPUQuotaPerSecUSec")
    ]
    assert caps == [
        (POD, 1024 * MI),
        ("a.scope", 256 * MI),
        ("b.scope", 768 * MI),
        ("b.scope", 100_000),
        ("a.scope", 400_000),
        (POD, 500_000),
    ]
    systemd.assert_matches(planned(pods=[after]))
    await node.remove_pod("p", stop=True)


async def test_a_restarted_agent_finds_its_scopes_and_repairs_and_resizes_them(systemd, node):
    unit = "kubeslice-p-web.scope"
    await node.spawn(sized(web=(500, 64)), "web", SLEEP)
    systemd.systemctl("set-property", "--runtime", unit, "CPUWeight=9")
    systemd.systemctl("daemon-reload")
    async with kubeslice.connect(NodeConfig(), capacity=CAPACITY) as restarted:
        assert await restarted.list_containers() == await node.list_containers() != []
        assert (await restarted.apply(pods=[sized(web=(500, 128))], dry_run=True)).changed
        assert systemd.get(unit, "CPUWeight", SCOPE) == 9
        report = await restarted.sync_pods([sized(web=(500, 128))])
        assert kubeslice.Change(unit, "MemoryMax", 64 * MI, 128 * MI) in report.changes
        assert kubeslice.Change(POD, "MemoryMax", 64 * MI, 128 * MI) in report.changes
        assert [systemd.get(unit, name, SCOPE) for name in ("CPUWeight", "MemoryMax")] == [35, 128 * MI]
        await restarted.kill_container("p", "web")


async def test_a_frozen_container_stands_still_and_can_still_be_ended_gracefully(node):
    script = "trap 'exit 7' TERM; echo ready; while read line; do echo $line; done"
    process = await node.spawn(burstable("p"), "main", ["sh", "-c", script], stdin=PIPE, stdout=PIPE)
    await process.stdout.readline()
    for _ in range(2):
        await node.freeze_container("p", "main")
    assert [scope.frozen for scope in await node.list_containers()] == [True]
    process.stdin.write(b"hello\n")
    echo = asyncio.ensure_future(process.stdout.readline())
    assert not (await asyncio.wait([echo], timeout=0.2))[0]
    await node.thaw_container("p", "main")
    assert await echo == b"hello\n"
    await node.freeze_container("p", "main")
    await node.remove_pod("p", stop=True, grace_seconds=60)
    assert await process.wait() == 7
    with pytest.raises(RefusedError, match="no running container"):
        await node.freeze_container("p", "main")


async def test_killing_a_container_takes_its_children_and_spares_its_sibling(node):
    pod = sized(a=(100, 64), b=(100, 64))
    script = "trap '' TERM; setsid sleep 600 & echo $!; wait"
    stubborn = await node.spawn(pod, "a", ["sh", "-c", script], stdout=PIPE)
    child, sibling = int(await stubborn.stdout.readline()), await node.spawn(pod, "b", SLEEP)
    for _ in range(2):
        await node.kill_container("p", "a", grace_seconds=0.1)
    assert (await stubborn.wait(), is_running(child), sibling.returncode) == (-9, False, None)
    await node.kill_container("p", "b", grace_seconds=60)
    assert await sibling.wait() == -15


AGENT = """
import asyncio, gc, kubeslice
async def main():
    async with kubeslice.connect() as node:
        pod = {"metadata": {"uid": "p"}, "spec": {"containers": [{"name": "main"}]}}
        process = await node.spawn(pod, "main", ["sleep", "600"], stdout=asyncio.subprocess.DEVNULL)
        print(process.pid)
        process._transport.close()  # From Python 3.12, asyncio does this once the loop is closed.
asyncio.run(main())
"""


def test_a_container_outlives_an_agent_that_exits(systemd):
    pid = int(subprocess.check_output([sys.executable, "-c", AGENT]))
    wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    assert is_running(pid)


async def test_a_start_costs_one_call_unless_the_slice_was_lost(systemd, node, traffic):
    await output_of(node, ["true"])
    pod = sized(a=(100, 64), b=(100, 64))
    await node.ensure_pod(pod)
    traffic.calls.clear()
    await (await node.spawn(pod, "a", ["true"])).wait()
    assert [call.member for call in traffic.calls] == ["StartTransientUnit"]
    systemd.systemctl("stop", POD)
    systemd.systemctl("start", POD)
    await (await node.spawn(pod, "b", ["true"])).wait()
    systemd.assert_matches(planned(pods=[pod]))
