"""What only some versions of the kubelet accept."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeslice.errors import bad_argument
from kubeslice.findings import Finding, Place, quoted, warning
from kubeslice.model.limits import DEFAULT_PERIOD_USEC
from kubeslice.model.parsed_settings import KubeletVersion, ParsedSettings

HUGEPAGE_GATE = "HugepageAwareEviction"
"""kubeslice heeds this gate, and no kubelet up to 1.36 knows it."""
CONFIG_DIR_VARIABLE = "KUBELET_CONFIG_DROPIN_DIR_ALPHA"

# The first version with each change.
CONFIG_DIR_ENABLED = (1, 30)
DRIVER_FROM_RUNTIME = (1, 31)
K3S_DROP_INS = (1, 32)
COMPRESSIBLE = (1, 32)
DROP_INS_DELETE = (1, 32)
FAILS_ON_CGROUP_V1 = (1, 35)
_PERIOD_WITHOUT_GATE = (1, 36)
_TIERED_RESERVATION = (1, 36)
_MEMORY_QOS_ON = (1, 37)
HUGEPAGE_GATE_KNOWN = (1, 37)
HUGEPAGES_RESERVABLE = (1, 38)


def find_version(text: str) -> KubeletVersion | None:
    """The version in text such as `1.29` or `Kubernetes v1.34.3+k3s1`."""
    match = re.search(r"(?:^|\s)v?1\.([0-9]{1,3})(?![0-9])(?:[.+-]\S*)?(?:\s|$)", text)
    return (1, int(match[1])) if match else None


def parse_version(text: object) -> KubeletVersion | None:
    """A version that the caller gave. A number is refused, because 1.30 would be read as 1.3."""
    version = find_version(text) if isinstance(text, str) else None
    if text is not None and not version:
        cause = f"the kubelet's version is {quoted(text)}"
        raise bad_argument(cause, 'write it as text, like "1.34" or "v1.34.3"')
    return version


def is_before(settings: ParsedSettings, version: KubeletVersion) -> bool:
    """Whether the kubelet is known to be older than `version`."""
    return (settings.kubelet_version or version) < version


def name_of_kubelet(settings: ParsedSettings) -> str:
    version = settings.kubelet_version
    return f"kubelet {version[0]}.{version[1]}" if version else "the kubelet"


def gates_needed(settings: ParsedSettings) -> dict[str, str]:
    """Each gate that this kubelet has off by default, with the key of the setting that needs it on."""
    needed = {}
    if settings.cfs_period_usec != DEFAULT_PERIOD_USEC and is_before(settings, _PERIOD_WITHOUT_GATE):
        needed["CustomCPUCFSQuotaPeriod"] = "cpuCFSQuotaPeriod"
    if settings.tiered_reservation and is_before(settings, _MEMORY_QOS_ON):
        needed["MemoryQoS"] = "memoryReservationPolicy"
    return needed


def find_version_faults(settings: ParsedSettings) -> Iterator[Finding]:
    """The settings that this version of the kubelet refuses or ignores. Empty if the version is unknown."""
    kubelet, provenance = name_of_kubelet(settings), settings.provenance

    def refused(place: Place, what: str, fix: str) -> Finding:
        return warning("kubelet-refuses", f"{kubelet} refuses {what}", fix).at(place)

    for reservation in settings.reservations:
        if reservation.enforcement == "compressible" and is_before(settings, COMPRESSIBLE):
            word = f"{reservation.title}-compressible"
            yield refused(provenance.place("enforceNodeAllocatable"), word, "remove it, or upgrade to 1.32")
    gates = settings.feature_gates
    for gate, key in gates_needed(settings).items():
        if key == "memoryReservationPolicy" and is_before(settings, _TIERED_RESERVATION):
            yield warning("gate-off", f"{provenance.place(key)}: {kubelet} ignores it", "upgrade to 1.36")
        elif not gates.get(gate, gates.get("AllAlpha")):
            yield refused(
                provenance.place(key), f"it without the {gate} gate", f"set featureGates: {{{gate}: true}}"
            )
    # A gate that was typed on kubeslice's command line never reaches the kubelet.
    is_in_file = not provenance.origins.get(f"featureGates.{HUGEPAGE_GATE}", "--").startswith("--")
    if is_in_file and is_before(settings, HUGEPAGE_GATE_KNOWN):
        yield refused(provenance.place("featureGates", HUGEPAGE_GATE), "this gate", "remove it")
    if is_before(settings, HUGEPAGES_RESERVABLE):
        for name in provenance.origins:
            if name.startswith(("kubeReserved.hugepages-", "systemReserved.hugepages-")):
                yield refused(provenance.place(name), "to reserve huge pages", "remove it")
