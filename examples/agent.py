"""A small kubelet: it runs the pods in a folder as plain processes, and evicts one when resources run low.

    sudo python examples/agent.py examples/pods --sandbox

Each YAML file holds one pod. A container's `command` and `args` run on the host, as a transient service in
the pod's slice. systemd holds all the state, so the agent can be killed and started again at any moment.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import os
import sys
from pathlib import Path
from typing import Any

import yaml

import kubeslice
from kubeslice.sandbox import Sandbox

log = logging.getLogger("agent")

GRACE_SECONDS = 1


class Agent:
    def __init__(self, node: kubeslice.Node, folder: Path, *, user: bool) -> None:
        self.node = node
        self.folder = folder
        self.user = user
        self.pods: dict[str, tuple[Path, Any]] = {}  # by UID: the file, and the manifest in it
        self.changing = asyncio.Lock()  # or a sync could restart the pod that is being evicted

    async def follow_folder(self) -> None:
        synced = None
        while True:
            async with self.changing:
                try:
                    files = {
                        path: path.read_bytes() for path in self.folder.iterdir() if path.suffix == ".yaml"
                    }
                    if files != synced:
                        await self.sync({path: parse(text) for path, text in sorted(files.items())})
                        synced = files
                except (OSError, kubeslice.KubesliceError) as failure:
                    log.warning("will try again: %s", failure)
            await asyncio.sleep(0.5)

    async def sync(self, manifests: dict[Path, Any]) -> None:
        report = await self.node.sync_pods(
            manifests.values(), prune=True, stop=True, allow_empty=True, grace_seconds=GRACE_SECONDS
        )
        self.pods = {}
        for path, manifest in manifests.items():
            try:
                pod = await self.node.ensure_pod(manifest)  # made above; this returns it, or says why not
            except (kubeslice.InputError, kubeslice.RefusedError, kubeslice.ApplyError) as failure:
                log.warning("%s: %s", path.name, failure)
                continue
            self.pods[pod.uid] = path, manifest
            for index, container in enumerate(manifest["spec"]["containers"]):
                outcome = await self.start(f"pod-{pod.uid}-{index}.service", pod.unit, container)
                log.info("%s: %s: %s", path.name, container.get("name"), outcome)
        log.info("in sync: %d pods, %d changes", len(self.pods), len(report.changes))

    async def start(self, service: str, pod_slice: str, container: Any) -> str:
        """With a container runtime, this is where it would be given the pod's `cgroup_parent`."""
        words = [container.get("command"), container.get("args", [])]
        if not all(isinstance(each, list) for each in words):
            return "not started: give its command and args as lists"
        process = await asyncio.create_subprocess_exec(
            *("systemd-run", "--user" if self.user else "--system", "--quiet", "--collect"),
            *(f"--unit={service}", f"--slice={pod_slice}", "--property=DefaultDependencies=no"),
            *("--property=Restart=always", "--property=RestartSec=10", "--"),
            *(str(word).replace("$", "$$") for each in words for word in each),  # systemd expands $NAME
            stderr=asyncio.subprocess.PIPE,
        )
        _, complaint = await process.communicate()
        if process.returncode == 0:
            return "started"
        # systemd refuses a second unit of the same name, which is all that taking a pod back needs.
        return "taken back" if b"already" in complaint else f"not started: {complaint.decode().strip()}"

    async def relieve_pressure(self) -> None:
        async for event in self.node.watch_pressure():
            log.info("%s", event)
            if event.kind == "evict":
                try:
                    async with self.changing:
                        await self.evict_one(event.signal)
                except (OSError, kubeslice.KubesliceError) as failure:
                    log.warning("could not evict: %s", failure)

    async def evict_one(self, signal: str | None) -> None:
        manifests = [manifest for _, manifest in self.pods.values()]
        for uid in kubeslice.eviction_order(manifests, await self.node.summary(), signal)[:1]:
            path, _ = self.pods.pop(uid)
            path.rename(path.with_suffix(".evicted"))  # first, so that it stays evicted after a crash
            await self.node.remove_pod(uid, stop=True, grace_seconds=GRACE_SECONDS)
            log.info("%s: evicted", path.name)


def parse(text: bytes) -> Any:
    """None for a broken file. `sync_pods` then prunes nothing, since the file may be any pod's."""
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):  # the latter for an impossible date
        return None


async def run(config: kubeslice.NodeConfig, folder: Path, *, user: bool) -> None:
    async with kubeslice.connect(config, user=user) as node:
        log.info("node ready: %d changes", len((await node.apply()).changes))
        agent = Agent(node, folder, user=user)
        await asyncio.gather(agent.follow_folder(), agent.relieve_pressure())


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the pods in a folder, each in its own slice.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", help="a kubelet config file")
    parser.add_argument("--user", action="store_true", help="use the caller's own systemd")
    parser.add_argument("--sandbox", action="store_true", help="use a private, throw-away systemd")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    config = kubeslice.load_config(options.config) if options.config else kubeslice.NodeConfig()
    with contextlib.ExitStack() as stack:
        if options.sandbox:
            os.environ.update(stack.enter_context(Sandbox()).environment)
        asyncio.run(run(config, options.folder, user=options.user or options.sandbox))


if __name__ == "__main__":
    try:
        main()
    except kubeslice.KubesliceError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
