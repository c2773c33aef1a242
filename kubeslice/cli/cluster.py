"""The output of `kubeslice plan --cluster`. The text fits on a screen, and only the JSON has everything."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from kubeslice.cli.output import findings_json, print_json, print_lines, severity_label, table
from kubeslice.cluster.plan import ClusterPlan, Pool
from kubeslice.findings import errors_in, printable
from kubeslice.gate.fit import show_amount
from kubeslice.model.quantity import ceil_div

_ROWS, _COLUMNS = 24, 80
_MOST_POOLS, _MOST_OF_A_KIND, _MOST_POOL_LENGTH = 5, 4, 40


def print_cluster_plan(planned: ClusterPlan, output: str) -> None:
    if output == "json":
        nested = {
            "findings": findings_json(planned.findings),
            "pools": [pool._asdict() for pool in planned.pools],
            "moves": [move._asdict() for move in planned.moves],
        }
        print_json(**{**planned._asdict(), **nested})
    else:
        print_lines(_lines(planned))
    if errors_in(planned.findings):
        raise SystemExit(3)


def _lines(planned: ClusterPlan) -> list[str]:
    mismatches = [finding for finding in planned.findings if finding.code == "selector-mismatch"]
    misfits = [finding for finding in planned.findings if finding.code != "selector-mismatch"]
    lines = [_verdict(planned), *(_room(planned) if misfits else ())]
    if mismatches:
        lines.append(f"Restarts would end {_count(len(mismatches), 'pod')} whose selector no longer matches.")
    if losses := ", ".join(_losses(planned)):
        lines.append(f"The cluster loses {losses}.")
    if planned.skipped_nodes:
        lines.append(f"Not counted: {_count(len(planned.skipped_nodes), 'Windows or virtual node')}.")
    if misfits:
        lines += ["", *_pool_table(planned.pools)]
    # Each kind of finding gets as many lines as the screen has room for, and at least one.
    for most in range(_MOST_OF_A_KIND, 0, -1):
        first_few = misfits[:most] + mismatches[:most]
        shown = [f"{severity_label(finding)}: {finding.message}" for finding in first_few]
        if left_out := len(planned.findings) - len(shown):
            shown.append(f"... and {left_out} more, which `--output json` lists.")
        text = [*lines, "", *shown, f"Next: {planned.next_step}"]
        if sum(max(1, ceil_div(len(click.unstyle(line)), _COLUMNS)) for line in text) <= _ROWS:
            break
    return text


def _verdict(planned: ClusterPlan) -> str:
    full, doubtful = sum(pool.full for pool in planned.pools), sum(pool.maybe_full for pool in planned.pools)
    nodes = _count(planned.nodes, "node")
    if full:
        maybe = f", and may not fit on {doubtful} more" if doubtful else ""
        return f"The pods would not fit on {full} of {nodes}{maybe}."
    if doubtful:
        return f"The pods may not fit on {doubtful} of {nodes}, depending on what is reserved there now."
    return f"The pods fit on {planned.nodes} of {nodes}."


def _room(planned: ClusterPlan) -> Iterator[str]:
    least = sum(pool.least_added for pool in planned.pools)
    most = sum(pool.most_added for pool in planned.pools)
    if planned.stuck_nodes:
        yield f"On {_count(len(planned.stuck_nodes), 'node')}, no move of pods makes enough room."
    if least:
        lower = f"{least} to " if least < most else ""
        yield f"The cluster is out of room, and needs about {lower}{_count(most, 'more node')}."
    elif most:
        yield f"At worst, the cluster needs about {_count(most, 'more node')}."
    elif planned.has_room and planned.moves:
        must = "must" if planned.least_lost == planned.most_lost else "may have to"
        pods = _count(len(planned.moves), "pod")
        yield f"By requests, selectors and taints, there is room for the {pods} that {must} move."
        if doubtful := sum(move.may_not_move for move in planned.moves):
            yield f"But {doubtful} may not move, due to a volume, an unchecked rule or no controller."
    elif not (planned.has_room or planned.stuck_nodes):
        yield "At worst, some pods fit on no other node."


def _losses(planned: ClusterPlan) -> Iterator[str]:
    for resource, most in planned.most_lost.items():
        if most:
            least, share = planned.least_lost[resource], most / planned.allocatable[resource]
            lost = f"{show_amount(resource, most)} ({share:.1%})"
            lower = show_amount(resource, least).split()[0]
            yield lost if least == most else f"{lower} to {lost}"


def _pool_table(pools: Sequence[Pool]) -> list[str]:
    if len(pools) > _MOST_POOLS:
        rest = pools[_MOST_POOLS - 1 :]
        totals = (sum(column) for column in zip(*(pool[1:] for pool in rest)))
        pools = [*pools[: _MOST_POOLS - 1], Pool(f"({len(rest)} more pools)", *totals)]
    rows = [
        [
            _shortened(printable(pool.name)),
            str(pool.nodes),
            _span(pool.full, pool.full + pool.maybe_full),
            _span(pool.least_added, pool.most_added),
        ]
        for pool in pools
    ]
    return table([["Pool", "Nodes", "Too full", "To add"], *rows])


def _shortened(name: str) -> str:
    """The names of a cluster's pools often differ only at one end."""
    half = _MOST_POOL_LENGTH // 2 - 1
    return name if len(name) <= _MOST_POOL_LENGTH else f"{name[:half]}..{name[-half:]}"


def _span(least: int, most: int) -> str:
    return str(most) if least == most else f"{least} to {most}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
