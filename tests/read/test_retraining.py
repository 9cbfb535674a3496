"""Scores from weights that were thrown away leave their curves, and all others stay."""

import json
import tracemalloc
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._read import step_index
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.rule import LAST_STEP, Change
from burn_telemetry._read.state import read_state
from burn_telemetry._read.tally import sources_of
from tests.read.making import attempt, curve


def training(steps, scores=(), fold=""):
    """The loss at each step, and `scores` by step in between."""

    def train(run):
        for step in steps:
            run.log({f"{fold}loss": 1.0}, step)
            if step in scores:
                run.log({f"{fold}acc": scores[step]}, step)

    return train


def steps_of(name):
    return bt.load("run").series(name).step.tolist()


def curves_of(path="run", upto=None):
    state = read_state(Path(path))
    sources = sources_of(state.segments)
    ends = {number: source.size() for number, source in sources.items()}
    return Curves(state.folder, 0, sources, {n: ends[n] for n in upto or ends}), ends


def test_a_score_on_a_timer_does_not_win_once_its_steps_are_trained_again(capsys):
    attempt("failed", training(range(46), {17: 0.99, 40: 0.99}), dir="runs/a", config={"m": 1})
    attempt("finished", training(range(100), {20: 0.5, 99: 0.6}), dir="runs/a", config={"m": 1})
    attempt("finished", training(range(100), {20: 0.7, 99: 0.8}), dir="runs/b", config={"m": 2})
    assert main(["compare", "runs", "--metric", "acc", "--goal", "max", "--json"]) == 0
    assert [row["value"] for row in json.loads(capsys.readouterr().out)] == [0.8, 0.6]
    assert len(bt.load("runs/a").series("acc", all=True)) == 4


def test_a_score_leaves_as_the_restart_passes_it_and_not_before():
    attempt("killed", training(range(100), {10: 1, 55: 2, 90: 3}))
    attempt("killed", training(range(50, 70)))
    assert steps_of("acc") == [10, 90]
    attempt("killed", training(range(70, 95)))
    assert steps_of("acc") == [10]


@pytest.mark.parametrize(
    "start_up",
    [
        [({"acc": 0.1}, [0])],
        [({"loss": 9.0}, [0])],
        [({"acc": 0.1}, [0, 50])],
        [({"sanity/loss": 1.0}, [0, 1])],
        [({"search/loss": 1.0}, range(80))],
    ],
)
def test_a_restart_from_its_checkpoint_hides_nothing_whatever_it_logs_first(start_up):
    first = [stretch for stretch in start_up if "/" in next(iter(stretch[0]))]
    attempt("killed", *first, training(range(100), {0: 1, 1: 1, 30: 2, 50: 3, 99: 4}))
    attempt("killed", *start_up)
    attempt("finished", *start_up, training(range(100, 110), {109: 5}))
    assert (steps_of("loss"), steps_of("acc")) == (list(range(110)), [0, 1, 30, 50, 99, 109])


def test_a_fold_that_is_trained_again_leaves_the_earlier_fold_alone():
    attempt("killed", training(range(20), {5: 1}, "0/"), training(range(15), {7: 1}, "1/"))
    attempt("finished", training(range(20), {9: 2}, "1/"))
    assert [steps_of(name) for name in ("0/loss", "0/acc", "1/acc")] == [[*range(20)], [5], [9]]


def test_names_on_other_clocks_keep_their_points():
    def train(steps):
        def log(run):
            for step in steps:
                run.log({"loss": 1.0}, step)
                if step % 10 == 9:
                    run.log({"by_epoch": 1.0}, step // 10)
                    run.log({"by_sample": 1.0}, step * 8)

        return log

    attempt("killed", train(range(100)))
    attempt("finished", train(range(60, 120)))
    assert steps_of("loss") == list(range(120))
    assert steps_of("by_epoch") == list(range(12))
    assert steps_of("by_sample") == [step * 8 for step in range(9, 120, 10)]


def test_attached_scores_of_retrained_checkpoints_leave():
    attempt("killed", training(range(100)))
    with bt.attach("run") as job:
        for step in (20, 50, 80):
            job.log({"test": 0.9}, step)
    attempt("finished", training(range(50, 100)))
    with bt.attach("run") as job:
        job.log({"test": 0.5}, 90)
    assert steps_of("test") == [20, 50, 90]


def test_a_later_evaluation_takes_the_place_of_the_runs_own_and_says_so(caplog):
    attempt("finished", ({"loss": 0.1, "test": 0.99}, [99]))
    with bt.attach("run") as job:
        job.log({"other": 1.0, "loss": 0.2}, 50)
    assert not caplog.text
    with bt.attach("run") as job:
        job.log({"test": 0.71})
    history = bt.load("run")
    assert curve(history, "test") == [(99, 0.71)]
    assert curve(history, "test", all=True) == [(99, 0.99), (99, 0.71)]
    assert "'test' take the place of earlier ones at step 99" in caplog.text


def test_a_change_names_only_what_left():
    attempt("killed", ({"base": 1.0}, [0]), training(range(1000), {100: 1, 920: 2}))
    attempt("killed", ({"base": 2.0, "loss": 2.0}, [0]), training(range(900, 950)))
    attempt("killed", lambda run: run.rewind(990, "loss"))
    curves, ends = curves_of(upto=[0])
    changes = curves.advance({1: ends[1]})
    left = {name: [c[1:] for c in changes if name in c.names] for name in ("base", "loss", "acc")}
    assert left == {"base": [(0, 0)], "loss": [(0, 0), (900, 949)], "acc": [(920, 920)]}
    assert curves.inherited(900) == [Change(frozenset({"loss"}), 950, 999)]
    assert curves.advance(ends) == [Change(frozenset({"loss"}), 990, LAST_STEP)]
    assert curves.advance(ends) == []


def test_the_memory_for_a_restarts_summary_does_not_grow_with_the_run(monkeypatch):
    monkeypatch.setattr(step_index, "_WINDOW_POINTS", 50_000)
    row = {f"m{index}": 0.5 for index in range(50)}

    def peak(steps):
        attempt("failed", (row, range(steps)), dir=f"run{steps}")
        run = bt.Run(dir=f"run{steps}", resume="always")
        for step in (0, *range(steps - 50, steps + 50)):
            run.log(row, step)
        tracemalloc.start()
        try:
            run.close()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40_000) < 1.5 * peak(10_000)
    assert curves_of("run40000")[0].stats()["m0"].points == 40_050
