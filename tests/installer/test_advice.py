"""A fix that is pasted clears its finding, and leaves a kubelet that starts."""

import re

import pytest

from ..config.support import HEADER
from ..inputs.distributions import CONFIG, ETC
from .live_node import KUBELET
from .test_unit_shapes import lay_out

ENFORCED = "kubeReservedCgroup: /podruntime.slice\nenforceNodeAllocatable: [pods, kube-reserved]\n"
INSTALL = "kubeslice install --protection=full --configure-kubelet --restart && "
# The kubelet's own config, and what is then done to the node.
FAULTS = {
    "nothing-reserved": ("", "true"),
    "reservation-too-small": ("kubeReserved: {memory: 100Mi}\n", "true"),
    "protect-ineffective": ("kubeReserved: {memory: '0'}\n", f"{INSTALL} true"),
    "no-pid-reservation": ("kubeReserved: {memory: 1Gi}\n", "kubeslice install --restart"),
    "daemons-demoted": (f"kubeReserved: {{cpu: 100m, memory: 1Gi}}\n{ENFORCED}", "true"),
    "daemon-outside-slice": ("kubeReserved: {memory: 1Gi, pid: '3000'}\n", "kubeslice install"),
    "boot-not-installed": ("", f"{INSTALL} rm {ETC}/kubeslice.service"),
    "kubelet-not-configurable": ("", f"{INSTALL} rm /etc/kubeslice/kubelet.conf.d/*"),
}


def problems(node):
    return {code: found for code, found in node.findings().items() if found["severity"] != "info"}


@pytest.mark.parametrize("code", FAULTS)
def test_the_fix_works(live, code):
    config, script = FAULTS[code]
    live.put(CONFIG, f"{HEADER}cgroupDriver: systemd\nfailSwapOn: false\n{config}")
    lay_out(live, "no variable")
    live.start()
    live.flags()
    live.execute("sh", "-c", script)
    before = problems(live)
    assert code != "nothing-reserved" or list(before) == [code]
    live.execute("sh", "-c", re.search("`(.*?)`", before[code]["fix"])[1])
    assert live.flags()
    assert problems(live) == {}


@pytest.mark.parametrize(
    "damage", [f"rm {KUBELET}", f"chmod -x {KUBELET}", "echo '#!/opt/python' > /usr/local/bin/kubeslice"]
)
def test_a_program_that_cannot_be_run_is_an_error(live, damage):
    lay_out(live, "no variable")
    live.install()
    live.start()
    live.execute("sh", "-c", f"cp /usr/local/bin/kubeslice /usr/local/bin/spare && {damage}")
    assert "error [executable-missing]" in live.execute("spare", "check", status=3).stdout
