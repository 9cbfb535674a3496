"""Appending to one journal, and carrying on from memory when the disk fails."""

from __future__ import annotations

import contextlib
import errno
import os
import struct
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from zlib import crc32

from burn_telemetry._journal.events import event_fields, event_frame
from burn_telemetry._journal.frames import (
    CHECKSUM,
    EVENT,
    HEAD,
    LOOSE_CELL,
    LOOSE_HEAD,
    LOOSE_ROW,
    MAGIC,
    ROW,
    Shape,
    name_id,
    names_frame,
    seal,
    type_codes,
)
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.notes import add_note
from burn_telemetry._journal.scan import declarations_in
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import End, Level, Problem
from burn_telemetry._model.values import Number
from burn_telemetry._process import system

SPILL_LIMIT = 16 << 20
# The first few kinds of row get a shape at once, and later ones when they have come up often.
_FIRST_SHAPES, _MOST_SHAPES, _OFTEN = 16, 256, 32
_RETRY_BYTES = 64 << 10
_MOST_NAMES = 1 << 18
_NAMES_IN_A_FRAME = 4096
_LOOSE_SIZE = LOOSE_HEAD.size + CHECKSUM.size
_code_of = {float: "d", int: "q"}.__getitem__


class _Spill:
    """The newest frames that the disk refused, each at the offset it would have had in the file.

    Cursors therefore stay valid whatever happens next; frames dropped here leave a hole of zeros.
    """

    def __init__(self, offset: int) -> None:
        self.disk_end = self.start = offset
        #: An offset and the bytes from there on. It is replaced whole, as readers take no lock.
        self.held = (offset, bytearray())
        self.dropped = 0

    def add(self, frames: bytes) -> None:
        base, data = self.held
        data += frames
        while base + len(data) - self.start > SPILL_LIMIT:
            _, size, kind = HEAD.unpack_from(data, self.start - base)
            self.start += size
            self.dropped += kind in (ROW, LOOSE_ROW, EVENT)
        if self.start - base > SPILL_LIMIT // 8:
            self.held = (self.start, data[self.start - base :])

    def count(self) -> int:
        """The records in it, and those that it has dropped."""
        base, data = self.held
        at, records = self.start - base, self.dropped
        while at < len(data):
            _, size, kind = HEAD.unpack_from(data, at)
            at += size
            records += kind in (ROW, LOOSE_ROW, EVENT)
        return records


