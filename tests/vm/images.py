"""Builds the guests' disk images. `python -m tests.vm.images [NAME ...]` does so ahead of time."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from . import busybox, cache

HERE = Path(__file__).parent
OVERLAY = HERE / "overlay"
KUBELET = "kubernetes-node=1.34.3"
DEBIAN_PACKAGES = (
    "systemd,systemd-sysv,udev,kmod,dbus,dbus-user-session,libpam-systemd,procps,python3,python3-pystemd,"
    "initramfs-tools,containerd,runc,busybox-static"
)
KERNEL = "linux-image-cloud-amd64"
PYTHON_PACKAGES = ["attrs", "click", "PyYAML", "dbus-next", "pytest", "pytest-asyncio"]
# pip judges environment markers by the host's Python, so it would leave these out.
BACKPORTS = {"3.9": ["exceptiongroup", "tomli", "backports.asyncio.runner", "typing-extensions"]}

# The default initramfs holds every storage driver, and takes long to unpack under emulation.
SMALL_INITRAMFS = (
    'mkdir -p "$1/etc/initramfs-tools/conf.d" && cd "$1/etc/initramfs-tools"'
    " && echo MODULES=list > conf.d/guest"
    ' && printf "%s\\n" virtio_pci virtio_blk virtio_console ext4 > modules'
)
# Bullseye's security index lists files that can no longer be fetched.
NO_SECURITY_ARCHIVE = 'sed -i /-security/d "$1/etc/apt/sources.list"'
BACKPORTS_ARCHIVE = (
    'sed -n "s/ trixie main/ trixie-backports main/p" "$1/etc/apt/sources.list"'
    ' > "$1/etc/apt/sources.list.d/backports.list"'
)


class Image(NamedTuple):
    suite: str
    python: str
    packages: str = KERNEL
    """Those besides `DEBIAN_PACKAGES`."""
    setup_hooks: tuple[str, ...] = ()


IMAGES = {
    "trixie": Image("trixie", "3.13", f"{KERNEL},curl,dbus-broker,openssh-server,fio"),
    "bookworm": Image("bookworm", "3.11", f"{KERNEL},curl"),
    "bullseye": Image("bullseye", "3.9", setup_hooks=(NO_SECURITY_ARCHIVE,)),
    "sid": Image("sid", "3.14", f"{KERNEL},curl,crun,mount"),
    "trixie-plus": Image(
        "trixie",
        "3.13",
        f"{KERNEL}/trixie-backports,curl,docker.io,docker-cli,selinux-policy-default,policycoreutils",
        (BACKPORTS_ARCHIVE,),
    ),
}

# Runs in the new root. No device is ever plugged in, so udev is not needed after the initramfs.
CONFIGURE = """
echo guest > /etc/hostname
echo 127.0.0.1 localhost guest > /etc/hosts
rm -f /etc/resolv.conf /etc/machine-id
touch /etc/resolv.conf
echo 6b756265736c6963652d677565737421 > /etc/machine-id
mkdir -p /src /etc/kubernetes/manifests /var/lib/kubelet
# Trixie has no useradd here, and bullseye's systemd-sysusers needs /proc.
echo alice:x:1000:1000::/home/alice:/bin/bash >> /etc/passwd
echo alice:x:1000: >> /etc/group
echo 'alice:*:20000::::::' >> /etc/shadow
install -d -o alice -g alice /home/alice

systemctl enable guest-agent.service
systemctl disable containerd.service
if [ -e /usr/bin/dbus-broker ]; then
    systemctl disable dbus-broker.service && systemctl --global disable dbus-broker.service
fi
if [ -e /usr/sbin/dockerd ]; then
    systemctl disable docker.service docker.socket
fi
if [ -e /usr/sbin/sshd ]; then
    systemctl disable ssh.service
fi
systemctl set-default multi-user.target
for unit in systemd-udevd.service systemd-udevd-control.socket systemd-udevd-kernel.socket \
    systemd-udev-trigger.service systemd-hwdb-update.service systemd-journal-catalog-update.service \
    systemd-timesyncd.service systemd-random-seed.service systemd-pstore.service ldconfig.service \
    getty.target serial-getty@.service modprobe@.service e2scrub_reap.service e2scrub_all.timer \
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer systemd-tmpfiles-clean.timer
do ln -sf /dev/null "/etc/systemd/system/$unit"; done

