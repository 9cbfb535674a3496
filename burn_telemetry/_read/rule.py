"""The one rule for which points are on a run's curves. It looks at no clock and no spelling.

A point leaves its curve when
- a later attempt logs the same name at the same step;
- `run.rewind` is called later, for its name and its step or an earlier one;
- a later attempt finishes a run that had broken off, and has logged that name at several steps,
  all below the point's.

A point of an attached job yields to the run's own at the same step, and to a later job's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, STATIC, Array, Rows
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.definitions import matches
from burn_telemetry._model.records import End, Entry, Rewind, Rollback, Start

#: When a point leaves its curve, if it is still on it.
NEVER = np.iinfo(np.int64).max


class _Cut(NamedTuple):
    """At `order`, the points from `step` on left that came `before` a place in the run."""

    order: int
    before: int
    step: int
    names: Sequence[str] | None
    attached: Mapping[str, int]


class Rule:
    """What the events of one rank say about its points."""

    def __init__(self) -> None:
        self._cuts: list[_Cut] = []
        #: By attempt, its format if that is known, and the order of its end if it finished.
        self._formats: dict[int, int] = {}
        self._finished: dict[int, int] = {}

    @property
    def can_empty_a_curve(self) -> bool:
        return bool(self._cuts)

    @property
    def was_resumed(self) -> bool:
        return len(self._formats) > 1

    def note(self, order: int, record: Entry) -> None:
        attempt = order >> ATTEMPT_BITS
        if attempt >= ATTACHED:
            return
        self._formats.setdefault(attempt, 0)
        if isinstance(record, Start):
            self._formats[attempt] = record.format
        elif isinstance(record, End) and record.status == "finished":
            self._finished[attempt] = order
        elif isinstance(record, Rollback):
            self._cuts.append(_Cut(order, order, record.step, record.names, record.attached))
        elif isinstance(record, Rewind):
            self._cuts.append(_Cut(order, attempt << ATTEMPT_BITS, record.step, None, {}))

    def left_at(self, name: str, rows: Rows) -> Array | None:
        """For points in the order logged, the order of the record that took each off its curve.

        None stands for `NEVER` throughout.
        """
        order, step = rows.order, rows.step
        if not len(order) or (not self._cuts and (order[0] ^ order[-1]) >> ATTEMPT_BITS == 0):
            return None
        attempt = order >> ATTEMPT_BITS
        own = int(np.searchsorted(attempt, ATTACHED))
        left = np.full(len(order), NEVER)
        for cut in self._cuts:
            if cut.names is None or any(matches(name, glob) for glob in cut.names):
                gone = order < cut.before
                for number, size in cut.attached.items() if own < len(order) else ():
                    first = ATTACHED + int(number) << ATTEMPT_BITS if number.isdecimal() else 0
                    gone |= (order >= first) & (order - first < size) & (attempt >= ATTACHED)
                np.minimum(left, cut.order, out=left, where=gone & (step >= cut.step))
        for finisher, end in self._finishers():
            first, last = np.searchsorted(attempt, [finisher, finisher + 1])
            if first < last and (steps := step[first:last]).min() < steps.max():
                np.minimum(left[:first], end, out=left[:first], where=step[:first] > steps.max())
        left[rows.flags & STATIC > 0] = NEVER
        np.minimum(left[:own], _logged_again(order[:own], step[:own]), out=left[:own])
        if own < len(order):
            rest = own + np.flatnonzero(left[own:] == NEVER)
            left[rest] = _logged_again(order[rest], step[rest])
            taken = np.isin(step[rest], step[:own][left[:own] == NEVER])
            left[rest[taken]] = order[rest[taken]]
        return left

    def curve(self, rows: Rows, left: Array) -> Array:
        """The places of the points that stay. A point logged anew goes where the old one was."""
        kept = np.flatnonzero(left == NEVER)
        step = rows.step[kept]
        across = np.diff(rows.order[kept] >> ATTEMPT_BITS)[step[1:] < step[:-1]] > 0
        as_format_1 = self._formats.get(rows.order.item(-1) >> ATTEMPT_BITS) == 1
        if across.any() and (across.all() or not as_format_1):
            return kept[np.argsort(step, kind="stable")]
        return kept

    def _finishers(self) -> list[tuple[int, int]]:
        """The attempts that finished a run that had broken off. Format 1 knew nothing of that."""
        attempts = sorted(self._formats)
        return [
            (attempt, self._finished[attempt])
            for before, attempt in pairwise(attempts)
            if attempt in self._finished
            and before not in self._finished
            and self._formats[attempt] >= 2
        ]


def redone_from(steps: Mapping[int, Array]) -> dict[int, int]:
    """By attempt, the step from which a later one did its work again. This hides no point.

    `steps` are the trainer's distinct steps in each attempt. Redoing starts with two steps in a row
    that keep the earlier pace, so a lone evaluation at start-up is none.
    """
    found: dict[int, int] = {}
    for later, again in steps.items():
        for attempt, first in steps.items():
            if attempt < later and len(first) and len(again) > 1 and again[1] <= first[-1]:
                here, following = again[:-1], again[1:]
                passed = np.searchsorted(first, following) - np.searchsorted(first, here, "right")
                in_pace = (passed == 0) | ((passed == 1) & ~np.isin(following, first))
                for step in here[in_pace & (following <= first[-1])][:1].tolist():
                    for earlier in steps:
                        if earlier <= attempt:
                            found[earlier] = min(step, found.get(earlier, step))
    return found


def _logged_again(order: Array, step: Array) -> Array:
    """For each point, the order of the first one at its step in a later journal."""
    again = np.full(len(order), NEVER)
    if (step[1:] > step[:-1]).all():
        return again
    by_step = np.argsort(step, kind="stable")
    order, step = order[by_step], step[by_step]
    same_step = step[1:] == step[:-1]
    # Groups of one step and one journal; a group is replaced by the next if that has its step.
    opens = np.r_[True, ~same_step | (np.diff(order >> ATTEMPT_BITS) > 0)]
    firsts = np.flatnonzero(opens)[1:]
    replaced = np.r_[np.where(same_step[firsts - 1], order[firsts], NEVER), NEVER]
    again[by_step] = replaced[np.cumsum(opens) - 1]
    return again
