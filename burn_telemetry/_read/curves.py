"""The curves of a run at one moment of its journals, for destinations that must end with them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, LEVEL, SIDE, Array
from burn_telemetry._journal.bulk import read_parts
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._model.records import Level, Media, Scalars, SideScalars
from burn_telemetry._read.columns import Columns, Points
from burn_telemetry._read.rule import NEVER

Position = tuple[int, int]
_BATCH = 1 << 14


class Curves:
    """The rule of `bt.load`, applied to `sources` up to `until` and to attached journals.

    `attached` says how far to read each of those, by its attempt. Reading may raise `OSError`.
    """

    def __init__(
        self,
        folder: RunFolder,
        sources: Mapping[int, JournalSource],
        until: Position,
        attached: Mapping[int, int] | None = None,
    ) -> None:
        self._attempt = until[0]
        ends: dict[int, int | None] = {a: None for a in sources if a < until[0]}
        ends |= {until[0]: until[1], **(attached or {})}
        columns, folder = Columns(), folder.now()
        for attempt, end in sorted(ends.items()):
            source = sources.get(attempt) or FileSource(folder.segment(0, attempt).path)
            for part in read_parts(Reader(folder, source), attempt, end):
                columns.add_part(part)
        self._points = {name: columns.points(name) for name in columns.logged_names()}
        self._media = {at: record for pairs in columns.media.values() for at, record in pairs}

    def voided(self, since: Position, below: float = math.inf) -> int | None:
        """The lowest step of a point that has left its curve since then, or of an attached one."""
        mark, lows = (since[0] << ATTEMPT_BITS) + since[1], []
        for rows, _, _, left_at, _ in self._points.values():
            if left_at is not None:
                gone = (left_at != NEVER) & ((left_at >= mark) | (rows.order >= mark))
                lows += _lowest(rows.step[gone & (rows.step < below)])
        return min(lows, default=None)

    def inherited(self, step: int) -> int | None:
        """The lowest step from `step` on with a point that the latest attempt did not log."""
        lows = []
        for points in self._points.values():
            rows, kept = points.rows, _kept(points, step)
            lows += _lowest(rows.step[kept][rows.order[kept] >> ATTEMPT_BITS != self._attempt])
        return min(lows, default=None)

    def records(self, step: int, inherited_below: float = math.inf) -> Iterator[Scalars | Media]:
        """The points on the curves from `step` on, by step. Media are still only described."""
        found = []
        for number, points in enumerate(self._points.values()):
            rows, kept = points.rows, _kept(points, step)
            own = rows.order[kept] >> ATTEMPT_BITS == self._attempt
            kept = kept[own | (rows.step[kept] < inherited_below)]
            found.append([rows.step[kept], rows.order[kept], np.full(len(kept), number), kept])
        if not found:
            return
        table = np.concatenate(found, axis=1)
        table = table[:, np.lexsort(table[::-1])].T
        cells = (c for at in range(0, len(table), _BATCH) for c in table[at : at + _BATCH].tolist())
        named = list(self._points.items())
        for order, group in groupby(cells, itemgetter(1)):
            row = [(*named[number], place) for _, _, number, place in group]
            yield self._media.get(order) or _scalars(row)


def _kept(points: Points, step: int) -> Array:
    kept = np.arange(len(points.value))[points.curve]
    return kept[points.rows.step[kept] >= step]


def _lowest(steps: Array) -> list[int]:
    return [int(steps.min())] if len(steps) else []


def _scalars(row: list[tuple[str, Points, int]]) -> Scalars:
    _, first, at = row[0]
    _, step, epoch, time, flags = (array.item(at) for array in first.rows)
    clocks = {name: column.item(at) for name, column in first.counters.items()}
    counters = {name: value for name, value in clocks.items() if value == value}
    names = tuple(name for name, _, _ in row)
    values = tuple(points.value.item(place) for _, points, place in row)
    kind = SideScalars if flags & SIDE else Scalars
    return kind(step, epoch, time, Level(flags & LEVEL), counters, names, values)
