"""An apply that fails, or is cut short."""

import asyncio
import itertools
import os
import shlex
import signal

import pytest

import kubeslice

from ..helpers import CAPACITY, MI, apply, burstable, codes, enforced, planned, remove

PODS = [burstable(str(number)) for number in range(20)]


def test_a_failed_step_puts_back_what_this_apply_changed(systemd):
    systemd.systemctl("set-property", "--runtime", "system.slice", "CPUWeight=70")
    systemd.add_file("kubepods-besteffort.slice", "[Unit]\nAssertPathExists=/nonexistent\n")
    with pytest.raises(
        kubeslice.ApplyError, match="StartUnit of kubepods-besteffort.slice ended as assert"
    ) as failure:
        apply(enforced())
    assert "system.slice was put back (CPUWeight, MemoryMax)" in str(failure.value)
    assert "kubepods.slice was stopped again" in str(failure.value)
    assert systemd.slices() == {"system.slice"}
    assert systemd.limits("system.slice") == {"CPUWeight": 70}
    assert not systemd.state_file.exists()

    assert codes(apply(enforced(), keep_going=True).failures) == ["job-failed"]
    systemd.assert_matches(planned(enforced()), without=["kubepods-besteffort.slice"])


def test_a_slice_that_filled_up_meanwhile_is_not_stopped_by_the_rollback(systemd, traffic):
    systemd.add_file("kubepods-besteffort.slice", "[Unit]\nRefuseManualStart=yes\n")
    settlers = []
    traffic.before_write(3, lambda: settlers.append(systemd.attach("podruntime.slice")))
    with pytest.raises(kubeslice.ApplyError, match=r"podruntime\.slice was not put back: .* \(sleep 600\)"):
        apply(enforced())
    assert systemd.slices() == {"system.slice", "podruntime.slice"}
    assert settlers[0].poll() is None


def killed_at_call(traffic, number):
    """Apply in a child that is killed as it comes to that call. False if it finished first."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    try:
        calls = itertools.count()
        traffic.before_each = lambda _: next(calls) == number and os.kill(os.getpid(), signal.SIGKILL)
        apply(enforced(), pods=PODS[:2])
    finally:
        os._exit(0)


async def cancelled_at_call(traffic, number):
    async with kubeslice.connect(enforced(), capacity=CAPACITY) as node:
        task, calls = asyncio.ensure_future(node.apply(pods=PODS[:2])), itertools.count()
        traffic.before_each = lambda _: next(calls) == number and task.cancel()
        await asyncio.wait([task])
        traffic.before_each = lambda _: None
        if task.cancelled():
            await node.apply(pods=PODS[:2])  # the same connection is still good
    return task.cancelled()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("how", ["killed", "cancelled"])
def test_an_apply_that_is_cut_short_at_any_call_converges_and_can_be_removed(systemd, traffic, how):
    systemd.systemctl("set-property", "--runtime", "system.slice", "MemoryMax=4000M")
    for number in itertools.count():
        was_cut = (
            killed_at_call(traffic, number)
            if how == "killed"
            else asyncio.run(cancelled_at_call(traffic, number))
        )
        apply(enforced(), pods=PODS[:2])
        systemd.assert_matches(planned(enforced(), PODS[:2]))
        assert not remove().failures
        assert (systemd.slices(), systemd.limits("system.slice")) == (
            {"system.slice"},
            {"MemoryMax": 4000 * MI},
        )
        if not was_cut:
            break
    assert number > 15


@pytest.mark.parametrize(
    "damage",
    [
        b"",
        b"\xff\x00{",
        b"[]",
        b'{"version": 1, "adopted": {"system.slice": {"MemoryMax": "lots", "Exec": 1}}}',
    ],
)
def test_a_damaged_state_file(systemd, damage):
    apply(enforced())
    systemd.state_file.write_bytes(damage)
    config = enforced(system_reserved={"cpu": "1", "memory": "768Mi"})
    assert "state-damaged" in codes(apply(config).findings)
    systemd.assert_matches(planned(config))

    (failure,) = remove().failures
    assert "system.slice keeps CPUWeight 10, MemoryMax 768Mi" in failure.message
    assert systemd.slices() == {"system.slice"}
    systemd.systemctl(*failure.fix.split()[1:])
    assert systemd.limits("system.slice") == {}
    assert not systemd.state_file.exists()


@pytest.mark.parametrize("file", ["podruntime.slice", "podruntime.slice.d/stop.conf"])
def test_a_slice_that_stops_after_each_start_is_an_error_and_the_rest_is_rolled_back(systemd, file):
    systemd.add_file(file, "[Unit]\nDefaultDependencies=no\nStopWhenUnneeded=yes\n")
    with pytest.raises(kubeslice.ApplyError) as raised:
        apply(enforced())
    assert codes(raised.value.findings)[0] == "slice-stops"
    assert (systemd.slices(), systemd.limits("system.slice")) == ({"system.slice"}, {})


def test_keep_going_reports_only_the_changes_that_systemd_took(systemd, traffic):
    def spoil(call):
        if call.member in ("StartTransientUnit", "SetUnitProperties") and "kubepods" not in call.body[0]:
            call.body[2].append(["NoSuchProperty", call.body[2][0][1]])

    traffic.before_each = spoil
    report = apply(enforced(), keep_going=True)
    assert codes(report.failures) == ["systemd-refused"] * 2
    assert {change.unit for change in report.changes} == systemd.slices() - {"system.slice"}


def test_systemctl_accepts_the_command_that_clears_limits_of_unknown_origin(systemd):
    limits = ("CPUQuota=50%", "CPUQuotaPeriodSec=10ms", "MemoryMax=1G")
    systemd.systemctl("set-property", "--runtime", "system.slice", *limits)
    systemd.state_file.parent.mkdir()
    systemd.state_file.write_text("{")
    (failure,) = remove().failures
    systemd.systemctl(*shlex.split(failure.fix)[1:])
    assert systemd.limits("system.slice") == {}
