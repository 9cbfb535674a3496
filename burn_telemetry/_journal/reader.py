"""Decoding the frames of one journal into records."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from burn_telemetry._journal import frames
from burn_telemetry._journal.events import parse_event
from burn_telemetry._journal.frames import (
    CHECKSUM,
    CLOCKS,
    EVENT,
    KIND_AT,
    LOOSE_CELL,
    LOOSE_HEAD,
    LOOSE_ROW,
    NAME_ID,
    NAMES,
    ROW,
    ROW_PREFIX,
    SHAPE,
    Shape,
    json_payload,
    name_id,
    parse_names,
)
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import JournalSource, Scanner
from burn_telemetry._model.records import Entry, Level, Scalars, ScalarTable, SideScalars

# A row of format 1 names one of this many latest shapes.
_SHAPE_WINDOW = 1024
_SHORTEST_TABLE = 32
_SIDE_KINDS = (Scalars, SideScalars)
_prefix = itemgetter(slice(ROW_PREFIX))


class Reader:
    """Decodes the frames of a journal from `offset` on. What it cannot decode is in `problems`."""

    def __init__(self, folder: RunFolder, source: JournalSource, offset: int = 0) -> None:
        self.scanner = Scanner(source, offset)
        self.unreadable = 0
        self._folder = folder
        self._shapes: dict[bytes, Shape] = {}
        self._searched: set[bytes] = set()
        self._names: dict[bytes, str] = {}
        self._likely_names: Iterable[str] = ()
        self._names_searched_at = 0

    def entries(self, frames: list[bytes], *, tables: bool = False) -> list[Any]:
        """The records of every kind. Raises `OSError` if a declaration cannot be looked up.

        Rows may come joined. With `tables`, many of one shape are a `ScalarTable` if they can be.
        """
        self.forget_old_shapes()
        records: list[Entry] = []
        new = tuple.__new__
        for prefix, group in groupby(frames, _prefix):
            shape = self._shapes.get(prefix) or self.find_shape(prefix)
            if shape is None:
                records.extend(filter(None, map(self.decode, group)))
                continue
            rows = b"".join(group)
            if tables and (table := _table(shape, rows)):
                records.append(table)
                continue
            kind = _SIDE_KINDS[shape.side]
            level, names, counters = shape.level, shape.names, shape.counters
            end = 4 + len(names)
            for row in shape.frames.iter_unpack(rows):
                clocks = dict(zip(counters, row[end:], strict=True)) if counters else {}
                fields = (row[1], row[2], row[3], level, clocks, names, row[4:end])
                records.append(new(kind, fields))
        return records

    def events(self, frames: list[bytes]) -> Iterator[Any]:
        """The records that are not rows."""
        self.forget_old_shapes()
        return filter(None, (self.decode(f) for f in frames if f[KIND_AT] not in (ROW, LOOSE_ROW)))

    def problems(self, label: str) -> list[str]:
        scanner = self.scanner
        return damage(label, scanner.damaged, scanner.damaged_tail(), self.unreadable)

    def decode(self, frame: bytes) -> Any:
        """The record in a frame that is not a row of a known shape, if it holds one."""
        kind = frame[KIND_AT]
        try:
            if kind == LOOSE_ROW:
                return self._loose_row(frame)
            if kind == EVENT:
                return parse_event(json_payload(frame), self._folder)
            if kind == SHAPE:
                shape = Shape.parse(frame)
                self._shapes[shape.prefix] = shape
            elif kind == NAMES:
                self._names.update((name_id(name), name) for name in parse_names(frame))
            elif kind == ROW:
                self.unreadable += 1
        except frames.MALFORMED:
            self.unreadable += 1
        return None

    def find_shape(self, prefix: bytes) -> Shape | None:
        """If need be it looks all over the journal: the declaration is earlier, or damaged."""
        if prefix[KIND_AT] == ROW and prefix not in self._shapes and prefix not in self._searched:
            wanted = int.from_bytes(prefix[KIND_AT + 1 :], "little")
            for frame in self.scanner.source.declarations():
                try:
                    shape = Shape.parse(frame) if frame[KIND_AT] == SHAPE else None
                except frames.MALFORMED:
                    continue
                has_room = len(self._shapes) < _SHAPE_WINDOW
                if shape and (has_room or abs(shape.number - wanted) < _SHAPE_WINDOW):
                    self._shapes[shape.prefix] = shape
                if shape and shape.prefix == prefix and has_room:
                    break
            if prefix not in self._shapes:
                self._searched.add(prefix)
        return self._shapes.get(prefix)

    def find_name(self, identifier: bytes) -> str | None:
        source = self.scanner.source
        if identifier not in self._names:
            self._names.update((name_id(name), name) for name in self._likely_names)
            self._likely_names = ()
        # Searching again only once the journal has doubled keeps the work linear.
        if identifier not in self._names and (size := source.size()) > 2 * self._names_searched_at:
            for frame in source.declarations():
                if frame[KIND_AT] == NAMES:
                    self.decode(frame)
            self._names_searched_at = size
        return self._names.get(identifier)

    def forget_old_shapes(self) -> None:
        """A journal of format 1 may have a shape for each row."""
        if len(self._shapes) > 4 * _SHAPE_WINDOW:
            self._shapes = dict(list(self._shapes.items())[-2 * _SHAPE_WINDOW :])

    def shapes(self) -> list[Shape]:
        return list(self._shapes.values())[-_SHAPE_WINDOW:]

    def expect(self, shapes: Iterable[Shape], names: Iterable[str]) -> None:
        """Spares a reader that starts in the middle the search for these declarations."""
        self._shapes.update((shape.prefix, shape) for shape in shapes)
        self._likely_names = names

    def _loose_row(self, frame: bytes) -> Scalars:
        *_, level, side, counters, step, epoch, time = LOOSE_HEAD.unpack_from(frame)
        count, odd = divmod(len(frame) - LOOSE_HEAD.size - CHECKSUM.size, LOOSE_CELL)
        types_at = len(frame) - CHECKSUM.size - count
        types = frame[types_at : -CHECKSUM.size]
        if odd or counters >= count or types.strip(b"dqQ"):
            raise ValueError("the row's size and types do not match")
        values = struct.unpack_from(b"<" + types, frame, LOOSE_HEAD.size)
        ids = struct.unpack_from(f"{NAME_ID}s" * count, frame, types_at - NAME_ID * count)
        try:
            names = tuple(map(self._names.__getitem__, ids))
        except KeyError:
            for identifier in ids:
                self.find_name(identifier)
            names = tuple(map(self._names.__getitem__, ids))
        end = count - counters
        clocks = dict(zip(names[end:], values[end:], strict=True)) if counters else {}
        return _SIDE_KINDS[side](step, epoch, time, Level(level), clocks, names[:end], values[:end])


def _table(shape: Shape, data: bytes) -> ScalarTable | None:
    count = len(data) // (size := shape.frame_size)
    if count < _SHORTEST_TABLE or shape.side or "Q" in shape.types:
        return None
    steps, epochs, times = (
        np.ndarray(count, dtype, data, ROW_PREFIX + at, size) for dtype, at in CLOCKS
    )
    width = len(shape.names)
    cells = np.ndarray((count, len(shape.types)), "<f8", data, LOOSE_HEAD.size, (size, 8))
    values = cells[:, :width].astype(np.float64)
    if whole := [index for index, code in enumerate(shape.types[:width]) if code == "q"]:
        values[:, whole] = cells.view("<i8")[:, whole]
        if np.abs(values[:, whole]).max() >= 2.0**53:
            return None
    clocks = steps.astype(np.int64), epochs.astype(np.int64), times.astype(np.float64)
    counters = {
        name: cells[:, at].view(f"<{shape.types[at]}").copy()
        for at, name in enumerate(shape.counters, width)
    }
    return ScalarTable(*clocks, shape.level, counters, shape.names, values)


def damage(
    label: str, stretches: Iterable[Sequence[int]], tail: int | None, unreadable: int
) -> list[str]:
    found = [f"{label}: bytes {a} to {b} are damaged" for a, b in stretches]
    if tail is not None:
        found.append(f"{label}: the bytes from {tail} on are damaged")
    if unreadable:
        found.append(f"{label}: {unreadable} records cannot be decoded")
    return found
