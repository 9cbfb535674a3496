"""Journals on disk, in a folder that may move."""

from __future__ import annotations

from collections.abc import Iterator

from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import FileSource, declarations_in


class FolderSource:
    """Asks `folder` for the path at each read, so that it never reads another run's journal."""

    def __init__(self, folder: RunFolder, rank: int, attempt: int) -> None:
        self._folder, self._rank, self._attempt = folder, rank, attempt

    def size(self) -> int:
        return self._file().size()

    def read(self, offset: int, size: int) -> bytes:
        return self._file().read(offset, size)

    def declarations(self) -> Iterator[bytes]:
        return declarations_in(self)

    def _file(self) -> FileSource:
        return FileSource(self._folder.segment(self._rank, self._attempt).path)
