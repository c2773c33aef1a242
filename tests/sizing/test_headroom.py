"""The rule that turns a history into a reservation."""

import pytest

from kubeslice.model.headroom import estimate
from kubeslice.model.samples import observed_seconds

from ..helpers import MI
from .histories import DAY, SHAPES, STEP, WEEK, history, sample


@pytest.mark.parametrize("shape", SHAPES)
def test_a_weeks_recommendation_covers_the_next_weeks_peak_without_waste(shape):
    for seed in range(20):
        samples = history(shape, days=14, seed=seed)
        amount = estimate(samples[: WEEK // STEP + 1], "kube", "memory", 30).amount
        peak = max(later.kube.memory for later in samples[WEEK // STEP :])
        assert peak <= amount <= 2 * peak, seed


def test_only_a_leak_counts_as_growth():
    growth = {shape: estimate(history(shape), "kube", "memory", 30).growth / MI for shape in SHAPES}
    assert 240 < growth["a leak"] < 320
    assert max(growth["steady"], growth["daily peaks"], growth["a burst"]) < 20


def test_the_nodes_own_cost_for_each_pod_replaces_the_usual_one_once_it_shows():
    constant = estimate(history(per_pod=20), "kube", "memory", 110)
    assert (constant.is_per_pod_measured, constant.per_pod) == (False, 8 * MI)
    varied = history(per_pod=20, pods=lambda seconds: 10 + seconds // STEP % 20)
    own = estimate(varied, "kube", "memory", 110)
    assert (own.is_per_pod_measured, round(own.per_pod / MI)) == (True, 20)
    assert (300 + 20 * 110) * MI < own.amount < 1.3 * (300 + 20 * 110) * MI


def test_use_that_does_not_follow_the_pods_gives_no_cost_of_its_own():
    noisy = [sample(step * STEP, kube=(900 - 40 * step) * MI, pods=step) for step in range(20)]
    assert not estimate(noisy, "kube", "memory", 110).is_per_pod_measured


def test_a_node_that_runs_more_pods_than_asked_for_keeps_its_measured_peak():
    assert estimate([sample(kube=500 * MI, pods=50)], "kube", "memory", 10).projected == 500 * MI


def test_a_short_history_has_a_wider_margin():
    margins = [estimate(history(days=days), "kube", "memory", 30).margin for days in (0, 1, 7)]
    assert margins == pytest.approx([0.40, 0.275, 0.18125])


@pytest.mark.parametrize(("cap", "projected"), [(0, 300), (400, 500), (1000, 1200)])
def test_an_oom_kill_raises_the_figure_above_the_cap_that_caused_it(cap, projected):
    samples = [sample(0, kube=200 * MI), sample(STEP, kube=90 * MI, oom_kills=1, memory_cap=cap * MI)]
    assert estimate(samples, "kube", "memory", 10).projected == projected * MI
    assert not estimate(samples, "system", "memory", 10).was_oom_killed


def test_a_reboot_or_a_restart_makes_no_figure_of_cpu_use():
    first = [sample(seconds, cores=0.2) for seconds in range(0, DAY, STEP)]
    second = [sample(seconds, cores=0.2, boot="second") for seconds in range(STEP, 4 * STEP, STEP)]
    restarted = sample(4 * STEP, boot="second", cpu_usec=5)
    assert estimate([*first, *second, restarted], "kube", "cpu", 10).measured == 200
    assert observed_seconds([*first, *second]) == DAY - STEP + 2 * STEP


def test_a_timer_that_was_off_for_a_month_has_observed_no_month():
    assert observed_seconds([sample(0), sample(30 * DAY)]) == 3600


def test_one_step_in_use_is_not_taken_for_the_cost_of_a_pod():
    stepped = history(per_pod=40, pods=lambda seconds: 10 if seconds < 3 * DAY else 15)
    assert not estimate(stepped, "kube", "memory", 110).is_per_pod_measured


def test_a_kill_before_the_first_sample_knows_no_cap_and_ends_with_a_full_history():
    killed = {"oom_kills": 1, "memory_cap": 1000 * MI}
    assert estimate([sample(kube=200 * MI, **killed)], "kube", "memory", 10).projected == 300 * MI
    assert not estimate(history(days=14, **killed), "kube", "memory", 30).was_oom_killed


@pytest.mark.parametrize("seconds", [10, 120])
def test_short_bursts_of_cpu_use_are_averaged(seconds):
    bursty = [sample(second, cpu_usec=second // 10 * 10**6) for second in range(seconds + 1)]
    assert estimate(bursty, "kube", "cpu", 10).measured == 100


def test_a_drained_node_does_not_bend_the_cost_of_a_pod():
    varied = history(per_pod=6, pods=lambda seconds: 20 + seconds // STEP % 15)
    drained = sample(WEEK + STEP, kube=60 * MI, pods=0)
    assert 6 * MI <= estimate([*varied, drained], "kube", "memory", 110).per_pod < 7 * MI
