"""The files in which a container's variables reach systemd.

Any user can read a unit's properties over the bus, so the variables go into a file that only systemd's user
can read. It is deleted once the program runs, or with the pod if the agent was killed before that.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kubeslice.errors import UnavailableError
from kubeslice.findings import error
from kubeslice.formats.drafts import draft_for, write_draft
from kubeslice.model.descriptions import container_pattern


@contextlib.contextmanager
def environment_file(state_dir: Path, unit: str, env: Mapping[str, str]) -> Iterator[Path]:
    path = state_dir / f"{unit}.{os.urandom(4).hex()}.env"
    escaped = {name: re.sub(r'["\\`$]', r"\\\g<0>", value) for name, value in env.items()}
    try:
        with (
            _write_errors(path),
            open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file,
        ):
            file.write("".join(f'{name}="{value}"\n' for name, value in escaped.items()).encode())
        yield path
    finally:
        with contextlib.suppress(OSError):
            path.unlink()


def delete_environment_files(state_dir: Path, uid: str) -> None:
    prefix = container_pattern(uid).removesuffix("*")
    with contextlib.suppress(OSError):
        for name in os.listdir(state_dir):
            if name.startswith(prefix) and name.endswith(".env"):
                (state_dir / name).unlink(missing_ok=True)


def keyed_digest(state_dir: Path, text: str) -> str:
    """A hash that is safe to publish. Without the key, nobody can test guesses at a password against it."""
    import hmac  # It is slow to import, and most commands never start a container.

    path = state_dir / "digest.key"
    with _write_errors(path):
        if not path.exists():
            draft = draft_for(path)
            write_draft(draft, os.urandom(32), 0o600)
            with contextlib.suppress(FileExistsError):  # Another agent has just made the key.
                os.link(draft, path)
            draft.unlink()
        return hmac.digest(path.read_bytes(), text.encode(), "sha256")[:8].hex()


@contextlib.contextmanager
def _write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as failure:
        cause = f"cannot write {path}: {failure.strerror}"
        raise UnavailableError(error("no-permission", cause, "make room there, and run as root")) from failure
