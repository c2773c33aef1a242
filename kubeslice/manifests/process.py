"""Read a container's `env` and the user that it runs as. No message here quotes a variable's value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kubeslice.findings import quoted
from kubeslice.model.pods import ProcessSettings
from kubeslice.model.syntax import closest

MAX_ID = 2**31 - 1

_NOTHING = ProcessSettings()
_READ = frozenset(("runAsUser", "runAsGroup", "runAsNonRoot"))
Faults = list[tuple[str, str]]


def read_process(spec: Mapping[str, Any], container: Mapping[str, Any], path: str) -> ProcessSettings:
    if not (container.get("env") or container.get("securityContext") or spec.get("securityContext")):
        return _NOTHING
    faults: Faults = []
    security = {**_security(spec, "spec", faults), **_security(container, path, faults)}
    env = _plain_values(container.get("env") or [], f"{path}.env", faults)
    uid, gid = security.get("runAsUser"), security.get("runAsGroup")
    return ProcessSettings(env, uid, gid, bool(security.get("runAsNonRoot") or uid), tuple(faults))


def _security(parent: Mapping[str, Any], path: str, faults: Faults) -> dict[str, Any]:
    context, path = parent.get("securityContext") or {}, f"{path}.securityContext"
    if not isinstance(context, Mapping):
        faults.append((f"{path} is {quoted(context)}", "give a mapping"))
        return {}
    found = {}
    for key, value in context.items():
        if key not in _READ:
            # A typo here would let the container run as root.
            if str(key).lower().startswith("run") and (meant := closest(str(key), _READ, 0.8)):
                faults.append((f"{path}: {quoted(key)} is not a field", f"write {meant}"))
        elif key == "runAsNonRoot" and not isinstance(value, (bool, type(None))):
            faults.append((f"{path}.{key} is {quoted(value)}", "give true or false"))
        elif key != "runAsNonRoot" and value is not None and not is_id(value):
            faults.append((f"{path}.{key} is {quoted(value)}", f"give a number from 0 to {MAX_ID}"))
        elif value is not None:
            found[key] = value
    return found


def is_id(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_ID


def _plain_values(listed: object, path: str, faults: Faults) -> dict[str, str]:
    """A `valueFrom` needs an API server, so it is left to the caller."""
    if not isinstance(listed, (list, tuple)):
        faults.append((f"{path} is not a list", "give a list of names and values"))
        return {}
    env = {}
    for index, entry in enumerate(listed):
        if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
            faults.append((f"{path}[{index}] has no name", "give each entry a name and a value"))
        elif not isinstance(entry.get("value"), (str, type(None))):
            faults.append((f"{path}[{index}].value is not a string", "put it in quotes"))
        elif entry.get("valueFrom") is None:
            env[entry["name"]] = entry.get("value") or ""
    return env
