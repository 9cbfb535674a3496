"""The bytes of a journal: checksummed frames, and rows of numbers packed by their shape.

docs/journal-format.md is the specification.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

from burn_telemetry._model.records import Level
from burn_telemetry._model.values import Number

FORMAT_VERSION = 1

# 0xFF occurs in no JSON text, so nothing a user logs as text can pass for a frame.
MAGIC = b"\xff\xb7"
ROW, SHAPE, EVENT = 1, 2, 3
HEAD = struct.Struct("<2sIB")
CHECKSUM = struct.Struct("<I")
SMALLEST_FRAME = HEAD.size + CHECKSUM.size
LARGEST_FRAME = 64 << 20
# The CRC-32 of any bytes followed by their own CRC-32.
INTACT = 0x2144DF1C
# A row names one of this many latest shapes, which bounds what writers and readers remember.
SHAPE_WINDOW = 1024

KIND_AT = HEAD.size - 1
# The bytes that all rows of one shape start with: the head and the shape's id.
ROW_PREFIX = HEAD.size + 4


def seal(body: bytes) -> bytes:
    return body + CHECKSUM.pack(crc32(body))


def json_frame(kind: int, data: Any) -> bytes:
    payload = json.dumps(data, separators=(",", ":")).encode("ascii")
    size = len(payload) + SMALLEST_FRAME
    if size > LARGEST_FRAME:
        raise ValueError(f"it takes {size >> 20} MiB; the limit is {LARGEST_FRAME >> 20} MiB")
    return seal(HEAD.pack(MAGIC, size, kind) + payload)


def json_payload(frame: bytes) -> dict[str, Any]:
    data = json.loads(frame[HEAD.size : -CHECKSUM.size])
    if not isinstance(data, dict):
        raise ValueError("the record is not an object")
    return data


def type_codes(values: Iterable[Number]) -> str:
    return "".join(["d" if isinstance(v, float) else "q" if v < 1 << 63 else "Q" for v in values])


class Shape:
    """The names, types and level that a series of rows have in common."""

    def __init__(
        self, number: int, names: Sequence[str], counters: Sequence[str], types: str, level: int
    ) -> None:
        self.number = number
        self.names = tuple(names)
        self.counters = tuple(counters)
        self.types = types
        self.level = Level(level)
        self.row = struct.Struct(f"<{ROW_PREFIX}sqid{types}")
        self.frame_size = self.row.size + CHECKSUM.size
        self.prefix = HEAD.pack(MAGIC, self.frame_size, ROW) + number.to_bytes(4, "little")

    def declaration(self) -> bytes:
        fields = {
            "id": self.number,
            "names": self.names,
            "counters": self.counters,
            "types": self.types,
            "level": int(self.level),
        }
        return json_frame(SHAPE, fields)

    @classmethod
    def parse(cls, frame: bytes) -> Shape:
        data = json_payload(frame)
        names, counters, types = data["names"], data["counters"], data["types"]
        if (
            not all(isinstance(name, str) for name in (*names, *counters))
            or len(types) != len(names) + len(counters)
            or set(types) - set("dqQ")
        ):
            raise ValueError("the shape's names and types do not match")
        return cls(data["id"], names, counters, types, data["level"])
