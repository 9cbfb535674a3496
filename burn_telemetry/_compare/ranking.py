"""The leaderboard: who is ranked, in what order, and why the others are not."""

from __future__ import annotations

import math
import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from burn_telemetry._compare.criterion import Criterion
from burn_telemetry._compare.discovery import Entry, grouped
from burn_telemetry._compare.keys import override_key, text_of, values_of, varied_keys
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.values import Number


@dataclass(eq=False)
class Standing:
    """One run. `value` is what it is ranked by, and None if it is not ranked."""

    entry: Entry
    values: dict[str, Any]
    best: Number | None = None
    best_step: int | None = None
    last: Number | None = None
    value: Number | None = None
    rank: int | None = None
    cause: str | None = None

    def facts(self) -> dict[str, Any]:
        own = ("rank", "value", "best", "best_step", "last", "cause")
        return self.entry.facts(self.values) | {name: getattr(self, name) for name in own}


@dataclass(eq=False)
class Group:
    """The ranked runs that differ only in the keys averaged over."""

    values: dict[str, Any]
    members: list[Standing]
    #: How many there would be if all had finished.
    planned: int
    value: float
    std: float | None
    rank: int = 0

    @property
    def name(self) -> str:
        return ",".join(f"{key}={text_of(value)}" for key, value in self.values.items()) or "all"

    def facts(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "status": "finished",
            "values": self.values,
            "rank": self.rank,
            "value": self.value,
            "std": self.std,
            "n": len(self.members),
            "planned": self.planned,
            "runs": [member.facts() for member in self.members],
        }


class Ranking:
    """`entries` ranked by `criterion`. Without one, none is."""

    def __init__(
        self, entries: Sequence[Entry], criterion: Criterion | None, over: Sequence[str] = ()
    ) -> None:
        self.entries = entries
        self.criterion = criterion
        self.keys = varied_keys(entries)
        self.over = [self._known_key(key) for word in over for key in word.split(",")]
        self._sign = -1 if criterion and criterion.goal == "max" else 1
        standings = [self._standing(entry) for entry in entries]
        self.ranked = sorted((s for s in standings if s.value is not None), key=self._order)
        self.unranked = [standing for standing in standings if standing.value is None]
        for rank, standing in enumerate(self.ranked, 1):
            standing.rank = rank
        self.groups = self._groups(standings) if self.over else []

    def facts(self) -> list[dict[str, Any]]:
        """One object a line of the leaderboard, best first."""
        metric, goal = self.criterion[:2] if self.criterion else (None, None)
        lines: list[Group | Standing] = [*(self.groups or self.ranked), *self.unranked]
        return [line.facts() | {"metric": metric, "goal": goal} for line in lines]

    def reproduction(self) -> str:
        """The winner's overrides, ready for a shell. Empty if it has none."""
        winners = self.groups[0].members if self.groups else self.ranked[:1]
        words = list(winners[0].entry.overrides) if winners else []
        multirun = []
        for index, word in enumerate(words):
            if (key := override_key(word)) in self.over:
                given = (o for w in winners for o in w.entry.overrides if override_key(o) == key)
                choices = dict.fromkeys(override.partition("=")[2] for override in given)
                if len(choices) > 1:
                    words[index] = f"{word.partition('=')[0]}={','.join(choices)}"
                    multirun = ["-m"]
        return shlex.join(multirun + words)

    def _known_key(self, key: str) -> str:
        key = override_key(key.strip())
        if key in self.keys or any(key in entry.config for entry in self.entries):
            return key
        ends = [known for known in self.keys if known.endswith(f".{key}")]
        if len(ends) != 1:
            listed = ", ".join(self.keys) or "none"
            raise TelemetryError(f"cannot average over {key!r}; the keys that vary are: {listed}")
        return ends[0]

    def _standing(self, entry: Entry) -> Standing:
        standing = Standing(entry, values_of(entry, self.keys), cause=entry.cause)
        if self.criterion is None:
            return standing
        metric, goal, _, by = self.criterion
        if stats := entry.summary.metrics.get(metric):
            best = (stats.min, stats.min_step) if goal == "min" else (stats.max, stats.max_step)
            standing.best, standing.best_step = best
            standing.last = stats.last
        if entry.status == "finished":
            value = standing.last if by == "last" else standing.best
            if value is not None and math.isfinite(value):
                standing.value = value
            elif stats is None:
                standing.cause = f"it did not log {metric}"
            elif standing.best is None:
                standing.cause = f"{metric} was never finite"
            else:
                standing.cause = f"its last {metric} is not finite"
        return standing

    def _order(self, standing: Standing) -> list[Number]:
        """Of two with the same best, the one that ended better comes first."""
        values = (standing.value, standing.last)
        return [self._sign * v if v is not None and math.isfinite(v) else math.inf for v in values]

    def _groups(self, standings: list[Standing]) -> list[Group]:
        keys = [key for key in self.keys if key not in self.over]
        groups = []
        for planned in grouped(standings, lambda s: text_of(values_of(s.entry, keys))):
            if members := [standing for standing in planned if standing.value is not None]:
                spread = mean_and_std([m.value for m in members if m.value is not None])
                groups.append(
                    Group(values_of(members[0].entry, keys), members, len(planned), *spread)
                )
        groups.sort(key=lambda group: self._sign * group.value)
        for rank, group in enumerate(groups, 1):
            group.rank = rank
        return groups


def mean_and_std(values: Sequence[Number]) -> tuple[float, float | None]:
    """With the sample standard deviation, which one value does not have."""
    if not all(map(math.isfinite, values)):
        return math.nan, None
    mean = float(statistics.mean(values))
    try:
        return mean, statistics.stdev(values) if len(values) > 1 else None
    except OverflowError:
        return mean, math.inf
