"""Appending to one journal, and carrying on from memory when the disk fails."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from burn_telemetry._journal.frames import HEAD, SHAPE_WINDOW, Shape, seal, type_codes
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Level
from burn_telemetry._model.values import Number

SPILL_LIMIT = 16 << 20


class _Spill:
    """The newest frames that the disk refused, each at the offset it would have had in the file.

    Cursors therefore stay valid whatever happens next; frames dropped here leave a hole of zeros.
    """

    def __init__(self, offset: int) -> None:
        self.disk_end = self.start = offset
        self.data = bytearray()

    def add(self, frames: bytes) -> int:
        """Returns how many old frames had to go."""
        self.data += frames
        dropped = 0
        while len(self.data) > SPILL_LIMIT:
            size = HEAD.unpack_from(self.data)[1]
            del self.data[:size]
            self.start += size
            dropped += 1
        return dropped

    def count(self) -> int:
        at = frames = 0
        while at < len(self.data):
            at += HEAD.unpack_from(self.data, at)[1]
            frames += 1
        return frames


class Writer:
    """The only writer of one journal file, and the `Source` its live readers use.

    Callers hold `lock`. A frame is one `os.write` and the size is the file's own position, so a
    signal handler or `KeyboardInterrupt` between any two lines finds everything consistent.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = threading.RLock()
        self.dropped = 0
        self._file = FileSource(path)
        self._fd = -1
        self._closed_size: int | None = None
        self._spill: _Spill | None = None
        self._shapes: dict[object, Shape] = {}
        self._shape_count = 0
        self._once = Once()
        try:
            self._open()
        except OSError as error:
            self._fail(0, error)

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
        self.dropped += spill.add(frames)

    def append_row(
        self, shape: Shape, step: int, epoch: int, time: float, values: Sequence[Number]
    ) -> None:
        self.append(seal(shape.row.pack(shape.prefix, step, epoch, time, *values)))

    def shape(
        self,
        names: tuple[str, ...],
        counters: tuple[str, ...],
        values: Sequence[Number],
        level: Level,
    ) -> Shape:
        """The shape of such a row, declared in the journal if it is new."""
        types = type_codes(values)
        key = (names, counters, types, level)
        shape = self._shapes.get(key)
        if shape is None:
            if len(self._shapes) >= SHAPE_WINDOW:
                self.repeat_shapes()
                self._shapes.clear()
            self._shape_count += 1
            shape = Shape(self._shape_count, names, counters, types, level)
            self.append(shape.declaration())
            self._shapes[key] = shape
        return shape

    @property
    def generation(self) -> int:
        """Changes when the shapes handed out so far may no longer be used."""
        return self._shape_count - len(self._shapes)

    def repeat_shapes(self) -> None:
        """Declares the shapes a second time, so damage to the first does not hide their rows."""
        self.append(b"".join(self.declarations()))

    def declarations(self) -> Iterator[bytes]:
        return (shape.declaration() for shape in list(self._shapes.values()))

    @property
    def failing(self) -> bool:
        return self._spill is not None

    def retry(self) -> None:
        """Moves what is held in memory to the disk, if the disk takes it now."""
        with self.lock, contextlib.suppress(OSError):
            spill = self._spill
            if spill is None or self._closed_size is not None:
                return
            if self._fd < 0:
                self._open()
            os.lseek(self._fd, spill.start, os.SEEK_SET)
            data = bytes(spill.data)
            while data:
                data = data[os.write(self._fd, data) :]
            self._spill = None

    def size(self) -> int:
        with self.lock:
            if self._spill is not None:
                return self._spill.start + len(self._spill.data)
            if self._closed_size is not None:
                return self._closed_size
            return os.lseek(self._fd, 0, os.SEEK_CUR)

    def read(self, offset: int, size: int) -> bytes:
        with self.lock:
            spill = self._spill
            if spill is None:
                on_disk, rest = size, b""
            else:
                on_disk = max(0, min(size, spill.disk_end - offset))
                hole = max(0, min(offset + size, spill.start) - offset - on_disk)
                first, last = (max(0, at - spill.start) for at in (offset, offset + size))
                rest = bytes(hole) + spill.data[first:last]
        return (self._file.read(offset, on_disk) if on_disk else b"") + rest

    def close(self) -> int:
        """Returns how many records never reached the disk. Reading still works afterwards."""
        with self.lock:
            self.retry()
            self._closed_size = self.size()
            if self._fd >= 0:
                with contextlib.suppress(OSError):
                    os.close(self._fd)
                self._fd = -1
            return self.dropped + (self._spill.count() if self._spill else 0)

    def _open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self._fd = os.open(self.path, flags, 0o666)

    def _fail(self, offset: int, error: OSError) -> _Spill:
        self._spill = spill = _Spill(offset)
        self._once.warn(
            "disk",
            f"cannot write the journal {self.path} ({error.strerror}). Training goes on; the last "
            f"{SPILL_LIMIT >> 20} MiB are kept in memory and stored once the disk works again.",
        )
        return spill
