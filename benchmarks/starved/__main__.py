"""A real kubelet and containerd under hostile loads, on a disk as slow as a small cloud volume.

python -m benchmarks.starved                        three kinds of node under every load, then the variants
python -m benchmarks.starved stock kubeslice leak   only the nodes and the loads that are named

Finished cells are kept, and are not measured again. To start afresh, delete ~/.cache/kubeslice/starved-*.
"""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Iterator

from benchmarks.common import CHECKOUT, spread
from benchmarks.starved.cells import Cell, Runs
from benchmarks.starved.logins import logins_beside_new_pods
from benchmarks.starved.observer import LOADS
from tests.vm.booting import CONFIG, wait_for_kubelet
from tests.vm.cluster import start_stock_node
from tests.vm.full_node import INSTALL
from tests.vm.guest import Guest
from tests.vm.inside.pod_api import DATA
from tests.vm.tools import give_loads, tools_disk

ROUNDS = 3
BANDWIDTH, IOPS, PIDS = 12_000_000, 300, 4000
# The observer stands for other machines, so it is kept out of the fight.
SHELTER = "systemctl set-property --runtime harness.slice MemoryMin=100M CPUWeight=10000 IOWeight=1000"
STOCK = f"""kubeslice uninstall --restart; cp /root/stock.yaml {CONFIG}
    rm -rf /run/systemd/system/{{kubelet,containerd,podruntime}}.*"""
# These are the amounts that kubeslice's formula gives for this guest.
RESERVE = f"""{STOCK}; echo 'kubeReserved: {{memory: 597Mi, pid: "1000"}}' >> {CONFIG}"""
TALOS_UNITS = {
    "podruntime.slice": "[Slice] MemoryMin=340M MemoryLow=936M CPUWeight=157",
    "kubelet.service": "[Service] Slice=podruntime.slice MemoryMin=96M MemoryLow=192M MemorySwapMax=0",
    "containerd.service": "[Service] Slice=podruntime.slice MemoryMin=196M MemoryLow=392M MemorySwapMax=0",
}
TALOS = "; ".join(
    f"printf '%s\\n' {lines} | install -D -m 644 /dev/stdin /run/systemd/system/{unit}.d/talos.conf"
    for unit, lines in TALOS_UNITS.items()
)
ENABLE_CTRL_AUTO = "echo $(cat /sys/block/vda/dev) enable=1 ctrl=auto > /sys/fs/cgroup/io.cost.qos"
BFQ = """echo $(cat /sys/block/vda/dev) enable=0 > /sys/fs/cgroup/io.cost.qos
    modprobe bfq; echo bfq > /sys/block/vda/queue/scheduler"""
# This gives what a reboot would, in less time: no shim is left, and the daemons read their programs anew.
START_AFRESH = """systemctl stop kubelet containerd; pkill -KILL containerd-shim || true
    echo 1 > /sys/fs/cgroup/kubepods.slice/cgroup.kill; systemctl stop podruntime.slice
    systemctl daemon-reload; sync; echo 1 > /proc/sys/vm/drop_caches; systemctl start kubelet"""


def with_figures(factor: float) -> str:
    return f"{INSTALL} --disk-limits bandwidth={BANDWIDTH * factor:.0f},iops={IOPS * factor:.0f}"


NODES = {
    "stock": [STOCK, START_AFRESH],
    "reserved": [RESERVE, START_AFRESH],
    "kubeslice": [STOCK, INSTALL, START_AFRESH],
}
# These ask how other floors do beside a leaking service: those of Talos Linux, and kubeslice's while
# containerd is still in system.slice.
OTHER_FLOORS = {
    "Talos": [RESERVE, TALOS, START_AFRESH],
    "before a reboot": [STOCK, START_AFRESH, "python -m tests.vm.inside.pod_api", INSTALL],
}
DISK_LIMITS = {
    "figures": [STOCK, with_figures(1), START_AFRESH],
    "auto": [STOCK, f"{INSTALL} --disk-limits auto", START_AFRESH],
}
# These ask whether figures that are too high, or the kernel's other means, protect the disk.
OTHER_DISKS = {
    "twice": [STOCK, with_figures(2), START_AFRESH],
    "ctrl=auto": [STOCK, INSTALL, START_AFRESH, ENABLE_CTRL_AUTO],
    "BFQ": [STOCK, BFQ, INSTALL, START_AFRESH],
}
TABLES = (
    (NODES, list(LOADS), ROUNDS),
    (DISK_LIMITS, ["writers"], ROUNDS),
    (OTHER_FLOORS, ["service"], 1),
    (OTHER_DISKS, ["writers"], 1),
)
MEASURES = {
    "lease": "Longest gap between leases (s)",
    "pod": "A new pod's start (s)",
    "login": "A login (s)",
}
# The unit of the pods' work, for each load that does any.
WORK = {"writers": "MB/s", "spinners": "CPUs"}
PEERS = ("stock", "reserved", "Talos")
Table = dict[tuple[str, str], Runs]


