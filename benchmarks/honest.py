"""What protection costs a node on which nobody misbehaves.

python -m benchmarks.honest             every load: protected, after a reboot, and with the reservations alone
python -m benchmarks.honest full swap   only the loads that are named
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator

from tests.vm.booting import CONFIG
from tests.vm.cluster import reboot_node
from tests.vm.full_node import INSTALL, run_honest_load, start_node_for_loads, wait_for_allocatable
from tests.vm.guest import Guest
from tests.vm.inside.honest import LOADS
from tests.vm.tools import tools_disk


def nodes(guest: Guest) -> Iterator[str]:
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


def cell(result: dict) -> str:
    if result["lost"] or result["oom_kills"]:
        return f"**Lost** {', '.join(result['lost']) or 'a process'}"
    return f"Runs, {result['reread_mib']} MiB" if result["is_loaded"] else "**Stalls**"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(LOADS):
        sys.exit(f"{', '.join(unknown)}: choose from {', '.join(LOADS)}")
    loads, columns = names or list(LOADS), {}
    with Guest("257", tools=tools_disk()) as guest:
        for node in nodes(guest):
            wait_for_allocatable(guest)
            columns[node] = {}
            for load in loads:
                columns[node][load] = run_honest_load(guest, load)
                print(node, load, columns[node][load], sep="\t", file=sys.stderr, flush=True)
    print(f"| Load | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|", sep="\n")
    for load in loads:
        print(f"| {load} | {' | '.join(cell(results[load]) for results in columns.values())} |")


if __name__ == "__main__":
    main(sys.argv[1:])
