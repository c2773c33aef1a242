"""Keeps a kubelet able to start after a reboot, where it depends on slices that `apply` has made."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from kubeslice.boot.record import has_boot_unit
from kubeslice.errors import KubesliceError
from kubeslice.findings import Finding, error, info
from kubeslice.formats.drafts import replace_file
from kubeslice.formats.text import unwritable
from kubeslice.host.devices import find_gpu_danger
from kubeslice.inputs.desired import Desired
from kubeslice.kernel.files import read
from kubeslice.model.installed_files import SLICES_MARK
from kubeslice.slices.needed import lost_at_reboot, slices_drop_in, slices_drop_in_path, slices_in
from kubeslice.slices.state_file import is_made_by_kubeslice
from kubeslice.slices.writer import Writer


async def keep_for_next_boot(writer: Writer, kubelet_input: Desired) -> list[Finding]:
    """Write, renew or delete the drop-in that brings those slices back, unless `install` keeps it."""
    kubelet = kubelet_input.kubelet
    if not (kubelet and kubelet.unit) or has_boot_unit(kubelet.machine):
        return []
    path = slices_drop_in_path(kubelet.unit)
    place = Path(kubelet.machine.locate(path))
    present, lost = read(str(place)) or "", lost_at_reboot(kubelet_input)
    units, changed = (
        await writer.host.manager.units(name.unit for name in lost),
        {change.unit for change in writer.changes},
    )
    kept = [
        name
        for name in lost
        if name in slices_in(present)
        or is_made_by_kubeslice(units[name.unit], writer.state)
        or (writer.dry_run and name.unit in changed and not units[name.unit].active)
    ]
    text, listed = slices_drop_in(kept) if kept else "", ", ".join(map(str, kept))
    if text.strip() == present:
        return []
    if os.path.lexists(place) and not present.startswith(SLICES_MARK):
        cause = f"{place} is in the way, so nothing brings {listed} back after a reboot"
        return [error("foreign-file", cause, "move it away, then apply again")] if kept else []
    if not writer.dry_run:
        try:
            _replace(place, text)
        except OSError as failure:
            return list(unwritable(place, failure).findings)
        # The next boot reads the file in any case. A reload only spares `systemctl` a warning.
        with contextlib.suppress(KubesliceError):
            if not find_gpu_danger(kubelet.machine):
                await writer.host.manager.reload()
    was = "would be" if writer.dry_run else "was"
    if not kept:
        return [info("kept-for-boot", f"{path} {was} deleted, since the kubelet no longer needs it")]
    return [
        info("kept-for-boot", f"the kubelet exits without {listed}, so {path} {was} written for each boot")
    ]


def _replace(place: Path, text: str) -> None:
    if text:
        place.parent.mkdir(mode=0o755, exist_ok=True)
        replace_file(place, text.encode())
        return
    place.unlink()
    with contextlib.suppress(OSError):  # The folder has other drop-ins.
        place.parent.rmdir()
