"""Bringing a folder up to what the store has of its run, and keeping what only the folder has."""

from __future__ import annotations

import contextlib
import shutil
import time
from pathlib import Path
from typing import TYPE_CHECKING

from burn_telemetry._journal.files import write_json
from burn_telemetry._journal.layout import ATTACHED, RunFolder, on_disk
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._remote import scanning
from burn_telemetry._remote.assembling import Assembler, pieces_held
from burn_telemetry._remote.heads import Entry, Files, in_run
from burn_telemetry._remote.place import Known, own_folder, read_place, stamp_of, version_mark
from burn_telemetry._remote.snapshots import is_of_artifacts

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store


def last_attempt(files: Files) -> int:
    """-1 if there is no journal."""
    writers = (scanning.writer_of(name) for name in files if name.endswith(".journal"))
    return max((w[1] for w in writers if w and w[1] is not None and w[1] < ATTACHED), default=-1)


def is_behind(folder: Path, files: Files) -> bool:
    """Whether the run has been started again elsewhere since the folder was last written to."""
    return max((s.attempt for s in RunFolder(folder).segments()), default=-1) < last_attempt(files)


def check_same_history(folder: Path, files: Files, address: str) -> None:
    for name, entry in files.items():
        path, first = folder / name, entry._replace(pieces=entry.pieces[:1])
        is_comparable = name.endswith(".journal") and first.size and path.is_file()
        if is_comparable and path.stat().st_size >= first.size and not pieces_held(path, first):
            raise ConfigError(
                f"{folder} and {address} hold different runs under one id, or the run was "
                f"continued in each apart: {name} differs. Use another folder, id or remote."
            )


def is_later_here(folder: Path, before: Known, name: str, entry: Entry) -> bool:
    """The folder's file is the later one, unless another folder has stored `entry` since."""
    seen = before.files.get(name)
    is_unchanged = not before.files or (seen is not None and seen.version == entry.version)
    return is_unchanged or version_mark(folder, entry.version).exists()


class Restoration:
    """It may be given the run's files several times, as they can change until they are claimed."""

    def __init__(self, store: Store, run: str, folder: Path) -> None:
        self.folder = folder
        self._address = in_run(store.url, run)
        self._assembler = Assembler(store, run, folder)
        place = read_place(folder)
        if place is not None and (place.url, place.run) != (store.url, run):
            shutil.rmtree(own_folder(folder))  # it speaks of another store
        self._before = Known.read(folder)
        self._is_behind: bool | None = None
        self._known = Known()
        self._fetched: set[str] = set()

    def lacking(self, files: Files) -> Files:
        if self._is_behind is None:
            check_same_history(self.folder, files, self._address)
            self._is_behind = is_behind(self.folder, files)
        new = {name: entry for name, entry in files.items() if self._known.files.get(name) != entry}
        return {name: entry for name, entry in new.items() if not self._keeps_own(name, entry)}

    def bring(self, files: Files) -> None:
        lacking = self.lacking(files)
        if self._is_behind:  # its own last checkpoints belong to training that was abandoned
            for path in RunFolder(self.folder).ledger.glob("*.jsonl"):
                if path.relative_to(self.folder).as_posix() not in files:
                    path.unlink()
            RunFolder(self.folder).journal.mkdir(parents=True, exist_ok=True)
            write_json(RunFolder(self.folder).restored, {"time": time.time()})
        self._fetched.update(lacking)
        self._assembler.fetch_all(lacking)
        stamps = {name: s for name, s in self._known.stamps.items() if name not in lacking}
        for name in filter(is_of_artifacts, lacking):
            with contextlib.suppress(FileNotFoundError):  # it is `gone`
                stamps[name] = stamp_of(self.folder / on_disk(name))
        for name, stamp in self._before.stamps.items():
            if name not in self._fetched and self._before.files.get(name) == files.get(name):
                stamps[name] = stamp
        self._known = Known(dict(files), stamps)
        self._known.write(self.folder)

    def _keeps_own(self, name: str, entry: Entry) -> bool:
        path = self.folder / on_disk(name)
        if name in self._fetched or not (path.is_symlink() or path.is_file()):
            return False
        if scanning.only_grows(name):
            return not entry.gone and path.stat().st_size >= entry.size
        return not self._is_behind and is_later_here(self.folder, self._before, name, entry)
