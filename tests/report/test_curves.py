"""Curves: what is drawn, what a tooltip says, zoom, bands and marks."""

import contextlib
import re
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

import burn_telemetry as bt
from tests.compare.making import NAN, fast_forward, make_job, open_job

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

FIRST = 1_200_000
SPIKES = {1_234_567: 9.123456789012, 1_234_580: 7.5, 1_200_777: -5.0}


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Two seeds of 100,000 noisy steps, and the values of the one with spikes."""
    root, logged = tmp_path_factory.mktemp("long"), {}
    for seed in (1, 0):
        noise = np.random.default_rng(seed).normal(1, 0.05, 100_000).tolist()
        logged = dict(enumerate(noise, FIRST)) | ({} if seed else SPIKES)
        with open_job(root, seed, {"seed": seed}) as run:
            run.define("loss", goal="min")
            for step, loss in logged.items():
                run.log({"loss": loss}, step)
            run.log({"once": 1.0}, FIRST)
    return root, logged


def test_a_thinned_curve_holds_logged_points_and_every_spike(report, long):
    root, logged = long
    reader = report(root)
    line = reader.lines("loss")["seed=0"]
    assert 1000 < len(line["x"]) <= 4400
    assert line["y"] == [logged[step] for step in line["x"]]
    assert re.match(r"Thinned.* to [\d,]+ of 100,000 points", reader.note("loss"))
    assert reader.hover("loss", 1_234_567, 9.12) == "seed=0\n9.123456789012 at step 1,234,567"
    reader.zoom("loss", 1_233_000, 1_236_000)
    reader.zoom("loss", 1_234_500, 1_234_700)
    assert reader.hover("loss", 1_234_580, 7.5) == "seed=0\n7.5 at step 1,234,580"
    assert min(y for x, y in reader.drawn("loss") if 1_234_567 < x < 1_234_580) < 2

    reader.page.select_option("#over", label="seed")
    assert set(SPIKES.items()) <= reader.drawn("loss")
    other = np.random.default_rng(1).normal(1, 0.05, 100_000)
    mean = reader.lines("loss")["all (mean)"]
    assert len(mean["x"]) > 500
    assert mean["y"] == pytest.approx([(logged[s] + other[s - FIRST]) / 2 for s in mean["x"]])
    assert reader.note("once") == "No point lies within the zoom."


def test_the_zoom_is_shared_and_the_whole_view_is_in_the_address(report, visit, sweep):
    reader = report(sweep)
    page = reader.page
    reader.zoom("val/loss", 0.5, 1.5)
    zoom = reader.plot("val/loss", "layout.xaxis.range")
    assert zoom == pytest.approx([0.5, 1.5], abs=0.02)
    page.check("#log")
    page.fill("#smoothing", "0.5")
    reader.tick("lr=0.1,seed=1", "lr=0.01,seed=0")
    reader.sort("steps")
    page.fill("#search", "lr=0.")
    page.select_option("#add-filter", label="status")
    page.select_option("#axis", label="seconds")
    page.select_option("#axis", label="step")
    assert reader.plot("speed", "layout.xaxis.range") == zoom
    assert reader.plot("val/loss", "layout.yaxis.type") == "log"
    smooth = reader.lines("val/loss")["lr=0.1,seed=1"]["y"]
    assert smooth == pytest.approx([0.9, 0.55 / 1.5, 0.675 / 1.75])
    assert reader.hover("val/loss", 1, 0.1) == "lr=0.1,seed=1\n0.1 at step 1"
    page.fill("#metrics", "LOSS")
    reader.figure("val/loss").locator(".chart").press("Escape")

    other = visit(reader.settled().url)
    assert other.plot("val/loss", "data") == reader.plot("val/loss", "data")
    assert other.plot("val/loss", "layout") == reader.plot("val/loss", "layout")
    assert other.page.inner_text("main") == page.inner_text("main")
    assert other.texts("#charts h3") == ["val/loss"]
    other.page.goto(
        page.url.partition("#")[0] + '#zoom=[["step",2,1]]&chosen=7&filters=[[1]]&log=tr'
    )
    other.page.wait_for_selector("#log:not(:checked)")
    assert len(other.lines("val/loss")) == 7


def test_a_band_counts_every_ranked_run(report):
    final = np.random.default_rng(0).uniform(size=(2, 40))
    for job, (algorithm, seed) in enumerate(np.ndindex(2, 40)):
        make_job(
            "s", job, {"algorithm": "ab"[algorithm], "seed": seed}, [2, final[algorithm, seed]]
        )
    make_job("s", 80, {"algorithm": "a", "seed": 40}, [2, 0.0], "failed")
    reader = report("s", "--over", "seed")
    for name, values in zip("ab", final, strict=True):
        mean, std = values.mean(), values.std(ddof=1)
        assert reader.lines("val/loss")[f"algorithm={name} (mean)"]["y"] == pytest.approx([2, mean])
        assert f"algorithm={name} (n=40)" in reader.texts("#legend span")
        bands = [trace["y"] for trace in reader.plot("val/loss", "data") if "fill" in trace]
        assert pytest.approx([2, mean + std, mean - std, 2]) in bands
    told = f"algorithm=b (mean)\nmean {mean:.5g} ± {std:.3g}, n=40, at step 1"
    assert reader.hover("val/loss", 1, mean) == told


def test_a_diverged_seed_is_in_no_band(report):
    for seed, losses in enumerate([[2, 0.5], [0.1, NAN], [2, 0.7]]):
        make_job("s", seed, {"seed": seed}, losses)
    reader = report("s", "--over", "seed")
    assert reader.lines("val/loss")["all (mean)"]["y"] == pytest.approx([2, 0.6])
    assert "all (n=2)" in reader.texts("#legend span")
    assert reader.column("n", "#groups") == ["2 of 3"]
    assert "diverged" in reader.column("status")[-1]


def test_a_band_of_runs_that_logged_at_different_steps_says_so(report):
    for seed in (0, 1):
        with open_job("s", seed, {"seed": seed}) as run:
            run.define("return", goal="max")
            for step in range(seed, 40, 2):
                run.log({"return": float(step + 10 * seed)}, step)
    reader = report("s", "--over", "seed")
    mean = reader.lines("return")["all (mean)"]
    assert mean["y"][1:-1] == pytest.approx([step + 5 for step in mean["x"][1:-1]])
    assert "interpolated" in reader.note("return")


def test_bands_against_any_clock_are_those_of_python(report, monkeypatch):
    with monkeypatch.context() as patch:
        wait = fast_forward(patch)
        for seed, pace in enumerate([1000, 2700]):
            for steps, end in ((range(3), "preempted"), (range(3, 6), "finished")):
                with open_job("s", seed, {"seed": seed}, again=True) as run:
                    for step in steps:
                        wait(pace)
                        run.log({"lr": 1.0}, step, counters={"token": pace * (step + 1)})
                        run.log({"loss": 9.0 - step}, step)
                    run.close(end)
                wait(50_000)
    reader = report("s", "--over", "seed")
    for label, clock in (("step", "step"), ("token", "token"), ("seconds", "elapsed")):
        reader.page.select_option("#axis", label=label)
        mean = reader.lines("loss")["all (mean)"]
        curves = bt.load_sweep("s").curves("loss", x=clock, over="seed")
        assert mean["x"] == pytest.approx(curves[clock].tolist(), abs=0.01)
        assert mean["y"] == pytest.approx(curves.value.tolist(), abs=1e-4)
    assert mean["x"][-1] == pytest.approx(6 * 2700, abs=200)


@pytest.mark.parametrize("most", [40, 4400])
def test_bands_of_noisy_curves_are_those_of_python_also_when_thinned(report, monkeypatch, most):
    monkeypatch.setattr("burn_telemetry._report.curves._POINTS_A_CURVE", (most,))
    noise, now = np.random.default_rng(0), [1e9]
    with monkeypatch.context() as patch:
        for name in ("time.time", "burn_telemetry._run.recorder._now"):
            patch.setattr(name, lambda: now[0])
        for seed, length in enumerate([300, 260, 140]):
            with open_job("s", seed, {"seed": seed}) as run:
                tokens = np.cumsum(noise.integers(1, 99, length)).tolist()
                for at, token in enumerate(tokens):
                    now[0] += noise.integers(1, 9).item()
                    clocks = {"epoch": at // 50, "counters": {"token": token, "update": at // 3}}
                    run.log({"loss": noise.normal()}, 10 * at, **clocks)
    reader, sweep = report("s", "--over", "seed"), bt.load_sweep("s")
    for clock in ("step", "epoch", "token", "update", "elapsed"):
        reader.page.select_option("#axis", label="seconds" if clock == "elapsed" else clock)
        mean = reader.lines("loss")["all (mean)"]
        curves = sweep.curves("loss", x=clock, over="seed")
        # Between two rows, the mean is a straight line unless a run begins or ends there.
        frames = sweep.curves("loss", x=clock).groupby("seed")
        own = [np.interp(mean["x"], run[clock], run.value, NAN, NAN) for _, run in frames]
        assert mean["y"] == pytest.approx(np.nanmean(own, axis=0)), clock
        assert np.count_nonzero(np.isfinite(own).all(axis=0)) >= 2, clock
        if most == 4400 or clock in ("step", "epoch", "update"):
            rows = curves.set_index(clock).value
            assert mean["y"] == pytest.approx(rows[mean["x"]].tolist()), clock
        assert ("interpolated" in reader.note("loss")) == (clock in ("token", "elapsed")), clock
        if most == 4400 or clock == "epoch":
            assert mean["x"] == curves[clock].tolist(), clock


def test_a_live_sweep_has_bands_and_a_provisional_ranking(report):
    with contextlib.ExitStack() as stack:
        for job, (lr, seed) in enumerate(np.ndindex(2, 2)):
            run = stack.enter_context(open_job("s", job, {"lr": lr, "seed": seed}))
            run.define("loss", goal="min")
            for step in range(3 + job):
                run.log({"loss": 10.0 + lr + seed - step}, step)
        reader = report("s")
    assert reader.text("#heading").startswith("Provisional: ranked by best loss up to step 2")
    assert (reader.text("#winner small"), reader.text("#winner strong")) == (
        "Leading so far",
        "lr=0",
    )
    assert reader.lines("loss")["lr=0 (mean)"]["y"] == [10.5, 9.5, 8.5, 8]


def test_no_chart_is_empty_or_halved_without_a_reason(report):
    with bt.Run(dir="r", name="one") as run:
        for step in range(20):
            run.log({"loss": step - 4.0}, step, epoch=step // 10, counters={"token": 4 * step})
            run.log({"debt": -1.0 - step, "nothing": NAN}, step)
    reader = report("r")
    assert reader.note("nothing") == "No value is finite."
    reader.page.check("#log")
    assert reader.note("loss") == "A log scale cannot show the 5 points at or below 0."
    assert reader.note("debt") == "No value is above 0, so the scale stays linear."
    assert len(reader.drawn("debt")) == 20
    reader.page.select_option("#axis", label="token")
    assert reader.hover("debt", 60, -16) == "one\n-16 at step 15, token 60"
    assert reader.hover("loss", 60, 11) == "one\n11 at step 15, token 60"
    reader.page.select_option("#axis", label="epoch")
    assert reader.hover("loss", 1.5, 11) == "one\n11 at step 15, epoch 1"


def test_restarts_rewinds_alerts_and_nans_are_marked(report):
    with bt.Run(dir="r", name="one") as run:
        for step in range(50):
            run.log({"val/loss": 1.0}, step)
        run.close("preempted")
    with bt.Run(dir="r", name="one") as run:
        for step in [*range(40, 100), *range(80, 200)]:
            if step == 80:
                run.rewind(80)
            run.log({"val/loss": 1.0 if step < 150 else NAN}, step)
            if step == 120:
                run.alert("the loader is slow")
    reader = report("r")
    marks = {40: "attempt 1 began", 80: "rewound", 120: "alert: the loader is slow", 150: "NaN"}
    for step, text in marks.items():
        assert reader.hover("val/loss", step, 1).endswith(f"\n{text} at step {step}")
    assert reader.texts("#legend .sign") == ["▶ restart", "◀ rewind", "◆ alert", "✖ non-finite"]
    assert re.search(r"val/loss.* step 150", reader.text("#failures summary"))
    assert "diverged" in reader.column("status")[0]
    assert "1 in trouble" in reader.text("#census")


def test_hundreds_of_metrics_are_grouped_and_searchable(report):
    with bt.Run(dir="r") as run:
        for step in range(3):
            layers = {f"layer{n}": float(n + step) for n in range(150)}
            run.log({"train/loss": 1.0, "grad": layers, "weight": layers})
    reader = report("r")
    assert reader.texts("#charts summary") == [
        "train1 metric",
        "grad150 metrics",
        "weight150 metrics",
    ]
    assert reader.texts("#charts h3") == ["train/loss"]
    reader.page.click("#charts summary >> text=weight")
    assert len(reader.texts("#charts h3")) == 151
    assert reader.page.locator("#charts .plot > *").count() < 30
    reader.page.fill("#metrics", "grad layer149")
    assert reader.drawn("grad/layer149") == {(0, 149), (1, 150), (2, 151)}
    reader.page.fill("#metrics", "nonesuch")
    assert "nonesuch" in reader.text("#charts")


def test_a_chart_gives_a_picture_and_its_data(report):
    make_job("s", 0, {"n": 0}, [0.9, 0.1 + 0.2], name='=1+1,"a"')
    make_job("s", 1, {"n": 1}, [0.8, 0.7], name="<b>bold</b>")
    reader = report("s", color_scheme="dark")
    assert [(row["run"], row["step"], float(row["value"])) for row in reader.data("val/loss")] == [
        ('\'=1+1,"a"', "0", 0.9),
        ('\'=1+1,"a"', "1", 0.1 + 0.2),
        ("<b>bold</b>", "0", 0.8),
        ("<b>bold</b>", "1", 0.7),
    ]
    texts = set(ElementTree.parse(reader.download("val/loss", "SVG")).getroot().itertext())
    assert {"val/loss", "step", "<b>bold</b>", '=1+1,"a"'} <= texts
    picture = PIL.Image.open(reader.download("val/loss", "PNG")).convert("RGB")
    assert (picture.size, picture.getpixel((0, 0))) == ((2580, 1320), (255, 255, 255))
    assert (217, 72, 15) in {color for _, color in picture.getcolors(1 << 20)}
