"""`burn-telemetry watch`, on real jobs."""

import json
import signal
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.health.jobs import command, job
from tests.probes import wait_for
from tests.readers import jsonl
from tests.reliability.processes import finish, script, start, trained

pytestmark = pytest.mark.slow

KILLED = """
    signal.signal(SIGTERM, lambda *_: None)
    with bt.Run(dir="run", name="a") as run:
        train(run, range(3))
        for name in sys.argv[1:]:
            signal.raise_signal(getattr(signal, name))
"""


def to(inbox):
    return "logger=alerts", f"logger.alerts.urls=['{inbox.url}']"


def look(*words, code):
    troubles = json.loads(command("watch", ".", "--once", "--json", *words, code=code))
    return [(trouble["trouble"], trouble["new"]) for trouble in troubles]


def test_a_killed_run_gives_one_alert_across_restarts_and_outages(inbox):
    finish(script(KILLED), "SIGKILL", code=-9)
    inbox.status = 500
    assert look(*to(inbox), code=1) == [("killed", True)]
    inbox.status = 200
    for _ in range(2):
        assert look(*to(inbox), code=1) == [("killed", False)]
    assert inbox.titles == ["a: killed"]
    assert "after step 2" in inbox.messages[0]["message"]
    assert [alert.kind for alert in bt.load("run").alerts] == ["died"]

    finish(script(KILLED), "SIGKILL", code=-9)  # the next attempt is another incident
    assert look(code=1) == [("killed", True)]
    finish(script(KILLED))
    assert command("watch", ".", "--once") == "0 of 1 runs in trouble\n"


def test_it_waits_through_a_requeue():
    finish(script(KILLED), "SIGTERM")
    assert (bt.load("run").status, look(code=0)) == ("preempted", [])
    finish(script(KILLED), "SIGTERM", "SIGKILL", code=-9)
    assert (bt.load("run").status, look(code=0)) == ("killed", [])
    assert look("--requeue-wait=0", code=1) == [("killed", True)]


def test_a_hang_that_the_job_cannot_report_is_noticed(inbox):
    with (
        job("hang with the GIL", culprit=0, ranks=1, stall_after=2, name="a") as (process,),
        start("-m", "burn_telemetry", "watch", ".", "--interval=0.2", *to(inbox)) as watch,
    ):
        process.until(Path("fault-0").exists)
        watch.until(lambda: inbox.messages and "is stalled" in watch.output())
        watch.send(signal.SIGINT)
        assert watch.wait() == 130
        assert look(*to(inbox), code=1) == [("stalled", False)]
    assert inbox.titles == ["a: stalled"]


def test_a_stall_that_the_job_reported_is_sent_once(inbox):
    with job("hang", culprit=0, ranks=1, stall_after=1, name="a"):
        wait_for(Path("fault-0").exists)
        wait_for(lambda: any(alert.step == 5 for alert in bt.load("run").alerts))
        assert look(*to(inbox), code=1) == [("stalled", True)]
        assert look(*to(inbox), code=1) == [("stalled", False)]
        assert inbox.titles == ["a: stall"] * len(bt.load("run").alerts)


def test_a_live_run_is_delivered_as_it_grows_and_then_its_end():
    with bt.Run(dir="run") as run:
        for steps in (range(3), range(3, 5)):
            for step in steps:
                run.log({"loss": step / 2}, step=step)
            assert look("logger=jsonl", code=0) == []
            assert jsonl.read("run").points["loss"] == trained(range(steps.stop))
    assert look("logger=jsonl", code=0) == []
    held = jsonl.read("run")
    assert (held.status, held.points["loss"]) == ("finished", trained(range(5)))


def test_wrong_use_is_named(capsys):
    command("watch", "nowhere", "--once", code=1)
    command("watch", ".", "--once", "logger.alerts.urls=[x]", code=1)
    errors = capsys.readouterr().err
    assert "no folder nowhere" in errors
    assert "add logger=alerts" in errors
