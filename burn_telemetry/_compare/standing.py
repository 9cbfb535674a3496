"""One run by one criterion: its score, why it may not be ranked, and what casts doubt on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burn_telemetry._compare.criterion import Criterion
from burn_telemetry._compare.entry import Entry
from burn_telemetry._model.values import Number
from burn_telemetry._read.facts import concerns_an_artifact
from burn_telemetry._read.stats import decides_divergence


class Score(NamedTuple):
    """A run's numbers for one metric. `value` is the one of them that counts, if it is finite."""

    value: Number | None = None
    best: Number | None = None
    best_step: int | None = None
    last: Number | None = None


@dataclass(eq=False)
class Standing:
    entry: Entry
    #: Its value for each key in which the runs differ.
    values: dict[str, Any]
    #: One for each criterion.
    scores: list[Score]
    #: What it is ranked by, and None if it is not ranked. A job's children share theirs.
    value: Number | None = None
    rank: int | None = None
    #: Why it is not ranked.
    cause: str | None = None
    #: Reasons to doubt its value.
    flags: list[str] = field(default_factory=list)
    #: Whether it ran to its end with usable numbers, whichever metrics it logged.
    sound: bool = False

    @property
    def score(self) -> Score:
        return self.scores[0] if self.scores else Score()

    @property
    def best(self) -> Number | None:
        return self.score.best

    @property
    def best_step(self) -> int | None:
        return self.score.best_step

    @property
    def last(self) -> Number | None:
        return self.score.last

    def facts(self) -> dict[str, Any]:
        own = ("rank", "value", "best", "best_step", "last", "cause", "flags")
        return self.entry.facts(self.values) | {name: getattr(self, name) for name in own}


def assess(entry: Entry, values: dict[str, Any], criteria: Sequence[Criterion]) -> Standing:
    """The run by itself. Its `value` is left for its job to settle."""
    standing = Standing(entry, values, [score_of(entry, each) for each in criteria])
    standing.sound = entry.ran_to_its_end and not entry.diverged
    standing.cause = None if standing.sound else entry.cause
    if criteria and standing.sound:
        standing.cause = _unusable(entry, standing.score, criteria[0])
        standing.sound = standing.cause is None or standing.last is None
    if entry.excluded:
        standing.cause = "excluded" + (f": {entry.note}" if entry.note else " with `edit`")
    if entry.completed and entry.status in ("preempted", "interrupted"):
        standing.flags.append(f"it was {entry.status}, and is marked as completed")
    if entry.diverged:
        standing.flags.append("{} diverged at step {}".format(*entry.diverged))
    elif criteria:
        standing.flags += _non_finite_flags(entry, criteria[0])
    if criteria and _is_redone(entry, criteria[0]):
        standing.flags.append(
            f"its best is an earlier attempt's point at step {standing.best_step}, "
            "among the steps that a restart redid"
        )
    if entry.id:
        doubts = [problem for problem in entry.problems if not concerns_an_artifact(problem)]
        standing.flags += [f"damaged: {problem}" for problem in doubts[:3]]
        standing.flags += entry.all_problems[len(entry.problems) :]
    return standing


def score_of(entry: Entry, criterion: Criterion) -> Score:
    best: Number | None
    if criterion.returned is not None:
        if criterion.returned >= len(entry.result):
            return Score()
        last = entry.result[criterion.returned]
        best, step = last if math.isfinite(last) else None, None
    elif stats := entry.summary.metrics.get(criterion.metric):
        extremes = {"min": (stats.min, stats.min_step), "max": (stats.max, stats.max_step)}
        last, (best, step) = stats.last, extremes.get(criterion.goal, (None, None))
    else:
        return Score()
    value = last if criterion.by == "last" else best
    return Score(value if value is not None and math.isfinite(value) else None, best, step, last)


def _unusable(entry: Entry, score: Score, criterion: Criterion) -> str | None:
    if criterion.returned is not None:
        returned = "no number" if score.last is None else score.last
        return None if score.value is not None else f"its job returned {returned}"
    if score.last is None:
        return f"it did not log {criterion.metric}"
    if score.best is None:
        return f"{criterion.metric} was never finite"
    since = entry.summary.metrics[criterion.metric].non_finite_since
    return (
        None if since is None else f"diverged: {criterion.metric} is not finite from step {since}"
    )


def _non_finite_flags(entry: Entry, criterion: Criterion) -> list[str]:
    """For a run that has not diverged, yet logged a loss or a score that is not finite."""
    summary, flags = entry.summary, []
    for name, stats in summary.metrics.items():
        if stats.first_non_finite is None:
            continue
        if name == criterion.metric and stats.non_finite_since is not None:
            flags.append(f"{name} diverged at step {stats.non_finite_since}")
        elif decides_divergence(name, summary.definitions.get(name), criterion.metric):
            flags.append(f"{name} was not finite at step {stats.first_non_finite}")
    return flags[:3]


def _is_redone(entry: Entry, criterion: Criterion) -> bool:
    stats = entry.summary.metrics.get(criterion.metric) if criterion.returned is None else None
    if stats is None or criterion.by != "best":
        return False
    return stats.min_redone if criterion.goal == "min" else stats.max_redone
