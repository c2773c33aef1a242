"""Real journal files with made-up entries, written by systemd's own importer."""

import os
import subprocess

from ..vm import cache

START = 1_780_000_000


def _unpack(folder):
    """Unpacked and not installed, since the package has services."""
    subprocess.run(
        ["apt-get", "download", "systemd-journal-remote", "libmicrohttpd12*"], cwd=folder, check=True
    )
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)


def kernel(*lines):
    return [{"_TRANSPORT": "kernel", "SYSLOG_FACILITY": 0, "MESSAGE": line} for line in lines]


def daemon(unit, *lines):
    return [{"_TRANSPORT": "stdout", "_PID": 700, "_SYSTEMD_UNIT": unit, "MESSAGE": line} for line in lines]


def systemd(unit, *lines):
    return [{"_TRANSPORT": "journal", "_PID": 1, "UNIT": unit, "MESSAGE": line} for line in lines]


def write_journal(root, *boots):
    """Each boot is a list of entries, one a second. A day lies between two boots."""
    folder = cache.cached("journal-remote", os.confstr("CS_GNU_LIBC_VERSION"), _unpack)
    file = root / "var/log/journal" / ("1" * 32) / "system.journal"
    file.parent.mkdir(parents=True)
    libraries = {"LD_LIBRARY_PATH": str(next(folder.rglob("libmicrohttpd.so*")).parent)}
    command = [next(folder.rglob("systemd/systemd-journal-remote")), f"--output={file}", "-"]
    with subprocess.Popen(
        command, env=libraries, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as importer:
        for number, entries in enumerate(boots):
            for second, entry in enumerate(entries, 1):
                stamps = {
                    "__REALTIME_TIMESTAMP": (START + number * 86_400 + second) * 10**6,
                    "__MONOTONIC_TIMESTAMP": second * 10**6,
                    "_BOOT_ID": f"{number + 1:032}",
                }
                importer.stdin.write(
                    "".join(f"{key}={value}\n" for key, value in {**stamps, **entry}.items()) + "\n"
                )
    assert importer.returncode == 0
