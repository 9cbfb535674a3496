"""The records of one rank, across its attempts, as one destination is to get them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import compress
from typing import Any, cast

from burn_telemetry._delivery.cursor import Position
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.reader import MALFORMED, Reader
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    Definition,
    Level,
    Media,
    Params,
    Record,
    Scalars,
)

_BATCH_BYTES = 512 << 10
# Media are read into memory a batch at a time, and one video can be large.
_MEDIA_BYTES = 32 << 20


class Selection:
    """A destination's `level`, `include`, `exclude` and `kinds`."""

    def __init__(self, key: str, destination: Destination) -> None:
        self._key = key
        self._destination = destination
        self._level = Level(cast("Any", destination.level))
        self._kinds = {kind.__name__.lower() for kind in destination.kinds}
        self._by_name = bool(destination.include or destination.exclude)
        self._subset = functools.lru_cache(1024)(self._find_subset)
        self._once = Once()

    def apply(self, records: list[Record]) -> list[Record]:
        plain = self._level is Level.BATCH and not self._by_name
        kept = (r if plain and type(r) is Scalars else self._select(r) for r in records)
        return [record for record in kept if record is not None]

    def _select(self, record: Record) -> Record | None:
        for kind in (Scalars, Media, Definition):
            if isinstance(record, kind) and type(record) is not kind:
                record = kind(*record)
        if isinstance(record, Scalars | Media) and record.level > self._level:
            return None
        if isinstance(record, Scalars):
            names, mask = self._subset(record.names)
            if len(names) == len(record.names):
                return record
            values = tuple(compress(record.values, mask))
            return Scalars(*record[:5], names, values) if names else None
        if isinstance(record, Media | Definition | Artifact) and not self._takes(record.name):
            return None
        if isinstance(record, Alias) and not self._takes(record.existing):
            return None
        if isinstance(record, Media):
            kind = cast("dict[str, Any]", record.value).get("kind")
            if kind not in self._kinds:
                self._once.warn(
                    kind,
                    f"{self._key} cannot show {kind} values such as {record.name!r}; "
                    "they are kept in the run's journal.",
                )
                return None
        return record

    def _find_subset(self, names: tuple[str, ...]) -> tuple[tuple[str, ...], list[bool]]:
        mask = [self._takes(name) for name in names]
        return tuple(compress(names, mask)), mask

    def _takes(self, name: str) -> bool:
        include, exclude = self._destination.include, self._destination.exclude
        wanted = not include or any(fnmatchcase(name, glob) for glob in include)
        return wanted and not any(fnmatchcase(name, glob) for glob in exclude)


class Feed:
    """Reads on from `position`, and keeps the definitions and parameters in `run` current."""

    def __init__(
        self,
        run: RunInfo,
        sources: Mapping[int, JournalSource],
        selection: Selection,
        position: Position,
    ) -> None:
        self._run = run
        self._folder = RunFolder(run.dir)
        self._media = MediaStore(self._folder.media)
        self._sources = sources
        self._selection = selection
        self._once = Once()
        self._waiting: list[Record] = []
        self._attempt = min(sources)
        self._reader = Reader(self._folder, sources[self._attempt])
        self.position = self._skip_to(position)

    def read(self, most: int) -> list[Record] | None:
        """The next batch, which the filters may have emptied; None when there is no more yet.

        `position` moves once everything before it has been handed out.
        """
        if not self._waiting:
            frames = self._frames(most, _BATCH_BYTES)
            if not frames:
                self.position = self._reached()
                return None
            self._waiting = self._selection.apply(self._reader.records(frames))
        batch = self._take()
        if not self._waiting:
            self.position = self._reached()
        return batch

    @property
    def at_boundary(self) -> bool:
        """Whether `position` accounts for exactly the records handed out."""
        return not self._waiting

    def _reached(self) -> Position:
        return Position(self._attempt, self._reader.scanner.offset)

    def _frames(self, most: int, most_bytes: int) -> list[bytes]:
        while not (frames := self._reader.scanner.read(most, most_bytes)):
            later = [attempt for attempt in self._sources if attempt > self._attempt]
            if not later:
                break
            self._attempt = min(later)
            self._reader = Reader(self._folder, self._sources[self._attempt])
        if self._reader.scanner.damaged or self._reader.unreadable:
            self._once.warn(
                "damage", f"{self._run.key} misses records that are damaged in {self._run.dir}."
            )
        return frames

    def _skip_to(self, position: Position) -> Position:
        for attempt in sorted(a for a in self._sources if a <= position.attempt):
            source = self._sources[attempt]
            end = source.size() if attempt < position.attempt else position.offset
            self._attempt, self._reader = attempt, Reader(self._folder, source)
            scanner = self._reader.scanner
            while scanner.offset < end and (
                frames := scanner.read(most_bytes=min(_BATCH_BYTES, end - scanner.offset))
            ):
                self._run.progress()
                for record in self._reader.events(frames):
                    self._note(record)
            scanner.offset = min(scanner.offset, end)
        return self._reached()

    def _take(self) -> list[Record]:
        batch: list[Record] = []
        room = _MEDIA_BYTES
        for taken, record in enumerate(self._waiting, 1):
            if type(record) is Scalars:
                batch.append(record)
                continue
            self._note(record)
            if isinstance(record, Media):
                try:
                    value = self._media.get(cast("dict[str, Any]", record.value))
                except MALFORMED as error:
                    self._once.warn("media", f"cannot read {record.name!r} back: {error}")
                    continue
                record = record._replace(value=value)
                room -= getattr(getattr(value, "data", None), "nbytes", 0)
            batch.append(record)
            if room <= 0:
                del self._waiting[:taken]
                return batch
        self._waiting = []
        return batch

    def _note(self, record: Record) -> None:
        if isinstance(record, Definition):
            self._run.definitions[record.name] = record
        elif isinstance(record, Params):
            self._run.params.update(record.values)
