"""Which runs are continued, and which are left alone."""

import contextlib
import json
import threading
import time
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process import heartbeat
from burn_telemetry._read.state import find_runs
from burn_telemetry._run import attempts
from tests.probes import notices, wait_for
from tests.readers import jsonl, tensorboard
from tests.reliability.processes import curve, finish, script, start, trained

pytestmark = pytest.mark.slow


def attempt(status, steps=(), value=0.0, **options):
    run = bt.Run(**{"dir": "run", "config": {"lr": 1}, **options})
    for step in steps:
        run.log({"loss": value}, step=step)
    run.close(status)
    return run


def test_redone_steps_replace_those_of_a_killed_attempt():
    program = """
        first = not os.path.exists("checkpoint")
        with bt.Run([bt.TensorBoard()], dir="run", config={"lr": 0.1}) as run:
            print(run.id, run.name)
            run.log({"model/size": 10}, step=0)
            if first:
                train(run, range(5))
                Path("checkpoint").touch()
                for step in range(5, 12):
                    run.log({"loss": -1.0, "val": -1.0}, step=step)
                run.flush()
                signal.raise_signal(SIGKILL)
            train(run, range(5, 9))
    """
    killed = finish(script(program), code=-9)
    identity, notice = finish(script(program)).printed.splitlines()
    assert (identity, "redoing steps: it logs 'loss'" in notice) == (killed.printed.strip(), True)
    history, board = bt.load("run"), tensorboard.read("run")
    assert history.status == "finished"
    assert curve(history) == board.points["loss"] == trained(range(9))
    assert curve(history, "model/size") == [(0, 10)]
    assert curve(history, "val") == board.points["val"] == [(step, -1.0) for step in range(5, 12)]


def test_a_restart_delivers_what_children_logged_before_the_kill():
    program = """
        run = bt.Run([bt.Jsonl()], dir="run", config={"lr": 1})
        def kill_with_a_full_inbox():  # `log` calls this with the journal's lock held
            if not os.fork():
                train(run, range(5))
                os._exit(0)
            os.wait()
            signal.raise_signal(SIGKILL)
        run.log(type("Data", (dict,), {"values": staticmethod(kill_with_a_full_inbox)})())
    """
    finish(script(program), code=-9)
    assert list(Path("run/journal/inbox").iterdir())
    with bt.Run([bt.Jsonl()], dir="run", config={"lr": 1}) as run:
        run.log({"loss": 2.5})
    assert curve(bt.load("run")) == jsonl.read("run").points["loss"] == trained(range(6))


@pytest.mark.parametrize(
    ("status", "options", "continued"),
    [
        ("failed", {}, True),
        ("preempted", {}, True),
        ("interrupted", {}, True),
        ("finished", {}, False),
        ("failed", {"config": {"lr": 2}}, False),
        ("failed", {"name": "other"}, False),
        ("failed", {"resume": "never"}, False),
        ("finished", {"resume": "always", "config": {"lr": 2}}, True),
    ],
)
def test_what_is_continued(status, options, continued, caplog):
    caplog.set_level("INFO")
    first = attempt(status, [0, 1])
    second = attempt("finished", [2], **options)
    assert (f"continuing {first.name}" in caplog.text) == continued
    if continued:
        assert (second.id, second.name, second.dir) == (first.id, first.name, first.dir)
    else:
        assert (second.id != first.id, second.dir) == (True, first.dir / "run-2")
    history = bt.load("run")
    assert history.series("loss").step.tolist() == ([0, 1, 2] if continued else [0, 1])
    assert history.status == ("finished" if continued else status)


def test_jobs_that_share_a_folder_each_find_their_own_run():
    firsts = [attempt("preempted", config={"lr": lr}).id for lr in range(3)]
    assert [attempt("finished", config={"lr": lr}).id for lr in range(3)] == firsts


