"""What training code has in hand, from the real libraries."""

import collections
import dataclasses
import resource
import sys
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from tensordict import TensorDict

import burn_telemetry as bt
from tests.probes import notices, python

COLUMNS = {"id": [1, 2, 3], "word": ["a", None, "c"]}
ROWS = ((1, "a"), (2, None), (3, "c"))


def logged(data, times=1, **options):
    with bt.Run(dir="run") as run:
        for _ in range(times):
            run.log(data, **options)
    return bt.load("run")


@pytest.mark.parametrize("batch", [(), (1,)])
def test_a_tensordict_is_logged_by_key(batch):
    def of(**values):
        return TensorDict({key: torch.full(batch, value) for key, value in values.items()}, batch)

    losses = of(actor=0.5)
    losses["critic"] = of(q=2.0)
    history = logged(losses, times=3, counters=of(frames=7))
    assert (history.last, history.problems) == ({"actor": 0.5, "critic/q": 2.0}, [])
    assert [point.counters for point in history.series("actor")] == [{"frames": 7}] * 3


def test_a_tensordict_with_a_long_batch_is_a_few_keys_wherever_it_stands():
    batch = TensorDict({"reward": torch.ones(200_000)}, [200_000])
    small = TensorDict({"id": torch.arange(2), "hit": torch.ones(2)}, [2])
    with bt.Run(dir="run") as run:
        run.log({"batch": batch, "columns": bt.Table(small), "rows": list(small)})
        run.log(batch)
        run.log_params({"sizes": small})
    history = bt.load("run")
    assert history.last["batch/reward"].data.shape == history.last["reward"].data.shape
    for name in ("columns", "rows"):
        table = history.last[name]
        assert (table.columns, table.rows) == (("id", "hit"), ((0, 1.0), (1, 1.0)))
    assert (history.params, history.problems) == ({"sizes/id": [0, 1], "sizes/hit": [1, 1]}, [])


@pytest.mark.parametrize(
    "record",
    [
        collections.namedtuple("Losses", "actor critic"),
        dataclasses.make_dataclass("Losses", ["actor", "critic"]),
        SimpleNamespace,
    ],
)
def test_a_record_is_logged_by_its_fields(record):
    losses = record(actor=torch.tensor(0.5), critic=2.0)
    with bt.Run(dir="run") as run:
        for _ in range(3):
            run.log(losses)
            run.log({"train": losses, "weights": bt.Tensor([1, 2])})
    history = bt.load("run")
    assert history.last.pop("weights").data.tolist() == [1, 2]
    assert history.series("actor").value.tolist() == [0.5] * 3
    assert history.series("train/critic").value.tolist() == [2.0] * 3
    assert history.problems == []


def test_the_means_of_a_frame_are_a_call():
    history = logged(pd.DataFrame({"a": [1, 2], "b": [2, 4]}).mean(), times=3)
    assert (history.last, len(history.series("a").step)) == ({"a": 1.5, "b": 3.0}, 3)


def test_any_mapping_is_logged():
    assert logged(MappingProxyType({"a": 1.0}), times=3).series("a").value.tolist() == [1.0] * 3


@pytest.mark.parametrize(
    "make",
    [
        pl.DataFrame,
        pa.table,
        pa.record_batch,
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: bt.Table(pl.DataFrame(columns)),
        lambda columns: bt.Table(pl.DataFrame({"x": [0] * 3, **columns}), list(columns)),
        lambda columns: bt.Table({name: pa.array(cells) for name, cells in columns.items()}),
        lambda columns: bt.Table({name: pl.Series(cells) for name, cells in columns.items()}),
    ],
)
def test_any_data_frame_is_a_table(make):
    table = logged({"t": make(COLUMNS)}).last["t"]
    assert (table.columns, table.rows) == (("id", "word"), ROWS)


