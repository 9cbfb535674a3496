"""Rows that come as a `ScalarTable` end up just as they do one by one."""

import math
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._destinations.otel.gauges import ScalarColumns
from burn_telemetry._destinations.rerun.columns import clocks, clocks_of
from burn_telemetry._destinations.tensorboard.events import ScalarRow
from burn_telemetry._journal.frames import Shape, seal
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.reader import Reader
from burn_telemetry.records import Scalars, ScalarTable
from tests.probes import Probe, wait_for
from tests.readers import memory, otel, rerun, tensorboard

INT64 = st.integers(-(2**63), 2**63 - 1)


class Tables(Probe):
    also_takes = (ScalarTable,)


class Bytes:
    def __init__(self, data):
        self.data = data

    def size(self):
        return len(self.data)

    def read(self, offset, size):
        return self.data[offset : offset + size]

    def declarations(self):
        return iter(())


def as_rows(records):
    return list(chain(*(r.rows() if isinstance(r, ScalarTable) else [r] for r in records)))


@st.composite
def tables(draw):
    steps = draw(st.lists(INT64 | st.integers(120, 135), min_size=1, max_size=12))
    values = [[draw(st.floats()) for _ in range(2)] for _ in steps]
    when = np.array(steps), np.zeros(len(steps), np.int64), 1.7e9 + np.arange(len(steps)) / 8
    ticks = {"token": np.array(steps) // 2, "hours": np.arange(len(steps)) / 4}
    counters = {name: ticks[name] for name in draw(st.lists(st.sampled_from([*ticks])))}
    return ScalarTable(*when, bt.Level.BATCH, counters, ("a", "é" * 70), np.array(values))


@given(tables())
def test_tensorboard_gets_the_same_bytes(table):
    row = ScalarRow(table.names)
    one_by_one = b"".join(row.record(r.time, r.step, r.values) for r in table.rows())
    assert row.records(table.times, table.steps, table.values) == one_by_one


@given(tables(), tables())
def test_otlp_gets_the_same_columns(first, second):
    between = Scalars(5, 1, 1.7e9, bt.Level.BATCH, {"token": 3}, ("b",), (2**60 + 1,))
    mixed = [first, between, second]
    for ours, plain in zip(ScalarColumns.of(mixed), ScalarColumns.of(as_rows(mixed)), strict=True):
        assert list(ours) == list(plain)


@given(tables())
def test_rerun_gets_the_same_timelines(table):
    ours, plain = clocks_of(table), clocks(table.rows())
    assert {n: t.tolist() for n, t in ours.items()} == {n: t.tolist() for n, t in plain.items()}


@given(
    st.lists(st.tuples(st.sampled_from(["dd", "dq", "dQ"]), st.integers(1, 90)), max_size=5),
    st.sampled_from([7, -(2**53) + 1, 2**53 + 1]),
    st.none() | st.floats(0, 1, exclude_max=True),
    st.integers(1, 300),
    st.sampled_from([(("a", "b"), ()), (("a",), ("token",))]),
)
def test_a_reader_finds_the_same_rows_and_damage(stretches, number, damaged_at, most, names):
    data = bytearray()
    for types, count in stretches:
        shape = Shape(None, *names, types, 3)
        data += shape.declaration()
        for step in range(count):
            last = abs(number) if types == "dQ" else number
            data += seal(shape.row.pack(shape.prefix, step, 1, step / 4, step / 3, last))
    if data and damaged_at is not None:
        data[int(damaged_at * len(data))] ^= 0x10

    def read(at_once):
        reader, rows = Reader(RunFolder(Path("run")), Bytes(bytes(data))), []
        while frames := reader.scanner.read(most, joined=at_once):
            batch = as_rows(reader.entries(frames, tables=at_once))
            assert len(batch) <= most
            rows += batch
        kinds = [[*map(type, row.counters.values())] for row in rows]
        return rows, kinds, reader.scanner.damaged, bool(reader.unreadable)

    assert read(True) == read(False)


@pytest.mark.parametrize("counter", [None, "token"])
def test_only_a_destination_that_asks_gets_tables_and_its_filters_apply(counter):
    asks, plain = Tables(exclude=["b"]), Probe(exclude=["b"])
    rare = Tables(level="epoch")
    for probe in (asks, plain, rare):
        probe.before["open"] = lambda: wait_for(Path("logged").exists)
    with bt.Run({"asks": asks, "plain": plain, "rare": rare}, "run", close_timeout=120) as run:
        for step in range(2000):
            run.log({"a": step / 2, "b": 1.0, "c": step}, counters=counter and {counter: step * 8})
        Path("logged").touch()
    assert ScalarTable in map(type, asks.records)
    assert as_rows(asks.records) == plain.records
    assert plain.points("c") == [(step, step) for step in range(2000)]
    assert rare.records == []


@pytest.mark.slow
def test_the_backends_end_with_the_curves_of_a_run_that_goes_back(monkeypatch):
    monkeypatch.setattr(bt.Rerun, "interval", 120)

    def log(steps, offset):
        for step in steps:
            run.log({"train/loss": step + offset, "seen": step}, step, counters={"token": step * 8})
            if step % 500 == 0:
                run.log({"spread": bt.Histogram([1.0, 2.0])}, step)

    with otel.Receiver(Path("otlp")) as receiver:
        for status, steps, offset in [("failed", range(1500), 0.5), (None, range(900, 2000), 0.25)]:
            destinations = [
                bt.TensorBoard(flush_interval=120),
                bt.Rerun(),
                bt.OTel(endpoint=receiver.http_endpoint, export_interval=120),
            ]
            run = bt.Run(destinations, "run", close_timeout=120)
            run.define("train/loss", goal="min")
            log(steps, offset)
            if status is None:
                run.rewind(1900)
                log(range(1900, 2100), 0.125)
            run.close(status or "finished")
        history = bt.load("run")
        every = sorted((p.step, p.value) for p in history.series("train/loss", all=True))
        wait_for(lambda: sorted(receiver.read(run.id).points.get("train/loss", ())) == every)
    curves = memory.read(history).points
    assert len(curves["seen"]) == 2100
    assert tensorboard.read("run").points == curves
    assert rerun.read("run").points == curves


def test_a_nan_among_many_rows_is_found_at_its_step():
    with bt.Run([], "run") as run:
        for step in range(3000):
            run.log({"lr": 0.1, "accuracy": math.nan if 1700 <= step < 1703 else 0.5})
    assert [(alert.name, alert.step) for alert in bt.load("run").alerts] == [("accuracy", 1700)]
