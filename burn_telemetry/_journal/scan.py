"""Finding the intact frames in a journal that may be growing, torn or damaged."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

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
    ROW_PREFIX,
    SHAPE,
    SMALLEST_FRAME,
)

_CHUNK = 1 << 20
# After so many rows of one size, up to so many more are checked at once.
_STREAK, _LONGEST_JOIN = 16, 2048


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
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def declarations(self) -> Iterator[bytes]:
        return declarations_in(self)


def declarations_in(source: JournalSource) -> Iterator[bytes]:
    for frames in Scanner(source):
        yield from (frame for frame in frames if frame[KIND_AT] in (SHAPE, NAMES))


def unaligned(data: bytes | bytearray, dtype: str) -> NDArray[Any]:
    """An array whose item `i` is the number that starts at byte `i`."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=1)


def are_intact(data: bytes, ends: NDArray[Any]) -> bool:
    """Checks at once the frames that lie end to end in `data`, up to each of `ends`."""
    copy = bytearray(memoryview(data)[: ends[-1]])
    unaligned(copy, "<u4")[ends - CHECKSUM.size] ^= np.uint32(NEUTRAL)
    return crc32(copy) == 0


def _rows_like(row: bytes, data: bytes, start: int, count: int) -> bytes:
    """Up to `count` rows from `start` on with the shape of `row`; none unless all are intact."""
    size = len(row)
    if size < ROW_PREFIX + CHECKSUM.size or count < 1:
        return b""
    for at in reversed(range(ROW_PREFIX)):  # the shape's id is the likeliest to differ
        column, byte = data[start + at : start + count * size : size], row[at : at + 1]
        if column != byte * count and not (count := count - len(column.lstrip(byte))):
            return b""
    rows = data[start : start + count * size]
    return rows if are_intact(rows, np.arange(1, count + 1) * size) else b""


class Scanner:
    """Reads frames from `offset` on, stepping over damage and stopping before a torn tail."""

    def __init__(self, source: JournalSource, offset: int = 0) -> None:
        self.source = source
        self.offset = offset
        self.damaged: list[tuple[int, int]] = []
        #: How many rows of one size came last, and that size.
        self._streak = (0, 0)

    def __iter__(self) -> Iterator[list[bytes]]:
        """Batches up to the journal's present end, even if it grows meanwhile."""
        end = self.source.size()
        while self.offset < end and (frames := self.read()):
            yield frames

    def read(
        self, most_frames: int = _CHUNK, most_bytes: int = _CHUNK, *, joined: bool = False
    ) -> list[bytes]:
        """The next frames, or an empty list if there is no whole one yet.

        With `joined`, an item may be many rows of one shape, end to end.
        """
        end = self.source.size()
        data = self.source.read(self.offset, max(0, min(most_bytes, end - self.offset)))
        frames: list[bytes] = []
        at, last_head, unpack = 0, len(data) - HEAD.size, HEAD.unpack_from
        streak, last_size = self._streak
        while at <= last_head and len(frames) < most_frames:
            magic, size, kind = unpack(data, at)
            frame = data[at : at + size]
            if crc32(frame) != INTACT or magic != MAGIC or not SMALLEST_FRAME <= size == len(frame):
                break
            frames.append(frame)
            at += size
            if joined and kind == ROW:
                streak, last_size = streak + 1 if size == last_size else 0, size
                if streak >= _STREAK:
                    most = min(_LONGEST_JOIN, most_frames - len(frames), (len(data) - at) // size)
                    if more := _rows_like(frame, data, at, most):
                        frames.append(more)
                        most_frames -= len(more) // size - 1
                        at += len(more)
                    if len(more) < most * size:
                        streak = 0
        self._streak = streak, last_size
        if frames or not data:
            self.offset += at
            return frames
        return self._recover(end)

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

    def _recover(self, end: int) -> list[bytes]:
        """The next intact frame: one larger than a read, or the first after damage."""
        for start in range(self.offset, end, _CHUNK):
            data = self.source.read(start, _CHUNK + len(MAGIC) - 1)
            at = data.find(MAGIC)
            while at >= 0:
                if frame := self._frame_at(start + at, end):
                    if start + at > self.offset:
                        self.damaged.append((self.offset, start + at))
                    self.offset = start + at + len(frame)
                    return [frame]
                at = data.find(MAGIC, at + 1)
        return []

    def _frame_at(self, offset: int, end: int) -> bytes | None:
        head = self.source.read(offset, HEAD.size)
        if len(head) < HEAD.size:
            return None
        magic, size, _ = HEAD.unpack(head)
        if magic != MAGIC or not SMALLEST_FRAME <= size <= min(LARGEST_FRAME, end - offset):
            return None
        frame = self.source.read(offset, size)
        return frame if crc32(frame) == INTACT else None
