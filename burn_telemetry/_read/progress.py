"""A running account of one rank's journals, which takes them piece by piece and can be stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from burn_telemetry._journal.blocks import SIDE, Block
from burn_telemetry._journal.bulk import Part
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.definitions import matches
from burn_telemetry._model.records import (
    End,
    EpochEnd,
    Media,
    Rewind,
    Rollback,
    SideMedia,
    Span,
    Start,
    StaticMedia,
)
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.media_needs import note_media
from burn_telemetry._read.stats import Stats, stats_of_block

#: Only this many of the latest ends of epochs are kept.
EPOCH_ENDS = 1000


@dataclass
class Progress:
    """Takes the run's own journals in the order of their attempts, and attached ones at any time.

    Points that only lengthen their curves keep `metrics` true. Anything else makes them `stale`,
    and they then have to be worked out from the whole run.
    """

    metrics: dict[str, Stats] = field(default_factory=dict)
    stale: bool = False
    facts: Facts = field(default_factory=Facts)
    objective: str | None = None
    counters: set[str] = field(default_factory=set)
    attached_names: set[str] = field(default_factory=set)
    media_needs: dict[str, int] = field(default_factory=dict)
    #: By name, a step that none of the run's own points is beyond; and that before this attempt.
    highest: dict[str, int] = field(default_factory=dict)
    highest_before: dict[str, int] = field(default_factory=dict)
    attempt: int = 0
    #: Whether this attempt has logged at steps that an earlier one had reached.
    overlaps: bool = False
    #: The trainer's, and then that of side rows: the step last logged and the present epoch.
    clocks: list[list[int] | None] = field(default_factory=lambda: [None, None])
    #: Likewise, `[attempt, lowest step, highest step]` for each attempt.
    ranges: list[list[list[int]]] = field(default_factory=lambda: [[], []])
    #: `[epoch, its last step]`.
    epoch_ends: list[list[int]] = field(default_factory=list)

    def add(self, attempt: int, part: Part) -> None:
        block, events = part
        note_media(self.media_needs, events)
        if block is not None:
            self.counters.update(key.name for key in block.keys if key.is_counter)
        if attempt >= ATTACHED:
            self._add_attached(part)
            return
        if attempt != self.attempt:
            self.attempt, self.highest_before, self.overlaps = attempt, dict(self.highest), False
        timeline = events if block is None else events + self._add_block(block)
        for order, record in sorted(timeline, key=lambda pair: pair[0]):
            self._add_event(order, record)
        del self.epoch_ends[:-EPOCH_ENDS]

    def _add_attached(self, part: Part) -> None:
        names = {key.name for key in part.block.keys if not key.is_counter} if part.block else set()
        for order, record in part.events:
            if isinstance(record, Media):
                names.add(record.name)
            elif not isinstance(record, Start | End | Span | EpochEnd | Rollback | Rewind):
                self.facts.add(order, record)
        self.attached_names |= names
        self.stale |= bool(names)

    def _add_block(self, block: Block) -> list[tuple[int, Any]]:
        """Returns the last tick of each clock."""
        rows, firsts = block.rows, block.starts[:-1]
        step = rows.step[block.cells.row]
        falls = np.r_[False, step[1:] < step[:-1]]
        falls[firsts] = False
        highs = np.maximum.reduceat(step, firsts).tolist()
        rising = (~np.logical_or.reduceat(falls, firsts)).tolist()
        for key, new, high, rises in zip(
            block.keys, stats_of_block(block), highs, rising, strict=True
        ):
            if not key.is_counter:
                self._reach(key.name, new.first_step, high, rises)
                old = self.metrics.get(key.name)
                self.metrics[key.name] = old.then(new) if old else new
        ticks = []
        for side in (False, True):
            if len(own := np.flatnonzero((rows.flags & SIDE > 0) == side)):
                self._cover(side, int(rows.step[own].min()), int(rows.step[own].max()))
                tick = [side, rows.step.item(own[-1]), rows.epoch.item(own[-1])]
                ticks.append((rows.order.item(own[-1]), tick))
        return ticks

    def _add_event(self, order: int, record: Any) -> None:
        if isinstance(record, list):
            self.clocks[record[0]] = record[1:]
        elif isinstance(record, Media):
            self._reach(record.name, record.step, record.step, True)
            if not isinstance(record, StaticMedia):
                self.clocks[isinstance(record, SideMedia)] = [record.step, record.epoch]
                self._cover(isinstance(record, SideMedia), record.step, record.step)
        elif isinstance(record, EpochEnd):
            while self.epoch_ends and self.epoch_ends[-1][0] >= record.epoch:
                self.epoch_ends.pop()
            self.epoch_ends.append([record.epoch, record.step])
            if clock := self.clocks[0] or self.clocks[1]:
                clock[1] = record.epoch + 1
        elif isinstance(record, Rollback):
            self._roll_back(record)
        elif isinstance(record, Start):
            self.objective = record.objective or self.objective
        elif isinstance(record, Rewind | End):
            self.stale |= self.overlaps or isinstance(record, Rewind)
        elif not isinstance(record, Span):
            self.facts.add(order, record)

    def _reach(self, name: str, low: int, high: int, rises: bool) -> None:
        highest = self.highest.get(name, low)
        if (before := self.highest_before.get(name)) is not None:
            self.overlaps |= low <= before
            self.stale |= low <= before or low < highest or not rises
        self.stale |= name in self.attached_names
        self.highest[name] = max(high, highest)

    def _cover(self, side: bool, low: int, high: int) -> None:
        ranges = self.ranges[side]
        if not ranges or ranges[-1][0] != self.attempt:
            ranges.append([self.attempt, low, high])
        ranges[-1][1:] = min(low, ranges[-1][1]), max(high, ranges[-1][2])
        # A best among steps that are being done again has to be flagged.
        self.stale |= not side and any(low <= earlier[2] for earlier in ranges[:-1])

    def _roll_back(self, rollback: Rollback) -> None:
        self.stale, globs, step = True, rollback.names, rollback.step
        for highest in (self.highest, self.highest_before):
            for name, high in highest.items():
                if high >= step and (globs is None or any(matches(name, g) for g in globs)):
                    highest[name] = step - 1
        if globs is None:
            undone = [epoch for epoch, last in self.epoch_ends if last >= step]
            self.epoch_ends = [end for end in self.epoch_ends if end[1] < step]
            for clock in filter(None, self.clocks):
                clock[:] = min(clock[0], step - 1), min([clock[1], *undone])
