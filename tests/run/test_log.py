import decimal
import fractions
import math
import random

import numpy as np
import pytest
import torch

import burn_telemetry as bt
from tests.probes import notices, python


@pytest.fixture
def run():
    with bt.Run(dir="run") as run:
        yield run


def stored(name):
    return bt.load("run").series(name)


NUMBERS = [
    (True, 1),
    (np.bool_(True), 1),
    (2**63 + 1, 2**63 + 1),
    (10**30, 1e30),
    (10**400, math.inf),
    (np.float32(0.1), float(np.float32(0.1))),
    (np.float16(0.5), 0.5),
    (np.longdouble(0.25), 0.25),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.int8(-3), -3),
    (np.array(2.5), 2.5),
    (np.array([[7]]), 7),
    (np.ma.array([7.0], mask=False), 7.0),
    (decimal.Decimal("0.5"), 0.5),
    (fractions.Fraction(1, 4), 0.25),
    (torch.tensor(1e6, dtype=torch.bfloat16), 999424.0),
    (torch.tensor(2.0).to(torch.float8_e4m3fn), 2.0),
    (torch.tensor([2**60 + 1]), 2**60 + 1),
    (torch.tensor(True), 1),
    (torch.tensor(3.0, requires_grad=True) * 2, 6.0),
    (torch.nn.Parameter(torch.ones(1, 1)), 1.0),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("value", "expected"), NUMBERS, ids=lambda value: repr(value)[:30])
def test_numbers_of_every_kind(run, value, expected):
    for _ in range(3):
        run.log({"x": value})
    assert stored("x").value.tolist() == [expected] * 3


@pytest.mark.filterwarnings("error")
def test_a_name_may_change_its_type_from_call_to_call(run):
    tensors = [0.5, 0.5, 2**60 + 1, 2**60 + 1, 1.5, True, [1.0, 2.0], [3.0]]
    for value in [*map(torch.tensor, tensors), 4, 4, 2**63, 0.5]:
        run.log({"x": value})
    values = stored("x").value.tolist()
    assert values.pop(6).data.tolist() == [1.0, 2.0]
    assert values == [0.5, 0.5, 2**60 + 1, 2**60 + 1, 1.5, 1, 3.0, 4, 4, 2**63, 0.5]


def test_the_clocks(run):
    run.log({"x": 0.0})
    run.log({"x": 0.0}, step=np.int64(10), epoch=2, counters={"token": 64})
    run.log({"x": 0.0}, counters={"token": torch.tensor(128)})
    run.end_epoch()
    run.log({"x": 0.0}, step=torch.tensor(5))
    run.log({"x": 0.0})
    series = stored("x")
    assert series.step.tolist() == [0, 10, 11, 5, 6]
    assert series.epoch.tolist() == [0, 2, 2, 3, 3]
    np.testing.assert_array_equal(series.counters["token"], [np.nan, 64, 128, np.nan, np.nan])
    assert (np.diff(series.time) >= 0).all()


def test_nested_mappings_flatten(run):
    for _ in range(2):
        run.log({"train": {"loss": 1.0, "layer": {3: 2.0}}, "empty": {}})
    assert bt.load("run").last == {"train/loss": 1.0, "train/layer/3": 2.0}


def test_a_bad_value_is_skipped_with_one_warning(run, caplog):
    for step in range(3):
        run.log({"good": float(step), "bad": object()})
    assert bt.load("run").names == ["good"]
    assert stored("good").value.tolist() == [0, 1, 2]
    (notice,) = notices(caplog)
    assert "'bad'" in notice
    assert "object" in notice


def test_strict_raises_after_keeping_the_rest():
    with pytest.raises(bt.TelemetryError, match="'bad'"), bt.Run(dir="run", strict=True) as run:
        run.log({"good": 1.0, "bad": object()})
    history = bt.load("run")
    assert (history.last, history.status) == ({"good": 1.0}, "failed")


def looped():
    mapping = {}
    mapping["again"] = mapping
    return mapping


def nested(depth, width=1):
    value = 1.0
    for _ in range(depth):
        value = dict.fromkeys(map(str, range(width)), value)
    return value


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"bad": looped()}, "contains itself"),
        ({"bad": nested(5000)}, "nested deeper"),
        ({"bad": nested(30, width=2)}, "at most 100000 entries"),
        ({"bad": {"part": dict.fromkeys(range(100_001), 1.0)}}, "at most 100000 entries"),
        ({"x" * 1001: 1.0}, "1 to 1000 characters"),
        ({"": 1.0}, "1 to 1000 characters"),
    ],
)
def test_limits(run, caplog, data, cause):
    run.log({"good": 1.0, **data, "also": {"good": 2.0}})
    assert bt.load("run").last == {"good": 1.0, "also/good": 2.0}
    assert cause in notices(caplog)[0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"level": "often"}, ValueError, "unknown level 'often'.*'epoch'"),
        ({"level": 7}, ValueError, "unknown level 7"),
        ({"step": "3"}, TypeError, "step must be a whole number"),
        ({"epoch": [1]}, TypeError, "epoch must be a whole number"),
    ],
)
def test_wrong_use_is_named_and_moves_no_clock(run, arguments, error, message):
    run.log({"x": 1.0})
    with pytest.raises(error, match=message):
        run.log(**{"data": {"x": 2.0}, **arguments})
    run.log({"x": 3.0})
    assert [(p.step, p.value) for p in stored("x")] == [(0, 1.0), (1, 3.0)]


