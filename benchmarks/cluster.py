"""`plan --cluster` on 500 nodes and 20,000 full-size pods, beside Python's own parser on the same file."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from typing import IO

from benchmarks.common import CHECKOUT

NODES, PODS = 500, 20_000


def write_cluster(file: IO[str]) -> None:
    size = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "100Gi", "pods": "110"}
    pod = json.loads((CHECKOUT / "tests/recordings/kops/pods.json").read_text())["items"][0]
    variables = [{"name": f"SETTING_{number}", "value": "x" * 40} for number in range(100)]
    pod["spec"]["containers"][0]["env"] = variables
    file.write('{"kind": "List", "items": [')
    for number in range(NODES):
        status = {"capacity": size, "allocatable": size}
        file.write(json.dumps({"kind": "Node", "metadata": {"name": f"n{number}"}, "status": status}) + ",")
    for number in range(PODS):
        pod["metadata"].update(uid=f"u{number}", annotations={"note": "\U0001f680"})
        pod.update(kind="Pod", spec={**pod["spec"], "nodeName": f"n{number % NODES}"})
        file.write("," * bool(number) + json.dumps(pod, indent=4, ensure_ascii=False))
    file.write("]}")
    file.flush()


def measure(*arguments: str) -> tuple[float, int]:
    """The seconds and the peak in mebibytes."""
    began = time.perf_counter()
    _, status, use = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *arguments], os.environ), 0)
    assert os.waitstatus_to_exitcode(status) == 0
    return time.perf_counter() - began, use.ru_maxrss >> 10


def main() -> None:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        write_cluster(file)
        ours = measure("-m", "kubeslice", "plan", "--cluster", file.name, "--protection=full")
        theirs = measure("-c", "import json, sys; json.load(open(sys.argv[1], 'rb'))", file.name)
        print(f"{os.path.getsize(file.name) >> 20} MiB of JSON")
    print(f"time: {ours[0]:.1f} s = {ours[0] / theirs[0]:.2f} x json.load")
    print(f"memory: {ours[1]} MiB = {ours[1] / theirs[1]:.2f} x json.load")


if __name__ == "__main__":
    main()
