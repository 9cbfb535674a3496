"""Event files, byte by byte. TensorBoard's own writer costs ten times as much for a scalar.

A record is a length, its checksum, an `Event` message and its checksum. Every event of ours is
`wall_time`, `step` and one more field, in that order.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._journal.files import AppendFile
from burn_telemetry._model.values import Number

Array = NDArray[Any]

_FILE_VERSION, _SUMMARY, _SESSION_LOG = 3, 5, 7
_VALUE = 1
# Readers skip fields they do not know, so a summary, or one value in it, is withdrawn by
# renumbering its field. No offset moves, which would derail a TensorBoard that follows the file.
_WITHDRAWN = 14
_HEAD, _TAIL, _STEP_AT = 12, 4, 10
_FLOAT32_MAX = 3.4028234663852886e38
_MASK = 0xA282EAD8
_VARINT_LIMITS = np.array([1 << 7 * width for width in range(1, 10)], np.uint64)
_clock = struct.Struct("<BdB").pack
_word = struct.Struct("<I").pack


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    groups = []
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def _key(number: int) -> int:
    return number << 3 | 2


def _field(number: int, data: bytes) -> bytes:
    return bytes([_key(number)]) + varint(len(data)) + data


def _checksum(data: bytes) -> bytes:
    crc = crc32c(data)
    return _word(((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF)


@functools.lru_cache(1024)
def _head(size: int) -> bytes:
    length = size.to_bytes(8, "little")
    return length + _checksum(length)


def _record(time: float, step: int, field: bytes) -> bytes:
    return framed(_clock(0x09, time, 0x10) + varint(step) + field)


def framed(event: bytes) -> bytes:
    return _head(len(event)) + event + _checksum(event)


def summary_record(time: float, step: int, summary: bytes) -> bytes:
    return _record(time, step, _field(_SUMMARY, summary))


def start_record(time: float, step: int) -> bytes:
    """`SessionLog.START`. All but a file's first make readers drop `step` and what follows."""
    return _record(time, step, _field(_SESSION_LOG, b"\x08\x01"))


class ScalarRow:
    """Encodes rows of numbers under fixed tags, each row as one event, with one `struct` call."""

    def __init__(self, tags: Sequence[str], metadata: Sequence[bytes] | None = None) -> None:
        before = []
        for tag, about in zip(tags, metadata or [b""] * len(tags), strict=True):
            fields = _field(1, utf8(tag).encode()) + (about and _field(9, about)) + b"\x15"
            before.append(bytes([_key(1)]) + varint(len(fields) + 4) + fields)
        before[0] = bytes([_key(_SUMMARY)]) + varint(sum(len(b) + 4 for b in before)) + before[0]
        self._pack = struct.Struct("<" + "".join(f"{len(b)}sf" for b in before)).pack
        self._blank = b"".join(text + bytes(4) for text in before)
        self._value_ends = np.cumsum([len(text) + 4 for text in before])
        self._parts: list[Any] = [part for text in before for part in (text, 0.0)]

    def record(self, time: float, step: int, values: Sequence[Number]) -> bytes:
        parts = self._parts
        parts[1::2] = values
        try:
            return _record(time, step, self._pack(*parts))
        except OverflowError:
            return self.record(time, step, [_as_float32(value) for value in values])

    def records(self, times: Array, steps: Array, values: Array) -> bytes:
        """As `record` for each line of `values`."""
        steps = steps.view(np.uint64)
        widths = np.searchsorted(_VARINT_LIMITS, steps, "right") + 1
        with np.errstate(over="ignore", invalid="ignore"):
            singles = values.astype("<f4", order="C")
        edges = [0, *(np.flatnonzero(widths[1:] != widths[:-1]) + 1).tolist(), len(steps)]
        return b"".join(
            self._equally_long(times[a:b], steps[a:b], singles[a:b], int(widths[a]))
            for a, b in pairwise(edges)
        )

    def _equally_long(self, times: Array, steps: Array, singles: Array, width: int) -> bytes:
        """The records of steps that all take `width` bytes."""
        event = _clock(0x09, 0.0, 0x10) + bytes(width) + self._blank
        blank = _head(len(event)) + event + bytes(_TAIL)
        data, count, size = bytearray(blank) * len(steps), len(steps), len(blank)

        def column(dtype: str, at: int) -> Array:
            return np.ndarray(count, dtype, data, at, size)

        column("<f8", _HEAD + 1)[:] = times
        for place in range(width):
            more = np.uint64(0x80 * (place < width - 1))
            group = steps >> np.uint64(7 * place) & np.uint64(0x7F) | more
            column("u1", _HEAD + _STEP_AT + place)[:] = group
        # Item [i, j] is the float that starts at byte j of record i.
        floats = np.ndarray((count, size - 3), "<f4", data, 0, (size, 1))
        floats[:, self._value_ends + (_HEAD + _STEP_AT + width - 4)] = singles
        events = column(f"V{len(event)}", _HEAD).tolist()
        crc = np.fromiter(map(crc32c, events), np.uint32, count)
        column("<u4", size - _TAIL)[:] = (crc >> 15 | crc << 17) + np.uint32(_MASK)
        return bytes(data)


