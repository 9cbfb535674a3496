"""Making the files of a run's folder from what its heads list."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING
from zlib import crc32

from burn_telemetry._journal.files import json_object, write_bytes
from burn_telemetry._journal.layout import RunFolder, numbered, on_disk
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._process import system
from burn_telemetry._remote.heads import DATA, NOTES, Entry, Files, Piece, in_run, note_name

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

# Small pieces are fetched side by side, up to this many bytes at once.
_AT_ONCE = 16 << 20
_BLOCK = 1 << 20
_NO_FILE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


class Outdated(TelemetryError):
    """An object is gone. If its writer has just replaced it, reading the heads again helps."""


class Assembler:
    """Fetches files of the run with the key `run`. `on_bytes` is told of each count fetched."""

    def __init__(
        self, store: Store, run: str, folder: Path, on_bytes: Callable[[int], object] = int
    ) -> None:
        self._store = store
        self._run = run
        self._folder = folder
        self._on_bytes = on_bytes

    def fetch_all(self, files: Files) -> None:
        """Makes the folder have these files, and none of those that are `gone`."""
        self.add_notes(entry for name, entry in files.items() if name.startswith(NOTES))
        # A folder counts as a run once it has this file or a journal.
        order = sorted(files, key=lambda n: (n != "journal/run.json", not files[n].gone, n))
        for name in order:
            if not name.startswith(NOTES):
                self.fetch(name, files[name])

    def fetch(self, name: str, entry: Entry) -> Path:
        """Only the pieces that the folder lacks are fetched."""
        path = self.path_of(name)
        if entry.gone:
            if path.is_symlink() or path.is_file():
                path.unlink()
            return path
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.link is not None:
            self._link(name, path, entry.link)
        elif entry.text is not None:
            if not holds(path, entry):
                write_bytes(path, entry.text.encode("latin-1"))
        else:
            self._fetch_pieces(path, entry)
        return path

    def add_notes(self, notes: Iterable[Entry]) -> None:
        """Those that the folder lacks, in the order of their times."""
        folder = RunFolder(self._folder).notes
        numbers = numbered(folder, "json")
        known = {note_name((folder / f"{number}.json").read_bytes()) for number in numbers}
        contents = [self.content(entry) for entry in notes if not entry.gone]
        new = sorted((each for each in contents if note_name(each) not in known), key=_time_of)
        for number, content in enumerate(new, max(numbers, default=-1) + 1):
            folder.mkdir(parents=True, exist_ok=True)
            write_bytes(folder / f"{number}.json", content)

    def content(self, entry: Entry) -> bytes:
        if entry.text is not None:
            return entry.text.encode("latin-1")
        return b"".join(self.read_pieces(entry.pieces))

    def read_pieces(self, pieces: Iterable[Piece]) -> Iterator[bytes]:
        batches: list[list[Piece]] = [[]]
        size = 0
        for piece in pieces:
            size += piece.size
            if size > _AT_ONCE:
                batches.append([])
                size = piece.size
            batches[-1].append(piece)
        with ThreadPoolExecutor(8) as pool:
            for batch in batches:
                yield from pool.map(self._read_piece, batch)

    def path_of(self, name: str) -> Path:
        """Raises if a link on the way would take a write elsewhere."""
        path = self._folder / on_disk(name)
        top = os.path.realpath(self._folder / name.partition("/")[0])
        if not Path(os.path.realpath(path.parent)).is_relative_to(top):
            raise TelemetryError(f"{name!r} in {self._url} leads out of the run's folder")
        return path

    @property
    def _url(self) -> str:
        return in_run(self._store.url, self._run)

    def _read_piece(self, piece: Piece) -> bytes:
        key = in_run(self._run, DATA, piece.object)
        data = self._store.read(key, piece.at, piece.size)
        if data is None:
            raise Outdated(f"{self._store.url}/{key} is missing")
        if len(data) != piece.size or crc32(data) != piece.crc:
            raise TelemetryError(f"{self._store.url}/{key} is damaged")
        self._on_bytes(len(data))
        return data

    def _fetch_pieces(self, path: Path, entry: Entry) -> None:
        count = pieces_held(path, entry)
        size = sum(piece.size for piece in entry.pieces[:count])
        is_start = path.is_file() and not path.is_symlink() and path.stat().st_size == size
        # Other names may share an artifact's bytes, so only the journal's files are appended to.
        if is_start and (size == entry.size or path.is_relative_to(self._folder / "journal")):
            if size < entry.size:
                with path.open("ab") as file:
                    file.writelines(self.read_pieces(entry.pieces[count:]))
            return
        draft = self._folder / "journal" / f".fetching-{os.urandom(6).hex()}"
        draft.parent.mkdir(exist_ok=True)
        try:
            with draft.open("wb") as file:
                if count:
                    with path.open("rb") as old:
                        file.writelines(old.read(piece.size) for piece in entry.pieces[:count])
                file.writelines(self.read_pieces(entry.pieces[count:]))
            system.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def _link(self, name: str, path: Path, target: str) -> None:
        """The link is made from where it leads, so that other links cannot bend it outwards."""
        place = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        if not (name.startswith("artifacts/") and place.startswith("artifacts/")) or "\\" in place:
            raise TelemetryError(f"{name!r} in {self._url} is a link that leaves the run's folder")
        wanted = os.path.realpath(self._folder / "artifacts") + on_disk(place[len("artifacts") :])
        relative = os.path.relpath(wanted, os.path.realpath(path.parent))
        if path.is_symlink() and os.readlink(path) == relative:
            return
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # where there are no links, the records find an alias
            system.symlink(relative, path)


def holds(path: Path, entry: Entry) -> bool:
    """Whether the file at `path` has exactly the entry's bytes."""
    if entry.gone or entry.link is not None or path.is_symlink() or not path.is_file():
        return False
    if path.stat().st_size != entry.size:
        return False
    if entry.text is not None:
        return path.read_bytes() == entry.text.encode("latin-1")
    return pieces_held(path, entry) == len(entry.pieces)


def pieces_held(path: Path, entry: Entry) -> int:
    """How many of the entry's pieces the file at `path` starts with."""
    count = 0
    with contextlib.suppress(*_NO_FILE), path.open("rb") as file:
        for piece in entry.pieces:
            checksum, left = 0, piece.size
            while left and (block := file.read(min(left, _BLOCK))):
                checksum, left = crc32(block, checksum), left - len(block)
            if left or checksum != piece.crc:
                break
            count += 1
    return count


def _time_of(note: bytes) -> float:
    time = (json_object(note) or {}).get("time")
    return time if isinstance(time, float) else 0.0
