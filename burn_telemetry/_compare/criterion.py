"""Choosing the metric to rank by, and which way is better."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.wording import listed
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.stages import STAGES
from burn_telemetry._read.history import unknown_name

GOALS = ("min", "max")
#: A further metric counts at the step that the first one picked.
CHOSEN = "chosen"
_WORDS = {
    "min": {"loss", "error", "err", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer", "fid"},
    "max": {
        *("acc", "accuracy", "auc", "auroc", "f1", "iou", "miou", "bleu", "psnr"),
        *("reward", "return"),
    },
}
# With one of these, a name is a setting or a spread: `loss_scale`, `grad_acc_steps`, `reward_std`.
_NOT_SCORES = {"scale", "weight", "std", "grad", "steps", "coef"}
# These turn a name's direction round: `neg_mean_squared_error`, `accuracy_drop`, `error_reduction`.
_REVERSING = {
    "min": {"neg", "negative", "negated", "minus", "drop", "reduction", "decrease", "improvement"},
    "max": {"neg", "negative", "negated", "minus", "drop", "gap", "decrease", "degradation"},
}
# "dev" is not among the stages, as it may mean a device. Here it only orders the metrics.
_VALIDATION = {"dev", *(word for word, stage in STAGES.items() if stage == "valid")}


class Criterion(NamedTuple):
    metric: str
    goal: str
    #: Whether the goal comes from the metric's name, as nobody declared one.
    guessed: bool = False
    #: Which of a run's values counts: "best", "last" or `CHOSEN`.
    by: str = "best"
    #: Who chose the metric: "given", "sweeper", "objective", "declared" (it has a goal) or "guess".
    source: str = "given"
    #: For what the job's function returned, which of its numbers.
    returned: int | None = None


def logged_names(criteria: Iterable[Criterion]) -> list[str]:
    return [criterion.metric for criterion in criteria if criterion.returned is None]


def declared_goals(entries: Iterable[Entry]) -> dict[str, set[str]]:
    goals: dict[str, set[str]] = {}
    for entry in entries:
        for name, definition in entry.summary.definitions.items():
            if definition.goal in GOALS:
                goals.setdefault(name, set()).add(definition.goal)
    return goals


def metric_names(entries: Sequence[Entry]) -> list[str]:
    """The metrics that were logged, those most likely to matter first."""
    goals, objectives = declared_goals(entries), _objectives(entries)
    logged = dict.fromkeys(name for entry in entries for name in entry.values)

    def unlikeliness(name: str) -> tuple[bool, ...]:
        return name not in objectives, name not in goals, *_unlikeliness_by_name(name)

    return sorted((name for name in {**goals, **logged} if name in logged), key=unlikeliness)


def rivals_of(criterion: Criterion, entries: Sequence[Entry]) -> list[Criterion]:
    """The other metrics with a goal that could just as well have been picked."""
    goals, unlikeliness = declared_goals(entries), _unlikeliness_by_name(criterion.metric)
    return [
        criterion._replace(metric=name, goal=goal)
        for name in metric_names(entries)
        if name != criterion.metric and _unlikeliness_by_name(name) == unlikeliness
        for goal in goals.get(name, ())
    ]


def _unlikeliness_by_name(name: str) -> tuple[bool, ...]:
    words = _words(name)
    return (
        guess_goal(name) is None,
        "test" in words,  # choosing by the test set spoils it
        not words & _VALIDATION,
        name.startswith("system/"),
    )


def result_names(entries: Iterable[Entry]) -> list[str]:
    """What the numbers that the jobs returned are called."""
    count = max((max(len(entry.result), len(entry.directions)) for entry in entries), default=0)
    return ["result"] if count == 1 else [f"result[{index}]" for index in range(count)]


def matching(patterns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The names that match any of the globs; all of them if there is no glob."""
    found: list[str] = []
    for pattern in patterns:
        matches = [pattern] if pattern in names else [n for n in names if fnmatchcase(n, pattern)]
        if not matches:
            raise TelemetryError(unknown_name(pattern, names))
        found += matches
    return list(dict.fromkeys(found if patterns else names))


