"""Turning many rows of a journal into a block of columns at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import SIDE, Array, Block, Cells, Key, Rows
from burn_telemetry._journal.frames import (
    CHECKSUM,
    CLOCKS,
    KIND_AT,
    LOOSE_CELL,
    LOOSE_HEAD,
    NAME_ID,
    ROW_PREFIX,
    Shape,
)
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import unaligned

_CELLS_AT = LOOSE_HEAD.size
_VALID_TYPE = np.isin(np.arange(256), list(b"dqQ"))
# Loose rows are decoded as a table if this many have the same names.
_FEWEST_ALIKE = 32

#: By the names of their numbers and counters: rows, and a line of type codes for each.
_Tables = dict[tuple[tuple[str, ...], tuple[str, ...]], list[tuple[Array, Array]]]


class Frames(NamedTuple):
    """Intact frames in `data`."""

    data: bytes
    starts: Array
    sizes: Array

    def read(self, dtype: str, offsets: Array, count: int | None = None) -> Array:
        """The number at each offset, or a line of `count` numbers."""
        if count is None:
            return unaligned(self.data, dtype)[offsets]
        size = np.dtype(dtype).itemsize
        lines = (len(self.data) - size * count + 1, count)
        return np.ndarray(lines, dtype, self.data, 0, (1, size))[offsets]


def block_of(reader: Reader, frames: Frames, loose: Array, first_order: int) -> Block | None:
    """`frames` are rows, and `loose` marks those without a shape."""
    starts = frames.starts
    flags = np.zeros(len(starts), np.uint8)  # stays 0 for a row that cannot be decoded
    tables: _Tables = defaultdict(list)
    for shape, index in _by_shape(reader, frames, np.flatnonzero(~loose)):
        flags[index] = shape.level | SIDE * shape.side
        types = np.frombuffer(shape.types.encode(), np.uint8)
        lines = np.broadcast_to(types, (len(index), len(types)))
        tables[shape.names, shape.counters].append((index, lines))
    columns: dict[Key, int] = {}
    rest = _Loose(reader, frames, np.flatnonzero(loose), flags)
    rest.move_alike(tables)
    scattered = rest.cells(columns)
    if not flags.all():
        known = flags > 0
        reader.unreadable += len(flags) - int(known.sum())
        frames = Frames(frames.data, starts[known], frames.sizes[known])
        return block_of(reader, frames, loose[known], first_order) if known.any() else None
    # For each column of each table, its number in the block and its length.
    numbers, lengths, pieces = [], [], []
    for (names, counters), groups in tables.items():
        keys = [Key(name, False) for name in names] + [Key(name, True) for name in counters]
        numbers += [columns.setdefault(key, len(columns)) for key in keys]
        lengths += [sum(len(index) for index, _ in groups)] * len(keys)
        pieces.append(_table_cells(frames, groups, len(keys)))
    if not columns:
        return None
    step, epoch, time = (frames.read(dtype, starts + ROW_PREFIX + at) for dtype, at in CLOCKS)
    rows = Rows(starts + first_order, step, epoch, time, flags)
    pieces += [scattered[1]] if scattered else []
    cells = Cells(*map(np.concatenate, zip(*pieces, strict=True))) if pieces[1:] else pieces[0]
    if not scattered and len(numbers) == len(columns):
        return Block(rows, list(columns), np.cumsum([0, *lengths]), cells)
    column = np.array(numbers, np.int32).repeat(np.array(lengths, np.int64))
    column = np.concatenate([column, scattered[0]]) if scattered else column
    return Block.gather(rows, list(columns), column, cells, by_row=len(pieces) == 1)


def _by_shape(reader: Reader, frames: Frames, index: Array) -> Iterator[tuple[Shape, Array]]:
    if not len(index):
        return
    marks = frames.sizes[index] << 32 | frames.read("<u4", frames.starts[index] + KIND_AT + 1)
    order = np.argsort(marks, kind="stable")
    for group in np.split(index[order], np.flatnonzero(np.diff(marks[order])) + 1):
        at = frames.starts[group[0]]
        if shape := reader.find_shape(frames.data[at : at + ROW_PREFIX]):
            yield shape, group


def _table_cells(frames: Frames, groups: list[tuple[Array, Array]], width: int) -> Cells:
    index, types = groups[0]
    if len(groups) > 1:
        index, types = map(np.concatenate, zip(*groups, strict=True))
        order = np.argsort(index)
        index, types = index[order], types[order]
    bits = frames.read("<u8", frames.starts[index] + _CELLS_AT, width)
    return Cells(np.tile(index.astype(np.int32), width), bits.T.ravel(), types.T.ravel())


class _Loose:
    """The loose rows that are yet to be decoded. It sets `flags` for those that make sense."""

    def __init__(self, reader: Reader, frames: Frames, index: Array, flags: Array) -> None:
        self._reader = reader
        self._frames = frames
        self._flags = flags
        starts = frames.starts[index]
        counts, odd = np.divmod(frames.sizes[index] - _CELLS_AT - CHECKSUM.size, LOOSE_CELL)
        level, side = (frames.read("u1", starts + KIND_AT + at) for at in (1, 2))
        counters = frames.read("<u2", starts + KIND_AT + 3)
        sound = (odd == 0) & (counters < counts) & (level >= 1) & (level <= 3)
        flags[index[sound]] = (level | (side > 0) * SIDE)[sound]
        self._rows = np.stack([index, starts, counts, counters])[:, sound]

    def move_alike(self, tables: _Tables) -> None:
        """Takes out the rows with the names of the middle one, for as long as those are many."""
        while (left := self._rows.shape[1]) >= _FEWEST_ALIKE:
            index, starts, counts, counters = self._rows
            _, start, width, clocks = self._rows[:, left // 2].tolist()
            ids_at = _CELLS_AT + 8 * width
            ids = self._frames.data[start + ids_at : start + ids_at + NAME_ID * width]
            alike = np.flatnonzero((counts == width) & (counters == clocks))
            found = self._frames.read("u1", starts[alike] + ids_at, len(ids))
            alike = alike[(found == np.frombuffer(ids, np.uint8)).all(axis=1)]
            if len(alike) < max(_FEWEST_ALIKE, left // 8):
                return
            places = range(0, len(ids), NAME_ID)
            named = (self._reader.find_name(ids[at : at + NAME_ID]) for at in places)
            names = tuple(name for name in named if name is not None)
            types = self._frames.read("u1", starts[alike] + ids_at + len(ids), width)
            if len(names) < width or types.tobytes().translate(None, b"dqQ"):
                return
            tables[names[: width - clocks], names[width - clocks :]].append((index[alike], types))
            self._rows = np.delete(self._rows, alike, axis=1)

    def cells(self, columns: dict[Key, int]) -> tuple[Array, Cells] | None:
        """Each cell's column, and the cells."""
        index, starts, counts, counters = self._rows
        if not len(index):
            return None
        row = index.astype(np.int32).repeat(counts)
        firsts, place = np.cumsum(counts) - counts, np.arange(len(row))

        def read(dtype: str, skipped: int, width: int) -> Array:
            offsets = (starts + _CELLS_AT + skipped * counts - width * firsts).repeat(counts)
            offsets += width * place
            return self._frames.read(dtype, offsets)

        # The byte after an id makes way for the mark of a counter.
        ids = read("<i8", 8, NAME_ID) & ((1 << 8 * NAME_ID) - 1)
        if counters.any():
            ids[place >= (firsts + counts - counters).repeat(counts)] |= 1 << 8 * NAME_ID
        distinct, which = _distinct(ids)
        own = []
        for number in distinct.tolist():
            name = self._reader.find_name(number.to_bytes(8, "little")[:NAME_ID])
            key = None if name is None else Key(name, number >> 8 * NAME_ID > 0)
            own.append(-1 if key is None else columns.setdefault(key, len(columns)))
        column, types = np.array(own, np.int32)[which], read("u1", 8 + NAME_ID, 1)
        if -1 in own or types.tobytes().translate(None, b"dqQ"):
            self._flags[row[(column < 0) | ~_VALID_TYPE[types]]] = 0
        return column, Cells(row, read("<u8", 0, 8), types)


def _distinct(ids: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, and without sorting where the low bits tell all apart."""
    slots = ids & 0xFFFF
    table = np.full(1 << 16, -1)
    table[slots] = ids
    if not np.array_equal(table[slots], ids):
        return np.unique(ids, return_inverse=True)
    used = table >= 0
    return table[used], (np.cumsum(used, dtype=np.int32) - 1)[slots]
