"""What a ranking needs to know about a curve, and whether a run has diverged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import (
    FLOAT,
    SIDE,
    SIGNED,
    UNSIGNED,
    Array,
    Block,
    Rows,
    exact,
    floats,
)
from burn_telemetry._model.losses import is_loss, words_of
from burn_telemetry._model.records import Definition
from burn_telemetry._model.stages import STAGES
from burn_telemetry._model.values import Number

# A name made of only these words is the whole loss, and not one of its parts.
_WHOLE_LOSS = {"loss", "losses", "total", "mean", "avg", "step", "batch", "epoch", *STAGES}


class Stats(NamedTuple):
    """One metric. The extremes are over its finite values, and None if there are none."""

    points: int
    last: Number
    last_step: int
    last_time: float
    min: Number | None
    min_step: int | None
    max: Number | None
    max_step: int | None
    first_step: int
    #: The step from which no value has been finite, if the last one is not.
    non_finite_since: int | None = None
    #: The step of its last point that has the trainer's step.
    trainer_step: int | None = None
    #: The step of its first value that is not finite, whether or not it recovered.
    first_non_finite: int | None = None

    def then(self, new: Stats) -> Stats:
        """For this curve with another after it."""
        low = new if self.min is None or (new.min is not None and new.min < self.min) else self
        high = new if self.max is None or (new.max is not None and new.max > self.max) else self
        stayed = new.min is None and self.non_finite_since is not None
        return Stats(
            self.points + new.points,
            *new[1:4],
            *low[4:6],
            *high[6:8],
            min(self.first_step, new.first_step),
            (self if stayed else new).non_finite_since,
            (self if new.trainer_step is None else new).trainer_step,
            (new if self.first_non_finite is None else self).first_non_finite,
        )


class Divergence(NamedTuple):
    """`name` turned non-finite at `step`, and stayed so."""

    name: str
    step: int


def decides_divergence(name: str, definition: Definition | None, objective: str | None) -> bool:
    """Whether it is a loss or has a goal."""
    if name == objective or (definition is not None and definition.goal):
        return True
    return is_loss(name)


def divergence(
    metrics: Mapping[str, Stats], definitions: Mapping[str, Definition], objective: str | None
) -> Divergence | None:
    """Where training broke down for good. `metrics` must hold the finite curves too.

    A curve that ends non-finite is no divergence where the rest shows that training was sound:
    a part of the loss while the whole loss stayed finite, or one stray value at the very end.
    """
    deciding = {
        name: stats
        for name, stats in metrics.items()
        if decides_divergence(name, definitions.get(name), objective)
    }

    def is_side_loss(name: str) -> bool:
        has_goal = name == objective or (name in definitions and definitions[name].goal)
        return not has_goal and not words_of(name) <= _WHOLE_LOSS

    finite = {n: stats.last_step for n, stats in deciding.items() if stats.non_finite_since is None}
    whole_loss_until = max(
        (finite[n] for n in finite if words_of(n) <= _WHOLE_LOSS), default=-np.inf
    )
    found = [
        Divergence(name, stats.non_finite_since)
        for name, stats in deciding.items()
        if stats.non_finite_since is not None
        and not (is_side_loss(name) and stats.non_finite_since <= whole_loss_until)
    ]
    if len(found) == 1:
        name, step = found[0]
        is_one_value = step == deciding[name].last_step and name != objective
        if is_one_value and (is_side_loss(name) or any(last >= step for last in finite.values())):
            return None
    return min(found, key=lambda each: (each.step, each.name), default=None)


def stats_of_curve(values: Array, rows: Rows) -> Stats:
    starts, row = np.array([0, len(values)]), np.arange(len(values))
    return _stats(values, lambda at: values[at].tolist(), starts, rows, row)[0]


def stats_of_block(block: Block) -> list[Stats]:
    """For each of its columns."""
    row, bits, types = block.cells
    values = floats(bits, types)
    if (np.abs(values[types != FLOAT]) >= 2.0**53).any():
        values = values.astype(np.longdouble)
        for code, dtype in ((SIGNED, np.int64), (UNSIGNED, np.uint64)):
            values[types == code] = bits.view(dtype)[types == code]
    return _stats(values, lambda at: exact(bits[at], types[at]), block.starts, block.rows, row)


def _stats(
    values: Array,
    logged: Callable[[Array], list[Any]],
    starts: Array,
    rows: Rows,
    row: Array,
) -> list[Stats]:
    """For all curves at once, which lie end to end in `values`."""
    firsts, lasts, counts = starts[:-1], starts[1:] - 1, np.diff(starts)
    finite, is_own = np.isfinite(values), rows.flags & SIDE == 0

    def steps(at: Array) -> list[int]:
        found: list[int] = rows.step[row[at]].tolist()
        return found

    def where(chosen: Array, items: list[Any]) -> list[Any]:
        return [item if ok else None for ok, item in zip(chosen.tolist(), items, strict=True)]

    def last_where(mask: Array) -> Array:
        """For each curve the last such place, or the one before its first."""
        if mask.all():
            return lasts
        places = np.r_[-1, np.flatnonzero(mask)]
        latest: Array = places[np.searchsorted(places, lasts, "right") - 1].clip(firsts - 1)
        return latest

    last_finite, last_own = last_where(finite), lasts if is_own.all() else last_where(is_own[row])
    extremes, found = [], last_finite >= firsts
    for pick, find, worst in ((np.minimum, np.argmin, np.inf), (np.maximum, np.argmax, -np.inf)):
        usable = values if finite.all() else np.where(finite, values, worst)
        if (counts == counts[0]).all():
            at = firsts + find(usable.reshape(len(counts), -1), axis=1)
        else:
            places = np.flatnonzero(usable == pick.reduceat(usable, firsts).repeat(counts))
            at = places[np.searchsorted(places, firsts)]
        extremes += [where(found, logged(at)), where(found, steps(at))]
    bad = np.append(np.flatnonzero(~finite), len(values))
    first_bad = bad[np.searchsorted(bad, firsts)]
    goes_back = (rows.step[1:] < rows.step[:-1]).any()
    fields = [
        counts.tolist(),
        logged(lasts),
        steps(lasts),
        rows.time[row[lasts]].tolist(),
        *extremes,
        np.minimum.reduceat(rows.step[row], firsts).tolist() if goes_back else steps(firsts),
        where(last_finite < lasts, steps(np.minimum(last_finite + 1, lasts))),
        where(last_own >= firsts, steps(last_own)),
        where(first_bad <= lasts, steps(np.minimum(first_bad, lasts))),
    ]
    return list(map(Stats._make, zip(*fields, strict=True)))
