"""Telling a value that has turned NaN or infinite from the overflows of mixed precision."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import Array, Rows
from burn_telemetry._model.losses import is_loss
from burn_telemetry._model.records import Scalars

_GRADIENT = re.compile(r"grad|norm|scale", re.IGNORECASE)
# A loss scale is halved at each overflow, so gradients can overflow for some twenty steps in a row.
_IN_A_ROW, _GRADIENTS_IN_A_ROW = 3, 30
# An incident is over after this many finite points, and after twice as many the next time.
_RECOVERED_AFTER = 10


class Turn(NamedTuple):
    """`name` became `value` at `step`."""

    time: float
    step: int
    name: str
    value: float


def lasting_turn(name: str, values: Array, rows: Rows, *, ended: bool) -> Turn | None:
    """Where a stored curve turned non-finite for good, by the same measure as the alerts."""
    if not len(values) or np.isfinite(values[-1]):
        return None
    finite = np.flatnonzero(np.isfinite(values))
    at = int(finite[-1]) + 1 if len(finite) else 0
    turn = Turn(rows.time.item(at), rows.step.item(at), name, values.item(at))
    long_enough = len(values) - at >= _needed(turn._replace(value=values.item(-1)))
    counts = (long_enough or ended) if is_loss(name) else (long_enough and at > 0)
    return turn if counts else None


def _needed(point: Turn) -> int:
    """How many such points in a row make an incident."""
    if is_loss(point.name):
        return 1 if math.isnan(point.value) else _IN_A_ROW
    return _GRADIENTS_IN_A_ROW if _GRADIENT.search(point.name) else _IN_A_ROW


@dataclass
class _Curve:
    first: Turn | None = None
    bad: int = 0
    good: int = 0
    reported: bool = False
    needs_good: int = _RECOVERED_AFTER


class NonFinite:
    """Finds each incident once. Names that fail together with a loss are part of its incident."""

    def __init__(self, in_a_row: int | None = None) -> None:
        self._in_a_row = in_a_row
        self._was_finite: set[str] = set()
        self._curves: dict[str, _Curve] = {}

    @property
    def is_following(self) -> bool:
        """Whether finite rows matter too, as they may end an incident."""
        return any(curve.bad or curve.reported for curve in self._curves.values())

    def feed(self, rows: Iterable[Scalars]) -> list[Turn]:
        """The new incidents in the next rows of a journal."""
        turns: list[Turn] = []
        curves, plain = self._curves, None
        for row in rows:
            names = row.names
            if math.isfinite(sum(row.values)) and not (curves and curves.keys() & names):
                if names is not plain:
                    self._was_finite.update(plain := names)
                continue
            points = []
            for name, value in zip(names, row.values, strict=True):
                if name in curves or not math.isfinite(value):
                    points.append(Turn(row.time, row.step, name, value))
                else:
                    self._was_finite.add(name)
            points.sort(key=lambda point: not is_loss(point.name))
            turns += filter(None, map(self._follow, points))
        return turns

    def finish(self) -> list[Turn]:
        """At the end, a loss that is non-finite has no time left to recover."""
        ended_bad = [c for name, c in self._curves.items() if c.bad and is_loss(name)]
        return [turn for curve in ended_bad if not self._in_a_row and (turn := self._report(curve))]

    def _follow(self, point: Turn) -> Turn | None:
        curve = self._curves.get(point.name)
        if math.isfinite(point.value):
            if curve is not None:
                curve.bad, curve.good = 0, curve.good + 1
                if curve.reported and curve.good >= curve.needs_good:
                    curve.reported, curve.needs_good = False, 2 * curve.needs_good
                elif not curve.reported and curve.good > 100 * curve.needs_good:
                    del self._curves[point.name]  # its rows need no closer look any more
            return None
        # One that has never been finite is a placeholder, such as a return before any episode.
        if point.name not in self._was_finite and not is_loss(point.name):
            return None
        curve = self._curves.setdefault(point.name, _Curve())
        if not curve.bad:
            curve.first = point
        curve.bad, curve.good = curve.bad + 1, 0
        return self._report(curve) if curve.bad >= (self._in_a_row or _needed(point)) else None

    def _report(self, curve: _Curve) -> Turn | None:
        if curve.reported or curve.first is None:
            return None
        loss = is_loss(curve.first.name)
        known = any(
            other.reported and other.bad and (is_loss(name) or not loss)
            for name, other in self._curves.items()
        )
        curve.reported = True
        return None if known else curve.first
