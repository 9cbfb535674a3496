"""Random lives of a run: whatever can take points back ends with the curves of `bt.load`.

tests/read/test_model.py holds `bt.load` itself to a model of the rule.
"""

import itertools
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._delivery import lenders, restating
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._destinations.tensorboard import writer
from burn_telemetry._destinations.wandb.summary import WandbSummary
from burn_telemetry.records import CurveSummary, Definition, Retract, Rewind, Scalars
from tests.delivery.ranks import as_rank
from tests.readers import jsonl, memory, rerun, tensorboard


@dataclass(kw_only=True)
class RewindsOnly(bt.Destination):
    """Knows no `Retract`, like the destination that the manual builds."""

    def open(self, run):
        self.points = run.state.setdefault("points", [])

    def write(self, records):
        for record in records:
            if isinstance(record, Rewind):
                self.points[:] = [point for point in self.points if point[1] < record.step]
            elif isinstance(record, Scalars):
                pairs = zip(record.names, record.values, strict=True)
                self.points += [[name, record.step, value] for name, value in pairs]

    def curves(self):
        curves = {}
        for name, step, value in self.points:
            curves.setdefault(name, []).append((step, value))
        return curves


@dataclass(kw_only=True)
class SummaryOnly(bt.Destination):
    """W&B's summary, given what `bt.Wandb` is given, without the seconds that its SDK takes."""

    also_takes, follows_rewinds = bt.Wandb.also_takes, bt.Wandb.follows_rewinds

    def open(self, run):
        self.summary, run.replay = WandbSummary(), True

    def write(self, records):
        for record in records:
            if isinstance(record, Scalars):
                self.summary.add([(0, record, None)])
            elif isinstance(record, Retract | CurveSummary):
                self.summary.restate(record)

    def values(self):
        news = self.summary.news({name: Definition(0.0, name, goal="max") for name in "abc"})
        return {name: news[name] for name in "abc" if news.get(name) is not None}


_names = st.lists(st.sampled_from("abc"), min_size=1, unique=True)
_step, _rank = st.integers(0, 12), st.integers(0, 2)
_log = st.tuples(st.just("log"), _rank, _names, _step, st.integers(1, 6) | st.just(1))
_ending = st.tuples(st.sampled_from(["flush", "flush", "preempted", "preempted", "finished"]))
_rewind = st.tuples(st.just("rewind"), _rank, st.none() | _names, _step)
_attach = st.tuples(st.just("attach"), _names, _step)
_action = st.one_of(_log, _log.map(tuple), _ending, _rewind, _attach)
LIVES = st.lists(_action, min_size=4, max_size=16)


def in_order(points):
    return {name: sorted(found) for name, found in points.items() if found}


def live(folder, actions, size, make):
    """Returns the destinations of rank 0's last attempt."""
    launches, values = itertools.count(), (float(n * 7919 % 1009) for n in itertools.count(1))

    def begin():
        launch = next(launches)
        return [as_rank(r, size, [] if r else make(), folder, launch) for r in range(size)]

    runs = begin()
    for action, *what in [*actions, ("last",)]:
        if action == "log":
            rank, names, first, count = what
            for step in range(first, first + count):
                runs[rank % size].log({name: next(values) for name in names}, step)
        elif action == "attach":
            with bt.attach(folder) as judge:
                judge.log({name: next(values) for name in what[0]}, what[1])
        elif action == "rewind":
            runs[what[0] % size].rewind(what[2], what[1])
        elif action == "flush":
            assert runs[0].flush(120)
        else:
            for run in reversed(runs):
                run.close("finished" if action == "last" else action)
            runs = runs if action == "last" else begin()
    return runs[0].destinations


def agrees(actions, size=1, few_rows=0, with_rerun=False):
    def make():
        files = {"jsonl": bt.Jsonl(), "tensorboard": bt.TensorBoard()}
        files |= {"rerun": bt.Rerun()} if with_rerun else {}
        return files | {"plain": RewindsOnly(), "summary": SummaryOnly(), "memory": bt.Memory()}

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.object(restating, "_FEW_ROWS", few_rows),
        mock.patch.object(writer, "_MARK_EVERY", 1),
        mock.patch.multiple(lenders, _WAIT=0.0, _WAIT_FOR_THE_SILENT=0.0),
    ):
        held = live(folder := Path(scratch, "run"), actions, size, make)
        late = {"late": bt.Jsonl(path=folder / "late.jsonl")}
        Sync(late, patience=120).catch_up(folder)
        history = bt.load(folder)
        wanted = in_order(memory.read(history).points)
        assert in_order(jsonl.read(folder).points) == wanted
        assert in_order(jsonl.read(folder, "late.jsonl").points) == wanted
        assert in_order(tensorboard.read(folder).points) == wanted
        assert in_order(held["plain"].curves()) == wanted
        if with_rerun:
            assert in_order(rerun.read(folder).points) == wanted
        best = {name: max(value for _, value in points) for name, points in wanted.items()}
        summary = {name: {"max": best[name], "last": history.last[name]} for name in wanted}
        assert held["summary"].values() == summary
        if not any(action == "attach" for action, *_ in actions):
            assert in_order(memory.read(held["memory"].history).points) == wanted


@pytest.mark.slow
@settings(max_examples=25)
@given(LIVES, st.sampled_from([0, 1000]))
def test_any_life_of_a_run(actions, few_rows):
    agrees(actions, few_rows=few_rows)


@pytest.mark.slow
@settings(max_examples=12)
@given(LIVES, st.sampled_from([0, 1000]))
def test_any_life_of_three_ranks(actions, few_rows):
    agrees(actions, size=3, few_rows=few_rows)


@pytest.mark.slow
@settings(max_examples=5)
@given(LIVES)
def test_any_life_in_rerun(actions):
    agrees(actions, with_rerun=True)


@pytest.mark.matrix
@pytest.mark.timeout(1800)
@settings(max_examples=300)
@given(LIVES, st.sampled_from([1, 3]), st.sampled_from([0, 1000]))
def test_many_more_lives(actions, size, few_rows):
    agrees(actions, size, few_rows, with_rerun=True)
