"""An `.rrd` file that can be appended to, which the SDK's own file sink cannot do.

Such a file is a header, messages and, last, an index. While a run is open ours has no index, a form
that Rerun also writes and reads. Closing has the SDK copy the messages into a file that has one.
"""

from __future__ import annotations

import contextlib
import io
import os
import struct
import weakref
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.output_files import is_shared, own_names
from burn_telemetry._journal.files import AppendFile
from burn_telemetry._model.naming import path_part

_HEADER = 12
_MESSAGE = struct.Struct("<QQ")
_INDEX_KIND = 0
_INDEX_MARK = b"FOOT"
_PIECE = 1 << 20
_LONGEST_FIRST_MESSAGE = 1 << 16

# Two destinations of one run may be given the same path.
_in_use: weakref.WeakValueDictionary[Path, RrdFile] = weakref.WeakValueDictionary()


def recording_id(run: RunInfo) -> str:
    """The viewer lists a recording by its id until it is opened, so the id starts with the name."""
    return f"{path_part(run.name)} ({path_part(run.id)})"


def _ends(file: BinaryIO, offset: int, limit: int) -> Iterator[int]:
    """Where each whole message from `offset` on ends."""
    while offset + _MESSAGE.size <= limit:
        file.seek(offset)
        kind, size = _MESSAGE.unpack(file.read(_MESSAGE.size).ljust(_MESSAGE.size, b"\0"))
        offset += _MESSAGE.size + size
        if kind == _INDEX_KIND or offset > limit:
            return
        yield offset


def _index_at(file: BinaryIO) -> int:
    return max(_ends(file, _HEADER, file.seek(0, os.SEEK_END)), default=_HEADER)


def pieces(file: BinaryIO, start: int, limit: int) -> Iterator[tuple[bytes, int]]:
    """The messages between two offsets as small `.rrd` files, each with the offset it reaches."""
    file.seek(0)
    header, start = file.read(_HEADER), max(start, _HEADER)
    for end in _ends(file, start, limit):
        if end - start >= _PIECE or end == limit:
            file.seek(start)
            yield header + file.read(end - start), end
            start = end


def is_indexed(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8))
        return file.read(4) == _INDEX_MARK


def _first_message(path: Path) -> bytes:
    """It holds the recording's id, and a random number that differs in each rewrite."""
    with path.open("rb") as file:
        end = next(_ends(file, _HEADER, _LONGEST_FIRST_MESSAGE), 0)
        file.seek(0)
        return file.read(end)


class RrdFile:
    """A rank's own file, as `run.state` describes it. If it is not, the run is replayed.

    `blank` is a whole `.rrd` of the run with nothing in it.
    """

    def __init__(self, run: RunInfo, wanted: Path | None, blank: bytes) -> None:
        self._run = run
        self._file: AppendFile | None = None
        blank = blank[: _index_at(io.BytesIO(blank))]
        self.path = _claim(run, wanted, blank)
        same = run.state.get("version") == zlib.crc32(_first_message(self.path))
        if not same or self.size > self.path.stat().st_size:
            run.state.clear()
            run.replay = True
            self.replace(lambda draft: draft.write_bytes(blank))
        _in_use[self.path] = self

    @property
    def size(self) -> int:
        """The bytes before the index."""
        return int(self._run.state["size"])

    def append(self, recording: bytes) -> None:
        """Adds the messages of `recording`, a whole `.rrd`: all of them or, raising, none."""
        if self._file is None:
            self._file = AppendFile(self.path, self.size)
        self._file.append(recording[_HEADER : _index_at(io.BytesIO(recording))])
        self._run.state["size"] = self._file.size

    def replace(self, write: Callable[[Path], object]) -> None:
        """Puts the file that `write` makes in the place of this one."""
        self.close()
        draft = self.path.with_name(f".{self.path.name}.draft")
        try:
            draft.unlink(missing_ok=True)
            write(draft)
            with draft.open("rb") as file:
                size, version = _index_at(file), zlib.crc32(_first_message(draft))
            draft.replace(self.path)
            self._run.state.update(file=self.path.name, size=size, version=version)
        finally:
            draft.unlink(missing_ok=True)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def release(self) -> None:
        self.close()
        _in_use.pop(self.path, None)


def _claim(run: RunInfo, wanted: Path | None, blank: bytes) -> Path:
    """The first path that is the run's already, or else the first that is free."""
    wanted = wanted or run.dir / f"{path_part(run.key)}.rrd"
    if wanted.is_dir() or not wanted.suffix:
        folder, stems, suffix = wanted, own_names(run), ".rrd"
    else:
        folder, suffix = wanted.parent, wanted.suffix
        stems = [] if is_shared(run, wanted) else [wanted.stem]
        stems += [f"{wanted.stem[:40]}-{name}" for name in own_names(run)]
    ending = f".rank{run.rank}{suffix}" if run.rank else suffix
    paths = [path for stem in stems if (path := folder / (stem + ending)) not in _in_use]
    mark = recording_id(run).encode()
    for path in sorted(paths, key=lambda path: path.name != run.state.get("file")):
        with contextlib.suppress(OSError):
            if path.is_file() and not path.is_symlink() and mark in _first_message(path):
                return path
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        if _create(path, blank):
            return path
    raise FileExistsError(f"{wanted} and the names derived from it belong to other runs")


def _create(path: Path, data: bytes) -> bool:
    """Creates `path` whole, unless it has content. Of several processes, one gets True."""
    draft = path.with_name(f".{os.urandom(6).hex()}.draft")
    try:
        draft.write_bytes(data)
        try:
            os.link(draft, path)
        except OSError:  # it exists, or the file system has no links
            if os.path.lexists(path) and not (path.is_file() and path.stat().st_size == 0):
                return False
            draft.replace(path)
        return True
    finally:
        draft.unlink(missing_ok=True)
