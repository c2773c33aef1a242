"""The guests themselves work."""

from .guest import Guest


def test_guest_is_the_expected_machine(guest: Guest) -> None:
    guest.pytest("tests/vm/inside/test_machine.py")


def test_alice_has_a_user_manager_on_her_bus(guest: Guest) -> None:
    guest.run("busctl --user status org.freedesktop.systemd1", user="alice")
