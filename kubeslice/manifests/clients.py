"""Convert the official client's pods to manifests: a `V1Pod`, its `to_dict()`, or the dynamic client's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

# These tables hold the fields that kubeslice reads. None marks a value that is taken as it is.
_AMOUNTS = dict.fromkeys(("requests", "limits"))
_SECURITY = {
    **dict.fromkeys(("runAsUser", "runAsGroup", "runAsNonRoot", "fsGroup", "supplementalGroups")),
    **dict.fromkeys(("allowPrivilegeEscalation", "readOnlyRootFilesystem", "sysctls")),
    "capabilities": dict.fromkeys(("add", "drop")),
    "seLinuxOptions": dict.fromkeys(("user", "role", "type", "level")),
    "seccompProfile": {"type": None},
    "appArmorProfile": {"type": None},
}
_CONTAINER = {
    "name": None,
    "restartPolicy": None,
    "workingDir": None,
    "resources": _AMOUNTS,
    "env": dict.fromkeys(("name", "value", "valueFrom")),
    "securityContext": _SECURITY,
}
_ALLOCATION = {"name": None, "allocatedResources": None, "resources": _AMOUNTS}
_POD = {
    "kind": None,
    "metadata": dict.fromkeys(("name", "namespace", "uid", "annotations", "resourceVersion")),
    "spec": {
        **dict.fromkeys(("overhead", "nodeName", "priority", "priorityClassName")),
        **dict.fromkeys(("hostUsers", "runtimeClassName")),
        "containers": _CONTAINER,
        "initContainers": _CONTAINER,
        "resources": _AMOUNTS,
        "securityContext": _SECURITY,
        "tolerations": dict.fromkeys(("key", "operator", "value", "effect")),
    },
    "status": {
        **dict.fromkeys(("phase", "qosClass", "resize", "allocatedResources")),
        "conditions": dict.fromkeys(("type", "status")),
        "containerStatuses": _ALLOCATION,
        "initContainerStatuses": _ALLOCATION,
        "resources": _AMOUNTS,
    },
}


def from_client(value: Any, fields: Mapping[str, Any] | None = _POD) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, list):
        return [from_client(item, fields) for item in value]
    if fields is None:
        # The dynamic client turns every map into an object, even that of a container's requests.
        return value if isinstance(value, Mapping) else getattr(value, "__dict__", value)
    return {key: from_client(_field(value, key), inner) for key, inner in fields.items()}


def _field(value: Any, key: str) -> Any:
    """The typed client spells its fields in snake case, and the dynamic client as the API does."""
    for name in (_snake_case(key), key):
        field = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if field is not None:
            return field
    return None


@cache
def _snake_case(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
