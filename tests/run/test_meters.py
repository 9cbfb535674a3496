import math
from types import SimpleNamespace

import pytest
import torch

import burn_telemetry as bt
from burn_telemetry._run import metering
from tests.probes import Probe, notices, python


@pytest.fixture
def run():
    with bt.Run(dir="run") as run:
        yield run


def points(name):
    return [(point.step, point.value) for point in bt.load("run").series(name)]


@pytest.mark.parametrize(
    ("reduce", "expected"), [(None, 3.0), ("sum", 8.0), ("min", 1.0), ("max", 5.0), ("last", 2.0)]
)
def test_reductions_start_afresh_after_a_report(run, reduce, expected):
    run.define("x", reduce=reduce)
    for value, n in [(1.0, 1), (torch.tensor(5.0, requires_grad=True), 2), (2.0, 2)]:
        run.update("x", value, n)
    run.report(step=4)
    run.report(step=5)
    run.update("x", 7.0)
    run.report()
    assert points("x") == [(4, expected), (6, 7.0)]


@pytest.mark.parametrize("reduce", ["mean", "sum", "min", "max"])
def test_a_nan_is_not_hidden(run, reduce):
    run.define("x", reduce=reduce)
    for value in (1.0, math.nan, 2.0):
        run.update("x", value)
    run.report()
    assert math.isnan(points("x")[0][1])


def test_a_rate_discards_its_warm_up_and_ignores_the_wall_clock(run, monkeypatch):
    clock = SimpleNamespace(now=100.0, time=lambda: 5.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(metering, "time", clock)
    run.define("speed", reduce="rate", warmup=2)
    for seconds in (30.0, 10.0, 0.5, 1.5):
        clock.now += seconds
        run.update("speed", 64)
    run.report(0)
    assert points("speed") == [(0, 64.0)]


def test_epoch_aggregates_span_reports():
    epochs = Probe(level="epoch")
    with bt.Run([epochs], dir="run") as run:
        for epoch in range(2):
            for value, n in [(1.0, 3), (5.0, 1)]:
                run.update("loss", value + epoch, n)
                run.report()
            run.update("val", 9.0 - epoch)
            run.end_epoch()
    assert points("loss") == [(0, 1.0), (1, 5.0), (2, 2.0), (3, 6.0)]
    assert points("loss_epoch") == epochs.points("loss_epoch") == [(1, 2.0), (3, 3.0)]
    assert points("val") == [(1, 9.0), (3, 8.0)]
    assert bt.load("run").series("val").epoch.tolist() == [0, 1]
    assert epochs.points("loss") == []


def test_definitions_add_up_and_reach_destinations():
    probe = Probe()
    with bt.Run([probe], dir="run") as run:
        run.define("loss", unit="nat", goal="MINIMIZE")
        run.define("loss", format="{:.3f}", stage="val")
    for definition in (probe.run.definitions["loss"], bt.load("run").definitions["loss"]):
        assert definition[2:6] == ("nat", ".3f", "min", "val")


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"goal": "best"}, "unknown goal 'best': use one of min, max"),
        ({"reduce": "median"}, "unknown reduce 'median'"),
        ({"format": "%.3f"}, "format spec such as"),
        ({"warmup": -1}, "warmup must be 0 or more"),
    ],
)
def test_a_wrong_definition_is_named(run, facts, message):
    with pytest.raises(ValueError, match=message):
        run.define("x", **facts)


def test_a_bad_update_is_skipped(run, caplog):
    for value in (1.0, "two", torch.ones(2), 3.0):
        run.update("x", value)
    run.report()
    assert points("x") == [(0, 2.0)]
    assert len(notices(caplog)) == 1


def facts(name):
    return bt.load("run").definitions[name][2:5]


def test_a_glob_describes_the_names_before_and_after_it():
    probe = Probe()
    with bt.Run([probe], dir="run") as run:
        run.log({"loss/valid": 1.0, "loss/train": 1.0})
        run.define("*/valid", goal="min", format=".2f")
        run.define("acc/valid", goal="max")
        for _ in range(3):
            run.log({"acc/valid": 0.5, "f1[0]/valid": 0.5})
        run.define("f1[0]/valid", unit="%")
    expected = {
        "loss/valid": (None, ".2f", "min"),
        "acc/valid": (None, ".2f", "max"),
        "f1[0]/valid": ("%", ".2f", "min"),
    }
    assert {name: facts(name) for name in bt.load("run").definitions} == expected
    assert {name: probe.run.definitions[name][2:5] for name in expected} == expected


def test_the_config_describes_metrics_and_meters_and_code_wins():
    metrics = {"*/loss": {"goal": "MIN", "unit": "nat"}, "n/*": {"reduce": "sum", "warmup": 1}}
    with bt.Run(dir="run", metrics={**metrics, "acc": {"goal": "min", "format": ".1%"}}) as run:
        run.define("a*", goal="max")
        run.log({"val/loss": 1.0, "acc": 0.5})
        for value in (100, 1, 2):
            run.update("n/tokens", value)
        run.report()
    assert (facts("val/loss"), facts("acc")) == (("nat", None, "min"), (None, ".1%", "max"))
    assert points("n/tokens") == [(1, 3)]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"gaol": "max"}, "unknown key 'gaol'"),
        ({"loss": {"goal": "min"}}, "nested name with slashes"),
        ({"format": 0.3}, "put it in quotes"),
    ],
)
def test_a_wrong_entry_in_the_config_is_named(entry, message):
    with pytest.raises(bt.ConfigError, match=rf"telemetry\.metrics\.val: .*{message}"):
        bt.Run(dir="run", metrics={"val": entry})


