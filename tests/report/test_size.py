"""What goes into a file of limited size."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from burn_telemetry._compare.thinning import thin
from burn_telemetry._report import curves
from tests.compare.making import make_job, open_job
from tests.report.browser import write_report


@given(
    count=st.integers(1, 20_000),
    most=st.integers(16, 600),
    odd=st.dictionaries(st.integers(0, 20_000), st.floats(), max_size=30),
)
def test_thinning_keeps_the_ends_and_extremes_within_its_limit(count, most, odd):
    values = np.random.default_rng(count).normal(size=count)
    values[[at % count for at in odd]] = list(odd.values())
    kept, regular = thin(values, most)
    assert (kept[0], kept[-1], regular[0], regular[-1]) == (0, count - 1, True, True)
    assert len(kept) <= most
    assert (np.diff(kept) > 0).all()
    finite = values[np.isfinite(values)]
    assert not len(finite) or {finite.min(), finite.max()} <= set(values[kept])
    assert np.isfinite(values).all() == np.isfinite(values[kept]).all()


@given(
    spikes=st.dictionaries(st.integers(0, 99_999), st.sampled_from([-4, 2, 3, 9]), max_size=10),
    slope=st.sampled_from([0, 5, 1000]),
)
def test_thinning_keeps_every_spike_however_close_they_are(spikes, slope):
    values = np.random.default_rng(0).normal(np.linspace(slope, 0, 100_000), 0.05)
    apart = {at: height for at, height in spikes.items() if at - 1 not in spikes}
    values[list(apart)] += list(apart.values())
    assert set(apart) <= set(thin(values, 400)[0])


def test_the_noise_of_a_short_last_stretch_does_not_outrank_a_spike():
    for count in range(4100, 4200, 7):
        values = np.random.default_rng(count).normal(np.linspace(2000, 0, count))
        values[2300] += 30
        assert 2300 in thin(values, 40)[0]


def test_the_step_at_which_a_curve_turns_nan_for_good_is_kept():
    values = np.ones(100_000)
    values[::7] = values[76_543:] = np.nan
    assert {76_542, 76_543} <= set(thin(values, 100)[0])


def test_the_curves_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(curves, "_BUDGET", 100_000)
    noise = np.random.default_rng(0)
    for job in range(4):
        with open_job("s", job, {"n": job}) as run:
            for row in noise.standard_normal((500, 50)).tolist():
                run.log({f"m{index}": value for index, value in enumerate(row)})
    make_job("tiny", 0, {"n": 0}, [0.5, 0.4])
    full, tiny = (write_report(name, path=f"{name}.html") for name in ("s", "tiny"))
    assert 40_000 < full.stat().st_size - tiny.stat().st_size < 110_000
    assert full.read_text().count('"total":500') == 4 * 28


def test_runs_whose_ids_begin_alike_keep_their_own_curves():
    for job in range(2):
        identity = make_job("s", job, {"n": job}, [0.5] * (70 + job)) / "journal/run.json"
        identity.write_text(json.dumps(json.loads(identity.read_text()) | {"id": f"{job:016x}"}))
    page = write_report("s").read_text()
    assert [page.count(f'"total":{total}') for total in (70, 71)] == [2, 2]
