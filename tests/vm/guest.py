"""A throw-away Debian machine under QEMU: `with Guest("257") as guest: guest.run("uname -r")`."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from . import cache, images
from .client import Client, GuestError
from .control_plane import free_port


class Kind(NamedTuple):
    image: str
    kernel_arguments: str = ""


KINDS = {
    "257": Kind("trixie"),
    "252-hybrid": Kind("bookworm", "systemd.unified_cgroup_hierarchy=0"),
    "247": Kind("bullseye"),
}
"""The kinds in which most tests run."""
ALL_KINDS = {
    **KINDS,
    "sid": Kind("sid"),
    "plus": Kind("trixie-plus"),
    "selinux": Kind("trixie-plus", "security=selinux enforcing=1"),
}
ADDRESS, API_SERVER = "192.0.2.1", "192.0.2.100:6443"
# With more than two guests at once, a small machine starves them into time-outs.
SLOTS = ["guest-slot-1", "guest-slot-2"]


class Guest(Client):
    """Entering boots the guest and copies the checkout to /src. Leaving discards its disk."""

    def __init__(
        self,
        kind: str,
        *,
        socket_path: Path | None = None,
        tools: Path | None = None,
        mebibytes: int = 3072,
        is_parallel: bool = False,
    ) -> None:
        """`tools` is a disk, which is mounted read-only at /mnt. `is_parallel` lets both CPUs run at once.

        A guest with tools has a network, on which it reaches only `API_SERVER`: the host's `api_port`.
        The host's `ssh_port` leads to port 22 of that guest.
        """
        if kind not in ALL_KINDS:
            raise ValueError(f"unknown guest {kind!r}: choose from {', '.join(ALL_KINDS)}")
        super().__init__()
        self.kind = kind
        self._socket_path = socket_path
        self._tools = tools
        self._mebibytes = mebibytes
        self._threads = "multi" if is_parallel else "single"
        self.api_port, self.ssh_port = free_port(), free_port()

    def __enter__(self) -> Guest:
        with ExitStack() as stack:
            stack.callback(self.close)
            images.require("qemu-system-x86_64", "the Debian package qemu-system-x86")
            image = images.image(ALL_KINDS[self.kind].image)
            stack.enter_context(cache.lock_one_of(*SLOTS))
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeslice-guest-")))
            self._console, self._monitor = scratch / "console.log", scratch / "monitor.sock"
            socket_path = self._socket_path or scratch / "agent.sock"

            with socket.socket(socket.AF_UNIX) as listener, self._console.open("wb") as console:
                listener.bind(str(socket_path))
                stack.callback(socket_path.unlink, missing_ok=True)
                socket_path.chmod(0o600)
                listener.listen()
                self.connect(socket_path)
                self.qemu = subprocess.Popen(
                    self._qemu_command(image, listener.fileno()),
                    pass_fds=[listener.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                )
            stack.callback(self.qemu.wait)
            stack.callback(self.qemu.kill)

            self._await_boot()
            self.sync()
            if self._tools:
                self.run("mount -o ro /dev/vdb /mnt")
            self.cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup.close()

    def throttle_disk(self, bandwidth: int, iops: int) -> None:
        """Give the disk the two limits of a cloud volume. Zero is no limit."""
        each_way = dict.fromkeys(("bps_rd", "bps_wr", "iops_rd", "iops_wr"), 0)
        limits = {"device": "virtio0", "bps": bandwidth, "iops": iops, **each_way}
        with socket.socket(socket.AF_UNIX) as monitor, monitor.makefile() as replies:
            monitor.connect(str(self._monitor))
            for command, arguments in {"qmp_capabilities": {}, "block_set_io_throttle": limits}.items():
                monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
                reply = next(reply for reply in map(json.loads, replies) if {"return", "error"} & set(reply))
                assert "return" in reply, reply

    def _qemu_command(self, image: Path, agent_fd: int) -> list[str]:
        # KVM is opt-in because a nested /dev/kvm can open and then hang the guest.
        # Multi-threaded TCG panics the guest kernel while CPU quotas are being set.
        kvm = os.environ.get("KUBESLICE_KVM") == "1"
        kernel_arguments = (
            "root=/dev/vda rw console=ttyS0 quiet systemd.show_status=1 fsck.mode=skip noresume "
            "mitigations=off cryptomgr.notests no_timer_check "
            f"kubeslice_guest={self.kind} {ALL_KINDS[self.kind].kernel_arguments}"
        )
        forward = f"guestfwd=tcp:{API_SERVER}-cmd:socat STDIO TCP:127.0.0.1:{self.api_port}"
        forward += f",hostfwd=tcp:127.0.0.1:{self.ssh_port}-{ADDRESS}:22"
        for_cluster = (
            *("-drive", f"file={self._tools},format=raw,if=virtio,readonly=on"),
            *("-netdev", f"user,id=network,restrict=on,ipv6=off,net=192.0.2.0/24,{forward}"),
            *("-device", "virtio-net-pci,netdev=network,romfile="),
        )
        return [
            *("setpriv", "--pdeathsig", "KILL"),  # QEMU dies with this process, however that ends
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio"),
            *(("-accel", "kvm", "-cpu", "host") if kvm else ("-accel", f"tcg,thread={self._threads}")),
            *("-smp", "2", "-m", str(self._mebibytes)),
            *("-kernel", f"{image}/vmlinuz", "-initrd", f"{image}/initrd.img", "-append", kernel_arguments),
            *("-drive", f"file={image}/disk.img,format=raw,if=virtio,snapshot=on"),
            *("-qmp", f"unix:{self._monitor},server=on,wait=off"),
            *(for_cluster if self._tools else ()),
            *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
            *("-chardev", f"socket,id=agent,fd={agent_fd},server=on,wait=off"),
            *("-device", "virtserialport,chardev=agent"),
        ]

    def _failure(self, message: str) -> GuestError:
        tail = self._console.read_text(errors="replace").splitlines()[-40:]
        return GuestError("\n".join([message, f"--- console of guest {self.kind} ---", *tail]))
