"""Steps that the test and the benchmark of honest loads share."""

import json
import shlex
from collections.abc import Iterator

from .booting import CONFIG, wait_for, wait_for_kubelet
from .cluster import CURL, reboot_node, start_stock_node
from .guest import Guest
from .inside.pod_api import DATA
from .tools import give_loads

INSTALL = "kubeslice install --protection full --configure-kubelet --restart"


def start_node_for_loads(guest: Guest) -> None:
    """A stock node with one pod, whose shim holds containerd in system.slice until a reboot."""
    give_loads(guest)
    guest.run(f"mkdir {DATA} && head -c 8M /dev/urandom > {DATA}/program")
    start_stock_node(guest)
    guest.run("python -m tests.vm.inside.pod_api", timeout=400)


def set_up_each_node(guest: Guest) -> Iterator[str]:
    """Sets the guest up as each node in turn, and gives its name."""
    start_node_for_loads(guest)
    settings = json.loads(guest.run(f"{INSTALL} --output json", timeout=900).stdout)["settings"]
    yield "Protected"
    reboot_node(guest)
    yield "After a reboot"
    amounts = {
        setting["name"].removeprefix("kubeReserved."): setting["new"]
        for setting in settings
        if setting["name"].startswith("kubeReserved.")
    }
    guest.run(f"kubeslice uninstall && echo 'kubeReserved: {json.dumps(amounts)}' >> {CONFIG}", timeout=400)
    reboot_node(guest)
    yield "Reservations alone"


def wait_for_allocatable(guest: Guest) -> int:
    """The Node's allocatable memory, once that agrees with the cap that the running kubelet has set."""
    wait_for_kubelet(guest)
    kibibytes = int(guest.run("cat /sys/fs/cgroup/kubepods.slice/memory.max").stdout) // 1024 - 100 * 1024
    wait_for(guest, f"""{CURL}/api/v1/nodes/guest | grep -A6 '"allocatable"' | grep {kibibytes}Ki""")
    return kibibytes * 1024


def run_honest_load(guest: Guest, load: str) -> dict:
    return json.loads(guest.run(f"python -m tests.vm.inside.honest {shlex.quote(load)}", timeout=1500).stdout)
