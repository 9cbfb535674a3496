"""The records of one rank, across its attempts and attached jobs, as one destination gets them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, cast

from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.rewinds import Rewinder
from burn_telemetry._delivery.selection import Selection
from burn_telemetry._delivery.sources import FolderSource
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import ATTACHED, RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    Definition,
    Entry,
    Media,
    Params,
    Resumed,
    Rewind,
    Rollback,
    Scalars,
    ScalarTable,
    Start,
)
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.progress import Progress
from burn_telemetry._read.summary import resumed

_BATCH_BYTES = 512 << 10
# Media are read into memory a batch at a time, and one video can be large.
_MEDIA_BYTES = 32 << 20
_ROWS_AT_ONCE = 8192
_FROM_ATTACHED = (Scalars, ScalarTable, Media, Definition, Artifact, Alias)

#: Records, and the bookmark after them. It is None where delivery could not go on from there.
Batch = tuple[list[Entry], Bookmark | None]


class Feed:
    """Reads on from `start`, and keeps the definitions and parameters in `run` current.

    After an `OSError` it is of no further use, and a new one starts from the cursor.
    """

    def __init__(
        self,
        run: RunInfo,
        destination: Destination,
        selection: Selection,
        sources: Mapping[int, JournalSource],
        folder: RunFolder,
        start: Bookmark,
        *,
        rewinds: bool = True,
    ) -> None:
        self._run, self._selection, self._sources, self._folder = run, selection, sources, folder
        asked = selection.extras
        self._follows = rewinds and destination.follows_rewinds
        self._takes_rewinds = self._follows or (rewinds and Rewind in asked)
        # One that takes `Rollback` applies the rule itself, to the journal as it is.
        self._adds_rewinds = self._follows or (self._takes_rewinds and Rollback not in asked)
        self._takes_tables = ScalarTable in asked
        self._media = MediaStore(folder)
        self._once = Once()
        run.attached_job = None
        self.rewinder = Rewinder(start.rewinds)
        self._attached: dict[int, Reader] = {}
        self._attached_offsets = dict(start.attached)
        #: The most records in a batch.
        self.most = _ROWS_AT_ONCE
        self._rewinder_knows_past = False
        self._past: tuple[int, Progress] | None = None
        self._skip_to(start.position)

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(self._position, dict(self._attached_offsets), self.rewinder.stored())

    def batches(self, *, last: bool = False, until: Bookmark | None = None) -> Iterator[Batch]:
        """What the journals hold now, or up to `until`. With `last`, the run is over."""
        attempt = max(self._sources)
        end = until.position if until else Position(attempt, self._sources[attempt].size())
        while self._position < end:
            limit = end.offset if self._attempt == end.attempt else None
            if (entries := self._read(self._reader, limit)) is not None:
                yield from self._serve(self._with_rewinds(_with_resumed(entries)))
            elif self._attempt < end.attempt:
                yield from self._serve([], last=True)
                self._enter(min(a for a in self._sources if a > self._attempt))
                self.rewinder.begin_attempt(self._position)
            else:
                break
        for number, reader in self._attached_readers().items():
            limit = until.attached.get(number, 0) if until else reader.scanner.source.size()
            while (entries := self._read(reader, limit)) is not None:
                self._attached_offsets[number] = reader.scanner.offset
                self.rewinder.note_attached()
                self._run.attached_job = number - ATTACHED
                yield from self._serve([e for e in entries if isinstance(e, _FROM_ATTACHED)])
                self._run.attached_job = None
        yield from self._serve([], last=last)

    def survivors(self) -> Iterator[list[Entry]]:
        """The whole run less its void points: first the other records, then the curves."""
        sources = [self._sources[attempt] for attempt in sorted(self._sources)]
        for source in [*sources, *(reader.scanner.source for reader in self._attached.values())]:
            reader, own = Reader(self._folder.now(), source), source in sources
            for frames in reader.scanner:
                events = (e for e in reader.events(frames) if own or isinstance(e, _FROM_ATTACHED))
                others = [e for e in events if not isinstance(e, Media | Rewind | Rollback)]
                yield from self._in_batches(iter(_with_resumed(others)))
        yield from self._in_batches(self._read_curves().records(-(1 << 63)))

    @property
    def _position(self) -> Position:
        return Position(self._attempt, self._reader.scanner.offset)

    def _read(self, reader: Reader, limit: int | None) -> list[Entry] | None:
        """The next entries, which may be none; None at the end."""
        room = _BATCH_BYTES if limit is None else min(_BATCH_BYTES, limit - reader.scanner.offset)
        frames = reader.scanner.read(self.most, room, joined=True) if room > 0 else []
        entries = reader.entries(frames, tables=self._takes_tables)
        if reader.scanner.damaged or reader.unreadable:
            message = f"{self._run.key} misses records that are damaged in {self._run.dir}."
            self._once.warn("damage", message, loss=True)
        return entries if frames else None

    def _with_rewinds(self, entries: list[Entry]) -> list[Entry]:
        if self._adds_rewinds:
            if not self._rewinder_knows_past:
                self.rewinder.resume(self._before(self._attempt).highest)
                self._rewinder_knows_past = True
            return self.rewinder.follow(entries)
        return entries if self._takes_rewinds else [e for e in entries if type(e) is not Rewind]

    def _serve(self, entries: list[Entry], *, last: bool = False) -> Iterator[Batch]:
        """`entries`, and the points that must be sent again after them."""
        batches = self._loaded(self._selection.apply(entries))
        held = next(batches)
        for batch in batches:
            yield held, None
            held = batch
        attached = bool(self._attached_offsets)
        if self._follows and (
            again := self.rewinder.mend(
                self._read_curves, self._position, last=last, attached=attached
            )
        ):
            for batch in self._in_batches(again):
                yield held, None
                held = batch
        yield held, self.bookmark

    def _in_batches(self, entries: Iterator[Entry]) -> Iterator[list[Entry]]:
        while some := list(islice(entries, self.most)):
            yield from self._loaded(self._selection.apply(some))

    def _read_curves(self) -> Curves:
        self._run.progress()
        return Curves(self._folder, self._sources, self._position, self._attached_offsets)

    def _loaded(self, records: list[Entry]) -> Iterator[list[Entry]]:
        """`records` with their media read, in one batch or as many as memory needs."""
        batch: list[Entry] = []
        room = _MEDIA_BYTES
        for record in records:
            if type(record) is not Scalars:
                if room <= 0:
                    yield batch
                    batch, room = [], _MEDIA_BYTES
                self._note(record)
                if isinstance(record, Media):
                    try:
                        value = self._media.get(cast("dict[str, Any]", record.value))
                    except MALFORMED as error:
                        message = f"cannot read {record.name!r} back: {error}"
                        self._once.warn("media", message, loss=True)
                        continue
                    record = record._replace(value=value)
                    room -= getattr(getattr(value, "data", None), "nbytes", 0)
            batch.append(record)
        yield batch

    def _enter(self, attempt: int, offset: int = 0) -> None:
        self._attempt, self._reader = attempt, Reader(self._folder, self._sources[attempt], offset)
        self._rewinder_knows_past = False

    def _before(self, attempt: int) -> Progress:
        """What the attempts before this one add up to, mostly from the run's stored summary."""
        if self._past is None or self._past[0] != attempt:
            earlier = {a: source for a, source in self._sources.items() if a < attempt}
            progress = Progress()
            if earlier:
                self._run.progress()
                checkpoint = resumed(self._folder, self._run.rank, earlier)
                checkpoint.advance(earlier)
                progress = checkpoint.progress
            self._past = (attempt, progress)
        return self._past[1]

    def _attached_readers(self) -> dict[int, Reader]:
        for segment in [] if self._run.rank else self._folder.attached():
            if segment.attempt not in self._attached:
                reader = Reader(self._folder, FolderSource(self._folder, *segment[:2]))
                self._pass_over(reader, self._attached_offsets.get(segment.attempt, 0))
                self._attached[segment.attempt] = reader
        return self._attached

    def _skip_to(self, position: Position) -> None:
        reached = [attempt for attempt in self._sources if attempt <= position.attempt]
        later = [attempt for attempt in self._sources if attempt > position.attempt]
        if not reached:
            self._enter(min(later))
            return
        attempt = max(reached)
        end = self._sources[attempt].size()
        offset = min(position.offset, end) if attempt == position.attempt else end
        if later and offset:  # a restart: no need to go through that journal again
            self._enter(attempt, offset)
            attempt = min(later)
        else:
            self._enter(attempt)
        facts = self._before(attempt).facts
        for record in self._selection.apply([r for _, r in facts.ordered(Definition, Params)]):
            self._note(record)
        self._pass_over(self._reader, offset)

    def _pass_over(self, reader: Reader, end: int) -> None:
        scanner = reader.scanner
        while scanner.offset < end and (
            frames := scanner.read(most_bytes=min(_BATCH_BYTES, end - scanner.offset))
        ):
            self._run.progress()
            known = [e for e in reader.events(frames) if isinstance(e, Definition | Params)]
            for record in self._selection.apply([*known]):
                self._note(record)
        scanner.offset = min(scanner.offset, end)

    def _note(self, record: Entry) -> None:
        if isinstance(record, Definition):
            self._run.definitions[record.name] = record
        elif isinstance(record, Params):
            self._run.params.update(record.values)


def _with_resumed(entries: list[Entry]) -> list[Entry]:
    first = entries[0] if entries else None
    if isinstance(first, Start) and first.attempt:
        return [first, Resumed(first.time, first.attempt), *entries[1:]]
    return entries
