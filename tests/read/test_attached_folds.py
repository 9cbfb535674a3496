"""Attached scores, where one fold of several is trained again."""

import burn_telemetry as bt
from tests.read.making import attempt, curve


def fold(name, steps):
    def train(run):
        for step in steps:
            run.log({f"{name}/loss": 1.0} | ({f"{name}/acc": 0.5} if step % 20 == 19 else {}), step)

    return train


def test_a_finished_fold_keeps_its_attached_score():
    attempt("killed", fold("a", range(100)), fold("b", range(70)))
    with bt.attach("run") as job:
        job.log({"a/acc": 0.9, "b/acc": 0.9}, 50)
    attempt("finished", fold("b", range(40, 100)))
    history = bt.load("run")
    assert (50, 0.9) in curve(history, "a/acc")
    assert (50, 0.9) not in curve(history, "b/acc")


def test_a_baseline_from_before_training_is_no_finished_fold():
    attempt("killed", ({"acc": 0.1}, [0]), ({"loss": 1.0}, range(70)))
    with bt.attach("run") as job:
        job.log({"acc": 0.9}, 50)
    attempt("finished", ({"loss": 1.0}, range(40, 100)))
    assert curve(bt.load("run"), "acc") == [(0, 0.1)]
