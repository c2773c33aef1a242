"""What a test sees of a node from outside: its pods, and what its kubelet says of itself."""

import json

from ..booting import show, wait_for, wait_for_kubelet
from ..cluster import CURL, PODS, container, start_pod
from ..control_plane import TOKEN
from ..guest import Guest

KUBELET_API = f"curl -fsSk -m 60 -H 'Authorization: Bearer {TOKEN}' https://127.0.0.1:10250"
KILL_LOG = "journalctl --boot --output=short-precise --grep='evict|oom-kill|Killed process' | tail -40"
# The requests of the last two are the hardest to tell from the node alone.
POD_SPECS = {
    "plain": {"containers": [container(cpu="10m", memory="32Mi")]},
    "critical": {"containers": [container(cpu="10m")], "priorityClassName": "system-node-critical"},
    "initialized": {"containers": [container(memory="32Mi")], "initContainers": [container("init", 0)]},
}


def start_usual_pods(guest: Guest) -> None:
    for name, spec in POD_SPECS.items():
        start_pod(guest, name, **spec)


def settings_in_force(guest: Guest) -> dict[str, object]:
    """The running kubelet's whole config. A map's entries have names such as `kubeReserved.cpu`."""
    config = json.loads(wait_for(guest, f"{KUBELET_API}/configz"))["kubeletconfig"]
    maps = {key: value if isinstance(value, dict) else {"": value} for key, value in config.items()}
    return {f"{key}.{name}".rstrip("."): value for key in maps for name, value in maps[key].items()}


def flags_in_force(guest: Guest) -> list[str]:
    """The label that names the boot is given with `@BOOT@`, if it names this one."""
    boot = guest.run("cat /proc/sys/kernel/random/boot_id").stdout.strip()
    command = guest.run(f"cat /proc/{show(guest, 'kubelet', 'MainPID')}/cmdline").stdout
    return command.replace(boot, "@BOOT@").split("\0")[:-1]


def assert_healthy(guest: Guest) -> None:
    """The node is ready, the usual pods run, and the kubelet reports the use of both daemons."""
    wait_for_kubelet(guest)
    wait_for(guest, f"{CURL}/api/v1/nodes/guest | grep KubeletReady")
    names_runtime = any(flag.startswith("--runtime-cgroups") for flag in flags_in_force(guest))
    for name in ["kubelet", "runtime"] if names_runtime else ["kubelet"]:
        assert _reported_memory(guest, name) > 2**22, f"the summary's {name} is an empty cgroup"
    pods = json.loads(guest.run(PODS).stdout)["items"]
    statuses = {pod["metadata"]["name"]: pod["status"] for pod in pods}
    lost = {name: statuses[name] for name in POD_SPECS if statuses[name]["phase"] != "Running"}
    assert not lost, f"{lost}\n{guest.run(KILL_LOG, check=False).stdout}"
    assert show(guest, "kubelet", "NRestarts") == "0"


def _reported_memory(guest: Guest, name: str) -> int:
    summary = f"{KUBELET_API}/stats/summary?only_cpu_and_memory=true > /tmp/summary"
    wait_for(guest, f"""{summary} && grep -q '"name": *"{name}"' /tmp/summary""")
    containers = json.loads(guest.run("cat /tmp/summary").stdout)["node"]["systemContainers"]
    return next(each["memory"].get("rssBytes", 0) for each in containers if each["name"] == name)
