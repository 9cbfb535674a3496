"""Finding the intact frames in a journal that may be growing, torn or damaged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._journal import fetched
from burn_telemetry._journal.frames import (
    CHECKSUM,
    HEAD,
    INTACT,
    KIND_AT,
    LARGEST_FRAME,
    MAGIC,
    NAMES,
    NEUTRAL,
    ROW,
    SHAPE,
    SMALLEST_FRAME,
)

_CHUNK = 1 << 20
# Beyond so many changes of the frames' size, a search is quicker than following the sizes.
_MOST_SERIES = 24
# Frames of one size are checked in pieces of about this many bytes.
_PIECE = 16 << 10
_MAGIC_AND_SIZE = np.uint64((1 << 8 * KIND_AT) - 1)


class JournalSource(Protocol):
    """One journal's bytes: a file, or a writer that may hold some of them in memory."""

    def size(self) -> int: ...

    def read(self, offset: int, size: int) -> bytes: ...

    def declarations(self) -> Iterator[bytes]:
        """The frames of shapes and names from anywhere in the journal."""


class FileSource:
    """A journal on disk. It holds no file open between reads."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def size(self) -> int:
        return self.path.stat().st_size

    def read(self, offset: int, size: int) -> bytes:
        with fetched.open_file(self.path) as file:
            file.seek(offset)
            return file.read(size)

    def declarations(self) -> Iterator[bytes]:
        return declarations_in(self)


def declarations_in(source: JournalSource) -> Iterator[bytes]:
    scanner, end = Scanner(source), source.size()
    # Most declarations are near the start, and whoever asks may stop at the one that it needs.
    most_bytes = _CHUNK >> 4
    while scanner.offset < end and (frames := scanner.scan(most_bytes=most_bytes)):
        yield from frames.at((frames.kinds == SHAPE) | (frames.kinds == NAMES)).each()
        most_bytes = _CHUNK


def unaligned(data: bytes | bytearray, dtype: str) -> NDArray[Any]:
    """An array whose item `i` is the number that starts at byte `i`."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=1)


def _are_intact(data: bytes, ends: NDArray[Any]) -> bool:
    """Checks at once the frames that lie end to end in `data`, up to each of `ends`."""
    copy = bytearray(memoryview(data)[: ends[-1]])
    unaligned(copy, "<u4")[ends - CHECKSUM.size] ^= np.uint32(NEUTRAL)
    return crc32(copy) == 0


