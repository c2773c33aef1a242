"""What a real kubelet cannot show: a stand-in daemon's delays in milliseconds, with swap, caps and weights.

scripts/benchmark protection                  everything
python -m benchmarks.protection weights       only the choice of the CPU weight
"""

from __future__ import annotations

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.common import spread
from tests.vm.inside import attack
from tests.vm.inside.attack import MEMORY_LOADS, SETTINGS, Outcome

ROUNDS, SECONDS = 3, 6
WEIGHTS = {
    "100 (default)": SETTINGS["full"]._replace(of_slice=("CPUWeight=100",)),
    "full": SETTINGS["full"],
    "1000": SETTINGS["full"]._replace(of_slice=("CPUWeight=1000",)),
}
PARTS = {
    "settings": (SETTINGS, ["CPU", *MEMORY_LOADS], "reserved"),
    "weights": (WEIGHTS, ["CPU", "runaway daemon"], "100 (default)"),
}
Cells = dict[tuple[str, str], list[Outcome]]


def measure(part: str, round_number: int) -> None:
    """One round, in the guest. Each round starts with other settings, so that drift favours none."""
    settings, loads, _ = PARTS[part]
    names = list(settings)
    first = round_number * 2 % len(names)
    for position, name in enumerate(names[first:] + names[:first]):
        attack.use(settings[name])
        for load in [None] * (position % 3 == 0) + loads:
            print(json.dumps([name if load else "idle", load, attack.attack(settings[name], load, SECONDS)]))


def p95(outcome: Outcome) -> float:
    return outcome.delays[len(outcome.delays) * 95 // 100] if outcome.delays else float("inf")


def tables(part: str, cells: Cells) -> Iterator[str]:
    settings, loads, baseline = PARTS[part]
    idle = [p95(outcome) for outcome in cells["idle", None]]
    yield f"The idle daemon's 95th percentile delay: {spread([delay * 1000 for delay in idle], '{:.0f}')} ms"

    def work(outcome: Outcome, load: str) -> float:
        usual = statistics.median(
            run.pods_work_per_second for run in cells[baseline, loads[0] if part == "weights" else load]
        )
        return outcome.pods_work_per_second / usual if usual else 0

    measures: dict[str, tuple[str, Callable[[Outcome, str], float]]] = {
        "Delay, as a ratio to idle": ("{:.1f}", lambda run, _: p95(run) / statistics.median(idle)),
        "Megabytes read again": ("{:.0f}", lambda run, _: run.bytes_read_again / 10**6),
        f"The pods' work, as a share of that with {baseline}": ("{:.0%}", work),
    }
    for title, (form, value_of) in measures.items():
        yield from ("", f"| {title} | {' | '.join(loads)} |", "|---" * (len(loads) + 1) + "|")
        for name in settings:
            row = (spread([value_of(run, load) for run in cells[name, load]], form) for load in loads)
            yield f"| {name} | {' | '.join(row)} |"


def main(parts: list[str]) -> None:
    from tests.vm.guest import Guest
    from tests.vm.tools import give_loads

    # On one host thread, each of the guest's CPUs would stand still for 100 ms at a time.
    with Guest("257", mebibytes=1024, is_parallel=True) as guest:
        guest.copy_in(Path(__file__).parent, "/src/benchmarks")
        give_loads(guest)
        guest.run("python -c 'from tests.vm.inside import attack; attack.prepare()'")
        for part in parts:
            cells: Cells = defaultdict(list)
            for number in range(ROUNDS):
                lines = guest.run(f"python -m benchmarks.protection {part} {number}", timeout=3600).stdout
                print(f"{part}: round {number + 1} of {ROUNDS} is done", file=sys.stderr, flush=True)
                for name, load, outcome in map(json.loads, lines.splitlines()):
                    cells[name, load].append(Outcome(*outcome))
            print("\n".join(tables(part, cells)), end="\n\n", flush=True)


if __name__ == "__main__":
    if "kubeslice_guest=" in Path("/proc/cmdline").read_text():
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        main(sys.argv[1:] or list(PARTS))
