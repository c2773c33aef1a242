"""A node whose systemd is a private one, and whose files are in a folder."""

import asyncio
import re
import shlex

from kubeslice import check

from ..helpers import cli, cli_json

CONFIG = "/var/lib/kubelet/config.yaml"
ENFORCED = """\
kubeReserved: {cpu: "3", memory: 1Gi}
kubeReservedCgroup: /podruntime.slice
enforceNodeAllocatable: [pods, kube-reserved]
"""


def follow(fix, systemd):
    """Run the commands that a fix names."""
    commands = [command for text in re.findall("`(.*?)`", fix) for command in text.split(" && ")]
    assert commands
    for program, *arguments in map(shlex.split, commands):
        if program == "systemctl":
            systemd.systemctl(*arguments)
        else:
            assert (program, arguments[0]) == ("kubeslice", "apply")
            assert cli(*arguments).exit_code == 0


class FolderNode:
    def __init__(self, root, systemd):
        self.root = root
        self.systemd = systemd
        self.put(CONFIG, ENFORCED)
        self.put("/usr/bin/kubeslice", "")
        self.put("/proc/meminfo", "MemTotal: 16777216 kB\n")
        self.put("/proc/sys/kernel/pid_max", "60000\n")
        self.put("/sys/devices/system/cpu/online", "0-7\n")
        unit_dir = root / str(systemd.sandbox.unit_dir).lstrip("/")
        unit_dir.parent.mkdir(parents=True)
        unit_dir.symlink_to(systemd.sandbox.unit_dir)

    def put(self, path, text):
        place = self.root / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(text)
        return place

    def install(self, *arguments):
        cli_json("install", "--root", self.root, "--executable=/usr/bin/kubeslice", *arguments)

    def found(self, code, config=None):
        findings = asyncio.run(check(config, root=str(self.root)))
        return [each for each in findings if each.code == code]
