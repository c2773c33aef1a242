"""The guests themselves work."""

from .guest import Guest


def test_guest_is_the_expected_machine(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_machine.py")


def test_alice_has_a_user_manager_on_her_bus(guest: Guest) -> None:
    # The first client starts her bus, which her systemd joins a moment later.
    ask = "busctl --user status org.freedesktop.systemd1"
    guest.run(f"for _ in $(seq 60); do {ask} && exit; sleep 1; done; false", user="alice")
