"""`--restart` looks at the kubelet, its runtime and its API server before it restarts, and after."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import pytest

from ..inputs.distributions import CONFIG, ETC, service
from .live_node import KUBELET
from .test_unit_shapes import RESERVE, UNIT

RESTART = {"flags": RESERVE[:1], "configure_kubelet": True, "restart": True}
DOOMED = ("--system-reserved=pid=13579", "--configure-kubelet")
# A bootstrap script. It gets Ctrl-C as Python 3.9 handles it: every task of its loop is cancelled.
SCRIPT = f"""
import asyncio, kubeslice
def interrupt(line):
    for task in asyncio.all_tasks() if line.startswith("Restarting") else ():
        task.cancel()
asyncio.run(kubeslice.install(flags={DOOMED[:1]}, configure_kubelet=True, restart=True, progress=interrupt))
"""


@contextlib.contextmanager
def api_server(node):
    """It only listens, which is enough for the kernel to accept a connection."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        node.put("/etc/kubelet.conf", f"clusters:\n- cluster:\n    server: https://127.0.0.1:{port}\n")
        node.put(UNIT, service(f"ExecStart={KUBELET} --config={CONFIG} --kubeconfig=/etc/kubelet.conf"))
        node.execute("sh", "-c", f"echo {port} > /run/api-port")
        node.start()
        node.flags()
        yield


def test_it_refuses_while_the_runtime_is_stopped(node):
    node.put(f"{ETC}/containerd.service", service("ExecStart=/bin/sleep 600"))
    node.systemctl("daemon-reload")
    assert node.refusal(**RESTART) == "runtime-unusable"
    node.start("containerd.service")
    node.install(*RESERVE, "--restart")


def test_it_refuses_while_the_api_server_is_away_and_check_says_so_too(live):
    with api_server(live):
        live.install(*RESERVE, "--restart")
        assert "api-unreachable" not in live.findings()
    assert live.findings()["api-unreachable"]["severity"] == "error"
    assert live.refusal(**RESTART) == live.refusal("uninstall", restart=True) == "api-unreachable"


def test_a_kubelet_that_reached_its_api_server_has_to_again(live):
    with api_server(live):
        codes = live.failure(**{**RESTART, "flags": ["--system-reserved=pid=24680"]})
        assert (codes, len(live.flags())) == (["restart-failed", "undone"], 2)


def test_a_service_that_fails_slowly_is_a_failure(node):
    fails_once = "ExecStartPre=/bin/sh -c '! rm /etc/fails || ! sleep 1.5'"
    node.put(f"{ETC}/store.service", service(fails_once, "ExecStart=/bin/sleep 600"))
    node.start("store.service")
    node.put("/etc/fails", "")
    assert node.failure(**RESTART, services=["store"]) == ["restart-failed", "undone"]
    assert node.show("store.service", "ActiveState") == "active"


def test_a_kubelet_that_is_down_is_named_and_uninstall_rescues_it_without_its_runtime(node):
    node.install(*DOOMED)
    node.execute("sh", "-c", "systemctl --user restart kubelet; sleep 0.5")
    first, *about_rollback = node.failure(restart=True)
    assert (first, set(about_rollback)) == ("restart-failed", {"not-undone"})
    node.put(f"{ETC}/containerd.service", service("ExecStart=/bin/sleep 600"))
    assert "restarted kubelet.service" in node.execute("kubeslice", "uninstall", "--restart").stdout
    assert node.flags()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_does_not_stop_the_rollback(node, number):
    before = node.flags(), node.files()
    words = node.command(
        "kubeslice", "install", "--executable=/usr/local/bin/kubeslice", *DOOMED, "--restart"
    )
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        assert run.stderr.readline() == "Restarting kubelet.service\n"
        os.killpg(run.pid, number)
        assert "everything was put back" in run.stderr.read()
    assert (node.flags(), node.files()) == before


def test_nor_does_cancelling_every_task(node):
    before = node.flags(), node.files()
    assert "everything was put back" in node.execute(sys.executable, "-c", SCRIPT, status=1).stderr
    assert (node.flags(), node.files()) == before
