"""Lines of the kubelet's own input that have no effect, since an option of `install` outranks them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kubeslice.config.export import explain
from kubeslice.findings import Finding, info, warning
from kubeslice.inputs.desired import Desired
from kubeslice.inputs.evaluate import as_kubelet_has_it
from kubeslice.model.daemons import FOLLOWED


class Outranked(NamedTuple):
    name: str
    original: str
    """The value in the kubelet's own input."""
    origin: str
    given: str


def find_outranked(desired: Desired, configured: Desired | None) -> Iterator[Outranked]:
    """`configured` is the kubelet's input together with the settings that result from `desired`."""
    node = desired.node
    if not (configured and node.kubelet and desired.options.kubelet_drop_in):
        return
    original = as_kubelet_has_it(node.kubelet, node, desired.options).written
    wanted, given = (
        {name: text for name, text, _ in explain(each.written)} for each in (desired, configured)
    )
    for name, text, origin in explain(original):
        is_written = name in original.provenance.origins and text != "{}"
        is_followed = desired.written.provenance.origins.get(name) == FOLLOWED
        if is_written and not is_followed and text not in (wanted.get(name), given.get(name)):
            yield Outranked(name, text, origin, given.get(name, "nothing"))


def check_outranked(desired: Desired, configured: Desired | None) -> Iterator[Finding]:
    """A line gets a warning only if it has changed since `install`, which showed its earlier value."""
    record = desired.node.stored.record
    if not (record and desired.is_discovered):
        return
    for name, original, origin, given in find_outranked(desired, configured):
        cause = (
            f"{origin}: {name} is {original}, but an option of `kubeslice install` outranks that with {given}"
        )
        if record.outranked.get(name) == original:
            yield info("setting-outranked", cause)
        else:
            fix = "install again with the value that you want, or run `kubeslice install` to confirm"
            yield warning("setting-outranked", cause, fix)
