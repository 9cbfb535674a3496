"""Runs can be told apart, and everything can be read and reached."""

import itertools

import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import burn_telemetry as bt
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.short_names import names_of_runs
from burn_telemetry._model.records import SweepJob
from tests.compare.making import make_job, open_job
from tests.report.browser import PHONE

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

LAPTOP = {"viewport": {"width": 1280, "height": 800}}
KEYS = ["model.optim.learning_rate", "model.optim.weight_decay", "model.encoder.hidden_size"]
KEYS += ["data.loader.batch_size", "trainer.seed"]
_VALUES = st.sampled_from([0.1, 0.1000001, "a" * 40, "a" * 20 + "b" + "a" * 19, None])


@given(st.lists(st.tuples(st.sampled_from(["x", "a.lr=1"]), _VALUES, _VALUES), max_size=8))
def test_no_two_runs_have_one_label(runs):
    rows = [{"a.lr": one, "b.lr": other} for _, one, other in runs]
    entries = [
        Entry(name, "finished", sweep=SweepJob("s", 0, row))
        for (name, *_), row in zip(runs, rows, strict=True)
    ]
    assert len(set(names_of_runs(entries, rows))) == len(runs)


def test_long_names_on_a_laptop(report):
    for job, values in enumerate(
        itertools.product((0.001, 0.003), (0, 0.1), (256, 512), [64], (0, 1))
    ):
        values = dict(zip(KEYS, values, strict=True)) | {KEYS[3]: 32 << job // 8}
        make_job("s", job, values, [-1234.5678, -1234.5678 - job / 1e5])
    reader = report("s", **LAPTOP)
    page, labels = reader.page, reader.column("run")
    assert (len(set(labels)), labels[-1]) == (16, "lr=0.001,wd=0,hs=256,bs=32,seed=0")
    assert len(reader.texts(".titles b")) == 6
    ends = "all => all.map(each => each.getBoundingClientRect().left)"
    left = reader.figure("val/loss").locator(".chart").bounding_box()["x"]
    assert min(reader.figure("val/loss").locator(".ytick text").evaluate_all(ends)) >= left
    picture = PIL.Image.open(reader.download("val/loss", "PNG")).convert("RGB")
    grid = [x for x in range(picture.width) if picture.getpixel((x, 300)) != (255, 255, 255)]
    assert grid[-1] - grid[0] > picture.width / 2

    page.get_by_label(f"choose {labels[-1]}").focus()
    for _ in range(15):
        page.keyboard.press("Shift+Tab")
        head = page.locator("#leaderboard th").first.bounding_box()
        assert page.locator(":focus").bounding_box()["y"] >= head["y"] + head["height"]
    page.select_option("#over", label=KEYS[4])
    for shown in ("#groups th:text-is('n')", "#leaderboard .status"):
        box = reader.settled().locator(shown).first.bounding_box()
        assert box["x"] + box["width"] < 1280


def test_two_sweeps_runs_do_not_share_a_name(report):
    for sweep, depth in (("a", 2), ("b", 4)):
        make_job(sweep, 0, {"seed": 0}, [depth], sweep=sweep, config={"depth": depth})
    reader, labels = report("a", "b"), ["depth=2", "depth=4"]
    assert reader.texts("#legend span") == reader.texts("#differences th")[1:] == labels
    assert [row["run"] for row in reader.data("val/loss")] == labels


def test_a_phone_zooms_anywhere_and_enlarges_a_figure(report):
    figure = Figure((8, 4), 100)
    figure.subplots().plot([1, 2])
    with open_job("s", 0, {"n": 0}) as run:
        run.log({"figure": bt.Image(figure)}, 0)
        for step in range(100):
            run.log({"loss": 1.0}, step)
    reader = report("s", **PHONE)
    page = reader.settled()
    page.get_by_label("enlarge figure of n=0").tap()
    assert page.locator("dialog img").evaluate("i => i.decode().then(() => i.naturalWidth)") == 800
    page.get_by_role("button", name="Close").tap()
    assert page.locator("dialog").is_hidden()

    # This comes last, as Chromium swallows a tap that follows a quick swipe.
    x, y = reader.pixel("loss", 70, 1)
    session = page.context.new_cdp_session(page)
    for kind, across in [("Start", 0), *(("Move", 10 * n) for n in range(1, 7)), ("End", None)]:
        points = [] if across is None else [{"x": x + across, "y": y}]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    assert reader.plot("loss", "layout.xaxis.range") == pytest.approx([70, 91], abs=3)
