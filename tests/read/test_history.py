import numpy as np
import pytest

import burn_telemetry as bt


@pytest.fixture(params=["memory", "journal"])
def history(request):
    memory = bt.Memory()
    with bt.Run([memory], dir="run", name="digits", config={"lr": 0.1}, tags=["a"]) as run:
        for step in range(3):
            data = {"train/loss": 1 / (step + 1), "step": 100 + step, "epoch": 0.5}
            run.log(data, step, epoch=step // 2, counters={"sample": 32 * step})
        run.log({"note": "done"}, 2)
    return memory.history if request.param == "memory" else bt.load("run")


def test_identity(history):
    assert (history.name, history.status, history.config) == ("digits", "finished", {"lr": 0.1})
    assert history.names == ["epoch", "note", "step", "train/loss"]
    assert history.last == {"epoch": 0.5, "note": "done", "step": 102, "train/loss": 1 / 3}
    assert history.environment["python"]


def test_a_series_has_its_full_time(history):
    series = history.series("step")
    assert isinstance(series.value, np.ndarray)
    assert series.value.tolist() == [100, 101, 102]
    assert series.step.tolist() == [0, 1, 2]
    assert series.epoch.tolist() == [0, 0, 1]
    assert series.counters["sample"].tolist() == [0, 32, 64]
    assert series[-1] == (102, 2, 1, series.time[-1], {"sample": 64})


def test_the_frame_keeps_metrics_apart_from_clocks(history):
    frame = history.to_frame()
    assert list(frame) == ["name", "step", "epoch", "time", "value", "counters/sample"]
    assert frame[frame.name == "epoch"].value.tolist() == [0.5] * 3
    assert frame[frame.name == "epoch"].epoch.tolist() == [0, 0, 1]
    assert history.to_frame("note").value.tolist() == ["done"]


def test_an_unknown_name_lists_near_matches(history):
    with pytest.raises(ValueError, match="did you mean 'train/loss'"):
        history.series("train/los")


def test_memory_is_current_while_the_run_is_open():
    memory = bt.Memory()
    with bt.Run([memory], dir="run") as run:
        run.log({"loss": 1.0})
        early = memory.history
        run.log({"loss": 2.0})
        assert (memory.history.status, memory.history.last) == ("running", {"loss": 2.0})
        assert early.last == {"loss": 1.0}


def test_a_folder_without_a_run_says_where_one_is(tmp_path):
    with pytest.raises(bt.TelemetryError, match="there is no folder"):
        bt.load("sweep")
    bt.Run(dir="sweep/0").close()
    with pytest.raises(bt.TelemetryError, match=r"there is one in sweep/0"):
        bt.load("sweep")


def test_a_frame_of_names_that_are_logged_together_keeps_each_curve_apart():
    with bt.Run(dir="run") as run:
        for step in range(4):
            run.log({"a": step, "b": step / 2, "c": -step}, step, counters={"token": 10 * step})
        run.rewind(2, "b")
    frame = bt.load("run").to_frame()
    assert frame[["name", "step", "value", "counters/token"]].values.tolist() == [
        *(["a", step, step, 10 * step] for step in range(4)),
        *(["b", step, step / 2, 10 * step] for step in range(2)),
        *(["c", step, -step, 10 * step] for step in range(4)),
    ]
