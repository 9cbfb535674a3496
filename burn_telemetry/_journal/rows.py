"""The one decoder of rows. A block of columns, single rows and tables are views of its result."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import (
    FLOAT,
    LEVEL,
    SIDE,
    UNSIGNED,
    Array,
    Block,
    Cells,
    Key,
    Rows,
    exact,
    floats,
)
from burn_telemetry._journal.declarations import Declarations
from burn_telemetry._journal.frames import (
    CHECKSUM,
    CLOCKS,
    KIND_AT,
    LOOSE_CELL,
    LOOSE_HEAD,
    LOOSE_ROW,
    NAME_ID,
    ROW_PREFIX,
    Shape,
)
from burn_telemetry._journal.scan import Frames
from burn_telemetry._model.records import Level, Scalars, ScalarTable

_CELLS_AT = LOOSE_HEAD.size
_VALID_TYPE = np.isin(np.arange(256), list(b"dqQ"))
# Loose rows are decoded as a table if this many have the same names.
_FEWEST_ALIKE = 32
# So many rows of one shape in a row are worth a `ScalarTable`.
_SHORTEST_TABLE = 32
_LINES = 512
_LEVELS: list[Any] = [None, *Level]


class _Alike(NamedTuple):
    """Rows with the same names: their places, and a line of type codes for each."""

    names: tuple[str, ...]
    counters: tuple[str, ...]
    places: Array
    types: Array
    shape: Shape | None = None


class Numbers:
    """Rows and loose rows, decoded. `frames` are those that make sense, and `rows` their clocks."""

    def __init__(self, declarations: Declarations, frames: Frames, first_order: int = 0) -> None:
        flags = self._sort(declarations, frames)
        #: Where in the given frames its own are.
        self.places = np.flatnonzero(flags)
        if len(self.places) < len(flags):
            frames = frames.at(self.places)
            flags = self._sort(declarations, frames)
        self._frames = frames
        clocks = (frames.read(dtype, frames.starts + ROW_PREFIX + at) for dtype, at in CLOCKS)
        step, epoch, time = clocks
        self.rows = Rows(frames.starts + first_order, step, epoch, time, flags)

    def block(self) -> Block | None:
        columns = {key: number for number, key in enumerate(self._scattered_keys)}
        tables: dict[Any, list[_Alike]] = defaultdict(list)
        for group in self._groups:
            tables[group.names, group.counters].append(group)
        # For each column of each table, its number in the block and its length.
        numbers, lengths, pieces = [], [], []
        for (names, counters), groups in tables.items():
            keys = [Key(name, False) for name in names] + [Key(name, True) for name in counters]
            numbers += [columns.setdefault(key, len(columns)) for key in keys]
            lengths += [sum(len(group.places) for group in groups)] * len(keys)
            pieces.append(self._cells_by_column(groups))
        if not columns:
            return None
        scattered = self._scattered
        pieces += [scattered[1]] if scattered else []
        cells = Cells(*map(np.concatenate, zip(*pieces, strict=True))) if pieces[1:] else pieces[0]
        if not scattered and len(numbers) == len(columns):
            return Block(self.rows, list(columns), np.cumsum([0, *lengths]), cells)
        column = np.array(numbers, np.int32).repeat(np.array(lengths, np.int64))
        column = np.concatenate([column, scattered[0]]) if scattered else column
        return Block.gather(self.rows, list(columns), column, cells, by_row=len(pieces) == 1)

    def records(self, places: Array, *, tables: bool) -> Iterator[tuple[list[int], list[Any]]]:
        """Lists of records, each with their `places`, which count all frames of the batch.

        With `tables`, many rows of one shape that no other frame parts are a `ScalarTable`.
        """
        for group in self._groups:
            single = np.ones(len(group.places), bool)
            for stretch in _long_stretches(places[group.places]) if tables else ():
                table = self._table(group, stretch)
                if table is not None:
                    single[stretch] = False
                    yield [places.item(group.places[stretch.start])], [table]
            if single.any():
                own = group.places[single]
                yield places[own].tolist(), self._alike_rows(group, own, group.types[single])
        if self._scattered:
            own, records = self._scattered_rows(*self._scattered)
            yield places[own].tolist(), records

    def finite_names(self) -> tuple[str, ...] | None:
        """The names of all its numbers, or None if one of those is NaN or infinite."""
        cells = [(self._bits(group.places, group.types), group.types) for group in self._groups]
        cells += [self._scattered[1][1:]] if self._scattered else []
        if not all((np.isfinite(bits.view(np.float64)) | (t != FLOAT)).all() for bits, t in cells):
            return None
        names = [key.name for key in self._scattered_keys if not key.is_counter]
        return (*names, *(name for group in self._groups for name in group.names))

    def _sort(self, declarations: Declarations, frames: Frames) -> Array:
        """Groups the rows by their names. Returns their flags, with 0 for nonsense."""
        flags, loose = np.zeros(len(frames.starts), np.uint8), frames.kinds == LOOSE_ROW
        self._groups: list[_Alike] = []
        for shape, places in _by_shape(declarations, frames, ~loose):
            flags[places] = shape.level | SIDE * shape.side
            types = np.frombuffer(shape.types.encode(), np.uint8)
            lines = np.broadcast_to(types, (len(places), len(types)))
            self._groups.append(_Alike(shape.names, shape.counters, places, lines, shape))
        columns: dict[Key, int] = {}
        self._scattered = None
        if loose.any():
            rest = _Loose(declarations, frames, np.flatnonzero(loose), flags)
            self._groups += rest.take_alike()
            self._scattered = rest.cells(columns)
        self._scattered_keys = list(columns)
        return flags

    def _bits(self, places: Array, types: Array) -> Array:
        """A line of numbers for each of these alike rows."""
        return self._frames.read("<u8", self._frames.starts[places] + _CELLS_AT, types.shape[1])

    def _cells_by_column(self, groups: list[_Alike]) -> Cells:
        places, types = groups[0].places, groups[0].types
        if len(groups) > 1:
            places = np.concatenate([group.places for group in groups])
            order = np.argsort(places)
            places, types = places[order], np.concatenate([g.types for g in groups])[order]
        row = np.tile(places.astype(np.int32), types.shape[1])
        is_one_shape = len(groups) == 1 and groups[0].shape is not None
        codes = types[0].repeat(len(places)) if is_one_shape else types.T.ravel()
        return Cells(row, _by_column(self._bits(places, types)), codes)

    def _table(self, group: _Alike, stretch: slice) -> ScalarTable | None:
        """None if a table of floats could not hold these rows exactly."""
        shape, places, types = group.shape, group.places[stretch], group.types[stretch]
        if shape is None or shape.side or UNSIGNED in types[0]:
            return None
        bits, width = self._bits(places, types), len(group.names)
        values = bits[:, :width].view(np.float64).copy()
        whole = np.flatnonzero(types[0, :width] != FLOAT)
        values[:, whole] = floats(bits[:, whole], types[:, whole])
        if len(whole) and np.abs(values[:, whole]).max() >= 2.0**53:
            return None
        counters = {
            name: bits[:, at].view(f"<{shape.types[at]}").copy()
            for at, name in enumerate(group.counters, width)
        }
        rows = self.rows.at(places)
        clocks = rows.step, rows.epoch.astype(np.int64), rows.time
        return ScalarTable(*clocks, shape.level, counters, group.names, values)

    def _alike_rows(self, group: _Alike, places: Array, types: Array) -> list[Scalars]:
        bits, width = self._bits(places, types), len(group.names)
        if group.shape is not None and group.shape.types:
            lines = list(struct.iter_unpack(f"<{group.shape.types}", bits.tobytes()))
        else:
            lines = [tuple(exact(*line)) for line in zip(bits, types, strict=True)]
        counters: list[dict[str, Any]] = [{} for _ in lines]
        if group.counters:
            counters = [dict(zip(group.counters, line[width:], strict=True)) for line in lines]
            lines = [line[:width] for line in lines]
        return self._scalars(places, counters, [group.names] * len(lines), lines)

    def _scattered_rows(self, column: Array, cells: Cells) -> tuple[Array, list[Scalars]]:
        keys = self._scattered_keys
        names = tuple(np.array([key.name for key in keys], object)[column].tolist())
        values = tuple(exact(cells.bits, cells.types))
        firsts = np.flatnonzero(np.diff(cells.row, prepend=-1))
        is_counter = np.array([key.is_counter for key in keys])[column]
        ends = np.append(firsts[1:], len(column))
        middles = ends - np.add.reduceat(is_counter, firsts, dtype=np.int64)
        own = list(map(slice, firsts.tolist(), middles.tolist()))
        counters = [
            dict(zip(names[middle:end], values[middle:end], strict=True)) if middle < end else {}
            for middle, end in zip(middles.tolist(), ends.tolist(), strict=True)
        ]
        places = cells.row[firsts]
        return places, self._scalars(
            places, counters, [names[part] for part in own], [values[part] for part in own]
        )

    def _scalars(self, places: Array, *fields: list[Any]) -> list[Scalars]:
        """`fields` are the counters, the names and the values of each row."""
        _, step, epoch, time, flags = self.rows.at(places)
        levels = map(_LEVELS.__getitem__, (flags & LEVEL).tolist())
        clocks, sides = (step.tolist(), epoch.tolist(), time.tolist()), (flags & SIDE > 0).tolist()
        rows = zip(*clocks, levels, *fields, sides, strict=True)
        return list(map(tuple.__new__, [Scalars] * len(sides), rows))


def _by_column(lines: Array) -> Array:
    """`lines.T.ravel()`, so many lines at a time that they stay in the processor's cache."""
    columns = np.empty(lines.shape[::-1], lines.dtype)
    for at in range(0, len(lines), _LINES):
        columns[:, at : at + _LINES] = lines[at : at + _LINES].T
    return columns.ravel()


