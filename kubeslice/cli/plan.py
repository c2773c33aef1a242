"""`kubeslice plan`."""

from __future__ import annotations

import click

from kubeslice.cli.options import (
    input_options,
    kubelet_version_option,
    output_option,
    pods_option,
    root_option,
)
from kubeslice.cli.output import (
    files_line,
    findings_json,
    print_json,
    print_kubelet_config,
    print_lines,
    say,
    table,
)
from kubeslice.cli.plan_text import amounts_json, plan_lines
from kubeslice.config.arguments import Inputs
from kubeslice.config.export import explain, kubelet_dropin
from kubeslice.findings import errors_in
from kubeslice.inputs.resolve import resolve
from kubeslice.manifests.lists import read_pods
from kubeslice.model.limits import (
    CgroupVersion,
)
from kubeslice.model.parsed_settings import KubeletVersion
from kubeslice.model.plan import Plan
from kubeslice.planning import plan_for


@click.command()
@pods_option
@click.option(
    "--cluster",
    type=click.Path(),
    metavar="FILE",
    help="From `kubectl get nodes,pods -A -o json`: say whether the cluster has room.",
)
@click.option("--cgroup-version", type=click.IntRange(1, 2), metavar="1|2", help="Default: this machine's.")
@click.option("--explain", "explained", is_flag=True, help="Show where each setting came from.")
@click.option("--kubelet-config", is_flag=True, help="Print the kubelet drop-in that matches the plan.")
@root_option
@kubelet_version_option
@output_option()
@input_options
def plan(
    inputs: Inputs,
    pods: str | None,
    cluster: str | None,
    cgroup_version: CgroupVersion | None,
    explained: bool,
    kubelet_config: bool,
    root: str,
    kubelet_version: KubeletVersion | None,
    output: str,
) -> None:
    """Show the wanted tree and what is allocatable.

    It needs no root and no systemd, and with --capacity it plans for any machine.
    """
    if cluster is not None:
        if pods or root or kubelet_config or explained:
            raise click.UsageError(
                "--cluster cannot be used with --pods, --root, --kubelet-config or --explain."
            )
        from kubeslice.cli.cluster import print_cluster_plan  # A plan for one node need not load these.
        from kubeslice.cluster import plan_for_cluster

        print_cluster_plan(plan_for_cluster(cluster, inputs), output)
        return
    desired = resolve(inputs, root=root, allow_image=True, kubelet_version=kubelet_version)
    if kubelet_config:
        desired = desired.for_kubelet(desired.node.kubelet_version)
    planned = plan_for(desired, () if pods is None else read_pods(pods), cgroup_version)
    files, settings, tree = desired.files, desired.written, desired.tree_for(cgroup_version)
    if kubelet_config:
        print_kubelet_config(kubelet_dropin(settings, desired.settings), output)
    elif output == "json":
        fields = {**_fields(planned), "files": files}
        if explained:
            fields["settings"] = [dict(zip(("key", "value", "origin"), row)) for row in explain(settings)]
        print_json(**fields)
    else:
        lines = [files_line(files), "", *plan_lines(planned, tree)]
        if explained:
            lines += ["", *table([["Setting", "Value", "From"], *explain(settings)], left=(0, 1, 2))]
        print_lines(lines)
    say(planned.findings)
    if errors_in(planned.findings):
        raise SystemExit(2)


def _fields(planned: Plan) -> dict[str, object]:
    return {
        "cgroup_version": planned.cgroup_version,
        "slices": [
            {"unit": wanted.unit, "path": wanted.path, "properties": wanted.properties}
            for wanted in planned.slices
        ],
        "capacity": amounts_json(planned.capacity),
        "allocatable": amounts_json(planned.allocatable),
        "findings": findings_json(planned.findings),
    }
