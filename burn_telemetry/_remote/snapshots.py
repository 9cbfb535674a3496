"""Uploading `artifacts/` as it was at one moment, so that an alias is never without its files."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable
from pathlib import Path

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.layout import RunFolder, as_name, names_in, on_disk
from burn_telemetry._remote.assembling import holds
from burn_telemetry._remote.heads import Entry, Piece, Version, is_safe
from burn_telemetry._remote.packing import Packer
from burn_telemetry._remote.place import Known, Stamp, own_folder, stamp_of
from burn_telemetry._remote.tickets import Ticket

_RECORDS = "journal/artifacts/"
_MOST_RECORD_PIECES = 32
_WORTH_AN_OBJECT = 1 << 20
# The size in the stamp of a file that has not been fetched. The rest of that is its ticket's.
_UNFETCHED = -1


def is_of_artifacts(name: str) -> bool:
    return name.startswith("artifacts/") or (name.startswith(_RECORDS) and name.endswith(".jsonl"))


class Snapshots:
    """`known` holds what the store has of the artifacts, and is replaced after each upload.

    Only the names that `is_own` accepts are looked at.
    """

    def __init__(
        self, packer: Packer, version: Version, known: Known, is_own: Callable[[str], bool]
    ) -> None:
        self._packer = packer
        self._version = version
        self._is_own = is_own
        files = {n: e for n, e in known.files.items() if is_of_artifacts(n) and not e.gone}
        self.known = Known(files, dict(known.stamps))
        self._uploaded: dict[str, Stamp] | None = None
        #: The files that the upload in progress still has to send, with their sizes.
        self.left: dict[str, int] = {}

    def upload(self, folder: Path, *, settled: bool) -> bool:
        """False if the artifacts were being changed, so that it has to be called again.

        Until the run has `settled`, a file that is newer than all records is still being saved.
        """
        if not settled and self._uploaded is not None:
            records = self._records(folder)
            if all(self._uploaded.get(name) == stamp for name, stamp in records.items()):
                return True
        # Hard links keep the files while they go up, whatever is replaced or pruned meanwhile.
        held = own_folder(folder) / "sending-{}.{}.{}".format(*self._version)
        try:
            found = self._listing(folder)
            if found == self._uploaded and self.known.stamps == found:
                return True
            sources = self._hold(folder, held, found, settled)
            if sources is None or found != self._listing(folder):
                return False
            return self._send(found, sources)
        except FileNotFoundError:
            return False
        finally:
            shutil.rmtree(held, ignore_errors=True)

    def _records(self, folder: Path) -> dict[str, Stamp]:
        names = (_RECORDS + name for name in names_in(RunFolder(folder).ledger))
        return {n: stamp_of(folder / n) for n in names if is_of_artifacts(n) and self._is_own(n)}

    def _listing(self, folder: Path) -> dict[str, Stamp]:
        found = self._records(folder)
        pending = [RunFolder(folder).artifacts]
        while pending:
            parent = pending.pop()
            for path in (parent / name for name in names_in(parent)):
                mode, file = path.lstat().st_mode, unfetched.file_of(path)
                name = as_name(file.relative_to(folder).as_posix())
                if file != path:
                    if not os.path.lexists(file) and is_safe(name) and self._is_own(name):
                        inode, _, modified = stamp_of(path)
                        found[name] = inode, _UNFETCHED, modified
                elif stat.S_ISDIR(mode):
                    pending.append(path)
                elif (stat.S_ISREG(mode) or _is_alias(folder, path)) and is_safe(name):
                    found |= {name: stamp_of(path)} if self._is_own(name) else {}
        return found

    def _hold(
        self, folder: Path, held: Path, found: dict[str, Stamp], settled: bool
    ) -> dict[str, Path | Entry] | None:
        """For each name, its entry or else the path to read."""
        if not settled and any(n.endswith(".replaced") for n in names_in(RunFolder(folder).ledger)):
            return None
        known = self.known
        by_stamp = {known.stamps[n]: e for n, e in known.files.items() if n in known.stamps}
        by_pieces = {entry.pieces: entry for entry in known.files.values()}
        recorded = max((found[name][2] for name in found if name.startswith(_RECORDS)), default=0)
        sources: dict[str, Path | Entry] = {}
        for number, (name, stamp) in enumerate(found.items()):
            path, old = folder / on_disk(name), known.files.get(name)
            if path.is_symlink():
                real = os.path.relpath(os.path.realpath(path), os.path.realpath(path.parent))
                link = as_name(Path(real).as_posix())
                sources[name] = old if old and old.link == link else Entry(self._version, link=link)
            elif old and known.stamps.get(name) == stamp:
                sources[name] = old
            elif stamp in by_stamp:
                sources[name] = by_stamp[stamp]._replace(version=self._version)
            elif stamp[1] == _UNFETCHED:
                # Only pieces that are known to be in the store may be named. In doubt, what the
                # store has under this name stays.
                ticket = Ticket.read(path)
                same = by_pieces.get(ticket.pieces) if ticket else None
                if same and not (old and old.pieces == same.pieces):
                    sources[name] = same._replace(version=self._version)
                elif old:
                    sources[name] = old
            elif not settled and recorded < stamp[2] <= time.time_ns():
                sources |= {name: old} if old else {}
            else:
                sources[name] = path
                with contextlib.suppress(OSError):  # without links, a change shows in its stamp
                    held.mkdir(parents=True, exist_ok=True)
                    if not name.startswith(_RECORDS):
                        os.link(path, held / str(number))
                        sources[name] = held / str(number)
        return sources

    def _send(self, found: dict[str, Stamp], sources: dict[str, Path | Entry]) -> bool:
        self.left = {n: found[n][1] for n, source in sources.items() if isinstance(source, Path)}
        known, is_whole, is_after_records = Known(), True, False
        by_stamp: dict[Stamp, Entry] = {}
        for name, source in sources.items():  # the records come first
            stamp, old = found[name], self.known.files.get(name)
            # An object stays while any file in it does, and the records stay for ever.
            if is_after_records and not name.startswith(_RECORDS):
                self._packer.flush()
            is_after_records = name.startswith(_RECORDS)
            if isinstance(source, Entry):
                entry = source
            elif stamp in by_stamp:
                entry = by_stamp[stamp]
            else:
                entry = by_stamp[stamp] = self._send_file(name, source, stamp[1], old)
                is_whole &= name.startswith(_RECORDS) or stamp_of(source) == stamp
                if stamp[1] >= _WORTH_AN_OBJECT and not is_after_records:
                    self._packer.flush()
            known.files[name] = entry
            is_as_stamped = stamp[1] == _UNFETCHED or self.known.stamps.get(name) == stamp
            if entry is not old or isinstance(source, Path) or is_as_stamped:
                known.stamps[name] = stamp
        self._packer.flush()
        self.left = {}
        if is_whole:
            self.known, self._uploaded = known, found
        return is_whole

    def _send_file(self, name: str, path: Path, size: int, old: Entry | None) -> Entry:
        may_be_fetched = name not in self.known.stamps or self.known.stamps[name][1] == _UNFETCHED
        if old and may_be_fetched and holds(path, old):
            return old
        kept: tuple[Piece, ...] = ()
        if old and name.startswith(_RECORDS) and old.text is None and old.size <= size:
            # All of it is sent again only where that at most doubles what has been sent.
            is_scattered = len(old.pieces) > _MOST_RECORD_PIECES and 2 * old.pieces[0].size < size
            kept = () if is_scattered else old.pieces
        with path.open("rb") as file:
            start = sum(piece.size for piece in kept)
            return Entry(self._version, (*kept, *self._packer.add(file, start, size)))


def _is_alias(folder: Path, path: Path) -> bool:
    """A link that leads out of the artifacts means nothing on another machine."""
    root = os.path.realpath(RunFolder(folder).artifacts)
    return path.is_symlink() and Path(root) in Path(os.path.realpath(path)).parents
