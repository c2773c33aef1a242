#!/usr/bin/env python3
"""Take a new node to a checked one: size a reservation, write it for the kubelet, apply, install and check.

Run it as root, before the kubelet first starts. Start the kubelet with the file that it writes as its
--config, or put that file in its --config-dir.
"""

from __future__ import annotations

import argparse
import asyncio
import sys
from pathlib import Path

import kubeslice


async def bootstrap(preset: str, config_file: Path, image: str | None) -> list[kubeslice.Finding]:
    if not config_file.exists():  # A config that someone has already written is theirs.
        config_file.parent.mkdir(parents=True, exist_ok=True)
        config_file.write_text(kubeslice.recommend(preset).to_kubelet_yaml())
    config = kubeslice.load_config(config_file, protect="full")

    async with kubeslice.connect(config) as node:
        applied = await node.apply()
    print("\n".join(map(str, applied.changes)) or "The slices were already right.")

    installed = await kubeslice.install(config_file, protect="full", root=image)
    if installed.restarts_due:
        print("Restart:", *installed.restarts_due)

    return [*applied.findings, *installed.findings, *await kubeslice.check(config)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_file", type=Path, nargs="?", default=Path("/etc/kubeslice/config.yaml"))
    parser.add_argument("--preset", default="gke", help="eks, gke, aks or openshift")
    parser.add_argument("--root", help="install the boot files into this folder, and not into /etc")
    arguments = parser.parse_args()
    try:
        findings = asyncio.run(bootstrap(arguments.preset, arguments.config_file, arguments.root))
    except kubeslice.KubesliceError as failure:
        print(failure, file=sys.stderr)
        return 1
    for finding in dict.fromkeys(findings):
        print(f"{finding.severity}: {finding}", file=sys.stderr)
    return int(any(finding.severity == "error" for finding in findings))


if __name__ == "__main__":
    sys.exit(main())
