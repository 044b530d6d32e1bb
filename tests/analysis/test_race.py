"""Who runs how many rounds, on made-up times."""

import numpy as np
import pytest
from simulated_verdicts import NOISES, false_rate, plan_for, race_of_twelve, simulate, verdicts_of

from evenbench.analysis.stats.pairs import Pair, RoundTimes, fastest_first


def wobbling(speeds, scatter, rounds=170):
    """Times of which every other contender's go up and down by turns."""
    signs = np.outer(np.arange(len(speeds)) % 2, (-1) ** np.arange(rounds))
    return np.array(speeds)[:, None] * np.exp(scatter * signs)


@pytest.mark.parametrize("noise", NOISES)
def test_equal_contenders_seldom_get_a_winner(noise):
    assert false_rate(noise, contenders=2, studies=1000, rounds=20) <= 0.05


@pytest.mark.parametrize(
    ("slowdown", "scatter", "rounds", "verdicts"),
    [(2, 0.001, 3, {"faster", "slower"}), (1, 0.001, 3, {"tie"}), (1, 0.05, 45, {"tie"}), (1, 0.5, 170, {"unknown"})],
)
def test_rounds_stop_at_the_first_look_that_decides(slowdown, scatter, rounds, verdicts):
    _, results, summary = simulate(plan_for(2, budget="1h"), wobbling([1, slowdown], scatter))
    assert (results[1].rounds, verdicts_of(results, summary)) == (rounds, verdicts)


def test_without_a_budget_a_hopeless_run_ends_after_two_minutes():
    trials, results, _ = simulate(plan_for(2), wobbling([1, 1], 0.5))
    assert (len(trials), results[1].verdict) == (2 * 70, "unknown")


def test_a_decided_contender_leaves_while_the_others_go_on():
    _, results, _ = simulate(plan_for(3), wobbling([1, 1, 2], 0.03))
    assert [(row.verdict, row.rounds) for row in results] == [("baseline", 20), ("tie", 20), ("slower", 3)]


def test_a_wanted_interval_keeps_a_decided_pair_running():
    _, results, _ = simulate(plan_for(2, interval="3%"), wobbling([1, 2], 0.03))
    speedup = results[1].speedup
    assert (results[1].rounds, results[1].verdict) == (12, "slower")
    assert speedup.high / speedup.value <= 1.03


def test_among_many_the_losers_are_dropped_and_the_best_is_still_named():
    trials, right, wrong = race_of_twelve(20)
    assert trials < 12 * 20 / 2
    assert (right >= 0.8, wrong) == (True, 0)


def test_the_machines_drift_after_a_contender_has_left_does_not_make_it_the_fastest():
    stayed = RoundTimes(dict(enumerate([1.0] * 3 + [3.0] * 9)))
    left = RoundTimes(dict(enumerate([1.5] * 3)))
    assert fastest_first({"left": left, "stayed": stayed}) == ["stayed", "left"]


def test_children_that_share_their_parents_luck_count_as_one():
    """Twelve rounds, all about 6% apart, would be a winner. Three parents are not enough for one."""
    lucky = np.repeat([1.03, 1.06, 1.10], 4) * np.exp(0.003 * (-1) ** np.arange(12))
    baseline = RoundTimes(dict(enumerate(lucky.tolist())))
    ones = dict.fromkeys(range(12), 1.0)
    fresh = Pair.of(baseline, RoundTimes(ones)).speedup(2, adaptive=True)
    forked = Pair.of(baseline, RoundTimes(ones, {number: str(number // 4) for number in ones})).speedup(
        2, adaptive=True
    )
    assert forked.low < 1 < fresh.low


def test_a_parents_luck_that_is_hard_to_see_seldom_gives_a_winner():
    assert false_rate("normal, 5%", contenders=2, studies=1000, rounds=20, parents_luck=0.03) <= 0.05


def test_a_lone_parent_gives_no_interval():
    times = RoundTimes({0: 1.0, 1: 1.01, 2: 0.99}, dict.fromkeys(range(3), "one"))
    assert Pair.of(RoundTimes(dict.fromkeys(range(3), 2.0)), times).speedup(2, adaptive=True).low is None
