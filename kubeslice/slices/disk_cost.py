"""Turns on io.cost for the disks under the kubelet's and the runtime's folders, and off again.

The earlier values are kept beside the state file, in a stored format. A disk is left alone if it has io.cost
on and is not listed there.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping

from kubeslice.findings import Finding, error, info, warning
from kubeslice.formats.drafts import replace_file
from kubeslice.formats.text import is_absent
from kubeslice.host.host import Host
from kubeslice.inputs.desired import Desired
from kubeslice.kernel import direct_writes
from kubeslice.kernel.disks import Disk, disks_under, read_cost
from kubeslice.kernel.files import read
from kubeslice.model.disk_limits import NO_DISK_LIMITS, parse_disk_limits
from kubeslice.model.report import Change

_RUNTIMES_FOLDERS = ("/var/lib/containerd", "/var/lib/containers", "/var/lib/docker", "/var/lib/rancher")
# The model goes first, so that the controller is never on with the kernel's guess.
_OFF = {"io.cost.model": "ctrl=auto", "io.cost.qos": "enable=0 ctrl=auto"}


class DiskCost:
    def __init__(self, host: Host) -> None:
        self._machine, self._cgroups, self._file = host.machine, host.cgroups, host.state_dir / "disks.json"
        self._earlier: dict[str, dict[str, str]] = {}
        with contextlib.suppress(ValueError, LookupError, TypeError):
            self._earlier = dict(json.loads(read(str(self._file)) or "")["disks"])

    def pending(self, desired: Desired | None) -> tuple[list[Change], list[Finding]]:
        """The writes that bring the disks to `desired`. With None, they restore the earlier values."""
        text = desired.options.disk_limits if desired and desired.settings.protect else None
        has_limits = text not in (None, NO_DISK_LIMITS)
        disks, findings = self._choose_disks(desired) if desired and has_limits else ([], [])
        wanted = parse_disk_limits(text).files if disks else {}
        changes = [change for disk in disks for change in self._differences(disk.number, wanted)]
        for number in sorted(self._earlier.keys() - {disk.number for disk in disks}):
            earlier = self._lines_to_restore(number)
            changes += (
                Change(number, file, _line(read_cost(self._machine, file, number)), earlier[file])
                for file in reversed(_OFF)
            )
        return changes, findings

    def carry_out(self, changes: list[Change]) -> Iterator[Finding]:
        for change in changes:
            number, file, _, new = change
            is_restored = number in self._earlier and new == self._lines_to_restore(number)[file]
            try:
                if number not in self._earlier:
                    current = {name: _line(read_cost(self._machine, name, number)) for name in _OFF}
                    self._earlier[number] = {name: line for name, line in current.items() if line}
                    self._save()
                direct_writes.set_disk_cost(self._cgroups, file, f"{number} {new}")
                if is_restored and file == "io.cost.model":
                    del self._earlier[number]
                    self._save()
            except OSError as failure:
                cause = f"disk {number}: cannot write {file}: {failure.strerror}"
                yield error("cgroupfs-refused", cause, "see `dmesg`, or install with --disk-limits none")
                return

    def _lines_to_restore(self, number: str) -> dict[str, str]:
        """Figures that the kernel chose are not written back, since it would then take them for a user's."""
        lines = self._earlier[number].items()
        return {**_OFF, **{file: line for file, line in lines if "ctrl=auto" not in line}}

    def _choose_disks(self, desired: Desired) -> tuple[list[Disk], list[Finding]]:
        machine, disks, findings = self._machine, [], []
        if is_absent(f"{self._cgroups.mount}/io.cost.qos"):
            cause = "--disk-limits has no effect, since this kernel has no io.cost, or runs cgroup v1"
            return [], [warning("not-enforced", cause, "boot cgroup v2, on a kernel that has io.cost")]
        folders = [
            desired.settings.root_dir,
            *(path for path in _RUNTIMES_FOLDERS if not is_absent(machine.locate(path))),
        ]
        for disk in sorted({disk for folder in folders for disk in disks_under(machine, folder)}):
            if disk.has_bfq:
                cause = f"--disk-limits has no effect on {disk.name}, since BFQ works against io.cost"
                findings.append(warning("not-enforced", cause, "give it the scheduler mq-deadline or none"))
            elif disk.has_cost and disk.number not in self._earlier:
                cause = f"{disk.name} has an io.cost of its own, and is left as it is"
                findings.append(info("disk-left-alone", cause))
            else:
                disks.append(disk)
        if not (disks or findings):
            cause = f"--disk-limits has no effect, since the disk under {folders[0]} is not known"
            findings.append(warning("not-enforced", cause, "install with --disk-limits none"))
        return disks, findings

    def _differences(self, number: str, wanted: Mapping[str, Mapping[str, str]]) -> Iterator[Change]:
        for file, fields in wanted.items():
            current = read_cost(self._machine, file, number)
            if not fields.items() <= current.items():
                yield Change(number, file, _line(current) or None, _line(fields))

    def _save(self) -> None:
        if self._earlier:
            replace_file(self._file, json.dumps({"version": 1, "disks": self._earlier}).encode())
        else:
            self._file.unlink(missing_ok=True)


def _line(fields: Mapping[str, str]) -> str:
    return " ".join(map("=".join, fields.items()))
