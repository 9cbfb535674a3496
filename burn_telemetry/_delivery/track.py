"""Reading the journals of one rank, or of one attached job, in order and from any place."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from burn_telemetry._delivery.bookmark import Position, Stretch
from burn_telemetry._journal.blocks import GOING_BACK
from burn_telemetry._journal.frames import EVENT, KIND_AT, NAMES, SHAPE
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.records import EVENTS, Definition, Entry, Params

_TYPE_NAMES = [name.encode() for name, kind in EVENTS.items() if kind in GOING_BACK]

_BATCH_BYTES = 512 << 10
# Past this many stretches of declarations in one journal, a new one is joined to the last.
_MOST_STRETCHES = 32


class Track:
    """Reads on from `start`, and notes where the declarations are so that a later one can skip.

    `sources` are the journals by attempt. `on_damage` is called when records
    are passed over because they are damaged.
    """

    def __init__(
        self,
        folder: RunFolder,
        sources: Mapping[int, JournalSource],
        on_damage: Callable[[], object],
        start: Position,
        declarations: Sequence[Stretch] | None = None,
    ) -> None:
        self.sources = dict(sources)
        self._folder, self._on_damage = folder, on_damage
        if start.attempt not in sources:
            reached = [attempt for attempt in sources if attempt < start.attempt]
            attempt = max(reached, default=min(sources))
            start = Position(attempt, sources[attempt].size() if reached else 0)
        self._enter(*start)
        if declarations is None:
            declarations = [(a, 0, sources[a].size()) for a in sorted(sources) if a < start.attempt]
            declarations += [(start.attempt, 0, start.offset)] if start.offset else []
        self.declarations = list(declarations)

    @property
    def position(self) -> Position:
        return Position(self._attempt, self._reader.scanner.offset)

    @property
    def end(self) -> Position:
        """Where the journals end now."""
        attempt = max(self.sources)
        return Position(attempt, self.sources[attempt].size())

    def earlier_descriptions(self) -> Iterator[list[Entry]]:
        """The definitions and parameters before the start. Call it before the first `read`."""
        position = self.position
        for attempt, first, last in self.declarations:
            if attempt not in self.sources:
                continue
            # The present journal's own reader is used, so that it learns the shapes of its rows.
            reader = self._reader
            if attempt != position.attempt:
                reader = Reader(self._folder, self.sources[attempt])
            scanner = reader.scanner
            scanner.offset = first
            while scanner.offset < last:
                frames = scanner.read(most_bytes=min(_BATCH_BYTES, last - scanner.offset))
                if not frames:
                    break
                yield [e for e in reader.events(frames) if isinstance(e, Definition | Params)]
        self._reader.scanner.offset = position.offset

    def read(self, most: int, end: Position, *, tables: bool) -> list[Entry] | None:
        """Up to `most` entries of the present journal, which may be none; None at its end.

        A record that goes back is the last of its batch.
        """
        reader, scanner = self._reader, self._reader.scanner
        room = _BATCH_BYTES
        if self._attempt == end.attempt:
            room = min(room, end.offset - scanner.offset)
        frames = scanner.read(most, room, joined=True) if room > 0 else []
        self._end_at_going_back(frames)
        entries = reader.entries(frames, tables=tables)
        if scanner.damaged or reader.unreadable:
            self._on_damage()
        self._note_declarations(frames, entries)
        return entries if frames else None

    def next_attempt(self) -> None:
        self._enter(min(attempt for attempt in self.sources if attempt > self._attempt), 0)

    def _enter(self, attempt: int, offset: int) -> None:
        self._attempt, self._reader = attempt, Reader(self._folder, self.sources[attempt], offset)

    def _end_at_going_back(self, frames: list[bytes]) -> None:
        for index, frame in enumerate(frames):
            # The search for the type's name only spares most events a second decoding.
            is_likely = frame[KIND_AT] == EVENT and any(word in frame for word in _TYPE_NAMES)
            if is_likely and isinstance(self._reader.decode(frame), GOING_BACK):
                self._reader.scanner.offset -= sum(map(len, frames[index + 1 :]))
                del frames[index + 1 :]
                return

    def _note_declarations(self, frames: list[bytes], entries: list[Entry]) -> None:
        describes = any(issubclass(kind, Definition | Params) for kind in set(map(type, entries)))
        kinds = (SHAPE, NAMES, EVENT) if describes else (SHAPE, NAMES)
        found = [index for index, frame in enumerate(frames) if frame[KIND_AT] in kinds]
        if not found:
            return
        attempt, offset = self.position
        first = offset - sum(map(len, frames[found[0] :]))
        last = offset - sum(map(len, frames[found[-1] + 1 :]))
        same_journal = [stretch for stretch in self.declarations if stretch[0] == attempt]
        if same_journal and (same_journal[-1][2] == first or len(same_journal) >= _MOST_STRETCHES):
            first = self.declarations.pop()[1]
        self.declarations.append((attempt, first, last))
