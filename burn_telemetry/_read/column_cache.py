"""A journal's columns in the user's cache, so that one metric is read without the others.

The file holds each array with a checksum of its own, then a table of contents, and then where that
starts. It counts only while the journal is the very file that it was made from.
"""

from __future__ import annotations

import contextlib
import json
import os
import struct
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from burn_telemetry._journal.blocks import Array, Block, Cells, Key, Part, Rows
from burn_telemetry._journal.events import event_fields, parse_event
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._process import system
from burn_telemetry._process.heartbeat import is_alive
from burn_telemetry._read import cache
from burn_telemetry._read.cache import Fingerprint

#: A smaller journal is read about as quickly as its cache.
SMALLEST = 256 << 10
# Few, large blocks make one column quick to read back.
_CHUNK = 4 << 20
_VERSION = 3
_TRAILER = struct.Struct("<QI")
_ROW_TYPES = ("<i8", "<i8", "<i4", "<f8", "u1")


def whole_journal(
    folder: RunFolder, segment: Segment, reader: Reader
) -> tuple[list[Part], Fingerprint]:
    """What `Reader.parts` gives for a new `reader`, which it leaves at the same place."""
    facts, scanner = segment.path.stat(), reader.scanner
    size = facts.st_size
    worthwhile = SMALLEST <= size <= cache.LIMIT // 4
    path = cache.cache_file("columns", segment.path) if worthwhile else None
    if path is not None:
        with contextlib.suppress(*MALFORMED, OSError):  # it is missing or damaged, and is made anew
            contents = _contents(path)
            seen = Fingerprint(*contents["seen"])
            if (contents["version"], seen.size) == (_VERSION, size) and seen.renewed(
                scanner.source, facts
            ):
                parts = _File(path, folder, segment, size).parts(contents["parts"])
                scanner.offset, damaged, reader.unreadable = contents["reader"]
                scanner.damaged = list(map(tuple, damaged))
                cache.note_use(path)
                return parts, seen
    at_rest = cache.is_at_rest(facts)
    # glibc keeps freed memory for reuse up to twice the largest block that it has seen freed.
    # Without this untouched one, it may hand the arrays back and fault them in anew for each run.
    np.empty(2 * _CHUNK, np.uint8)
    parts = list(reader.parts(segment.attempt, size, _CHUNK))
    seen = Fingerprint.of(scanner.source, facts, size, [*scanner.damaged, (scanner.offset, size)])
    if path is not None and at_rest and not is_alive(read_json(segment.heartbeat) or {}):
        state = [scanner.offset, scanner.damaged, reader.unreadable]
        cache.store(path, _dump(parts, {"version": _VERSION, "seen": seen, "reader": state}))
    return parts, seen


def _contents(path: Path) -> Any:
    with path.open("rb", buffering=0) as file:
        end = file.seek(-_TRAILER.size, os.SEEK_END)
        start, checksum = _TRAILER.unpack(file.read())
        text = system.read_at(file.fileno(), max(0, end - start), min(start, end))
    if crc32(text) != checksum:
        raise ValueError("the table of contents is damaged")
    return json.loads(text)


def _dump(parts: list[Part], contents: dict[str, Any]) -> Iterator[Any]:
    arrays: list[Array] = []
    size = 0

    def place(array: Array) -> list[int]:
        nonlocal size
        arrays.append(array := np.ascontiguousarray(array))
        size += array.nbytes
        return [size - array.nbytes, array.nbytes, crc32(array.data)]

    def spaced(array: Array) -> list[int]:
        """Equally spaced integers take no room."""
        first, gap = array.item(0), array.item(min(1, len(array) - 1)) - array.item(0)
        small = array.dtype.kind != "f" and 0 <= gap < 1 << 20 and abs(first) < 1 << 62
        if small and array.item(-1) == first + gap * (len(array) - 1) and _is_spaced(array, gap):
            return [first, gap]
        return place(array)

    listed = []
    for _, block, events in parts:
        entry: dict[str, Any] = {"events": [(at, event_fields(record)) for at, record in events]}
        if block is not None:
            count = len(block.rows.step)
            entry |= {"count": count, "rows": list(map(spaced, block.rows))}
            entry["columns"] = [
                [
                    *key,
                    len(bits),
                    [0, 1] if len(row) == count else spaced(row),
                    place(bits),
                    spaced(types),
                ]
                for key, (row, bits, types) in zip(
                    block.keys, map(block.column, range(len(block.keys))), strict=True
                )
            ]
        listed.append(entry)
        yield from (array.data for array in arrays)
        arrays.clear()
    text = json.dumps(contents | {"parts": listed}, separators=(",", ":")).encode()
    yield text + _TRAILER.pack(size, crc32(text))


