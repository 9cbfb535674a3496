"""A run's points as columns, from which its curves are read."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from burn_telemetry._journal.blocks import (
    ATTEMPT_BITS,
    FLOAT,
    SIDE,
    STATIC,
    Array,
    Block,
    Rows,
    array_of,
    exact,
    numbers,
    object_array,
    rows_of,
)
from burn_telemetry._journal.bulk import Part
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.records import (
    Definition,
    Entry,
    Media,
    Resumed,
    Rollback,
    Scalars,
    SideMedia,
    Start,
    StaticMedia,
)
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.rule import Rule

_Kind = TypeVar("_Kind")
_NAN_BITS = np.float64(np.nan).view(np.uint64)


class Point(NamedTuple):
    """One value with its full time."""

    value: Any
    step: int
    epoch: int
    time: float
    counters: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Series:
    """All values of one name in the order they were logged; `series[-1]` is the most recent.

    `value` has dtype object unless all are numbers. A counter is NaN where it was not given.
    `attempt` numbers the attempt that logged each point, and is -1 for an attached job.
    """

    name: str
    value: Array
    step: Array
    epoch: Array
    time: Array
    counters: Mapping[str, Array]
    attempt: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, index: int) -> Point:
        counters = {name: column.item(index) for name, column in self.counters.items()}
        clocks = (self.step.item(index), self.epoch.item(index), self.time.item(index))
        return Point(self.value.item(index), *clocks, counters)

    def __iter__(self) -> Iterator[Point]:
        return (self[index] for index in range(len(self)))


class Points(NamedTuple):
    """All points of one name in the order logged, whether or not they are on its curve."""

    rows: Rows
    value: Array
    counters: Mapping[str, Array]
    #: As `Rule.left_at` gives it, and the places of the points on the curve.
    left_at: Array | None
    curve: Array | slice


class Columns:
    """Gathers the records of one rank. `resolve` turns what a `Media` holds into its value."""

    def __init__(self, resolve: Callable[[Any], Any] = lambda value: value) -> None:
        self.resolve = resolve
        self.facts = Facts()
        self.media: dict[str, list[tuple[int, Media]]] = defaultdict(list)
        self._rule = Rule()
        self._blocks: list[Block] = []
        #: By name its blocks, each with the name's column there and the counters' columns.
        self._numbers: dict[str, list[tuple[Block, int, dict[str, int]]]] = defaultdict(list)
        self._rows: list[tuple[int, Scalars]] = []
        self._attempt = self._count = 0

    @property
    def params(self) -> dict[str, Any]:
        return self.facts.params()

    @property
    def definitions(self) -> dict[str, Definition]:
        return self.facts.definitions().by_name(self.logged_names())

    @property
    def artifacts(self) -> dict[str, Path]:
        return self.facts.artifacts()

    @property
    def was_resumed(self) -> bool:
        return self._rule.was_resumed

    @property
    def blocks(self) -> list[Block]:
        self._settle()
        return self._blocks

    def events(self, kind: type[_Kind]) -> list[_Kind]:
        """The records of any kind other than numbers and media."""
        return self.facts.events(kind)

    def add_part(self, part: Part) -> None:
        if part.block is not None:
            self._add_block(part.block)
        for order, record in part.events:
            self._add(order, record)

    def extend(self, records: Sequence[Entry], attempt: int | None = None) -> None:
        """Adds the decoded records of `attempt`; by default, of the one that started last."""
        for record in records:
            if attempt is None and isinstance(record, Start | Resumed):
                self._attempt = record.attempt
            elif isinstance(record, Rollback):
                record = record._replace(attached=dict.fromkeys(record.attached, self._count + 1))
            self._count += 1
            journal = self._attempt if attempt is None else attempt
            self._add((journal << ATTEMPT_BITS) + self._count, record)

    def snapshot(self) -> Columns:
        """A copy that later additions do not reach."""
        self._settle()
        frozen = Columns(self.resolve)
        frozen.facts, frozen._rule = self.facts.copy(), copy.deepcopy(self._rule)
        frozen._blocks = list(self._blocks)
        frozen._numbers.update({name: list(found) for name, found in self._numbers.items()})
        frozen.media.update({name: list(found) for name, found in self.media.items()})
        return frozen

    def logged_names(self) -> list[str]:
        """Every name, in the order of first use for numbers."""
        return list(dict.fromkeys([*self.number_names(), *self.media]))

    def number_names(self) -> list[str]:
        self._settle()
        return list(self._numbers)

    def names(self, all: bool = False) -> list[str]:
        """The names that have a curve; with `all`, every name ever logged."""
        names = sorted(self.logged_names())
        if all or not self._rule.can_empty_a_curve:
            return names
        return [name for name in names if len(self.unresolved(name))]

    def number_curve(self, name: str) -> tuple[Array, Rows]:
        """The numbers on the curve of `name`."""
        rows, values, _, _, keep = self.points(name)
        if values.dtype != object:
            return values[keep], Rows(*(array[keep] for array in rows))
        places = np.arange(len(values))[keep]
        places = places[np.array([isinstance(v, int | float) for v in values[keep]], bool)]
        return values[places].astype(float), Rows(*(array[places] for array in rows))

    def unresolved(self, name: str, all: bool = False) -> Series:
        """The series of `name`, with its media not yet read."""
        points = self.points(name)
        rows, keep = points.rows, slice(None) if all else points.curve
        attempt = rows.order[keep] >> ATTEMPT_BITS
        attempt[attempt >= ATTACHED] = -1
        counters = {counter: column[keep] for counter, column in points.counters.items()}
        clocks = (rows.step[keep], rows.epoch[keep].astype(np.int64), rows.time[keep])
        return Series(name, points.value[keep], *clocks, counters, attempt)

    def points(self, name: str) -> Points:
        self._settle()
        pieces = [_Piece.of(*found) for found in self._numbers.get(name, ())]
        media = self.media.get(name, [])
        parts = [piece.rows for piece in pieces]
        if media or not pieces:
            parts.append(rows_of((at, r.step, r.epoch, r.time, media_flags(r)) for at, r in media))
        rows = Rows(*map(np.concatenate, zip(*parts, strict=True)))
        value = _joined([piece.value for piece in pieces], [r.value for _, r in media], True)
        holders = [*(piece.counters for piece in pieces), *(r.counters for _, r in media)]
        counters = {
            counter: _joined(
                [piece.counters.get(counter) or _absent(len(piece.rows.step)) for piece in pieces],
                [record.counters.get(counter, np.nan) for _, record in media],
                False,
            )
            for counter in dict.fromkeys(counter for holder in holders for counter in holder)
        }
        if (rows.order[1:] < rows.order[:-1]).any():
            order = np.argsort(rows.order, kind="stable")
            rows, value = Rows(*(array[order] for array in rows)), value[order]
            counters = {counter: column[order] for counter, column in counters.items()}
        left_at = self._rule.left_at(name, rows)
        curve = slice(None) if left_at is None else self._rule.curve(rows, left_at)
        return Points(rows, value, counters, left_at, curve)

    def _add(self, order: int, record: Entry) -> None:
        if isinstance(record, Scalars):
            self._rows.append((order, record))
        elif isinstance(record, Media):
            self.media[record.name].append((order, record))
        else:
            self.facts.add(order, record)
            self._rule.note(order, record)

    def _add_block(self, block: Block) -> None:
        self._blocks.append(block)
        counters = {key.name: index for index, key in enumerate(block.keys) if key.is_counter}
        for index, key in enumerate(block.keys):
            if not key.is_counter:
                self._numbers[key.name].append((block, index, counters))

    def _settle(self) -> None:
        if self._rows:
            self._add_block(Block.of(self._rows))
            self._rows = []


def media_flags(record: Media) -> int:
    side, static = isinstance(record, SideMedia), isinstance(record, StaticMedia)
    return record.level | SIDE * side | STATIC * static


class _Piece(NamedTuple):
    """One name in one block. Numbers are pairs of their bits and their types."""

    rows: Rows
    value: tuple[Array, Array]
    counters: dict[str, tuple[Array, Array]]

    @classmethod
    def of(cls, block: Block, index: int, counter_columns: dict[str, int]) -> _Piece:
        row, bits, types = block.column(index)
        rows = block.rows
        if len(row) < len(rows.step):
            rows = Rows(*(array[row] for array in rows))
        counters = {}
        for name, column in counter_columns.items():
            cells = block.column(column)
            if len(cells.row) == len(block.rows.step):
                counters[name] = (cells.bits[row], cells.types[row])
                continue
            at = np.minimum(np.searchsorted(cells.row, row), len(cells.row) - 1)
            if (given := cells.row[at] == row).any():
                given_types = np.where(given, cells.types[at], np.uint8(FLOAT))
                counters[name] = (np.where(given, cells.bits[at], _NAN_BITS), given_types)
        return cls(rows, (bits, types), counters)


def _absent(count: int) -> tuple[Array, Array]:
    return np.full(count, _NAN_BITS), np.full(count, FLOAT, np.uint8)


def _joined(pieces: list[tuple[Array, Array]], more: list[Any], as_objects: bool) -> Array:
    """The numbers of `pieces`, and then `more`."""
    bits, types = map(np.concatenate, zip(*pieces or [_absent(0)], strict=True))
    if not more:
        return numbers(bits, types)
    return (object_array if as_objects else array_of)([*exact(bits, types), *more])
