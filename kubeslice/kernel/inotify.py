"""The kernel limits inotify instances by user, so a pod that runs as root can leave the kubelet none."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
from collections import Counter


def is_used_up() -> bool:
    """Whether this user has no inotify instance left. The kernel shows no count, so this opens one."""
    try:
        import ctypes  # It is slow to import, and some Pythons are built without it.
    except ImportError:
        return False
    descriptor = ctypes.CDLL(None, use_errno=True).inotify_init1(os.O_CLOEXEC)
    if descriptor < 0:
        return ctypes.get_errno() == errno.EMFILE
    os.close(descriptor)
    return False


def largest_holder() -> tuple[int, int] | None:
    """This user's process that has the most instances, and their number."""
    held: Counter[int] = Counter()
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):  # The descriptor may have been closed meanwhile.
            if os.readlink(link) == "anon_inode:inotify" and os.lstat(link).st_uid == os.geteuid():
                held[int(link.split("/")[2])] += 1
    return next(iter(held.most_common(1)), None)
