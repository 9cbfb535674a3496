"""Evaluation jobs that add to a run."""

import contextlib
import os
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._run import internal
from tests.probes import notices, python, wait_for
from tests.readers import jsonl
from tests.reliability.processes import curve, trained


def training(**options):
    run = bt.Run([bt.Jsonl()], "run", "trainer", {"lr": 0.1}, **options)
    for step in range(10):
        run.log({"loss": step / 2, "tokens": step}, step)
    return run


def unchanged(history):
    facts = (history.name, history.config, history.params, len(history.attempts))
    return facts == ("trainer", {"lr": 0.1}, {}, 1) and curve(history) == trained(range(10))


def test_scores_are_added_to_an_ended_run_and_sync_delivers_them():
    (trainer := training()).close()
    with contextlib.suppress(ZeroDivisionError), bt.attach("run") as run:
        assert (run.id, run.name, run.dir, bt.current()) == (
            trainer.id,
            "trainer",
            trainer.dir,
            run,
        )
        run.log({"eval/last": 0.9})
        run.log({"eval/x": 0.5, "tokens": -1}, step=2)
        assert bt.load("run").status == "finished"
        raise ZeroDivisionError
    history = bt.load("run")
    assert (history.status, unchanged(history)) == ("finished", True)
    assert (curve(history, "eval/x"), curve(history, "eval/last")) == ([(2, 0.5)], [(9, 0.9)])
    assert history.series("tokens").value.tolist() == [0, 1, -1, *range(3, 10)]
    assert not main(["sync", "run"])
    assert jsonl.read(Path("run")).points["eval/x"] == [(2, 0.5)]


def test_a_live_run_delivers_what_several_jobs_attach_and_keeps_its_clock():
    with training() as trainer, bt.attach("run") as one, bt.attach("run") as two:
        one.log({"eval/x": 1.0}, step=500)
        two.log({"eval/x": 2.0}, step=600)
        wait_for(
            lambda: trainer.flush() and len(jsonl.read(trainer.dir).points.get("eval/x", ())) == 2
        )
        trainer.close("preempted")
    with bt.Run(dir="run", name="trainer", config={"lr": 0.1}) as again:
        again.log({"loss": 5.0})
    assert (again.id, curve(bt.load("run"))) == (trainer.id, trained(range(11)))


@pytest.mark.slow
@pytest.mark.parametrize("number", ["SIGKILL", "SIGTERM"])
def test_a_job_that_dies_leaves_its_scores_and_the_status(number):
    training().close()
    python(f"""
        run = bt.start({{"task": "eval", "telemetry": {{"attach": "run"}}}})
        run.log({{"eval/x": 0.5}}, step=3)
        if not os.fork():
            run.log({{"eval/worker": 1.0}}, step=3)
            os._exit(0)
        os.wait()
        signal.raise_signal(signal.{number})
    """)
    history = bt.load("run")
    assert (history.status, history.problems, unchanged(history)) == ("finished", [], True)
    assert (history.last["eval/x"], history.last["eval/worker"]) == (0.5, 1.0)
    assert not Path("runs").exists()


def test_it_neither_rewinds_nor_stores_a_result(caplog):
    training().close()
    with bt.attach("run") as run:
        run.rewind(0)
        with pytest.raises(bt.TelemetryError, match="only adds"):
            run.child(fold=0)
    internal.store_result(run, 1.0)
    assert (unchanged(bt.load("run")), bt.load("run").result) == (True, None)
    assert "rewind does nothing" in notices(caplog)[0]


def test_its_artifacts_never_cost_the_run_one():
    with training() as trainer:
        Path("file").write_text("trained")
        trainer.log_artifact("file", "model.pt")
    for text in ("first", "second"):
        Path("file").write_text(text)
        with bt.attach("run") as run:
            run.log_artifact("file", "predictions.csv")
            for options in ({}, {"overwrite": True}):
                with pytest.raises(FileExistsError, match="another name"):
                    run.log_artifact("file", "model.pt", **options)
    assert {name: path.read_text() for name, path in bt.load("run").artifacts.items()} == {
        "model.pt": "trained",
        "predictions.v1.csv": "first",
        "predictions.csv": "second",
    }


def test_a_name_that_it_has_taken_does_not_end_the_training():
    with training() as trainer, bt.attach("run") as run:
        for owner, text in [(run, "attached"), (trainer, "trained")]:
            Path("plot.png").write_text(text)
            owner.log_artifact("plot.png")
    held = {name: path.read_text() for name, path in bt.load("run").artifacts.items()}
    assert held == {"plot.v1.png": "attached", "plot.png": "trained"}


def test_it_hides_what_the_run_hides():
    bt.Run(dir="run", redact=["patient_id"]).close()
    with bt.attach("run") as run:
        run.log({"patient_id": "P-123456"})
    assert bt.load("run").last == {"patient_id": "***"}


def test_a_folder_without_a_run_is_refused():
    os.mkdir("empty")
    for folder in ("empty", "missing"):
        with pytest.raises(bt.TelemetryError, match=f"there is no .*{folder}"):
            bt.attach(folder)
    assert (os.listdir(), os.listdir("empty")) == (["empty"], [])