def test_a_rewind_takes_the_clock_and_the_meters_back(run, caplog):
    for _ in range(3):
        for _ in range(2):
            run.log({"x": 1.0})
        run.end_epoch()
    run.update("loss", 100.0)
    run.rewind(3)
    run.log({"x": 2.0})
    run.update("loss", 1.0)
    run.end_epoch()
    assert [point[:3] for point in bt.load("run").series("x")][2:] == [(1, 2, 1), (2, 3, 1)]
    assert (points("loss"), notices(caplog)) == ([(3, 1.0)], [])


def test_a_child_reports_its_own_meters():
    code = """
        with bt.Run(dir="run") as run:
            if not os.fork():
                run.update("reported", 2.0)
                run.report(7)
                os._exit(0)
            os.wait()
    """
    python(code)
    assert (points("reported"), bt.load("run").problems) == ([(7, 2.0)], [])


def test_an_aggregate_keeps_its_name_when_the_first_report_comes_later(caplog):
    for attempt in range(2):
        with bt.Run(dir="run") as run:
            for step in range(4 * attempt, 4 * attempt + 4):
                run.log({"lr": 0.1}, step)
                run.update("loss", float(step))
                if step in (2, 4):
                    run.report(step)
                if step % 2:
                    run.end_epoch()
            run.close("preempted")
    assert points("loss") == [(1, 0.5), (3, 2.5), (5, 4.5), (7, 6.5)]
    assert points("loss_step") == [(2, 2.0), (4, 4.0)]
    assert ["'loss_step'" in notice for notice in notices(caplog)] == [True]


def test_a_definition_that_discards_values_says_so(run):
    run.update("x", 1.0)
    run.define("x", reduce="sum")
    assert "cannot keep what was fed to 'x'" in bt.load("run").problems[0]


def test_across_ranks_without_a_group_does_not_pass_one_rank_off_as_all(run, caplog):
    meters = metering.Metering(run._recorder, (), world_size=2)
    meters.update("val/accuracy", 0.9, 1)
    meters.end_epoch(across_ranks=True)
    history = bt.load("run")
    assert history.last == {"val/accuracy_local": 0.9}
    assert "across_ranks" in history.problems[0]
    assert "process group" in notices(caplog)[0]


def test_across_ranks_in_one_process_is_a_plain_report(run):
    run.update("x", 1.0)
    run.report(across_ranks=True)
    assert (points("x"), bt.load("run").problems) == ([(0, 1.0)], [])


def test_a_score_that_was_cut_off_does_not_join_the_reported_ones():
    for step, hits, status in [(0, [1, 0], None), (1, [1], "preempted"), (2, [1, 0], "finished")]:
        run = bt.Run(dir="run")
        run.log({"loss": 1.0}, step)
        for hit in hits:
            run.update("acc", hit)
        if status != "preempted":
            run.report(step)
        run.close(status or "failed")
    assert (points("acc"), points("acc_partial")) == ([(0, 0.5), (2, 0.5)], [(1, 1.0)])


@pytest.mark.parametrize(
    ("restarts", "rewinds", "logs"),
    [(True, True, True), (True, False, True), (False, True, True), (True, True, False)],
)
@pytest.mark.parametrize("length", [1, 3])
def test_an_epoch_that_is_done_again_keeps_its_step_and_number(restarts, rewinds, logs, length):
    length = length if logs else 1

    def train(run, epochs):
        for epoch in epochs:
            for step in range(epoch * length, (epoch + 1) * length):
                run.update("acc", epoch)
                if logs:
                    run.log({"loss": 1.0}, step)
            run.end_epoch()

    run = bt.Run(dir="run")
    train(run, range(3))
    if restarts:
        run.close("preempted")
        run = bt.Run(dir="run")
    if rewinds:
        run.rewind(2 * length)
    train(run, range(2, 4))
    run.close()
    assert points("acc") == [((epoch + 1) * length - 1, epoch) for epoch in range(4)]
    assert bt.load("run").series("acc").epoch.tolist() == [0, 1, 2, 3]


def test_close_reports_what_is_left():
    with bt.Run(dir="run") as run:
        for step in range(25):
            run.update("train/loss", float(step))
            if step % 10 == 9:
                run.report(step)
        for accuracy in (0.75, 1.0):
            run.update("test/acc", accuracy)
    assert points("train/loss") == [(9, 4.5), (19, 14.5), (20, 22.0)]
    assert (points("test/acc"), bt.load("run").problems) == ([(19, 0.875)], [])


@pytest.mark.parametrize(
    ("status", "name"), [("finished", "acc"), ("unknown", "acc"), ("preempted", "acc_partial")]
)
def test_a_part_of_an_epoch_joins_the_whole_ones_only_if_the_run_finished(run, status, name):
    run.update("acc", 0.5)
    run.end_epoch()
    run.log({"lr": 0.1}, 7)
    run.update("acc", 1.0)
    run.close(status)
    assert bt.load("run").last == {"lr": 0.1, "acc": 0.5, name: 1.0}
    assert points(name)[-1] == (7, 1.0)


def test_what_is_left_of_a_meter_of_all_ranks_is_named_as_this_ranks(run, monkeypatch):
    monkeypatch.setattr(metering, "_gather", lambda own: [own, own])
    run.update("loss", 1.0)
    run.report(across_ranks=True)
    run.update("loss", 2.0)
    run.close()
    assert bt.load("run").last == {"loss": 1.0, "loss_local": 2.0}
