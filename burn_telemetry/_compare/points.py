"""A run's curves against one clock, for the questions that its summary cannot answer."""

from __future__ import annotations

import contextlib
import difflib
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import numbers_only
from burn_telemetry._read.journals import ColumnsFollower
from burn_telemetry._read.state import RunState
from burn_telemetry._read.summary import Summary

#: The clocks of every run. Its counters are further ones.
CLOCKS = ("step", "epoch", "elapsed")
_SYNONYMS = {"time": "elapsed", "second": "elapsed", "duration": "elapsed", "runtime": "elapsed"}


class Curve(NamedTuple):
    """The numbers of one metric. `x` is NaN for a point from before its counter began."""

    step: Array
    x: Array
    value: Array


class Reading(NamedTuple):
    """Some curves of a run, and how far it has got by their clock."""

    curves: dict[str, Curve]
    #: NaN if the run does not have that clock.
    reach: float = math.nan
    #: Where on that clock it diverged.
    diverged_at: float | None = None


def known_clock(typed: str, counters: Collection[str]) -> str:
    """The clock that a user means, who may write `Tokens` for `token` or `time` for `elapsed`."""
    clocks = [*CLOCKS, *sorted(set(counters) - set(CLOCKS))]
    name = typed.strip().removeprefix("counters/")
    if name in clocks:
        return name
    word = _singular(name)
    alike = [clock for clock in clocks if _singular(clock) == word]
    if len(alike) == 1 or (not alike and word in _SYNONYMS):
        return alike[0] if alike else _SYNONYMS[word]
    near = difflib.get_close_matches(name, clocks, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"the clocks are: {', '.join(clocks[:20])}"
    raise TelemetryError(f"no run has the clock {typed!r}; {hint}")


def _singular(word: str) -> str:
    return word.lower().removesuffix("s")


def highest_step(summary: Summary) -> float:
    """The trainer's, as points such as those of validation batches may be on another clock."""
    every = summary.metrics.values()
    trainers = [stats.trainer_step for stats in every if stats.trainer_step is not None]
    highest = max(trainers or [stats.last_step for stats in every], default=math.nan)
    return min(highest, summary.retrained_to)


def extent_of(state: RunState) -> tuple[object, ...]:
    """What changes whenever something is added to the run."""
    sizes = {}
    for segment in (*state.segments, *state.folder.attached()):
        with contextlib.suppress(FileNotFoundError):  # it was just deleted, which is a change too
            sizes[segment.path.name] = segment.path.stat().st_size
    return state.status, state.live, len(state.notes), sizes


class PointReader:
    """Reads one run, and gives the same answer again for as long as the run has not changed.

    If it `follows` a live run, it holds all its points, and then reads only what is new.
    """

    def __init__(self, follows: bool = False) -> None:
        #: Damage that only a whole read shows.
        self.problems: list[str] = []
        self.follows = follows
        self._follower: ColumnsFollower | None = None
        self._answer: tuple[object, Reading] | None = None

    def read(self, state: RunState, summary: Summary, names: Sequence[str], clock: str) -> Reading:
        question = (extent_of(state), highest_step(summary), list(names), clock)
        if self._answer is None or self._answer[0] != question:
            follower = self._follower or ColumnsFollower(state.folder)
            columns, self.problems = follower.read(state.segments)
            self._follower = follower if self.follows and state.live else None
            self._answer = question, _reading(columns, summary, names, clock)
        return self._answer[1]


def _reading(columns: Columns, summary: Summary, names: Sequence[str], clock: str) -> Reading:
    curves = {name: _curve(columns, name, clock) for name in names if name in summary.metrics}

    def position(step: float) -> float:
        if clock == "step" or math.isnan(step):
            return step
        # Under pipeline parallelism, only the rank that has the loss may be counting.
        for own in (columns, *columns.borrowed.values()):
            if not math.isnan(found := own.clocks.at_steps(clock, np.array([step])).item()):
                break
        return float(found)

    last = highest_step(summary)
    reach = columns.clocks.running_time() if clock == "elapsed" else position(last)
    return Reading(curves, reach, summary.diverged and position(summary.diverged.step))


def _curve(columns: Columns, name: str, clock: str) -> Curve:
    series = numbers_only(columns.unresolved(name))
    if clock in CLOCKS:
        return Curve(series.step, getattr(series, clock), series.value)
    x = series.counters.get(clock)
    if x is None:  # the metric is of another rank than the counter, or the run has no such counter
        x = columns.clocks.at_steps(clock, series.step)
    return Curve(series.step, x.astype(float) if x.dtype == object else x, series.value)