def _long_stretches(places: Array) -> list[slice]:
    if len(places) < _SHORTEST_TABLE:
        return []
    edges = np.concatenate([[0], np.flatnonzero(np.diff(places) > 1) + 1, [len(places)]])
    long = np.flatnonzero(np.diff(edges) >= _SHORTEST_TABLE)
    return list(map(slice, edges[long].tolist(), edges[long + 1].tolist()))


def _by_shape(
    declarations: Declarations, frames: Frames, chosen: Array
) -> Iterator[tuple[Shape, Array]]:
    places = np.flatnonzero(chosen)
    if not len(places):
        return
    marks, groups = frames.where(chosen).marks(), [places]
    if (marks != marks[0]).any():
        order = np.argsort(marks, kind="stable")
        groups = np.split(places[order], np.flatnonzero(np.diff(marks[order])) + 1)
    for group in groups:
        at = frames.starts[group[0]]
        shape = declarations.shape(frames.data[at : at + ROW_PREFIX])
        if shape is not None:
            yield shape, group


class _Loose:
    """The loose rows that are yet to be decoded. It sets `flags` for those that make sense."""

    def __init__(
        self, declarations: Declarations, frames: Frames, index: Array, flags: Array
    ) -> None:
        self._declarations = declarations
        self._frames = frames
        self._flags = flags
        starts = frames.starts[index]
        counts, odd = np.divmod(frames.sizes[index] - _CELLS_AT - CHECKSUM.size, LOOSE_CELL)
        level, side = (frames.read("u1", starts + KIND_AT + at) for at in (1, 2))
        counters = frames.read("<u2", starts + KIND_AT + 3)
        sound = (odd == 0) & (counters < counts) & (level >= 1) & (level <= 3)
        flags[index[sound]] = (level | (side > 0) * SIDE)[sound]
        self._rows = np.stack([index, starts, counts, counters])[:, sound]

    def take_alike(self) -> Iterator[_Alike]:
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
            named = (self._declarations.name(ids[at : at + NAME_ID]) for at in places)
            names = tuple(name for name in named if name is not None)
            types = self._frames.read("u1", starts[alike] + ids_at + len(ids), width)
            if len(names) < width or types.tobytes().translate(None, b"dqQ"):
                return
            yield _Alike(names[: width - clocks], names[width - clocks :], index[alike], types)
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
            name = self._declarations.name(number.to_bytes(8, "little")[:NAME_ID])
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
    used = np.flatnonzero(table >= 0)
    distinct, table[used] = table[used], np.arange(len(used))
    return distinct, table[slots]
