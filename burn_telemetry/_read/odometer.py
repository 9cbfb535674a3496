"""Where the training stands by its journals: its step, its epoch, and each attempt's steps."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import SIDE, Part, Rows
from burn_telemetry._model.records import EpochEnd, Media, Rollback

#: Only this many of the latest ends of epochs are kept.
EPOCH_ENDS = 1000


class _LastRow(NamedTuple):
    """The last row of a block on one of the two clocks."""

    side: bool
    step: int
    epoch: int


@dataclass
class Odometer:
    """Each pair is the trainer's, and then that of side rows, which counts if it is alone."""

    #: `[the step last logged, the present epoch]`.
    clocks: list[list[int] | None] = field(default_factory=lambda: [None, None])
    #: `[attempt, lowest step, highest step]` for each attempt.
    ranges: list[list[list[int]]] = field(default_factory=lambda: [[], []])
    #: `[epoch, its last step]`.
    epoch_ends: list[list[int]] = field(default_factory=list)
    #: `[attempt, the time of its last row]` for each attempt.
    last_times: list[list[Any]] = field(default_factory=list)
    #: The order of the trainer's first row.
    first_row: int | None = None

    def step_and_epoch(self) -> tuple[int, int]:
        step, epoch = self.clocks[0] or self.clocks[1] or (-1, 0)
        return step, epoch

    def attempt_steps(self) -> dict[int, tuple[int, int]]:
        return {attempt: (low, high) for attempt, low, high in self.ranges[0] or self.ranges[1]}

    def add(self, part: Part) -> None:
        """Takes the next part of the run's own journals."""
        timeline = list(part.events)
        if part.block is not None:
            timeline += self._add_rows(part.attempt, part.block.rows)
        for _, record in sorted(timeline, key=lambda pair: pair[0]):
            self._follow(part.attempt, record)
        del self.epoch_ends[:-EPOCH_ENDS]

    def _add_rows(self, attempt: int, rows: Rows) -> list[tuple[int, _LastRow]]:
        if not self.last_times or self.last_times[-1][0] != attempt:
            self.last_times.append([attempt, 0.0])
        self.last_times[-1][1] = rows.time.item(-1)
        lasts = []
        for side in (False, True):
            own = np.flatnonzero((rows.flags & SIDE > 0) == side)
            if len(own):
                if not side and self.first_row is None:
                    self.first_row = rows.order.item(own[0])
                steps, last = rows.step[own], own[-1]
                self._cover(attempt, side, int(steps.min()), int(steps.max()))
                row = _LastRow(side, rows.step.item(last), rows.epoch.item(last))
                lasts.append((rows.order.item(last), row))
        return lasts

    def _follow(self, attempt: int, record: Any) -> None:
        if isinstance(record, _LastRow):
            self.clocks[record.side] = [record.step, record.epoch]
        elif isinstance(record, Media) and not record.static:
            side = record.side
            self.clocks[side] = [record.step, record.epoch]
            self._cover(attempt, side, record.step, record.step)
        elif isinstance(record, EpochEnd):
            while self.epoch_ends and self.epoch_ends[-1][0] >= record.epoch:
                self.epoch_ends.pop()
            self.epoch_ends.append([record.epoch, record.step])
            clock = self.clocks[0] or self.clocks[1]
            if clock:
                clock[1] = record.epoch + 1
        elif isinstance(record, Rollback) and record.names is None:
            undone = [epoch for epoch, last in self.epoch_ends if last >= record.step]
            self.epoch_ends = [end for end in self.epoch_ends if end[1] < record.step]
            for clock in filter(None, self.clocks):
                clock[:] = min(clock[0], record.step - 1), min([clock[1], *undone])

    def _cover(self, attempt: int, side: bool, low: int, high: int) -> None:
        ranges = self.ranges[side]
        if not ranges or ranges[-1][0] != attempt:
            ranges.append([attempt, low, high])
        ranges[-1][1:] = min(low, ranges[-1][1]), max(high, ranges[-1][2])
