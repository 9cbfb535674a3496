"""The verdict, the table of runs, its filters, and the differences between runs."""

import json
import statistics

import pytest
import scipy.stats

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from tests.compare.making import make_job, open_job, plan
from tests.report.browser import write_report

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


def test_the_table_ranks_sorts_and_filters(report, sweep, capsys):
    reader = report(sweep)
    page = reader.page
    assert reader.texts("#winner strong") == ["lr=0.1,seed=1", "0.1"]
    assert reader.text("#winner code") == "lr=0.1 seed=1"
    assert str(sweep) not in page.content()
    capsys.readouterr()
    main(["compare", str(sweep), "--json"])
    assert reader.column("run") == [row["name"] for row in json.loads(capsys.readouterr().out)]
    assert reader.column("#") == ["1", "2", "3", "4", "", "", "", ""]
    for expected in (["0.1", "0.2", "0.3", "0.5"], ["0.5", "0.3", "0.2", "0.1"]):
        reader.sort("best val/loss")
        assert reader.column("best val/loss") == [*expected, "", "", "", ""]

    page.select_option("#add-filter", label="best val/loss")
    for end, value in (("from", "0.2"), ("to", "0.5")):
        reader.settled().get_by_label(end, exact=True).fill(value)
        page.keyboard.press("Enter")
    assert reader.text("#count") == "3 of 8 runs shown"
    page.select_option("#add-filter", label="seed")
    reader.settled().get_by_role("group", name="seed").get_by_label("1", exact=True).uncheck()
    assert reader.column("run") == ["lr=0.1,seed=0", "lr=0.01,seed=0"]
    page.fill("#search", "no such run")
    assert "0 of 8 runs shown: none matches" in reader.text("#count")
    assert reader.note("val/loss") == "No run matches the filters."
    page.fill("#search", "")
    page.get_by_label("remove the filter on best val/loss").click()
    page.click("#column-choice summary")
    page.locator("#columns").get_by_label("folder").check()
    assert sorted(reader.column("folder")) == ["0", "2", "4", "6"]


def test_values_are_in_numeric_order_and_show_where_they_differ(report):
    long = "/datasets/a/very/long/common/prefix/that/fills/any/cell/and/any/label/shard_"
    clips, rates = [0.1, 0.05, None, 0.5, 0.25], [0.1, 0.01, 0.001, 1e-5, 2.0]
    for job, (clip, lr) in enumerate(zip(clips, rates, strict=True)):
        values = {"clip": clip, "data": f"{long}{job}"}
        make_job("s", job, values, [job + 1], name=f"lr={lr}")
    reader = report("s")
    assert reader.texts('.axis[data-column="key:clip"] button') == [
        "null",
        "0.05",
        "0.1",
        "0.25",
        "0.5",
    ]
    reader.sort("run")
    assert reader.column("run") == [f"lr={lr}" for lr in sorted(rates)]
    for labels in (reader.column("data"), reader.texts('.axis[data-column="key:data"] button')):
        assert sorted(label[-7:] for label in labels) == [f"shard_{job}" for job in range(5)]
        assert max(map(len, labels)) < 40


def test_each_axis_has_a_brush_and_all_hold(report):
    jobs = [{"lr": lr, "depth": depth} for lr in (0.1, 0.01) for depth in (2, 4, 8)]
    for job, values in enumerate(jobs):
        make_job("s", job, values, [job + 1])
    reader = report("s")
    reader.brush("key:lr", 0.1, 0.4)
    assert reader.column("run") == [f"lr=0.1,depth={depth}" for depth in (2, 4, 8)]
    reader.brush("key:depth", 0.05, 0.6)
    assert reader.column("run") == ["lr=0.1,depth=4", "lr=0.1,depth=8"]
    reader.brush("value", 0.5, 0.65)
    assert list(reader.lines("val/loss")) == ["lr=0.1,depth=8"]
    reader.brush("value", 0.5, 0.5)
    reader.settled().get_by_label("filter depth by 2").press("Enter")
    assert len(reader.column("run")) == 3


