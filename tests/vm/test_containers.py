"""Containers on a real kernel: kubeslice's scopes and services, and then containerd's scopes."""

import pytest


@pytest.mark.ci
def test_scopes_and_oom_kills(guest):
    guest.pytest("-s", "tests/vm/inside/test_scopes.py", "tests/vm/inside/test_oom_kills.py")


def test_services(guest):
    guest.pytest("tests/vm/inside/test_services.py")


@pytest.mark.guests("257")
def test_a_runtime_through_cri_and_then_under_a_kubelet(guest):
    guest.pytest("-s", "tests/vm/inside/test_cri.py", "tests/vm/inside/test_kubelet_containers.py")
