"""Our own bytes, names and timestamps, against the real protobuf classes."""

import json
import re
from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.metrics.v1.metrics_pb2 import Metric, ScopeMetrics

from burn_telemetry._destinations.otel import gauges, wire
from burn_telemetry._destinations.otel.gauges import PointClock, ScalarColumns
from burn_telemetry._destinations.otel.metric_batches import Timeline
from burn_telemetry._destinations.otel.metric_names import (
    EPOCH,
    STATUS,
    STEP,
    Names,
    counter_name,
    metric_name,
)
from burn_telemetry._model.records import Level, Scalars
from tests.readers.otel import number

INT64 = st.integers(-(2**63), 2**63 - 1)
NUMBERS = st.floats() | INT64 | st.sampled_from([2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1])
NAMES = st.text(min_size=1, max_size=300) | st.text("aA/_. ", min_size=1, max_size=4)


@st.composite
def records(draw, steps=INT64):
    values = draw(st.dictionaries(st.sampled_from(["a", "b", "c", "a b"]), NUMBERS, min_size=1))
    counters = draw(st.sampled_from([{}, {}, {"token": 1}, {"token": 2.5, "a": 2**60 + 1}]))
    time = 1.7e9 + draw(st.integers(0, 40)) / 4000
    clocks = draw(steps), draw(st.sampled_from([0, 0, 0, 1])), time
    return Scalars(*clocks, Level.BATCH, counters, tuple(values), tuple(values.values()))


def describe(name, logged):
    return Metric(name=name).SerializeToString()


def decode(items):
    """Also checks that protobuf itself would have written these very bytes."""
    body = wire.request(b"", b"", items)
    request = ExportMetricsServiceRequest.FromString(body)
    request.DiscardUnknownFields()
    assert request.SerializeToString() == body
    return request.resource_metrics[0].scope_metrics[0].metrics


def exact(value):
    """Integers that a double would round stay integers, as far as OTLP has room."""
    large = isinstance(value, int) and abs(value) >= 2**53 and value < 2**63
    return repr(value if large else float(value))


@given(st.lists(records(INT64 | st.just(3)), min_size=1, max_size=25), st.integers(1, 200))
def test_any_rows_decode_to_the_same_points_however_they_are_split(batch, at_once):
    rows = ScalarColumns.of(batch)
    stamps, first = PointClock({}).stamp(rows)
    points = gauges.Gauges(describe, Names({}).of).points(rows, stamps, first)
    found = {}
    for start in range(0, len(Timeline(points, []).order), at_once):
        for metric in decode(points.encode(Timeline(points, []).order[start : start + at_once])):
            series = found.setdefault(metric.name, [])
            series += [(p.time_unix_nano, repr(number(p))) for p in metric.gauge.data_points]

    expected = {}
    for record, stamp in zip(batch, stamps.tolist(), strict=True):
        values = zip(map(metric_name, record.names), map(exact, record.values), strict=True)
        counters = {counter_name(name): exact(value) for name, value in record.counters.items()}
        clocks = {STEP: repr(record.step), EPOCH: repr(record.epoch), **counters}
        for name, value in (*values, *clocks.items()):
            series = expected.setdefault(name, [])
            if name not in clocks or (stamp * 10**6, value) not in series:
                series.append((stamp * 10**6, value))
    assert found == expected
    assert all(b - a >= 10**6 for series in found.values() for (a, _), (b, _) in pairwise(series))


def test_ever_new_names_neither_pile_up_nor_get_mixed(monkeypatch):
    monkeypatch.setattr(gauges, "_MOST_REMEMBERED", 100)
    table, clock = gauges.Gauges(describe, Names({}).of), PointClock({})
    for step in range(50):
        rows = ScalarColumns.of(
            [Scalars(step, 0, 1.7e9, Level.BATCH, {}, (f"m{step}", "a"), (step, -1))]
        )
        points = table.points(rows, *clock.stamp(rows))
        found = {
            m.name: number(m.gauge.data_points[0])
            for m in decode(points.encode(Timeline(points, []).order))
        }
        assert found == {STEP: step, EPOCH: 0, f"m{step}": step, "a": -1}
    assert len(table._descriptions) < 20


