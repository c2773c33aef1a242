"""What a row of the table holds, and how a guest is made into such a node."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

from ..booting import wait_for_kubelet
from ..cluster import PKI, STOCK_CONFIG, pretend_network_plugin, start_control_plane
from ..guest import ADDRESS, Guest

UNITS = "/etc/systemd/system"
NODE_FLAGS = f"--kubeconfig=/etc/kubernetes/kubelet.conf --node-ip={ADDRESS}"
"""What every kubelet needs to join the test's cluster."""
BOOT_LABEL = "--node-labels=boot=@BOOT@"
"""In a generated file, this shows which boot wrote it."""
GENERATE = "/usr/local/sbin/generate-node-files"
_GENERATOR = """\
#!/bin/sh -e
cd /usr/share/node-templates
for file in $(find . -type f); do
    sed "s/@BOOT@/$(cat /proc/sys/kernel/random/boot_id)/" "$file" | install -D -m 644 /dev/stdin "/$file"
done
"""
# A kubelet with protectKernelDefaults exits without these.
_SYSCTLS = "vm.overcommit_memory=1\nkernel.panic=10\nkernel.panic_on_oops=1\n"


class SetUp(NamedTuple):
    files: Mapping[str, str]
    start: str
    """The commands that enable what runs at each boot, and start the kubelet."""
    generated: Mapping[str, str] = {}
    """The files that `GENERATE` writes anew at each boot."""
    kubelet: str = "/usr/bin/kubelet"
    guest: str = "257"
    home: str = "/podruntime.slice"
    """The slice in which the daemons have to end up."""
    needs_pod_list: bool = False
    has_docker: bool = False


def kubelet_config(**settings: object) -> str:
    usual = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": f"{PKI}/ca.crt"}},
        "cgroupDriver": "systemd",
        "makeIPTablesUtilChains": False,
    }
    return json.dumps({**usual, **settings}, indent=2)


def unit(**sections: list[str]) -> str:
    return "".join(f"[{name}]\n" + "".join(f"{line}\n" for line in lines) for name, lines in sections.items())


def start_node(guest: Guest, set_up: SetUp) -> None:
    """Returns once the kubelet runs, beside a control plane."""
    pretend_network_plugin(guest)
    start_control_plane(guest, STOCK_CONFIG)
    guest.run("rm -r /usr/lib/systemd/system/kubelet.service*")
    if set_up.kubelet != "/usr/bin/kubelet":
        guest.run(f"mkdir -p $(dirname {set_up.kubelet}) && mv /usr/bin/kubelet {set_up.kubelet}")
    templates = {f"/usr/share/node-templates{path}": text for path, text in set_up.generated.items()}
    files = {**set_up.files, **templates, GENERATE: _GENERATOR, "/etc/sysctl.d/90-node.conf": _SYSCTLS}
    for path, text in files.items():
        guest.write(path, text)
    guest.run(f"chmod +x {GENERATE} && sysctl --quiet --system && systemctl daemon-reload")
    guest.run("systemctl start test-images", timeout=400)
    guest.run(f"set -e; {set_up.start}", timeout=400)
    wait_for_kubelet(guest)
