"""Checks of the plain arguments that callers pass. A wrong one is an `InputError`, and is never ignored."""

from __future__ import annotations

import math
import numbers
from typing import Any, Union

from kubeslice.errors import InputError, bad_argument
from kubeslice.findings import quoted
from kubeslice.model.names import parse_pod_uid
from kubeslice.model.pods import Pod, PodSlice
from kubeslice.model.usage import PodUsage

PodOrUid = Union[str, Pod, PodSlice, PodUsage]


def wrong_argument(name: str, value: object, fix: str) -> InputError:
    return bad_argument(f"{name} is {quoted(value)}", fix)


def check_seconds(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or math.isnan(value) or value < 0:
        raise wrong_argument(name, value, "give a number of seconds, 0 or more")


def check_flags(**flags: object) -> None:
    """A string such as "false", perhaps from the environment, would count as true."""
    for name, value in flags.items():
        if value and isinstance(value, (str, bytes)):
            raise wrong_argument(name, value, "give True or False")


def uid_argument(value: object) -> str:
    """Takes a UID, or a pod that kubeslice returned, and gives the UID."""
    if isinstance(value, (Pod, PodSlice, PodUsage)):
        return value.uid
    if value is None or isinstance(value, (bool, float, bytes, dict, list)):
        raise wrong_argument("uid", value, "give the pod's UID, which is `read_pod(manifest).uid`")
    return parse_pod_uid(str(value))
