import itertools
import math
import os
import re
import threading
import time
import types

import pytest

import burn_telemetry as bt
from burn_telemetry._delivery import calls, rounds
from burn_telemetry._delivery.selection import Selection
from burn_telemetry._journal.reader import Reader
from tests.probes import Probe, needs_paths, notices, raising, wait_for

EVERY_POINT = [(step, float(step)) for step in range(200)]


def train(run):
    for step, value in EVERY_POINT:
        run.log({"loss": value}, step)


@pytest.fixture
def hang():
    released = threading.Event()
    yield released.wait
    released.set()


@pytest.mark.parametrize("method", ["open", "write", "flush", "close"])
@pytest.mark.parametrize("error", [RuntimeError("a bug"), SystemExit("a bug")], ids=repr)
def test_a_destination_that_raises_is_named_once_and_harms_no_other(caplog, method, error):
    broken, sound = Probe(), Probe()
    broken.before[method] = raising(error)
    with bt.Run({"broken": broken, "sound": sound}, dir="run", close_timeout=60) as run:
        train(run)
    assert (sound.points("loss"), sound.status) == (EVERY_POINT, "finished")
    assert bt.load("run").status == "finished"
    failure, advice = notices(caplog)
    assert "destination 'broken' failed" in failure
    assert "a bug" in failure
    assert f"burn-telemetry sync {run.dir} --trust" in advice
    assert "sound" not in advice


@pytest.mark.parametrize("method", ["open", "write", "flush", "close"])
def test_close_gives_up_on_a_destination_that_hangs(caplog, hang, method):
    stuck, sound = Probe(), Probe()
    stuck.before[method] = hang
    with bt.Run({"stuck": stuck, "sound": sound}, dir="run", close_timeout=1) as run:
        train(run)
        wait_for(lambda: sound.points("loss") == EVERY_POINT)
    wait_for(lambda: sound.status == "finished")
    (advice,) = notices(caplog)
    assert "stuck: it did not finish in time" in advice


def test_a_destination_that_comes_back_gets_everything_in_order():
    probe = Probe()
    probe.before["write"] = raising(ConnectionError("down"))
    with bt.Run([probe], dir="run") as run:
        train(run)
        assert run.flush(0.05) is False
        del probe.before["write"]
        assert run.flush(120) is True
        assert probe.points("loss") == EVERY_POINT


@pytest.mark.slow
def test_close_outwaits_its_timeout_for_a_destination_that_makes_progress(capsys):
    slow = Probe()

    def work():
        del slow.before["write"]
        for _ in range(90):
            time.sleep(0.05)
            slow.run.progress()

    slow.before["write"] = work
    with bt.Run({"slow": slow}, dir="run", close_timeout=3) as run:
        train(run)
    assert (slow.points("loss"), slow.status) == (EVERY_POINT, "finished")
    assert "delivering: slow" in capsys.readouterr().err


def test_retry_after_is_obeyed_even_when_asked_to_flush():
    probe, tries = Probe(), []

    def busy_once():
        tries.append(time.monotonic())
        if len(tries) == 1:
            raise bt.DeliveryError("busy", retry_after=0.6)

    probe.before["write"] = busy_once
    with bt.Run([probe], dir="run") as run:
        run.log({"loss": 1.0})
        wait_for(lambda: run.flush(0.01))
    assert tries[1] - tries[0] >= 0.6


def test_records_refused_for_good_are_counted_and_passed_over(caplog):
    probe = Probe()
    probe.before["write"] = raising(bt.DeliveryError("malformed", permanent=True))
    with bt.Run({"picky": probe}, dir="run") as run:
        run.log({"loss": 1.0})
        run.flush(120)
        del probe.before["write"]
        run.log({"loss": 2.0})
    assert probe.points("loss") == [(1, 2.0)]
    assert "picky refused 1 records" in notices(caplog)[-1]


def test_an_endless_retry_after_stops_trying_and_keeps_the_backlog(caplog):
    probe, tries = Probe(), []

    def refuse():
        tries.append(1)
        raise bt.DeliveryError("wrong key", retry_after=math.inf)

    probe.before["write"] = refuse
    with bt.Run([probe], dir="run", close_timeout=600) as run:
        train(run)
    assert tries == [1]
    assert "burn-telemetry sync" in notices(caplog)[-1]


class SlowToTell(RuntimeError):
    pause = 0.6  # longer than the closing thread sleeps between two looks

    def __str__(self):
        time.sleep(self.pause)
        self.pause = 0
        return "a bug"


