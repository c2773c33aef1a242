"""Nodes and pods as an API server lists them."""

import itertools

from ..helpers import burstable

POOL = "cloud.google.com/gke-nodepool"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_uids = itertools.count()


def node(name, withheld_mib=100, pods=110, *, mib=8192, labels=(), extra=(), status=(), **spec):
    size = {"cpu": "4", "memory": f"{mib * 1024}Ki", "hugepages-2Mi": "0", "pods": str(pods), **dict(extra)}
    room = {**size, "memory": f"{mib - withheld_mib}Mi"}
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **dict(labels)}},
        "spec": spec,
        "status": {"capacity": size, "allocatable": room, **dict(status)},
    }


def pod(on, mib, phase="Running", *, owner="ReplicaSet", cpu="100m", limits=(), metadata=(), **spec):
    manifest = burstable(f"u{next(_uids)}", cpu=cpu, memory=f"{mib}Mi", memory_limit="64Gi")
    manifest["spec"]["containers"][0]["resources"]["limits"].update(limits)
    manifest["metadata"].update(
        name=f"{on}-{mib}",
        annotations={"note": "caf\u00e9 \U0001f680"},
        ownerReferences=[{"kind": owner}] if owner else [],
    )
    manifest["metadata"].update(metadata)
    return {**manifest, "spec": {**manifest["spec"], "nodeName": on, **spec}, "status": {"phase": phase}}


def daemon(on, mib):
    return pod(on, mib, owner="DaemonSet")


def affinity(*terms, part="matchExpressions"):
    """Each term is a list of requirements, each a key, an operator and any values."""
    listed = [
        {part: [{"key": key, "operator": operator, "values": values} for key, operator, *values in term]}
        for term in terms
    ]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": listed}}}
