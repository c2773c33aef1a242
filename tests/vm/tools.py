"""Programs that only some guests need: those of a cluster, older kubelets, and the loads."""

import shutil
import subprocess
from pathlib import Path

from . import cache, images

# The folder on the disk, the conda-forge packages, and the programs that are taken from them.
CONTENTS = [
    (
        ".",
        ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", images.KUBELET, "etcd"],
        ["etcd", "kube-apiserver", "kubeadm", "kubectl"],
    ),
    ("1.29", ["kubernetes-node=1.29.4"], ["kubelet"]),
    ("1.30", ["kubernetes-node=1.30.3"], ["kubelet"]),
    ("1.32", ["kubernetes-node=1.32.3"], ["kubelet"]),
]


def tools_disk() -> Path:
    return cache.cached("tools", CONTENTS, _build) / "disk.img"


def _build(result: Path) -> None:
    images.require("micromamba", "micromamba, which fetches the cluster's programs from conda-forge")
    root, prefix = result / "root", result / "prefix"
    create = [
        "micromamba",
        "create",
        "--quiet",
        "--yes",
        "--no-deps",
        "--override-channels",
        "--channel=conda-forge",
    ]
    for folder, packages, programs in CONTENTS:
        subprocess.run([*create, "--prefix", prefix, *packages], check=True)
        (root / folder).mkdir(parents=True, exist_ok=True)
        for program in programs:
            shutil.copy(prefix / "bin" / program, root / folder)
        shutil.rmtree(prefix)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, result / "disk.img", "1G"], check=True)
    shutil.rmtree(root)


def give_loads(guest) -> None:
    """Put the program of `loads.c` into a guest."""
    source = Path(__file__).with_name("loads.c")

    def build(result: Path) -> None:
        subprocess.run(["gcc", "-O1", "-static", "-pthread", "-s", "-o", result / "load", source], check=True)

    guest.copy_in(cache.cached("loads", source.read_bytes(), build) / "load", "/usr/local/bin/load")
