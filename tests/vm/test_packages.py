"""The life of the Debian package on a node, in order, and of the RPM in a throw-away root."""

import re
import shutil
import subprocess

import pytest

from ..package.building import build, copy_of_checkout
from . import images
from .booting import cgroup_of, show, wait_for_kubelet
from .guest import Guest
from .shipping import INSTALL, assert_protected, listed_restarts, make_plain_node, start_kubelet

pytestmark = [pytest.mark.guests("257", "252-hybrid"), pytest.mark.tools]
LATER = "99.0"


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """Today's packages, and those of a later version."""
    folder = tmp_path_factory.mktemp("releases")
    copy = copy_of_checkout(folder / "checkout")
    module = copy / "kubeslice/__init__.py"
    module.write_text(re.sub(r"(?m)^__version__ = .*", f"__version__ = {LATER!r}", module.read_text()))
    return build(folder / "today"), build(folder / "later", copy, LATER)


def slices(guest: Guest) -> str:
    return guest.run("systemctl show --property Id,MemoryMin,MemoryMax,CPUWeight '*.slice' | sort").stdout


def test_installing_changes_no_slice_and_no_unit(guest: Guest, releases) -> None:
    make_plain_node(guest)
    start_kubelet(guest)
    guest.copy_in(releases[0].deb, "/src/today.deb")
    units = "find /etc/systemd /usr/lib/systemd/system | sort"
    before = slices(guest), guest.run(units).stdout
    guest.run("dpkg --install today.deb && dpkg --verify kubeslice")
    assert (slices(guest), guest.run(units).stdout) == before


def test_it_provisions_the_node(guest: Guest) -> None:
    restarts = listed_restarts(guest.run(INSTALL).stdout)
    # An operator may run these two before the restarts.
    guest.run("kubeslice apply && kubeslice check")
    guest.run(restarts)
    wait_for_kubelet(guest)
    assert_protected(guest)


def test_an_upgrade_keeps_the_installation_through_a_reboot(guest: Guest, releases) -> None:
    guest.copy_in(releases[1].deb, "/src/later.deb")
    before = slices(guest), show(guest, "kubelet", "MainPID")
    guest.run("dpkg --install later.deb")
    assert guest.run("kubeslice --version").stdout.split()[-1] == LATER
    assert (slices(guest), show(guest, "kubelet", "MainPID")) == before

    guest.reboot()
    wait_for_kubelet(guest)
    assert_protected(guest, has_rebooted=True)


def test_a_removal_that_cannot_uninstall_keeps_the_program(guest: Guest) -> None:
    guest.run("mount --bind -o ro /etc/systemd/system /etc/systemd/system")
    refused = guest.run("dpkg --remove kubeslice", check=False)
    guest.run("umount /etc/systemd/system && test -x /usr/bin/kubeslice")
    assert (refused.returncode, "Read-only file system" in refused.stderr) == (1, True)


def test_after_the_removal_the_kubelet_starts_without_it(guest: Guest) -> None:
    guest.run("dpkg --remove kubeslice")
    left = guest.run("find /etc /usr/bin /usr/share /var/cache -name '*kubeslice*'").stdout
    assert left == ""
    guest.reboot()
    wait_for_kubelet(guest)
    assert show(guest, "kubelet", "NRestarts") == "0"
    assert cgroup_of(guest, "kubelet") == "/system.slice/kubelet.service"


def test_the_rpm_uninstalls_on_removal_only_and_only_its_own(releases, tmp_path) -> None:
    """Debian stands in for the distribution, so the dependencies' names are not checked."""
    root = tmp_path / "root"
    root.mkdir()
    subprocess.run(
        ["tar", "--extract", "--file", images._debian(images.IMAGES["trixie"]), "--directory", root],
        check=True,
    )
    unit = root / "etc/systemd/system/kubeslice.service"

    def run(*command):
        # With no variables, nothing inside can learn of a bus outside.
        return subprocess.check_output(command, env={"PATH": "/usr/sbin:/usr/bin"}, text=True)

    def rpm(*arguments):
        run("rpm", "--root", root, "--nodeps", *arguments)

    def install(*options):
        run("chroot", root, "kubeslice", "install", "--root=/", *options)

    rpm("--install", releases[0].rpm)
    assert not unit.exists()
    install()
    rpm("--upgrade", releases[1].rpm)
    assert run("chroot", root, "kubeslice", "--version").split()[-1] == LATER
    assert "\nExecStart=/usr/bin/python3 /usr/bin/kubeslice apply" in unit.read_text()
    rpm("--erase", "kubeslice")
    assert list(root.glob("etc/**/*kubeslice*")) == []

    rpm("--install", releases[0].rpm)
    install("--executable=/usr/local/bin/kubeslice")
    rpm("--erase", "kubeslice")
    assert unit.exists()
    shutil.rmtree(root)
