"""A `Progress` with the places in the journals that it has reached, so that it can go on."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zlib import crc32

from burn_telemetry._journal.bulk import read_chunks
from burn_telemetry._journal.events import event_fields, parse_event
from burn_telemetry._journal.frames import MALFORMED, Shape
from burn_telemetry._journal.layout import ATTACHED, RunFolder
from burn_telemetry._journal.reader import Reader, damage
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.records import End
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.progress import Progress
from burn_telemetry._read.stats import Stats

_SAMPLE = 32 << 10
_VERSION = 2
_HEAD = b'{"check":"%08x",'
_HEAD_SIZE = len(_HEAD % 0)

Sources = Mapping[int, JournalSource]


@dataclass
class Mark:
    """How much of one journal has been read, and the damage met on the way."""

    offset: int = 0
    size: int = 0
    sample: int = 0
    damaged: list[list[int]] = field(default_factory=list)
    damaged_tail: int | None = None
    unreadable: int = 0
    #: The shapes that its further rows may have.
    shapes: list[list[Any]] = field(default_factory=list)


class Checkpoint:
    def __init__(self, folder: RunFolder) -> None:
        self.progress = Progress()
        self.marks: dict[int, Mark] = {}
        self._folder = folder

    @classmethod
    def stored(cls, folder: RunFolder, path: Path | None) -> Checkpoint | None:
        """None if there is none, or it is damaged."""
        try:
            data = path.read_bytes() if path else b""
            if data[:_HEAD_SIZE] != _HEAD % crc32(data[_HEAD_SIZE:]):
                return None
            stored, found = json.loads(data), cls(folder)
            if stored["version"] != _VERSION:
                return None
            progress = found.progress = Progress(**stored["progress"], facts=Facts())
            progress.metrics = {name: Stats(*row) for name, row in progress.metrics.items()}
            progress.counters = set(progress.counters)
            progress.attached_names = set(progress.attached_names)
            here = folder.now()
            for order, fields in stored["events"]:
                progress.facts.add(order, parse_event(fields, here) or ())
            found.marks = {int(attempt): Mark(*row) for attempt, row in stored["marks"].items()}
        except (*MALFORMED, OSError):
            return None
        return found

    def dump(self) -> bytes:
        """JSON that starts with its own checksum."""
        facts = self.progress.facts
        facts.compact()
        stored = {
            "version": _VERSION,
            "marks": {attempt: list(vars(mark).values()) for attempt, mark in self.marks.items()},
            "progress": {k: v for k, v in vars(self.progress).items() if v is not facts},
            "events": [(order, event_fields(record)) for order, record in facts],
        }
        body = json.dumps(stored, separators=(",", ":"), default=sorted).encode()[1:]
        return _HEAD % crc32(body) + body

    def fits(self, sources: Sources, *, quickly: bool = False) -> bool:
        """Whether the journals still start with what it has read.

        `quickly` looks only at the sizes of all but the latest, and passes over attached ones.
        """
        latest = max((attempt for attempt in self.marks if attempt < ATTACHED), default=-1)
        if any(attempt < latest and attempt not in self.marks for attempt in sources):
            return False
        for attempt, mark in self.marks.items():
            if quickly and attempt >= ATTACHED:
                continue
            if attempt not in sources:
                return False
            size = sources[attempt].size()
            if size < mark.offset or (attempt < latest and size != mark.size):
                return False
            sampled = attempt == latest or not quickly
            if sampled and _sample(sources[attempt], mark.offset) != mark.sample:
                return False
        return True

    def behind(self, sources: Sources) -> int:
        """Roughly how many bytes it has yet to read."""
        sizes = {attempt: mark.size for attempt, mark in self.marks.items()}
        return sum(abs(source.size() - sizes.get(a, -1)) for a, source in sources.items())

    def advance(self, sources: Sources) -> None:
        """Reads what is new. After an `OSError` it is still true, and may be asked again."""
        for attempt, source in sorted(sources.items()):
            mark, size = self.marks.setdefault(attempt, Mark()), source.size()
            if size != mark.size:
                self._read_on(attempt, source, mark, size)

    def problems(self, rank: int) -> list[str]:
        return [
            text
            for attempt, mark in sorted(self.marks.items())
            if mark.damaged or mark.unreadable or mark.damaged_tail is not None
            for text in damage(
                self._folder.segment(rank, attempt).label,
                mark.damaged,
                mark.damaged_tail,
                mark.unreadable,
            )
        ]

    def _read_on(self, attempt: int, source: JournalSource, mark: Mark, size: int) -> None:
        progress, reader = self.progress, Reader(self._folder.now(), source, mark.offset)
        names = [*progress.highest, *progress.counters, *progress.attached_names]
        reader.expect((Shape(*fields) for fields in mark.shapes), names)
        scanner, ended = reader.scanner, False
        for parts in read_chunks(reader, attempt, size):
            for part in parts:
                progress.add(attempt, part)
                ended |= any(isinstance(record, End) for _, record in part.events)
            mark.offset = scanner.offset
            mark.damaged += map(list, scanner.damaged)
            mark.unreadable += reader.unreadable
            scanner.damaged, reader.unreadable = [], 0
        shapes = () if ended else reader.shapes()
        mark.shapes = [[s.number, s.names, s.counters, s.types, s.level, s.side] for s in shapes]
        mark.sample, mark.damaged_tail = _sample(source, mark.offset), scanner.damaged_tail()
        mark.size = size
        if attempt < ATTACHED:
            for earlier, other in self.marks.items():
                if earlier < attempt:
                    other.shapes = []


def _sample(source: JournalSource, size: int) -> int:
    """A checksum of the start, middle and end of the first `size` bytes.

    Unlike a modification time it survives a copy, and its cost does not grow with the run.
    """
    checksum = 0
    for offset in sorted({max(0, (size - _SAMPLE) * half // 2) for half in range(3)}):
        checksum = crc32(source.read(offset, min(_SAMPLE, size)), checksum)
    return checksum
