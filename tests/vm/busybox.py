"""A container root folder and an OCI image archive, both made from a static busybox."""

from __future__ import annotations

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

NAMES = ["localhost/busybox:test", "localhost/pause:1"]
# As a container's PID 1, a bare `sleep` would ignore SIGTERM.
PAUSE = ["/bin/sh", "-c", "trap 'exit 0' TERM INT; sleep 99999999 & wait"]


def make_rootfs(busybox: Path, rootfs: Path) -> None:
    for name in ["bin", "dev", "etc", "proc", "run", "sys", "tmp"]:
        (rootfs / name).mkdir(parents=True)
    shutil.copy(busybox, rootfs / "bin/busybox")
    for applet in subprocess.check_output([busybox, "--list"], text=True).split():
        if applet != "busybox":
            (rootfs / "bin" / applet).symlink_to("busybox")


def make_image(rootfs: Path, archive: Path) -> None:
    layer_tar = io.BytesIO()
    with tarfile.open(fileobj=layer_tar, mode="w") as tar:
        tar.add(rootfs, ".")
    files = {"oci-layout": _json(imageLayoutVersion="1.0.0")}

    def blob(kind: str, content: bytes) -> dict[str, object]:
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(content)}

    layer = blob("layer.v1.tar", layer_tar.getvalue())
    settings = _json(
        architecture="amd64",
        os="linux",
        config={"Cmd": PAUSE, "Env": ["PATH=/bin"]},
        rootfs={"type": "layers", "diff_ids": [layer["digest"]]},
    )
    config = blob("config.v1+json", settings)
    manifest = blob("manifest.v1+json", _json(schemaVersion=2, config=config, layers=[layer]))
    named = [{**manifest, "annotations": {"io.containerd.image.name": name}} for name in NAMES]
    files["index.json"] = _json(schemaVersion=2, manifests=named)

    with tarfile.open(archive, "w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def _json(**fields: object) -> bytes:
    return json.dumps(fields).encode()