def test_a_live_run_is_never_joined():
    with bt.Run(dir="run", config={"lr": 1}) as live:
        assert attempt("finished", resume="always").id != live.id


def test_the_clock_goes_on_where_it_stopped():
    with contextlib.suppress(ZeroDivisionError), bt.Run(dir="run") as run:
        for _ in range(2):
            run.log({"loss": 1.0})
            run.end_epoch()
        raise ZeroDivisionError
    with bt.Run(dir="run") as run:
        run.log({"loss": 1.0})
    assert bt.load("run").series("loss").step.tolist() == [0, 1, 2]
    assert bt.load("run").series("loss").epoch.tolist() == [0, 1, 2]


def test_the_epoch_follows_the_checkpoint_through_several_restarts():
    for steps, status in [(range(8), "preempted"), ([2], "preempted"), ([3, 4], "finished")]:
        run = bt.Run(dir="run")
        for step in steps:
            run.log({"loss": 1.0}, step=step)
            if step % 2:
                run.end_epoch()
        run.close(status)
    assert bt.load("run").series("loss").epoch.tolist() == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("unfinished", [False, True])
def test_jobs_that_start_at_once_in_one_folder_stay_apart(unfinished):
    earlier = [attempt("failed", config=None).id] if unfinished else []
    program = """
        bt.Run
        print("ready")
        await_file("go")
        with bt.Run(dir="run") as run:
            run.log({"pid": os.getpid()})
            print("open")
            await_file("stop")
    """
    path = script(program)
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(start(path)) for _ in range(4)]
        for word, file in [("ready", "go"), ("open", "stop")]:
            for job in jobs:
                job.until_printed(word)
            Path(file).touch()
        assert [job.wait() for job in jobs] == [0] * 4
    runs = [bt.load(folder) for folder in find_runs(Path("run"))]
    assert sorted(run.series("pid").value.tolist() for run in runs) == sorted([j.pid] for j in jobs)
    assert {*earlier} <= {run.id for run in runs}


def test_of_two_jobs_that_saw_a_run_stopped_only_one_continues_it():
    first = attempt("failed")
    seen = attempts.after(attempts.main_run(first.dir), if_complete=False)
    with bt.Run(dir="run", config={"lr": 1}) as quicker:
        assert quicker.id == first.id
        assert attempts.claim(seen) is None


@pytest.fixture
def beat_from_afar():
    """A run that was killed, and a function that gives it a heartbeat from another machine."""
    finish(script("bt.Run(dir='run', config={'lr': 1}); signal.raise_signal(SIGKILL)"), code=-9)

    def beat(age):
        draft = Path("pulse")
        draft.write_text(json.dumps({"machine": "far", "pid": 1, "pulse": time.time() - age}))
        draft.replace("run/journal/r0-a0.alive")

    return beat


def test_a_writer_on_another_machine_is_judged_by_its_heartbeat(beat_from_afar):
    beat_from_afar(0)
    assert bt.load("run").status == "running"
    beat_from_afar(heartbeat.HEARTBEAT_TIMEOUT)
    assert bt.load("run").status == "killed"


@pytest.mark.parametrize(("age", "continued"), [(0, False), (heartbeat.HEARTBEAT_TIMEOUT, True)])
def test_a_restart_waits_to_see_whether_a_far_writer_lives(beat_from_afar, caplog, age, continued):
    def later():
        wait_for(lambda: any("Waiting" in notice for notice in notices(caplog)))
        beat_from_afar(age)

    beat_from_afar(1)
    (thread := threading.Thread(target=later)).start()
    run = attempt("finished")
    thread.join()
    assert (run.id == bt.load("run").id) == continued


def test_a_restart_waits_for_a_sync_of_its_run():
    first = attempt("failed")
    claim = first.dir / "journal" / "sync-0.claim"
    heartbeat.write_heartbeat(claim)
    with start(script("bt.Run(dir='run', config={'lr': 1})")) as job:
        job.until((first.dir / "journal" / "a1.claim").exists)
        assert not (first.dir / "journal" / "r0-a1.journal").exists()
        claim.unlink()
        assert job.wait() == 0
    assert bt.load("run").status == "finished"


