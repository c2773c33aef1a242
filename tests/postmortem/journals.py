"""Real journal files, written by systemd's own importer, and the lines that tests put in them."""

import asyncio
import os
import subprocess

import kubeslice

from ..vm import cache

START = 1_780_000_000
KUBELET, CONTAINERD = "kubelet.service", "containerd.service"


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


def journald(*lines):
    return [{"_TRANSPORT": "driver", "_PID": 300, "MESSAGE": line} for line in lines]


def klog(*messages, unit=KUBELET):
    return daemon(unit, *(f"E0301 04:00:00.000001     700 file.go:1] {message}" for message in messages))


def started(unit):
    return systemd(unit, f"Started {unit}.")


def stopped(unit):
    return systemd(unit, f"Stopping {unit}...", f"{unit}: Deactivated successfully.", f"Stopped {unit}.")


def failed(unit, result="exit-code"):
    exited = f"{unit}: Main process exited, code=exited, status=1/FAILURE"
    return systemd(unit, exited, f"{unit}: Failed with result '{result}'.")


def consumed(unit, amounts):
    return systemd(unit, f"{unit}: Consumed {amounts}.")


def sandbox(name, uid, outcome=""):
    metadata = f"&PodSandboxMetadata{{Name:{name},Uid:{uid},Namespace:shop,Attempt:0,}}"
    return daemon(CONTAINERD, f'time="t" level=info msg="RunPodSandbox for {metadata}{outcome}"')


def reclaim(resource):
    return klog(f'"Eviction manager: attempting to reclaim" resourceName="{resource}"')


def evicted(name):
    return klog(f'"Eviction manager: pod is evicted successfully" pod="shop/{name}"')


def no_lease(error, times):
    """One failure in 10 s."""
    return [*klog(f'"Failed to update lease" err="{error}"'), 9] * times


def pod(uid, qos="besteffort"):
    return f"/kubepods.slice/kubepods-{qos}.slice/kubepods-{qos}-pod{uid}.slice/cri-containerd-1.scope"


MULTI_USER = systemd("multi-user.target", "Reached target multi-user.target - Multi-User System.")
MACHINE = kernel("Memory: 1000000K/1048576K available (1K kernel code)", "smp: Brought up 1 node, 2 CPUs")
BOOT = [*MACHINE, *journald("Journal started"), *started(CONTAINERD), *started(KUBELET), *MULTI_USER]
"""The start of a node with 1 GiB and two CPUs."""
SHUTDOWN = [*systemd("shutdown.target", "Reached target Shutdown."), *journald("Journal stopped")]
LATER = systemd("logrotate.service", "Finished logrotate.service.")


def write_journal(root, *boots, name="system.journal"):
    """A boot is a list of entries, one a second, and of seconds that pass. A day lies between two boots."""

    def stamped():
        for number, boot in enumerate(boots):
            uptime = 0
            for item in boot:
                uptime += 1 if isinstance(item, dict) else item
                if isinstance(item, dict):
                    yield number, uptime, item

    import_entries(root, stamped(), name)


def import_entries(root, entries, name="system.journal"):
    """Each entry is the number of its boot, the seconds since that boot began, and its fields."""
    folder = cache.cached("journal-remote", os.confstr("CS_GNU_LIBC_VERSION"), _unpack)
    file = root / "var/log/journal" / ("1" * 32) / name
    file.parent.mkdir(parents=True, exist_ok=True)
    libraries = {"LD_LIBRARY_PATH": str(next(folder.rglob("libmicrohttpd.so*")).parent)}
    command = [next(folder.rglob("systemd/systemd-journal-remote")), f"--output={file}", "-"]
    with subprocess.Popen(
        command, env=libraries, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as importer:
        for boot, uptime, fields in entries:
            stamps = {
                "__REALTIME_TIMESTAMP": round((START + boot * 86_400 + uptime) * 10**6),
                "__MONOTONIC_TIMESTAMP": round(uptime * 10**6),
                "_BOOT_ID": f"{boot + 1:032}",
            }
            lines = (f"{key}={value}\n" for key, value in {**stamps, **fields}.items())
            importer.stdin.write("".join(lines) + "\n")
    assert importer.returncode == 0


def incidents_in(root, *boots, **options):
    if boots:
        write_journal(root, *boots)
    return asyncio.run(kubeslice.incidents(root=root, **options))


def named(incidents):
    return [(incident.cause, incident.culprit) for incident in incidents]
