"""The entry point of kubeslice.pyz. Any Python 3 can parse it, so an old one can say what is wrong."""

import sys

if sys.version_info < (3, 9):  # noqa: UP036
    print(
        "error: kubeslice needs Python 3.9 or later, and",
        sys.executable,
        "is older. Fix: name a newer one, as in `python3.11 kubeslice.pyz`",
        file=sys.stderr,
    )
    # To node-problem-detector, status 1 would mean that the node is at fault.
    sys.exit(2)

if sys.version_info < (3, 15):
    # dbus-fast is here for the Pythons that cannot import dbus-next. This entry makes its import fail.
    sys.modules["dbus_fast"] = None  # type: ignore[assignment]

from kubeslice.__main__ import run

run()
