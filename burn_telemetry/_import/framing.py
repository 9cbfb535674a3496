"""The records in TensorBoard's and W&B's files. After damage, reading finds the next intact one."""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

#: Told, in words that follow the file's name, what is wrong with it.
Report = Callable[[str], None]

_TORN = "ends in the middle of a record"
_PIECE = 1 << 18
_EVENT_HEAD, _EVENT_CRC = struct.Struct("<QI"), struct.Struct("<I")
_MOST_HEADS = 4096

_WANDB_MAGIC, _WANDB_HEAD = b":W&B", 7
_BLOCK, _CHUNK = 1 << 15, struct.Struct("<IHB")
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def event_records(file: BinaryIO, report: Report) -> Iterator[bytes]:
    """A record is its length, that length's checksum, its data, and the data's checksum."""
    from google_crc32c import value as crc32c

    def masked(data: bytes) -> int:
        crc: int = crc32c(data)
        return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

    total, stored_crc = os.fstat(file.fileno()).st_size, _EVENT_CRC.unpack_from
    lengths: dict[bytes, int] = {}  # of the heads that have passed their check
    data, base, at, is_lost = b"", 0, 0, False
    while True:
        head = data[at : at + 12]
        length = lengths.get(head)
        if length is None and len(head) == 12:
            length, crc = _EVENT_HEAD.unpack(head)
            if length >> 32 or crc != masked(head[:8]):
                if not is_lost:
                    report(f"is damaged at byte {base + at}")
                # The upper half of a length is zero.
                zeros = data.find(b"\0\0\0\0", at + 5)
                at, is_lost = zeros - 4 if zeros >= 0 else len(data) - 7, True
                continue
            if len(lengths) < _MOST_HEADS:
                lengths[head] = length
        end = at + 16 + (length or 0)
        if end > len(data):
            more = file.read(max(_PIECE, end - len(data))) if base + end <= total else b""
            if not more:
                if base + at < total and not is_lost:
                    report(_TORN)
                return
            data, base, at = data[at:] + more, base + at, 0
            continue
        record = data[at + 12 : end - 4]
        if stored_crc(data, end - 4)[0] == masked(record):
            at, is_lost = end, False
            yield record
        else:
            if not is_lost:
                report(f"is damaged at byte {base + at}")
            at, is_lost = at + 12, True  # bytes may be missing, so its length is no guide


def wandb_records(file: BinaryIO, report: Report) -> Iterator[bytes]:
    """LevelDB's log: blocks of 32 KiB, in which a record is one checksummed chunk or several."""
    block, base, at = file.read(_BLOCK), 0, _WANDB_HEAD
    if len(block) <= _WANDB_HEAD:
        report("holds no record, as when a job is killed before W&B has written any")
    elif not block.startswith(_WANDB_MAGIC):
        report("is damaged at byte 0")
    parts: list[bytes] = []
    lost_at: int | None = None
    is_torn = False
    while block:
        while at + _CHUNK.size <= len(block):
            crc, length, kind = _CHUNK.unpack_from(block, at)
            end = at + _CHUNK.size + length
            fits = _FULL <= kind <= _LAST and end <= len(block)
            if not fits or zlib.crc32(block[at + _CHUNK.size - 1 : end]) != crc:
                if lost_at is None:
                    lost_at, is_torn = base + at, len(block) < end <= _BLOCK
                at, parts = at + 1, []
                continue
            if lost_at is not None:
                report(f"is damaged at byte {lost_at}")
            chunk, at, lost_at = block[at + _CHUNK.size : end], end, None
            if kind in (_FULL, _FIRST):
                parts = [chunk]
            elif parts:
                parts.append(chunk)
            if parts and kind in (_FULL, _LAST):
                yield b"".join(parts)
                parts = []
        if lost_at is None:
            is_torn = at < len(block) < _BLOCK
        block, base, at = file.read(_BLOCK), base + _BLOCK, 0
    if parts or is_torn:
        report(_TORN)
    elif lost_at is not None:
        report(f"is damaged at byte {lost_at}")