@pytest.mark.parametrize("error", [RuntimeError("a bug"), SlowToTell()], ids=["quick", "slow"])
def test_strict_raises_a_failure_and_the_status_says_so(error):
    probe = Probe()
    probe.before["write"] = raising(error)
    with pytest.raises(bt.DeliveryError, match="a bug"), bt.Run([probe], "run", strict=True) as run:
        run.log({"loss": 1.0})
    history = bt.load("run")
    assert (history.status, history.last) == ("failed", {"loss": 1.0})


def test_strict_does_not_mask_the_programs_own_error():
    probe = Probe()
    probe.before["close"] = raising(RuntimeError("a bug"))
    with pytest.raises(ZeroDivisionError), bt.Run([probe], dir="run", strict=True):
        raise ZeroDivisionError


def test_a_flush_that_came_early_brings_no_second_round():
    probe = Probe(every=1000)
    probe.before["open"] = lambda: time.sleep(0.2)
    rounds = []
    probe.after_interval = lambda: rounds.append(len(probe.records))
    with bt.Run([probe], dir="run", close_timeout=600) as run:
        run.log({"loss": 1.0})
        assert run.flush()
        wait_for(lambda: rounds)
        time.sleep(0.2)
        assert rounds == [1]


def test_a_backlog_comes_in_batches():
    probe = Probe()
    gate = threading.Event()
    probe.before["open"] = gate.wait
    with bt.Run([probe], dir="run", close_timeout=600) as run:
        for _ in range(20_000):
            run.log({"loss": 1.0})
        gate.set()
    assert len(probe.records) == 20_000
    assert len(probe.batches) < 20


def test_a_destination_that_took_nothing_is_not_said_to_have_a_share(caplog):
    down = Probe(include=["loss"])
    down.before["write"] = raising(ConnectionError("refused"))
    with bt.Run([down], dir="run", close_timeout=0.2) as run:
        for step in range(200):
            run.log({"passed over": 1.0}, step)
        assert run.flush(60)
        run.log({"loss": 1.0})
    assert "with 0% of the run delivered" in notices(caplog)[-1]


def test_a_destination_that_took_some_is_said_to_have_its_share(caplog):
    down = Probe()
    with bt.Run([down], dir="run", close_timeout=0.2) as run:
        train(run)
        assert run.flush(60)
        down.before["write"] = raising(ConnectionError("refused"))
        run.log({"loss": 1.0})
    assert re.search(r"with [1-9]\d?% of the run delivered", notices(caplog)[-1])


@needs_paths
def test_a_folder_that_is_moved_is_followed():
    probe = Probe()
    with bt.Run([probe], dir="run", close_timeout=120) as run:
        assert run.flush(120)
        os.rename("run", "moved")
        train(run)
    assert (probe.points("loss"), probe.status) == (EVERY_POINT, "finished")
    assert probe.run.dir.name == "moved"


@pytest.mark.parametrize("slow", [False, True])
def test_passing_over_records_is_progress_only_if_it_takes_time(monkeypatch, slow):
    """Or one skipped record would give a mute backend a second `close_timeout`."""
    clock, progress = itertools.count(time.monotonic(), slow), []
    monkeypatch.setattr(rounds, "time", types.SimpleNamespace(monotonic=clock.__next__))
    monkeypatch.setattr(Selection, "apply", lambda _, entries: [])
    with bt.Run([Probe()], dir="run", close_timeout=120) as run:
        assert run.flush(120)
        with monkeypatch.context() as patch:
            patch.setattr(calls.Pulse, "note_progress", lambda _: progress.append(True))
            train(run)
            assert run.flush(120)
        assert bool(progress) == slow


def test_reopening_for_a_journal_that_cannot_be_read_is_not_progress(caplog, monkeypatch):
    probe, opened = Probe(), []
    probe.before["open"] = lambda: opened.append(True)
    with bt.Run([probe], dir="run", close_timeout=1) as run:
        assert run.flush(120)
        monkeypatch.setattr(Reader, "entries", lambda *_, **__: raising(OSError("stale"))())
        train(run)
    assert len(opened) < 15  # retries that extended the wait would never end
    assert "probe: it kept failing" in notices(caplog)[-1]


def test_a_destination_that_edits_the_config_edits_its_own():
    first, second = Probe(), Probe()
    with bt.Run([first, second], dir="run", config={"model": {"depth": 2}}) as run:
        assert run.flush(120)
        first.run.config["model"].clear()
    assert second.run.config == {"model": {"depth": 2}}


def test_close_timeout_may_be_infinite():
    probe = Probe()
    with bt.Run([probe], dir="run", close_timeout=math.inf) as run:
        train(run)
    assert (probe.points("loss"), probe.status) == (EVERY_POINT, "finished")
