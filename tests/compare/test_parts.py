import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burn_telemetry._compare import progress
from burn_telemetry._compare.thinning import thin
from burn_telemetry._model.formatting import clock, number
from tests.probes import wait_for


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(6, 40))
def test_thinning_keeps_the_ends_the_extremes_and_a_gap(values, most):
    values = np.array(values)
    kept, means = thin(values, most)
    assert len(means) == len(kept) <= most
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    assert (np.diff(kept) > 0).all()
    finite = values[np.isfinite(values)]
    assert not len(finite) or {finite.min(), finite.max()} <= set(values[kept])
    assert np.isfinite(values).all() == np.isfinite(values[kept]).all()


def test_thinning_keeps_every_distant_spike_and_the_true_mean():
    values = np.tile([0.0, 0.0, 0.0, 4.0], 25_000)
    assert thin(values, 202)[1] == pytest.approx(1.0)
    spikes = np.arange(777, 100_000, 3001)
    values[spikes] = np.where(spikes % 2, 50.0, -50.0)
    assert set(spikes) <= set(thin(values, 202)[0])


def test_long_work_shows_progress_on_stderr(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SILENCE", 0.01)
    monkeypatch.setattr(progress, "_LOG_INTERVAL", 0.01)
    for item in progress.track("abc", "reading"):
        if item == "b":
            wait_for(lambda: "reading: 1 of 3" in capsys.readouterr().err)
    assert capsys.readouterr().out == ""


def test_numbers_and_times():
    specs = (".1%", "d", ".999999999f", "{0.__class__}", None)
    assert [number(0.123456, spec) for spec in specs] == ["12.3%", *["0.12346"] * 4]
    assert number(math.nan, ".1%") == "nan"
    assert [clock(s) for s in (0.04, 59.99, 754, 90061)] == ["0.0s", "1m00s", "12m34s", "25h01m"]
