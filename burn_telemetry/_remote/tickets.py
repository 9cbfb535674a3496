"""Writing the tickets of `_journal/unfetched.py`, and exchanging them for their files."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._journal import unfetched
from burn_telemetry._journal.claims import claim_turn
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import fingerprint
from burn_telemetry._process import system
from burn_telemetry._remote.assembling import Assembler, pieces_held
from burn_telemetry._remote.heads import Entry, Files, Piece, Version, pieces_from
from burn_telemetry._remote.place import own_folder
from burn_telemetry._remote.store import Store

_DRAFT = ".fetching-"


class Ticket(NamedTuple):
    """A file is these pieces of the run with the key `run` below `url`."""

    url: str
    run: str
    pieces: tuple[Piece, ...]

    @classmethod
    def read(cls, path: Path) -> Ticket | None:
        """None if the file `path` has no ticket that can be understood."""
        stored = unfetched.read_ticket(path) or {}
        try:
            return cls(str(stored["url"]), str(stored["run"]), pieces_from(stored["pieces"]))
        except MALFORMED:
            return None

    def write(self, path: Path, folder: Path) -> None:
        """The draft is not beside it, where a kill would leave it among a checkpoint's files."""
        size = sum(piece.size for piece in self.pieces)
        draft = own_folder(folder) / f"{_DRAFT}{os.urandom(6).hex()}"
        for parent in (draft.parent, path.parent):
            parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps({"size": size, **self._asdict()}))
        system.replace(draft, unfetched.ticket_of(path))


def unfetched_in(folder: Path) -> list[Path]:
    """By their paths within `folder`, whatever links lead there."""
    root = RunFolder(folder).artifacts
    files = (Path(parent, name) for parent, _, names in os.walk(root) for name in names)
    return sorted(filter(unfetched.is_unfetched, map(unfetched.file_of, files)))


def hand_over(folder: Path, store: Store, run: str, files: Files) -> list[Path]:
    """Makes the folder's tickets good for the run in `store`, which has `files`.

    What only another store has is fetched from there. Returns the files that neither has any more.
    """
    held, lost = {entry.pieces for entry in files.values()}, []
    stores: dict[str, Store] = {}
    for path in unfetched_in(folder):
        ticket = Ticket.read(path)
        if ticket is None or (ticket[:2] == (store.url, run) and ticket.pieces not in held):
            lost.append(path)
        elif ticket.pieces not in held:
            redeem(path, stores)
        elif ticket[:2] != (store.url, run):  # the bucket has been copied or moved
            Ticket(store.url, run, ticket.pieces).write(path, folder)
    return lost


def redeem(path: Path, stores: dict[str, Store]) -> None:
    """Fetches the file, unless it is fetched, replaced or removed meanwhile.

    `stores` holds those that are open, by URL. After a failure or a kill the ticket is still
    there, and the next call goes on from the pieces that have arrived.
    """
    with _turn(path) as place:
        while unfetched.is_unfetched(path):
            ticket = Ticket.read(path)
            if ticket is not None:
                if ticket.url not in stores:
                    stores[ticket.url] = Store(ticket.url)
                _fetch(path, ticket, stores[ticket.url], place)
            elif unfetched.is_unfetched(path):
                raise TelemetryError(f"{unfetched.ticket_of(path)} is damaged")


def remove_drafts(folder: Path) -> None:
    """Those of the fetches that a kill has cut short."""
    for path in own_folder(folder).glob(f"{_DRAFT}*"):
        path.unlink(missing_ok=True)


def _fetch(path: Path, ticket: Ticket, store: Store, place: Path) -> None:
    # A turn can lapse on a shared disk. Two processes then write the same bytes to the same places.
    draft = place / f"{_DRAFT}{fingerprint(os.path.relpath(path, place), ticket.pieces)}"
    count = pieces_held(draft, Entry(Version(0, 0, 0), ticket.pieces))
    draft.touch()
    with draft.open("r+b") as file:
        file.seek(sum(piece.size for piece in ticket.pieces[:count]))
        file.writelines(Assembler(store, ticket.run, place).read_pieces(ticket.pieces[count:]))
    # The file may have been fetched, removed or saved again just now, and then that stands.
    with contextlib.suppress(FileNotFoundError):
        # The upload takes a file that is newer than all records for one that is being saved.
        written = unfetched.ticket_of(path).stat().st_mtime_ns
        os.utime(draft, ns=(written, written))
        system.flush_to_disk(draft)
        if Ticket.read(path) == ticket and _create_from(draft, path):
            system.flush_to_disk(path.parent)
            unfetched.ticket_of(path).unlink()
    draft.unlink(missing_ok=True)


def _create_from(draft: Path, path: Path) -> bool:
    """Unlike a rename, a link never replaces what the app has saved there."""
    try:
        os.link(draft, path)
    except OSError:
        if not unfetched.is_unfetched(path):
            return False
        system.replace(draft, path)  # the file system has no links
    draft.unlink(missing_ok=True)
    return True


@contextlib.contextmanager
def _turn(path: Path) -> Iterator[Path]:
    """Gives a folder for drafts, once no other process is fetching that file."""
    runs = (each.parent for each in path.parents if each.name == "artifacts")
    place = next(filter(os.path.isdir, map(own_folder, runs)), path.parent)
    stem, token = _DRAFT + fingerprint(os.path.relpath(path, place)), os.urandom(8).hex()
    while (claim := claim_turn(lambda number: place / f"{stem}.{number}", token)) is None:
        time.sleep(0.05)
    try:
        yield place
    finally:
        claim.unlink(missing_ok=True)
