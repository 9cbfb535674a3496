"""Decoding one journal: into records for destinations, or into columns for analysis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from burn_telemetry._journal.blocks import Block
from burn_telemetry._journal.events import parse_event
from burn_telemetry._journal.frames import (
    EVENT,
    KIND_AT,
    ROW,
    ROW_PREFIX,
    SHAPE,
    SHAPE_WINDOW,
    Shape,
    json_payload,
)
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import JournalSource, Scanner
from burn_telemetry._model.records import Record, Scalars

#: What a frame with a valid checksum but nonsense inside, or a damaged media file, can raise.
MALFORMED = (
    ValueError,
    KeyError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    EOFError,
    OSError,
)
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

    def records(self, frames: list[bytes]) -> list[Record]:
        records: list[Record] = []
        new = tuple.__new__
        for prefix, group in groupby(frames, _prefix):
            shape = self._shapes.get(prefix) or self._find_shape(prefix)
            if shape is None:
                records.extend(filter(None, map(self._other, group)))
                continue
            level, names, counters = shape.level, shape.names, shape.counters
            end = 4 + len(names)
            for row in map(shape.row.unpack_from, group):
                clocks = dict(zip(counters, row[end:], strict=True)) if counters else {}
                fields = (row[1], row[2], row[3], level, clocks, names, row[4:end])
                records.append(new(Scalars, fields))
        return records

    def events(self, frames: list[bytes]) -> Iterator[Record]:
        """The records that are not rows."""
        return filter(None, (self._other(f) for f in frames if f[KIND_AT] != ROW))

    def columns(
        self, frames: list[bytes], first: int
    ) -> tuple[list[Block], list[tuple[int, Record]]]:
        """Rows grouped by shape, and the other records, all numbered in order from `first`."""
        events = []
        groups: dict[Shape, list[int]] = defaultdict(list)
        at = 0
        for prefix, group in groupby(map(_prefix, frames)):
            stretch = range(at, at := at + len(list(group)))
            if shape := self._shapes.get(prefix) or self._find_shape(prefix):
                groups[shape].extend(stretch)
            else:
                events += [(first + i, r) for i in stretch if (r := self._other(frames[i]))]
        return [_block(shape, frames, rows, first) for shape, rows in groups.items()], events

    def problems(self, label: str) -> list[str]:
        found = [f"{label}: bytes {a} to {b} are damaged" for a, b in self.scanner.damaged]
        if self.scanner.tail_is_damaged():
            found.append(f"{label}: the bytes from {self.scanner.offset} on are damaged")
        if self.unreadable:
            found.append(f"{label}: {self.unreadable} records cannot be decoded")
        return found

    def _other(self, frame: bytes) -> Record | None:
        try:
            if frame[KIND_AT] == EVENT:
                return parse_event(json_payload(frame), self._folder)
            if frame[KIND_AT] == SHAPE:
                self._remember(Shape.parse(frame))
            elif frame[KIND_AT] == ROW:
                self.unreadable += 1
        except MALFORMED:
            self.unreadable += 1
        return None

    def _remember(self, shape: Shape) -> None:
        self._shapes[shape.prefix] = shape
        if len(self._shapes) > 2 * SHAPE_WINDOW:
            del self._shapes[next(iter(self._shapes))]

    def _find_shape(self, prefix: bytes) -> Shape | None:
        """Looks all over the journal: the declaration is before the cursor, or damaged."""
        if prefix[KIND_AT] != ROW or prefix in self._searched:
            return None
        self._searched.add(prefix)
        wanted = int.from_bytes(prefix[KIND_AT + 1 :], "little")
        for frame in self.scanner.source.declarations():
            try:
                shape = Shape.parse(frame)
            except MALFORMED:
                continue
            if abs(shape.number - wanted) < SHAPE_WINDOW:
                self._shapes[shape.prefix] = shape
        return self._shapes.get(prefix)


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
