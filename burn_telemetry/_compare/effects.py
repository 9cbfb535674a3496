"""Which keys mattered: how much of the variation between the ranked jobs goes with each.

A key's share is eta squared of a one-way analysis of variance: the sum of squares between the means
at its values, over the total. The seeds' share is what varies among jobs with the same settings.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._compare.keys import is_seed, text_of, value_order
from burn_telemetry._compare.ranking import Ranking
from burn_telemetry._compare.wording import counted, listed
from burn_telemetry._journal.blocks import Array
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import number

#: A key whose numbers hardly repeat, as in a random search, is cut into this many ranges.
_RANGES = 4
#: Two keys are said to overlap from this Cramér's V on, which is 0 for a full grid and at most 1.
_OVERLAP = 0.5
_MOST_KEYS = 50


class Level(NamedTuple):
    """A key's value, or a range of them as text, and the mean score of its `n` jobs."""

    value: Any
    mean: float
    n: int


class Effect(NamedTuple):
    key: str
    #: From 0 to 1.
    share: float
    values: list[Level]
    #: The keys from which this sweep cannot tell it apart.
    confounded_with: list[str]
    #: Whether it stands for the noise between jobs with the same settings.
    is_noise: bool = False

    def facts(self) -> dict[str, Any]:
        return self._asdict() | {"values": [level._asdict() for level in self.values]}


class Effects(NamedTuple):
    #: The greatest share first.
    effects: list[Effect]
    notes: list[str]

    def table(self) -> dict[str, list[Any]]:
        """A row for each value of each key."""
        titles = ("key", "share", "value", "mean", "n")
        rows: list[tuple[Any, ...]] = []
        for effect in self.effects:
            levels: list[tuple[Any, ...]] = [*effect.values] or [(None, None, None)]
            rows += [(effect.key, effect.share, *level) for level in levels]
        return {title: [row[index] for row in rows] for index, title in enumerate(titles)}


def effects_of(ranking: Ranking) -> Effects:
    jobs = ranking.jobs
    if len(jobs) < 2:
        raise TelemetryError(
            f"effects take two ranked runs or more, and there is {counted(len(jobs), 'run')}: "
            "`compare` says why the others are not ranked"
        )
    scores = np.array([job.members[0].value for job in jobs], float)
    columns = {key: [job.values.get(key) for job in jobs] for key in ranking.keys}
    columns = {key: cells for key, cells in columns.items() if len(set(map(text_of, cells))) > 1}
    seeds = [key for key in columns if key in ranking.over or is_seed(key)]
    keys = [key for key in columns if key not in seeds]
    if len(keys) > _MOST_KEYS:
        raise TelemetryError(
            f"the runs differ in {len(keys)} keys, and effects are for at most {_MOST_KEYS}: "
            "choose fewer runs with --where"
        )

    levels = {key: _levels(columns[key]) for key in keys}
    codes = {key: _codes(map(text_of, cells)) for key, cells in levels.items()}
    ties = {
        pair: _association(codes[pair[0]], codes[pair[1]])
        for pair in itertools.combinations(keys, 2)
    }
    confounded = [pair for pair, tie in ties.items() if tie > 1 - 1e-9]
    effects = [
        Effect(
            key,
            _share(scores, codes[key]),
            _means(scores, levels[key], columns[key]),
            [other for pair in confounded if key in pair for other in pair if other != key],
        )
        for key in keys
    ]
    notes = [*_notes_on_unranked(ranking, columns), *_notes(ties, confounded)]
    settings = _codes(text_of([columns[key][row] for key in keys]) for row in range(len(jobs)))
    if settings.max() + 1 < len(jobs):
        noise = 1 - _share(scores, settings) if np.ptp(scores) else 0.0
        by_seed = _means(scores, columns[seeds[0]], columns[seeds[0]]) if len(seeds) == 1 else []
        effects.append(Effect(",".join(seeds) or "repeats", noise, by_seed, [], True))
    else:
        notes.append("No setting was run twice, so noise cannot be told from an effect.")
    if once := [key for key in keys if codes[key].max() + 1 == len(jobs)]:
        notes.append(f"Each run has its own {listed(once, 5)}, so that share is 100% by necessity.")
    return Effects(sorted(effects, key=lambda effect: -effect.share), notes)


def _notes_on_unranked(ranking: Ranking, varied: Collection[str]) -> Iterator[str]:
    if left_out := len(ranking.contenders) - len(ranking.jobs):
        why = f"short of {ranking.budget} or " if any(r.is_short for r in ranking.unranked) else ""
        yield f"Left out, as {why}not ranked: {counted(left_out, 'run')}. `compare` lists them."
        lost = [key for key in ranking.keys if key not in (*varied, *ranking.child_keys)]
        if lost:
            yield f"The other runs all have the same {listed(lost, 5)}, so its effect is unknown."


def _notes(
    ties: dict[tuple[str, str], float], confounded: Sequence[tuple[str, str]]
) -> Iterator[str]:
    if confounded:
        pairs = listed([f"{a} from {b}" for a, b in confounded], 5)
        yield f"This sweep cannot tell {pairs}: the value of one fixes the other."
    if partly := [pair for pair, tie in ties.items() if tie >= _OVERLAP and pair not in confounded]:
        pairs = listed([f"{a} and {b}" for a, b in partly], 5)
        yield f"Not varied independently, so their shares overlap: {pairs}."


def _levels(cells: Sequence[Any]) -> list[Any]:
    """Each job's value, or the range that it lies in if most values were tried only once."""
    is_numeric = all(type(cell) in (int, float) and cell == cell for cell in cells)
    if not is_numeric or len(set(cells)) <= max(_RANGES, len(cells) // 2):
        return list(cells)
    names: dict[Any, str] = {}
    ordered = sorted(set(cells))
    for part in np.array_split(np.arange(len(ordered)), min(_RANGES, len(ordered) // 2)):
        first, last = (number(ordered[index], digits=4) for index in (part[0], part[-1]))
        names |= {ordered[index]: f"{first} to {last}" for index in part}
    return [names[cell] for cell in cells]


def _codes(labels: Iterator[Hashable]) -> Array:
    """0 for the first label, 1 for the next that differs from it, and so on."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels])


def _share(scores: Array, codes: Array) -> float:
    if not np.ptp(scores):
        return 0.0
    deviations = (scores - scores.mean()) / np.ptp(scores)
    between = (np.bincount(codes, deviations) ** 2 / np.bincount(codes)).sum()
    return min(1.0, float(between / (deviations**2).sum()))


def _means(scores: Array, levels: Sequence[Any], cells: Sequence[Any]) -> list[Level]:
    """In the order of `cells`, which are the values before they were put into ranges."""
    codes = _codes(map(text_of, levels))
    sizes, sums = np.bincount(codes), np.bincount(codes, scores)
    firsts = np.unique(codes, return_index=True)[1].tolist()
    firsts.sort(key=lambda row: value_order(cells[row]))
    return [
        Level(levels[row], float(sums[codes[row]] / sizes[codes[row]]), int(sizes[codes[row]]))
        for row in firsts
    ]


def _association(one: Array, other: Array) -> float:
    """Cramér's V, which is 1 exactly if the values of one key fix those of the other."""
    pairs, counts = np.unique(np.stack([one, other]), axis=1, return_counts=True)
    margins = np.bincount(one)[pairs[0]] * np.bincount(other)[pairs[1]]
    freedom = max(1, min(one.max(), other.max()))
    return float(np.sqrt(max(0.0, (counts**2 / margins).sum() - 1) / freedom))