def choose(
    entries: Sequence[Entry],
    metrics: Sequence[str] = (),
    goal: str | None = None,
    by: str | None = None,
    *,
    guess: bool = False,
) -> list[Criterion]:
    """What to rank by, followed by what to show beside it. Empty if there is nothing to rank by.

    Where the choice is open it raises and lists the options, unless it may `guess`.
    """
    if goal is not None and goal not in GOALS:
        raise TelemetryError(f"the goal must be 'min' or 'max', not {goal!r}")
    if by not in (None, "best", "last"):
        raise TelemetryError(f"by must be 'best' or 'last', not {by!r}")
    options = _Options(entries, by or "best")
    if metrics and entries:
        first, *others = dict.fromkeys(metrics)
        leading = options.given(first, goal)
        return [leading, *(options.beside(other, leading) for other in others)]
    if sweepers := options.sweepers():
        return [sweepers[0]._replace(goal=goal or sweepers[0].goal), *sweepers[1:]]
    try:
        criterion = options.default(goal, guess)
    except TelemetryError:
        if not guess:
            raise
        criterion = None
    return [criterion] if criterion else []


class _Options:
    def __init__(self, entries: Sequence[Entry], by: str) -> None:
        self._by = by
        self._names = metric_names(entries)
        self._results = result_names(entries)
        self._goals = declared_goals(entries)
        self._objectives = _objectives(entries)
        self._directions = {tuple(entry.directions) for entry in entries if entry.directions}

    def sweepers(self) -> list[Criterion]:
        """One for each direction of the sweeper, unless sweeps disagree."""
        directions = next(iter(self._directions)) if len(self._directions) == 1 else ()
        return [
            Criterion(name, goal, False, self._by, "sweeper", index)
            for index, (name, goal) in enumerate(zip(self._results, directions, strict=False))
        ]

    def given(self, metric: str, goal: str | None) -> Criterion:
        self._check(metric)
        return self._with_goal(metric, goal, "given")

    def beside(self, metric: str, first: Criterion) -> Criterion:
        """A further column. It never shows its own best, which would select on a test score."""
        self._check(metric)
        try:
            criterion = self._with_goal(metric, None, "given")
        except TelemetryError:
            criterion = self._with_goal(metric, "", "given")
        # What a job returned has no step.
        has_steps = first.returned is None and criterion.returned is None
        return criterion._replace(by=CHOSEN if has_steps else "last")

    def default(self, goal: str | None, guess: bool) -> Criterion | None:
        if len(self._directions) > 1:
            raise TelemetryError(
                "the sweepers disagree on the direction: add --metric result --goal min or max"
            )
        if len(self._objectives) > 1:
            objectives = listed(self._objectives)
            raise TelemetryError(f"the runs' objectives differ, so give --metric: {objectives}")
        if self._objectives:
            (objective,) = self._objectives
            is_known = objective in (*self._names, *self._goals, *self._results)
            if self._names and not (is_known or goal or guess_goal(objective)):
                raise TelemetryError(f"telemetry.objective: {unknown_name(objective, self._names)}")
            return self._with_goal(objective, goal, "objective")
        if not self._names:
            return None
        declared = [name for name in self._names if name in self._goals]
        if not guess:
            if len(choices := declared or list(self._goals)) != 1:
                why = "several metrics have a goal" if choices else "no metric has a goal"
                options = listed(choices or self._names + self._results)
                raise TelemetryError(f"{why}, so choose one with --metric: {options}")
            return self._with_goal(choices[0], goal, "declared")
        for name in self._names:
            if goal or (len(self._goals[name]) == 1 if name in declared else guess_goal(name)):
                return self._with_goal(name, goal, "declared" if name in declared else "guess")
        return None

    def _check(self, metric: str) -> None:
        if metric not in (*self._names, *self._goals, *self._results, *self._objectives):
            raise TelemetryError(unknown_name(metric, self._names + self._results))

    def _with_goal(self, metric: str, goal: str | None, source: str) -> Criterion:
        is_result = metric in self._results and metric not in self._names
        returned = self._results.index(metric) if is_result else None
        declared = self._goals.get(metric, set())
        if returned is not None:
            declared = {each[returned] for each in self._directions if returned < len(each)}
        if goal is None and len(declared) == 1:
            (goal,) = declared
        if goal is not None:
            return Criterion(metric, goal, False, self._by, source, returned)
        if not declared and (guessed := guess_goal(metric)):
            return Criterion(metric, guessed, True, self._by, source)
        why = "the runs disagree on the goal of" if declared else "no goal is declared for"
        raise TelemetryError(f"{why} {metric!r}: add --goal min or --goal max")


def guess_goal(name: str) -> str | None:
    """What the name suggests. It orders a table, and never names a winner."""
    words = _words(name)
    goals = [goal for goal in GOALS if words & _WORDS[goal]]
    if len(goals) != 1 or words & _NOT_SCORES:
        return None
    (goal,) = goals
    return {"min": "max", "max": "min"}[goal] if words & _REVERSING[goal] else goal


def _objectives(entries: Iterable[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.objective for entry in entries if entry.objective))


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", name.lower()))
