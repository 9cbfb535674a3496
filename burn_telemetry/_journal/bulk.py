"""Decoding a journal megabytes at a time, with NumPy in place of a loop over its frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, SIDE, Array, Block, Cells, Key, Rows
from burn_telemetry._journal.frames import (
    CHECKSUM,
    KIND_AT,
    LOOSE_CELL,
    LOOSE_HEAD,
    LOOSE_ROW,
    MAGIC,
    NAME_ID,
    NAMES,
    ROW,
    ROW_PREFIX,
    SMALLEST_FRAME,
    Shape,
)
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import Scanner
from burn_telemetry._model.records import Rollback

_CHUNK = 4 << 20
_CELLS_AT = LOOSE_HEAD.size
# With this XORed into its checksum, an intact frame has the CRC-32 of no bytes at all. So has then
# any series of intact frames, which one call can check.
_NEUTRAL = 0x6DD90A9D
_VALID_TYPE = np.isin(np.arange(256), list(b"dqQ"))


class Part(NamedTuple):
    """A stretch of one journal: its rows, and its other records with their order.

    A `Rollback` comes after all else in its part.
    """

    block: Block | None
    events: list[tuple[int, Any]]


class _Frames(NamedTuple):
    """Intact frames that follow each other in `data`."""

    data: bytes
    starts: Array
    sizes: Array

    def read(self, dtype: str, offsets: Array) -> Array:
        return _unaligned(self.data, dtype)[offsets]


def read_parts(reader: Reader, attempt: int, end: int | None = None) -> Iterator[Part]:
    """Reads on to `end`, or to the journal's present end."""
    return chain.from_iterable(read_chunks(reader, attempt, end))


def read_chunks(reader: Reader, attempt: int, end: int | None = None) -> Iterator[list[Part]]:
    """As `read_parts`, in lists that each bring the parts up to the reader's offset."""
    scanner = reader.scanner
    end = scanner.source.size() if end is None else end
    while scanner.offset < end and (frames := _next_frames(scanner, end)):
        offset = scanner.offset - int(frames.starts[-1] + frames.sizes[-1])
        if offset < end:  # the search for the end of some damage may go beyond it
            yield _decode(reader, frames, (attempt << ATTEMPT_BITS) + offset)


def parts_of(reader: Reader, frames: Sequence[bytes], first_order: int) -> list[Part]:
    return _decode(reader, _joined(frames), first_order)


