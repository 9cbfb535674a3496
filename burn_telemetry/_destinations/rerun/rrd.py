"""Joining and splitting `.rrd` data, which is a header, messages and an end with the index.

The SDK's file sink cannot append, and hangs for ever after a failed write. So the SDK encodes in
memory and we write. Data in a layout that we do not know is kept whole: Rerun also reads whole
recordings that follow each other in one file.
"""

from __future__ import annotations

import contextlib
import io
import os
import struct
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from burn_telemetry._process import system

HEADER = 12
_KNOWN_LAYOUT = b"RRF2"
_MESSAGE = struct.Struct("<QQ")
_END_KIND = 0
_PIECE = 1 << 20


def _ends(file: BinaryIO, offset: int) -> Iterator[int]:
    """Where each whole message from `offset` on ends."""
    limit = file.seek(0, os.SEEK_END)
    while offset + _MESSAGE.size <= limit:
        file.seek(offset)
        kind, size = _MESSAGE.unpack(file.read(_MESSAGE.size))
        offset += _MESSAGE.size + size
        if kind == _END_KIND or offset > limit:
            return
        yield offset


def is_known(data: bytes) -> bool:
    return data.startswith(_KNOWN_LAYOUT)


def open_size(file: BinaryIO) -> int:
    """The offset at which more messages can follow."""
    file.seek(0)
    if not is_known(file.read(HEADER)):
        return file.seek(0, os.SEEK_END)
    return max(_ends(file, HEADER), default=HEADER)


def appendable(data: bytes, *, first: bool) -> bytes:
    """A whole recording as the `first` or a later part of a file."""
    return data[0 if first or not is_known(data) else HEADER : open_size(io.BytesIO(data))]


def pieces(path: Path, start: int, end: int) -> Iterator[bytes]:
    """What lies between two sizes that the file has had, as small recordings."""
    with path.open("rb") as file:
        if not is_known(header := file.read(HEADER)):
            file.seek(start)
            yield file.read(end - start)
            return
        start = max(start, HEADER)
        for stop in _ends(file, start):
            if stop - start >= _PIECE or stop == end:
                file.seek(start)
                yield header + file.read(stop - start)
                start = stop
            if stop >= end:
                return


def saving(
    stream: Any, write: Callable[[bytes], object]
) -> contextlib.AbstractContextManager[None]:
    """Passes what `stream` is sent to `write`, with an index at the end."""
    return (_through_pipe if system.PIPES_HAVE_PATHS else _through_file)(stream, write)


@contextlib.contextmanager
def _through_file(stream: Any, write: Callable[[bytes], object]) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="bt-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "saved.rrd")
        try:
            stream.save(path)
            yield
        finally:
            stream.disconnect()
        with path.open("rb") as file:
            while data := file.read(_PIECE):
                write(data)


@contextlib.contextmanager
def _through_pipe(stream: Any, write: Callable[[bytes], object]) -> Iterator[None]:
    source, sink = os.pipe()
    errors: list[OSError] = []
    ended = False

    def copy() -> None:
        # Not until the end of the pipe, which a fork may hold open.
        data, done = bytearray(), False
        while not done:
            last = ended
            if system.is_readable(source, 0.0 if last else 0.005):
                data += os.read(source, _PIECE)
            else:
                done = last
            if done or len(data) >= _PIECE:
                try:
                    if not errors:
                        write(bytes(data))
                except OSError as error:
                    errors.append(error)
                data.clear()

    with open(source, "rb"), open(sink, "wb"):
        copier = threading.Thread(target=copy, name="bt-rrd", daemon=True)
        copier.start()
        try:
            stream.save(f"/dev/fd/{sink}")
            yield
        finally:
            stream.disconnect()
            ended = True
            copier.join()
    if errors:
        raise errors[0]