def test_more_series_than_16_bits_can_number():
    names = tuple(f"m{n}" for n in range(66_000))
    rows = ScalarColumns.of(
        [Scalars(s, 0, 1.7e9, Level.BATCH, {}, names, range(66_000)) for s in (0, 1)]
    )
    points = gauges.Gauges(describe, Names({}).of).points(rows, *PointClock({}).stamp(rows))
    metrics = ScopeMetrics.FromString(points.encode(Timeline(points, []).order)).metrics[2:]
    assert [(m.name, len(m.gauge.data_points)) for m in metrics] == [(n, 2) for n in names]


@given(st.lists(records(st.integers(0, 1)), min_size=1, max_size=25), st.sets(st.integers(1, 24)))
def test_timestamps_do_not_depend_on_batches_or_restarts(batch, cuts):
    whole, _ = PointClock({}).stamp(ScalarColumns.of(batch))
    state, pieces = {}, []
    for start, end in pairwise([0, *sorted(c for c in cuts if c < len(batch)), len(batch)]):
        clock = PointClock(json.loads(json.dumps(state)))
        pieces += clock.stamp(ScalarColumns.of(batch[start:end]))[0].tolist()
        state = clock.state()
    assert pieces == whole.tolist()
    assert all(t >= int(r.time * 1000) for t, r in zip(pieces, batch, strict=True))


def test_the_calls_of_one_step_do_not_push_the_clock_ahead():
    batch = [
        Scalars(step, 0, 1.7e9 + step / 512, Level.BATCH, {}, (name,), (0.0,))
        for step in range(1000)
        for name in "abcdefgh"
    ]
    stamps, first = PointClock({}).stamp(ScalarColumns.of(batch))
    assert stamps.tolist() == [int(record.time * 1000) for record in batch]
    assert first.tolist() == list(range(0, 8000, 8))


def test_a_damaged_time_still_gives_a_valid_timestamp():
    times = (float("nan"), -5.0, float("inf"))
    batch = [Scalars(n, 0, time, Level.BATCH, {}, ("a",), (0.0,)) for n, time in enumerate(times)]
    stamps, _ = PointClock({}).stamp(ScalarColumns.of(batch))
    assert 0 < stamps[0] < stamps[1] < stamps[2] < 2**63 // 10**6


@given(st.sets(NAMES, min_size=1))
@example({"a b", "a_b", "a:b", "a\n", "a", chr(0xDC80), chr(0xDC81), "x" * 300, "x" * 301})
@example({STEP, EPOCH, STATUS, "run.counter.a", "a", "run.counter.a b", "a b"})
def test_names_are_valid_and_never_collide(names):
    names |= {clean(name) for name in names for clean in (metric_name, counter_name)}
    cleaned = [STEP, EPOCH, STATUS, *map(metric_name, names), *map(counter_name, names)]
    assert len(set(cleaned)) == len(cleaned)
    assert all(re.fullmatch(r"[a-zA-Z][-_./a-zA-Z0-9]{0,254}", name) for name in cleaned)


@given(st.lists(st.text("ab/_.-", min_size=1, max_size=4), unique=True), st.integers(0, 9))
@example(["a/b", "a_b", "a.b", "run/heartbeat", "run_non.finite"], 1)
def test_names_stay_apart_in_prometheus_and_across_a_restart(logged, cut):
    state = {}
    before = Names(state)
    first = [before.of(name, False) for name in logged[:cut]]
    before.store()
    after = Names(json.loads(json.dumps(state)))
    found = [after.of(name, False) for name in reversed(logged)][::-1]
    assert found[:cut] == first
    merged = {re.sub("[-_./]+", "_", name).strip("_") for name in found}
    assert len(merged - {"run_heartbeat", "run_non_finite"}) == len(logged)


def test_valid_names_are_kept_and_cleaned_ones_never_change():
    assert list(map(metric_name, ["train/Loss", "top-1.acc"])) == ["train/Loss", "top-1.acc"]
    assert metric_name("top 1 (%)") == "top_1_x98896d0e64"
