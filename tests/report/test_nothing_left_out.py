"""What the file holds is shown, and what it lacks is said."""

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._report import curves, gallery
from tests.compare.making import open_job

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_every_run_has_pictures_and_the_slider_pairs_equal_steps(report, monkeypatch):
    monkeypatch.setattr(gallery, "_BUDGET", 80_000)
    noise = np.random.default_rng(0)
    for job in range(18):
        with open_job("s", job, {"n": job}) as run:
            run.log({"loss": job}, 0)
            for step in range(12):
                run.log({"noise": bt.Image(noise.integers(0, 255, (24, 24), np.uint8))}, step)
            for level in range(3 * (job == 0)):
                run.log({"three": bt.Image(np.full((4, 4), 99 + level, np.uint8))}, 11)
    reader = report("s")
    assert reader.settled().locator("[data-name=three] img").count() == 3
    assert "(2 of 3)" in reader.texts("[data-name=three] figcaption")[1]
    reader.tick("n=0", "n=17")
    slider = reader.settled().get_by_label("step of noise")
    for _ in range(int(slider.get_attribute("max")) + 1):
        step = reader.text("[data-name=noise] output")
        assert reader.texts("[data-name=noise] figcaption") == [f"n=0{step}", f"n=17{step}"]
        slider.press("ArrowLeft")


def test_a_spike_is_drawn_when_the_file_has_little_room_for_each_curve(report, monkeypatch):
    # One run of 9 metrics gets as much room for each as 30 runs of 261 get in a real file.
    monkeypatch.setattr(curves, "_BUDGET", curves._BUDGET * 9 // (30 * 261))
    # The spike is no extreme of its stretch, as the loss falls. The last stretch has 11 points.
    losses = np.random.default_rng(0).normal(np.linspace(2000, 0, 4107))
    losses[2300] += 30
    with bt.Run(dir="r", name="one") as run:
        for step, loss in enumerate(losses.tolist()):
            run.log({f"loss{n}": loss for n in range(9)}, step)
    reader = report("r")
    assert len(reader.texts("#charts h3")) == 9
    assert len(reader.drawn("loss0")) <= 40
    assert (2300, losses[2300]) in reader.drawn("loss0")
    assert "the sharpest spikes" in reader.note("loss0")


def test_a_mark_a_zoom_and_smoothing_hide_nothing(report):
    for seed in range(2):
        with open_job("s", seed, {"seed": seed}) as run:
            for step in range(20_000):
                run.log({"loss": 50.0 if (seed, step) == (0, 9000) else 1.0 + step // 10_000}, step)
                if (seed, step) == (0, 9000):
                    run.alert("a spike")
    reader = report("s")
    assert reader.hover("loss", 9000, 50).split("\n")[1:] == [
        "50 at step 9,000",
        "alert: a spike at step 9,000",
    ]
    address = reader.page.url.partition("#")[0]
    reader.page.goto(address + '#zoom=[["step",5002,5010]]')
    assert "the lines join those around it" in reader.note("loss")
    assert len(reader.lines("loss")) == 2

    reader.page.goto(address + '#zoom=[["step",10100,11000]]&smoothing=0.99&over="seed"')
    reader.page.wait_for_selector("#groups table")
    mean, (low, high) = (
        reader.lines("loss")["all (mean)"],
        reader.plot("loss", "layout.yaxis.range"),
    )
    within = [y for x, y in zip(mean["x"], mean["y"], strict=True) if 10_100 <= x <= 11_000]
    assert low < min(within) < max(within) < 1.9 < high


def test_a_search_and_a_print_show_every_chart(report):
    with bt.Run(dir="r") as run:
        run.log({"a": dict.fromkeys(map(str, range(14)), 1.0), "b/1": 1.0})
    reader = report("r", viewport={"width": 600, "height": 500})
    reader.settled().click("#charts summary >> text=14 metrics")
    reader.page.fill("#metrics", "/")
    assert len(reader.texts("#charts h3")) == 15
    drawn = "document.querySelectorAll('#charts figure:has(.point)').length"
    assert reader.page.evaluate(drawn) < 15
    assert reader.page.evaluate(f"dispatchEvent(new Event('beforeprint')), {drawn}") == 15
