"""The commands of the cloud-init example, on a node whose kubelet still waits for its config."""

from hashlib import sha256

import pytest
import yaml

from ..package.building import CHECKOUT, build_one_file
from .guest import Guest
from .shipping import assert_protected, cloud_init_script, make_plain_node, start_kubelet

pytestmark = [pytest.mark.guests("257", "252-hybrid"), pytest.mark.tools]


def test_the_node_is_protected_from_the_moment_it_joins(guest: Guest, tmp_path) -> None:
    make_plain_node(guest)
    guest.run("systemctl start kubelet")
    one_file = build_one_file(tmp_path)
    guest.copy_in(one_file, "/srv/kubeslice.pyz")
    commands = yaml.safe_load((CHECKOUT / "examples/cloud-init.yaml").read_text())["runcmd"]
    script = cloud_init_script(commands, "/srv/kubeslice.pyz", sha256(one_file.read_bytes()).hexdigest())
    guest.write("/src/runcmd", script)
    guest.run("sh runcmd", timeout=400)
    guest.run("systemctl is-active kubeslice-check.timer")

    start_kubelet(guest)
    assert_protected(guest)
