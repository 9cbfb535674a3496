"""A destination that computes is waited for, and one that hangs in any way is not."""

import contextlib
import threading
import time
from dataclasses import dataclass

import pytest

import burn_telemetry as bt
from burn_telemetry._delivery import dispatcher
from burn_telemetry.records import Scalars
from tests.probes import Probe, notices


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@dataclass(kw_only=True)
class SlowToOpen(bt.Destination):
    needs_own_process = True

    def open(self, run):
        compute(3)
        self.file = run.dir / "steps"

    def write(self, records):
        self.file.write_text(str([r.step for r in records if isinstance(r, Scalars)]))


def close_while(work, patience):
    """Closes a run whose destination does `work` for its one point."""
    probe = Probe()
    with bt.Run([probe], "run", close_timeout=patience) as run:
        assert run.flush(120)
        probe.before["write"] = work
        run.log({"loss": 0.5})
    return probe


def test_close_waits_for_a_call_that_computes(caplog):
    probe = close_while(lambda: compute(2), 1)
    assert (probe.points("loss"), probe.status, notices(caplog)) == ([(0, 0.5)], "finished", [])


@pytest.mark.slow
def test_close_waits_for_a_helper_that_computes(caplog):
    with bt.Run([SlowToOpen()], "run", close_timeout=2) as run:
        run.log({"loss": 0.5}, 7)
    assert ((run.dir / "steps").read_text(), notices(caplog)) == ("[7]", [])


@pytest.mark.parametrize("hang", ["polls", "spins", "computes and fails"])
def test_close_gives_up_on_a_call_that(hang, caplog, monkeypatch):
    if hang == "spins":  # the others are given up long before they have used their allowance
        monkeypatch.setattr(dispatcher, "_CPU_PER_PATIENCE", 1)
    else:
        monkeypatch.setattr(dispatcher, "_CPU_PER_PATIENCE", 10_000)
    over = threading.Event()

    def work():
        if hang == "computes and fails":
            compute(0.1)
            raise OSError("no room")
        while not over.is_set():
            time.sleep(0.02) if hang == "polls" else compute(0.01)

    with contextlib.ExitStack() as stack:
        stack.callback(over.set)
        probe = close_while(work, 0.5)
        assert probe.points("loss") == []
    assert "undelivered" in notices(caplog)[-1]
