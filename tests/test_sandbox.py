import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kubeslice.sandbox import Sandbox, _cgroup2_mount

from .helpers import cli_json, is_running, wait_until
from .private_systemd import PrivateSystemd

OWNER = """
import time
from kubeslice.sandbox import Sandbox
with Sandbox() as sandbox:
    print(sandbox.pid, sandbox.unit_dir.parent, flush=True)
    time.sleep(600)
"""


def cgroup_of(pid):
    path = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::")[2].strip()
    return Path(_cgroup2_mount() + path).parent


def test_it_is_one_new_cgroup_and_ends_with_all_that_ran_in_it():
    with Sandbox() as sandbox:
        service = PrivateSystemd(sandbox).run_service("sleeper.service", "system.slice")
        cgroup = cgroup_of(sandbox.pid)
        assert cgroup.name.startswith("kubeslice-sandbox-")
        assert cgroup in cgroup_of(service).parents
    assert not any(map(is_running, (sandbox.pid, service)))
    assert not cgroup.exists()
    assert not sandbox.unit_dir.parent.exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_leaves_nothing_however_its_owner_ends(ending):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    restore_ctrl_c = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", restore_ctrl_c + OWNER], text=True, **options) as owner:
        pid, home = owner.stdout.readline().split()
        cgroup = cgroup_of(pid)
        os.killpg(owner.pid, ending)  # the whole group, as a terminal does
    wait_until(lambda: not Path(home).exists())
    assert not cgroup.exists()
    assert not is_running(pid)


@pytest.mark.parametrize("name", ["a b:c,%d", "long" * 30])
def test_it_starts_whatever_the_temporary_folder_is_called(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
    assert cli_json("apply", "--sandbox")["changed"]


def test_the_sandbox_flag_ignores_the_bus_in_the_environment(systemd):
    assert cli_json("apply", "--sandbox", "--kube-reserved=cpu=100m")["changed"]
    assert systemd.slices() == {"system.slice"}


def test_its_bus_has_the_system_buss_limit_on_match_rules(kubeslice_sandbox):
    from pystemd.dbusexc import DBusLimitsExceededError
    from pystemd.dbuslib import DBusAddress

    def add_match(bus, number):
        daemon = b"org.freedesktop.DBus"
        bus.call_method(
            daemon, b"/org/freedesktop/DBus", daemon, b"AddMatch", [(ord("s"), b"member='M%d'" % number)]
        )

    with DBusAddress(kubeslice_sandbox.address.encode()) as bus:
        for number in range(512):
            add_match(bus, number)
        with pytest.raises(DBusLimitsExceededError):
            add_match(bus, 512)
