"""Which points are on the curves after restarts, rewinds and attached jobs."""

import math
import shutil
import time
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._read.past import Past
from burn_telemetry._read.state import read_state
from burn_telemetry._read.summary import summarize
from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.read.making import attempt, curve
from tests.read.test_golden import GOLDEN


def steps_of(name, **options):
    return bt.load("run").series(name, **options).step.tolist()


def summary():
    state = read_state(Path("run"))
    return summarize(state.folder, state.segments)


@pytest.mark.parametrize("early", ["lr", "Loss/val", "dev/loss"])
def test_what_a_restart_logs_at_start_up_hides_nothing(early):
    both = {"train/loss": 1.0, early: 0.1}
    attempt("killed", ({early: 0.1}, [0]), (both, range(1000)))
    attempt("finished", ({early: 0.2}, [0]), (both, range(1000, 1100)))
    assert steps_of("train/loss") == steps_of(early) == list(range(1100))
    assert bt.load("run").series(early)[0].value == 0.2


def test_a_sample_from_before_training_adds_no_step():
    attempt("finished", ({"sample": "text"}, [0]), ({"loss": 1.0}, range(1, 5)))
    assert summary().steps == 4


def test_a_restart_that_misses_its_checkpoint_and_dies_replaces_only_its_steps():
    attempt("killed", ({"loss": 1.0}, range(1000)))
    attempt("killed", ({"loss": 2.0}, range(3)))
    history = bt.load("run")
    assert curve(history, "loss") == [(step, 2.0 if step < 3 else 1.0) for step in range(1000)]
    everything = history.series("loss", all=True)
    assert everything.step.tolist() == [*range(1000), 0, 1, 2]
    assert everything.attempt.tolist() == [0] * 1000 + [1] * 3


def test_a_restart_goes_on_from_the_last_step_although_the_clock_went_back(monkeypatch):
    def set_back(run):
        now = time.time
        for clock in ("time.time", "burn_telemetry._run.recorder._now"):
            monkeypatch.setattr(clock, lambda: now() - 60)

    hundred = ({"loss": 1.0}, [None] * 100)
    attempt("killed", hundred, ({"val/loss": 1.0}, [99]), set_back, hundred)
    attempt("finished", ({"loss": 2.0}, [None] * 50))
    assert steps_of("loss") == list(range(250))


def test_reopening_a_finished_run_cuts_no_curve():
    attempt("finished", ({"loss": 1.0, "tokens": 1}, range(100)))
    attempt("finished", ({"eval/x": 2.0, "tokens": 2}, [20, 21]))
    assert steps_of("loss") == steps_of("tokens") == list(range(100))


def test_finishing_ends_only_the_curves_that_it_logged_at_several_steps():
    attempt("killed", ({"fold0/loss": 1.0}, range(10)), ({"fold1/loss": 1.0, "x": 1}, range(8)))
    attempt("finished", ({"x": 2}, [1]), ({"fold1/loss": 2.0}, [5, 6]))
    assert (steps_of("fold0/loss"), steps_of("x")) == (list(range(10)), list(range(8)))
    assert steps_of("fold1/loss") == list(range(7))
    assert len(steps_of("fold1/loss", all=True)) == 10


def test_a_rollback_in_one_process_and_a_name_that_it_empties():
    def back(run):
        run.rewind(2)

    attempt("finished", ({"loss": 1.0}, range(4)), ({"bad": 1}, [3]), back, ({"loss": 2.0}, [2]))
    history = bt.load("run")
    assert (curve(history, "loss"), history.names) == ([(0, 1.0), (1, 1.0), (2, 2.0)], ["loss"])
    assert curve(history, "bad", all=True) == [(3, 1)]
    with pytest.raises(ValueError, match="all=True"):
        history.series("bad")


def test_a_static_value_outlives_a_rewind():
    def legend(run):
        run.log({"legend": "cats"}, 5, static=True)

    attempt("finished", legend, ({"text": "x"}, [5]), lambda run: run.rewind(0))
    assert bt.load("run").last == {"legend": "cats"}


