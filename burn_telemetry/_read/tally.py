"""A running account of one rank's journals. It takes only what is new, and can be stored.

Its size follows the number of names and attempts, and not the number of points.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zlib import crc32

from burn_telemetry._journal.blocks import GOING_BACK, Part
from burn_telemetry._journal.events import event_fields, parse_event
from burn_telemetry._journal.files import write_bytes
from burn_telemetry._journal.frames import MALFORMED, Shape
from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment
from burn_telemetry._journal.reader import Reader, damage
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._model.records import End, EpochEnd, Media, Span, Start
from burn_telemetry._read import cache
from burn_telemetry._read.cache import Fingerprint
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.missing import note_media
from burn_telemetry._read.odometer import Odometer
from burn_telemetry._read.rule import Change, Rule
from burn_telemetry._read.stats import Stats, stats_of_block
from burn_telemetry._read.step_index import StepIndex

_VERSION = 4
_HEAD = b'{"check":"%08x",'
_HEAD_SIZE = len(_HEAD % 0)
_NO_FACTS = (Media, Span, EpochEnd, Start, End, *GOING_BACK)

#: One rank's journals by attempt, perhaps with attached ones.
Sources = Mapping[int, JournalSource]


@dataclass
class Mark:
    """How much of one journal has been read, and the damage met on the way."""

    #: The end of the last intact frame.
    offset: int = 0
    #: Of all that was read, which may be more. None if the journal has not been looked at.
    seen: Fingerprint | None = None
    damaged: list[list[int]] = field(default_factory=list)
    damaged_tail: int | None = None
    unreadable: int = 0
    #: The shapes that its further rows may have.
    shapes: list[list[Any]] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.seen.size if self.seen else -1


class Tally:
    """`metrics` is true of each name that is not `stale`. `Curves` works out those that are."""

    def __init__(self, folder: RunFolder, rank: int) -> None:
        self.folder, self.rank = folder, rank
        self.marks: dict[int, Mark] = {}
        self.rule = Rule()
        self.index = StepIndex()
        self.odometer = Odometer()
        self.facts = Facts()
        self.metrics: dict[str, Stats] = {}
        self.stale: set[str] = set()
        self.counters: set[str] = set()
        self.media_needs: dict[str, int] = {}
        self.objective: str | None = None

    @classmethod
    def stored(cls, folder: RunFolder, rank: int, path: Path | None) -> Tally | None:
        """None if there is none, or it is damaged. Ask `fits` before relying on it."""
        try:
            data = path.read_bytes() if path else b""
            if data[:_HEAD_SIZE] != _HEAD % crc32(data[_HEAD_SIZE:]):
                return None
            stored, found = json.loads(data), cls(folder, rank)
            if stored["version"] != _VERSION:
                return None
            for attempt, (offset, seen, *rest) in stored["marks"].items():
                found.marks[int(attempt)] = Mark(offset, seen and Fingerprint(*seen), *rest)
            found.rule, found.index = Rule.restored(stored["rule"]), StepIndex(stored["index"])
            found.odometer = Odometer(**stored["odometer"])
            found.metrics = {name: Stats(*row) for name, row in stored["metrics"].items()}
            found.stale, found.counters = set(stored["stale"]), set(stored["counters"])
            found.media_needs, found.objective = stored["media_needs"], stored["objective"]
            here = folder.now()
            for order, fields in stored["events"]:
                found.facts.add(order, parse_event(fields, here) or ())
        except (*MALFORMED, OSError):
            return None
        return found

    def store_in_run(self) -> None:
        write_bytes(self.folder.summary_of(self.rank), self._dump())

    def store_in_cache(self) -> None:
        path = cache.cache_file("summary", self.folder.summary_of(self.rank))
        if path is not None:
            cache.store(path, [self._dump()])

    def _dump(self) -> bytes:
        """JSON that starts with its own checksum."""
        self.facts.compact(self.odometer.first_row)
        stored = {
            "version": _VERSION,
            "marks": {attempt: list(vars(mark).values()) for attempt, mark in self.marks.items()},
            "rule": self.rule.stored(),
            "index": self.index.spans,
            "odometer": vars(self.odometer),
            "metrics": self.metrics,
            "stale": sorted(self.stale),
            "counters": sorted(self.counters),
            "media_needs": self.media_needs,
            "objective": self.objective,
            "events": [(order, event_fields(record)) for order, record in self.facts],
        }
        body = json.dumps(stored, separators=(",", ":")).encode()[1:]
        return _HEAD % crc32(body) + body

    def fits(self, sources: Sources, *, copied: bool = False) -> bool:
        """Whether the journals still start with what it has read, and only the latest have grown.

        `copied` is for a tally from the run's folder, which may have been copied with it.
        """
        latest, folder = self.rule.attempt, self.folder.now()
        if not self.marks.keys() <= sources.keys():
            return False
        if any(attempt < latest and attempt not in self.marks for attempt in sources):
            return False
        for attempt, mark in self.marks.items():
            source = sources[attempt]
            if attempt < latest and source.size() != mark.size:
                return False
            facts = _stat(folder.segment(self.rank, attempt))
            seen = mark.seen and mark.seen.renewed(source, facts, copied=copied)
            if seen is None:
                return False
            mark.seen = seen
        return True

    def behind(self, sources: Sources) -> int:
        """Roughly how many bytes it has yet to read."""
        sizes = {attempt: mark.size for attempt, mark in self.marks.items()}
        return sum(abs(source.size() - sizes.get(a, -1)) for a, source in sources.items())

    def advance(self, sources: Sources, ends: Mapping[int, int] | None = None) -> list[Change]:
        """Reads what is new, up to `ends` in the journals that those name.

        After an `OSError` it is still true, and may be asked again.
        """
        changes: list[Change] = []
        for attempt, source in sorted(sources.items()):
            # What an overtaken attempt still writes cannot be fitted in. `fits` then says no.
            if attempt >= self.rule.attempt:
                facts, size = _stat(self.folder.segment(self.rank, attempt)), source.size()
                end = min(size, (ends or {}).get(attempt, size))
                if end > self.marks.setdefault(attempt, Mark()).size:
                    changes += self._read_on(attempt, source, facts, end)
        return changes

    def problems(self) -> list[str]:
        return [
            text
            for attempt, mark in sorted(self.marks.items())
            if mark.damaged or mark.unreadable or mark.damaged_tail is not None
            for text in damage(
                self.folder.segment(self.rank, attempt).label,
                mark.damaged,
                mark.damaged_tail,
                mark.unreadable,
            )
        ]

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.rule.reaches, *self.rule.attached]))

    def reader(self, source: JournalSource, attempt: int, offset: int) -> Reader:
        """A reader for the middle of a journal, which knows the declarations that this does."""

        def likely_names() -> Iterable[str]:
            yield from (*self.names(), *self.counters)

        reader = Reader(self.folder.now(), source, offset)
        reader.declarations.expect(
            (Shape(*fields) for fields in self.marks[attempt].shapes), likely_names()
        )
        return reader

    def _read_on(
        self, attempt: int, source: JournalSource, facts: os.stat_result | None, end: int
    ) -> list[Change]:
        mark, changes = self.marks[attempt], []
        reader, ended = self.reader(source, attempt, mark.offset), False
        scanner = reader.scanner
        for parts in reader.chunks(attempt, end):
            for part in parts:
                changes += self._add(part)
                ended |= any(isinstance(record, End) for _, record in part.events)
            self.index.add(parts, mark.offset, scanner.offset)
            mark.offset = scanner.offset
            mark.damaged += map(list, scanner.damaged)
            mark.unreadable += reader.unreadable
            scanner.damaged, reader.unreadable = [], 0
        shapes = () if ended else reader.declarations.latest_shapes()
        mark.shapes = [[s.number, s.names, s.counters, s.types, s.level, s.side] for s in shapes]
        mark.damaged_tail, end = scanner.damaged_tail(), max(end, mark.offset)
        doubtful = [*mark.damaged, [mark.offset, end]]
        mark.seen = Fingerprint.of(source, facts, end, doubtful, cache.LARGE_SAMPLE)
        for earlier, other in self.marks.items():
            if earlier < attempt < ATTACHED:
                other.shapes = []
        return changes

    def _add(self, part: Part) -> list[Change]:
        changes = self.rule.add(part)
        for change in changes:
            self.stale |= change.names
        note_media(self.media_needs, part.events)
        if part.block is not None:
            for key, new in zip(part.block.keys, stats_of_block(part.block), strict=True):
                if key.is_counter:
                    self.counters.add(key.name)
                else:
                    old = self.metrics.get(key.name)
                    self.metrics[key.name] = old.then(new) if old else new
        # With attached points, a curve is in the order of its steps and not in the order logged.
        self.stale |= self.rule.unordered.intersection(self.rule.attached).intersection(
            key.name for key in (part.block.keys if part.block else ())
        )
        for order, record in part.events:
            if not isinstance(record, _NO_FACTS):
                self.facts.add(order, record)
            elif isinstance(record, Start) and part.attempt < ATTACHED:
                self.objective = record.objective or self.objective
        if part.attempt < ATTACHED:
            self.odometer.add(part)
        return changes


def _stat(segment: Segment) -> os.stat_result | None:
    try:
        return segment.path.stat()
    except FileNotFoundError:  # its writer holds all of it in memory
        return None


def sources_of(segments: Iterable[Segment]) -> dict[int, JournalSource]:
    return {segment.attempt: FileSource(segment.path) for segment in segments}


def freshest(folder: RunFolder, rank: int, sources: Sources, known: Tally | None = None) -> Tally:
    """`known` if it fits these journals; or else the stored tally that leaves least to read."""
    if known is not None and known.fits(sources):
        return known
    best, in_run = Tally(folder, rank), folder.summary_of(rank)
    least = best.behind(sources)
    for path in (cache.cache_file("summary", in_run), in_run):
        found = Tally.stored(folder, rank, path) if least else None
        left = found.behind(sources) if found else least
        if found and left < least and found.fits(sources, copied=path == in_run):
            best, least = found, left
    return best
