"""What a run says and does about steps that are done again, and how a job ended."""

import contextlib
import errno
import os
import pickle
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._run import internal
from tests.probes import notices
from tests.reliability.processes import curve


def attempt(steps, status, rewind=None, **options):
    run = bt.Run(dir="run", **options)
    if rewind is not None:
        run.rewind(rewind)
    for step in steps:
        run.log({"loss": float(step or 0), "lr": 0.1}, step)
    run.close(status)
    return run


@pytest.mark.parametrize(
    ("steps", "rewind", "said", "points"),
    [(range(3), None, 1, 100), (range(100, 103), None, 0, 103), (range(50, 53), 50, 0, 53)],
    ids=["a missed checkpoint", "nothing redone", "told"],
)
def test_a_restart_says_once_that_it_is_redoing_steps(steps, rewind, said, points, caplog):
    attempt(range(100), "preempted")
    attempt(steps, "failed", rewind)
    assert ["redoing steps" in notice for notice in notices(caplog)] == [True] * said
    assert len(bt.load("run").series("loss")) == points
    assert len(bt.load("run").series("loss", all=True)) == 103


@pytest.mark.parametrize("step", [np.int64(2), 1.5])
def test_a_rewind_takes_back_the_clock_and_what_children_logged(step, caplog):
    with bt.Run(dir="run") as run:
        for value in (5.0, 4.0, 0.0, 0.0):
            run.log({"loss": value})
        pickle.loads(pickle.dumps(run)).log({"item": 1.0}, step=3)
        run.rewind(step)
        run.log({"loss": 3.0})
    history = bt.load("run")
    assert (curve(history), history.names) == ([(0, 5.0), (1, 4.0), (2, 3.0)], ["loss"])
    assert not notices(caplog)


@pytest.mark.parametrize("names", ["val/*", ["val/*"], iter(["val/loss"])])
def test_globs_limit_a_rewind(names):
    with bt.Run(dir="run") as run:
        for _ in range(3):
            run.log({"loss": 1.0, "val/loss": 1.0})
        with pytest.raises(TypeError, match="must be strings"):
            run.rewind(1, [3])
        run.rewind(1, names)
    assert [len(bt.load("run").series(name)) for name in ("loss", "val/loss")] == [3, 1]


def test_the_steps_of_children_never_move_the_clock_of_a_restart():
    run = bt.Run(dir="run")
    run.log({"loss": 0.0})
    pickle.loads(pickle.dumps(run)).log({"item": 1.0}, step=5000)
    run.close("preempted")
    attempt([None], "finished")
    assert bt.load("run").series("loss").step.tolist() == [0, 1]


def test_a_restart_keeps_the_curve_whatever_steps_children_log_at():
    for steps, status in [(range(100), "preempted"), (range(100, 200), "finished")]:
        with bt.Run(dir="run") as run:
            worker = pickle.loads(pickle.dumps(run))
            for index, step in enumerate(steps):
                worker.log({"item": 1.0}, step=index)
                run.log({"loss": 1.0}, step)
            run.close(status)
    assert bt.load("run").series("loss").step.tolist() == list(range(200))


def test_a_run_whose_identity_file_is_empty_is_still_continued():
    first = attempt([0], "preempted")
    Path("run/journal/run.json").write_text("")
    assert attempt([1], "finished").id == first.id
    assert "run.json" in bt.load("run").problems[0]


@pytest.mark.parametrize("restart", [False, True])
def test_a_passing_fault_at_the_start_changes_nothing(restart, monkeypatch):
    def fail_once(path, *args, **options):
        if "journal" in str(path) and next(faults, False):
            raise OSError(5, "Input/output error")
        return real(path, *args, **options)

    earlier = [attempt([0], "preempted").id] if restart else []
    real, faults = os.listdir, iter([True])
    monkeypatch.setattr(os, "listdir", fail_once)
    run = attempt([1], "finished")
    assert (run.dir, bt.load("run").problems) == (Path("run").absolute(), [])
    assert {*earlier} <= {run.id}


def test_a_pruned_trial_is_neither_failed_nor_continued(monkeypatch):
    class TrialPruned(Exception):
        pass

    monkeypatch.setitem(
        sys.modules, "optuna.exceptions", types.SimpleNamespace(TrialPruned=TrialPruned)
    )
    with contextlib.suppress(TrialPruned), bt.Run(dir="run") as run:
        raise TrialPruned
    again = attempt([], "pruned")
    assert (bt.load("run").status, bt.load(again.dir).status) == ("pruned", "pruned")
    assert again.id != run.id


@pytest.mark.parametrize(
    ("returned", "stored"),
    [
        (np.float32(0.5), 0.5),
        ((1, np.array(0.25)), [1, 0.25]),
        (np.arange(2.0), [0.0, 1.0]),
        *[
            (other, None)
            for other in (None, True, "1", [], [1, "a"], {"a": 1}, np.eye(2), object())
        ],
    ],
)
def test_a_jobs_result_is_stored_after_the_close_if_it_is_numbers(returned, stored):
    internal.store_result(attempt([0], "finished"), 7)
    internal.store_result(attempt([1], "finished", resume="always"), returned)
    result = bt.load("run").result
    assert (list(result) if isinstance(stored, list) else result) == stored


def test_one_failed_read_does_not_split_a_restarted_run(monkeypatch):
    first = bt.Run(dir="run")
    first.close("preempted")
    errors, read = [OSError(errno.ESTALE, "Stale file handle")], FileSource.read

    def read_or_fail(source, offset, size):
        if errors:
            raise errors.pop()
        return read(source, offset, size)

    monkeypatch.setattr(FileSource, "read", read_or_fail)
    with bt.Run(dir="run") as again:
        assert (again.id, errors) == (first.id, [])