def test_sampled_values_get_the_scale_they_were_drawn_on(report):
    for job in range(17):
        make_job("s", job, {"lr": 10.0 ** (job / 2 - 8), "dropout": job / 16 or 1e-6}, [job])
    reader = report("s")
    assert reader.texts('.axis[data-column="key:lr"] button')[2] == "0.0001"
    assert reader.texts('.axis[data-column="key:dropout"] button')[2] == "0.5"


def test_the_means_over_seeds_are_there_without_the_flag(report):
    jobs = [{"lr": lr, "seed": seed} for lr in (0.1, 0.2) for seed in range(3)]
    plan("s", jobs)
    for job, loss in enumerate([0.1, 0.01, 0.01, 0.3, 0.4, 0.8]):
        make_job("s", job, jobs[job], [loss], "failed" if job in (1, 2) else "finished")
    reader = report("s")
    reader.page.select_option("#over", label="seed")
    assert reader.texts("#winner strong") == ["lr=0.1", "0.1 (1 of 3 runs)"]
    assert reader.column("n", "#groups") == ["1 of 3", "3"]
    losses = [0.3, 0.4, 0.8]
    assert (
        reader.column("best (mean ± std)", "#groups")[1] == f"0.5 ± {statistics.stdev(losses):.5g}"
    )
    interval = scipy.stats.ttest_1samp(losses, 0).confidence_interval()
    shown = reader.column("95% interval", "#groups")[1].split(" to ")
    assert list(map(float, shown)) == pytest.approx(list(interval), rel=1e-3)
    assert "cannot be told from the noise" in reader.text("#notices")
    assert "2 other runs, in no band" in reader.text("#legend")


def test_a_guess_is_not_called_the_winner(report):
    for job in range(2):
        make_job("s", job, {"n": job}, [job + 1], goal=None)
    reader = report("s")
    assert reader.text("#winner small") == "A guess"
    assert "Winner" not in reader.page.inner_text("body")


def test_any_two_runs_are_compared_with_each_other(report):
    for job in range(130):
        wide = {f"k{n}": f"{'x' * 400}{job}" for n in range(45)} if job > 127 else {}
        logging = {"logger": {"jsonl": {"_target_": "burn_telemetry.Jsonl", "level": job == 129}}}
        values = {"lr": job % 2 * (job < 128), "seed": job // 2}
        make_job("s", job, values | wide, [job], config=logging, name=f"r{job}")
    reader = report("s")
    assert len(reader.column("run")) == 100
    assert "130 of 130 runs shown" in reader.text("#count")
    reader.tick("r70", "r71")
    assert reader.texts("#differences th") == ["key", "r70", "r71"]
    assert reader.texts("#differences td") == ["lr", "0", "1"]
    assert "seed35" in reader.text("#same")
    lines = reader.lines("val/loss")
    assert set(lines) == set(reader.texts("#legend span")) == {"r70", "r71"}
    assert lines["r70"]["line"]["color"] != lines["r71"]["line"]["color"]

    reader.page.get_by_role("button", name="Untick 2").click()
    reader.page.get_by_role("button", name="Next").click()
    reader.tick("r128", "r129")
    assert reader.column("key", "#differences [aria-label=Config]") == [f"k{n}" for n in range(45)]
    assert {cell[-3:] for cell in reader.column("r129", "#differences [aria-label=Config]")} == {
        "129"
    }
    assert reader.texts("[aria-label='Logging config'] td") == [
        "logger.jsonl.level",
        "false",
        "true",
    ]


def test_runs_with_nothing_to_draw_or_rank(report):
    bt.Run(dir="s/a", name="empty").close()
    reader = report("s")
    assert reader.column("run") == ["empty"]
    assert reader.text("#charts") == "No run has logged a number."
    with open_job("s", 1, {"x": None}) as run:
        run.log({"energy": 2.0})
    reader = report("s")
    assert "No metric has a goal" in reader.text("#heading")
    assert reader.figure("energy").locator(".point").count() == 1


def test_without_script_the_page_shows_the_leaderboard(visit, sweep):
    page = visit(write_report(sweep), java_script_enabled=False).page
    assert "Winner: lr=0.1,seed=1" in page.inner_text("noscript pre")
