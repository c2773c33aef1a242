"""A typo gets a message with its place, cause and fix. Sound settings of other kinds get none."""

import pytest

from .support import HEADER, findings, read

OTHER_KEYS = """
    address allowedUnsafeSysctls authentication clusterDNS clusterDomain containerLogMaxFiles
    containerRuntimeEndpoint cpuManagerReconcilePeriod crashLoopBackOff enableServer
    evictionMaxPodGracePeriod experimentalAllowedUnsafeSysctls imageMinimumGCAge
    kernelMemcgNotification kubeAPIBurst kubeAPIQPS kubeconfigPath
    maxOpenFiles memoryManagerPolicyOptions systemPartition
    maxParallelImagePulls memorySwapBehavior nodeStatusMaxImages podCIDR podLogsDir
    registryPullQPS resolvConf runtimeRequestTimeout staticPodPath syncFrequency
    topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope userNamespaces
"""
OTHER_FLAGS = """
    cpu-manager-reconcile-period eviction-max-pod-grace-period
    experimental-mounter-path kernel-memcg-notification kube-api-burst kube-api-qps kubeconfig
    max-open-files node-labels pod-cidr pod-manifest-path register-node resolv-conf
    runtime-request-timeout topology-manager-policy topology-manager-policy-options v
"""


@pytest.mark.parametrize(
    ("content", "line", "cause", "fix"),
    [
        ("kubeReserved:\n  memory: 100mb", 2, "unknown unit", "100Mi"),
        ("kubeReserved:\n  memory: 1GB", 2, "unknown unit", "1Gi"),
        ("kubeReserved:\n  memory: 1,5Gi", 2, "comma", "1.5Gi"),
        ("kubeReserved:\n  memory: 256m", 2, "thousandth", "256Mi"),
        ("kubeReserved:\n  memory:", 2, "empty", "512Mi"),
        ("kubeReserved:\n  memory: true", 2, "not an amount", "give"),
        ("kubeReserved:\n  Memory: 1Gi", 2, "not known", "memory"),
        ("kubeReserved:\n  memory:1Gi", 1, "blank after the colon", "name: value"),
        ("kubeReserved:\n  - memory: 1Gi", 1, "a list", "a map"),
        ("kubeReserved:\n  memory: {{ size }}", 2, "template", ""),
        ("kubeReserved:\n  memory: {{ size }}Mi", 2, "template", "render"),
        ("kubeReserved:\n  memory: ${SIZE}", 2, "template", "render"),
        ("maxPods: '{{ pods }}'", 1, "template", "value itself"),
        ("maxPods: 0110", 1, "octal", "110"),
        ("maxPods: 1\nkubeReserverd: {}", 2, "not a setting", "kubeReserved"),
        ("KubeReserved: {}", 1, "wrong case", "kubeReserved"),
        ("kube-reserved: cpu=1", 1, "not a setting", "kubeReserved"),
        ("featureGates: {MemoryQOS: true}", 1, "gate", "MemoryQoS"),
        ("kubeReserved: {}\nmemory: 1Gi", 2, "indentation", "under kubeReserved"),
        ("maxPods: 1\npid.available: 5%", 2, "indentation", "under evictionHard"),
        ("maxPods: 1\nlogging:\n  podPidsLimit: 5", 3, "indented under 'logging'", "same indentation"),
        ("kubeReserved:\n  cpu: 1m\n  maxPods: 5", 3, "indented under 'kubeReserved'", "same indentation"),
        ("kubelet:\n  maxPods: 5\npodPidsLimit: 5", 3, "indentation", "under kubelet"),
        ("maxPods: 1\nmaxPods: 2", 2, "repeated", "remove one"),
        ("kubeReserved:\n  cpu: 1m\n  cpu: 2m", 3, "repeated", "remove one"),
        ("kubeReserved:\n\tcpu: 1m", 2, "tab", "spaces"),
        ("```yaml\nmaxPods: 1\n```", 1, "Markdown", "backticks"),
        ('{\n// pods\n"maxPods": 1}', 2, "// comments", "remove"),
        ("kubelet-args: [max-pods=3]", 1, "not known", "kubelet-arg"),
        ("kubeletExtraArgs: {v: 2}\nmax-pods: 3", 2, "indentation", "other flags"),
        ("--kube-reserved=memory=1,5Gi", 1, "comma", "1.5Gi"),
        ("--kube-reserved=cpu=1, memory=1Gi", 1, "stray word", "no blank"),
        ("--kube-reserved=cpu=1;memory=1Gi", 1, "together", "comma"),
        ("--eviction-hard=memory.available=1Gi", 1, "has no <", "memory.available<1Gi"),
        ("--v=2\n--kube-reserve=cpu=1", 2, "no flag", "--kube-reserved"),
        ("--v=2 \u2013max-pods=3", 1, "two hyphens", "--max-pods"),
        ("--max-pods --v=2", 1, "no value", "--max-pods=VALUE"),
        ("--cgroups-per-qos false", 1, "stray word", "--cgroups-per-qos=VALUE"),
        ('KUBELET_ARGS="--max-pods=3', 1, "never closed", "close"),
        ("[Service]\nEnvironment=KUBELET_ARGS=--v=2 --max-pods=3", 2, "outside", "Environment="),
        ("[Service]\nExecStart=/bin/kubelet\n  --max-pods=3", 3, "not continued", "backslash"),
    ],
)
def test_a_typo_is_an_error_with_place_cause_and_fix(tmp_path, content, line, cause, fix):
    (finding,) = findings(tmp_path, content)
    assert finding.severity == "error"
    assert finding.message.startswith(f"{tmp_path}/1:{line}: ")
    assert cause in finding.message
    assert fix in finding.fix


@pytest.mark.parametrize(
    ("content", "code", "fix"),
    [
        (HEADER + "kubeReserved: {cpu: 0.10}", "unquoted-number", '"0.10"'),
        (HEADER + "reservedSystemCPUs: 0", "unquoted-number", '"0"'),
        (HEADER + "maxPods: '40'", "kubelet-refuses", "write 40"),
        (HEADER + "enforceNodeAllocatable: pods", "kubelet-refuses", '["pods"]'),
        ("kind: KubeletConfiguration", "kubelet-refuses", "v1beta1"),
        (HEADER + "kubeReserved:", "value-empty", "give a value"),
        (HEADER + "runtimeCgroups: /a.slice", "flag-only", "--runtime-cgroups"),
        ("--max-pods=3 --config-dir=/etc/k.d", "part-not-read", "--config-dir"),
    ],
)
def test_what_can_be_read_but_would_trouble_the_kubelet_is_a_warning(tmp_path, content, code, fix):
    (finding,) = findings(tmp_path, content)
    assert (finding.severity, finding.code) == ("warning", code)
    assert fix in finding.fix


@pytest.mark.parametrize("number", ["0.1", "1e3", "010", "9007199254740993", "1.10"])
def test_unquoted_numbers_are_read_as_typed(tmp_path, number):
    assert read(tmp_path, f"kubeReserved: {{memory: {number}}}").kube_reserved == {"memory": number}


def test_other_settings_pass_in_silence(tmp_path):
    keys = "".join(f"{key}: {{{{ unfilled }}}}\n{key}: x\n" for key in OTHER_KEYS.split())
    flags = " ".join(f"--{flag}=x" for flag in OTHER_FLAGS.split())
    assert findings(tmp_path, HEADER + keys + "evictionSoft: null", flags) == []
