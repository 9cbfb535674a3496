import json
import struct
import sys
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.frames import EVENT, json_frame
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model import records
from burn_telemetry._model.records import Level, Scalars
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.journals import read_columns
from tests.probes import ROOT, Probe, python

names = st.text(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=8)
numbers = st.floats() | st.integers(-(2**63), 2**64 - 1)
calls = st.tuples(
    st.dictionaries(st.sampled_from(["a", "b", "step"]) | names, numbers, min_size=1, max_size=4),
    st.integers(-(2**62), 2**62),
)


def same(a, b):
    return a == b or (a != a and b != b)


@given(st.lists(calls, max_size=12))
def test_numbers_come_back_exactly(logged):
    with tempfile.TemporaryDirectory() as folder:
        probe = Probe()
        with bt.Run([probe], dir=folder) as run:
            for data, step in logged * 2:  # the second round takes the fast path
                run.log(data, step)
        history = bt.load(folder)
    assert set(history.names) == {name for data, _ in logged for name in data}
    for name in history.names:
        wanted = [(step, data[name]) for data, step in logged * 2 if name in data]
        for got in ([(p.step, p.value) for p in history.series(name)], probe.points(name)):
            assert len(got) == len(wanted)
            assert all(a[0] == b[0] and same(a[1], b[1]) for a, b in zip(got, wanted, strict=True))


def test_the_documented_format_is_enough_to_read_a_journal():
    with bt.Run(dir="run", name="plain") as run:
        run.log({"loss": 0.25, "count": 2**64 - 1}, 7, epoch=3, counters={"token": -5})
    data = Path("run/journal/r0-a0.journal").read_bytes()
    shapes, rows, events = {}, [], []
    while data:
        magic, size, kind = struct.unpack_from("<2sIB", data)
        frame, data = data[:size], data[size:]
        assert magic == b"\xff\xb7"
        assert frame[-4:] == struct.pack("<I", zlib.crc32(frame[:-4]))
        payload = frame[7:-4]
        if kind == 1:
            shape = shapes[struct.unpack_from("<I", payload)[0]]
            _, step, epoch, _, *values = struct.unpack("<Iqid" + shape["types"], payload)
            named = dict(zip(shape["names"] + shape["counters"], values, strict=True))
            rows.append((step, epoch, named))
        elif kind == 2:
            shapes[json.loads(payload)["id"]] = json.loads(payload)
        else:
            events.append(json.loads(payload))
    assert rows == [(7, 3, {"loss": 0.25, "count": 2**64 - 1, "token": -5})]
    assert [event["type"] for event in events] == ["start", "end"]
    assert (events[0]["name"], events[0]["format"]) == ("plain", 3)
    assert events[1]["status"] == "finished"


def test_more_shapes_than_a_reader_remembers():
    probe = Probe()
    with bt.Run([probe], dir="run") as run:
        for step in range(3000):
            run.log({f"once/{step}": 1.0}, step)
            run.log({"always": float(step)}, step)
    history = bt.load("run")
    assert len(history.names) == 3001
    assert not history.problems
    np.testing.assert_array_equal(history.series("always").value, np.arange(3000))
    assert probe.points("always") == [(step, step) for step in range(3000)]


