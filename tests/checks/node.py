"""A node whose systemd is a private one, and whose files are in a folder."""

import asyncio
import re
import shlex
import shutil

from kubeslice import check

from ..helpers import cli, cli_json
from ..inputs.distributions import Root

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


class FolderNode(Root):
    def __init__(self, root, systemd):
        super().__init__(root)
        self.root = root
        self.systemd = systemd
        self.put(CONFIG, ENFORCED)
        self.put("/usr/bin/kubeslice", "")
        self.boot()

    def install(self, *arguments):
        cli_json("install", "--root", self.root, "--executable=/usr/bin/kubeslice", *arguments)

    def found(self, code, config=None, **options):
        units = self.systemd.sandbox.unit_dir
        shutil.copytree(units, f"{self.root}{units}", symlinks=True, dirs_exist_ok=True)
        findings = asyncio.run(check(config, root=str(self.root), **options))
        return [finding for finding in findings if finding.code == code]
