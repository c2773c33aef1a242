"""The installed input from Python, and explicit input that would undo it."""

import asyncio

import pytest

import kubeslice

from ..helpers import CAPACITY, GI, MI, burstable, codes

CONFIG = "/var/lib/kubelet/config.yaml"


@pytest.fixture
def config_file(node_files):
    """An installed node with a memory floor and the timer."""
    for path, text in (("/proc/uptime", ""), (CONFIG, "kubeReserved: {memory: 1Gi}\n")):
        file = node_files.put(path, text)
    call = kubeslice.install(CONFIG, protect=True, timer=True, capacity=CAPACITY, root=node_files.root)
    assert asyncio.run(call).changed
    return file


def test_load_node_config_has_all_that_was_installed(systemd, node_files, config_file):
    config = kubeslice.load_node_config(node_files.root)
    assert (config.kube_reserved, config.protect) == ({"memory": "1Gi"}, "full")
    kubeslice.apply_sync(config)
    assert systemd.limits("kubepods.slice")["MemoryMax"] == 15 * GI

    config_file.unlink()
    assert not kubeslice.apply_sync(kubeslice.load_node_config(node_files.root)).changed


async def test_other_input_loosens_no_installed_limit_without_force(systemd, node_files, config_file):
    def held():
        return systemd.limits("podruntime.slice").get("MemoryMin"), systemd.limits("kubepods.slice")[
            "MemoryMax"
        ]

    (node_files.root / systemd.state_file.parents[1].relative_to("/")).mkdir(parents=True)
    async with kubeslice.connect(kubeslice.NodeConfig(), capacity=CAPACITY, root=node_files.root) as node:
        await node.ensure_pod(burstable("a"))
        assert systemd.limits("kubepods.slice")["MemoryMax"] == 15 * GI
        assert "installed-lifted" in codes((await node.apply()).findings)
        assert held() == (368 * MI, 15 * GI)
        await node.apply(force=True)
        assert held() == (None, 16 * GI)
