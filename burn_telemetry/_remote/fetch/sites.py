"""A bucket or host as run folders, whether it holds plain ones or those of `telemetry.remote`."""

from __future__ import annotations

import functools
import itertools
import json
import os
import posixpath
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, cast

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._journal.files import json_object
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._remote import heads
from burn_telemetry._remote.fetch.address import Address
from burn_telemetry._remote.fetch.contents import Piece, RemoteFile, keep, kept
from burn_telemetry._remote.fetch.places import Listed, LocalDisk, Place, at_once
from burn_telemetry._remote.fetch.shelf import digest

_LARGEST_WHOLE = 256 << 20


class Site:
    """Names are paths at the site. Methods raise as those of `Place` do."""

    def __init__(self, address: Address) -> None:
        login = frozenset(os.environ.items())
        self.place = _place(address._replace(path="/"), os.getpid(), login)
        #: Part of the name of all that is cached, so that a new one has everything fetched again.
        self.salt = ""
        #: The runs that are stored as heads and data objects, each with its files.
        self.mirrors: dict[str, heads.Files] = {}
        #: By such a run and a rank of it that has not left, the time of its latest upload.
        self.uploaded: dict[tuple[str, int], float] = {}

    def files(self, top: str, count: Callable[[int], object]) -> dict[str, RemoteFile]:
        """What is at or below `top`, as it would be on the disk of the runs' own machines."""
        listing = self.place.listing(top, count)
        objects = (name for name, listed in listing.items() if not listed.is_folder)
        keys = {run or "/": keys for run, keys in heads.head_keys(objects).items()}
        runs = [run for run in keys if posixpath.join(run, "").startswith(posixpath.join(top, ""))]
        stored = at_once(lambda run: self._mirror(run, keys[run], listing), runs)
        found = {
            name: RemoteFile.plain(name, listed)
            for name, listed in listing.items()
            if not _is_in_mirror(name, keys)
        }
        for run, files in zip(runs, stored, strict=True):
            self.mirrors[run] = files
            found |= {posixpath.join(run, n): file for n, file in self._as_files(run, files)}
        return found

    def whole(self, name: str, file: RemoteFile) -> bytes:
        """A small file, from the cache if that has this version."""
        if file.data is not None:
            return file.data
        if file.listed.size > _LARGEST_WHOLE:
            size = byte_size(file.listed.size)
            raise FetchError(f"{self.place.site}{name} is too large to be a run's file: {size}")
        identity = digest(self.place.site, name, file.listed.version, self.salt, "whole")
        data = kept(identity)
        if data is None:
            # A plain file is read to its present end, as it may have been replaced by a longer one.
            data = self.place.read(name) if file.is_plain else b"".join(file.stream(self.place))
            if not file.listed.is_recent:
                keep(identity, data)
        return data

    def has_run(self, folder: str) -> bool:
        for inside in ("journal/run.json", heads.HEADS):
            name = posixpath.join(folder, inside)
            if any(not each.is_folder for each in self.place.listing(name, int).values()):
                return True
        return False

    def add_note(self, run: str, fields: dict[str, Any], first: int) -> None:
        """`first` is the lowest number that a note of a plain run may still have."""
        if run in self.mirrors:
            content = json.dumps(fields)
            entry = heads.Entry(heads.Version(heads.GUEST, 0, 0), text=content)
            self.add_files(run, {heads.note_name(content.encode()): entry})
        else:
            self.create_numbered(posixpath.join(run, "journal/notes/{}.json"), fields, first)

    def add_files(self, run: str, files: heads.Files) -> None:
        """To a mirrored run, in a head that no restart replaces."""
        name = posixpath.join(run, heads.HEADS, f"g-{os.urandom(8).hex()}.0")
        self.place.put(name, heads.head_bytes(heads.Head(heads.GUEST, 0, files=files), {}))

    def create_numbered(self, pattern: str, data: dict[str, Any], first: int) -> int:
        """Stores `data` under the first free number, which takes the place of the last `{}`."""
        before, _, after = pattern.rpartition("{}")
        numbers = itertools.count(first)
        return next(n for n in numbers if self.place.create(f"{before}{n}{after}", data))

    def _as_files(self, run: str, entries: heads.Files) -> Iterator[tuple[str, RemoteFile]]:
        notes = []
        for name, entry in entries.items():
            data = None if entry.text is None else entry.text.encode("latin-1")
            pieces = [Piece(posixpath.join(run, heads.DATA, p[0]), *p[1:]) for p in entry.pieces]
            version = digest(data, [(piece.size, piece.crc) for piece in pieces])
            file = RemoteFile(Listed(entry.size, version, link=entry.link), pieces, data)
            if name.startswith(heads.NOTES) and not entry.gone:
                notes.append((_time_of(self.whole(posixpath.join(run, name), file)), name, file))
            elif not entry.gone:
                yield name, file
        for number, (_, _, file) in enumerate(sorted(notes)):
            yield f"{heads.NOTES}{number}.json", file

    def _mirror(self, run: str, keys: list[str], listing: Mapping[str, Listed]) -> heads.Files:
        store = cast(Any, _Listed(self, listing))
        try:
            found = [heads.read_head(store, run.strip("/"), key[1:]) for key in keys]
        except TelemetryError as error:
            raise FetchError(str(error)) from None
        present = heads.current(head for head in found if head)
        for head in present:
            if head.claim != heads.GUEST and isinstance(head.process.get("pulse"), float):
                self.uploaded[run, head.rank] = head.process["pulse"]
        return heads.merged(present)


class _Listed:
    """As much of a `Store` as reading a head takes, answered from the cache where it can be."""

    def __init__(self, site: Site, listing: Mapping[str, Listed]) -> None:
        self.url = site.place.site
        self._site = site
        self._listing = listing

    def read(self, key: str) -> bytes:
        name = f"/{key}"
        listed = self._listing.get(name, Listed(is_recent=True))
        return self._site.whole(name, RemoteFile.plain(name, listed))


@functools.lru_cache(8)
def _place(address: Address, process: int, login: object) -> Place:
    """A connection serves until the process forks, or the variables of a login change."""
    if address.scheme == "file":
        return LocalDisk(address.site)
    if address.scheme == "sftp":
        require_modules("sftp://", {"paramiko": "burn-telemetry[remote]"})
        from burn_telemetry._remote.fetch.sftp import SftpDisk

        return SftpDisk(address)
    from burn_telemetry._remote.fetch.bucket import Bucket

    return Bucket(address.site)


def _is_in_mirror(name: str, runs: Container[str]) -> bool:
    run, found, _ = f"{name}/".rpartition("/mirror/")
    return bool(found) and (run or "/") in runs


def _time_of(note: bytes) -> float:
    time = (json_object(note) or {}).get("time")
    return time if isinstance(time, float) else 0.0
