"""The installed input from Python, and explicit input that would undo it."""

import asyncio

import pytest

import kubeslice

from ..helpers import CAPACITY, CAPACITY_FLAG, GI, apply, codes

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
    assert (config.kube_reserved, config.protect) == ({"memory": "1Gi"}, True)
    kubeslice.apply_sync(config)
    assert systemd.limits("kubepods.slice")["MemoryMax"] == 15 * GI

    config_file.unlink()
    assert not kubeslice.apply_sync(kubeslice.load_node_config(node_files.root)).changed


def test_an_explicit_input_that_lifts_the_installed_floor_is_warned_of(systemd, node_files, config_file):
    def warnings(*arguments):
        findings = node_files.run("apply", "--dry-run", *arguments)["findings"]
        return [finding["message"] for finding in findings if finding["code"] == "installed-lifted"]

    node_files.run("apply")
    assert warnings() == warnings("--config", CONFIG, "--protect", CAPACITY_FLAG) == []
    (message,) = warnings("--config", CONFIG, CAPACITY_FLAG)
    assert message.endswith("podruntime.slice: MemoryMin 1Gi -> unset")

    (node_files.root / "tmp").symlink_to("/tmp")  # The private systemd keeps its state there.
    report = apply(kubeslice.load_config(config_file), root=node_files.root)
    assert "installed-lifted" in codes(report.findings)


async def test_an_install_that_drops_earlier_options_names_them(node_files):
    await kubeslice.install(CONFIG, protect=True, timer=True, services=["iscsid"], root=node_files.root)
    assert "installed-lifted" not in codes((await kubeslice.install(root=node_files.root)).findings)
    report = await kubeslice.install(CONFIG, root=node_files.root)
    (finding,) = (finding for finding in report.findings if finding.code == "installed-lifted")
    assert finding.message.endswith("drops --protect --service=iscsid.service --timer")
