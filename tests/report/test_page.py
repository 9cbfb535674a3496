"""The report, in a real browser."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._report import curves
from tests.compare.making import NAN, make_job, make_sweep, open_job

HOSTILE = "</script><img src=x onerror=alert(1)><a href='//x'>\"&amp;%{x}<!--"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=240_000)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return make_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.fixture
def report(browser):
    """Opens a folder's report offline, and fails on any error, dialog or request."""
    context = browser.new_context(offline=True, viewport={"width": 1400, "height": 1000})
    context.set_default_timeout(120_000)
    trouble = []

    def open_report(*words):
        assert main(["report", *map(str, words), "-o", "mailed/page.html"]) == 0
        address = Path("mailed/page.html").absolute().as_uri()
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        page.on("console", lambda note: note.type == "error" and trouble.append(note.text))
        own = (address, "data:", "blob:")
        page.on("request", lambda call: call.url.startswith(own) or trouble.append(call.url))
        page.goto(address)
        return settled(page)

    yield open_report
    context.close()
    assert trouble == []


def settled(page):
    page.wait_for_selector("body:not([aria-busy])")
    return page


def traces(page, plot=".chart"):
    fields = "({name: t.name, x: t.x, y: t.y, fill: t.fill, faint: t.opacity < 0.5})"
    return settled(page).locator(plot).first.evaluate(f"plot => plot.data.map(t => {fields})")


def lines(page):
    return {trace["name"]: trace for trace in traces(page) if not trace["faint"]}


def column(page, number):
    return page.locator(f"#leaderboard tbody td:nth-child({number})").all_text_contents()


def test_the_leaderboard_sorts_and_the_sections_say_what_happened(report, sweep):
    page = report(sweep)
    assert "lr=0.1 seed=1" in page.inner_text("#winner code")
    assert column(page, 2) == ["1", "2", "3", "4", "", "", "", ""]
    title = page.locator("#leaderboard").get_by_role("button", name="best")
    title.click()
    assert column(page, 7) == ["0.0001", "0.001", "0.002", "0.1", "0.2", "0.3", "0.5", ""]
    title.click()
    assert column(page, 7) == ["0.5", "0.3", "0.2", "0.1", "0.002", "0.001", "0.0001", ""]
    assert "Traceback (most recent call last)" in page.inner_text("#failures pre")
    assert page.locator("#failures .status").all_inner_texts() == [
        "failed",
        "killed",
        "preempted",
        "not started",
    ]
    assert page.locator("#differences th").all_inner_texts() == ["run", "lr", "seed"]
    assert page.locator("#differences tr:nth-child(2) .differs").all_inner_texts() == ["0.01", "0"]
    assert "model.width" in page.text_content("#shared")
    assert str(sweep) not in page.content()


def test_curves_follow_the_controls(report, sweep):
    page = report(sweep)
    assert len(lines(page)) == page.locator(".chart").first.locator("g.trace").count() == 7
    assert lines(page)["lr=0.1,seed=1"]["y"] == pytest.approx([0.9, 0.1, 0.4])
    page.fill("#smoothing", "0.5")
    assert lines(page)["lr=0.1,seed=1"]["y"] == pytest.approx([0.9, 0.55 / 1.5, 0.675 / 1.75])
    page.check("#log")
    assert settled(page).locator(".chart").first.evaluate("plot => plot.layout.yaxis.type") == "log"
    page.get_by_label("draw lr=0.1,seed=1").uncheck()
    assert len(lines(page)) == 6
    page.check("#all")
    assert len(lines(page)) == 7
    page.fill("#filter", "SPEE")
    assert page.locator("#charts h3:visible").all_inner_texts() == ["speed"]


def test_seed_bands_are_the_mean_and_deviation_of_unbroken_runs(report, sweep):
    page = report(sweep, "--over", "seed")
    assert set(lines(page)) == {"lr=0.1 (n=2)", "lr=0.01 (n=2)"}
    assert lines(page)["lr=0.1 (n=2)"]["y"] == pytest.approx([0.9, 0.3, 0.5])
    band = next(t for t in traces(page) if t["fill"] and t["name"] == "lr=0.1")
    std = np.std([0.5, 0.1], ddof=1)
    assert [y for x, y in zip(band["x"], band["y"], strict=True) if x == 1] == pytest.approx(
        [0.3 + std, 0.3 - std], abs=1e-5
    )
    assert page.locator("#groups tbody tr").first.inner_text().split()[:3] == ["1", "0.01", "0.25"]
    assert page.locator("table").first.get_attribute("id") == "groups"
    assert page.locator("#legend span").all_inner_texts() == ["lr=0.01", "lr=0.1"]
    page.select_option("#bands", label="none")
    assert len(lines(page)) == 7


