"""The `.rrd` file of one rank: which path it has, and how much of it is delivered."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.output_files import is_shared, own_names, start_if_free
from burn_telemetry._destinations.rerun import rrd
from burn_telemetry._journal.drafts import replacing
from burn_telemetry._journal.files import AppendFile, write_bytes
from burn_telemetry._model.naming import path_part

# The first bytes hold the SDK's version and a random number; the recording's id follows soon.
_SIGNATURE, _ID_WITHIN = 64, 4096

# Two destinations of one run may be given the same path.
_in_use: weakref.WeakValueDictionary[Path, RrdFile] = weakref.WeakValueDictionary()


def recording_id(run: RunInfo) -> str:
    """The viewer lists a recording by its id until it is opened, so the id starts with the name."""
    return f"{path_part(run.name)} ({path_part(run.id)})"


class RrdFile:
    """The file as `run.state` describes it. If it is not, or is another SDK's, the run is replayed.

    `blank` is a whole `.rrd` of the run with nothing in it.
    """

    def __init__(self, run: RunInfo, wanted: Path | None, blank: bytes) -> None:
        self._run = run
        self._file: AppendFile | None = None
        self.blank = rrd.appendable(blank, first=True)
        self.path = _choose_path(run, wanted, self.blank)
        signature = _start(self.path, _SIGNATURE)
        if (
            run.state.get("signature") != signature.hex()
            or signature[: rrd.HEADER] != blank[: rrd.HEADER]
            or self.size > self.path.stat().st_size
        ):
            run.state.clear()
            run.replay = True
            with self.replacing() as draft:
                draft.append(self.blank)
        run.files = {self.path: self.size}
        _in_use[self.path] = self

    @property
    def size(self) -> int:
        """The bytes before the index."""
        return int(self._run.state["size"])

    def append(self, recording: bytes) -> None:
        """Adds the messages of `recording`, a whole `.rrd`: all of them or, raising, none."""
        if self._file is None:
            self._file = AppendFile(self.path, self.size)
        self._file.append(rrd.appendable(recording, first=False))
        if self._file.path == self.path:
            self._run.state.update(size=self._file.size, indexed=False)
            self._run.files = {self.path: self.size}

    @contextlib.contextmanager
    def replacing(self) -> Iterator[AppendFile]:
        """Gives an empty draft, to which `append` adds too. It then takes the file's place."""
        self._close()
        try:
            with replacing(self.path, only_writer=True) as draft:
                self._file = AppendFile(draft)
                yield self._file
                self._close()
                with draft.open("rb") as file:
                    signature, size = file.read(_SIGNATURE).hex(), rrd.open_size(file)
        finally:
            self._close()
        self._run.state.update(file=self.path.name, size=size, signature=signature, indexed=False)
        self._run.files = {self.path: size}

    def release(self) -> None:
        _in_use.pop(self.path, None)
        self._close()

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _choose_path(run: RunInfo, wanted: Path | None, blank: bytes) -> Path:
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
        if path.is_file() and not path.is_symlink():
            with contextlib.suppress(PermissionError):  # someone else's
                start = _start(path, _ID_WITHIN)
                # A damaged file may have lost its id. Elsewhere, another run may have the name now.
                damaged = path.is_relative_to(run.dir) or not rrd.is_known(start)
                if mark in start or (path in run.files and damaged):
                    return path
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        owner = f"{run.id} {run.key} {run.rank}"
        if start_if_free(path, owner, partial(_is_taken, path), partial(write_bytes, path, blank)):
            return path
    raise FileExistsError(f"{wanted} and the names derived from it belong to other runs")


def _is_taken(path: Path) -> bool:
    """An empty file is free, as one that `mktemp` has made."""
    return os.path.lexists(path) and not (path.is_file() and path.stat().st_size == 0)
