from itertools import combinations, product
from math import exp, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from coder_eval import _core
from coder_eval.reports.analysis import inference
from tests.reports import simulation

shares = st.floats(0, 1)


def test_distributions_agree_with_scipy():
    for p, a, b in product((0.025, 0.975), *[(0.11, 0.5, 1, 3.3, 40, 5e3, 9e5)] * 2):
        if (a if p > 0.5 else b) >= 1:
            assert _core.beta_quantile(p, a, b) == pytest.approx(stats.beta.ppf(p, a, b), abs=1e-5)
    for p, freedom in product((0.8, 0.975, 0.9999), (1, 4, 29, 499, 99_999)):
        assert _core.t_quantile(p, freedom) == pytest.approx(stats.t.ppf(p, freedom), rel=1e-5)
        assert _core.t_cdf(-3 * p, freedom) == pytest.approx(stats.t.cdf(-3 * p, freedom), rel=1e-6)


def test_distributions_refuse_impossible_arguments():
    for call in (lambda: _core.t_quantile(1.5, 3), lambda: _core.beta_quantile(0.5, 0, 1), lambda: _core.t_cdf(0, 0)):
        with pytest.raises(ValueError, match=r"."):
            call()


@pytest.mark.parametrize(("passed", "tasks"), [(0, 1), (1, 1), (0, 5), (3, 5), (30, 30), (17, 30), (499, 500)])
def test_with_one_repeat_the_interval_is_clopper_pearson(passed, tasks):
    exact = stats.binomtest(passed, tasks).proportion_ci()
    assert inference.share_interval([1.0] * passed + [0.0] * (tasks - passed)) == pytest.approx(tuple(exact), abs=1e-6)


def test_with_mixed_results_a_difference_is_the_paired_t_test():
    rng = np.random.default_rng(1)
    before, after = rng.binomial(10, 0.5, 80) / 10, rng.binomial(10, 0.56, 80) / 10
    ours, theirs = inference.paired_difference(before.tolist(), after.tolist()), stats.ttest_rel(after, before)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()), abs=1e-4)
    assert ours.p_value == pytest.approx(theirs.pvalue, rel=0.03)


def test_a_ratio_is_the_paired_t_test_of_logarithms():
    rng = np.random.default_rng(2)
    before, after = rng.lognormal(0, 1, 40).tolist(), rng.lognormal(0.3, 1, 40).tolist()
    theirs = stats.ttest_rel(list(map(log, after)), list(map(log, before))).confidence_interval()
    assert inference.paired_ratio(before, after).interval == pytest.approx(tuple(map(exp, theirs)), rel=1e-3)


def test_a_tasks_own_test_is_fishers():
    for old, new in product(range(8), range(6)):
        table = [[old, 7 - old], [new, 5 - new]]
        tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
        assert inference.fisher(old, 7, new, 5) == pytest.approx(min(1, 2 * tail))


def test_pass_at_k_is_the_mean_over_every_choice_of_k_trials():
    for passed, k in product(range(7), range(1, 7)):
        choices = list(combinations([True] * passed + [False] * (6 - passed), k))
        assert inference.pass_at_k(passed, 6, 6)[k - 1] == pytest.approx(np.mean([any(one) for one in choices]))
        assert inference.pass_hat_k(passed, 6, 6)[k - 1] == pytest.approx(np.mean([all(one) for one in choices]))


@given(st.lists(shares, min_size=1, max_size=40), st.sampled_from([1, 50]))
def test_an_interval_is_never_empty_and_holds_its_estimate(values, copies):
    low, high = inference.share_interval(values * copies)
    assert 0 <= low <= inference.mean(values) <= high <= 1
    assert low < high


@given(shares, shares, st.integers(1, 500), st.integers(1, 5))
def test_no_variance_never_gives_certainty(before, after, tasks, comparisons):
    test = inference.paired_difference([before] * tasks, [after] * tasks, comparisons)
    assert test.p_value > 0
    assert test.interval[0] < test.interval[1]


@given(st.lists(st.tuples(shares, shares), min_size=2, max_size=30), st.integers(1, 5))
def test_the_p_value_and_the_interval_agree(pairs, comparisons):
    test = inference.paired_difference(*zip(*pairs, strict=True), comparisons)
    assert (test.p_value < 0.05) == (test.interval[0] > 0 or test.interval[1] < 0)


@pytest.mark.parametrize("tasks", [5, 30, 100])
def test_intervals_cover_the_truth_and_are_not_needlessly_wide(tasks):
    for case in simulation.grid([tasks], (1, 10), shapes=("alike", "easy or hard")):
        for coverage, width in (simulation.pass_rate(case, 1500), simulation.difference(case, 1500)):
            assert coverage >= 0.93, case
            assert width <= 1.2 or tasks < 30 or not case.is_middling, case


def test_identical_variants_are_seldom_called_different():
    for case in simulation.grid((5, 30), (1, 10), (0.5,), ("alike", "easy or hard")):
        assert simulation.false_alarms(case, 1500) <= 0.06, case


@pytest.mark.parametrize("repeats", [1, 5])
def test_the_detectable_effect_is_detected_about_four_times_in_five(repeats):
    rng = np.random.default_rng(3)

    def draw(rate, tasks):
        return (rng.binomial(repeats, rate, tasks) / repeats).tolist()

    def power(effect, tasks):
        tests = (
            inference.paired_difference(draw(0.5 - effect / 2, tasks), draw(0.5 + effect / 2, tasks))
            for _ in range(400)
        )
        return np.mean([test.p_value < 0.05 for test in tests])

    reach = inference.sensitivity(draw(0.5, 150), draw(0.5, 150), repeats)
    assert 0.7 < power(reach.detectable, 150) < 0.92
    assert 0.7 < power(reach.target, reach.tasks_needed) < 0.92
    assert (reach.repeats_needed is None) == (repeats == 1)
