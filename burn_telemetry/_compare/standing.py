"""One run by one criterion: its score, why it may not be ranked, and what casts doubt on it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._compare.budget import Budget, reach_of
from burn_telemetry._compare.criterion import CHOSEN, Criterion, logged_names
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.keys import text_of
from burn_telemetry._compare.points import Curve
from burn_telemetry._compare.wording import listed
from burn_telemetry._model.notices import damage_in
from burn_telemetry._model.values import Number
from burn_telemetry._read.facts import concerns_an_artifact
from burn_telemetry._read.stats import decides_divergence


class Score(NamedTuple):
    """A run's numbers for one metric. `value` is the one of them that counts, if it is finite."""

    value: Number | None = None
    best: Number | None = None
    best_step: int | None = None
    last: Number | None = None
    #: The step of `value`.
    step: int | None = None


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
    #: Whether it reached its end, or the budget, with usable numbers, whichever metrics it logged.
    sound: bool = False
    #: Whether it is not ranked because it has not got as far as the budget.
    is_short: bool = False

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

    @property
    def has_diverged(self) -> bool:
        """Whether it has no score because its training or its result turned non-finite."""
        is_lost = self.last is not None and not math.isfinite(self.last)
        return not (self.sound or self.entry.excluded) and bool(self.entry.diverged or is_lost)

    def facts(self) -> dict[str, Any]:
        own = ("rank", "value", "best", "best_step", "last", "cause", "flags")
        return self.entry.facts(self.values) | {name: getattr(self, name) for name in own}


def assess(
    entry: Entry, values: dict[str, Any], criteria: Sequence[Criterion], budget: Budget | None
) -> Standing:
    """The run by itself. Its `value` is left for its job to settle."""
    scorer = _Scorer(entry, logged_names(criteria), budget)
    standing = Standing(entry, values, scorer.scores(criteria))
    if budget is None:
        standing.sound = entry.ran_to_its_end and not entry.diverged
        standing.cause = None if standing.sound else entry.cause
    else:
        _hold_against(budget, standing, scorer.names)
    if criteria and standing.sound:
        standing.cause = _unusable(entry, standing.score, criteria[0], budget)
        standing.sound = standing.cause is None or standing.last is None
    if entry.excluded:
        standing.cause = "excluded" + (f": {entry.note}" if entry.note else " with `edit`")
    if entry.completed and entry.status in ("preempted", "interrupted") and budget is None:
        standing.flags.append(f"it was {entry.status}, and is marked as completed")
    if entry.job_trouble and entry.ran_to_its_end and not entry.child:
        standing.flags.append(entry.job_trouble)
    if earlier := {k: v for k, v in entry.changed.items() if entry.config.get(k) != v}:
        began = listed([f"{key}={text_of(value)}" for key, value in earlier.items()], 5)
        standing.flags.append(f"it began with {began}, which a restart changed")
    if entry.diverged:
        standing.flags.append("{} diverged at step {}".format(*entry.diverged))
    elif criteria:
        standing.flags += _non_finite_flags(entry, criteria[0])
    if entry.id:
        doubts = [each for each in damage_in(entry.problems) if not concerns_an_artifact(each)]
        standing.flags += [f"damaged: {problem}" for problem in doubts[:3]]
        standing.flags += entry.all_problems[len(entry.problems) :]
    return standing


def _hold_against(budget: Budget, standing: Standing, names: Sequence[str]) -> None:
    """Settles whether the run got as far as `budget` in good health, whatever came later."""
    entry = standing.entry
    if entry.id is None:
        standing.cause = entry.cause
        return
    if entry.diverged:
        at = entry.diverged[1]
        at = at if budget.clock == "step" else entry.read(names, budget.clock).diverged_at
        if at is None or not at > budget.limit:
            standing.cause = entry.cause
            return
    # A run without the metric may be the parent of those that have it, and must not hold them back.
    is_bystander = names[0] not in entry.values and not entry.child
    reach = reach_of(entry, names, budget.clock)
    standing.sound = reach >= budget.limit or (is_bystander and math.isnan(reach))
    if not standing.sound:
        standing.is_short = True
        got = f"it has logged nothing by {budget.clock}"
        got = got if math.isnan(reach) else f"it has got to {budget.describe(reach)}"
        ended = None if entry.status == "running" else entry.cause
        standing.cause = "; ".join(filter(None, (got, ended)))


