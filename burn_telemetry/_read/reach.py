"""How far each name has got and at what pace: all that the rule remembers of its points."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import SIDE, STATIC, Array, Part, Rows, rows_of_media
from burn_telemetry._model.records import Media

#: The first and the last step of a range.
Steps = tuple[int, int]


class Reach(NamedTuple):
    """One name, over all attempts so far.

    The fields after `highest` count only the points at which the trainer took the name to a new
    highest step, so doing steps again changes none of them.
    """

    lowest: int
    #: No point of its curve is beyond this step.
    highest: int
    advances: int = 0
    #: The sum of the gaps between those points, and the widest gap.
    distance: int = 0
    widest: int = 0
    #: The order of the first and of the last of them.
    first_order: int = 0
    last_order: int = 0

    @property
    def pace(self) -> float:
        """The mean number of steps from one point to the next."""
        return self.distance / max(self.advances - 1, 1)


class Lap(NamedTuple):
    """One name, in the present attempt."""

    low: int
    high: int
    latest: int
    #: The stretch that it is training again. While that has not begun, it is one step long.
    stretch: Steps | None = None
    #: The stretches that have ended.
    stretches: tuple[Steps, ...] = ()

    def all_stretches(self) -> tuple[Steps, ...]:
        has_begun = self.stretch is not None and self.stretch[0] < self.stretch[1]
        return (*self.stretches, self.stretch) if self.stretch and has_begun else self.stretches


class Roles:
    """Which names show where training is, and which are its scores, by the earlier attempts."""

    def __init__(self, reaches: Mapping[str, Reach]) -> None:
        self._reaches = reaches
        self._most = max((reach.advances for reach in reaches.values()), default=0)

    @cached_property
    def scores(self) -> frozenset[str]:
        """The names that were logged at no more than half as many steps as some other."""
        return frozenset(n for n, reach in self._reaches.items() if self._is_rare(reach.advances))

    def leads(self, reach: Reach) -> bool:
        """Whether a name with this reach moved with the training when the run broke off.

        One does not if another was logged twice as often beside it, as the loss is beside an
        evaluation. Nor does one whose phase was over, such as a search for the learning rate.
        """
        advances, first, last = self._table
        outnumbered = (last >= reach.first_order) & (advances >= 2 * reach.advances)
        followed = (first > reach.last_order) & (2 * advances > self._most)
        return reach.advances > 1 and not (outnumbered | followed).any()

    def _is_rare(self, advances: int) -> bool:
        return 2 * advances <= self._most

    @cached_property
    def _table(self) -> Array:
        distinct = {(r.advances, r.first_order, r.last_order) for r in self._reaches.values()}
        return np.array(list(distinct), np.int64).T


def names_by_rows(part: Part) -> Iterator[tuple[list[str], Rows]]:
    """The part's names, with when they were logged. Those of the same calls come together."""
    media: dict[str, list[tuple[int, Media]]] = defaultdict(list)
    for order, record in part.events:
        if isinstance(record, Media):
            media[record.name].append((order, record))
    for names, rows in part.block.names_by_rows() if part.block else ():
        mixed = [name for name in names if name in media] if media else []
        for name in mixed:
            both = Rows.joined([rows, rows_of_media(media.pop(name))])
            yield [name], both.at(np.argsort(both.order))
        if len(mixed) < len(names):
            yield [name for name in names if name not in mixed] if mixed else names, rows
    for name, records in media.items():
        yield [name], rows_of_media(records)


def is_trainers(rows: Rows) -> Array:
    """Which rows are at the trainer's own step."""
    chosen: Array = rows.flags & (SIDE | STATIC) == 0
    return chosen


def gaps(steps: Array) -> Array:
    """From each step to the next. A fall gives a gap that is wider than any real one."""
    moves: Array = steps[1:] - steps[:-1]
    return moves.view(np.uint64)


def extended(reach: Reach | None, rows: Rows, *, in_order: bool = False) -> Reach:
    """The reach of a name once `rows` of it have been added. `in_order`: their steps never fall."""
    step = rows.step
    if reach is None or reach.highest < reach.lowest:  # new, or all of it was taken back
        first = rows.order.item(0)
        reach = Reach(step.item(0), step.item(0), int(is_trainers(rows)[0]), 0, 0, first, first)
    highs = np.concatenate([[reach.highest], step])
    if not (in_order and reach.highest <= step.item(0)):
        highs = np.maximum.accumulate(highs)
    moves = gaps(highs)
    (advanced,) = np.logical_and(moves, is_trainers(rows)).nonzero()
    lowest = min(reach.lowest, step.item(0) if in_order else int(step.min()))
    highest = highs.item(-1)
    if not len(advanced):
        return reach._replace(lowest=lowest, highest=highest)
    moves = moves[advanced] if len(advanced) < len(moves) else moves
    return Reach(
        lowest,
        highest,
        reach.advances + len(advanced),
        reach.distance + int(moves.sum()),
        max(reach.widest, int(moves.max())),
        reach.first_order,
        rows.order.item(advanced[-1]),
    )


def retrained(lap: Lap, steps: Array, before: Reach) -> Lap:
    """Follows a leading name through further steps of the trainer.

    A stretch begins where the name moves on from a step that it had passed `before`, by less than
    twice its pace. A jump from a baseline at step 0 to the checkpoint's step is thus no stretch.
    It ends where the name goes back, or jumps by twice its widest gap.
    """
    begun = None
    if lap.stretch is not None:
        steps = np.concatenate([[lap.stretch[1]], steps])
        begun = lap.stretch[0] if lap.stretch[0] < lap.stretch[1] else None
    moves = gaps(steps)
    starts = np.flatnonzero((moves > 0) & (moves < 2 * before.pace) & (steps[:-1] < before.highest))
    lasts = [*np.flatnonzero(moves >= 2.0 * before.widest).tolist(), len(steps) - 1]
    found, first = [], 0
    for last in lasts:
        at = int(np.searchsorted(starts, first))
        if begun is None and at < len(starts) and starts[at] < last:
            begun = steps.item(starts[at])
        found.append((steps.item(last) if begun is None else begun, steps.item(last)))
        begun, first = None, last + 1
    ended = [(low, high) for low, high in found[:-1] if low < high]
    return lap._replace(stretch=found[-1], stretches=merged([*lap.stretches, *ended]))


def ranges_of(steps: Array, widest: int) -> list[Steps]:
    """Few ranges that hold all of `steps`: one ends at each gap that is wider than `widest`."""
    steps = np.unique(steps)
    breaks = np.flatnonzero(gaps(steps) > float(widest))
    lows, highs = steps[np.r_[0, breaks + 1]], steps[np.r_[breaks, -1]]
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def merged(ranges: list[Steps]) -> tuple[Steps, ...]:
    """The same steps, in ranges that are in order and do not overlap."""
    found: list[Steps] = []
    for low, high in sorted(ranges):
        if found and low <= found[-1][1]:
            found[-1] = found[-1][0], max(high, found[-1][1])
        else:
            found.append((low, high))
    return tuple(found)
