"""The curves of one rank, however long: what changes in them, and their points by step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, Array, Rows
from burn_telemetry._journal.layout import ATTACHED, RunFolder
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._model.records import Media, Scalars
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.reach import Steps, merged
from burn_telemetry._read.rule import FIRST_STEP, LAST_STEP, Change, Rule
from burn_telemetry._read.stats import Stats
from burn_telemetry._read.step_windows import LoneSteps, Window, Windows, settle
from burn_telemetry._read.tally import Sources, Tally

#: Names, and steps at which each of them has a point.
_Points = tuple[list[str], Array]


class Curves:
    """Follows one rank's journals, beginning with them as they were at `ends`.

    `ends` gives offsets by attempt. The attempts before the latest one in it count whole, and
    attached journals need not be in `sources`. Anything that reads may raise `OSError`.
    """

    def __init__(
        self, folder: RunFolder, rank: int, sources: Sources, ends: Mapping[int, int]
    ) -> None:
        self._sources = sources
        self._lone_steps: LoneSteps = {}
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
            read = windows.read(names, low, high)
            lost = _ranges(points for window in read for points in _lost(window, rule, offsets))
            if high == LAST_STEP and lost:
                found.append(Change(frozenset(lost), min(lost.values())[0], high))
            else:
                found += _grouped({name: [steps] for name, steps in lost.items()})
        return found

    def inherited(self, low: int) -> list[Change]:
        """Where the curves have points from step `low` on that the latest attempt did not log."""
        latest = self._tally.rule.attempt
        found = _ranges(
            (names, rows.step[curve][rows.order[curve] >> ATTEMPT_BITS != latest])
            for window in self._windows().read(None, low, LAST_STEP)
            for names, rows, curve in window.curves()
        )
        return _grouped({name: [steps] for name, steps in found.items()})

    def records(
        self, names: Collection[str] | None = None, low: int = FIRST_STEP, high: int = LAST_STEP
    ) -> Iterator[Scalars | Media]:
        """The points on the curves, by step. Media are still only described."""
        for window in self._windows().read(names, low, high):
            yield from window.records()

    def rows(self, name: str) -> Iterator[Rows]:
        """When the points on one curve were logged, in pieces by step."""
        for window in self._windows().read([name], FIRST_STEP, LAST_STEP):
            yield from (rows.at(curve) for _, rows, curve in window.curves())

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
        return Windows(
            self._tally, self._begun(dict.fromkeys(self._tally.marks, 0)), self._lone_steps
        )


def _lost(window: Window, rule: Rule, offsets: Mapping[int, int]) -> Iterator[_Points]:
    """The points that have left since `rule` had read the journals up to `offsets`."""
    for names, rows, curve in window.curves(rule):
        attempts, which = np.unique(rows.order >> ATTEMPT_BITS, return_inverse=True)
        limits = [(a << ATTEMPT_BITS) + offsets.get(a, 0) for a in attempts.tolist()]
        is_new = rows.order >= np.array(limits)[which]
        old = np.flatnonzero(~is_new)
        has_left = is_new.copy()
        has_left[old[rule.curve(names[0], rows.at(old), window.arrivals)]] = True
        has_left[curve] = False
        yield names, rows.step[has_left]


def _ranges(points: Iterable[_Points]) -> dict[str, Steps]:
    """By name, the lowest and the highest of its steps."""
    ranges: dict[str, Steps] = {}
    for names, steps in points:
        if len(steps):
            low, high = int(steps.min()), int(steps.max())
            for name in names:
                known = ranges.get(name, (low, high))
                ranges[name] = min(low, known[0]), max(high, known[1])
    return ranges


def _grouped(ranges: Mapping[str, Iterable[Steps]]) -> list[Change]:
    names: dict[Steps, set[str]] = defaultdict(set)
    for name, own in ranges.items():
        for steps in own:
            names[steps].add(name)
    return [Change(frozenset(names[steps]), *steps) for steps in sorted(names)]
