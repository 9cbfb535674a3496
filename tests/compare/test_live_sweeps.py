"""A sweep has no winner until it has ended, also while none of its runs is going."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process.heartbeat import this_process
from burn_telemetry._read.sweep_plan import JobNote, note_launcher, read_plan, write_job_note
from tests.cli.conftest import cli  # noqa: F401
from tests.compare.making import make_job, plan
from tests.hydra.conftest import app  # noqa: F401
from tests.probes import wait_for
from tests.programs import python

# ruff: noqa: F811
JOBS = [{"n": 0}, {"n": 1}]
WAITS_BEFORE_JOB_1 = """
from pathlib import Path
from hydra.experimental.callback import Callback

class Waits(Callback):
    def on_job_start(self, config, **_):
        if config.seed == 1:
            Path("between").touch()
            input()
"""


def winner():
    return bt.load_sweep("s").summary().attrs["winner"]


@pytest.mark.slow
def test_between_two_jobs_there_is_no_winner_until_the_launcher_dies(app, cli):
    Path("waits.py").write_text(WAITS_BEFORE_JOB_1)
    script = app.script("""
        with bt.start(cfg) as run:
            run.define("loss", goal="min")
            run.log({"loss": 1.0})
    """)
    words = ("-m", "seed=0,1", "hydra.sweep.dir=s", "+hydra.callbacks.w._target_=waits.Waits")
    with subprocess.Popen([sys.executable, script, *words], stdin=subprocess.PIPE) as launcher:
        try:
            wait_for(Path("between").exists)
            rows, out = cli("compare", "s", "--json").json, cli("compare", "s").out
            assert [row["status"] for row in rows] == ["finished", "not_started"]
            assert (rows[0]["provisional"], rows[0]["winner"], winner()) == (True, None, None)
            assert ("Leading so far: seed=0" in out, "Winner" in out) == (True, False)
            assert bt.load_sweep("s").finish_with == []
            assert "Winner: seed=0" in cli("compare", "s", "--where", "status=finished").out
        finally:
            launcher.kill()
    assert (winner(), len(bt.load_sweep("s").finish_with)) == ("seed=0", 1)


def test_a_sweep_that_raised_has_ended_although_its_process_lives(app):
    def task(cfg):
        if cfg.seed == 1:
            raise KeyboardInterrupt
        app.train(cfg)

    with pytest.raises(KeyboardInterrupt):
        app.run("-m", "seed=0,1,2", "hydra.sweep.dir=s", task=task)
    assert (bt.load_sweep("s").runs[2].status, winner()) == ("not_started", "seed=0")


@pytest.mark.slow
def test_a_bucket_learns_that_the_launch_has_ended(app):
    url = Path("bucket").absolute().as_uri()
    assert "Winner: lr=1" in app.run("-m", "lr=1,2", f"telemetry.remote={url}")
    assert bt.load_sweep(url).summary().attrs["provisional"] is False


@pytest.mark.slow
def test_a_launcher_that_waits_for_its_jobs_renews_its_sign_of_life(app):
    # In a process of its own, as joblib's launcher replaces Hydra's singletons and classes.
    script = app.script("""
        from pathlib import Path
        from burn_telemetry._read.sweep_plan import read_plan

        first = read_plan(Path("s")).launcher["pulse"]
        while read_plan(Path("s")).launcher["pulse"] == first:
            time.sleep(0.05)
        bt.start(cfg).close()
    """)
    hurry = "from burn_telemetry._hydra import multirun\nmultirun.HEARTBEAT_INTERVAL = 0.05\n"
    Path(script).write_text(hurry + Path(script).read_text())
    words = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=1", "hydra.sweep.dir=s")
    python(script, "-m", "seed=0", *words)
    assert read_plan(Path("s")).launcher is None


def test_a_launcher_on_another_machine_is_gone_once_it_and_its_jobs_are_silent(monkeypatch):
    monkeypatch.setattr("burn_telemetry._compare.index.FEWEST_RUNS", 1)
    make_job("s", 0, JOBS[0], [0.5])
    ended = time.time()
    for pulse, now, expected in (
        (ended + 3600, ended + 3610, None),
        (ended - 3600, bt.load("s/0").series("val/loss").time[0] + 10, None),
        (ended - 3600, ended + 100, "n=0"),
    ):
        plan("s", JOBS, launcher={"machine": "another", "pid": 1, "pulse": pulse})
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert winner() == expected


def test_a_search_has_no_winner_while_it_chooses_its_next_trial():
    plan("s", JOBS[:1], directions=["min"], launcher=this_process())
    make_job("s", 0, JOBS[0], [0.5])
    assert winner() is None
    note_launcher(Path("s"), has_ended=True)
    assert winner() == "n=0"


def test_a_job_that_has_not_opened_its_run_yet_keeps_the_sweep_going():
    plan("s", JOBS)
    make_job("s", 0, JOBS[0], [0.5])
    Path("s/1").mkdir()
    write_job_note(Path("s").absolute(), "s1", 1, JobNote(Path("s/1").absolute()))
    assert winner() is None


def test_a_launch_that_ends_leaves_a_later_one_in_its_folder_alone():
    later = this_process() | {"pid": 1, "birth": "later"}
    plan("s", JOBS, launcher=later)
    note_launcher(Path("s"), has_ended=True)
    assert read_plan(Path("s")).launcher == later
