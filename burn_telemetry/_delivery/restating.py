"""Turning the changes that the rule names into records that a destination understands.

A change is restated as a `Retract` of its names and steps, followed by the points that are now on
the curves there. A destination that does not take `Retract` gets a `Rewind` instead, and with it
every later point again.

A restart that redoes steps would make a change of every batch. So when it begins, one `Rewind`
*hides* all that earlier attempts logged from there on. That is a guess, which decides no result:
the hidden points that are still on the curves come back once the restart has passed them.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice
from typing import Any

from burn_telemetry._delivery.changes import (
    NO_STEP,
    ChangeFinder,
    as_rows,
    ends,
    goes_back,
    steps_of,
)
from burn_telemetry._delivery.run_curves import RunCurves
from burn_telemetry._model.records import (
    CurveSummary,
    Entry,
    Media,
    Retract,
    Rewind,
    Rollback,
    Scalars,
)
from burn_telemetry._read.rule import LAST_STEP, Change

# Every reader understands a `Rewind`, so it is used for a change at the end of the curves unless
# more rows than this would have to follow it.
_FEW_ROWS = 1000
_POINTS = (Scalars, Media)


@dataclass
class _Debts:
    """What a destination is still owed. Stored in its bookmark."""

    #: From this step on, it lacks the points of earlier attempts and of attached jobs.
    hidden_from: int = NO_STEP
    #: From this step on, it may hold void points.
    stale_from: int = NO_STEP
    #: Whether it has had a `Rewind` or a `Retract`: in this attempt, and ever.
    told: bool = False
    ever_told: bool = False
    #: Whether its last and best values may be out of date.
    summary: bool = False


class Restater:
    """Restates changes for one destination.

    Args:
        curves: The curves of all the ranks that the destination gets.
        follows: Whether it drops points when told. If not, it gets notices and no point twice.
        takes: Its `also_takes`.
        stored: What `stored` returned at the place where delivery goes on.
    """

    def __init__(
        self, curves: RunCurves, follows: bool, takes: Collection[object], stored: Mapping[str, Any]
    ) -> None:
        self._curves, self._follows, self._takes = curves, follows, takes
        self._debts = _Debts(**{k: v for k, v in stored.items() if k in vars(_Debts())})

    def stored(self) -> dict[str, Any]:
        return dict(vars(self._debts))

    def follow(self, finder: ChangeFinder, entries: list[Entry]) -> Iterable[Entry]:
        """The `entries` that were just read on the track of `finder`, and what they change."""
        sent_to, top = finder.reach.sent_to, finder.reach.top
        changes = self._curves.concerning(finder, finder.follow(entries))
        self._debts.summary |= bool(changes)
        if CurveSummary in self._takes:  # points at steps that it has had may not be the last
            self._debts.summary |= min(steps_of(entries), default=NO_STEP) <= min(top, LAST_STEP)
        if ends(entries) and finder is not self._curves.own:
            entries = entries[:-1]
        elif goes_back(entries):
            cause = entries[-1]
            # The `Rewind` in a journal of format 1 takes less than a destination would drop.
            is_shown = finder is self._curves.own and not isinstance(cause, Rewind)
            shown = entries if is_shown else entries[:-1]
            return chain(shown, self._go_back(finder, cause, changes))
        if not changes:
            return entries
        if not self._follows:
            return _inserted(entries, self._notices(changes), min(c.low for c in changes))
        if finder is not self._curves.own:
            return self._restate(entries, changes)
        return self._redo(entries, changes, sent_to)

    def follow_attached(self, entries: list[Entry]) -> Iterable[Entry]:
        """The `entries` of an attached job, whose scores may join the curves of any rank."""
        curves, changes = self._curves, list[Change]()
        for finder in curves.finders:
            changes += curves.concerning(finder, finder.follow(entries, attached=True))
        self._debts.summary = True
        if not changes:
            return entries
        if not self._follows:
            return _inserted(entries, self._notices(changes), min(c.low for c in changes))
        return self._restate(entries, [*changes, *self._reveal()])

    def restate(self, changes: Sequence[Change]) -> Iterable[Entry]:
        """For changes that come with no entries."""
        self._debts.summary = True
        return self._restate([], changes) if self._follows else self._notices(changes)

    def settle(self) -> Iterable[Entry]:
        """Brings back what is hidden, and takes away what is stale."""
        changes, debts = self._reveal(), self._debts
        if changes and Retract in self._takes and debts.stale_from == NO_STEP:
            return self._restate([], changes)
        step = min([debts.stale_from, *(change.low for change in changes)])
        return () if step == NO_STEP else self._rewind(step)

    def next_attempt(self) -> None:
        self._debts.told = False

    def doubt_summary(self) -> None:
        self._debts.summary = True

    def summary(self) -> list[Entry]:
        """A `CurveSummary`, if one is wanted and due."""
        due, self._debts.summary = self._debts.summary, False
        if not due or CurveSummary not in self._takes:
            return []
        values = {name: (s.last, s.min, s.max) for name, s in self._curves.stats().items()}
        return [CurveSummary(time.time(), values)]

    def distrust(self) -> None:
        """Old records were sent again, so void points may be back if there ever were any."""
        if self._follows and self._debts.ever_told:
            self._debts.stale_from = self._curves.bottom

    def _go_back(
        self, finder: ChangeFinder, cause: Entry, changes: list[Change]
    ) -> Iterable[Entry]:
        """After `run.rewind`, or a start from scratch."""
        is_own = finder is self._curves.own
        step = cause.step if isinstance(cause, Rollback) and cause.names is None else None
        if step is not None:
            finder.reach.sent_to = min(finder.reach.sent_to, step - 1)
        if not self._follows:
            return self._notices(changes, step if is_own else None)
        if changes or step is not None:
            changes = [*changes, *self._reveal()]
        if step is not None and is_own:
            return self._rewind(min([step, *(change.low for change in changes)]))
        return chain(self._restate([], changes), self.settle() if changes else ())

    def _redo(self, entries: list[Entry], changes: list[Change], sent_to: int) -> Iterable[Entry]:
        """For the run's own points, at steps that an earlier attempt had reached."""
        debts, hiding = self._debts, None
        lows = [max(c.low, sent_to + 1) for c in changes if self._is_training(c, sent_to)]
        if min(lows, default=NO_STEP) < debts.hidden_from:
            debts.hidden_from = hiding = max(min(lows), self._curves.bottom)
            debts.ever_told = True
        below = debts.hidden_from - 1
        shown = [c._replace(high=min(c.high, below)) for c in changes if c.low <= below]
        restated = self._restate(entries, shown)
        if hiding is None:
            return restated
        # The `Rewind` also takes the points of other ranks, whose own restart is not known here.
        rewind = chain([Rewind(time.time(), hiding)], self._curves.of_other_ranks(hiding))
        return _inserted(restated, rewind, hiding)

    def _is_training(self, change: Change, sent_to: int) -> bool:
        """Guesses whether training goes on from the change, so that the later steps follow.

        Not so for an evaluation at start-up: one step, early in the run, with none before it. Nor
        for a metric that counts epochs, and so has no steps in the later half of the run.
        """
        highest = self._curves.own.curves.highest()
        middle = (self._curves.bottom + max(highest.values(), default=0)) / 2
        is_lone = change.low == change.high < middle and not -NO_STEP < sent_to < change.low
        reaches = any(highest.get(name, -NO_STEP) >= middle for name in change.names)
        return reaches and not is_lone and change.high > sent_to

    def _restate(self, entries: list[Entry], changes: Sequence[Change]) -> Iterable[Entry]:
        """`entries`, with their points in the changed places replaced by the curves there."""
        if not changes:
            return entries
        low = min(change.low for change in changes)
        if Retract not in self._takes:  # it is put off, as each `Rewind` resends all later points
            self._debts.stale_from = min(self._debts.stale_from, low)
            return entries
        at_end = all(change.high >= self._curves.top for change in changes)
        if at_end and self._debts.hidden_from == NO_STEP and self._has_few(low):
            earlier = [e for e in as_rows(entries) if not isinstance(e, _POINTS) or e.step < low]
            return chain(earlier, self._rewind(low))
        self._debts.ever_told = True
        restated = chain.from_iterable(
            chain([self._retract(change)], self._curves.records(*change)) for change in changes
        )
        return _inserted(without(entries, changes), restated, low)

    def _rewind(self, step: int) -> Iterator[Entry]:
        debts = self._debts
        if step <= debts.stale_from:
            debts.stale_from = NO_STEP
        debts.ever_told = True
        step = max(step, self._curves.bottom)
        return chain([Rewind(time.time(), step)], self._curves.records(None, step))

    def _reveal(self) -> list[Change]:
        """Ends the hiding, and returns the places where points have to come back."""
        step, self._debts.hidden_from = self._debts.hidden_from, NO_STEP
        own = self._curves.own
        return [] if step == NO_STEP else self._curves.concerning(own, own.curves.inherited(step))

    def _notices(self, changes: Sequence[Change], rewound_to: int | None = None) -> list[Entry]:
        """For one that drops no points: a `Rewind` for each `run.rewind` or restart, at most."""
        if Retract in self._takes:
            return [self._retract(change) for change in changes]
        if rewound_to is None and changes and not self._debts.told:
            rewound_to = max(min(change.low for change in changes), self._curves.bottom)
        if rewound_to is None or Rewind not in self._takes:
            return []
        self._debts.told = True
        return [Rewind(time.time(), rewound_to)]

    def _retract(self, change: Change) -> Retract:
        first, last = max(change.low, self._curves.bottom), min(change.high, self._curves.top)
        return Retract(time.time(), tuple(sorted(change.names)), first, max(first, last))

    def _has_few(self, step: int) -> bool:
        return next(islice(self._curves.records(None, step), _FEW_ROWS, None), None) is None


def without(entries: Iterable[Entry], places: Sequence[Change]) -> list[Entry]:
    """`entries`, less the points that have a name and a step of one of the `places`."""
    kept: list[Entry] = []
    for entry in as_rows(entries):
        if not isinstance(entry, _POINTS):
            kept.append(entry)
            continue
        gone = [place.names for place in places if place.low <= entry.step <= place.high]
        if isinstance(entry, Media):
            if not any(entry.name in names for names in gone):
                kept.append(entry)
        elif any(mask := [not any(name in names for names in gone) for name in entry.names]):
            names, values = compress(entry.names, mask), compress(entry.values, mask)
            kept.append(entry._replace(names=tuple(names), values=tuple(values)))
    return kept


def _inserted(entries: Iterable[Entry], records: Iterable[Entry], step: int) -> Iterator[Entry]:
    """`entries`, with `records` before the first point at `step` or later, or else at the end."""
    remaining = iter(entries)
    for entry in remaining:
        if max(steps_of([entry]), default=-NO_STEP) >= step:
            remaining = chain([entry], remaining)
            break
        yield entry
    yield from records
    yield from remaining
