"""Reading one journal: as parts with blocks of columns, or as a series of records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, GOING_BACK, Array, Part
from burn_telemetry._journal.declarations import Declarations
from burn_telemetry._journal.events import parse_event
from burn_telemetry._journal.frames import (
    CHECKSUM,
    EVENT,
    KIND_AT,
    LOOSE_HEAD,
    LOOSE_ROW,
    MALFORMED,
    NAMES,
    ROW,
    SHAPE,
    json_payload,
)
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.rows import Numbers
from burn_telemetry._journal.scan import Frames, JournalSource, Scanner

# A chunk is small enough for the processor's cache, unless that would leave it few rows.
_CHUNK, _LARGEST_CHUNK, _ROWS = 1 << 20, 8 << 20, 2000


class Reader:
    """Decodes the frames of a journal from `offset` on. What it cannot decode is in `problems`.

    Anything that reads may raise `OSError`.
    """

    def __init__(self, folder: RunFolder, source: JournalSource, offset: int = 0) -> None:
        self.scanner = Scanner(source, offset)
        self.declarations = Declarations(source)
        self.unreadable = 0
        self._folder = folder

    def parts(self, attempt: int, end: int | None = None, least: int = _CHUNK) -> Iterator[Part]:
        """Reads on to `end` or the journal's present end, `least` bytes or more at a time."""
        return chain.from_iterable(self.chunks(attempt, end, least))

    def chunks(
        self, attempt: int, end: int | None = None, least: int = _CHUNK
    ) -> Iterator[list[Part]]:
        """As `parts`, in lists that each bring the parts up to the scanner's offset."""
        scanner, chunk = self.scanner, least
        end = scanner.source.size() if end is None else end
        while scanner.offset < end:
            frames = scanner.scan(most_bytes=min(chunk, end - scanner.offset))
            if frames is None:
                return
            chunk = min(max(least, _ROWS * frames.end // len(frames.sizes)), _LARGEST_CHUNK)
            offset = scanner.offset - frames.end
            if offset < end:  # the search for the end of some damage may go beyond it
                yield self.parts_of(frames, (attempt << ATTEMPT_BITS) + offset)

    def parts_of(self, frames: Frames, first_order: int) -> list[Part]:
        """One part, and another after each record that takes points back."""
        is_row, events = self.split(frames)
        parts, first_event, first_frame = [], 0, 0
        turns = [i for i, (_, record) in enumerate(events) if isinstance(record, GOING_BACK)]
        for end_event, end_frame in [*((i + 1, events[i][0]) for i in turns), (None, None)]:
            own = slice(first_frame, end_frame)
            numbers = self.numbers(frames.at(own).where(is_row[own]), first_order)
            block = numbers.block() if numbers else None
            ordered = [
                (first_order + frames.starts.item(place), record)
                for place, record in events[first_event:end_event]
            ]
            parts.append(Part(first_order >> ATTEMPT_BITS, block, ordered))
            first_event, first_frame = end_event or 0, end_frame or 0
        return parts

    def entries(self, pieces: Sequence[bytes], *, tables: bool = False) -> list[Any]:
        """The records of every kind in what `Scanner.read` gave.

        With `tables`, many rows of one shape are a `ScalarTable` if they can be.
        """
        frames = Frames.of(pieces)
        is_row, events = self.split(frames)
        found = dict(events)
        numbers = self.numbers(frames.where(is_row))
        if numbers is not None:
            row_places = np.flatnonzero(is_row)[numbers.places]
            for places, records in numbers.records(row_places, tables=tables):
                if len(places) == len(is_row):
                    return records
                found.update(zip(places, records, strict=True))
        return [found[place] for place in sorted(found)]

    def events(self, pieces: Sequence[bytes]) -> list[Any]:
        """As `entries`, without the rows."""
        return [record for _, record in self.split(Frames.of(pieces))[1]]

    def split(self, frames: Frames) -> tuple[Array, list[tuple[int, Any]]]:
        """Which frames are rows, and the records in the others, each with its frame's place."""
        self.declarations.forget_old_shapes()
        kinds, has_room = frames.kinds, frames.sizes >= LOOSE_HEAD.size + CHECKSUM.size
        is_row = ((kinds == ROW) | (kinds == LOOSE_ROW)) & has_room
        others = np.flatnonzero(~is_row)
        decoded = zip(others.tolist(), map(self.decode, frames.at(others).each()), strict=True)
        return is_row, [pair for pair in decoded if pair[1] is not None]

    def numbers(self, rows: Frames, first_order: int = 0) -> Numbers | None:
        if not len(rows.starts):
            return None
        numbers = Numbers(self.declarations, rows, first_order)
        self.unreadable += len(rows.starts) - len(numbers.places)
        return numbers if len(numbers.places) else None

    def decode(self, frame: bytes) -> Any:
        """The record in a frame that is not a row, if it holds one."""
        kind = frame[KIND_AT]
        try:
            if kind == EVENT:
                return parse_event(json_payload(frame), self._folder)
            if kind in (SHAPE, NAMES):
                self.declarations.add(frame)
            elif kind in (ROW, LOOSE_ROW):
                self.unreadable += 1
        except MALFORMED:
            self.unreadable += 1
        return None

    def problems(self, label: str) -> list[str]:
        scanner = self.scanner
        return damage(label, scanner.damaged, scanner.damaged_tail(), self.unreadable)


def damage(
    label: str, stretches: Iterable[Sequence[int]], tail: int | None, unreadable: int
) -> list[str]:
    found = [f"{label}: bytes {a} to {b} are damaged" for a, b in stretches]
    if tail is not None:
        found.append(f"{label}: the bytes from {tail} on are damaged")
    if unreadable:
        found.append(f"{label}: {unreadable} records cannot be decoded")
    return found
