"""Rows of numbers as columns."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._journal.frames import type_codes
from burn_telemetry._model.records import (
    Media,
    Rewind,
    Rollback,
    Scalars,
    StartedOver,
)

Array = NDArray[Any]

#: A record's `order` is its attempt, shifted by this many bits, plus its offset in that journal.
ATTEMPT_BITS = 44
#: The bits of `Rows.flags`.
LEVEL, SIDE, STATIC = 3, 4, 8
FLOAT, SIGNED, UNSIGNED = b"dqQ"
#: The records that take points back. Each comes after all else in its `Part`.
GOING_BACK = (Rollback, Rewind, StartedOver)
_DTYPES = {FLOAT: np.float64, SIGNED: np.int64, UNSIGNED: np.uint64}


class Key(NamedTuple):
    name: str
    is_counter: bool


class Rows(NamedTuple):
    """When each row was logged."""

    order: Array
    step: Array
    epoch: Array
    time: Array
    flags: Array

    @classmethod
    def joined(cls, pieces: Iterable[Rows]) -> Rows:
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def at(self, places: Array | slice) -> Rows:
        if not isinstance(places, slice) and places.dtype == np.int32:
            places = places.astype(np.intp)  # NumPy would do it for each array
        return Rows(*[array[places] for array in self])


class Cells(NamedTuple):
    """Numbers as their 8 bytes and type codes, each with the index of its row."""

    row: Array
    bits: Array
    types: Array


class Block:
    """Consecutive rows of a journal. Column `i` is `cells[starts[i]:starts[i + 1]]`, by row."""

    def __init__(self, rows: Rows, keys: Sequence[Key], starts: Array, cells: Cells) -> None:
        self.rows = rows
        self.keys = keys
        self.starts = starts
        self.cells = cells

    @classmethod
    def gather(
        cls, rows: Rows, keys: Sequence[Key], column: Array, cells: Cells, *, by_row: bool
    ) -> Block:
        """From cells in any order, each in its `column`. It is quicker if they come `by_row`."""
        column = column.astype(np.min_scalar_type(len(keys)), copy=False)
        order = np.argsort(column, kind="stable")
        if not by_row:
            places = (column[order].astype(np.int64) << 32) + cells.row[order]
            order = order[np.argsort(places, kind="stable")]
        starts = np.searchsorted(column[order], np.arange(len(keys) + 1, dtype=column.dtype))
        return cls(rows, keys, starts, Cells(*(array[order] for array in cells)))

    @classmethod
    def of(cls, records: Sequence[tuple[int, Scalars]]) -> Block:
        """From decoded rows, each with its order."""
        columns: dict[tuple[str, bool], int] = {}
        column, row, values = [], [], []
        for index, (_, record) in enumerate(records):
            keys = [(n, False) for n in record.names] + [(n, True) for n in record.counters]
            column += [columns.setdefault(key, len(columns)) for key in keys]
            row += [index] * len(keys)
            values += [*record.values, *record.counters.values()]
        types = type_codes(values)
        bits = np.frombuffer(struct.Struct("<" + types).pack(*values), np.uint64)
        cells = Cells(np.array(row), bits, np.frombuffer(types.encode(), np.uint8))
        rows = rows_of(
            (order, r.step, r.epoch, r.time, r.level | SIDE * r.side) for order, r in records
        )
        return cls.gather(rows, [*map(Key._make, columns)], np.array(column), cells, by_row=True)

    @classmethod
    def joined(cls, blocks: Sequence[Block]) -> Block:
        """From blocks in the order logged."""
        if len(blocks) == 1:
            return blocks[0]
        columns: dict[Key, int] = {}
        column, cells, first_row = [], [], 0
        for block in blocks:
            numbers = [columns.setdefault(key, len(columns)) for key in block.keys]
            column.append(np.array(numbers, np.int32).repeat(np.diff(block.starts)))
            cells.append(block.cells._replace(row=block.cells.row + first_row))
            first_row += len(block.rows.step)
        rows = Rows.joined(block.rows for block in blocks)
        every = Cells(*map(np.concatenate, zip(*cells, strict=True)))
        return cls.gather(rows, list(columns), np.concatenate(column), every, by_row=True)

    def column(self, index: int) -> Cells:
        span = slice(self.starts[index], self.starts[index + 1])
        return Cells(*(array[span] for array in self.cells))

    def rows_in(self, index: int) -> Array:
        """The rows of `column(index)`, without its numbers."""
        return self.cells.row[self.starts[index] : self.starts[index + 1]]

    def names_by_rows(self) -> Iterator[tuple[list[str], Rows]]:
        """Its names in groups that are in the same rows, each group with those rows."""
        groups: dict[bytes | None, tuple[list[str], Array]] = {}
        for index, key in enumerate(self.keys):
            if not key.is_counter:
                row = self.rows_in(index)
                some = None if len(row) == len(self.rows.step) else row.tobytes()
                groups.setdefault(some, ([], row))[0].append(key.name)
        for some, (names, row) in groups.items():
            yield names, self.rows if some is None else self.rows.at(row)

    def widths(self) -> Array:
        """How many numbers each row has."""
        count = len(self.rows.step)
        if (np.diff(self.starts) == count).all():
            return np.full(count, len(self.keys))
        return np.bincount(self.cells.row, minlength=count)

    def within(self, names: Collection[str] | None, low: int, high: int) -> Block | None:
        """The part with these names, and all counters, from step `low` to `high`."""
        inside = (self.rows.step >= low) & (self.rows.step <= high)
        wanted = [names is None or key.is_counter or key.name in names for key in self.keys]
        if all(wanted) and inside.all():
            return self
        chosen = inside[self.cells.row] & np.repeat(wanted, np.diff(self.starts))
        counts = np.add.reduceat(chosen, self.starts[:-1], dtype=np.int64)
        keys = [key for key, count in zip(self.keys, counts.tolist(), strict=True) if count]
        if all(key.is_counter for key in keys):
            return None
        row, bits, types = (array[chosen] for array in self.cells)
        used = np.zeros(len(inside), bool)
        used[row] = True
        row = (np.cumsum(used, dtype=np.int32) - 1)[row]
        starts = np.r_[0, np.cumsum(counts[counts > 0])]
        return Block(self.rows.at(used), keys, starts, Cells(row, bits, types))


class Part(NamedTuple):
    """A stretch of one journal: its rows, and its other records with their order."""

    attempt: int
    block: Block | None
    events: list[tuple[int, Any]]


def rows_of_media(media: Iterable[tuple[int, Media]]) -> Rows:
    def flags(record: Media) -> int:
        return record.level | SIDE * record.side | STATIC * record.static

    return rows_of((order, r.step, r.epoch, r.time, flags(r)) for order, r in media)


def rows_of(rows: Iterable[tuple[int, int, int, float, int]]) -> Rows:
    table = np.array(list(rows), "i8,i8,i8,f8,u1")
    return Rows(*(table[field] for field in table.dtype.names or ()))


def floats(bits: Array, types: Array) -> Array:
    """The numbers as float64, which rounds integers beyond 2**53."""
    values = bits.view(np.float64)
    for code in (SIGNED, UNSIGNED):
        if (chosen := types == code).any():
            values = np.where(chosen, bits.view(_DTYPES[code]), values)
    return values


def exact(bits: Array, types: Array) -> list[Any]:
    """The numbers as the ints and floats that were logged."""
    return list(struct.Struct(b"<" + types.tobytes()).unpack(bits.tobytes()))


def numbers(bits: Array, types: Array) -> Array:
    """The numbers in one numeric dtype if that changes none of them, else as objects."""
    if not len(types) or (types == types[0]).all():
        return bits.view(_DTYPES[types[0] if len(types) else FLOAT])
    values = floats(bits, types)
    if np.abs(values[types != FLOAT]).max() < 2.0**53:
        return values
    return array_of(exact(bits, types))


def array_of(items: Sequence[Any]) -> Array:
    """As `numbers`, from ints and floats."""
    array = np.array(items)
    if array.dtype.kind == "f" and any(type(v) is int and float(v) != v for v in items):
        unsigned = all(type(v) is int and v >= 0 for v in items)
        return np.array(items, np.uint64) if unsigned else object_array(items)
    return array


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))