def test_a_series_and_a_frame_of_one_cell_are_tables():
    data = {"s": pl.Series("n", [1, 2]), "c": pa.chunked_array([[1, 2]]), "f": pl.DataFrame([5])}
    tables = logged(data).last
    assert (tables["s"].columns, tables["s"].rows) == (("n",), ((1,), (2,)))
    assert (tables["c"].columns, tables["c"].rows) == (("value",), ((1,), (2,)))
    assert tables["f"].rows == ((5,),)


def test_a_query_is_not_run():
    history = logged({"t": pl.LazyFrame(COLUMNS)})
    assert "collect its rows first" in history.problems[0]


@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("name", ["lr", "train/LR", "learning_rates", "optim/last_lr"])
def test_a_schedulers_rates_are_curves(name, rate):
    groups = [{"params": [torch.zeros(1)], "lr": rate(lr)} for lr in (0.5, 0.25)]
    scheduler = torch.optim.lr_scheduler.StepLR(torch.optim.SGD(groups), 1)
    rates = scheduler.get_last_lr()
    history = logged({name: rates, "any": rates[:1]}, times=3)
    assert history.last == {f"{name}/0": 0.5, f"{name}/1": 0.25, "any": 0.5}
    assert len(history.series(f"{name}/1")) == 3


def test_other_lists_stay_tensors():
    last = logged({"already": [0.5, 0.25], "lr": [[0.5], [0.25]]}).last
    assert [type(value) for value in last.values()] == [bt.Tensor] * 2


def test_a_meter_takes_a_list_of_one_rate():
    with bt.Run(dir="run") as run:
        run.update("lr", [0.5])
        run.report()
    assert bt.load("run").last == {"lr": 0.5}


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_value_that_there_is_no_memory_for_is_skipped():
    code = f"""
        import resource, numpy as np, psutil
        with bt.Run(dir="run") as run:
            run.log({{"loss": 1.0, "t": np.ones((99, 99))}})
            big = np.zeros((16_000, 16_000), np.float32).T
            limit = psutil.Process().memory_info().vms + (500 << 20)
            resource.setrlimit(resource.RLIMIT_AS, (limit, {resource.RLIM_INFINITY}))
            run.log({{"loss": 0.5, "tensor": big, "audio": bt.Audio(big.T.ravel())}})
    """
    python(code)
    history = bt.load("run")
    assert (history.status, history.last["loss"]) == ("finished", 0.5)
    assert ["not enough memory" in problem for problem in history.problems] == [True, True]


@pytest.mark.parametrize("strict", [False, True])
def test_each_name_that_is_skipped_is_one_problem(strict, caplog):
    calls = [
        lambda run: run.log({"loss": 1.0, "model": object()}),
        lambda run: run.log({"loss": 1.0}, step=float("nan")),
        lambda run: run.update("meter", "text"),
        lambda run: run.log_params([1]),
    ]
    with bt.Run(dir="run", strict=strict) as run:
        for call in calls * 2:
            if strict:
                with pytest.raises(bt.TelemetryError):
                    call(run)
            else:
                call(run)
    assert len(notices(caplog)) == (0 if strict else 4)
    assert [
        problem.split(" (")[0].removeprefix("skipped: ") for problem in bt.load("run").problems
    ] == [
        "cannot log 'model'",
        "cannot use the step",
        "cannot log 'meter'",
        "cannot log 'the parameters'",
    ]


def test_the_problems_of_endless_names_are_bounded():
    problems = logged({f"n{number}": None for number in range(1500)}).problems
    assert (len(problems), problems[-1]) == (1001, "skipped: more names than are listed")


@pytest.mark.parametrize(("count", "length"), [(20_000, 8), (4_100, 1000)])
def test_a_call_with_a_name_for_every_layer(count, length):
    names = [str(number).rjust(length, "n") for number in range(count)]
    with bt.Run(dir="run") as run:
        for step in range(3):
            run.log(dict(zip(names, np.arange(step, step + count, 1.0).tolist(), strict=True)))
    history = bt.load("run")
    assert history.last == {name: number + 2.0 for number, name in enumerate(names)}
    assert [(p.step, p.value) for p in history.series(names[-1])] == [
        (step, count - 1 + step) for step in range(3)
    ]
