"""Bringing a folder up to what the store has of its run, and keeping what only the folder has.

Of the artifacts, only those are fetched that a program is likely to open by their paths. The others
get tickets (see `_journal/unfetched.py`), and are fetched when they are asked for.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.files import is_folder, write_json
from burn_telemetry._journal.layout import ATTACHED, RunFolder, as_name, on_disk
from burn_telemetry._journal.ledger import (
    Author,
    Ledger,
    Stored,
    folders_of,
    is_version,
    plain_name,
)
from burn_telemetry._journal.ledger_files import LedgerFiles, read_ledger
from burn_telemetry._journal.retention import Retention
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._remote import scanning, tickets
from burn_telemetry._remote.assembling import Assembler, holds, pieces_held
from burn_telemetry._remote.heads import Entry, Files, Version, in_run
from burn_telemetry._remote.place import Known, own_folder, read_place, stamp_of, version_mark
from burn_telemetry._remote.snapshots import is_of_artifacts

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

# A file of up to this size is fetched at the start, whatever it belongs to.
_SMALL = 64 << 10
_LONGEST_NAME = 255
# What differs between the names of one series of checkpoints: a hash, a step or a score.
_VARYING = re.compile(r"(?=[a-f]*\d)[\da-f]{6,}|\d+(?:\.\d+)?")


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


def has_file(folder: Path, name: str) -> bool:
    """Whether that is a file, a link or a ticket, and not a folder or a path through an alias."""
    path = folder / on_disk(name)
    is_behind_link = any((folder / on_disk(each)).is_symlink() for each in _folders_above(name))
    return unfetched.lexists(path) and not is_folder(path) and not is_behind_link


def removed_here(folder: Path, before: Known, files: Files) -> set[str]:
    """The store's files that this folder has had, and by its records has removed or replaced."""
    ledger = read_ledger(RunFolder(folder), [])

    def is_over(name: str) -> bool:
        holder = ledger.holder(name)
        if holder is None:
            return ledger.was_removed(name)
        if holder.files is not None:
            return name[len(holder.name) + 1 :] not in holder.files
        return holder.name != name and has_file(folder, f"artifacts/{holder.name}")

    return {
        name
        for name, entry in files.items()
        if name.startswith("artifacts/")
        and (before.files.get(name) == entry or version_mark(folder, entry.version).exists())
        and not has_file(folder, name)
        and is_over(name.removeprefix("artifacts/"))
    }


def _folders_above(name: str) -> list[str]:
    """Within `artifacts/`, which may itself be a link to another disk."""
    return [each for each in folders_of(name) if each.startswith("artifacts/")]


def needed_at_start(folder: Path) -> list[Path]:
    """Of the files that are not fetched, those that a program may open without asking for them.

    These are the latest checkpoint of each series, the artifacts and aliases with no number in
    their names, and the files that no record names, which cannot be asked for. An attached job's
    are among them too, as a later one has to upload the version that it keeps.
    """
    run, files = RunFolder(folder), tickets.unfetched_in(folder)
    if not files:
        return []
    series = {_series(item.first_name) for item in read_ledger(run, []).items.values()} - {""}
    retention = Retention(dict.fromkeys(series, 1), lambda rank: True)
    ledger = Ledger(run, retention)
    LedgerFiles(ledger, Author(0, 0)).catch_up()
    retention.distrust({i for i in ledger.items.values() if ledger.damage(i, thorough=True)})
    older = set(retention.to_remove(lambda name: False))

    def is_needed(item: Stored) -> bool:
        if item.author.is_attached and not item.target:
            return True
        if item.is_alias or item.reference:
            return not _series(item.name)
        return item not in older and (item.name == item.first_name or not is_version(item.name))

    needed = {item.target or item.name for item in ledger.items.values() if is_needed(item)}

    def is_opened(name: str) -> bool:
        holder = ledger.holder(name)
        if holder is None:
            return ledger.leaving.keys().isdisjoint((name, *folders_of(name)))
        is_listed = holder.files is None or name[len(holder.name) + 1 :] in holder.files
        return not is_listed or not needed.isdisjoint((name, *folders_of(name)))

    return [f for f in files if is_opened(as_name(f.relative_to(run.artifacts).as_posix()))]


def _series(name: str) -> str:
    """A glob for the names that differ from `name` only in their numbers. Empty if it has none."""
    parts = _VARYING.split(plain_name(name))
    return "*".join(map(glob.escape, parts)) if len(parts) > 1 else ""