def test_dragging_over_the_parallel_coordinates_picks_runs(report, sweep):
    page = report(sweep)
    winner = traces(page, "#parallel")[-1]
    assert winner["name"] == "lr=0.1,seed=1: 0.1"
    assert winner["y"] == pytest.approx([1 / 3, 1, 0], abs=0.05)
    assert len({trace["y"][1] for trace in traces(page, "#parallel")}) == 8
    box = page.locator("#parallel g.trace").last.locator(".point").first.bounding_box()
    page.mouse.move(box["x"] + 40, box["y"] - 20)
    page.mouse.down()
    page.mouse.move(box["x"] - 6, box["y"] + 35, steps=5)
    page.mouse.up()
    page.wait_for_selector("#all:not(:checked)")
    assert set(lines(page)) == {"lr=0.1,seed=0", "lr=0.1,seed=1"}


def test_sampled_values_get_the_scale_they_were_drawn_on(report):
    for job in range(9):
        make_job("s", job, {"lr": 10.0 ** (job - 8), "dropout": job / 8 or 1e-6}, [job])
    middle = traces(report("s"), "#parallel")[4]
    assert middle["y"] == pytest.approx([0.5, 0.5, 0.5], abs=1e-5)


def test_a_long_curve_keeps_its_spikes_on_every_axis(report):
    with bt.Run(dir="r", name="long") as run:
        for step in range(20_000):
            loss = {12_345: 1e30, 777: -5.0, 15_000: NAN}.get(step, 1 + step % 7 / 10)
            run.log({"loss": loss}, step, epoch=step // 5000, counters={"token": step * 4})
    page = report("r")
    for axis, spike_at in (("step", 12_345), ("token", 49_380), ("epoch", 2.469)):
        page.select_option("#axis", label=axis)
        extremes = traces(page)[0]
        points = [
            (y, x) for x, y in zip(extremes["x"], extremes["y"], strict=True) if y is not None
        ]
        assert len(points) < len(extremes["y"]) <= 2000
        assert max(points) == pytest.approx((1e30, spike_at), rel=1e-2 if axis == "epoch" else 1e-6)
        assert min(points)[0] == -5
    assert lines(page)["long"]["y"][100] == pytest.approx(1.3, abs=0.05)
    page.select_option("#axis", label="seconds")
    assert 0 <= traces(page)[0]["x"][0] < traces(page)[0]["x"][-1] < 600


def test_users_text_stays_text_and_images_show(report):
    for job in range(2):
        values = {HOSTILE: f"{HOSTILE}{job}", "__proto__": job}
        with contextlib.suppress(ValueError), open_job("s", job, values, name=HOSTILE) as run:
            run.define(HOSTILE, goal="min", unit=HOSTILE)
            for step in range(3):
                run.log({HOSTILE: step + job}, counters={HOSTILE: step})
            run.log({f"{HOSTILE}!": bt.Image(np.eye(900, k=job), caption=HOSTILE)})
            run.log({"the same in both": bt.Image(np.eye(8))})
            if job:
                raise ValueError(HOSTILE)
    page = report("s", "--title", HOSTILE)
    page.select_option("#axis", label=HOSTILE)
    point = settled(page).locator(".chart g.trace").last.bounding_box()
    page.mouse.move(point["x"] + point["width"] / 2, point["y"] + point["height"] / 2)
    for where in (
        "h1",
        "#winner",
        ".name",
        "#charts h3",
        ".xtitle",
        ".hovertext",
        "pre",
        "figcaption",
    ):
        assert HOSTILE in page.locator(where).first.text_content(), where
    assert page.title() == HOSTILE
    assert page.locator("a, [onerror]").count() == 0
    assert page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth)") == [360, 360, 8]


def test_runs_with_nothing_to_draw_or_rank(report):
    bt.Run(dir="s/a", name="empty").close()
    assert column(report("s"), 3) == ["empty"]
    with bt.Run(dir="s/b", name="one", config={"x": None}) as run:
        run.log({"energy": 2.0})
    page = report("s")
    assert "no metric has a goal" in page.inner_text("h2 >> nth=0")
    assert page.locator(".chart .point").count() == 1


def test_the_curves_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(curves, "_BUDGET", 100_000)
    noise = np.random.default_rng(0)
    for job in range(4):
        with open_job("s", job, {"n": job}) as run:
            for row in noise.standard_normal((1000, 30)).tolist():
                run.log({f"m{index}": value for index, value in enumerate(row)})
    make_job("tiny", 0, {"n": 0}, [0.5, 0.4])
    assert main(["report", "s", "-o", "s.html"]) == main(["report", "tiny", "-o", "t.html"]) == 0
    assert 50_000 < Path("s.html").stat().st_size - Path("t.html").stat().st_size < 115_000
    assert "17 of 30 metrics" in Path("s.html").read_text()
