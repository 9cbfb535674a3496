"""Decoding a journal megabytes at a time, with NumPy in place of a loop over its frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, GOING_BACK, Part
from burn_telemetry._journal.frames import (
    CHECKSUM,
    KIND_AT,
    LOOSE_HEAD,
    LOOSE_ROW,
    MAGIC,
    NAMES,
    ROW,
    SMALLEST_FRAME,
)
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.rows import Frames, block_of
from burn_telemetry._journal.scan import Scanner, are_intact, unaligned

# A chunk is small enough for the processor's cache, unless that would leave it few rows.
_CHUNK, _LARGEST_CHUNK, _ROWS = 1 << 20, 8 << 20, 2000


def read_parts(reader: Reader, attempt: int, end: int | None = None) -> Iterator[Part]:
    """Reads on to `end`, or to the journal's present end."""
    return chain.from_iterable(read_chunks(reader, attempt, end))


def read_chunks(reader: Reader, attempt: int, end: int | None = None) -> Iterator[list[Part]]:
    """As `read_parts`, in lists that each bring the parts up to the reader's offset."""
    scanner = reader.scanner
    end = scanner.source.size() if end is None else end
    chunk = _CHUNK
    while scanner.offset < end and (frames := _next_frames(scanner, end, chunk)):
        chunk = min(max(_CHUNK, _ROWS * int(frames.sizes.mean())), _LARGEST_CHUNK)
        offset = scanner.offset - int(frames.starts[-1] + frames.sizes[-1])
        if offset < end:  # the search for the end of some damage may go beyond it
            yield _decode(reader, frames, (attempt << ATTEMPT_BITS) + offset)


def parts_of(reader: Reader, frames: Sequence[bytes], first_order: int) -> list[Part]:
    return _decode(reader, _joined(frames), first_order)


def _joined(frames: Sequence[bytes]) -> Frames:
    sizes = np.fromiter(map(len, frames), np.int64, len(frames))
    return Frames(b"".join(frames), np.cumsum(sizes) - sizes, sizes)


def _next_frames(scanner: Scanner, end: int, chunk: int) -> Frames | None:
    most = min(chunk, end - scanner.offset)
    data = scanner.source.read(scanner.offset, most)
    octets = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(octets[: max(0, len(data) - SMALLEST_FRAME + 1)] == MAGIC[0])
    starts = starts[octets[starts + 1] == MAGIC[1]]
    sizes = unaligned(data, "<u4")[starts + len(MAGIC)].astype(np.int64)
    likely = (sizes >= SMALLEST_FRAME) & (starts + sizes <= len(data))
    likely &= octets[starts + KIND_AT] - np.uint8(1) < NAMES
    starts, sizes = starts[likely], sizes[likely]
    ends = starts + sizes
    breaks = np.flatnonzero(starts != np.r_[0, ends[:-1]][: len(starts)])
    count = breaks[0] if len(breaks) else len(starts)
    if count and ends[count - 1] > len(data) // 4 and are_intact(data, ends[:count]):
        scanner.offset += int(ends[count - 1])
        return Frames(data, starts[:count], sizes[:count])
    # Damage, a torn tail, a very large frame, or numbers that look like the start of one.
    frames = scanner.read(most_bytes=most)
    return _joined(frames) if frames else None


def _decode(reader: Reader, frames: Frames, first_order: int) -> list[Part]:
    reader.forget_old_shapes()
    data, starts, sizes = frames
    kinds = frames.read("u1", starts + KIND_AT)
    is_row = ((kinds == ROW) | (kinds == LOOSE_ROW)) & (sizes >= LOOSE_HEAD.size + CHECKSUM.size)
    events = [
        (first_order + at, record)
        for at, size in zip(starts[~is_row].tolist(), sizes[~is_row].tolist(), strict=True)
        if (record := reader.decode(data[at : at + size])) is not None
    ]
    parts, first, begin = [], 0, 0
    stops = [i + 1 for i, (_, record) in enumerate(events) if isinstance(record, GOING_BACK)]
    for stop in [*stops, None]:
        end = int(np.searchsorted(starts, events[stop - 1][0] - first_order)) if stop else None
        index = begin + np.flatnonzero(is_row[begin:end])
        rows, loose = Frames(data, starts[index], sizes[index]), kinds[index] == LOOSE_ROW
        block = block_of(reader, rows, loose, first_order) if len(index) else None
        parts.append(Part(first_order >> ATTEMPT_BITS, block, events[first:stop]))
        first, begin = stop or 0, end or 0
    return parts
