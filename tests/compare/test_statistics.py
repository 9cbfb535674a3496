import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from burn_telemetry._compare.statistics import STATS, difference, estimate

SIZES = [2, 3, 4, 5, 6, 7, 9, 12, 17, 40, 1001]


def sample(size, seed=0, scale=1.0):
    return (np.random.default_rng([size, seed]).standard_t(4, size) * scale + seed / 2).tolist()


@pytest.mark.parametrize("size", SIZES)
def test_estimates_and_intervals_are_scipys(size):
    values = sample(size)
    student = stats.ttest_1samp(values, 0).confidence_interval()
    mean = estimate(values)
    assert (mean.value, mean.std) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert mean.ci == pytest.approx(tuple(student), rel=1e-9)

    median = estimate(values, "median")
    by_ranks = stats.quantile_test(values, q=0).confidence_interval()
    assert median.value == pytest.approx(np.median(values))
    assert median.ci == pytest.approx(tuple(by_ranks if size >= 6 else student))
    assert math.isnan(by_ranks.low) == (size < 6)

    iqm = estimate(values, "iqm")
    assert iqm.value == pytest.approx(stats.trim_mean(values, 0.25))
    if size % 4 == 0:  # otherwise SciPy divides by the share asked for, not by the share kept
        assert iqm.ci == pytest.approx(tuple(stats.mstats.trimmed_mean_ci(values, (0.25, 0.25))))
    assert size >= 4 or iqm == mean


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("other_size", [2, 6, 30])
def test_p_values_are_scipys(size, other_size):
    a, b = sample(size), sample(other_size, 1, 3.0)
    welch = stats.ttest_ind(a, b, equal_var=False).pvalue
    yuen = stats.ttest_ind(a, b, equal_var=False, trim=0.25).pvalue
    assert difference(a, b, "mean").p == pytest.approx(welch, abs=1e-6)
    assert difference(a, b, "iqm").p == pytest.approx(yuen, abs=1e-6)
    if min(size, other_size) >= 6:
        a, b = np.round(a).tolist(), np.round(b).tolist()
        welch = stats.mannwhitneyu(a, b, method="asymptotic").pvalue
    assert difference(a, b, "median").p == pytest.approx(welch, abs=1e-6)


@pytest.mark.parametrize("stat", STATS)
def test_one_seed_has_no_interval_and_equal_seeds_no_noise(stat):
    assert estimate([3], stat) == (3.0, None, None)
    assert difference([1], [2, 3], stat) is None
    for size in (2, 8):
        assert estimate([0.1] * size, stat) == (0.1, 0.0, (0.1, 0.1))
        assert difference([1] * size, [1] * size, stat).p == 1
        assert difference([1] * size, [2] * size, stat).p < 0.001


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=9),
    st.sampled_from(list(STATS)),
)
def test_any_finite_values_give_an_interval_around_the_estimate(values, stat):
    value, _, (low, high) = estimate(values, stat)
    assert min(values) <= value <= max(values)
    assert low <= value <= high
    assert 0 <= difference(values, [0.0, 1.0] * 3, stat).p <= 1