def _as_float32(value: Number) -> Number:
    return math.copysign(math.inf, value) if abs(value) > _FLOAT32_MAX else value


class Stored(NamedTuple):
    """A summary in a file: the offset of its record, its step, and the whole `Event`."""

    offset: int
    step: int
    event: bytes


class Slot(NamedTuple):
    """Where a withdrawn number is: the offset of its record, and its value's span in the event."""

    offset: int
    start: int
    end: int


class EventFile:
    """One event file, cut back on opening to `size`. A withdrawal can safely be redone."""

    def __init__(self, path: Path, size: int, started: float) -> None:
        self._file = AppendFile(path, size)
        self.path = path
        self._waiting: list[bytes] = []
        self.add = self._waiting.append
        if not self._file.size:
            self.add(_record(started, 0, _field(_FILE_VERSION, b"brain.Event:2")))
            self.add(start_record(started, 0))

    def store(self) -> int:
        """Writes the records that were added, and returns the file's size."""
        if self._waiting:
            self._file.append(b"".join(self._waiting))
            self._waiting.clear()
        return self._file.size

    def close(self, size: int) -> None:
        try:
            if size < self._file.size:
                self._file.truncate(size)
        finally:
            self._file.close()

    def holds(self, offset: int, record: bytes) -> bool:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(len(record)) == record

    def summaries(self, step: int, offset: int) -> Iterator[Stored]:
        """Those at `step` and later, from `offset` on, that are stored and not withdrawn."""
        end = self.store()
        with self.path.open("rb") as file:
            file.seek(offset)
            while offset < end and (event := _read(file)):
                logged_at, key_at = _step_of(event)
                if logged_at >= step and event[key_at] == _key(_SUMMARY):
                    yield Stored(offset, logged_at, event)
                offset += _HEAD + len(event) + _TAIL

    def events_at(self, offsets: Iterable[int]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield _read(file)

    def withdraw(self, offsets: Iterable[int]) -> None:
        """Hides the summaries at `offsets` from readers."""
        with self.path.open("r+b") as file:
            for offset in offsets:
                file.seek(offset)
                if event := bytearray(_read(file)):
                    event[_step_of(event)[1]] = _key(_WITHDRAWN)
                    file.seek(offset)
                    file.write(framed(bytes(event)))

    def withdraw_tags(self, stored: Stored, tags: Container[str]) -> dict[str, Slot]:
        """Hides the values with these `tags` in one summary. Returns where their numbers were."""
        event, slots, takes_all = bytearray(stored.event), {}, False
        for tag, start, end, is_number in _values(stored.event):
            # A summary of media holds one value and what goes with it, such as its caption.
            takes_all |= tag in tags and not is_number
            if takes_all or tag in tags:
                event[start] = _key(_WITHDRAWN)
                if is_number:
                    slots[tag] = Slot(stored.offset, start, end)
        if event != stored.event:
            self._overwrite(stored.offset, event)
        return slots

    def refill(self, slot: Slot, value: Number) -> None:
        """Shows a withdrawn value again, with another number."""
        (stored,) = self.events_at([slot.offset])
        event = bytearray(stored)
        event[slot.start] = _key(_VALUE)
        event[slot.end - 4 : slot.end] = struct.pack("<f", _as_float32(value))
        self._overwrite(slot.offset, event)

    def _overwrite(self, offset: int, event: bytearray) -> None:
        with self.path.open("r+b") as file:
            file.seek(offset)
            file.write(framed(bytes(event)))


def _values(event: bytes) -> Iterator[tuple[str, int, int, bool]]:
    """Each value that a summary shows: its tag, its first and last place, and if it is a number."""
    at = _length_at(event, _step_of(event)[1] + 1)[1]
    while at < len(event):
        size, inside = _length_at(event, at + 1)
        if event[at] == _key(_VALUE):
            tag_size, tag_at = _length_at(event, inside + 1)
            tag = event[tag_at : tag_at + tag_size].decode(errors="replace")
            # Only `ScalarRow` puts a number, or the metadata before one, right after the tag.
            yield tag, at, inside + size, event[tag_at + tag_size] in (0x15, _key(9))
        at = inside + size


def _length_at(data: bytes, at: int) -> tuple[int, int]:
    """The varint that starts at `at`, and the place after it."""
    number = shift = 0
    while data[at] & 0x80:
        number, shift, at = number | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return number | data[at] << shift, at + 1


def _read(file: BinaryIO) -> bytes:
    """The next event. It is empty at damage, where TensorBoard stops too."""
    head = file.read(_HEAD)
    size = int.from_bytes(head[:8], "little")
    return file.read(size + _TAIL)[:size] if head == _head(size) else b""


def _step_of(event: bytes | bytearray) -> tuple[int, int]:
    """An event's step, and where its last field starts."""
    step = count = 0
    for count, byte in enumerate(event[_STEP_AT : _STEP_AT + 10]):
        step |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            break
    return step - (step >> 63 << 64), _STEP_AT + count + 1
