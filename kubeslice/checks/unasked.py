"""The commonest faults that a kubelet would report itself. Used when none can be run, as in an image."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeslice.findings import Finding, Place, error, quoted
from kubeslice.kubelet.node_kubelet import NodeKubelet
from kubeslice.model.kubelet_versions import is_before, name_of_kubelet
from kubeslice.model.parsed_settings import ParsedSettings

# Each flag is under the first version that exits on it. kubeslice supports 1.29 and later.
_GONE_FLAGS = {
    (1, 29): "network-plugin cni-bin-dir cni-conf-dir docker-endpoint image-pull-progress-deadline "
    "dynamic-config-dir logtostderr alsologtostderr log-dir log-file container-runtime allow-privileged "
    "master-service-namespace",
    (1, 30): "azure-container-registry-config",
    (1, 31): "keep-terminated-pod-volumes",
    (1, 34): "cloud-config register-schedulable",
    (1, 35): "pod-infra-container-image",
}
_GONE_GATES = {
    (
        1,
        29,
    ): "CSIMigration DynamicKubeletConfig EphemeralContainers IPv6DualStack PodSecurity TTLAfterFinished "
    "KubeletCredentialProviders RemoveSelfLink SeccompDefault TopologyManager",
    (1, 30): "ExpandedDNSConfig",
    (1, 34): "AppArmor CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders",
}
_CHOICES = {
    ("memorySwap.swapBehavior", ""): ("NoSwap", "LimitedSwap"),
    ("topologyManagerPolicy", "topology-manager-policy"): (
        "none",
        "best-effort",
        "restricted",
        "single-numa-node",
    ),
    ("topologyManagerScope", "topology-manager-scope"): ("container", "pod"),
    ("hairpinMode", "hairpin-mode"): ("promiscuous-bridge", "hairpin-veth", "none"),
    ("authorization.mode", "authorization-mode"): ("AlwaysAllow", "Webhook"),
}
_KUBERNETES_LABEL = re.compile(r"(?<![\w.-])((?:[\w.-]+\.)?(?:kubernetes|k8s)\.io/[\w.-]+)=")
_ALLOWED_LABEL = re.compile(
    r"(.*\.)?(kubelet|node)\.kubernetes\.io/.*|kubernetes\.io/(hostname|arch|os)"
    r"|beta\.kubernetes\.io/(arch|os|instance-type)|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


def check_unasked(kubelet: NodeKubelet, settings: ParsedSettings) -> Iterator[Finding]:
    name, provenance = name_of_kubelet(settings), settings.provenance

    def refused(place: Place | str, what: str, fix: str) -> Finding:
        return error("kubelet-refuses", f"{place}: {name} exits on {what}", fix, kubelet.unit or "")

    def gone(table: dict[tuple[int, int], str]) -> list[str]:
        known = settings.kubelet_version
        return [
            word for version, words in table.items() if known and known >= version for word in words.split()
        ]

    for flag in kubelet.layers.flags:
        if flag.name in gone(_GONE_FLAGS):
            yield refused(flag.origin, f"--{flag.name}, which it no longer has", "remove that flag")
    for gate in sorted(settings.feature_gates.keys() & gone(_GONE_GATES)):
        yield refused(provenance.place("featureGates", gate), "a gate that it no longer has", "remove it")
    for (key, flag_name), choices in _CHOICES.items():
        value = kubelet.given(key, flag_name)
        is_old_swap = key.startswith("memorySwap") and is_before(settings, (1, 30))
        if value and value.text not in ("", *choices) and not is_old_swap:
            yield refused(
                value.place, f"the {key} {quoted(value.text)}", f"write one of {', '.join(choices)}"
            )
    labels = [(flag.origin, flag.value) for flag in kubelet.layers.flags if flag.name == "node-labels"]
    labels += [(option.place, option.text)] if (option := kubelet.k3s_option("node-label")) else []
    for place, text in labels:
        for label in _KUBERNETES_LABEL.findall(text):
            if not _ALLOWED_LABEL.fullmatch(label):
                yield refused(
                    place, f"the label {label} in --node-labels", "remove it, and set it with `kubectl label`"
                )