python3 -m venv --without-pip --system-site-packages /opt/kubeslice
ln -s /opt/kubeslice/bin/kubeslice /usr/local/bin/kubeslice
site=$(echo /opt/kubeslice/lib/python3*/site-packages)
echo /src > "$site/checkout.pth"
# Compile now, at native speed. Running pytest once caches the plug-ins that it rewrites.
python3 -m compileall -q "$site"
cd /src && /opt/kubeslice/bin/python -m pytest -q -p no:cacheprovider || test $? = 5
if [ -e /etc/selinux/default ]; then
    setfiles -m /etc/selinux/default/contexts/files/file_contexts / && rm -f /.autorelabel
fi
"""


def image(name: str) -> Path:
    """A folder with `disk.img`, `vmlinuz` and `initrd.img`, built on first use."""
    overlay = sorted(path for path in OVERLAY.rglob("*") if path.is_file() and path.suffix != ".pyc")
    recipe = [(str(path.relative_to(HERE)), path.read_bytes()) for path in overlay]
    recipe += [(file, (HERE / file).read_bytes()) for file in ["images.py", "busybox.py"]]
    return cache.cached(name, recipe, lambda result: _build(IMAGES[name], result))


def require(program: str, source: str) -> None:
    if not shutil.which(program):
        raise RuntimeError(f"the guest tests need {program} on PATH: install {source}")


def _build(wanted: Image, result: Path) -> None:
    if os.geteuid() != 0:
        raise RuntimeError("building a guest image needs root, for chroot and for the files' owners")
    require("mmdebstrap", "the Debian packages mmdebstrap and debian-archive-keyring")
    require("mke2fs", "the Debian package e2fsprogs")
    kubelet = kubelet_program()

    root = result / "root"
    root.mkdir()
    _run("tar", "--extract", "--numeric-owner", "--file", _debian(wanted), "--directory", root)
    _run("cp", "--recursive", f"{OVERLAY}/.", root)
    shutil.copy(kubelet, root / "usr/bin/kubelet")
    busybox.make_rootfs(root / "bin/busybox", root / "opt/busybox/rootfs")
    busybox.make_image(root / "opt/busybox/rootfs", root / "opt/busybox/image.tar")
    _install_python_packages(wanted.python, root)
    _run("chroot", root, "/usr/bin/env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "sh", "-ec", CONFIGURE)

    for name in ["vmlinuz", "initrd.img"]:
        shutil.copy(max(root.glob(f"boot/{name}-*")), result / name)
    # The file is sparse. The size keeps the kubelet far from its disk eviction thresholds.
    _run("mke2fs", "-q", "-t", "ext4", "-d", root, result / "disk.img", "8G")
    shutil.rmtree(root)


def _debian(wanted: Image) -> Path:
    """The plain Debian system. It is cached apart, as it is the slow step and seldom changes."""
    command = [
        "mmdebstrap",
        "--variant=apt",
        "--architectures=amd64",
        f"--include={DEBIAN_PACKAGES},{wanted.packages}",
        # The index of a suite that has left support is no longer renewed.
        '--aptopt=Acquire::Check-Valid-Until "false"',
        *(f"--setup-hook={hook}" for hook in (SMALL_INITRAMFS, *wanted.setup_hooks)),
        wanted.suite,
    ]
    name = f"debian-{wanted.suite}"
    folder = cache.cached(name, command, lambda result: _run(*command, result / "root.tar"))
    return folder / "root.tar"


def kubelet_program() -> Path:
    def download(result: Path) -> None:
        require("micromamba", "micromamba, which fetches the kubelet from conda-forge")
        prefix = result / "prefix"
        channel = ["--override-channels", "--channel", "conda-forge"]
        _run("micromamba", "create", "--yes", "--no-deps", "--prefix", prefix, *channel, KUBELET)
        shutil.copy(prefix / "bin/kubelet", result)
        shutil.rmtree(prefix)

    return cache.cached("kubelet", KUBELET, download) / "kubelet"


def _install_python_packages(python: str, root: Path) -> None:
    """Use the host's pip, which has the host's index settings, to fetch wheels for the guest's Python."""
    packages = PYTHON_PACKAGES + BACKPORTS.get(python, [])
    target = [f"--python-version={python}", "--platform=manylinux2014_x86_64", "--only-binary=:all:"]
    with tempfile.TemporaryDirectory() as wheels:
        # Not `pip install --target`, which may hold a wheel's Requires-Python against the host's Python.
        _run(sys.executable, "-m", "pip", "download", "--dest", wheels, *target, *packages)
        for wheel in Path(wheels).glob("*.whl"):
            shutil.unpack_archive(wheel, root / f"opt/kubeslice/lib/python{python}/site-packages", "zip")


def _run(*command: str | Path) -> None:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, umask=0o022, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-4000:]}")


if __name__ == "__main__":
    for name in sys.argv[1:] or IMAGES:
        print(image(name))
