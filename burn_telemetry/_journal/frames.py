"""The bytes of a journal: checksummed frames, and rows of numbers packed by their shape.

docs/journal-format.md is the specification.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any
from zlib import crc32

from burn_telemetry._model.records import Level
from burn_telemetry._model.values import Number

FORMAT_VERSION = 3

# 0xFF occurs in no JSON text, so nothing a user logs as text can pass for a frame.
MAGIC = b"\xff\xb7"
ROW, SHAPE, EVENT, LOOSE_ROW, NAMES = 1, 2, 3, 4, 5
HEAD = struct.Struct("<2sIB")
CHECKSUM = struct.Struct("<I")
SMALLEST_FRAME = HEAD.size + CHECKSUM.size
LARGEST_FRAME = 64 << 20
# The CRC-32 of any bytes followed by their own CRC-32.
INTACT = 0x2144DF1C
# With this XORed into its checksum, an intact frame has the CRC-32 of no bytes at all. So has then
# any series of intact frames, which one call can check.
NEUTRAL = 0x6DD90A9D
#: What nonsense under a valid checksum can raise. A failure to read is an `OSError` instead.
MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    EOFError,
    struct.error,
)

KIND_AT = HEAD.size - 1
# The bytes that all rows of one shape start with: the head and the shape's id.
ROW_PREFIX = HEAD.size + 4
# A loose row starts with the head, level, side flag, number of counters, step, epoch and time. The
# last three are where a row has them. Each number then takes 8 bytes, a name's id and a type code.
LOOSE_HEAD = struct.Struct("<2sIBB?Hqid")
#: The step, epoch and time as NumPy's types, each with its offset after `ROW_PREFIX`.
CLOCKS = (("<i8", 0), ("<i4", 8), ("<f8", 12))
NAME_ID = 7
LOOSE_CELL = 8 + NAME_ID + 1
# No UTF-8 text holds this byte.
_SEPARATOR = b"\xfe"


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


def name_id(name: str) -> bytes:
    """Ids follow from content alone, so a frame means the same in any journal."""
    return blake2b(name.encode(errors="surrogatepass"), digest_size=NAME_ID).digest()


def names_frame(names: Iterable[str]) -> bytes:
    payload = _SEPARATOR.join([name.encode(errors="surrogatepass") for name in names])
    return seal(HEAD.pack(MAGIC, len(payload) + SMALLEST_FRAME, NAMES) + payload)


def parse_names(frame: bytes) -> list[str]:
    parts = frame[HEAD.size : -CHECKSUM.size].split(_SEPARATOR)
    return [part.decode(errors="surrogatepass") for part in parts]


class Shape:
    """The names, types and level that a series of rows have in common."""

    def __init__(
        self,
        number: int | None,
        names: Sequence[str],
        counters: Sequence[str],
        types: str,
        level: int,
        side: bool = False,
    ) -> None:
        self.names = tuple(names)
        self.counters = tuple(counters)
        self.types = types
        self.level = Level(level)
        self.side = side
        self.number = crc32(json.dumps(self._fields()).encode()) if number is None else number
        self.row = struct.Struct(f"<{ROW_PREFIX}sqid{types}")
        self.frames = struct.Struct(f"{self.row.format}{CHECKSUM.size}x")
        self.frame_size = self.frames.size
        self.prefix = HEAD.pack(MAGIC, self.frame_size, ROW) + self.number.to_bytes(4, "little")

    def declaration(self) -> bytes:
        return json_frame(SHAPE, {"id": self.number, **self._fields()})

    def _fields(self) -> dict[str, Any]:
        columns = {"names": self.names, "counters": self.counters, "types": self.types}
        return {**columns, "level": int(self.level), "side": self.side}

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
        return cls(int(data["id"]), names, counters, types, data["level"], bool(data.get("side")))
