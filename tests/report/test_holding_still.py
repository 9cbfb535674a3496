"""Neither a redraw nor new data takes anything from the reader."""

import contextlib
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from tests.compare.making import make_job, open_job, plan
from tests.probes import wait_for
from tests.report.browser import Watcher

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def grey(level):
    return bt.Image(np.full((4, 4), level, np.uint8))


def test_typing_and_clicking_in_filters(report, sweep):
    reader = report(sweep)
    page, keyboard = reader.page, reader.page.keyboard
    page.select_option("#add-filter", label="best val/loss")
    reader.settled().get_by_label("from", exact=True).click()
    keyboard.type("0.01")
    keyboard.press("Tab")
    keyboard.type("0.35", delay=30)
    page.get_by_label("choose lr=0.1,seed=1").click(delay=100)  # the click that ends the typing
    assert reader.settled().get_by_label("choose lr=0.1,seed=1").is_checked()
    page.select_option("#add-filter", label="best val/loss")
    assert reader.column("best val/loss") == ["0.1", "0.2", "0.3"]
    assert page.eval_on_selector_all(".bound", "all => all.map(b => b.value)") == ["0.01", "0.35"]

    page.focus("#add-filter")
    for _ in range(3):
        keyboard.press("ArrowDown")
    assert reader.texts("#filters legend") == ["best val/loss"]
    keyboard.press("Enter")
    assert reader.texts("#filters legend") == ["best val/loss", "status"]


def test_a_tick_moves_nothing(report, sweep):
    reader = report(sweep, "--over", "seed")
    box = reader.settled().get_by_label("choose lr=0.01,seed=0")
    before = box.bounding_box(), reader.page.locator("td.score").first.bounding_box()
    box.check()
    assert (box.bounding_box(), reader.settled().locator("td.score").first.bounding_box()) == before


def test_new_data_leaves_the_readers_place(visit):
    plan("s", [{"n": n} for n in range(4)])
    with contextlib.suppress(ValueError), open_job("s", 3, {"n": 3}):
        raise ValueError("\n".join(["a long story"] * 100))
    with open_job("s", 0, {"n": 0}) as first, open_job("s", 1, {"n": 1}) as second:
        first.define("loss", goal="min")
        for step in range(5):
            first.log({"loss": 1.0, "picture": grey(step)}, step)
            second.log({"loss": 2.0}, step)
        watcher = Watcher("s")
        reader = visit(watcher.write())
        page = reader.settled()

        def colors():
            return {name: line["line"]["color"] for name, line in reader.lines("loss").items()}

        before = colors()
        page.get_by_label("step of picture").press("ArrowLeft")
        reader.settled().locator("#failures pre").evaluate("pre => pre.scrollTop = 200")
        page.select_option("#add-filter", label="steps")
        reader.settled().get_by_label("from", exact=True).press_sequentially("0.")
        for step in range(5, 300):
            first.log({"loss": 1.0, "picture": grey(step % 200)}, step)
            second.log({"loss": 0.5}, step)
        watcher.show(reader)
        page.keyboard.type("5")
        assert (reader.column("run")[:2], colors()) == (["n=1", "n=0"], before)
        assert page.get_by_label("from", exact=True).input_value() == "0.5"
        assert page.locator("#failures pre").evaluate("pre => pre.scrollTop") == 200
        assert reader.text("[data-name=picture] output") == "step 3"

        page.get_by_label("remove the filter on steps").click()
        reader.tick("n=2", "n=0")
        page.get_by_label("step of picture").press("End")
        first.log({"picture": grey(255)}, 299)
        make_job("s", 2, {"n": 2}, [0.5])
        watcher.show(reader)
        assert page.get_by_label("choose n=2").is_checked()
        assert page.locator("[data-name=picture] img").count() == 2


def test_the_page_says_when_its_watcher_has_stopped(visit):
    with open_job("s", 0, {"n": 0}) as run:
        run.log({"loss": 1.0})
        words = ["report", "s", "--watch", "--interval", "0.1"]
        with Path("told").open("w") as told:
            command = [sys.executable, "-m", "burn_telemetry", *words]
            watcher = subprocess.Popen(command, stderr=told)
        try:
            wait_for(lambda: "keeping report.html up to date" in Path("told").read_text())
            reader = visit(Path("report.html").absolute())
            assert "following" in reader.text("#census")
            watcher.terminate()
            assert watcher.wait(120) == 143
        finally:
            watcher.kill()
        reader.page.wait_for_selector("#census :text('not kept up to date')")
        reader.page.close()

        # One that is killed can say nothing, and its silence tells.
        reader = visit(Watcher("s").write())
        assert "following" in reader.text("#census")
        reader.page.evaluate("() => { const now = Date.now; Date.now = () => now() + 600_000 }")
        reader.page.wait_for_selector("#census :text('not kept up to date')")


CHOICES = """() => ({
  address: location.hash,
  focus: document.activeElement.ariaLabel ?? document.activeElement.id,
  ticked: [...document.querySelectorAll("#leaderboard :checked")].map(box => box.ariaLabel).sort(),
  fields: [...document.querySelectorAll("select, .bound, #search, #metrics")].map(f => f.value),
  unticked: [...document.querySelectorAll("#filters [type=checkbox]:not(:checked)")].length,
  log: document.getElementById("log").checked,
  sorted: document.querySelector("[aria-sort]")?.outerHTML,
})"""


def test_a_random_walk_never_loses_a_choice(visit):
    draw, jobs = (
        random.Random(30),
        [{"lr": lr, "seed": seed} for lr in (1, 2, 3) for seed in (0, 1)],
    )
    plan("s", jobs)
    with contextlib.ExitStack() as stack:
        live, waiting = [], list(enumerate(jobs))

        def train():
            for _ in range(1 if live else 3):
                if waiting:
                    live.append(stack.enter_context(open_job("s", *waiting.pop(0))))
                    live[-1].define("loss", goal="min")
                else:
                    live.pop(draw.randrange(len(live))).close(draw.choice(["finished", "failed"]))
            for run in live * 3:
                run.log({"loss": draw.random()})

        train()
        watcher = Watcher("s")
        reader = visit(watcher.write())
        page = reader.settled()
        for title in ("steps", "seed"):
            page.select_option("#add-filter", label=title)

        def pick(selector):
            found = reader.settled().locator(selector).all()
            return draw.choice(found) if found else page.locator("#log")

        actions = [
            lambda: pick("#leaderboard tbody input").click(),
            lambda: pick("#leaderboard tbody input").press("Space"),
            lambda: pick("#leaderboard th button").click(),
            lambda: pick("#filters [type=checkbox]").click(),
            lambda: page.get_by_label("to", exact=True).press_sequentially("999"),
            lambda: page.select_option("#over", index=draw.randrange(2)),
            lambda: page.select_option("#axis", index=draw.randrange(3)),
            lambda: page.locator("#add-filter").press("ArrowDown"),
            lambda: pick(".chart").press(draw.choice(["+", "ArrowRight", "0"])),
            lambda: page.click("#log"),
        ]
        for _ in range(8):
            for action in draw.sample(actions, 4):
                action()
            before = reader.settled().evaluate(CHOICES)
            train()
            watcher.show(reader)
            assert page.evaluate(CHOICES) == before
