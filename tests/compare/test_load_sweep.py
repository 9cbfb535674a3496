import pytest

import burn_telemetry as bt
from tests.compare.making import make_job, make_sweep, open_job, spoil


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return bt.load_sweep(make_sweep(tmp_path_factory.mktemp("sweep")))


def test_runs_are_histories_in_the_order_of_the_jobs(sweep):
    assert [run.sweep.job for run in sweep.runs] == list(range(8))
    assert all(isinstance(run, bt.History) for run in sweep.runs)
    assert sweep.runs[1].series("val/loss").value.tolist() == [0.9, 0.1, 0.4]
    assert sweep.runs[1].environment["python"]
    assert [(run.status, run.names) for run in sweep.runs[-1:]] == [("not_started", [])]


def test_summary_is_the_leaderboard(sweep):
    summary = sweep.summary()
    wanted = {"rank": 1, "lr": 0.1, "seed": 1, "best": 0.1, "last": 0.4, "steps": 3, "speed": 102}
    assert summary.iloc[0].to_dict().items() >= wanted.items()
    assert summary["rank"].isna().tolist() == [False] * 4 + [True] * 4
    assert sweep.summary("speed", goal="max").value[0] == 102
    groups = sweep.summary(over="seed")
    assert groups[["lr", "value", "n"]].to_numpy().tolist() == [[0.01, 0.25, 2], [0.1, 0.3, 2]]


def test_to_frame_has_every_point(sweep):
    frame = sweep.to_frame("val/loss")
    assert frame.groupby("status").size().to_dict() == {
        "finished": 12,
        "failed": 2,
        "killed": 1,
        "preempted": 1,
    }
    assert frame.query("lr == 0.01 and seed == 0").value.tolist() == [0.8, 0.3, 0.2]


def test_names_that_collide_with_our_columns_step_aside():
    with open_job("s", 0, {"rank": 16, "steps": 1000}) as run:
        run.log({"value": 7})
    row = bt.load_sweep("s").summary().iloc[0]
    assert (row["config/rank"], row["config/steps"], row["steps"], row["last/value"]) == (
        16,
        1000,
        1,
        7,
    )


def test_bad_input(sweep, caplog):
    with pytest.raises(bt.TelemetryError, match="no folder"):
        bt.load_sweep("nowhere")
    with pytest.raises(bt.TelemetryError, match="did you mean 'val/loss'"):
        sweep.summary("val/los")
    with pytest.raises(bt.TelemetryError, match="'min' or 'max'"):
        sweep.summary("speed", goal="up")
    spoil(make_job("s", 0, {"n": 0}, [0.5] * 2000))
    assert 1990 < len(bt.load_sweep("s").to_frame("val/loss")) < 2000
    assert "is damaged" in caplog.text