class _Scorer:
    """Takes scores from the run's summary where that has them, and else from its curves."""

    def __init__(self, entry: Entry, names: Sequence[str], budget: Budget | None) -> None:
        self._entry = entry
        self._budget = budget
        self.names = names

    def scores(self, criteria: Sequence[Criterion]) -> list[Score]:
        scores: list[Score] = []
        for criterion in criteria:
            if criterion.returned is not None:
                scores.append(self._returned(criterion.returned))
            elif criterion.metric not in self._entry.values:
                scores.append(Score())
            elif criterion.by == CHOSEN:
                value, step = self._beside(criterion.metric, criteria[0].metric, scores[0].step)
                scores.append(Score(_finite(value), step=step))
            else:
                scores.append(self._logged(criterion))
        return scores

    def _returned(self, index: int) -> Score:
        if index >= len(self._entry.result):
            return Score()
        result = self._entry.result[index]
        return Score(_finite(result), _finite(result), None, result)

    def _logged(self, criterion: Criterion) -> Score:
        best: Number | None = None
        best_step = None
        if self._is_all_within(criterion.metric):
            stats = self._entry.summary.metrics[criterion.metric]
            extremes = {"min": (stats.min, stats.min_step), "max": (stats.max, stats.max_step)}
            best, best_step = extremes.get(criterion.goal, (None, None))
            last, last_step = stats.last, stats.last_step
        else:
            step, _, value = self._curve(criterion.metric)
            if not len(step):
                return Score()
            last, last_step = value.item(-1), step.item(-1)
            finite = np.isfinite(value)
            if not finite.all():
                step, value = step[finite], value[finite]
            if len(value) and criterion.goal:
                place = value.argmin() if criterion.goal == "min" else value.argmax()
                best, best_step = value.item(place), step.item(place)
        if criterion.by == "last":
            return Score(_finite(last), best, best_step, last, last_step)
        return Score(best, best, best_step, last, best_step)

    def _beside(self, name: str, first: str, step: int | None) -> tuple[Number | None, int | None]:
        """The value of `name` at the `step` that the `first` metric picked, and its step."""
        if step is None:
            return None, None
        metrics = self._entry.summary.metrics
        stats = metrics[name]
        # Such as a test score: the program has already chosen the checkpoint that it is of.
        once_at_the_end = stats.points == 1 and stats.last_step >= metrics[first].last_step
        if once_at_the_end and (self._is_all_within(name) or len(self._curve(name).step)):
            return stats.last, stats.last_step
        if stats.last_step == step:
            return stats.last, step
        curve = self._whole_curve(name)
        places = np.flatnonzero(curve.step == step)
        return (curve.value.item(places[-1]), step) if len(places) else (None, None)

    def _is_all_within(self, name: str) -> bool:
        """Whether the summary shows that the budget cuts off nothing that counts."""
        if self._budget is None:
            return True
        if self._entry.live and self._entry.points.follows:
            return False  # read now, so that the look at which it passes the budget is cheap
        stats = self._entry.summary.metrics[name]
        latest = max(stats.last_step, stats.min_step or 0, stats.max_step or 0)
        return self._budget.clock == "step" and latest <= self._budget.limit

    def _whole_curve(self, name: str) -> Curve:
        clock = self._budget.clock if self._budget else "step"
        return self._entry.read(self.names, clock).curves[name]

    def _curve(self, name: str) -> Curve:
        """Within the budget, which points from before a counter began are too."""
        curve = self._whole_curve(name)
        within = ~(curve.x > (self._budget.limit if self._budget else math.inf))
        within &= curve.step <= self._entry.summary.retrained_to
        count = np.count_nonzero(within)
        kept = slice(count) if within[:count].all() else within
        return Curve(*(column[kept] for column in curve))


def _finite(value: Number | None) -> Number | None:
    return value if value is not None and math.isfinite(value) else None


def _unusable(
    entry: Entry, score: Score, criterion: Criterion, budget: Budget | None
) -> str | None:
    if criterion.returned is not None:
        returned = "no number" if score.last is None else score.last
        return None if score.value is not None else f"its job returned {returned}"
    if score.last is None:
        return f"it did not log {criterion.metric}" + (f" by {budget}" if budget else "")
    if score.best is None:
        return f"{criterion.metric} was never finite"
    if math.isfinite(score.last):
        return None
    if budget:
        return f"{criterion.metric} is not finite at {budget}"
    since = entry.summary.metrics[criterion.metric].non_finite_since
    return f"diverged: {criterion.metric} is not finite from step {since}"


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
