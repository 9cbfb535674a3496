"""Outside strict mode, nothing that is logged ends a training."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import math
import pickle
import signal
import tempfile
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import burn_telemetry as bt
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._run import metering
from tests.probes import notices


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


class Broken:
    def fail(self, *_, **__):
        raise Unprintable

    __str__ = __float__ = __array__ = __bool__ = __len__ = fail
    shape = property(fail)


class BrokenMapping(Mapping):
    __getitem__ = __iter__ = __len__ = Broken.fail


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Config:
    value: object


def looped(container):
    container[0] = container
    return container


def shared(make):
    value = 1.0
    for _ in range(25):
        value = make(value)
    return value


NUMBERS = [
    *(math.nan, -math.inf, 1e300, 0.25, -0.5, True, 2**63 - 1, -(2**63), 2**31, 10**5000, 1j),
    *(np.float16(3.5), np.longdouble(2), np.uint64(2**64 - 1), np.array([1, 2]), np.ma.masked),
    *(decimal.Decimal("sNaN"), decimal.Decimal("1e999"), fractions.Fraction(7, 2)),
    *(torch.tensor(1.5), torch.ones(2), torch.empty((), device="meta"), np.timedelta64(1)),
]
OTHERS = [
    *(None, ..., object(), int, len, b"\xff", "\ud800", Colour.RED, Broken(), BrokenMapping()),
    *(range(10**12), range(10**30), {1, "a"}, collections.deque([1]), datetime.date.min),
    *(looped([0]), looped({}), looped(np.empty(1, object)), iter([1]), memoryview(b"ab")),
    *(shared(lambda x: [x, x]), shared(lambda x: {"a": x, "b": x})),
    *(np.empty((10**9, 0)), np.array(["a"]), np.zeros(1, "i4,f4"), torch.eye(2).to_sparse()),
    OmegaConf.create({"a": "???", "b": ["???", "${nowhere}", {"c": "${b}"}], "d": "${d}"}),
    OmegaConf.create(["${oc.env:NO_SUCH_VARIABLE}"]),
]


def one_of(items):
    # By index, as Hypothesis would print the items, and some of them cannot be printed.
    return st.integers(0, len(items) - 1).map(lambda index: lambda: items[index])


def built(make, *parts):
    return st.tuples(*parts).map(lambda made: lambda: make(*(part() for part in made)))


def plain(strategy):
    return strategy.map(lambda value: lambda: value)


numbers = one_of(NUMBERS) | plain(st.integers() | st.floats())
keys = one_of([None, 3, (1, 2), Colour.RED, Broken(), "\ud800", "x" * 2000]) | plain(
    st.text(max_size=3)
)
WRAPPERS = [bt.Image, bt.Histogram, bt.Tensor, bt.Table, bt.Video, bt.Audio, Config]
values = st.recursive(
    numbers | one_of(OTHERS) | plain(st.text(max_size=5)),
    lambda inner: (
        built(lambda a, b: [a, b], inner, inner)
        | built(lambda key, value: {key: value}, keys, inner)
        | built(lambda wrap, value: wrap(value), one_of(WRAPPERS), inner)
        | built(lambda a, b: bt.Image(np.ones((2, 2)), boxes=a, masks={"m": b}), inner, inner)
    ),
    max_leaves=4,
)


def log_everywhere(value, step=None, epoch=None):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        with bt.Run(dir=folder) as run:
            for _ in range(2):
                run.log({"odd": value, "good": 1.0}, step, epoch=epoch, counters={"odd": value})
            run.log({"good": 1.0}, step, counters=value)
            run.log(value)
            run.log_params({"odd": value, "good": 2})
            run.log_params(value)
            run.update("meter", value)
            run.update("meter", 1.0, value)
            run.report(step)
            run.end_epoch()
        history = bt.load(folder)
        assert history.series("good").value.tolist() == [1.0] * 3
        assert (history.status, history.params["good"]) == ("finished", 2)
        assert all(problem.startswith("skipped: ") for problem in history.problems)
        assert set(history.last) == set(history.names)


@pytest.mark.parametrize("index", range(len(NUMBERS + OTHERS)))
def test_each_odd_value(index):
    value = (NUMBERS + OTHERS)[index]
    log_everywhere(value, *([value, value] if index < len(NUMBERS) else []))


@settings(max_examples=80)
@given(values, numbers, numbers)
def test_any_mixture_of_odd_values(value, step, epoch):
    log_everywhere(value(), step(), epoch())


def test_a_fractional_step_or_epoch_is_kept_as_a_counter():
    with bt.Run(dir="run") as run:
        for value in (0.25, 0.75, 1.0, np.float32(1.5)):
            run.log({"x": 1.0}, step=value, epoch=value * 2, counters={"token": 5})
        run.update("m", 1.0)
        run.report(2.5)
    history = bt.load("run")
    series = history.series("x")
    assert (series.step.tolist(), series.epoch.tolist()) == ([0, 0, 1, 1], [0, 1, 2, 3])
    assert {name: found.tolist() for name, found in series.counters.items()} == {
        "exact_step": [0.25, 0.75, 1.0, 1.5],
        "exact_epoch": [0.5, 1.5, 2.0, 3.0],
        "token": [5] * 4,
    }
    assert history.series("m")[0].counters == {"exact_step": 2.5, "token": 5}


@pytest.mark.parametrize("step", [math.nan, 2**63, np.ones(2)], ids=str)
def test_a_step_that_is_of_no_use_is_said_and_the_point_kept(step, caplog):
    with bt.Run(dir="run") as run:
        run.log({"x": 1.0}, 4)
        run.log({"x": 2.0}, step)
    assert bt.load("run").series("x").step.tolist() == [4, 5]
    assert ["cannot use the step" in notice for notice in notices(caplog)] == [True]
    with pytest.raises(bt.TelemetryError, match="step"), bt.Run(dir="strict", strict=True) as run:
        run.log({"x": 1.0}, step)


def test_data_that_is_no_mapping_is_said(caplog):
    with bt.Run(dir="run") as run:
        run.log(0.5)
    assert "run.log({'loss': loss})" in notices(caplog)[0]
    with pytest.raises(bt.TelemetryError, match="mapping"), bt.Run(dir="b", strict=True) as run:
        run.log(0.5)


def test_a_configs_list_gets_placeholders_as_its_mappings_do():
    with bt.Run(dir="run") as run:
        run.log_params(OmegaConf.create({"a": "???", "list": [1, "???", "${nowhere}"]}))
    assert bt.load("run").params == {
        "a": "<MissingMandatoryValue>",
        "list": [1, "<MissingMandatoryValue>", "<InterpolationKeyError>"],
    }


class Million(Mapping):
    __getitem__ = __iter__ = Broken.fail

    def __len__(self):
        return 1_000_000


@pytest.mark.parametrize(
    "huge", [Million(), shared(lambda x: {"a": x, "b": x}), "x" * 4_000_001], ids=type
)
def test_oversized_parameters_are_refused_unread_and_alone(huge, caplog):
    with bt.Run(dir="run") as run:
        run.log_params({"model": {"vocabulary": huge, "width": 8}, "lr": 0.1})
    params = bt.load("run").params
    assert params.pop("model/vocabulary").startswith("<")
    assert params == {"model/width": 8, "lr": 0.1}
    assert ["'model/vocabulary'" in n and "at most" in n for n in notices(caplog)] == [True]


@pytest.mark.matrix
def test_a_call_of_99_000_long_names_is_stored():
    data = {f"{n:0700}": float(n) for n in range(99_000)}
    with bt.Run(dir="run") as run:
        run.log(data)
    history = bt.load("run")
    assert len(history.names) == len(data)
    assert history.series(f"{98_999:0700}").value.tolist() == [98_999]


@pytest.mark.parametrize(
    ("call", "taking"), [("report", "take_recent"), ("end_epoch", "take_epoch")]
)
def test_a_signal_handler_may_feed_a_new_meter_during_a_report(monkeypatch, call, taking):
    take = getattr(metering.Meter, taking)
    monkeypatch.setattr(
        metering.Meter, taking, lambda *a: signal.raise_signal(signal.SIGURG) or take(*a)
    )
    before = signal.signal(signal.SIGURG, lambda *_: run.update("late", 2.0))
    try:
        with bt.Run(dir="run") as run:
            run.update("a", 1.0)
            run.update("b", 1.0)
            getattr(run, call)()
            getattr(run, call)()
    finally:
        signal.signal(signal.SIGURG, before)
    assert bt.load("run").last == {"a": 1.0, "b": 1.0, "late": 2.0}


@given(st.text(min_size=12, max_size=40, alphabet="abcXYZ019-_é🙂"), st.text(max_size=20))
def test_a_pickled_redactor_hides_the_same_without_holding_the_secret(secret, around):
    redactor = Redactor(["patient_*"])
    redactor.config({"api_key": secret, "db": {"password": 1234567890}})
    pickled = pickle.dumps(redactor)
    assert secret.encode() not in pickled
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert copy.text(around + secret + around) == redactor.text(around + secret + around)
    assert copy.text(secret) == "***"
    assert copy.config({"patient_id": "x", "n": 1234567890}) == {"patient_id": "***", "n": "***"}


@pytest.mark.slow
def test_objects_of_other_libraries_get_their_fix_named(caplog):
    import plotly.graph_objects as go
    from torchmetrics import MeanMetric, MetricCollection

    with bt.Run(dir="run") as run:
        run.log({"mean": MeanMetric()})
        run.log({"all": MetricCollection([MeanMetric()])})
        run.log(MetricCollection([MeanMetric()]))
        run.update("meter", MeanMetric())
        run.log({"figure": go.Figure()})
    *metrics, figure = notices(caplog)
    assert [".compute()" in notice for notice in metrics] == [True] * 4
    assert "write_html" in figure
