"""What protection costs a node on which nobody misbehaves.

python -m benchmarks.honest             every load: protected, after a reboot, and with the reservations alone
python -m benchmarks.honest full swap   only the loads that are named
"""

from __future__ import annotations

import sys

from tests.vm.full_node import run_honest_load, set_up_each_node, wait_for_allocatable
from tests.vm.guest import Guest
from tests.vm.inside.honest import LOADS
from tests.vm.tools import tools_disk


def cell(result: dict) -> str:
    if result["lost"] or result["oom_kills"]:
        return f"**Lost** {', '.join(result['lost']) or 'a process'}"
    return f"Runs, {result['reread_mib']} MiB" if result["is_loaded"] else "**Stalls**"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(LOADS):
        sys.exit(f"{', '.join(unknown)}: choose from {', '.join(LOADS)}")
    loads, columns = names or list(LOADS), {}
    with Guest("257", tools=tools_disk()) as guest:
        for node in set_up_each_node(guest):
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
