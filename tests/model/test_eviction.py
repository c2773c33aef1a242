"""The eviction state machine, with the clock in hand."""

import pytest

from kubeslice import NodeConfig
from kubeslice.config.validation import parse_settings
from kubeslice.model.eviction import LONGEST_WAIT_SECONDS, SHORTEST_WAIT_SECONDS, Pressure
from kubeslice.model.parsed_settings import ALLOCATABLE_MEMORY, MEMORY, PIDS
from kubeslice.model.usage import Reading

from ..helpers import GI, MI


def machine(**settings):
    policy = parse_settings(NodeConfig(**settings))
    return Pressure(policy.thresholds, policy.transition_seconds)


def kinds(pressure, available, now=0, capacity=10 * GI):
    return [event.kind for event in pressure.observe({MEMORY: Reading(available, capacity)}, now)]


def soft(**more):
    return machine(eviction_soft={MEMORY: "1Gi"}, eviction_soft_grace_period={MEMORY: "1m"}, **more)


@pytest.mark.parametrize(
    ("threshold", "level"), [("1Gi", GI), ("5%", 536870920), ("10%", 1073741840), ("7.5%", 805306400)]
)
def test_a_threshold_is_met_strictly_below_its_level(threshold, level):
    pressure = machine(eviction_hard={MEMORY: threshold})
    assert kinds(pressure, level) == []
    assert kinds(pressure, level - 1) == ["crossed", "evict"]
    assert kinds(pressure, level) == ["cleared"]


@pytest.mark.parametrize(("reclaim", "extra"), [("500Mi", 500 * MI), ("5%", 536870920)])
def test_minimum_reclaim_delays_the_clearing_and_not_the_crossing(reclaim, extra):
    pressure = machine(eviction_hard={MEMORY: "1Gi"}, eviction_minimum_reclaim={MEMORY: reclaim})
    assert kinds(pressure, GI) == []
    assert kinds(pressure, GI - 1, now=1) == ["crossed", "evict"]
    assert kinds(pressure, GI + extra - 1, now=2) == ["evict"]
    assert kinds(pressure, GI + extra, now=3) == ["cleared"]


def test_a_soft_threshold_raises_the_condition_at_once_and_evicts_after_its_grace():
    pressure = soft()
    (event,) = pressure.observe({MEMORY: Reading(512 * MI, 10 * GI)}, 0)
    assert str(event) == "crossed: memory.available is 512Mi, against a soft threshold of 1Gi"
    assert event.conditions == {"MemoryPressure"}
    assert kinds(pressure, 512 * MI, now=59.9) == []
    assert kinds(pressure, 512 * MI, now=60) == ["evict"]


def test_a_break_restarts_the_grace_period_in_which_no_reclaim_is_owed():
    pressure = soft(eviction_minimum_reclaim={MEMORY: "500Mi"})
    steps = [(0, GI - 1), (30, GI), (40, GI - 1), (99, GI - 1), (100, GI - 1)]
    seen = [kinds(pressure, available, now) for now, available in steps]
    assert seen == [["crossed"], ["cleared"], ["crossed"], [], ["evict"]]


def test_a_hard_threshold_evicts_ahead_of_a_soft_one():
    pressure = soft()
    kinds(pressure, GI - 1)
    assert [(event.kind, event.hard) for event in pressure.observe({MEMORY: Reading(0, GI)}, 60)] == [
        ("crossed", True),
        ("evict", True),
    ]


def test_the_condition_lasts_for_the_transition_period_after_it_was_last_met():
    pressure = machine(eviction_pressure_transition_period="2m")
    kinds(pressure, 0, now=10)
    assert kinds(pressure, GI, now=11) == ["cleared"]
    assert (kinds(pressure, GI, now=129.9), pressure.conditions) == ([], {"MemoryPressure"})
    assert (kinds(pressure, GI, now=130), pressure.conditions) == (["eased"], set())


def test_evict_repeats_at_a_pace_while_the_threshold_stays_met():
    pressure = machine()
    assert [kinds(pressure, 0, now) for now in (0, 0.4, 0.5)] == [["crossed", "evict"], [], ["evict"]]


def test_of_several_signals_only_one_evicts_and_memory_goes_first():
    pressure = machine(eviction_hard={PIDS: "100", MEMORY: "1Gi", "nodefs.available": "10%"})
    assert pressure.signals == {MEMORY, ALLOCATABLE_MEMORY, PIDS}
    events = pressure.observe(dict.fromkeys(pressure.signals, Reading(0, GI)), 0)
    assert [event.kind for event in events] == ["crossed"] * 3 + ["evict"]
    assert (events[-1].signal, events[-1].conditions) == (MEMORY, {"MemoryPressure", "PIDPressure"})


def test_a_signal_that_can_no_longer_be_read_clears():
    pressure = machine()
    kinds(pressure, 0)
    assert [str(event) for event in pressure.observe({}, 1)] == ["cleared: memory.available cannot be read"]


def test_passes_come_faster_as_the_headroom_shrinks():
    pressure, waits = machine(), []
    for available in (8 * GI, 400 * MI, 200 * MI, 100 * MI):
        kinds(pressure, available)
        waits.append(pressure.wait_seconds)
    assert LONGEST_WAIT_SECONDS == waits[0] > waits[1] > waits[2] > waits[3] == SHORTEST_WAIT_SECONDS
