import json
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from tests.probes import Probe, python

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
    assert (events[0]["name"], events[0]["format"]) == ("plain", 2)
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
    identity.write_text(json.dumps({**json.loads(identity.read_text()), "format": 3}))
    with pytest.raises(bt.TelemetryError, match=r"format version 3.*upgrade"):
        bt.load("run")
