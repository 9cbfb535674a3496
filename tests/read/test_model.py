"""Random lives of a run, against a model of the rule that is written from docs/history.md."""

import tempfile
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.state import read_state
from burn_telemetry._read.summary import Follower, summary_of
from burn_telemetry.records import Rewind, Scalars
from tests.read.making import curve, kill

NAMES = ("loss", "val/loss", "val/acc")


@dataclass
class Logged:
    name: str
    step: int
    value: float
    attempt: int = -1
    job: int = -1
    gone: bool = False


class Model:
    def __init__(self):
        self.own, self.attached, self.statuses, self.jobs = [], [], [], 0

    def log(self, name, step, value):
        attempt = len(self.statuses)
        for old in self.own:
            old.gone |= (old.name, old.step) == (name, step) and old.attempt < attempt
        self.own.append(Logged(name, step, value, attempt))

    def rewind(self, step, glob):
        for old in self.own + self.attached:
            old.gone |= old.step >= step and fnmatchcase(old.name, glob or "*")

    def end(self, status):
        attempt = len(self.statuses)
        if status == "finished" and attempt and self.statuses[-1] != "finished":
            for name in NAMES:
                steps = {p.step for p in self.own if (p.name, p.attempt) == (name, attempt)}
                for old in self.own if len(steps) > 1 else ():
                    old.gone |= old.name == name and old.step > max(steps)
        self.statuses.append(status)

    def curve(self, name):
        own = [p for p in self.own if p.name == name and not p.gone]
        scores = [p for p in self.attached if p.name == name and not p.gone]
        for p in scores:
            if not any(q.step == p.step and (q.job < 0 or q.job > p.job) for q in own + scores):
                own.append(p)
        return sorted((p.step, p.value) for p in own)

    def everything(self, name):
        return [(p.step, p.value) for p in self.own + self.attached if p.name == name]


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
    st.tuples(st.just("end"), st.sampled_from(["killed", "killed", "failed", "finished"])),
    st.tuples(st.just("end"), st.just("finished")),
    st.tuples(st.just("rewind"), steps, st.sampled_from([None, "val/*", "loss"])),
    st.tuples(st.just("attach"), names, st.lists(steps, max_size=3)),
    st.tuples(st.just("jump"), st.sampled_from([-3600.0, -60.0, 60.0])),
)


def live(folder, plan):
    model, run, shift, follower, real_time = Model(), None, [0.0], None, time.time
    values = (float(number * 7919 % 1009) for number in range(1, 1009))

    def clock():
        return real_time() + shift[0]

    with mock.patch("time.time", clock), mock.patch("burn_telemetry._run.recorder._now", clock):
        for action, *what in [("log", [], []), *plan, ("end", "finished")]:
            if action == "jump":
                shift[0] += what[0]
            elif action == "attach":
                with bt.attach(folder) as job:
                    for step, name in ((s, n) for s in what[1] for n in what[0]):
                        job.log({name: (value := next(values))}, step)
                        model.attached.append(Logged(name, step, value, job=model.jobs))
                model.jobs += 1
            else:
                run = run or bt.Run(dir=folder, resume="always")
            if action == "log":
                for step in what[1]:
                    run.log(data := {name: next(values) for name in what[0]}, step)
                    for name, value in data.items():
                        model.log(name, step, value)
            elif action == "rewind":
                run.rewind(what[0], what[1] and [what[1]])
                model.rewind(*what)
            elif action == "end":
                kill(run) if what[0] == "killed" else run.close(what[0])
                model.end(what[0])
                run = None
            follower = follower or Follower(read_state(folder).folder)
            check(folder, model, follower)
    return model


def check(folder, model, follower):
    history, state = bt.load(folder), read_state(folder)
    assert history.problems == []
    assert history.names == sorted(name for name in NAMES if model.curve(name))
    for name in NAMES:
        if model.curve(name):
            assert sorted(curve(history, name)) == model.curve(name)
        if model.everything(name):
            assert curve(history, name, all=True) == model.everything(name)
    assert [attempt.status for attempt in history.attempts][: len(model.statuses)] == model.statuses
    whole = summary_of(*read_columns(state.folder, state.segments))
    for reader in (follower, Follower(state.folder)):
        summary = reader.summary(state.segments)
        assert (summary.metrics, summary.steps) == (whole.metrics, whole.steps)
    assert {name: stats.last for name, stats in whole.metrics.items()} == history.last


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
