#!/bin/sh
# The Debian package's prerm, and the RPM's preun. The kubelet must not be left wanting a program that is gone.
set -eu

# dpkg passes "remove", and rpm the number of versions that will remain. Anything else is an upgrade.
case $1 in
remove | 0) ;;
*) exit 0 ;;
esac

program=/usr/bin/kubeslice
unit=/etc/systemd/system/kubeslice.service

# The unit may name the program by way of a link, or after an interpreter.
runs_this_copy() {
    [ -f "$unit" ] && sed -n 's/^ExecStart=//p' "$unit" | xargs -r readlink -m -- |
        grep -qxF "$(readlink -m "$program")"
}

if runs_this_copy; then
    # If this fails, so does the removal, and the program stays.
    "$program" uninstall
    echo "The slices stay until the next reboot. After that, a kubelet that enforces a reservation may not start."
fi