class Writer:
    """The only writer of one journal file, and the `JournalSource` of its live readers.

    Callers hold `lock` to write; reading needs none. A frame is one `os.write` and the size is the
    file's own position, so a signal handler between any two lines finds everything consistent.
    With `side`, all its rows are marked as having steps other than the trainer's. With `folder`,
    it knows where the run is after a move.
    """

    def __init__(self, path: Path, *, side: bool = False, folder: RunFolder | None = None) -> None:
        self.lock = threading.RLock()
        self.dropped = 0
        #: The id of each name in its loose rows.
        self._ids: dict[str, bytes] = {}
        #: The names of the numbers stored so far.
        self.names: set[str] = set()
        #: After `close`, the end record if the journal could not take it.
        self.unstored_end: dict[str, Any] | None = None
        self._folder = folder or RunFolder(path.parent.parent)
        self._relative = path.relative_to(self._folder.path)
        self.side = side
        self._fd = self._kept_fd = -1
        self._inode = 0
        self._closed_size: int | None = None
        self._spill: _Spill | None = None
        self._shapes: dict[object, Shape] = {}
        #: The names of the latest loose row, and their ids.
        self._last_columns: tuple[tuple[str, ...], bytes] = ((), b"")
        self._sightings: dict[int, int] = {}
        self._once = Once()
        try:
            self._open()
        except OSError as error:
            self._fail(0, error)

    @property
    def path(self) -> Path:
        return self._folder.path / self._relative

    def append(self, frames: bytes) -> None:
        spill = self._spill
        if spill is None:
            written = 0
            try:
                written = os.write(self._fd, frames)
                while written < len(frames):
                    written += os.write(self._fd, frames[written:])
                return
            except OSError as error:
                spill = self._fail(self.size() - written, error)
        spill.add(frames)

    def append_numbers(
        self,
        step: int,
        epoch: int,
        time: float,
        level: Level,
        names: tuple[str, ...],
        counters: tuple[str, ...],
        values: Sequence[Number],
        side: bool = False,
    ) -> Shape | None:
        """Stores one row, and returns its shape if it has one. `values` end with the counters'.

        A value that is not exactly an int or a float raises `KeyError`, and nothing is stored.
        """
        types = "".join(map(_code_of, map(type, values)))
        try:
            cells = struct.pack("<" + types, *values)
        except struct.error:  # an integer from 2**63 on
            cells = struct.pack("<" + (types := type_codes(values)), *values)
        key = (names, counters, types, level, side or self.side)
        shape = self._shapes.get(key)
        if shape is None and len(self._shapes) < _MOST_SHAPES:
            shape = self._shape_if_due(key)
        if shape is not None:
            self.append(seal(shape.row.pack(shape.prefix, step, epoch, time, *values)))
            return shape
        columns, ids = self._last_columns
        if columns != names + counters:
            columns = names + counters
            try:
                ids = b"".join(map(self._ids.__getitem__, columns))
            except KeyError:
                ids = self._declare_names(columns)
            self._last_columns = (columns, ids)
        size = _LOOSE_SIZE + LOOSE_CELL * len(types)
        head = LOOSE_HEAD.pack(
            MAGIC, size, LOOSE_ROW, level, key[4], len(counters), step, epoch, time
        )
        row = head + cells + ids + types.encode()
        self.append(row + CHECKSUM.pack(crc32(row)))
        return None

    def declarations(self) -> Iterator[bytes]:
        yield from self._own_declarations()
        yield from declarations_in(self)

    @property
    def failing(self) -> bool:
        return self._spill is not None or self.unstored_end is not None

    def retry(self) -> None:
        """Moves what is held in memory to the disk, if the disk takes it now."""
        # While the disk still fails, the frames stay in memory for the next try.
        with self.lock, contextlib.suppress(OSError):
            spill = self._spill
            if spill is None or self._closed_size is not None:
                return
            if self._fd < 0:
                self._open()
            os.lseek(self._fd, spill.start, os.SEEK_SET)
            base, held = spill.held
            at = spill.start - base
            while at < len(held):
                at += os.write(self._fd, held[at : at + _RETRY_BYTES])
            self._spill = None
            if spill.start > spill.disk_end:
                self.dropped += spill.dropped
                self._declare_again()
                self.append(event_frame(dropped_records(spill.dropped)))

    def size(self) -> int:
        position = 0
        # The file is not open yet, or another thread has just closed it: both are seen below.
        with contextlib.suppress(OSError):
            if self._spill is None and self._closed_size is None:
                position = os.lseek(self._fd, 0, os.SEEK_CUR)
        if (spill := self._spill) is not None:
            base, data = spill.held
            return base + len(data)
        if self._closed_size is not None:
            return self._closed_size
        return position or os.lseek(self._fd, 0, os.SEEK_CUR)

    def read(self, offset: int, size: int) -> bytes:
        spill = self._spill
        if spill is None:
            return self._read_disk(offset, size)
        base, data = spill.held
        start, end = max(base, spill.start), offset + size
        on_disk = max(0, min(size, spill.disk_end - offset))
        hole = max(0, min(end, start) - offset - on_disk)
        held = data[max(offset, start) - base : max(end, start) - base]
        return (self._read_disk(offset, on_disk) if on_disk else b"") + bytes(hole) + held

    def close(self, end: End | None = None) -> int:
        """Returns how many records never reached the disk. Reading still works afterwards."""
        with self.lock:
            if self._closed_size is None:
                self.retry()
                lost = self._spill.count() if self._spill else 0
                before_end, was_working = self.size(), self._spill is None
                if end is not None:
                    self._declare_again()
                    self.append(event_frame(end))
                    if was_working:  # the fault has only just come, and may not last
                        self.retry()
                self._remember_file()
                self._closed_size = self.size()
                noted = self._close_file(before_end)
                self.dropped += lost
                if end is not None and (self._spill or not noted):
                    self.unstored_end = {**event_fields(end), "dropped": lost if noted else None}
            return self.dropped

    def _shape_if_due(self, key: tuple[Any, ...]) -> Shape | None:
        if len(self._shapes) >= _FIRST_SHAPES:
            sightings, mark = self._sightings, hash(key)
            if len(sightings) > 16 * _MOST_SHAPES:
                sightings.clear()
            sightings[mark] = count = sightings.get(mark, 0) + 1
            if count < _OFTEN:
                return None
        return self._declare_shape(key)

    def _declare_shape(self, key: tuple[Any, ...]) -> Shape:
        shape = Shape(None, *key)
        self.append(shape.declaration() * 2)  # so that one damaged frame does not hide its rows
        self._shapes[key] = shape
        self.names.update(shape.names)
        return shape

    def _declare_names(self, names: tuple[str, ...]) -> bytes:
        if len(self._ids) >= _MOST_NAMES:
            self._ids.clear()
            self.names.clear()
        new = [name for name in names if name not in self._ids]
        for frame in _names_frames(new):
            self.append(frame * 2)
        self._ids.update(zip(new, map(name_id, new), strict=True))
        self.names.update(new)
        return b"".join(map(self._ids.__getitem__, names))

    def _declare_again(self) -> None:
        """For when one stretch of damage takes both of the first declarations."""
        self.append(b"".join(self._own_declarations()))

    def _own_declarations(self) -> Iterator[bytes]:
        yield from (shape.declaration() for shape in list(self._shapes.values()))
        yield from _names_frames(list(self._ids))

    def _read_disk(self, offset: int, size: int) -> bytes:
        if self._closed_size is None:
            try:
                data = system.read_at(self._fd, size, offset)
                if self._closed_size is None:
                    return data
            except OSError:
                if self._closed_size is None:
                    raise
        if self._kept_fd >= 0:
            return system.read_at(self._kept_fd, size, offset)
        with self.path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_ino != self._inode:
                raise OSError(errno.ESTALE, "another run's journal has taken its place")
            return system.read_at(file.fileno(), size, offset)

    def _open(self) -> None:
        path = self.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if self._fd < 0:
            self._fd = system.open_descriptor(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)

    def _remember_file(self) -> None:
        """For reading after the close. Other threads rely on it once `_closed_size` is set."""
        # Without these facts the file is read by its path, which tells if that fails.
        with contextlib.suppress(OSError):
            self._inode = os.fstat(self._fd).st_ino
            if not (path := self.path).exists() or path.stat().st_ino != self._inode:
                self._kept_fd = os.dup(self._fd)
                weakref.finalize(self, os.close, self._kept_fd)

    def _close_file(self, before_end: int) -> bool:
        """False if the file may lack records, and nothing in the run's folder says so."""
        if self._fd < 0:
            return True
        descriptor, self._fd = self._fd, -1
        try:
            os.close(descriptor)
        except OSError as error:  # where a network file system reports the writes that failed
            text = f"closing {self.path.name} failed ({error.strerror}): records may be missing"
            self._once.warn("close", f"in {self._folder.path}, {text}.", loss=True)
            try:
                add_note(self._folder, Problem(time.time(), text))
            except OSError:
                # Without its end record it cannot read as finished. Nothing else is left to try.
                with contextlib.suppress(OSError):
                    if self._spill is None:
                        os.truncate(self.path, min(before_end, self.path.stat().st_size))
                        self._closed_size = before_end
                return False
        return True

    def _fail(self, offset: int, error: OSError) -> _Spill:
        self._spill = spill = _Spill(offset)
        self._once.warn(
            "disk",
            f"cannot write the journal {self.path} ({error.strerror}). Training goes on; the last "
            f"{SPILL_LIMIT >> 20} MiB are kept in memory and stored once the disk works again.",
            loss=True,
        )
        return spill


def dropped_records(count: int) -> Problem:
    text = f"{count} records were dropped from the journal, as the disk did not take them"
    return Problem(time.time(), text, count)


def _names_frames(names: list[str]) -> Iterator[bytes]:
    for first in range(0, len(names), _NAMES_IN_A_FRAME):
        yield names_frame(names[first : first + _NAMES_IN_A_FRAME])