def _is_spaced(array: Array, gap: int) -> bool:
    return bool((array[1:] - array[:-1] == gap if gap else array == array[0]).all())


def _spaced(first: int, gap: int, count: int, dtype: Any) -> Array:
    if not gap:
        return np.full(count, first, dtype)
    return np.arange(first, first + gap * count, gap, dtype=np.int64).astype(dtype, copy=False)


class _File:
    def __init__(self, path: Path, folder: RunFolder, segment: Segment, size: int) -> None:
        self._path = path
        self._folder = folder
        self._segment = segment
        self._size = size

    def parts(self, listed: list[dict[str, Any]]) -> list[Part]:
        return [
            Part(
                self._segment.attempt,
                _StoredBlock(self, index, entry) if "rows" in entry else None,
                [(at, parse_event(fields, self._folder)) for at, fields in entry["events"]],
            )
            for index, entry in enumerate(listed)
        ]

    def array(self, where: list[int], count: int, dtype: str) -> Array:
        if len(where) == 2:
            return _spaced(where[0], where[1], count, dtype)
        with self._path.open("rb", buffering=0) as file:
            data = system.read_at(file.fileno(), where[1], where[0])
        if crc32(data) != where[2]:
            raise ValueError("the array is damaged")
        return np.frombuffer(data, dtype, count)

    def from_journal(self, index: int, keys: list[Key], count: int) -> Block:
        """For when the cache has been damaged, replaced or removed since it was opened."""
        try:
            block = self._parts_again[index].block
        except (OSError, IndexError):
            block = None
        if block is None or (block.keys, len(block.rows.step)) != (keys, count):
            raise TelemetryError(f"{self._segment.path} has changed: load the run again")
        return block

    @cached_property
    def _parts_again(self) -> list[Part]:
        with contextlib.suppress(OSError):  # it is gone already, or stays unused
            self._path.unlink()
        reader = Reader(self._folder, FileSource(self._segment.path))
        return list(reader.parts(self._segment.attempt, self._size, _CHUNK))


class _StoredBlock(Block):
    """Reads its rows and each column when they are asked for."""

    def __init__(self, file: _File, index: int, entry: dict[str, Any]) -> None:
        self.keys = [Key(*column[:2]) for column in entry["columns"]]
        self._file = file
        self._index = index
        self._entry = entry

    @cached_property
    def rows(self) -> Rows:  # type: ignore[override]
        places = zip(self._entry["rows"], _ROW_TYPES, strict=True)
        try:
            return Rows(*(self._file.array(at, self._entry["count"], kind) for at, kind in places))
        except (ValueError, OSError):
            return self._from_journal().rows

    def column(self, index: int) -> Cells:
        _, _, count, *places = self._entry["columns"][index]
        kinds = zip(places, ("<i4", "<u8", "u1"), strict=True)
        try:
            return Cells(*(self._file.array(at, count, kind) for at, kind in kinds))
        except (ValueError, OSError):
            return self._from_journal().column(index)

    def rows_in(self, index: int) -> Array:
        _, _, count, place, *_ = self._entry["columns"][index]
        try:
            return self._file.array(place, count, "<i4")
        except (ValueError, OSError):
            return self._from_journal().rows_in(index)

    def _from_journal(self) -> Block:
        return self._file.from_journal(self._index, list(self.keys), self._entry["count"])
