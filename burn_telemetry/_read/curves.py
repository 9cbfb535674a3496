"""The curves of one rank, however long: what changes in them, and their points by step.

Points are read in windows of steps, so memory does not grow with the run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, LEVEL, SIDE, Array, Part
from burn_telemetry._journal.layout import ATTACHED, RunFolder
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._model.records import Level, Media, Scalars, SideScalars
from burn_telemetry._read.columns import Columns, Points
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.reach import Steps, merged, names_by_rows
from burn_telemetry._read.rule import FIRST_STEP, LAST_STEP, Change, Cut, Rule, arrivals_in
from burn_telemetry._read.stats import Stats, stats_of_curve
from burn_telemetry._read.tally import Sources, Tally

_BATCH = 1 << 13


class Curves:
    """Follows one rank's journals, beginning with them as they were at `ends`.

    `ends` gives offsets by attempt. The attempts before the latest one in it count whole, and
    attached journals need not be in `sources`. Anything that reads may raise `OSError`.
    """

    def __new__(cls, *given: Any, **named: Any) -> Any:
        from burn_telemetry._read.progress import CurvesAt

        return super().__new__(cls) if named or isinstance(given[1], int) else CurvesAt(*given)

    def __init__(
        self, folder: RunFolder, rank: int, sources: Sources, ends: Mapping[int, int]
    ) -> None:
        self._sources = sources
        self._tally = Tally(folder, rank)
        begun = self._begun(ends)
        stored = Tally.stored(folder, rank, folder.summary_of(rank)) if any(ends.values()) else None
        marks = stored.marks if stored else {}
        is_ahead = any(mark.size > ends.get(attempt, mark.size) for attempt, mark in marks.items())
        if stored and not is_ahead and stored.fits(begun, copied=True):
            self._tally = stored
        self._tally.advance(begun, ends)

    @property
    def facts(self) -> Facts:
        return self._tally.facts

    @property
    def counters(self) -> set[str]:
        return self._tally.counters

    def highest(self) -> dict[str, int]:
        """By name, a step that no point of its curve is beyond."""
        return self._tally.rule.highest()

    def advance(self, ends: Mapping[int, int]) -> list[Change]:
        """Reads on, and says where points have left their curves, new points included.

        A change that takes all from its first step on, as a rewind does, ends at `LAST_STEP`.
        """
        tally = self._tally
        rule, offsets = tally.rule.copy(), {a: mark.offset for a, mark in tally.marks.items()}
        suspected: dict[str, list[Steps]] = defaultdict(list)
        for change in tally.advance(self._begun(ends), ends):
            for name in change.names:
                suspected[name].append((change.low, change.high))
        windows, found = self._windows(), []
        for names, low, high in _grouped({n: merged(s) for n, s in suspected.items()}):
            lost = windows.lost(names, low, high, rule, offsets)
            if high == LAST_STEP and lost:
                found.append(Change(frozenset(lost), min(lost.values())[0], high))
            else:
                found += _grouped({name: [steps] for name, steps in lost.items()})
        return found

    def inherited(self, low: int) -> list[Change]:
        """Where the curves have points from step `low` on that the latest attempt did not log."""
        found: dict[str, Steps] = {}
        for columns in self._windows().read(None, low, LAST_STEP):
            for name in columns.logged_names():
                points = columns.points(name)
                rows = points.rows.at(points.curve)
                others = rows.order >> ATTEMPT_BITS != self._tally.rule.attempt
                _widen(found, name, rows.step[others])
        return _grouped({name: [steps] for name, steps in found.items()})

    def records(
        self, names: Collection[str] | None = None, low: int = FIRST_STEP, high: int = LAST_STEP
    ) -> Iterator[Scalars | Media]:
        """The points on the curves, by step. Media are still only described."""
        for columns in self._windows().read(names, low, high):
            yield from _records(columns)

    def stats(self) -> dict[str, Stats]:
        settle(self._tally, self._begun(dict.fromkeys(self._tally.marks, 0)))
        return dict(self._tally.metrics)

    def _begun(self, ends: Mapping[int, int]) -> dict[int, JournalSource]:
        latest = max((attempt for attempt in ends if attempt < ATTACHED), default=-1)
        begun = {a: source for a, source in self._sources.items() if a <= latest or a in ends}
        for attempt in ends.keys() - begun.keys():
            if attempt >= ATTACHED:
                begun[attempt] = FileSource(self._tally.folder.segment(0, attempt).path)
        return begun

    def _windows(self) -> Windows:
        return Windows(self._tally, self._begun(dict.fromkeys(self._tally.marks, 0)))


class Windows:
    """Reads ranges of steps from the journals, as far as `tally` has got in them."""

    def __init__(self, tally: Tally, sources: Sources) -> None:
        self._tally = tally
        self._sources = sources
        self._readers: dict[int, Reader] = {}
        self._found_arrivals: dict[Cut, Mapping[int, int]] = {}

    def read(self, names: Collection[str] | None, low: int, high: int) -> Iterator[Columns]:
        """The points of `names` from step `low` to `high`, a window of steps at a time."""
        for steps in self._tally.index.windows(low, high):
            yield self.at_once(names, *steps)

    def at_once(self, names: Collection[str] | None, low: int, high: int) -> Columns:
        columns = Columns(rule=self._tally.rule, arrivals=self._arrivals)
        for part in self._parts(None if names is None else frozenset(names), low, high):
            columns.add_part(part)
        return columns

    def lost(
        self, names: Collection[str], low: int, high: int, rule: Rule, offsets: Mapping[int, int]
    ) -> dict[str, Steps]:
        """By name, the steps of the points that have left since `rule` had read to `offsets`."""
        found: dict[str, Steps] = {}
        for columns in self.read(names, low, high):
            for name in columns.logged_names():
                rows, _, _, curve = columns.points(name)
                attempts, which = np.unique(rows.order >> ATTEMPT_BITS, return_inverse=True)
                limits = [(a << ATTEMPT_BITS) + offsets.get(a, 0) for a in attempts.tolist()]
                has_left = rows.order >= np.array(limits)[which]  # so far: whether it is new
                old = np.flatnonzero(~has_left)
                has_left[old[rule.curve(name, rows.at(old), self._arrivals)]] = True
                has_left[curve] = False
                _widen(found, name, rows.step[has_left])
        return found

    def _parts(self, names: Collection[str] | None, low: int, high: int) -> Iterator[Part]:
        for attempt, start, end, _ in self._tally.index.holding(low, high):
            if attempt not in self._readers:
                self._readers[attempt] = self._tally.reader(self._sources[attempt], attempt, start)
            reader = self._readers[attempt]
            reader.scanner.offset = start
            for _, block, events in reader.parts(attempt, end):
                media = [
                    (order, record)
                    for order, record in events
                    if isinstance(record, Media)
                    and low <= record.step <= high
                    and (names is None or record.name in names)
                ]
                yield Part(attempt, block and block.within(names, low, high), media)

    def _arrivals(self, cut: Cut) -> Mapping[int, int]:
        if cut not in self._found_arrivals:
            parts = self._parts({cut.leader or ""}, cut.low, cut.high)
            pieces = (rows for part in parts for _, rows in names_by_rows(part))
            self._found_arrivals[cut] = arrivals_in(pieces, cut)
        return self._found_arrivals[cut]


def settle(tally: Tally, sources: Sources) -> None:
    """Works out again the metrics of the names whose curves have changed."""
    stale = tally.stale
    if not stale:
        return
    windows, found = Windows(tally, sources), dict[str, Stats]()
    # A curve whose steps go back is in the order logged, which no window of steps shows.
    unordered = stale & tally.rule.unordered
    pieces: list[Iterable[Columns]] = []
    if stale - unordered:
        pieces.append(windows.read(stale - unordered, FIRST_STEP, LAST_STEP))
    if unordered:
        pieces.append([windows.at_once(unordered, FIRST_STEP, LAST_STEP)])
    for columns in (columns for piece in pieces for columns in piece):
        for name, new in stats_in(columns).items():
            found[name] = found[name].then(new) if name in found else new
    for name in stale - found.keys():
        tally.metrics.pop(name, None)
    tally.metrics |= found
    tally.stale = set()


def stats_in(columns: Columns) -> dict[str, Stats]:
    curves = ((name, *columns.number_curve(name)) for name in columns.number_names())
    return {name: stats_of_curve(values, rows) for name, values, rows in curves if len(values)}


def _widen(ranges: dict[str, Steps], name: str, steps: Array) -> None:
    if len(steps):
        low, high = int(steps.min()), int(steps.max())
        known = ranges.get(name, (low, high))
        ranges[name] = min(low, known[0]), max(high, known[1])


def _grouped(ranges: Mapping[str, Iterable[Steps]]) -> list[Change]:
    names: dict[Steps, set[str]] = defaultdict(set)
    for name, own in ranges.items():
        for steps in own:
            names[steps].add(name)
    return [Change(frozenset(names[steps]), *steps) for steps in sorted(names)]


def _records(
    columns: Columns, own: int = -1, below: float = float("inf")
) -> Iterator[Scalars | Media]:
    """The points on its curves by step, with the numbers of one call together again."""
    named = [(name, columns.points(name)) for name in columns.logged_names()]
    media = {order: record for pairs in columns.media.values() for order, record in pairs}
    found = []
    for number, (_, points) in enumerate(named):
        kept = np.arange(len(points.value))[points.curve]
        rows = points.rows
        kept = kept[(rows.order[kept] >> ATTEMPT_BITS == own) | (rows.step[kept] < below)]
        found.append([rows.step[kept], rows.order[kept], np.full(len(kept), number), kept])
    if not found:
        return
    table = np.concatenate(found, axis=1)
    table = table[:, np.lexsort(table[::-1])].T
    cells = (c for at in range(0, len(table), _BATCH) for c in table[at : at + _BATCH].tolist())
    for order, group in groupby(cells, itemgetter(1)):
        yield media.get(order) or _scalars([(*named[number], at) for _, _, number, at in group])


def _scalars(row: list[tuple[str, Points, int]]) -> Scalars:
    _, first, at = row[0]
    _, step, epoch, time, flags = (array.item(at) for array in first.rows)
    clocks = {name: column.item(at) for name, column in first.counters.items()}
    counters = {name: value for name, value in clocks.items() if value == value}
    names = tuple(name for name, _, _ in row)
    values = tuple(points.value.item(place) for _, points, place in row)
    kind = SideScalars if flags & SIDE else Scalars
    return kind(step, epoch, time, Level(flags & LEVEL), counters, names, values)