def prepare(guest: Guest) -> None:
    guest.copy_in(CHECKOUT / "benchmarks", "/src/benchmarks")
    give_loads(guest)
    guest.run(
        f"mkdir {DATA} && head -c 8M /dev/urandom > {DATA}/program; sysctl kernel.pid_max={PIDS}; {SHELTER}"
    )
    # By default systemd holds each container to 15% of the PIDs, so a fork bomb would need seven of them.
    guest.write("/etc/systemd/system.conf.d/tasks.conf", "[Manager]\nDefaultTasksMax=infinity\n")
    start_stock_node(guest)
    guest.run(f"cp {CONFIG} /root/stock.yaml")
    guest.cleanup.enter_context(logins_beside_new_pods(guest))


def measure(guest: Guest, nodes: dict[str, list[str]], loads: list[str], rounds: int) -> Table:
    runs: Table = {}
    for node, steps in nodes.items():
        cells = {load: Cell(steps, load, rounds, uses_kubeslice=node not in PEERS) for load in loads}
        missing = [load for load, cell in cells.items() if not cell.runs]
        if missing:
            guest.throttle_disk(0, 0)
            guest.run("\n".join(["set -e", *steps]), timeout=1200)
            wait_for_kubelet(guest)
            guest.throttle_disk(BANDWIDTH, IOPS)
        for load, cell in cells.items():
            if load in missing:
                observe = f"python -m benchmarks.starved.observer {shlex.quote(load)} {rounds}"
                cell.save([json.loads(line) for line in guest.run(observe, timeout=1800).stdout.splitlines()])
            runs[node, load] = cell.runs
            print(
                node, load, "measured" if load in missing else "kept", cell.runs, file=sys.stderr, flush=True
            )
    return runs


def table(runs: Table, nodes: list[str], loads: list[str]) -> Iterator[str]:
    def row(title: str, load: str, measure: str, form: str, scale: int = 1) -> str:
        cells = (spread([run[measure] / scale for run in runs[node, load]], form) for node in nodes)
        return f"| {title} | {load} | {' | '.join(cells)} |"

    yield from (f"| Measure | Load | {' | '.join(nodes)} |", "|---" * (len(nodes) + 2) + "|")
    for measure, title in MEASURES.items():
        yield from (
            row("" if number else title, load, measure, "{:.0f}") for number, load in enumerate(loads)
        )
    yield from (
        row(f"The pods' work ({WORK[load]})", load, "work", "{:.1f}", 10**6) for load in loads if load in WORK
    )


def main(names: list[str]) -> None:
    known = [name for nodes, _, _ in TABLES for name in nodes]
    if unknown := set(names) - {*known, *LOADS}:
        sys.exit(f"{', '.join(unknown)}: choose from {', '.join([*known, *LOADS])}")
    named_nodes, named_loads = (set(names) & set(every) or set(every) for every in (known, LOADS))
    with Guest("257", tools=tools_disk(), mebibytes=2048, is_parallel=True) as guest:
        prepare(guest)
        for all_nodes, all_loads, rounds in TABLES:
            nodes = {name: steps for name, steps in all_nodes.items() if name in named_nodes}
            loads = [name for name in all_loads if name in named_loads]
            if nodes and loads:
                runs = measure(guest, nodes, loads, rounds)
                print(*table(runs, list(nodes), loads), "", sep="\n", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