class Frames(NamedTuple):
    """Intact frames in `data`."""

    data: bytes
    starts: NDArray[Any]
    sizes: NDArray[Any]

    @classmethod
    def of(cls, pieces: Sequence[bytes]) -> Frames:
        """From what `Scanner.read` gave: each piece is a frame, or several of one size."""
        data, lengths = b"".join(pieces), np.fromiter(map(len, pieces), np.int64, len(pieces))
        sizes = unaligned(data, "<u4")[np.cumsum(lengths) - lengths + len(MAGIC)].astype(np.int64)
        sizes = sizes.repeat(lengths // sizes)
        return cls(data, np.cumsum(sizes) - sizes, sizes)

    @property
    def kinds(self) -> NDArray[Any]:
        return self.read("u1", self.starts + KIND_AT)

    @property
    def end(self) -> int:
        return int(self.starts[-1] + self.sizes[-1])

    def at(self, places: NDArray[Any] | slice) -> Frames:
        return Frames(self.data, self.starts[places], self.sizes[places])

    def where(self, chosen: NDArray[Any]) -> Frames:
        """As `at`, for a mask. It copies nothing if the chosen frames follow each other."""
        first, count = int(chosen.argmax()) if len(chosen) else 0, np.count_nonzero(chosen)
        together = slice(first, first + count)
        return self.at(together if chosen[together].all() else chosen)

    def each(self) -> list[bytes]:
        data, ends = self.data, (self.starts + self.sizes).tolist()
        return [data[start:end] for start, end in zip(self.starts.tolist(), ends, strict=True)]

    def marks(self) -> NDArray[Any]:
        """For rows, a number that is the same for those of one shape: their size and its id."""
        marks: NDArray[Any] = self.sizes << 32 | self.read("<u4", self.starts + KIND_AT + 1)
        return marks

    def read(self, dtype: str, offsets: NDArray[Any], count: int | None = None) -> NDArray[Any]:
        """The number at each offset, or a line of `count` numbers."""
        size, width = np.dtype(dtype).itemsize, 1 if count is None else count
        lines = np.ndarray(
            (len(self.data) - size * width + 1, width), dtype, self.data, 0, (1, size)
        )
        chosen: NDArray[Any] = (lines[:, 0] if count is None else lines)[_as_slice(offsets)]
        return np.ascontiguousarray(chosen) if count is None else chosen


def _as_slice(offsets: NDArray[Any]) -> NDArray[Any] | slice:
    """Equally spaced offsets, as those of rows of one shape are, are far quicker as a slice."""
    if len(offsets) < 256:
        return offsets
    first, gap = offsets.item(0), offsets.item(1) - offsets.item(0)
    last = first + gap * (len(offsets) - 1)
    is_even = gap > 0 and offsets.item(-1) == last and (offsets[1:] - offsets[:-1] == gap).all()
    return slice(first, last + 1, gap) if is_even else offsets


def intact_frames(data: bytes, most: int = _CHUNK) -> Frames | None:
    """The frames that `data` starts with, up to the first that is cut off or damaged."""
    series = list(islice(_series_in(data, most), _MOST_SERIES))
    if not series:
        return None
    if len(series) < _MOST_SERIES:
        each = [np.arange(s.start, s.stop, s.step, dtype=np.int64) for s in series]
        starts = np.concatenate(each)
        sizes = np.array([s.step for s in series], np.int64).repeat([len(s) for s in series])
        frames, intact = Frames(data, starts, sizes), all(_is_intact(data, s) for s in series)
    else:
        frames = Frames(data, *_chain(data)).at(slice(most))
        intact = _are_intact(data, frames.starts + frames.sizes)
    if intact:
        return frames
    count = next(index for index, frame in enumerate(frames.each()) if crc32(frame) != INTACT)
    return frames.at(slice(count)) if count else None


def _series_in(data: bytes, most: int) -> Iterator[range]:
    """The starts of what look like frames from the first byte on, in series of one size each."""
    at = 0
    while most and at + SMALLEST_FRAME <= len(data):
        magic, size, _ = HEAD.unpack_from(data, at)
        if magic != MAGIC or not SMALLEST_FRAME <= size <= len(data) - at:
            return
        count, room = 1, min(most, (len(data) - at) // size)
        if data.startswith(data[at : at + KIND_AT], at + size):
            heads = np.ndarray(room, "<u8", data, at, size)
            # Looking ever further ahead keeps a short series cheap.
            while count < room:
                ahead = heads[count - 1 : 8 * count + 256] & _MAGIC_AND_SIZE
                alike = int((ahead != ahead[0]).argmax())
                count += (alike or len(ahead)) - 1
                room = count if alike else room
        yield range(at, at + count * size, size)
        at, most = at + count * size, most - count


def _is_intact(data: bytes, series: range) -> bool:
    """The CRC-32 of intact frames follows from their sizes, so copies of the first one give it."""
    view = memoryview(data)[series.start : series.stop]
    intact = crc32(first := view[: series.step]) == INTACT
    if not intact or len(series) == 1:
        return intact
    piece = bytes(first) * min(len(series), max(1, _PIECE // series.step))
    expected, last = crc32(piece), len(view) - len(piece)
    starts = [*range(0, last, len(piece)), last]
    return all(crc32(view[start : start + len(piece)]) == expected for start in starts)


def _chain(data: bytes) -> tuple[NDArray[Any], NDArray[Any]]:
    """The starts and sizes of what look like frames and lie end to end from the first byte."""
    # Pairs of bytes are compared at even and at odd places, which halves what must be searched.
    pairs, magic = (len(data) - HEAD.size) // 2, int.from_bytes(MAGIC, "little")
    even, odd = (np.frombuffer(data, "<u2", pairs, at) == magic for at in (0, 1))
    starts = np.flatnonzero(even | odd)
    starts = 2 * starts + odd[starts]
    sizes = unaligned(data, "<u4")[_as_slice(starts + len(MAGIC))].astype(np.int64)
    whole = (sizes >= SMALLEST_FRAME) & (starts + sizes <= len(data))
    starts, sizes = starts[whole], sizes[whole]
    ends = starts + sizes
    if np.array_equal(starts[1:], ends[:-1]):
        return starts, sizes
    # There is damage, or a logged number that looks like the start of a frame.
    following = np.searchsorted(starts, ends).clip(max=len(starts) - 1)
    nexts, chain = np.where(starts[following] == ends, following, 0).tolist(), [0]
    while nexts[chain[-1]]:
        chain.append(nexts[chain[-1]])
    return starts[chain], sizes[chain]


class Scanner:
    """Reads frames from `offset` on, stepping over damage and stopping before a torn tail."""

    def __init__(self, source: JournalSource, offset: int = 0) -> None:
        self.source = source
        self.offset = offset
        self.damaged: list[tuple[int, int]] = []

    def __iter__(self) -> Iterator[list[bytes]]:
        """Batches up to the journal's present end, even if it grows meanwhile."""
        end = self.source.size()
        while self.offset < end and (frames := self.read()):
            yield frames

    def scan(self, most_frames: int = _CHUNK, most_bytes: int = _CHUNK) -> Frames | None:
        """The next frames, which lie end to end up to the new `offset`; None if none is whole."""
        end = self.source.size()
        data = self.source.read(self.offset, max(0, min(most_bytes, end - self.offset)))
        frames = intact_frames(data, most_frames)
        if frames is not None:
            self.offset += frames.end
            return frames
        frame = self._recover(end) if data else None
        return Frames.of([frame]) if frame else None

    def read(
        self, most_frames: int = _CHUNK, most_bytes: int = _CHUNK, *, joined: bool = False
    ) -> list[bytes]:
        """As `scan`, with each frame's bytes. With `joined`, rows of one shape are one item."""
        frames = self.scan(most_frames, most_bytes)
        if frames is None:
            return []
        if joined:
            marks, is_row = frames.marks(), frames.kinds == ROW
            goes_on = (marks[1:] == marks[:-1]) & is_row[1:] & is_row[:-1]
            starts = frames.starts[np.append(True, ~goes_on)]
            frames = Frames(frames.data, starts, np.diff(starts, append=frames.end))
        return frames.each()

    def tail_is_damaged(self) -> bool:
        """Whether the unread end is something other than the first part of a frame."""
        rest = self.source.size() - self.offset
        if rest < HEAD.size:
            return False
        magic, size, _ = HEAD.unpack(self.source.read(self.offset, HEAD.size))
        if magic == MAGIC and rest < size <= LARGEST_FRAME:
            return False
        return self._frame_at(self.offset, self.offset + rest) is None

    def damaged_tail(self) -> int | None:
        return self.offset if self.tail_is_damaged() else None

    def _recover(self, end: int) -> bytes | None:
        """The next intact frame: one larger than a read, or the first after damage."""
        for start in range(self.offset, end, _CHUNK):
            data = self.source.read(start, _CHUNK + len(MAGIC) - 1)
            at = data.find(MAGIC)
            while at >= 0:
                if frame := self._frame_at(start + at, end):
                    if start + at > self.offset:
                        self.damaged.append((self.offset, start + at))
                    self.offset = start + at + len(frame)
                    return frame
                at = data.find(MAGIC, at + 1)
        return None

    def _frame_at(self, offset: int, end: int) -> bytes | None:
        head = self.source.read(offset, HEAD.size)
        if len(head) < HEAD.size:
            return None
        magic, size, _ = HEAD.unpack(head)
        if magic != MAGIC or not SMALLEST_FRAME <= size <= min(LARGEST_FRAME, end - offset):
            return None
        frame = self.source.read(offset, size)
        return frame if crc32(frame) == INTACT else None
