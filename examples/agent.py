"""A small kubelet: it runs the pods in a folder as plain processes, and evicts one when resources run low.

    sudo python examples/agent.py examples/pods --sandbox

Each YAML file holds one pod. A container's `command` and `args` run on the host, with the container's limits,
and start again by the pod's `restartPolicy`. Each exit is added to the file exits.log in that folder. systemd
holds all other state, so the agent can be killed and started again at any moment.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

import kubeslice

log = logging.getLogger("agent")

GRACE_SECONDS = 1
RETRY_SECONDS = 10  # Refused pods are tried again after this time.
FIRST_BACK_OFF_SECONDS, LONGEST_BACK_OFF_SECONDS = 0.5, 300


class Agent:
    def __init__(self, node: kubeslice.Node, folder: Path) -> None:
        self.node = node
        self.folder = folder
        self.pods: dict[Path, kubeslice.Pod] = {}
        self.specs: dict[str, Any] = {}
        self.supervisors: dict[str, asyncio.Future[None]] = {}
        self.changing = asyncio.Lock()  # Without it, a sync could restart the pod that is being evicted.
        self.exits = folder / "exits.log"
        self.exits.touch()
        self.reported = {line.split()[0] for line in self.exits.read_text().splitlines()}

    async def follow_folder(self) -> None:
        synced, retry_at = None, 0.0
        while True:
            async with self.changing:
                try:
                    paths = sorted(path for path in self.folder.iterdir() if path.suffix == ".yaml")
                    files = {path: path.read_bytes() for path in paths}
                    if files != synced or time.monotonic() > retry_at:
                        await self.sync(files)
                        synced, retry_at = files, time.monotonic() + RETRY_SECONDS
                except (OSError, kubeslice.KubesliceError) as failure:
                    log.warning("will try again: %s", failure)
            await asyncio.sleep(0.5)

    async def sync(self, files: dict[Path, bytes]) -> None:
        self.pods, manifests = {}, {}
        for path, text in files.items():
            with logging_failure(path):
                manifests[path] = yaml.safe_load(text)
                self.pods[path] = kubeslice.read_pod(manifests[path])
        wanted = {pod.uid for pod in self.pods.values()}
        for running in await self.node.list_pods():
            # A broken file may describe any pod, so nothing is removed until it is corrected.
            if running.uid not in wanted and len(self.pods) == len(files):
                await self.remove(running.uid)
        for path, pod in self.pods.items():
            with logging_failure(path):
                await self.node.ensure_pod(pod, admit=True)  # This also resizes its containers.
                self.specs[pod.uid] = manifests[path]["spec"]
                if pod.uid not in self.supervisors:
                    self.supervisors[pod.uid] = asyncio.ensure_future(self.run_pod(path, pod))
        log.info("in sync: %d pods", len(await self.node.list_pods()))

    async def remove(self, uid: str) -> None:
        if supervisor := self.supervisors.pop(uid, None):
            supervisor.cancel()
        await self.node.remove_pod(uid, stop=True, grace_seconds=GRACE_SECONDS)

    async def run_pod(self, path: Path, pod: kubeslice.Pod) -> None:
        policy = self.specs[pod.uid].get("restartPolicy", "Always")
        for init in (container for container in pod.containers if container.kind == "init"):
            if not await self.supervise(path, pod, init.name, "Never" if policy == "Never" else "OnFailure"):
                return
        kinds = {container.name: container.kind for container in pod.containers}
        policies = {"app": policy, "sidecar": "Always"}
        lasting = ((name, policies[kind]) for name, kind in kinds.items() if kind in policies)
        await asyncio.gather(*(self.supervise(path, pod, name, policy) for name, policy in lasting))

    async def supervise(self, path: Path, pod: kubeslice.Pod, name: str, policy: str) -> bool:
        """Keep a container running for as long as its policy asks. Returns whether it succeeded."""
        back_off = FIRST_BACK_OFF_SECONDS
        while True:
            began = time.monotonic()
            with logging_failure(path):
                if ended := await self.wait(pod, name):
                    self.report(path, name, ended)
                    if policy == "Never" or (policy == "OnFailure" and ended.exit_code == 0):
                        return ended.exit_code == 0
                    if time.monotonic() - began > 2 * LONGEST_BACK_OFF_SECONDS:
                        back_off = FIRST_BACK_OFF_SECONDS
                    await asyncio.sleep(back_off)
                    back_off = min(2 * back_off, LONGEST_BACK_OFF_SECONDS)
                await self.node.start_container(self.pods.get(path, pod), name, self.command(pod, name))
                log.info("%s: %s: started", path.name, name)
                continue
            await asyncio.sleep(RETRY_SECONDS)

    async def wait(self, pod: kubeslice.Pod, name: str) -> kubeslice.ContainerExit | None:
        """This also takes over a run that an earlier agent started. None if there has been no run."""
        try:
            return await self.node.wait_container(pod, name)
        except kubeslice.RefusedError:
            return None

    def command(self, pod: kubeslice.Pod, name: str) -> list[str]:
        spec = self.specs[pod.uid]
        listed = (*spec["containers"], *spec.get("initContainers", ()))
        container = next(container for container in listed if container["name"] == name)
        command, args = container.get("command"), container.get("args", [])
        if not (isinstance(command, list) and isinstance(args, list)):
            raise ValueError(f"{name}: give its command and args as lists")
        return [str(word) for word in command + args]

    def report(self, path: Path, name: str, ended: kubeslice.ContainerExit) -> None:
        """systemd shows the same exit to each agent until the next start, so its ID is remembered."""
        if ended.run_id not in self.reported:
            how = f"code={ended.exit_code}" if ended.signal is None else f"signal={ended.signal}"
            with self.exits.open("a") as file:
                file.write(f"{ended.run_id} {path.name} {name} {how}{' oom' * ended.oom_killed}\n")
            self.reported.add(ended.run_id)
            log.info("%s: %s: ended with %s", path.name, name, how)

    async def relieve_pressure(self) -> None:
        async for event in self.node.watch_pressure():
            log.info("%s", event)  # An OOM kill names its container, and the limit that was met.
            if event.kind == "evict":
                async with self.changing:
                    with logging_failure(self.folder):
                        await self.evict_one(event.signal)

    async def evict_one(self, signal: str | None) -> None:
        summary = await self.node.summary(containers=False)
        paths = {pod.uid: path for path, pod in self.pods.items() if pod.uid in summary.pods}
        for uid in kubeslice.eviction_order(map(self.pods.get, paths.values()), summary, signal)[:1]:
            path = paths[uid]
            path.rename(path.with_suffix(".evicted"))  # This comes first, so that a crash cannot undo it.
            await self.remove(self.pods.pop(path).uid)
            log.info("%s: evicted", path.name)


@contextlib.contextmanager
def logging_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (kubeslice.KubesliceError, yaml.YAMLError, OSError, ValueError) as failure:
        log.warning("%s: %s", path.name, failure)


async def run(config: kubeslice.NodeConfig, folder: Path, *, user: bool) -> None:
    async with kubeslice.connect(config, user=user) as node:
        log.info("node ready: %d changes", len((await node.apply()).changes))
        agent = Agent(node, folder)
        try:
            await asyncio.gather(agent.relieve_pressure(), agent.follow_folder())
        finally:
            for supervisor in agent.supervisors.values():  # The containers run on, for the next agent.
                supervisor.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the pods in a folder, each in its own slice.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--config", help="a kubelet config file")
    parser.add_argument("--user", action="store_true", help="use the caller's user systemd")
    parser.add_argument("--sandbox", action="store_true", help="use a private, throw-away systemd")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    config = kubeslice.load_config(options.config) if options.config else kubeslice.NodeConfig()
    with contextlib.ExitStack() as stack:
        if options.sandbox:
            from kubeslice.testing import Sandbox

            os.environ.update(stack.enter_context(Sandbox()).environment)
        asyncio.run(run(config, options.folder, user=options.user or options.sandbox))


if __name__ == "__main__":
    try:
        main()
    except kubeslice.KubesliceError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
