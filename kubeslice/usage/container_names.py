"""Find a container's name. A runtime names its scope after the container's ID alone."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Collection

from kubeslice.kernel.files import read
from kubeslice.kernel.machine import Machine
from kubeslice.model.distributions import DISTRIBUTIONS
from kubeslice.model.names import container_of_scope

SANDBOX = "POD"
"""The name that cAdvisor and CRI-O give to a pod's sandbox."""

_RUNTIME_SCOPE = re.compile(r"(?:cri-containerd|crio|docker)-([0-9a-f]{64})\.scope")
_BUNDLES = (
    "/run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json",
    *{known.bundle for known in DISTRIBUTIONS if known.bundle},
    "/run/containers/storage/overlay-containers/{}/userdata/config.json",
)


class ContainerNames:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._known: dict[str, str] = {}

    def of(self, unit: str) -> str:
        """The unit's own name stands in for one that cannot be found."""
        scope = None if unit in self._known else _RUNTIME_SCOPE.fullmatch(unit)
        if scope and (name := self._from_bundle(scope[1]) or self._from_log_link(scope[1])):
            self._known[unit] = name
        return self._known.get(unit) or container_of_scope(unit) or unit

    def keep_only(self, units: Collection[str]) -> None:
        self._known = {unit: name for unit, name in self._known.items() if unit in units}

    def _from_bundle(self, container_id: str) -> str | None:
        """containerd and CRI-O put the name in the OCI config of a container that runs."""
        for bundle in _BUNDLES:
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                config = read(self._machine.locate(bundle.format(container_id)))
                annotations = json.loads(config or "")["annotations"]
                if annotations.get("io.kubernetes.cri.container-type") == "sandbox":
                    return SANDBOX
                return str(
                    annotations.get("io.kubernetes.cri.container-name")
                    or annotations["io.kubernetes.container.name"]
                )
        return None

    def _from_log_link(self, container_id: str) -> str | None:
        """A kubelet keeps a link called POD_NAMESPACE_CONTAINER-ID.log, also after the container's end."""
        suffix = f"-{container_id}.log"
        links = self._machine.glob(f"/var/log/containers/*_*_*{suffix}")
        return next((link.removesuffix(suffix).rpartition("_")[2] for link in links), None)
