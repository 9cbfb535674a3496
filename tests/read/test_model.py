"""Random lives of a run, against a model of the rule that is written from docs/restarts.md."""

import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._read import step_index, step_windows
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.state import read_state
from burn_telemetry._read.summary import Follower, summary_of
from burn_telemetry._read.tally import sources_of
from burn_telemetry.records import Rewind, Scalars
from tests.read.making import curve, kill
from tests.read.model import Model

NAMES = ("loss", "val/loss", "val/acc")


class Follows(bt.Destination):
    """Drops what it holds from a rewind's step on, as the released interface asks."""

    points = ()

    def open(self, run):
        Follows.points = []

    def write(self, records):
        for record in records:
            if isinstance(record, Rewind):
                Follows.points = [point for point in self.points if point[1] < record.step]
            elif isinstance(record, Scalars):
                pairs = zip(record.names, record.values, strict=True)
                Follows.points += [(name, record.step, value) for name, value in pairs]


steps, names = st.integers(0, 9), st.sets(st.sampled_from(NAMES), min_size=1).map(sorted)
stretches = st.builds(lambda first, count: range(first, first + count), steps, st.integers(1, 6))
logging = st.tuples(st.just("log"), names, stretches | st.lists(steps, max_size=3))
actions = st.one_of(
    logging,
    logging.map(tuple),
    st.tuples(st.just("train"), stretches, st.sets(st.integers(0, 14), max_size=5)),
    st.tuples(st.just("train"), st.integers(0, 9).map(lambda n: range(n, 12)), st.sets(steps)),
    st.tuples(st.just("end"), st.sampled_from(["killed", "killed", "failed", "finished"])),
    st.tuples(st.just("end"), st.just("finished")),
    st.tuples(st.just("rewind"), steps, st.sampled_from([None, "val/*", "loss"])),
    st.tuples(st.just("attach"), names, st.lists(steps, max_size=3)),
    st.tuples(st.just("jump"), st.sampled_from([-3600.0, -60.0, 60.0])),
)


class Life:
    """Does each action to a real run and to the model."""

    def __init__(self, folder):
        self.folder, self.model, self.run, self.shift = folder, Model(), None, 0.0
        self.values = (float(number * 7919 % 1009) for number in range(1, 1009))

    def opened(self):
        if self.run is None:
            self.run = bt.Run(dir=self.folder, resume="always")
            self.model.start()
        return self.run

    def log(self, names, steps):
        run = self.opened()
        for step in steps:
            run.log(data := {name: next(self.values) for name in names}, step)
            self.model.log(data, step)

    def train(self, steps, scored):
        for step in steps:
            self.log(["loss"], [step])
            self.log(["val/acc"], [step] * (step in scored))

    def rewind(self, step, glob):
        self.opened().rewind(step, glob and [glob])
        self.model.rewind(step, glob)

    def attach(self, names, steps):
        with bt.attach(self.folder) as job:
            for step, name in ((s, n) for s in steps for n in names):
                job.log(data := {name: next(self.values)}, step)
                self.model.attach(data, step)
        self.model.jobs += 1

    def jump(self, seconds):
        """Only the times can tell an open run's point from one that is attached meanwhile."""
        self.shift += abs(seconds) if self.run else seconds

    def end(self, status):
        kill(self.opened()) if status == "killed" else self.opened().close(status)
        self.model.end(status)
        self.run = None


class Readers:
    """Those that follow a run as it grows, and must always agree with those that start afresh."""

    def __init__(self, folder):
        self.folder = read_state(folder).folder
        self.follower, self.sources, self.held = Follower(self.folder), {}, {}
        self.curves = Curves(self.folder, 0, self.sources, {})

    def check(self, model):
        history, state = bt.load(self.folder.path), read_state(self.folder.path)
        expected = {name: points for name in NAMES if (points := model.curve(name))}
        assert history.problems == []
        assert {name: sorted(curve(history, name)) for name in history.names} == expected
        for name in filter(model.everything, NAMES):
            assert curve(history, name, all=True) == model.everything(name)
        statuses = [attempt.status for attempt in history.attempts]
        assert statuses[: len(model.statuses)] == model.statuses
        whole = summary_of(*read_columns(state.folder, state.segments))
        for reader in (self.follower, Follower(state.folder)):
            summary = reader.summary(state.segments)
            assert (summary.metrics, summary.steps) == (whole.metrics, whole.steps)
        assert {name: stats.last for name, stats in whole.metrics.items()} == history.last
        self.check_changes(state, model, expected)
        assert self.curves.stats() == whole.metrics

    def check_changes(self, state, model, expected):
        """Each point that has left lies in a change, and each change has such a point."""
        self.sources |= sources_of(state.segments + state.folder.attached())
        changes = self.curves.advance({a: source.size() for a, source in self.sources.items()})
        streamed = {}
        for row in self.curves.records():
            for name, value in zip(row.names, row.values, strict=True):
                streamed.setdefault(name, []).append((row.step, value))
        assert {name: sorted(points) for name, points in streamed.items()} == expected
        for name in NAMES:
            before, seen = self.held.get(name, ([], []))
            self.held[name] = now, logged = expected.get(name, []), model.everything(name)
            left = {step for step, _ in {*before, *set(logged) - set(seen)} - set(now)}
            named = [change for change in changes if name in change.names]
            assert all(any(c.low <= step <= c.high for c in named) for step in left)
            assert all(any(c.low <= step <= c.high for step in left) for c in named)


def live(folder, plan):
    life, readers, real_time = Life(folder), None, time.time

    def clock():
        return real_time() + life.shift

    with (
        mock.patch("time.time", clock),
        mock.patch("burn_telemetry._run.recorder._now", clock),
        mock.patch.multiple(step_index, _WINDOW_POINTS=30, _SPAN_BYTES=200),
        mock.patch.multiple(step_windows, _POINTS_OF_A_NAME=1, _CELLS_AT_ONCE=4),
    ):
        for action, *what in [("log", [], []), *plan, ("end", "finished")]:
            getattr(life, action)(*what)
            readers = readers or Readers(folder)
            readers.check(life.model)
    return life.model


def agrees(plan):
    with tempfile.TemporaryDirectory() as root:
        model = live(folder := Path(root, "run"), plan)
        Sync({"follows": Follows()}).catch_up(folder)
    for name in NAMES:
        held = [point[1:] for point in Follows.points if point[0] == name]
        assert sorted(held) == model.curve(name)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(actions, min_size=4, max_size=14))
def test_every_reader_agrees_with_the_model(plan):
    agrees(plan)


@pytest.mark.matrix
@settings(max_examples=300)
@given(st.lists(actions, min_size=4, max_size=25))
def test_many_more_lives(plan):
    agrees(plan)