def _unaligned(data: bytes | bytearray, dtype: str) -> Array:
    """An array whose item `i` is the number that starts at byte `i`."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=1)


def _joined(frames: Sequence[bytes]) -> _Frames:
    sizes = np.fromiter(map(len, frames), np.int64, len(frames))
    return _Frames(b"".join(frames), np.cumsum(sizes) - sizes, sizes)


def _next_frames(scanner: Scanner, end: int) -> _Frames | None:
    most = min(_CHUNK, end - scanner.offset)
    data = scanner.source.read(scanner.offset, most)
    octets = np.frombuffer(data, np.uint8)
    starts = np.flatnonzero(octets[: max(0, len(data) - SMALLEST_FRAME + 1)] == MAGIC[0])
    starts = starts[octets[starts + 1] == MAGIC[1]]
    sizes = _unaligned(data, "<u4")[starts + len(MAGIC)].astype(np.int64)
    likely = (sizes >= SMALLEST_FRAME) & (starts + sizes <= len(data))
    likely &= octets[starts + KIND_AT] - np.uint8(1) < NAMES
    starts, sizes = starts[likely], sizes[likely]
    ends = starts + sizes
    breaks = np.flatnonzero(starts != np.r_[0, ends[:-1]][: len(starts)])
    count = breaks[0] if len(breaks) else len(starts)
    if count and (length := int(ends[count - 1])) > len(data) // 4:
        copy = bytearray(memoryview(data)[:length])
        _unaligned(copy, "<u4")[ends[:count] - CHECKSUM.size] ^= np.uint32(_NEUTRAL)
        if crc32(copy) == 0:
            scanner.offset += length
            return _Frames(data, starts[:count], sizes[:count])
    # Damage, a torn tail, a very large frame, or numbers that look like the start of one.
    frames = scanner.read(most_bytes=most)
    return _joined(frames) if frames else None


def _decode(reader: Reader, frames: _Frames, first_order: int) -> list[Part]:
    reader.forget_old_shapes()
    data, starts, sizes = frames
    kinds = frames.read("u1", starts + KIND_AT)
    is_row = ((kinds == ROW) | (kinds == LOOSE_ROW)) & (sizes >= _CELLS_AT + CHECKSUM.size)
    events = [
        (first_order + at, record)
        for at, size in zip(starts[~is_row].tolist(), sizes[~is_row].tolist(), strict=True)
        if (record := reader.decode(data[at : at + size])) is not None
    ]
    parts, first, begin = [], 0, 0
    stops = [i + 1 for i, (_, record) in enumerate(events) if isinstance(record, Rollback)]
    for stop in [*stops, None]:
        end = int(np.searchsorted(starts, events[stop - 1][0] - first_order)) if stop else None
        index = begin + np.flatnonzero(is_row[begin:end])
        rows, loose = _Frames(data, starts[index], sizes[index]), kinds[index] == LOOSE_ROW
        block = _block(reader, rows, loose, first_order) if len(index) else None
        parts.append(Part(block, events[first:stop]))
        first, begin = stop or 0, end or 0
    return parts


def _block(reader: Reader, frames: _Frames, loose: Array, first_order: int) -> Block | None:
    starts = frames.starts
    flags = np.zeros(len(starts), np.uint8)  # stays 0 for a row that cannot be decoded
    columns: dict[Key, int] = {}
    pieces: list[tuple[Array, Cells]] = []
    for shape, index in _by_shape(reader, frames, np.flatnonzero(~loose)):
        flags[index] = shape.level | SIDE * shape.side
        keys = [Key(n, False) for n in shape.names] + [Key(n, True) for n in shape.counters]
        own = np.array([columns.setdefault(key, len(columns)) for key in keys], np.int32)
        pieces.append((own, _shaped_cells(frames, shape, index)))
    if loose.any() and (piece := _loose_cells(reader, frames, loose, flags, columns)):
        pieces.append(piece)
    if not flags.all():
        known = flags > 0
        reader.unreadable += len(flags) - int(known.sum())
        rest = _Frames(frames.data, starts[known], frames.sizes[known])
        return _block(reader, rest, loose[known], first_order) if known.any() else None
    if not columns:
        return None
    step, epoch, time = (
        frames.read(dtype, starts + ROW_PREFIX + at)
        for dtype, at in (("<i8", 0), ("<i4", 8), ("<f8", 12))
    )
    rows = Rows(starts + first_order, step, epoch, time, flags)
    parts = zip(*(cells for _, cells in pieces), strict=True)
    cells = pieces[0][1] if len(pieces) == 1 else Cells(*map(np.concatenate, parts))
    # The columns of a shape are equally long, and a loose row's cell names its own.
    lengths = [len(part.row) // max(1, len(own)) for own, part in pieces]
    if not loose.any() and sum(len(own) for own, _ in pieces) == len(columns):
        counts = np.repeat(lengths, [len(own) for own, _ in pieces])
        return Block(rows, list(columns), np.r_[0, np.cumsum(counts)], cells)
    column = np.concatenate(
        [own if n == 1 else own.repeat(n) for (own, _), n in zip(pieces, lengths, strict=True)]
    )
    return Block.gather(rows, list(columns), column, cells, by_row=len(pieces) == 1)


def _by_shape(reader: Reader, frames: _Frames, index: Array) -> Iterator[tuple[Shape, Array]]:
    if not len(index):
        return
    marks = frames.sizes[index] << 32 | frames.read("<u4", frames.starts[index] + KIND_AT + 1)
    order = np.argsort(marks, kind="stable")
    for group in np.split(index[order], np.flatnonzero(np.diff(marks[order])) + 1):
        at = frames.starts[group[0]]
        if shape := reader.find_shape(frames.data[at : at + ROW_PREFIX]):
            yield shape, group


def _shaped_cells(frames: _Frames, shape: Shape, index: Array) -> Cells:
    width = len(shape.types)
    windows = np.ndarray((len(frames.data) - 8 * width + 1, width), "<u8", frames.data, 0, (1, 8))
    bits = windows[frames.starts[index] + _CELLS_AT].T.ravel()
    types = np.frombuffer(shape.types.encode(), np.uint8).repeat(len(index))
    return Cells(np.tile(index.astype(np.int32), width), bits, types)


def _loose_cells(
    reader: Reader, frames: _Frames, loose: Array, flags: Array, columns: dict[Key, int]
) -> tuple[Array, Cells] | None:
    """Each cell's column, and the cells. It sets `flags` for the rows that make sense."""
    index = np.flatnonzero(loose).astype(np.int32)
    starts = frames.starts[index]
    counts, odd = np.divmod(frames.sizes[index] - _CELLS_AT - CHECKSUM.size, LOOSE_CELL)
    level, side = (frames.read("u1", starts + KIND_AT + at) for at in (1, 2))
    counters = frames.read("<u2", starts + KIND_AT + 3)
    sound = (odd == 0) & (counters < counts) & (level >= 1) & (level <= 3)
    flags[index] = np.where(sound, level | (side > 0) * SIDE, 0)
    if not sound.all():
        return None
    row = index.repeat(counts)
    firsts, place = np.cumsum(counts) - counts, np.arange(len(row))

    def read(dtype: str, skipped: int, width: int) -> Array:
        offsets = (starts + _CELLS_AT + skipped * counts - width * firsts).repeat(counts)
        offsets += width * place
        return frames.read(dtype, offsets)

    # The byte after an id makes way for the mark of a counter.
    ids = read("<i8", 8, NAME_ID) & ((1 << 8 * NAME_ID) - 1)
    if counters.any():
        ids[place >= (firsts + counts - counters).repeat(counts)] |= 1 << 8 * NAME_ID
    distinct, which = _distinct(ids)
    own = []
    for number in distinct.tolist():
        name = reader.find_name(number.to_bytes(8, "little")[:NAME_ID])
        key = None if name is None else Key(name, number >> 8 * NAME_ID > 0)
        own.append(-1 if key is None else columns.setdefault(key, len(columns)))
    column, types = np.array(own, np.int32)[which], read("u1", 8 + NAME_ID, 1)
    if -1 in own or types.tobytes().translate(None, b"dqQ"):
        flags[row[(column < 0) | ~_VALID_TYPE[types]]] = 0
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
