"""The bytes of a remote file, read by range and kept in the user's cache."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._read import cache
from burn_telemetry._remote.fetch.places import Listed, Place, at_once

#: A listing reads a few pages of each journal, and curves and media are read in blocks.
PAGE, BLOCK = 4 << 10, 256 << 10
_MOST_IN_PAGES = 64 << 10
_STREAMED = 8 << 20


class Piece(NamedTuple):
    """`size` bytes from `at` on in the object at `path`, and their CRC-32 if it is known."""

    path: str
    at: int
    size: int
    crc: int | None = None


class RemoteFile(NamedTuple):
    """A file, folder or link as a reader is to see it.

    Reading raises `FileNotFoundError` if it is no longer stored as it was when it was listed.
    """

    listed: Listed
    pieces: Sequence[Piece] = ()
    #: In place of pieces, for a small file that came as part of another.
    data: bytes | None = None
    #: Whether it is stored under its own name, where it may change at any time.
    is_plain: bool = False

    @classmethod
    def plain(cls, path: str, listed: Listed) -> RemoteFile:
        return cls(listed, [Piece(path, 0, listed.size)], is_plain=True)

    def read(self, place: Place, start: int, end: int) -> bytes:
        if self.data is not None:
            return self.data[start:end]
        parts, offset = [], 0
        for piece in self.pieces:
            first, last = max(start - offset, 0), min(end - offset, piece.size)
            if first < last:
                parts.append(Piece(piece.path, piece.at + first, last - first))
            offset += piece.size
        return b"".join(at_once(partial(_read_piece, place), parts))

    def stream(self, place: Place) -> Iterator[bytes]:
        """All of it, a little at a time. It is checked by the time the last bytes have come."""
        if self.data is not None:
            yield self.data
        for piece in self.pieces:
            checksum, end = 0, piece.at + piece.size
            for at in range(piece.at, end, _STREAMED):
                data = _read_piece(place, Piece(piece.path, at, min(_STREAMED, end - at)))
                checksum = crc32(data, checksum)
                yield data
            if piece.crc not in (None, checksum):
                raise FetchError(f"{place.site}{piece.path} is damaged")
            now = place.listing(piece.path, int).get(piece.path) if self.is_plain else self.listed
            if now is None or now.version != self.listed.version:
                raise FileNotFoundError(f"{piece.path} has changed")


def _read_piece(place: Place, piece: Piece) -> bytes:
    data = place.read(piece.path, piece.at, piece.at + piece.size)
    if len(data) != piece.size:
        raise FileNotFoundError(f"{piece.path} has become shorter")
    return data


def kept(identity: str) -> bytes | None:
    """What `keep` was given, if the cache still has it intact."""
    path = cache.cache_file("fetched", f"/{identity}")
    if path is None:
        return None
    try:
        data = path.read_bytes()
    except OSError:
        return None
    cache.note_use(path)
    return data[4:] if data[:4] == crc32(data[4:]).to_bytes(4, "little") else None


def keep(identity: str, data: bytes) -> None:
    path = cache.cache_file("fetched", f"/{identity}")
    cache.store(path, [crc32(data).to_bytes(4, "little"), data])


class Contents:
    """Files with one `identity` have the same bytes, as far as the shorter one goes."""

    def __init__(self, identity: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self.identity = identity
        self.size = size
        self._fetch = fetch

    def read(self, start: int, end: int, *, sparing: bool = False) -> bytes:
        """With `sparing`, a short read fetches pages and not a whole block."""
        end = min(end, self.size)
        if start >= end:
            return b""
        if sparing and end - start <= _MOST_IN_PAGES:
            return self._known(BLOCK, start, end) or self._read(PAGE, start, end)
        return self._read(BLOCK, start, end)

    def known(self, start: int, end: int) -> bytes | None:
        """Those bytes, if the cache has them."""
        return self._known(BLOCK, start, end) or self._known(PAGE, start, end)

    def _known(self, unit: int, start: int, end: int) -> bytes | None:
        first = start - start % unit
        parts = []
        for at in range(first, end, unit):
            parts.append(self._load(unit, at))
            if len(parts[-1]) < min(unit, end - at):
                return None
        return b"".join(parts)[start - first : end - first]

    def _read(self, unit: int, start: int, end: int) -> bytes:
        first = start - start % unit
        parts = {at: self._load(unit, at) for at in range(first, end, unit)}
        # The last part of a file that has grown is there only in part.
        lacking = [at for at, part in parts.items() if len(part) < min(unit, end - at)]
        if lacking:
            known = parts[lacking[0]]
            until = min(lacking[-1] + unit, self.size)
            data = known + self._fetch(lacking[0] + len(known), until)
            for at in range(lacking[0], until, unit):
                parts[at] = part = data[at - lacking[0] : at - lacking[0] + unit]
                keep(f"{self.identity}/{unit}/{at}", part)
        return b"".join(parts.values())[start - first : end - first]

    def _load(self, unit: int, at: int) -> bytes:
        return kept(f"{self.identity}/{unit}/{at}") or b""


class RangeReader(io.RawIOBase):
    """A file object whose bytes come from `read(start, end)`."""

    def __init__(self, size: int, read: Callable[[int, int], bytes]) -> None:
        self._size = size
        self._read = read
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        end = min(self._at + len(buffer), self._size)
        data = self._read(self._at, end) if self._at < end else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
