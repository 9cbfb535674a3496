"""Each incident, in a real job of two ranks: `why` names the rank that caused it."""

import os
import platform
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.health.jobs import command, end_the_rest, job, why
from tests.probes import wait_for

pytestmark = pytest.mark.slow

#: The fault, its rank; and the run's status, the kind of cause, words of it, and the signal.
INCIDENTS = [
    ("NaN", 1, "finished", "non_finite", "loss turned nan at step 6", None),
    ("NaN", 0, "finished", "non_finite", "loss turned nan at step 6", None),
    ("hang", 1, "running", "stall", "in forward", None),
    ("hang", 0, "running", "stall", "in forward", None),
    ("hang with the GIL", 1, "running", "stall", "in forward", None),
    ("hang with the GIL", 0, "running", "stall", "in forward", None),
    ("straggler", 1, "finished", "straggler", "forward takes", None),
    ("slow loader", 1, "finished", "slow_loader", "data takes", None),
    ("segfault", 1, "failed", "died", "after step 5, died of SIGSEGV at train.py", "SIGSEGV"),
    ("abort", 0, "failed", "died", "died of SIGABRT", "SIGABRT"),
    ("SIGKILL", 1, "failed", "died", "killed without warning", None),
    ("exception", 1, "failed", "failed", "ValueError: bad batch", None),
    ("never opens", 1, "preempted", "missing", "never opened the run", None),
]


def play(fault, culprit, status, processes):
    if status == "running":
        wait_for(Path(f"fault-{culprit}").exists)
        wait_for(lambda: any(alert["step"] == 5 for alert in why()["alerts"]))
        if "GIL" in fault:
            wait_for(lambda: "Current thread" in why()["ranks"][culprit]["stack"])
    elif status == "finished":
        assert [process.wait() for process in processes] == [0, 0]
    else:
        processes[culprit].wait()
        wait_for(Path(f"open-{1 - culprit}").exists)
        end_the_rest(processes)


@pytest.mark.parametrize(("fault", "culprit", "status", "kind", "words", "signal"), INCIDENTS)
def test_why_names_the_rank_and_the_cause(fault, culprit, status, kind, words, signal):
    with job(fault, culprit, stall_after=2 if kind == "stall" else None) as processes:
        play(fault, culprit, status, processes)
        found, screen = why(), command("why", "run")
        alerts = [(alert.kind, alert.rank, alert.step) for alert in bt.load("run").alerts]

    assert (found["status"], found["kind"], found["rank"]) == (status, kind, culprit)
    assert words in found["cause"]
    assert f"rank {culprit}" in found["cause"]
    assert f"rank {1 - culprit}" not in found["cause"]
    assert words in screen
    assert len(screen.splitlines()) <= 40
    guilty = found["ranks"][culprit]
    assert guilty["signal"] == signal
    if kind == "missing":
        assert guilty["status"] == "missing"
        return
    assert found["host"] == guilty["host"] == platform.node()
    assert guilty["last_step"] == (11 if status == "finished" else 5)
    assert "app: about to take batch 6" in guilty["output"]
    assert guilty["memory"] > 10 << 20
    if signal or kind == "stall":
        assert "in forward" in guilty["stack"]
    if kind == "died":
        assert [alert[:2] for alert in alerts] == [(kind, culprit)]
    elif kind in ("stall", "non_finite"):
        assert alerts.count((kind, culprit, 5 if kind == "stall" else 6)) == 1
        assert kind == "stall" or len(alerts) == 1
    else:
        assert not alerts
    # A hang is still the first cause once everything has been killed.
    assert (why()["kind"], why()["rank"]) == (kind, culprit)


def test_a_healthy_job_has_no_cause():
    with job(None) as processes:
        assert [process.wait() for process in processes] == [0, 0]
    found = why()
    assert (found["status"], found["cause"], found["alerts"]) == ("finished", None, [])
    assert [sorted(rank["phases"]) for rank in found["ranks"]] == [
        ["backward", "data", "forward"]
    ] * 2
    assert "No trouble was found." in command("why", "run")
    assert max(map(os.path.getsize, Path("run/journal").glob("*.blackbox"))) < 4000


def test_a_rank_that_dies_is_reported_while_the_others_still_wait():
    with job("SIGKILL") as processes:
        processes[1].wait()
        wait_for(lambda: bt.load("run").alerts)
        assert [(alert.kind, alert.rank) for alert in bt.load("run").alerts] == [("died", 1)]
