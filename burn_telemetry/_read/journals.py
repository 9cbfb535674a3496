"""Reading the journals of one rank into columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from burn_telemetry._journal.blocks import ATTEMPT_BITS
from burn_telemetry._journal.bulk import parts_of, read_parts
from burn_telemetry._journal.child_logs import orphans
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, names_in
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once
from burn_telemetry._read.column_cache import whole_journal
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.media_needs import missing_media, note_media


def read_columns(folder: RunFolder, segments: Iterable[Segment]) -> tuple[Columns, list[str]]:
    """The points in the journals of one rank, for rank zero with attached ones, and the damage."""
    return ColumnsFollower(folder).read(segments)


def with_attached(folder: RunFolder, segments: Iterable[Segment]) -> list[Segment]:
    own = [segment for segment in segments if segment.attempt < ATTACHED]
    return own if own and own[0].rank else own + folder.attached()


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
    """Reads one rank again and again, each time only what is new."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._start_over()

    def read(self, segments: Iterable[Segment]) -> tuple[Columns, list[str]]:
        """The columns are the follower's own, which the next call adds to."""
        folder, problems = self._folder, []
        segments = with_attached(folder, segments)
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
                    for part in parts_of(reader, frames, first):
                        columns.add_part(part)
            problems += columns.facts.problems() + missing_media(folder, self._media)
        except OSError as error:
            problems.append(could_not_read("a file in journal/", error))
        if failed:
            self._start_over()
        return columns, problems

    def _start_over(self) -> None:
        self._columns = empty_columns(self._folder)
        self._readers: dict[int, Reader] = {}
        self._media: dict[str, int] = {}

    def _can_go_on(self, segments: list[Segment]) -> bool:
        try:
            return self._readers.keys() <= {segment.attempt for segment in segments} and all(
                reader.scanner.offset <= reader.scanner.source.size()
                for reader in self._readers.values()
            )
        except OSError:
            return False

    def _read_on(self, segment: Segment) -> list[str]:
        reader = self._readers.get(segment.attempt)
        if reader is None:
            reader = self._readers[segment.attempt] = Reader(self._folder, FileSource(segment.path))
            parts = whole_journal(self._folder, segment, reader)
        else:
            parts = list(read_parts(reader, segment.attempt))
        for part in parts:
            self._columns.add_part(part)
            note_media(self._media, part.events)
        return reader.problems(segment.label)
