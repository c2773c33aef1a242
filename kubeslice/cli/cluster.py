"""The output of `kubeslice plan --cluster`."""

from __future__ import annotations

from collections.abc import Iterator

from kubeslice.cli.output import findings_json, print_json, print_lines, severity_label
from kubeslice.cluster import ClusterPlan
from kubeslice.findings import errors_in
from kubeslice.gate.fit import show_amount


def print_cluster_plan(planned: ClusterPlan, output: str) -> None:
    if output == "json":
        print_json(**{**planned._asdict(), "findings": findings_json(planned.findings)})
    else:
        print_lines(_lines(planned))
    if errors_in(planned.findings):
        raise SystemExit(3)


def _lines(planned: ClusterPlan) -> Iterator[str]:
    full = {finding.subject for finding in errors_in(planned.findings)}
    doubtful = {finding.subject for finding in planned.findings} - full
    verdict = f"would not fit on {len(full)} of" if full else f"fit on {planned.nodes - len(doubtful)} of"
    maybe = f", and may not fit on {len(doubtful)}" if doubtful else ""
    yield f"The pods {verdict} {planned.nodes} node{'s' * (planned.nodes != 1)}{maybe}."
    for resource, most in planned.most_lost.items():
        if most:
            least, share = planned.least_lost[resource], most / planned.allocatable[resource]
            lost = f"{show_amount(resource, most)} ({share:.1%})"
            lower = show_amount(resource, least).split()[0]
            yield f"The cluster loses {lost if least == most else f'between {lower} and {lost}'}."
    yield from (f"{severity_label(finding)}: {finding}" for finding in planned.findings)
