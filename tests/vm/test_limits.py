"""`apply`, the pod API and `remove` on a real kernel, with systemd as PID 1."""

import json

from .booting import is_v1


def test_the_guest_is_the_expected_machine(guest):
    guest.pytest("tests/vm/inside/test_machine.py")


def test_an_ordinary_user_can_use_the_sandbox_and_their_own_systemd_but_not_the_node(guest):
    guest.run("python -m compileall -q kubeslice")  # she cannot, and would compile it anew for each command
    script = """
        kubeslice apply --sandbox --output json > /tmp/sandbox.json
        kubeslice apply --user --capacity memory=1Gi --output json > /tmp/user.json
        systemctl --user show --value --property Transient kubepods.slice
        cat /sys/fs/cgroup/user.slice/*/user@*/kubepods.slice/memory.max || echo no controller
        kubeslice remove --user > /dev/null
        find /sys/fs/cgroup /tmp -name 'kubeslice-*' -o -name 'kubepods*' 2> /dev/null || true
    """
    printed = guest.run(f"set -e; {script}", user="alice", timeout=300).stdout.splitlines()
    hybrid = is_v1(guest)
    assert printed == ["yes", "no controller" if hybrid else str(2**30)]
    for name in ("sandbox", "user"):
        result = json.loads(guest.run(f"cat /tmp/{name}.json").stdout)
        assert result["changed"]
        assert hybrid == any(
            "memory limits are not enforced here" in finding["message"] for finding in result["findings"]
        )

    refused = guest.run("kubeslice apply", user="alice", check=False)
    assert refused.returncode == 1
    (line,) = refused.stderr.splitlines()
    assert "run it as root" in line


def test_pod_limits(guest):
    guest.pytest("tests/vm/inside/test_pod_limits.py")


def test_node_limits(guest):
    guest.pytest("tests/vm/inside/test_node_limits.py")
