import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from burn_telemetry._capture.kinds.histogram import bin_values

pytestmark = pytest.mark.filterwarnings("error")


def test_it_agrees_with_numpy_over_many_pieces():
    values = np.random.default_rng(0).normal(size=(700, 1000)).astype(np.float32)
    histogram = bin_values(values, 20)
    counts, edges = np.histogram(values.astype(float), 20)
    assert histogram.counts == tuple(counts)
    assert histogram.edges == pytest.approx(edges)
    assert histogram.sum == pytest.approx(values.sum(dtype=float))
    assert histogram.sum_squares == pytest.approx(np.square(values, dtype=float).sum())


@pytest.mark.parametrize(
    ("values", "counts", "edges", "non_finite"),
    [
        ([], (), (), 0),
        ([np.nan, np.inf], (), (), 2),
        ([3, 3, np.nan], (2,), (3, 3), 1),
        ([-1.7e308, 1.7e308], (1, 1), (-1.7e308, 0, 1.7e308), 0),
        ([True, False, True], (1, 2), (0, 0.5, 1), 0),
    ],
)
def test_awkward_values(values, counts, edges, non_finite):
    histogram = bin_values(np.array(values), 2)
    assert (histogram.counts, histogram.edges, histogram.non_finite) == (counts, edges, non_finite)


@given(
    arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), st.integers(0, 30)),
    st.integers(1, 100),
)
def test_every_value_is_counted_once(values, bins):
    with np.errstate(all="raise"):
        histogram = bin_values(values, bins)
    finite = values[np.isfinite(values)]
    assert (sum(histogram.counts), histogram.non_finite) == (finite.size, values.size - finite.size)
    if finite.size:
        assert len(histogram.edges) == len(histogram.counts) + 1 <= bins + 1
        assert list(histogram.edges) == sorted(histogram.edges)
        assert histogram.edges[:: len(histogram.counts)] == (
            float(finite.min()),
            float(finite.max()),
        )
