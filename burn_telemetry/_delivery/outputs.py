"""The files that a destination has written: their checksums, and which copy of a run has them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from stat import S_ISREG
from typing import Any
from zlib import crc32

from burn_telemetry._journal import fetched
from burn_telemetry._journal.files import write_json
from burn_telemetry._journal.layout import RunFolder

_CHUNK = 1 << 20


class Outputs:
    """Each file's delivered size and checksum. A path within the run is relative to its folder."""

    def __init__(self, folder: RunFolder, stored: Mapping[str, Any]) -> None:
        self._folder = folder
        files = stored.get("files", {}).items()
        self._files = {str(name): (int(size), int(checksum)) for name, (size, checksum) in files}
        #: Each file's modification time when its checksum was last brought up to date.
        self._times: dict[str, int] = dict(stored.get("file_times", {}))
        self._noted: tuple[dict[Path, int], Path, bool] | None = None
        self._writer: int | None = stored.get("writer")

    def stored(self) -> dict[str, Any]:
        return {"files": self._files, "file_times": self._times, "writer": self._writer}

    def sizes(self) -> dict[Path, int]:
        return {self._folder.path / name: size for name, (size, _) in self._files.items()}

    @property
    def within_run(self) -> bool:
        """Whether there are files, and all are in the run's own folder."""
        return bool(self._files) and not self._outside()

    def note(self, sizes: Mapping[Path, int], root: Path, *, edited: bool) -> None:
        """Takes the delivered sizes of files that were named while the run was at `root`."""
        was_edited = self._noted is not None and self._noted[2]
        self._noted = dict(sizes), root, edited or was_edited

    def update(self, now: Path) -> None:
        """Brings the checksums up to the last `note`, with the run at `now`. Raises `OSError`.

        It reads back what is new in each file, or all of it if it was edited or has shrunk.
        """
        if self._noted is None:
            return
        sizes, root, edited = self._noted
        files = {}
        for path, size in sizes.items():
            name = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
            known, checksum = self._files.get(name, (0, 0))
            if edited or size < known:
                known, checksum = 0, 0
            files[name] = (size, _checksum(now / name, known, size, checksum))
        self._files = files
        self._times = {name: _modified(now / name) for name in files}
        if self._writer is None and self._outside():
            self._writer = self._stamp
        self._noted = None

    def damaged(self, *, quickly: bool = False) -> list[Path]:
        """The files that are missing or changed. Raises `OSError` if it cannot tell.

        `quickly` does not read a file whose modification time is as it was left.
        """
        found, origin = [], fetched.origin_of(self._folder.path)
        for name, (size, checksum) in self._files.items():
            path = self._folder.path / name
            if origin and not origin.covers(self._folder.path, path):
                continue
            is_trusted = quickly and _modified(path) == self._times.get(name)
            if _size(path) < size or not (is_trusted or _checksum(path, 0, size, 0) == checksum):
                found.append(path)
        return found

    def written_by_a_copy(self) -> Path | None:
        """An outside file to which another copy of the run has written more than this one has.

        Bytes beyond the delivered size are normally cut off and written again. If another copy was
        the last to write, they are that copy's, and this journal could not bring them back.
        """
        outside = self._outside()
        if outside and self._last_writer(next(iter(outside))) != self._stamp:
            return next((path for path, size in outside.items() if _size(path) > size), None)
        return None

    def take_over(self, paths: Iterable[Path], root: Path) -> None:
        """Tells other copies that this one now writes to `paths`, which the destination chose."""
        path = next((path for path in paths if not path.is_relative_to(root)), None)
        if path is not None and self._last_writer(path) not in (None, self._stamp):
            write_json(_marker(path), self._stamp)
            self._writer = self._stamp

    def _last_writer(self, path: Path) -> int | None:
        marker = _marker(path)
        return _whole_number(marker.read_bytes()) if 0 < _size(marker) < 100 else self._writer

    def _outside(self) -> dict[Path, int]:
        return {Path(name): size for name, (size, _) in self._files.items() if os.path.isabs(name)}

    @cached_property
    def _stamp(self) -> int:
        """Tells this folder from its copies: a change time is kept by a move, and by no copy."""
        path = self._folder.journal / "original"
        if _size(path) < 0:
            path.touch()
        return path.stat().st_ctime_ns


def _marker(path: Path) -> Path:
    """Its name must not look like an event file's to TensorBoard."""
    return path.with_name(f".writer-{crc32(os.fsencode(path.name)):08x}")


def _whole_number(text: bytes) -> int | None:
    return int(text) if text.isdigit() else None


def _size(path: Path) -> int:
    """-1 unless it is a plain file."""
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return -1
    return found.st_size if S_ISREG(found.st_mode) else -1


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns if _size(path) >= 0 else -1


def _checksum(path: Path, start: int, end: int, checksum: int) -> int:
    if start < end and _size(path) >= 0:
        with fetched.open_file(path) as file:
            file.seek(start)
            while data := file.read(min(_CHUNK, end - file.tell())):
                checksum = crc32(data, checksum)
    return checksum
