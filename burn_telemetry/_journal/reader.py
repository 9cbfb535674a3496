"""Decoding one journal: into records for destinations, or into columns for analysis."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from burn_telemetry._journal import frames
from burn_telemetry._journal.blocks import Block
from burn_telemetry._journal.events import parse_event
from burn_telemetry._journal.frames import (
    CHECKSUM,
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
from burn_telemetry._model.records import Entry, Level, Record, Resumed, Scalars, SideScalars, Start

#: What a frame with a valid checksum but nonsense inside, or a damaged media file, can raise.
MALFORMED = (*frames.MALFORMED, OSError)
# A row of format 1 names one of this many latest shapes.
_SHAPE_WINDOW = 1024
_SIDE_KINDS = (Scalars, SideScalars)
_DTYPES = {"d": "<f8", "q": "<i8", "Q": "<u8"}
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
        self._names_searched_at = 0

    def records(self, frames: list[bytes]) -> list[Record]:
        return [record for entry in self.entries(frames) if (record := _released(entry))]

    def entries(self, frames: list[bytes]) -> list[Any]:
        """The records of every kind. Raises `OSError` if a declaration cannot be looked up."""
        records: list[Entry] = []
        new = tuple.__new__
        for prefix, group in groupby(frames, _prefix):
            shape = self._shapes.get(prefix) or self.find_shape(prefix)
            if shape is None:
                records.extend(filter(None, map(self.decode, group)))
                continue
            kind = _SIDE_KINDS[shape.side]
            level, names, counters = shape.level, shape.names, shape.counters
            end = 4 + len(names)
            for row in map(shape.row.unpack_from, group):
                clocks = dict(zip(counters, row[end:], strict=True)) if counters else {}
                fields = (row[1], row[2], row[3], level, clocks, names, row[4:end])
                records.append(new(kind, fields))
        return records

    def events(self, frames: list[bytes]) -> Iterator[Any]:
        """The records that are not rows."""
        return filter(None, (self.decode(f) for f in frames if f[KIND_AT] not in (ROW, LOOSE_ROW)))

    def columns(
        self, frames: list[bytes], first: int
    ) -> tuple[list[Block], list[tuple[int, Record]]]:
        """Rows grouped by shape, and the other records, all numbered in order from `first`."""
        events = []
        groups: dict[Shape, list[int]] = defaultdict(list)
        at = 0
        for prefix, group in groupby(map(_prefix, frames)):
            stretch = range(at, at := at + len(list(group)))
            if shape := self._shapes.get(prefix) or self.find_shape(prefix):
                groups[shape].extend(stretch)
            else:
                events += [
                    (first + i, r) for i in stretch if (r := _released(self.decode(frames[i])))
                ]
        return [_block(shape, frames, rows, first) for shape, rows in groups.items()], events

    def problems(self, label: str) -> list[str]:
        found = [f"{label}: bytes {a} to {b} are damaged" for a, b in self.scanner.damaged]
        if self.scanner.tail_is_damaged():
            found.append(f"{label}: the bytes from {self.scanner.offset} on are damaged")
        if self.unreadable:
            found.append(f"{label}: {self.unreadable} records cannot be decoded")
        return found

    def decode(self, frame: bytes) -> Any:
        """The record in a frame that is not a row of a known shape, if it holds one."""
        kind = frame[KIND_AT]
        try:
            if kind == LOOSE_ROW:
                return self._loose_row(frame)
            if kind == EVENT:
                return parse_event(json_payload(frame), self._folder)
            if kind == SHAPE:
                self._remember(Shape.parse(frame))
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
            if prefix not in self._shapes:
                self._searched.add(prefix)
        return self._shapes.get(prefix)

    def find_name(self, identifier: bytes) -> str | None:
        source = self.scanner.source
        # Searching again only once the journal has doubled keeps the work linear.
        if identifier not in self._names and (size := source.size()) > 2 * self._names_searched_at:
            for frame in source.declarations():
                if frame[KIND_AT] == NAMES:
                    self.decode(frame)
            self._names_searched_at = size
        return self._names.get(identifier)

    def _remember(self, shape: Shape) -> None:
        self._shapes[shape.prefix] = shape
        if len(self._shapes) > 4 * _SHAPE_WINDOW:
            del self._shapes[next(iter(self._shapes))]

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


def _released(entry: Any) -> Any:
    if isinstance(entry, Start):
        return Resumed(entry.time, entry.attempt) if entry.attempt else None
    return entry if isinstance(entry, Record) else None


def _block(shape: Shape, frames: list[bytes], rows: list[int], first: int) -> Block:
    layout = [
        ("prefix", f"V{ROW_PREFIX}"),
        ("step", "<i8"),
        ("epoch", "<i4"),
        ("time", "<f8"),
        ("cells", "<u8", (len(shape.types),)),
        ("checksum", "<u4"),
    ]
    chosen = frames if len(rows) == len(frames) else [frames[i] for i in rows]
    table = np.frombuffer(b"".join(chosen), np.dtype(layout))
    cells = table["cells"]
    columns = [cells[:, i].view(_DTYPES[code]) for i, code in enumerate(shape.types)]
    count = len(shape.names)
    return Block(
        order=np.array(rows) + first,
        step=table["step"],
        epoch=table["epoch"],
        time=table["time"],
        counters=dict(zip(shape.counters, columns[count:], strict=True)),
        values=dict(zip(shape.names, columns[:count], strict=True)),
    )
