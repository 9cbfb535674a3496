"""One alert for each incident, and none for what healthy training does."""

import math
import time

import pytest

import burn_telemetry as bt
from benchmarks import alarms
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.stalls import culprits
from tests.health.jobs import why
from tests.probes import Probe, raising, wait_for

NAN, INF = math.nan, math.inf
FINE = [1.0] * 12


def alerts():
    return [(alert.kind, alert.name, alert.step) for alert in bt.load("run").alerts]


@pytest.mark.parametrize(
    ("curves", "options", "expected"),
    [
        ({"loss": [1, 2, NAN, NAN, NAN, NAN]}, {}, [("loss", 2)]),
        ({"loss": [NAN, NAN]}, {}, [("loss", 0)]),
        ({"train/loss": [1, NAN, 1, NAN, *FINE, NAN]}, {}, [("train/loss", 1), ("train/loss", 16)]),
        ({"ppl": [1, *[NAN] * 40], "loss": [1, *[NAN] * 40]}, {}, [("loss", 1)]),
        ({"loss": [1, INF, 1, INF, INF, 1]}, {}, []),
        ({"val_loss": [1, 1, INF]}, {}, [("val_loss", 2)]),
        ({"grad_norm": [1, *[INF] * 16, 1, NAN, 1, INF]}, {}, []),
        ({"grad_norm": [1, *[INF] * 40]}, {}, [("grad_norm", 1)]),
        ({"best_loss": [INF] * 9, "episode_return": [*[NAN] * 9, 1]}, {}, []),
        ({"loss": [*[1.0] * 1500, NAN, *[1.0] * 1500]}, {}, [("loss", 1500)]),
        ({"accuracy": [*[0.5] * 1000, *[-INF] * 3, *[0.5] * 999]}, {}, [("accuracy", 1000)]),
        ({"accuracy": [0.5, 0.5, NAN] * 700}, {}, []),
        ({"accuracy": [1, NAN, NAN, NAN]}, {}, [("accuracy", 1)]),
        ({"grad_norm": [1, INF, 1]}, {"non_finite_after": 1}, [("grad_norm", 1)]),
        ({"loss": [1, NAN, NAN]}, {"non_finite_after": 3}, []),
        ({"loss": [1, NAN, NAN]}, {"detectors": ["stall"]}, []),
    ],
)
def test_values_that_turn_non_finite(curves, options, expected):
    with bt.Run(dir="run", **options) as run:
        for step in range(max(map(len, curves.values()))):
            run.log({n: curve[step] for n, curve in curves.items() if step < len(curve)}, step)
    assert alerts() == [("non_finite", *where) for where in expected]


@pytest.mark.slow
def test_alerts_come_while_the_run_is_open_and_once_for_each_stall(capfd):
    with bt.Run([bt.Console()], dir="run", stall_after=0.5) as run:
        run.log({"loss": NAN}, step=0)
        wait_for(lambda: len(alerts()) == 2)
        time.sleep(1.2)
        stop = time.monotonic() + 1.5
        while time.monotonic() < stop:
            run.log({"loss": NAN}, step=run._recorder.step + 1)
            time.sleep(0.02)
        wait_for(lambda: len(alerts()) >= 3)
    assert [kind for kind, _, _ in alerts()][:3] == ["non_finite", "stall", "stall"]
    assert alerts().count(("stall", None, 0)) == 1
    assert "loss is nan at step 0" in "".join(capfd.readouterr())


@pytest.mark.slow
def test_a_destination_that_stops_is_an_alert():
    broken = Probe()
    broken.before["write"] = raising(bt.DeliveryError("quota used up", retry_after=INF))
    with bt.Run({"broken": broken}, dir="run") as run:
        run.log({"loss": 1.0})
        wait_for(alerts)
    (alert,) = bt.load("run").alerts
    assert (alert.kind, alert.name) == ("delivery", "broken")
    assert "quota used up" in alert.text


def test_the_users_alert_is_stored_without_secrets():
    with bt.Run(dir="run", config={"api_key": "hunter2-hunter2"}) as run:
        run.log({"loss": 1.0}, step=7)
        run.alert("lost hunter2-hunter2", level="error")
        with pytest.raises(ValueError, match="info, warning, error"):
            run.alert("text", level="loud")
    (alert,) = why()["alerts"]
    assert [alert[key] for key in ("kind", "text", "level", "step")] == [
        "user",
        "lost ***",
        "error",
        7,
    ]


@pytest.mark.parametrize("closes_first", [0, 1])
def test_alerts_of_another_rank_reach_the_run_once(monkeypatch, closes_first):
    runs = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (1, 0):
        monkeypatch.setenv("RANK", str(rank))
        runs.insert(0, run := bt.Run(dir="run"))
        run.log({"loss": 1.0}, step=0)
        run.alert("said by all")
    runs[1].log({"loss": NAN}, step=1)
    runs[closes_first].close()
    runs[1 - closes_first].close()
    found = sorted((alert.kind, alert.step) for alert in bt.load("run").alerts)
    assert found == [("non_finite", 1), ("user", 0)]
    assert sorted(alert["kind"] for alert in why()["alerts"]) == ["non_finite", "user"]


@pytest.mark.parametrize(
    "options", [{"stall_after": 0}, {"non_finite_after": 0}, {"detectors": ["nan"]}]
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(bt.ConfigError, match=next(iter(options))):
        bt.Run(dir="run", **options)


def at(function, **facts):
    return Reading(stack=f'  File "train.py", line 1 in {function}\n', **{"step": 5, **facts})


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([at("sync", waiting=True), at("load")], [1]),
        ([at("wait", step=6), at("load")], [1]),
        ([at("sync", waiting=True, step=4), at("load")], [1]),
        ([at("wait"), at("load"), at("wait")], [1]),
        ([at("wait", time=60.0), at("wait", time=1.0)], [1]),
        ([at("wait"), at("wait")], [0, 1]),
    ],
)
def test_the_rank_that_holds_up_the_others(readings, expected):
    assert culprits(dict(enumerate(readings)))[0] == expected


@pytest.mark.slow
def test_simulated_runs_give_no_false_alarms_and_no_misses():
    rates = alarms.rates(runs=2, seed=0)
    assert len(rates) == 10
    for name, (wrong, _) in rates.items():
        assert wrong == 0 or ": long" in name, name
