#!/usr/bin/env python3
"""Provision a node's slices from a bootstrap script, and stop it if the kubelet would not start.

Usage: bootstrap.py [KUBELET_CONFIG]. The slices last until the next reboot: `kubeslice install` renews them.
"""

import asyncio
import sys

import kubeslice


def main(path: str = "/var/lib/kubelet/config.yaml") -> int:
    try:
        config = kubeslice.load_config(path)
        report = kubeslice.apply_sync(config)
        findings = asyncio.run(kubeslice.check(config))
    except kubeslice.KubesliceError as failure:
        print(failure, file=sys.stderr)
        return 1
    print("\n".join(map(str, report.changes)) or "The slices were already right.")
    for finding in findings:
        print(f"{finding.severity}: {finding}", file=sys.stderr)
    return int(any(finding.severity == "error" for finding in findings))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