class _SparingAssembler(Assembler):
    """Writes a ticket for each large file of an artifact that the folder lacks."""

    #: The names of all files that the store has.
    stored: Collection[str] = ()

    def spares(self, name: str, entry: Entry) -> bool:
        is_large = name.startswith("artifacts/") and bool(entry.pieces) and entry.size > _SMALL
        has_room = len(os.fsencode(unfetched.ticket_of(Path(on_disk(name))).name)) <= _LONGEST_NAME
        # Behind a link, a folder's tickets would not be looked for.
        return is_large and has_room and not RunFolder(self._folder).artifacts.is_symlink()

    def fetch(self, name: str, entry: Entry) -> Path:
        path = self.path_of(name)
        if entry.gone and not has_file(self._folder, name):
            return path
        if name.startswith("artifacts/") and not entry.gone:
            self._clear_the_way(name)
        if self.spares(name, entry) and not holds(path, entry):
            tickets.Ticket(self._store.url, self._run, entry.pieces).write(path, self._folder)
            path.unlink(missing_ok=True)
            return path
        super().fetch(name, entry)
        unfetched.remove_ticket(path)
        return path

    def _clear_the_way(self, name: str) -> None:
        """A name that was a folder's may be a file's by now, or the reverse."""
        for above in _folders_above(name):
            if above not in self.stored:
                self.fetch(above, Entry(Version(0, 0, 0), gone=True))
        path = self.path_of(name)
        if is_folder(path) and not any(each.startswith(f"{name}/") for each in self.stored):
            shutil.rmtree(path)


class Restoration:
    """It may be given the run's files several times, as they can change until they are claimed.

    `announce` is told how many bytes are about to be fetched.
    """

    def __init__(
        self, store: Store, run: str, folder: Path, announce: Callable[[int], object]
    ) -> None:
        self.folder = folder
        self._store, self._run, self._announce = store, run, announce
        self._address = in_run(store.url, run)
        self._assembler = _SparingAssembler(store, run, folder)
        place = read_place(folder)
        if place is not None and (place.url, place.run) != (store.url, run):
            shutil.rmtree(own_folder(folder))  # it speaks of another store
        self._before = Known.read(folder)
        self._is_behind: bool | None = None
        self._known = Known()
        self._fetched: set[str] = set()

    def _lacking(self, files: Files) -> Files:
        if self._is_behind is None:
            check_same_history(self.folder, files, self._address)
            self._is_behind = is_behind(self.folder, files)
        for path in tickets.hand_over(self.folder, self._store, self._run, files):
            unfetched.remove_ticket(path)
        removed = set() if self._is_behind else removed_here(self.folder, self._before, files)
        new = {name: entry for name, entry in files.items() if self._known.files.get(name) != entry}
        return {n: e for n, e in new.items() if n not in removed and not self._keeps_own(n, e)}

    def bring(self, files: Files) -> None:
        lacking = self._lacking(files)
        if self._is_behind:  # its own last checkpoints belong to training that was abandoned
            for path in RunFolder(self.folder).ledger.glob("*.jsonl"):
                if path.relative_to(self.folder).as_posix() not in files:
                    path.unlink()
            RunFolder(self.folder).journal.mkdir(parents=True, exist_ok=True)
            write_json(RunFolder(self.folder).restored, {"time": time.time()})
        self._fetched.update(lacking)
        self._announce(sum(e.size for n, e in lacking.items() if not self._assembler.spares(n, e)))
        self._assembler.stored = {name for name, entry in files.items() if not entry.gone}
        self._assembler.fetch_all(lacking)
        own_folder(self.folder).mkdir(parents=True, exist_ok=True)
        needed = needed_at_start(self.folder)
        self._announce(sum(map(unfetched.size_of, needed)))
        for path in needed:
            tickets.redeem(path, {self._store.url: self._store})
        tickets.remove_drafts(self.folder)
        stamps = {name: s for name, s in self._known.stamps.items() if name not in lacking}
        for name in filter(is_of_artifacts, lacking):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):  # `gone`, or a ticket
                stamps[name] = stamp_of(self.folder / on_disk(name))
        for name, stamp in self._before.stamps.items():
            if name not in self._fetched and self._before.files.get(name) == files.get(name):
                stamps[name] = stamp
        self._known = Known(dict(files), stamps)
        self._known.write(self.folder)

    def _keeps_own(self, name: str, entry: Entry) -> bool:
        path = self.folder / on_disk(name)
        if name in self._fetched or not has_file(self.folder, name):
            return False
        if scanning.only_grows(name):
            return not entry.gone and path.stat().st_size >= entry.size
        return not self._is_behind and is_later_here(self.folder, self._before, name, entry)
