"""The one file and `apply` on arm64. The guest runs from its initramfs, and answers on its console."""

import re
import shutil
import subprocess
from pathlib import Path

from ..package.building import build_one_file
from . import cache
from .guest import SLOTS

# The packages are only unpacked, since this machine cannot run their scripts.
UNPACK = [
    *("mmdebstrap", "--variant=extract", "--architectures=arm64", "--format=directory"),
    "--include=base-files,dash,coreutils,mount,systemd,dbus,python3,linux-image-cloud-arm64",
    '--aptopt=Acquire::Check-Valid-Until "false"',
    "trixie",
]
UNIT = """\
[Unit]
Wants=dbus.service
After=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
StandardOutput=tty
ExecStart=/bin/sh -e /test.sh
"""
SCRIPT = """\
show() { for file; do echo "$file=$(cat /sys/fs/cgroup/$file)"; done; }
echo "machine=$(uname -m)"
echo "total=$(head -1 /proc/meminfo | tr -dc 0-9)"
/kubeslice.pyz apply --kube-reserved=cpu=500m,memory=400Mi --protection=full
show kubepods.slice/memory.max kubepods.slice/cpu.weight podruntime.slice/memory.min
/kubeslice.pyz remove
echo "left=$(ls -d /sys/fs/cgroup/*pod*.slice 2>/dev/null)"
"""


def unpack_debian(result: Path) -> None:
    root = result / "root"
    subprocess.run([*UNPACK, root], check=True)
    next(root.glob("boot/vmlinuz-*")).rename(result / "vmlinuz")
    for folder in ("usr/lib/modules", "usr/share/doc", "usr/share/locale", "var/cache"):
        shutil.rmtree(root / folder, ignore_errors=True)


def archive(folder: Path) -> bytes:
    return subprocess.check_output("find . | cpio --quiet --create --format=newc", shell=True, cwd=folder)


def test_apply_from_the_one_file_sets_the_kernels_limits_on_arm64(tmp_path) -> None:
    debian, added = cache.cached("arm64", UNPACK, unpack_debian), tmp_path / "added"
    (added / "etc/systemd/system").mkdir(parents=True)
    (added / "etc/systemd/system/test.service").write_text(UNIT)
    (added / "test.sh").write_text(SCRIPT)
    build_one_file(added)
    (tmp_path / "initramfs").write_bytes(archive(debian / "root") + archive(added))

    arguments = (
        "rdinit=/usr/lib/systemd/systemd systemd.unit=test.service systemd.firstboot=off quiet panic=-1"
    )
    qemu = [
        *("qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72", "-smp", "2", "-m", "2048"),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-accel", "tcg,thread=single"),
        *("-kernel", debian / "vmlinuz", "-initrd", tmp_path / "initramfs", "-append", arguments),
    ]
    with cache.lock_one_of(*SLOTS):
        console = subprocess.check_output(
            qemu, stdin=subprocess.DEVNULL, text=True, errors="replace", timeout=900
        )
    print(console)
    said = dict(re.findall(r"(?m)([\w./]+)=(\w*)$", console))
    assert (said["machine"], said["left"]) == ("aarch64", "")
    assert int(said["kubepods.slice/memory.max"]) == int(said["total"]) * 1024 - 400 * 2**20
    assert (said["kubepods.slice/cpu.weight"], said["podruntime.slice/memory.min"]) == (
        "59",
        str(200 * 2**20),
    )