def test_a_closed_run_refuses_everything_but_close(run):
    run.log({"x": 1.0})
    run.close()
    run.close("failed")
    for call in (
        lambda: run.log({"x": 2.0}),
        lambda: run.log_params({"a": 1}),
        lambda: run.update("x", 1),
        lambda: run.define("x"),
        run.report,
        run.end_epoch,
    ):
        with pytest.raises(bt.TelemetryError, match="closed"):
            call()
    assert bt.load("run").status == "finished"


def test_current_is_the_run_opened_last(run):
    with bt.Run(dir="inner") as inner:
        assert bt.current() is inner
    assert bt.current() is run
    run.close()
    with pytest.raises(bt.TelemetryError, match="no run is open"):
        bt.current()


def test_params_flatten_and_later_ones_win(run):
    run.log_params({"model": {"width": np.int64(8), "layers": [1, 2]}, "lr": 0.1})
    run.log_params({"lr": torch.tensor(0.5)})
    assert bt.load("run").params == {"model/width": 8, "model/layers": [1, 2], "lr": 0.5}


@pytest.mark.parametrize("given", ["epoch", "EPOCH", " Epoch", 2, "2", bt.Level.EPOCH])
def test_levels_as_people_type_them(given):
    assert bt.Level(given) is bt.Level.EPOCH


def test_a_masked_number_is_nan_and_not_zero(run):
    run.log({"mean": np.ma.masked_invalid([math.nan]).mean()})
    assert math.isnan(stored("mean").value[0])


def test_a_warning_does_not_raise_when_stderr_is_closed():
    code = """
        with bt.Run(dir="run") as run:
            sys.stderr.close()
            run.log({"bad": None, "loss": 1.0})
    """
    assert python(code).returncode == 0
    assert bt.load("run").last == {"loss": 1.0}


@pytest.mark.parametrize(
    ("ending", "status"), [("1 / 0", "failed"), ("sys.exit(3)", "failed"), ("pass", "finished")]
)
def test_close_as_an_exit_hook_tells_the_truth(ending, status):
    python(f"import atexit; atexit.register(bt.Run(dir='run').close); {ending}")
    assert bt.load("run").status == status


def test_a_mistyped_home_folder_is_named():
    with pytest.raises(bt.ConfigError, match=r"Jsonl\.path: ~no_such_user is nobody's home"):
        bt.Jsonl(path="~no_such_user/lines.jsonl")


@pytest.mark.parametrize("value", [1.0, np.float32(1), "text"], ids=type)
def test_steps_that_go_back_are_said_once(run, caplog, value):
    for step in range(30):
        run.log({"x": value}, step)
        run.log({"slower": value}, step // 10)
    assert notices(caplog) == []
    for step in (20, 5):
        run.log({"x": value}, step)
    (notice,) = notices(caplog)
    assert all(part in notice for part in ("'x'", "29 to 20", "run.rewind", "run.child"))


def test_any_subset_of_names_and_mix_of_types_is_stored_exactly(run):
    generator, expected = random.Random(0), {}
    for step in range(400):
        names = generator.sample("abcdefgh", generator.randint(1, 8))
        choices = (0, 2**63, 0.5, 0.5, np.float32(2), True)
        data = {name: generator.choice(choices[: 4 + step % 3]) for name in names}
        run.log(data, counters={"token": step} if step % 2 else None)
        for name, value in data.items():
            expected.setdefault(name, []).append((step, value))
    assert {n: [(p.step, p.value) for p in stored(n)] for n in expected} == expected


def test_nested_and_converted_numbers_are_the_same_on_every_path(run):
    for step in range(40):
        data = {"a": {"b": {"c": np.float32(step)}, "d": torch.tensor(2**60 + step)}, "e": step > 0}
        run.log(data, counters={"token": step})
    assert stored("a/b/c").value.tolist() == list(range(40))
    assert stored("a/d").value.tolist() == [2**60 + step for step in range(40)]
    assert [(p.value, p.counters) for p in stored("e")][:2] == [
        (0, {"token": 0}),
        (1, {"token": 1}),
    ]


def test_a_static_call_moves_no_clock_and_outlasts_a_rewind(run):
    run.log({"x": 1.0}, 5)
    run.log({"legend": "0 is road"}, static=True)
    run.log({"x": 2.0})
    assert stored("x").step.tolist() == [5, 6]
    run.rewind(0)
    assert bt.load("run").last == {"legend": "0 is road"}
