import json
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._journal.frames import (
    EVENT,
    HEAD,
    LOOSE_ROW,
    MAGIC,
    ROW,
    SHAPE,
    json_frame,
    seal,
)
from tests.probes import Probe
from tests.read.making import attempt, curve, flip, journal
from tests.read.test_golden import GOLDEN

STEPS = 60


class Sample:
    """A stored run whose journal can be replaced. `rows` is where each step's row is."""

    def __init__(self, path):
        with bt.Run(dir=path) as run:
            run.define("loss", goal="min")
            for step in range(STEPS):
                run.log({"loss": step / 4, "seen": step, **({} if step % 20 else {"note": "hi"})})
        self.path = path
        self.file = path / "journal/r0-a0.journal"
        self.data = self.file.read_bytes()
        self.rows, at = [], 0
        while at < len(self.data):
            _, size, kind = HEAD.unpack_from(self.data, at)
            if kind == ROW:
                self.rows.append((at, at + size))
            at += size

    def read(self, data):
        """The history, and its steps. A destination must be given the very same points."""
        self.file.write_bytes(data)
        history = bt.load(self.path)
        points = [(p.step, p.value) for p in history.series("loss")] if history.names else []
        assert all(value == step / 4 for step, value in points)
        shutil.rmtree(self.path / "journal/cursors", ignore_errors=True)
        Tap.last = None
        outcomes = Sync({"tap": Tap()}).catch_up(self.path).outcomes
        assert [outcome.problem for outcome in outcomes] == [None]
        assert Tap.last.points("loss") == points
        return history, [step for step, _ in points]


class Tap(Probe):
    def open(self, run):
        Tap.last = self


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return Sample(tmp_path_factory.mktemp("damage"))


@given(st.data())
def test_a_torn_tail_is_skipped_without_complaint(sample, data):
    cut = data.draw(st.integers(sample.rows[0][0], len(sample.data) - 1))
    history, steps = sample.read(sample.data[:cut])
    assert steps == [step for step, (_, end) in enumerate(sample.rows) if end <= cut]
    assert history.status == "killed"
    assert history.problems == []


@settings(max_examples=100)
@given(st.data(), st.binary(min_size=1, max_size=90) | st.just(MAGIC * 8) | st.just(bytes(200)))
def test_damage_is_reported_and_hides_nothing_else(sample, data, junk):
    start = data.draw(st.integers(sample.rows[0][0] - 400, sample.rows[-1][0] - 200))
    end = start + len(junk)
    damaged = sample.data[:start] + junk + sample.data[end:]
    history, steps = sample.read(damaged)
    intact = [s for s, (a, b) in enumerate(sample.rows) if damaged[a:b] == sample.data[a:b]]
    assert steps == intact
    assert history.status == "finished"
    assert bool(history.problems) == (damaged != sample.data)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
nonsense = st.recursive(leaves, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
MOMENT = {"step": 1, "epoch": 0, "time": 1.0, "level": 3, "counters": {}}
TEMPLATES = [
    (EVENT, {"type": "media", **MOMENT, "name": "m", "value": {"kind": "text", "text": "x"}}),
    (EVENT, {"type": "params", "time": 1.0, "values": {}}),
    (EVENT, {"type": "artifact", "time": 1.0, "step": 0, "name": "a"}),
    (EVENT, {"type": "alias", "time": 1.0, "name": "a", "existing": "b"}),
    (EVENT, {"type": "epoch", "time": 1.0, "step": 1, "epoch": 0}),
    (EVENT, {"type": "plan", "time": 1.0, "steps": 1, "epochs": None}),
    (SHAPE, {"id": 900, "names": ["z"], "counters": [], "types": "d", "level": 3}),
]


@settings(max_examples=100)
@given(st.sampled_from(TEMPLATES), st.data(), nonsense)
def test_nonsense_under_a_valid_checksum_harms_no_other_record(sample, template, data, value):
    kind, fields = template
    frame = json_frame(kind, {**fields, data.draw(st.sampled_from(sorted(fields))): value})
    at = sample.rows[30][0]
    history, steps = sample.read(sample.data[:at] + frame + sample.data[at:])
    assert steps == list(range(STEPS))
    assert history.last["seen"] == STEPS - 1


@given(st.integers(0, 5), st.binary(max_size=40))
def test_random_frames_harm_no_other_record(sample, kind, payload):
    frame = seal(struct.pack("<2sIB", MAGIC, len(payload) + 11, kind) + payload)
    at = sample.rows[30][0]
    assert sample.read(sample.data[:at] + frame + sample.data[at:])[1] == list(range(STEPS))


def test_the_run_opens_without_its_identity_file(tmp_path):
    with bt.Run(dir="run", name="kept") as run:
        run.log({"loss": 1.0})
    (tmp_path / "run/journal/run.json").write_text("{")
    history = bt.load("run")
    assert (history.name, history.last) == ("kept", {"loss": 1.0})
    assert "run.json" in history.problems[0]


def test_a_media_file_is_never_unpickled(tmp_path):
    shutil.copytree(GOLDEN / "v1", "run", symlinks=True)
    (stored,) = (tmp_path / "run/journal/media").glob("*.npy")
    np.save(stored, np.array([json.JSONDecoder], object), allow_pickle=True)
    last = bt.load("run").last
    assert (last["tensor"], last["text"]) == (None, "héllo")


def varying(step):
    """After the first few kinds of row, these have no shape."""
    return {f"m{index}": step * (index % 2 or 0.5) for index in range(8) if step >> index & 1}


@pytest.mark.parametrize("row", [lambda step: {"loss": step / 2}, varying])
def test_any_one_frame_of_a_killed_run_costs_only_its_own_points(row):
    attempt("killed", (row, range(1, 41)))
    data, at, step = journal().read_bytes(), 0, 0
    while at < len(data):
        _, size, kind = HEAD.unpack_from(data, at)
        step += kind in (ROW, LOOSE_ROW)
        lost = step if kind in (ROW, LOOSE_ROW) else None
        flip(journal(), at + size // 2)
        history = bt.load("run")
        got = {(name, *point) for name in history.names for point in curve(history, name)}
        assert got == {(n, s, v) for s in range(1, 41) if s != lost for n, v in row(s).items()}
        assert history.problems
        journal().write_bytes(data)
        at += size
    assert step == 40


def test_numbers_that_look_like_a_frame_are_numbers():
    fake = struct.unpack("<q", struct.pack("<2sIBx", MAGIC, 43, ROW))[0]
    attempt("finished", ({"x": fake}, range(50)))
    history = bt.load("run")
    assert (curve(history, "x"), history.problems) == ([(step, fake) for step in range(50)], [])
