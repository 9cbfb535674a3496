"""Each job's run is closed, with its true status, before anything else happens."""

import signal
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._read.state import read_state
from burn_telemetry._read.sweep_plan import read_plan
from burn_telemetry._run.internal import open_runs
from tests.probes import raising
from tests.programs import python

pytestmark = pytest.mark.slow

ENDINGS = {
    "return": (int, 0, "finished"),
    "exception": (raising(ValueError("diverged")), 1, "failed"),
    "exit 0": (sys.exit, 0, "finished"),
    "exit 3": (lambda: sys.exit(3), 3, "failed"),
    "raise SystemExit": (raising(SystemExit(4)), 4, "failed"),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("with_block", [True, False])
def test_a_single_run_gets_its_status_and_the_app_its_exit_code(app, ending, with_block):
    end, code, status = ENDINGS[ending]

    def task(cfg):
        app.train(cfg)
        if with_block:
            with bt.current():
                end()
        else:
            end()

    app.run(task=task, code=code)
    assert app.statuses == [status]
    assert app.runs[0].destinations["memory"].history.status == status
    assert not open_runs()


def test_the_traceback_is_the_apps_own(app):
    printed = app.run(task=lambda cfg: app.train(cfg) / 0, code=1)
    assert "ZeroDivisionError" in read_state(app.runs[0].dir).error
    assert "_hydra" not in printed


@pytest.mark.parametrize("defaults", ["[_self_]", "[_self_, logger: none]"])
def test_a_swept_logger_closes_each_job_before_the_next(app, defaults):
    app.write("config", f"defaults: {defaults}")
    before = []

    def task(cfg):
        before.append(app.statuses)
        app.train(cfg)
        assert "jsonl" not in cfg.logger

    app.run("-m", "+logger=memory,jsonl,none", task=task, code=1)
    assert before == [[], ["finished"], ["finished", "failed"]]
    assert [list(run.destinations) for run in app.runs] == [["memory"], ["jsonl"], []]


def test_all_runs_of_the_job_are_closed_and_no_other(app):
    def task(cfg):
        app.train(cfg)
        app.train(cfg)
        app.runs.append(bt.Run(dir="direct"))

    with bt.Run(dir="outer") as outer:
        app.run(task=task)
        assert bt.current() is outer
    assert app.statuses == ["finished"] * 3
    assert len({run.id for run in app.runs}) == 3


def stored(folder="out"):
    runs = [bt.load(path) for path in sorted(Path(folder).glob("*=*"))]
    return {run.name: run.status for run in runs}


SWEEP = ["-m", "seed=0,1,2", "hydra.sweep.dir=out", "hydra.sweep.subdir=${run_name:}"]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "preempted")]
)
def test_a_signal_in_the_middle_of_a_sweep(app, number, status):
    script = app.script(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        bt.start(cfg).log({{"loss": 1}})
        if cfg.seed == 1:
            os.kill(os.getpid(), {int(number)})
            time.sleep(200)
    """)
    python(script, *SWEEP, code=-number)
    assert stored() == {"seed=0": "finished", "seed=1": status}
    assert len(read_plan(Path("out")).jobs) == 3


def test_a_spawned_process_knows_its_job(app):
    Path("worker.py").write_text(
        "import burn_telemetry as bt\ndef work(cfg): bt.start(cfg).close()"
    )
    script = app.script("""
        import multiprocessing, worker
        child = multiprocessing.get_context("spawn").Process(target=worker.work, args=[cfg])
        child.start()
        child.join()
        print("name:", cfg.telemetry.name)
    """)
    printed = python(script, "hydra.run.dir=out")
    assert f"name: {bt.load('out').name}\n" in printed