@pytest.mark.parametrize(("best_at", "stays"), [(45, True), (60, False), (75, False), (95, False)])
def test_a_score_from_steps_that_were_trained_again_leaves(best_at, stays):
    attempt("killed", ({"loss": 1.0}, range(100)), ({"val": 0.1}, [best_at]))
    attempt("finished", ({"loss": 1.0}, [0, *range(60, 90)]), ({"val": 0.5}, [89]))
    assert steps_of("val") == [best_at] * stays + [89]
    assert steps_of("val", all=True) == [best_at, 89]
    assert summary().metrics["val"].min == (0.1 if stays else 0.5)


def test_the_latest_attached_score_counts_and_changes_no_step_count():
    attempt("finished", ({"loss": 1.0}, range(3)))
    for value in (2.0, 3.0):
        with bt.attach("run") as job:
            job.log({"loss": value, "score": value}, 1)
            job.log({"score": value}, 500)
            job.define("score", goal="max")
    history = bt.load("run")
    assert curve(history, "loss") == [(0, 1.0), (1, 3.0), (2, 1.0)]
    assert curve(history, "score") == [(1, 3.0), (500, 3.0)]
    assert (len(history.attempts), history.series("score").attempt.tolist()) == (1, [-1, -1])
    assert (summary().steps, summary().definitions["score"].goal) == (3, "max")


def test_attempts_say_how_each_start_went():
    attempt("killed", ({"loss": 1.0}, range(5)))
    with pytest.raises(ZeroDivisionError), bt.Run(dir="run", resume="always"):
        raise ZeroDivisionError("no batches")
    attempt("pruned", ({"loss": 1.0}, range(3, 8)))
    killed, failed, pruned = attempts = bt.load("run").attempts
    assert [each.status for each in attempts] == ["killed", "failed", "pruned"]
    assert "no batches" in failed.error
    assert killed.ended is None
    assert killed.started < failed.started < failed.ended < pruned.started
    assert {each.host for each in attempts} == {bt.load("run").environment["host"]}
    assert summary().attempt_steps == {0: (0, 4), 2: (3, 7)}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("val/loss", [3, 1.9, math.nan, math.nan], 2),
        ("TrainLoss", [math.inf], 0),
        ("loss", [1, math.nan, 0.5, -math.inf, math.nan], 3),
        ("loss", [1, math.nan, 0.5], None),
        ("grad_norm", [1, math.inf], None),
        ("loss_scale", [1, math.inf], None),
        ("ppl/valid", [1, math.nan], 1),
    ],
)
def test_divergence(name, values, expected):
    def define(run):
        run.define("*/valid", goal="min")

    attempt("finished", define, (lambda step: {name: values[step]}, range(len(values))))
    wanted = None if expected is None else (name, expected)
    assert bt.load("run").diverged == summary().diverged == wanted


def test_a_restart_that_replaces_the_nans_has_not_diverged():
    attempt("failed", ({"loss": 1.0}, range(5)), ({"loss": math.nan}, range(5, 9)))
    assert bt.load("run").diverged.step == 5
    attempt("finished", ({"loss": 0.5}, range(4, 7)))
    assert bt.load("run").diverged is summary().diverged is None


def test_format_1_shows_what_its_guessed_rewind_hid_and_can_be_resumed():
    shutil.copytree(GOLDEN / "v1", "run", symlinks=True)
    assert steps_of("train/loss", all=True) == [0, 1, 2, 3, 2, 3]
    run = attempt("finished", ({"train/loss": 0.125}, [None]))
    history = bt.load("run")
    assert (run.id, history.problems) == ("21e985ef0a4e0de2", [])
    assert curve(history, "train/loss") == [(0, 4.0), (1, 3.0), (2, 0.5), (3, 0.25), (4, 0.125)]


def test_the_past_follows_the_journal_and_knows_each_epoch():
    def epochs(run):
        for step in range(2400):
            run.log({"loss": 1.0}, step)
            if step % 2:
                run.end_epoch()
        run.rewind(2396)

    attempt("killed", epochs)
    state = read_state(Path("run"))
    past = Past(state.folder, state.segments)
    assert (past.step, past.epoch, past.highest) == (2395, 1198, {"loss": 2395})
    assert [past.epoch_at(step) for step in (0, 5, 2001, 2396)] == [0, 2, 1000, 1198]


@pytest.mark.slow
def test_the_manual_page_runs():
    assert len(run_page(ROOT / "docs/history.md")) == 1