def test_a_requeue_finds_its_run_in_any_folder_however_it_ended(monkeypatch):
    def job(number, restarts, lr=1):
        monkeypatch.setenv("SLURM_JOB_ID", str(number))
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        run = attempt("finished", dir=None, config={"lr": lr})
        return run.id, run.name, run.dir

    first, repeat, other = job(1, 0), job(1, 0), job(1, 0, lr=2)
    assert len({first[0], repeat[0], other[0], job(2, 0)[0]}) == 4
    assert [job(1, 1, lr=2), job(1, 1), job(1, 1)] == [other, first, repeat]
    assert job(1, 2) == first


@pytest.mark.parametrize(("name", "every"), [("val/loss", 1), ("score", 4)])
@pytest.mark.parametrize("checkpoint", [6, 10], ids=["redone", "nothing redone"])
def test_a_baseline_at_each_start_hides_nothing(name, every, checkpoint):
    for value, steps, status in [
        (1.0, range(10), "failed"),
        (2.0, range(checkpoint, 13), "finished"),
    ]:
        run = bt.Run([bt.TensorBoard()], dir="run")
        run.log({name: value}, step=0)
        for step in steps:
            run.log({"loss": value}, step=step)
            if step and step % every == 0:
                run.log({name: value}, step=step)
        run.close(status)
    history, board = bt.load("run"), tensorboard.read("run")
    expected = [(step, 1.0 if step < checkpoint else 2.0) for step in range(13)]
    assert curve(history) == board.points["loss"] == expected
    assert curve(history, name) == [(0, 2.0), *expected[every::every]]
    assert board.points[name] == curve(history, name)


def test_epochs_that_only_feed_meters_are_steps_also_after_a_restart():
    for value, status in [(1.0, "preempted"), (2.0, "finished")]:
        run = bt.Run(dir="run")
        for _ in range(2):
            run.update("loss", value)
            run.end_epoch()
        run.close(status)
    assert curve(bt.load("run")) == [(0, 1.0), (1, 1.0), (2, 2.0), (3, 2.0)]


@pytest.mark.parametrize("config", [{"lr": 1}, {"lr": 1, "ckpt_path": "last.ckpt"}])
def test_a_trainer_continues_its_own_run_and_not_an_evaluation_beside_it(config, caplog):
    trainer = bt.Run(dir="run", config={"lr": 1})
    evaluation = attempt("finished", config={"task": "eval"}, resume="always")
    assert "bt.attach" in notices(caplog)[0]
    trainer.close("preempted")
    assert attempt("finished", config=config, resume="always").id == trainer.id != evaluation.id


def test_a_run_that_is_not_continued_is_told_why_and_how(caplog):
    attempt("failed", config={"lr": 1, "ckpt_path": None, "logger": {"level": 1}})
    attempt("finished", config={"lr": 2, "ckpt_path": "last.ckpt", "logger": {"level": 2}})
    (notice,) = notices(caplog)
    assert "differs in lr. To continue it, set telemetry.resume=always" in notice


def test_of_two_torchruns_in_one_allocation_each_continues_its_own(monkeypatch):
    def worker(torchrun, restarts, requeues=0):
        variables = {
            "SLURM_JOB_ID": 7,
            "SLURM_RESTART_COUNT": requeues,
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_RESTART_COUNT": restarts,
            "TORCHELASTIC_ERROR_FILE": f"/logs/{torchrun}/attempt_{restarts}/0/error.json",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return attempt("finished", dir=None).id

    first, second = worker("a", 0), worker("b", 0)
    assert first != second == worker("b", 1) == worker("b", 2)
    assert [worker("c", 0, 1), worker("d", 0, 1), worker("d", 1, 1)] == [first, second, second]
