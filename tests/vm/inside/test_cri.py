"""An agent that hands its containers to containerd through CRI."""

import asyncio
from pathlib import Path

import kubeslice

from ...helpers import MI, eventually, pod_of
from .cri import Sandbox
from .machine import kernel, run

HOG = ["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"]


async def test_a_sandbox_lands_in_its_slice_and_its_containers_are_measured_and_named():
    run("systemctl", "start", "test-images")
    manifest = pod_of(
        "cri-1", web=({"cpu": "100m"}, {"cpu": "500m", "memory": "64Mi"}), hog=({}, {"memory": "24Mi"})
    )
    async with kubeslice.connect(kubeslice.NodeConfig()) as node:
        events, pod = node.watch_pressure(), await node.ensure_pod(manifest, admit=True)
        first_event = asyncio.ensure_future(events.__anext__())
        sandbox = Sandbox(pod)
        values = node.container_resources(manifest, "web", weight_formula="linear")
        web = f"cri-containerd-{sandbox.start('web', ['sleep', '600'], values.as_cri())}.scope"

        containers = (await node.pod_usage(pod.uid)).containers
        assert {name: container.usage.path for name, container in containers.items()} == {
            "POD": f"{pod.cgroup_parent}/cri-containerd-{sandbox.id}.scope",
            "web": f"{pod.cgroup_parent}/{web}",
        }
        usage = containers["web"].usage
        assert (usage.memory_limit_bytes, usage.cpu_limit_millis, usage.swap_limit_bytes) == (64 * MI, 500, 0)
        assert (kernel(usage.path, "cpu.weight"), kernel(usage.path, "memory.oom.group")) == (4, 1)
        (pid,) = await node.pod_processes(pod.uid, "web")
        assert int(Path(f"/proc/{pid}/oom_score_adj").read_text()) == values.oom_score_adj
        assert await node.pod_for_cgroup(Path(f"/proc/{pid}/cgroup").read_text()) == pod

        hog = await asyncio.to_thread(
            sandbox.start, "hog", HOG, node.container_resources(manifest, "hog").as_cri()
        )
        await eventually(first_event.done)
        event = first_event.result()
        assert (event.pod_uid, event.container, event.limit) == ("cri-1", "hog", "container")
        assert event.unit == f"cri-containerd-{hog}.scope"
        await events.aclose()
        sandbox.remove()
        await node.remove_pod(pod.uid)
        assert not (await node.remove()).failures
