"""A small CRI client for containerd, with curl for gRPC. Fields go by their numbers in CRI's api.proto."""

import subprocess

IMAGE = "localhost/busybox:test"
_NODE = 2


def _varint(number):
    number &= 2**64 - 1
    groups = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def encode(value):
    """A dict is a message, and a list is a repeated field."""
    if isinstance(value, str):
        return value.encode()
    encoded = b""
    for number, values in value.items():
        for item in values if isinstance(values, list) else [values]:
            if isinstance(item, int):
                encoded += _varint(number << 3) + _varint(item)
            else:
                encoded += _varint(number << 3 | 2) + _varint(len(inner := encode(item))) + inner
    return encoded


def call(method, request):
    """The reply's first field, which is an ID where there is one."""
    body = encode(request)
    done = subprocess.run(
        [
            *("curl", "-sS", "--http2-prior-knowledge", "--unix-socket", "/run/containerd/containerd.sock"),
            *("-H", "content-type: application/grpc", "-H", "te: trailers", "-D", "/dev/stderr"),
            *("--data-binary", "@-", f"http://localhost/runtime.v1.RuntimeService/{method}"),
        ],
        input=b"\0" + len(body).to_bytes(4, "big") + body,
        capture_output=True,
    )
    assert b"grpc-status: 0" in done.stderr, done.stderr
    return done.stdout[7:].decode()


class Sandbox:
    def __init__(self, pod):
        self._security = {1: _NODE, 2: 1, 3: _NODE}  # The network, PID and IPC namespaces.
        linux = {1: pod.cgroup_parent, 2: {1: self._security}}
        self._config = {1: {1: pod.name, 2: pod.uid, 3: pod.namespace}, 8: linux}
        self.id = call("RunPodSandbox", {1: self._config})

    def start(self, name, command, cri):
        resources = {
            1: cri["cpu_period"],
            2: cri["cpu_quota"],
            3: cri["cpu_shares"],
            4: cri["memory_limit_in_bytes"],
            5: cri["oom_score_adj"],
            8: [{1: pages["page_size"], 2: pages["limit"]} for pages in cri["hugepage_limits"]],
            9: [{1: file, 2: value} for file, value in cri["unified"].items()],
            10: cri["memory_swap_limit_in_bytes"],
        }
        config = {1: {1: name}, 2: {1: IMAGE}, 3: command, 15: {1: resources, 2: {3: self._security}}}
        container_id = call("CreateContainer", {1: self.id, 2: config, 3: self._config})
        call("StartContainer", {1: container_id})
        return container_id

    def remove(self):
        call("RemovePodSandbox", {1: self.id})
