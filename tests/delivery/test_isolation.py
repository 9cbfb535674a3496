"""A destination in a helper process: what crosses over, and that the helper never outlives it."""

import json
import math
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import burn_telemetry as bt
from burn_telemetry.records import Scalars
from tests.probes import ROOT, notices, python, wait_for

pytestmark = pytest.mark.slow


@dataclass(kw_only=True)
class Apart(bt.Destination):
    """Starts a service as an SDK would, and keeps the steps it has flushed in a file."""

    fault: str = ""
    needs_own_process = True

    def open(self, run):
        if self.fault == "down":
            raise bt.DeliveryError("no server")
        self.run, self.steps = run, run.state.get("steps", [])
        service = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open(run.dir / "pids", "a") as file:
            print(os.getppid(), os.getpid(), service.pid, file=file)

    def write(self, records):
        self.steps += [record.step for record in records if isinstance(record, Scalars)]
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "refuse":
            raise bt.DeliveryError("two were bad", permanent=True, rejected=2)
        if self.fault == "stop":
            raise bt.DeliveryError("wrong key", retry_after=math.inf)

    def flush(self):
        self.run.state["steps"] = self.steps

    def close(self, status):
        held = [self.steps, status, self.run.error, self.run.params]
        (self.run.dir / "held").write_text(json.dumps(held))


def started(folder="run"):
    return [int(pid) for pid in Path(folder, "pids").read_text().split()]


def running(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_running, pids))


def log(run, steps):
    for step in steps:
        run.log({"loss": 0.5}, step)


def test_it_gets_everything_in_another_process_and_leaves_nothing(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    run = bt.Run([Apart()], "run", close_timeout=120)
    log(run, range(3))
    assert run.flush()
    assert len(running(started())) == 3
    assert os.getpid() not in started()
    with pytest.raises(ZeroDivisionError), run:  # noqa: PT012
        run.log_params({"late": 1})
        raise ZeroDivisionError("why")

    steps, status, error, params = json.loads(Path("run/held").read_text())
    assert (steps, status, params) == ([0, 1, 2], "failed", {"late": 1})
    assert "ZeroDivisionError: why" in error
    wait_for(lambda: not running(started()))
    assert not list(scratch.iterdir())


def test_a_killed_helper_is_replaced_and_goes_on_from_the_cursor(caplog):
    with bt.Run([Apart()], "run", close_timeout=120) as run:
        log(run, range(3))
        assert run.flush()
        os.kill(started()[1], signal.SIGKILL)
        log(run, range(3, 6))
    assert json.loads(Path("run/held").read_text())[:2] == [list(range(6)), "finished"]
    assert ["helper process died" in notice for notice in notices(caplog)] == [True]
    assert len(started()) == 6
    wait_for(lambda: not running(started()))


def test_it_survives_the_signals_that_a_scheduler_sends_to_the_whole_job(caplog):
    with bt.Run([Apart()], "run", close_timeout=120) as run:
        assert run.flush()
        for pid in started()[:2]:
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
                os.kill(pid, number)
        log(run, range(3))
    assert (len(started()), notices(caplog)) == (3, [])


def test_the_count_of_a_partial_refusal_crosses_over(caplog):
    run = bt.Run([Apart(fault="refuse")], "run", close_timeout=120)
    run.log({"a": 0.5, "b": 0.5, "c": 0.5})  # one record, so only the destination can say 2
    run.close()
    assert "apart refused 2 records for good (two were bad)" in notices(caplog)[-1]


def test_an_order_to_stop_retrying_crosses_over(caplog):
    with bt.Run([Apart(fault="stop")], "run", close_timeout=600) as run:
        log(run, range(3))
    assert "wrong key" in notices(caplog)[0]
    assert "burn-telemetry sync" in notices(caplog)[1]
    wait_for(lambda: not running(started()))


def test_helpers_that_start_only_to_fail_do_not_keep_close_waiting(caplog):
    with bt.Run([Apart(fault="down")], "run", close_timeout=2):
        wait_for(lambda: notices(caplog))
    assert "it kept failing" in notices(caplog)[-1]


def test_a_hung_helper_is_ended_when_close_gives_up(caplog):
    with bt.Run([Apart(fault="hang")], "run", close_timeout=0.3) as run:
        assert run.flush(120)
        log(run, range(3))
    assert "did not finish in time" in notices(caplog)[-1]
    wait_for(lambda: not running(started()))


def test_it_ends_with_a_killed_training_whose_fork_lives_on():
    code = """
        from tests.delivery.test_isolation import Apart, time
        run = bt.Run([Apart(fault="hang")], "run")
        run.flush(120)
        run.log({"loss": 0.5})
        if not (worker := os.fork()):
            os.closerange(0, 3)
            time.sleep(600)
        print(worker, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    worker = int(python(code, env=os.environ | {"PYTHONPATH": str(ROOT)}).stdout)
    try:
        wait_for(lambda: not running(started()))
        assert running([worker])
    finally:
        os.kill(worker, signal.SIGKILL)
