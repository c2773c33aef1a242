"""kubeslice's own scopes, in the kernel's files."""

import asyncio
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest

import kubeslice

from ...helpers import MI, burstable, codes, eventually, manifest, pod_of
from .machine import SYSTEMD, V2, cpu_share, kernel, kernel_file, run

HOLD = ["sh", "-c", "dd if=/dev/zero bs=40M count=1 iflag=fullblock | sleep 600"]


@pytest.fixture
async def node():
    async with kubeslice.connect(kubeslice.NodeConfig()) as connected:
        yield connected
        await connected.sync_pods([], prune=True, stop=True, allow_empty=True, grace_seconds=0)
        assert not (await connected.remove()).failures


def quota(path):
    return kernel(path, "cpu.max" if V2 else "cpu.cfs_quota_us")


async def test_the_limits_and_the_score_are_in_force_at_the_first_instruction(node):
    pod = manifest("a", limits={"cpu": "250m", "memory": "64Mi"})
    path = f"{(await node.ensure_pod(pod)).cgroup_parent}/kubeslice-a-main.scope"
    names = [
        "memory.max",
        "pids.max",
        *(["cpu.weight", "cpu.max", "memory.swap.max", "memory.oom.group"] * V2),
    ]
    files = ["/proc/self/oom_score_adj", *(kernel_file(path, name) for name in names), "/proc/self/cgroup"]
    process = await node.spawn(pod, "main", ["cat", *files], stdout=PIPE)
    lines = (await process.communicate())[0].decode().splitlines()
    expected = ["-997", str(64 * MI), "max", *(["35", "25000 100000", "0", "1"] * V2)]
    assert lines[: len(expected)] == expected
    cgroups = dict(line.split(":")[1:] for line in lines[len(expected) :])
    assert {cgroups[name] for name in ([""] if V2 else ["memory", "cpu,cpuacct", "pids"])} == {path}
    assert V2 or cgroups["hugetlb"] == path.rpartition("/")[0]


async def test_a_resize_reaches_the_kernel_and_none_goes_below_use(node):
    def sized(a, b, cpu):
        return pod_of(
            "p", a=({"cpu": "0"}, {"cpu": cpu, "memory": a}), b=({"cpu": cpu}, {"cpu": "1", "memory": b})
        )

    for name, argv in (("a", HOLD), ("b", ["sleep", "600"])):
        await node.spawn(sized("128Mi", "16Mi", "900m"), name, argv)
    a, b = (scope.path for scope in await node.list_containers("p"))
    await eventually(lambda: kernel(a, "memory.current") >= 40 * MI)
    await node.ensure_pod(sized("64Mi", "96Mi", "100m"))
    with pytest.raises(kubeslice.RefusedError, match="kubeslice-p-a.scope uses"):
        await node.ensure_pod(sized("32Mi", "256Mi", "100m"))
    assert [kernel(path, "memory.max") for path in (a, b, a.rpartition("/")[0])] == [
        64 * MI,
        96 * MI,
        160 * MI,
    ]
    assert (quota(a), cpu_share(b)) == (10_000, 17 if V2 else 102)
    usage = (await node.pod_usage("p")).containers
    assert usage["a"].usage.working_set_bytes >= 40 * MI > usage["b"].usage.working_set_bytes

    run("systemctl", "daemon-reload")
    assert not (await node.apply(pods=[sized("64Mi", "96Mi", "100m")])).failures
    assert not V2 or kernel(a, "memory.oom.group") == kernel(b, "memory.oom.group") == 1


async def test_freezing_needs_cgroup_v2(node):
    process = await node.spawn(manifest("a"), "main", ["sleep", "600"])
    if V2:
        await node.freeze_container("a", "main")
        assert kernel((await node.list_containers())[0].path, "cgroup.freeze") == 1
    else:
        with pytest.raises(kubeslice.RefusedError, match="only on cgroup v2"):
            await node.freeze_container("a", "main")
    await node.kill_container("a", "main", grace_seconds=60)
    assert await asyncio.wait_for(process.wait(), 60) == -15
    assert not Path(f"/proc/{process.pid}").exists()


if V2:

    async def test_a_resize_of_a_frozen_container_reaches_the_kernel_or_is_refused_until_it_thaws(node):
        larger = burstable("a", memory_limit="256Mi")
        await node.spawn(burstable("a", memory_limit="128Mi"), "main", ["sleep", "600"])
        await node.freeze_container("a", "main")
        (scope,) = await node.list_containers("a")
        cgroups = (scope.path, scope.path.rpartition("/")[0])
        if SYSTEMD >= 256:
            with pytest.raises(kubeslice.RefusedError) as refusal:
                await node.ensure_pod(larger)
            assert codes(refusal.value.findings) == ["container-frozen"]
            assert [kernel(path, "memory.max") for path in cgroups] == [128 * MI] * 2
            await node.thaw_container("a", "main")
        await node.ensure_pod(larger)
        assert [kernel(path, "memory.max") for path in cgroups] == [256 * MI] * 2