def test_a_point_is_stored_when_log_returns():
    killed = python("""
        run = bt.Run(dir="run")
        for step in range(500):
            run.log({"loss": step / 2})
        run.log({"note": "last words"})
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert killed.returncode == -9
    history = bt.load("run")
    assert history.status == "killed"
    np.testing.assert_array_equal(history.series("loss").value, np.arange(500) / 2)
    assert history.last["note"] == "last words"


def test_a_newer_format_is_refused_by_name():
    bt.Run(dir="run").close()
    identity = Path("run/journal/run.json")
    identity.write_text(json.dumps({**json.loads(identity.read_text()), "format": 4}))
    with pytest.raises(bt.TelemetryError, match=r"format version 4.*upgrade"):
        bt.load("run")


@given(
    st.lists(st.tuples(calls, st.dictionaries(names, numbers, max_size=2)), max_size=20),
    st.integers(0, 99),
)
def test_rows_without_a_shape_decode_alike_one_by_one_and_in_bulk(logged, copies):
    with tempfile.TemporaryDirectory() as root:
        folder = RunFolder(Path(root))
        writer = Writer(folder.segment(0, 0).path)
        rows = [
            Scalars(step, 0, 1.0, Level.EPOCH, counters, tuple(data), tuple(data.values()))
            for (data, step), counters in [*((({f"{n}": 0}, 0), {}) for n in range(16)), *logged]
            + logged[:1] * copies
        ]
        for row in rows:
            values = (*row.values, *row.counters.values())
            writer.append_numbers(*row[:4], row.names, tuple(row.counters), values)
        writer.close()
        reader = Reader(folder, writer)
        assert repr([row for frames in reader.scanner for row in reader.entries(frames)]) == repr(
            rows
        )
        stored, problems = read_columns(folder, folder.segments())
    given_columns = Columns()
    given_columns.extend(rows)
    assert (stored.names(), problems) == (given_columns.names(), [])
    for name in stored.names():
        ours, theirs = stored.unresolved(name), given_columns.unresolved(name)
        assert repr([point[:4] for point in ours]) == repr([point[:4] for point in theirs])
        assert repr(sorted(ours.counters.items())) == repr(sorted(theirs.counters.items()))
        wanted = [row.values[row.names.index(name)] for row in rows if name in row.names]
        assert all(map(same, ours.value.tolist(), wanted))


def test_a_new_kind_of_record_needs_only_its_declaration(monkeypatch):
    monkeypatch.setitem(records.EVENTS, "remark", Remark)
    with bt.Run(dir="run") as run:
        pass
    path = Path("run/journal/r0-a0.journal")
    wrong = json_frame(EVENT, {"type": "remark", "time": 1.0, "words": [3]})
    path.write_bytes(path.read_bytes() + event_frame(Remark(1.0, ["fine"])) + wrong)
    folder = RunFolder(run.dir)
    columns, problems = read_columns(folder, folder.segments())
    assert columns.events(Remark) == [Remark(1.0, ["fine"])]
    assert problems == ["r0-a0.journal: 1 records cannot be decoded"]


class Remark(NamedTuple):
    time: float
    words: Sequence[str]


def test_fixed_keys_whose_types_vary_come_back_exactly():
    random = np.random.default_rng(0)
    rows = [{key: max(0, random.normal(1)) for key in "abcdefghijkl"} for _ in range(3000)]
    with bt.Run(dir="run") as run:
        for step, row in enumerate(rows):
            run.log(row, step, counters={"token": 2**60 + step})
    history = bt.load("run")
    for key in "al":
        series = history.series(key)
        assert series.value.tolist() == [row[key] for row in rows]
        assert series.counters["token"].tolist() == [2**60 + step for step in range(3000)]


def test_the_format_page_has_every_event_and_its_fields():
    lines = (ROOT / "docs/journal-format.md").read_text().splitlines()
    for name, kind in records.EVENTS.items():
        wanted = {name, *kind._fields} - {"time", "path" * (name == "artifact")}
        listed = any(all(f"`{word}`" in line for word in wanted) for line in lines)
        assert listed or name == "rewind", name


def test_a_journal_can_be_read_at_every_line_of_its_close():
    writer = Writer(Path("run/journal/r0-a0.journal").absolute())
    writer.append(frame := event_frame(records.Problem(0.0, "first")))
    read = set()

    def as_another_thread(*_):
        read.add(writer.read(0, len(frame)))
        return as_another_thread

    before = sys.gettrace()
    sys.settrace(as_another_thread)
    try:
        writer.close(records.End(0.0, "finished"))
    finally:
        sys.settrace(before)
    assert read == {frame}
