"""Read what a manifest says about a container's processes. No message here quotes a variable's value.

Every field that limits what a process may do is either read or listed as unsupported. A misspelt or misplaced
field is a fault, because the container would otherwise run with more privileges than its author meant.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kubeslice.findings import quoted
from kubeslice.manifests import keys
from kubeslice.model.pods import ProcessSettings
from kubeslice.model.syntax import closest

MAX_ID = 2**31 - 1

_CausesAndFixes = list[tuple[str, str]]

_NOTHING = ProcessSettings()
_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_CAPABILITY = re.compile(r"[A-Za-z_]{1,40}")


def is_id(value: object) -> bool:
    return type(value) is int and 0 <= value <= MAX_ID


def _is_list_of(value: object, is_item: Callable[[Any], object]) -> bool:
    return isinstance(value, (list, tuple)) and all(map(is_item, value))


def _is_capabilities(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        key in ("add", "drop")
        and _is_list_of(names or (), lambda name: isinstance(name, str) and _CAPABILITY.fullmatch(name))
        for key, names in value.items()
    )


def _is_confining(profile: object) -> bool:
    return not isinstance(profile, Mapping) or profile.get("type") != "Unconfined"


_ID = is_id, f"give a number from 0 to {MAX_ID}"
_BOOLEAN = (lambda value: isinstance(value, bool)), "give true or false"
# The fields of a securityContext that are obeyed, each with a test of its value and the fix if that fails.
_OBEYED: Mapping[str, tuple[Callable[[Any], bool], str]] = {
    "runAsUser": _ID,
    "runAsGroup": _ID,
    "fsGroup": _ID,
    "supplementalGroups": (lambda value: _is_list_of(value, is_id), "give a list of group IDs"),
    "runAsNonRoot": _BOOLEAN,
    "allowPrivilegeEscalation": _BOOLEAN,
    "capabilities": (_is_capabilities, "give lists of names, such as NET_RAW, under add and drop"),
}
# The fields that need a runtime, each with a test of whether its value asks for anything.
_NEEDS_RUNTIME: Mapping[str, Callable[[Any], bool]] = {
    "readOnlyRootFilesystem": bool,
    "sysctls": bool,
    "seLinuxOptions": lambda options: any(options.values() if isinstance(options, Mapping) else [options]),
    "seccompProfile": _is_confining,
    "appArmorProfile": _is_confining,
}
# These fields only lift a runtime's restrictions, or concern images, volumes or Windows.
_WITHOUT_EFFECT = (
    "privileged procMount supplementalGroupsPolicy fsGroupChangePolicy seLinuxChangePolicy windowsOptions"
)
_SECURITY_KEYS = frozenset((*_OBEYED, *_NEEDS_RUNTIME, *_WITHOUT_EFFECT.split()))
_SPEC_KEYS = frozenset(("securityContext", "hostUsers", "runtimeClassName"))
_CONTAINER_KEYS = frozenset(("securityContext", "env", "workingDir"))


def read_process(
    spec: Mapping[str, Any], container: Mapping[str, Any], path: str, annotations: Mapping[str, Any]
) -> ProcessSettings:
    annotation = f"{_APPARMOR_ANNOTATION}{container.get('name')}"
    has_profile = annotations.get(annotation) not in (None, "", "unconfined")
    if not has_profile and _says_nothing(spec, container):
        return _NOTHING
    faults = [
        *_stray_keys(spec, "spec", keys.SPEC.usual, _SPEC_KEYS),
        *_stray_keys(container, path, keys.CONTAINER.usual, _CONTAINER_KEYS),
    ]
    of_container = _security_context(container, path, faults)
    security = {**_security_context(spec, "spec", faults), **of_container}
    asks_for_runtime = {
        f"{path if key in of_container else 'spec'}.securityContext.{key}": asks(security[key])
        for key, asks in _NEEDS_RUNTIME.items()
        if key in security
    }
    asks_for_runtime["spec.hostUsers"] = spec.get("hostUsers") not in (None, True)
    asks_for_runtime["spec.runtimeClassName"] = bool(spec.get("runtimeClassName"))
    asks_for_runtime[f"the annotation {annotation}"] = has_profile
    cwd = container.get("workingDir") or None
    if cwd is not None and not (isinstance(cwd, str) and cwd.startswith("/")):
        faults.append((f"{path}.workingDir is {quoted(cwd)}", "give an absolute path"))
    env = _plain_values(container.get("env") or [], f"{path}.env", faults)
    groups = {security.get("fsGroup"), *security.get("supplementalGroups", ())}
    capabilities = security.get("capabilities", {})
    return ProcessSettings(
        env=env,
        cwd=cwd,
        uid=security.get("runAsUser"),
        gid=security.get("runAsGroup"),
        groups=tuple(sorted(group for group in groups if group is not None)),
        forbids_root=bool(security.get("runAsNonRoot") or security.get("runAsUser")),
        no_new_privileges=security.get("allowPrivilegeEscalation") is False,
        dropped_capabilities=_capability_names(capabilities.get("drop")),
        added_capabilities=_capability_names(capabilities.get("add")),
        faults=tuple(faults),
        unsupported=tuple(field for field, asks in asks_for_runtime.items() if asks),
    )


def _says_nothing(spec: Mapping[str, Any], container: Mapping[str, Any]) -> bool:
    """A shortcut for the common case, because every container is read at every sync."""
    return (
        not any(map(container.get, _CONTAINER_KEYS))
        and not (spec.get("securityContext") or spec.get("runtimeClassName"))
        and spec.get("hostUsers") is None
        and keys.SPEC.usual.issuperset(spec)
        and keys.CONTAINER.usual.issuperset(container)
    )


def _stray_keys(
    block: Mapping[str, Any], path: str, usual: frozenset[str], read: frozenset[str]
) -> Iterator[tuple[str, str]]:
    for key in keys.unusual(block, usual):
        if key in _SECURITY_KEYS:
            yield f"{path}: {key} is at the wrong indentation", "put it under securityContext"
        elif meant := closest(str(key), read, 0.8):
            yield f"{path}: {quoted(key)} is not a field", f"write {meant}"


def _security_context(parent: Mapping[str, Any], path: str, faults: _CausesAndFixes) -> dict[str, Any]:
    """The fields that are set and valid."""
    context, path = parent.get("securityContext") or {}, f"{path}.securityContext"
    if not isinstance(context, Mapping):
        faults.append((f"{path} is {quoted(context)}", "give a mapping"))
        return {}
    for key in keys.unusual(context, _SECURITY_KEYS):
        meant = closest(str(key), _SECURITY_KEYS, 0.8)
        fix = f"write {meant}" if meant else "remove it"
        faults.append((f"{path}: {quoted(key)} is not a field that kubeslice knows", fix))
    for key in sorted(getattr(context, "repeated", ())):
        faults.append((f"{path}: {quoted(key)} is repeated", "remove one of the two"))
    fields = {key: value for key, value in context.items() if value is not None}
    for key, (is_valid, fix) in _OBEYED.items():
        if key in fields and not is_valid(fields[key]):
            faults.append((f"{path}.{key} is {quoted(fields.pop(key))}", fix))
    return fields


def _capability_names(listed: Any) -> frozenset[str]:
    return frozenset(name.lower().removeprefix("cap_") for name in listed or ())


def _plain_values(listed: object, path: str, faults: _CausesAndFixes) -> dict[str, str]:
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
