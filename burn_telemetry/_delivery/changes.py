"""Asking the rule which points have left the curves, as delivery moves through a rank's journals.

Asking means reading the run's past, so it is done only where the answer can be other than "none":
when the run goes back, and while it logs at steps that another journal has reached.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from burn_telemetry._delivery.track import Track
from burn_telemetry._journal.blocks import GOING_BACK
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.records import End, Entry, Media, Scalars, ScalarTable
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.rule import Change

#: Beyond every step, in either direction.
NO_STEP = 1 << 64


@dataclass
class Reach:
    """The steps that a destination has been given of one rank. Stored in its bookmark."""

    #: The lowest of all, or 0, and the highest of all, points that were taken back included.
    bottom: int = 0
    peak: int = -NO_STEP
    #: The highest that is left of this attempt, and that of earlier attempts and attached jobs.
    sent_to: int = -NO_STEP
    top: int = -NO_STEP
    #: The highest of an earlier attempt whose journal has since lost its end.
    lost_to: int = -NO_STEP
    #: Whether the trainer's latest point was at a step up to `top`.
    redoing: bool = False


class ChangeFinder:
    """Follows a `track` of one rank, together with the journals of attached jobs.

    Args:
        stored: What `stored` returned at the place where the track starts.
        attached: The offset in each attached job's journal, by its number as an attempt. Whoever
            reads those keeps it current.
    """

    def __init__(
        self,
        folder: RunFolder,
        rank: int,
        track: Track,
        stored: Mapping[str, Any],
        attached: dict[int, int],
    ) -> None:
        self.track, self.attached = track, attached
        self.reach = Reach(**{k: v for k, v in stored.items() if k in vars(Reach())})
        if "top" not in stored and (any(track.position) or attached):
            self.reach.top = NO_STEP  # as in a cursor of an older version, so the rule is asked
        self.reach.peak = max(self.reach.peak, self.reach.sent_to)
        self._folder, self._rank = folder, rank
        self._curves: Curves | None = None
        self._ends = self._present_ends()

    @property
    def curves(self) -> Curves:
        """As they are after the last batch that was given to `follow`. Raises `OSError`."""
        if self._curves is None:
            self._curves = Curves(self._folder, self._rank, self.track.sources, self._ends)
        else:
            self._curves.advance(self._ends)
        return self._curves

    @property
    def is_before_first_point_of_restart(self) -> bool:
        return self.reach.top > -NO_STEP and self.reach.sent_to == -NO_STEP

    def stored(self) -> dict[str, Any]:
        return dict(vars(self.reach))

    def next_attempt(self) -> None:
        reach, (attempt, offset) = self.reach, self.track.position
        if self.track.sources[attempt].size() < offset:
            reach.lost_to = max(reach.lost_to, reach.sent_to)
        reach.top, reach.sent_to, reach.redoing = max(reach.top, reach.sent_to), -NO_STEP, False
        self.track.next_attempt()

    def follow(self, entries: Sequence[Entry], *, attached: bool = False) -> list[Change]:
        """What the `entries` that were just read have changed, beyond lengthening the curves."""
        reach, steps = self.reach, steps_of(entries)
        low, high = min(steps, default=NO_STEP), max(steps, default=-NO_STEP)
        ends_a_restart = ends(entries) and reach.top > -NO_STEP
        changes: list[Change] = []
        if attached or reach.redoing or low <= reach.top or ends_a_restart or goes_back(entries):
            curves = self.curves
            if reach.top == NO_STEP:
                reach.top = max(curves.highest().values(), default=-NO_STEP)
            changes = curves.advance(self._present_ends())
        if low <= reach.lost_to and not attached:  # points that the rule can no longer see
            changes.append(Change(frozenset(names_of(entries)), low, min(high, reach.lost_to)))
        self._note(entries, steps, attached)
        if goes_back(entries):  # what it took need not be redone
            left = max(self.curves.highest().values(), default=-NO_STEP)
            reach.peak, reach.top = max(reach.peak, reach.top), min(reach.top, left)
            reach.redoing = False
        return changes

    def pass_over(self, entries: Sequence[Entry], *, attached: bool = False) -> None:
        """In place of `follow`, where nobody wants to know the changes."""
        self._note(entries, steps_of(entries), attached)

    def _note(self, entries: Sequence[Entry], steps: list[int], attached: bool) -> None:
        reach, self._ends = self.reach, self._present_ends()
        if not steps:
            return
        high = max(steps)
        reach.bottom, reach.peak = min(reach.bottom, min(steps)), max(reach.peak, high)
        if attached:
            reach.top = max(reach.top, high)
        else:
            reach.sent_to = max(reach.sent_to, high)
            # A child process's steps say nothing of how far the training has got.
            trainers = (steps_of([e]) for e in reversed(entries) if not getattr(e, "side", False))
            latest = next(filter(None, trainers), None)
            reach.redoing = reach.redoing if latest is None else latest[-1] <= reach.top

    def _present_ends(self) -> Mapping[int, int]:
        attempt, offset = self.track.position
        return {attempt: min(offset, self.track.sources[attempt].size()), **self.attached}


def goes_back(entries: Sequence[Entry]) -> bool:
    """Whether this batch of a `Track` ends with a record that takes points back."""
    return bool(entries) and isinstance(entries[-1], GOING_BACK)


def ends(entries: Sequence[Entry]) -> bool:
    """Whether this batch is the last of a journal that was closed."""
    return bool(entries) and isinstance(entries[-1], End)


def steps_of(entries: Sequence[Entry]) -> list[int]:
    """The steps of the points, in order. Of a table only the extremes, and its last."""
    steps: list[int] = []
    for entry in entries:
        if isinstance(entry, (Scalars, Media)):
            steps.append(entry[0])
        elif isinstance(entry, ScalarTable):
            steps += map(int, (entry.steps.min(), entry.steps.max(), entry.steps[-1]))
    return steps


def names_of(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        if isinstance(entry, Media):
            yield entry.name
        elif isinstance(entry, Scalars | ScalarTable):
            yield from entry.names


def as_rows(entries: Iterable[Entry]) -> Iterator[Any]:
    """With each table as the rows that it stands for."""
    for entry in entries:
        yield from entry.rows() if isinstance(entry, ScalarTable) else (entry,)
