"""Where arrays are kept: a few files for each process, however many values it logs.

`<id>.pack` holds arrays end to end. An array that is to be shrunk waits in `<id>-<n>.raw`; what it
becomes goes into `<id>.shrunk`, at a place that its slot in `<id>.index` gives.
"""

from __future__ import annotations

import base64
import contextlib
import io
import os
import re
import struct
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from burn_telemetry._capture.kinds.kind import INLINE, Location, Shrink
from burn_telemetry._journal import fetched
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._process import system

_INLINE_WITHOUT_DISK = 4 << 20
_FILE_NAME = re.compile(r"[0-9a-f]{16}(-\d+)?\.[a-z]+")
_SLOT = struct.Struct("<QQI")  # offset, size, CRC-32


class MediaFiles:
    """Reading raises `ValueError` for what is damaged or gone, and `OSError` for what may pass."""

    def __init__(self, folder: RunFolder, background: bool = True) -> None:
        self._background = background
        self._folder = folder
        #: What the names of its files start with.
        self.id = os.urandom(8).hex()
        self._lock = threading.RLock()
        self._sizes: dict[str, int] = {}
        self._slots = 0
        self._raw_files = 0
        #: The arrays in the raw file that is being filled, and in those that are complete.
        self._filling: deque[tuple[Location, Shrink]] = deque()
        self._complete: deque[deque[tuple[Location, Shrink]]] = deque()

    def put(self, array: Any) -> Location:
        if array.nbytes > INLINE:
            data = _bytes_of(array)
            for last_try in (False, True):
                try:
                    return (
                        self._append(f"{self.id}.pack", data) | _form(array) | {"crc": crc32(data)}
                    )
                except OSError:
                    if last_try and array.nbytes > _INLINE_WITHOUT_DISK:
                        raise
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        return {"npy": base64.b64encode(buffer.getvalue()).decode()}

    def get(self, where: Location) -> Any:
        if "npy" in where:
            return np.load(io.BytesIO(base64.b64decode(where["npy"])), allow_pickle=False)
        if "file" in where:  # format 1
            return np.load(io.BytesIO(self.read(f"{where['file']}.npy")), allow_pickle=False)
        data = self.read(where["in"], where["at"], where["size"], where.get("crc"))
        return np.frombuffer(data, where["dtype"]).reshape(where["shape"])

    def put_raw(self, array: Any, shrink: Shrink) -> Location | None:
        """Stores `array` as it is, until `compact` replaces it by `shrink(array)`.

        None means that the caller has to shrink it now: it is small, no thread will call `compact`,
        or the disk has no room for it.
        """
        if not self._background or array.nbytes <= INLINE:
            return None
        with self._lock:
            try:
                where = self._append(f"{self.id}-{self._raw_files}.raw", _bytes_of(array))
            except OSError:
                return None
            where |= _form(array) | {"slot": self._slots}
            self._slots += 1
            self._filling.append((where, shrink))
        return where

    def get_shrunk(
        self, where: Location, from_raw: Callable[[Any], Any], parse: Callable[[Any], Any]
    ) -> Any:
        """`from_raw` of the array that `put_raw` stored, or else `parse` of what it has become."""
        try:
            raw = self.get(where)
        except ValueError:  # removed, or cut short in a copy that was made while the run was live
            owner = where["in"].partition("-")[0]
            slot = self.read(f"{owner}.index", where["slot"] * _SLOT.size, _SLOT.size)
            return parse(self.read(f"{owner}.shrunk", *_SLOT.unpack(slot)))
        return from_raw(raw)

    def compact(self) -> None:
        """Shrinks the raw arrays. One thread at a time may call it."""
        with self._lock:
            if self._filling:
                self._complete.append(self._filling)
                self._filling, self._raw_files = deque(), self._raw_files + 1
        while self._complete:
            try:
                self._shrink(self._complete[0])
            except (OSError, MemoryError):
                return  # the raw file still holds the values, and the next call tries again
            except ValueError:
                pass  # the raw file is damaged, which reading its values reports
            self._complete.popleft()

    def read(self, name: str, at: int = 0, size: int | None = None, crc: int | None = None) -> Any:
        try:
            with fetched.open_file(self._path(name)) as file:
                left = file.seek(0, os.SEEK_END) - at
                data = bytearray(max(0, left if size is None else min(left, size)))
                file.seek(max(at, 0))
                count = file.readinto(data)
        except FileNotFoundError:
            raise ValueError(f"the file media/{name} is missing") from None
        if size not in (None, count) or (crc is not None and crc32(data) != crc):
            raise ValueError(f"the file media/{name} is damaged after byte {at}")
        return data

    def _shrink(self, waiting: deque[tuple[Location, Shrink]]) -> None:
        while waiting:
            where, shrink = waiting[0]
            data = shrink(self.get(where))
            at = self._append(f"{self.id}.shrunk", data)["at"]
            slot = _SLOT.pack(at, len(data), crc32(data))
            self._write(f"{self.id}.index", where["slot"] * _SLOT.size, slot)
            if len(waiting) == 1:
                self._path(where["in"]).unlink()
                del self._sizes[where["in"]]
            waiting.popleft()

    def _append(self, name: str, data: Any) -> Location:
        # The room is taken first, as a signal handler may log in the middle of the write.
        at = self._sizes.get(name, 0)
        self._sizes[name] = end = at + len(data)
        try:
            self._write(name, at, data)
        except OSError:
            if self._sizes[name] == end:
                self._sizes[name] = at
                # The journal may need the room. If this fails too, later arrays write over it.
                with contextlib.suppress(OSError):
                    os.truncate(self._path(name), at) if at else self._path(name).unlink()
            raise
        return {"in": name, "at": at, "size": len(data)}

    def _write(self, name: str, at: int, data: Any) -> None:
        path = self._path(name)
        if not at:
            path.parent.mkdir(exist_ok=True)
        # Closed each time, which is when NFS shows the data to others and reports a full quota.
        descriptor = system.open_descriptor(path, os.O_WRONLY | os.O_CREAT)
        try:
            os.lseek(descriptor, at, os.SEEK_SET)
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        finally:
            os.close(descriptor)

    def _path(self, name: str) -> Path:
        if not _FILE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not the name of a media file")
        return self._folder.media / name


def _bytes_of(array: Any) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _form(array: Any) -> Location:
    return {"dtype": array.dtype.str, "shape": array.shape}
