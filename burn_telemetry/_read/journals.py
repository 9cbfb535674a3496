"""Reading the journals of a run into columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burn_telemetry._journal.blocks import ATTEMPT_BITS
from burn_telemetry._journal.child_logs import orphans
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, names_in
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource, Frames
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once
from burn_telemetry._read.cache import Fingerprint
from burn_telemetry._read.column_cache import whole_journal
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.missing import missing_media, note_media
from burn_telemetry._read.ranks import RankNames


def read_columns(folder: RunFolder, segments: Iterable[Segment]) -> tuple[Columns, list[str]]:
    """The points in these journals, and the damage. See `ColumnsFollower.read`."""
    return ColumnsFollower(folder).read(segments)


def could_not_read(label: str, error: OSError) -> str:
    return f"{label} could not be read ({error.strerror or error}); it may be intact"


def empty_columns(folder: RunFolder) -> Columns:
    """Columns whose media are read from `folder` when they are asked for."""
    media, once = MediaStore(folder), Once()

    def resolve(value: Any) -> Any:
        try:
            return media.get(value) if isinstance(value, dict) else value
        except MALFORMED as error:
            once.warn("media", f"a value in {folder.path} is damaged and reads as None: {error}")
            return None
        except OSError as error:
            raise TelemetryError(could_not_read(f"a value in {folder.path}", error)) from error

    return Columns(resolve)


class ColumnsFollower:
    """Reads a run again and again, each time only what is new."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._ranks: dict[int, _RankFollower] = {}
        self._rank_names = RankNames(folder, use_cache=True)

    def read(self, segments: Iterable[Segment]) -> tuple[Columns, list[str]]:
        """The columns may be the follower's own, which the next call adds to.

        With the journals of several ranks, they are rank zero's and the names that it lacks.
        Attached journals are read with rank zero's.
        """
        own = [segment for segment in segments if segment.attempt < ATTACHED]
        ranks = {segment.rank for segment in own}
        rank = ranks.pop() if len(ranks) == 1 else 0
        attached = [] if rank else self._folder.attached()
        columns, problems = self._read(rank, own, attached)
        if not ranks:
            return columns, problems
        try:
            standing = self._rank_names.look(segments=own)
        except OSError as error:
            return columns, [*problems, could_not_read("the journal of another rank", error)]
        lenders = {}
        for other in sorted(set(standing.values())):
            lenders[other], more = self._read(other, own, attached)
            problems = list(dict.fromkeys(problems + more))
        if lenders:
            columns = columns.borrowing({name: lenders[other] for name, other in standing.items()})
        return columns, problems

    def _read(
        self, rank: int, segments: list[Segment], attached: list[Segment]
    ) -> tuple[Columns, list[str]]:
        if rank not in self._ranks:
            self._ranks[rank] = _RankFollower(self._folder, rank)
        return self._ranks[rank].read([s for s in segments if s.rank == rank] + attached)


class _RankFollower:
    def __init__(self, folder: RunFolder, rank: int) -> None:
        self._folder = folder
        self._rank = rank
        self._start_over()

    def read(self, segments: list[Segment]) -> tuple[Columns, list[str]]:
        folder, problems = self._folder, []
        if not self._can_go_on(segments):
            self._start_over()
        failed = False
        for segment in segments:
            try:
                problems += self._read_on(segment)
            except OSError as error:
                problems.append(could_not_read(segment.label, error))
                failed = True
        columns = self._columns
        try:
            for segment in segments if names_in(folder.inbox) else ():
                if frames := orphans(folder, segment):
                    columns, reader = columns.snapshot(), Reader(folder, FileSource(segment.path))
                    first = (segment.attempt << ATTEMPT_BITS) + reader.scanner.source.size()
                    for part in reader.parts_of(Frames.of(frames), first):
                        columns.add_part(part)
            problems += columns.facts.problems(folder) + missing_media(folder, self._media)
        except OSError as error:
            problems.append(could_not_read("a file in journal/", error))
        if failed:
            self._start_over()
        return columns, problems

    def _start_over(self) -> None:
        self._columns = empty_columns(self._folder)
        self._columns.rank = self._rank
        self._readers: dict[int, Reader] = {}
        self._seen: dict[int, Fingerprint] = {}
        self._media: dict[str, int] = {}

    def _can_go_on(self, segments: list[Segment]) -> bool:
        paths = {segment.attempt: segment.path for segment in segments}
        try:
            return self._seen.keys() <= paths.keys() and all(
                seen.renewed(FileSource(paths[attempt]), paths[attempt].stat())
                for attempt, seen in self._seen.items()
            )
        except OSError:
            return False

    def _read_on(self, segment: Segment) -> list[str]:
        attempt, reader = segment.attempt, self._readers.get(segment.attempt)
        if reader is None:
            reader = self._readers[attempt] = Reader(self._folder, FileSource(segment.path))
            parts, self._seen[attempt] = whole_journal(self._folder, segment, reader)
        else:
            facts, scanner = segment.path.stat(), reader.scanner
            size = facts.st_size
            parts = list(reader.parts(attempt, size))
            if size != self._seen[attempt].size:
                doubtful = [*scanner.damaged, (scanner.offset, size)]
                self._seen[attempt] = Fingerprint.of(scanner.source, facts, size, doubtful)
        for part in parts:
            self._columns.add_part(part)
            note_media(self._media, part.events)
        return reader.problems(segment.label)
