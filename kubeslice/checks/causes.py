"""Findings with one cause become one finding."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from kubeslice.findings import Finding, errors_in
from kubeslice.model.installed_files import BOOT_UNIT

# These all mean that the node has not been provisioned. The first that is found stands for the rest.
_NOT_PROVISIONED = (
    "cgroupfs-driver",
    "nothing-reserved",
    "reservation-too-small",
    "boot-not-installed",
    "no-pid-reservation",
    "hugepages-uncapped",
    "slice-missing",
    "slice-inactive",
    "controllers-missing",
    "daemon-outside-slice",
    "accounting-off",
    "login-unprotected",
)


# A node shows these while the boot unit cannot run kubeslice.
_NOT_APPLIED = (
    "slice-missing",
    "slice-inactive",
    "controllers-missing",
    "accounting-off",
    "login-unprotected",
    "drift",
    "kernel-drift",
    "kubelet-owns",
    "kubelet-outdated",
    "daemon-outside-slice",
    "charged-outside",
    "protect-ineffective",
    "boot-unit-failed",
)
# The fix for each of these is an `install`, which would be refused while the pods do not fit.
_NOT_RESERVED = ("nothing-reserved", "reservation-too-small", "protect-ineffective")


def without_symptoms(findings: Sequence[Finding], *, is_held_back: bool) -> list[Finding]:
    symptoms = _NOT_RESERVED if is_held_back else ()
    kept = [finding for finding in findings if finding.code not in symptoms]
    if not (cause := why_nothing_is_applied(kept)):
        return kept
    return [cause, *(finding for finding in kept if finding.code not in _NOT_APPLIED and finding != cause)]


def why_nothing_is_applied(findings: Sequence[Finding]) -> Finding | None:
    """The finding that says that the boot unit's program cannot be run, or could not at the last start."""
    codes = ("executable-missing", "boot-unit-failed")
    about_boot_unit = (finding for finding in errors_in(findings) if finding.subject == BOOT_UNIT)
    return next((finding for finding in about_boot_unit if finding.code in codes), None)


def without_repeats(ours: Sequence[Finding], kubelets: Sequence[Finding]) -> list[Finding]:
    """Where kubeslice and the kubelet object to the same setting, kubeslice's finding has the better fix."""
    places = {finding.place.setting for finding in errors_in(ours) if finding.place.origin}
    return [*(finding for finding in kubelets if finding.place.setting not in places), *ours]


def with_one_recommendation(findings: Sequence[Finding], protect: str) -> list[Finding]:
    """For a node on which nothing is installed. `protect` is the command that provisions it."""
    if any(finding.code == "cgroupfs-driver" for finding in findings):
        # Such a kubelet runs well, as on a stock k0s or MicroK8s. It is only kubeslice that cannot serve it.
        findings = [
            finding.with_severity("warning") if finding.code == "cgroupfs-driver" else finding
            for finding in findings
            if finding.code != "runtime-cgroupfs"
        ]
    symptoms = [
        finding for finding in findings if finding.severity == "warning" and finding.code in _NOT_PROVISIONED
    ]
    if not symptoms:
        return list(findings)
    first = min(symptoms, key=lambda finding: _NOT_PROVISIONED.index(finding.code))
    if first.code == "boot-not-installed" and any(
        finding.code == "no-pid-reservation" for finding in symptoms
    ):
        first = attrs.evolve(first, fix=f"run `{protect}`")
    return [*(finding for finding in findings if finding not in symptoms), first]
