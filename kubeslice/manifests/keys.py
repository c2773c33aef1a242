"""The keys of a Pod manifest: the valid ones, and likely typos."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from kubeslice.findings import quoted
from kubeslice.model.syntax import closest

_MOST_COMPARED = 100
_PARENT_KEYS = {
    "resources": "a container",
    "limits": "resources",
    "requests": "resources",
    "cpu": "requests or limits",
    "memory": "requests or limits",
    "containers": "spec",
    "initContainers": "spec",
    "overhead": "spec",
}


class KnownKeys(NamedTuple):
    """The keys of one mapping in a manifest. Keys outside `usual` are allowed, but are checked for typos."""

    read: frozenset[str]
    usual: frozenset[str]


def _known_keys(read: str, ignored: str) -> KnownKeys:
    return KnownKeys(frozenset(read.split()), frozenset(f"{read} {ignored}".split()))


POD = _known_keys("metadata spec status", "apiVersion kind")
METADATA = _known_keys(
    "name namespace uid annotations",
    "labels generateName generation resourceVersion creationTimestamp deletionTimestamp "
    "deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink",
)
SPEC = _known_keys(
    "containers initContainers overhead resources nodeName priority priorityClassName",
    "activeDeadlineSeconds affinity automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
    "ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride "
    "imagePullSecrets nodeSelector os preemptionPolicy readinessGates resourceClaims restartPolicy "
    "runtimeClassName schedulerName schedulingGates securityContext serviceAccount serviceAccountName "
    "setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations "
    "topologySpreadConstraints volumes",
)
CONTAINER = _known_keys(
    "resources restartPolicy",
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe "
    "resizePolicy restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath "
    "terminationMessagePolicy tty volumeDevices volumeMounts workingDir",
)
RESOURCE_KEYS = _known_keys("requests limits", "claims")


def unusual(block: Mapping[Any, Any], usual: frozenset[str]) -> Iterator[Any]:
    """The keys outside `usual`. Only the first hundred are given, because looking for a typo is slow."""
    return islice((key for key in block if key not in usual), _MOST_COMPARED)


def typos(block: Mapping[Any, Any], known: KnownKeys) -> Iterator[tuple[str, str, str]]:
    """The code, cause and fix of each key that was meant to be one that kubeslice reads."""
    for key in unusual(block, known.usual):
        if key in _PARENT_KEYS:
            yield "key-misplaced", f"{key} is at the wrong indentation", f"put it under {_PARENT_KEYS[key]}"
        elif isinstance(key, str) and (meant := closest(key, known.read, 0.8)):
            typo = "has the wrong case" if key.lower() == meant.lower() else "is not a field"
            yield "key-misspelt", f"{quoted(key)} {typo}", f"write {meant}"
        elif known is RESOURCE_KEYS:
            yield "key-misspelt", f"{quoted(key)} is not a field", "write requests or limits"


def misplaced_resources(container: Mapping[str, Any]) -> str | None:
    """The key, such as `ports`, under which a container's resources were indented by mistake."""
    for key, value in container.items():
        if not isinstance(value, str):
            for inner in value if isinstance(value, list) else (value,):
                if isinstance(inner, dict) and "resources" in inner:
                    return key
    return None
