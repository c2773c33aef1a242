"""Prometheus's own checker of metrics: the one on PATH, or else Debian's, unpacked once and not installed."""

import shutil
import subprocess

from ..vm import cache

# Up to Debian 12 it is part of the server's package, and installing that would start a service.
PACKAGES = ("promtool", "prometheus")


def promtool():
    return shutil.which("promtool") or cache.cached("promtool", PACKAGES, _download) / "promtool"


def _download(result):
    scratch = result / "scratch"
    scratch.mkdir()
    fetched = shutil.which("apt-get") and any(
        subprocess.run(["apt-get", "download", name], cwd=scratch, capture_output=True).returncode == 0
        for name in PACKAGES
    )
    assert fetched, "promtool is missing: put it on PATH, or run `apt-get update` so that it can be fetched"
    subprocess.run(["dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch], check=True)
    shutil.copy(scratch / "usr/bin/promtool", result)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    print(promtool())
