"""Choosing the metric to rank by, and which way is better."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from burn_telemetry._compare.discovery import Entry
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.stages import STAGES
from burn_telemetry._read.history import unknown_name

GOALS = ("min", "max")
_WORDS = {
    "min": {"loss", "error", "err", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer", "fid"},
    "max": {"acc", "accuracy", "auc", "auroc", "f1", "iou", "miou", "bleu", "psnr", "reward"},
}
# "dev" is not among the stages, as it may mean a device. Here it only orders the metrics.
_VALIDATION = {"dev", *(word for word, stage in STAGES.items() if stage == "valid")}
_MOST_LISTED = 20


class Criterion(NamedTuple):
    metric: str
    goal: str
    #: Whether the goal comes from the metric's name, as nobody declared one.
    guessed: bool = False
    #: Which of a run's values counts: "best" or "last".
    by: str = "best"


def declared_goals(entries: Iterable[Entry]) -> dict[str, set[str]]:
    goals: dict[str, set[str]] = {}
    for entry in entries:
        for name, definition in entry.summary.definitions.items():
            if definition.goal in GOALS:
                goals.setdefault(name, set()).add(definition.goal)
    return goals


def metric_names(entries: Sequence[Entry]) -> list[str]:
    """The metrics that were logged, those most likely to matter first."""
    goals = declared_goals(entries)
    names = dict.fromkeys([*goals, *(name for entry in entries for name in entry.summary.metrics)])
    logged = {name for entry in entries for name in entry.summary.metrics}

    def unlikeliness(name: str) -> tuple[bool, ...]:
        words = _words(name)
        return (
            name not in goals,
            guess_goal(name) is None,
            "test" in words,  # choosing by the test set spoils it
            not words & _VALIDATION,
            name.startswith("system/"),
        )

    return sorted((name for name in names if name in logged), key=unlikeliness)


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
    entries: Sequence[Entry], metric: str | None, goal: str | None, by: str = "best"
) -> Criterion | None:
    """What was asked for, or else the one metric with a goal. None if there is no number yet."""
    if goal is not None and goal not in GOALS:
        raise TelemetryError(f"the goal must be 'min' or 'max', not {goal!r}")
    names, goals = metric_names(entries), declared_goals(entries)
    if metric is None:
        if not names:
            return None
        choices = [name for name in names if name in goals] or list(goals)
        if len(choices) != 1:
            why = "several metrics have a goal" if choices else "no metric has a goal"
            raise TelemetryError(f"{why}, so choose one with --metric: {_listed(choices or names)}")
        metric = choices[0]
    elif metric not in names and metric not in goals:
        raise TelemetryError(unknown_name(metric, names))
    if goal is not None:
        return Criterion(metric, goal, by=by)
    if len(declared := goals.get(metric, set())) == 1:
        return Criterion(metric, declared.pop(), by=by)
    if not declared and (guess := guess_goal(metric)):
        return Criterion(metric, guess, True, by)
    why = "the runs disagree on the goal of" if declared else "no goal is declared for"
    raise TelemetryError(f"{why} {metric!r}: add --goal min or --goal max")


def likeliest(
    entries: Sequence[Entry], metric: str | None = None, goal: str | None = None, by: str = "best"
) -> Criterion | None:
    """Like `choose`, for where nobody can be asked: it takes the likeliest metric, or none."""
    if metric is not None or goal is not None:
        return choose(entries, metric or next(iter(metric_names(entries)), None), goal, by)
    goals = declared_goals(entries)
    for name in metric_names(entries):
        if len(goals[name]) == 1 if name in goals else guess_goal(name):
            return choose(entries, name, None, by)
    return None


def guess_goal(name: str) -> str | None:
    words = _words(name)
    goals = [goal for goal in GOALS if words & _WORDS[goal]]
    return goals[0] if len(goals) == 1 and not words & {"scale", "weight", "std"} else None


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", name.lower()))


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
