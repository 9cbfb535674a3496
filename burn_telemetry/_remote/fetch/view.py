"""A local folder that looks like the one at a URL, and fetches what its readers ask for.

The small files of each run are copied. Every other file is a stand-in (see `_journal/fetched.py`),
so the readers need to know nothing of buckets.
"""

from __future__ import annotations

import contextlib
import errno
import io
import itertools
import os
import posixpath
import re
import threading
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._journal import fetched
from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.layout import RunFolder, numbered
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._model.notices import Once
from burn_telemetry._model.progress import showing
from burn_telemetry._process import system
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT
from burn_telemetry._read.state import read_state
from burn_telemetry._read.summary import summarize
from burn_telemetry._remote.fetch import screening
from burn_telemetry._remote.fetch.address import Address
from burn_telemetry._remote.fetch.contents import Contents, RangeReader, RemoteFile
from burn_telemetry._remote.fetch.places import at_once
from burn_telemetry._remote.fetch.screening import is_below
from burn_telemetry._remote.fetch.shelf import Shelf, digest, make_folder, remove
from burn_telemetry._remote.fetch.sites import Site

#: How many of a folder's files are downloaded at once.
_DOWNLOADS = 4
#: A journal that has grown counts as the same if it still has the last bytes that it had.
_OVERLAP = 256
_TRIES = 4
#: What `watch` keeps in a run's `journal/`. For a run at a URL, it stays on this machine.
_WATCHERS_OWN = re.compile(
    r"/(journal/(watch\.json|original|cursors|sync-\d+\.claim)|\.burn-telemetry)(/|\Z)"
)


class Held(NamedTuple):
    """What a file in the view stands for."""

    size: int
    version: str
    #: For `Contents`.
    identity: str


class View(fetched.Origin):
    """`folder` is the local twin of the URL. A `name` is a path at the site."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.shelf = Shelf(address.site)
        self.home = self.shelf.view(address.path)
        self.root = self.home / fetched.root_name(address.site)
        self.folder = self.path_of(address.path)
        #: What the site had at the last look, and how many bytes have been fetched.
        self.files: dict[str, RemoteFile] = {}
        self.received = 0
        self._held: dict[str, Held] = {}
        self._site, self._pid = Site(address), os.getpid()
        self._lock = threading.RLock()
        self._once = Once()
        self._doing = ""

    @property
    def site(self) -> Site:
        if self._pid != os.getpid():  # no connection outlives a fork
            self._site, self._pid = Site(self.address), os.getpid()
        return self._site

    def path_of(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def name_of(self, path: Path) -> str:
        return "/" + "/".join(path.relative_to(self.root).parts)

    def refresh(self, *, quiet: bool = False, anew: bool = False) -> Path:
        """Brings `folder` up to date. With `anew`, nothing that is in the cache is believed."""
        self._doing, before = f"listing {self.address}", self.received
        with showing(lambda: f"{self._doing}, {byte_size(self.received - before)}", quiet=quiet):
            self.site.salt = os.urandom(8).hex() if anew else ""
            changed = self.look(self.address.path)
            changed += self.look(*self._runs_elsewhere())
            runs = {screening.run_of(name, self.files) for name in changed}
            self.look(*self._read_ahead(sorted(run for run in runs if run)))
        return self.folder

    def look(self, *tops: str) -> list[str]:
        """Brings what is at or below `tops` up to date, and returns the names that changed."""
        if not tops:
            return []
        with self._lock, self.shelf.turn(str(self.home)):
            self.root.mkdir(parents=True, exist_ok=True)
            fetched.register(self.root, self)
            stored = read_json(self.home / "held.json") or {}
            held = {name: Held(*each) for name, each in stored.items()}
            changed: list[str] = []
            try:
                for _ in range(_TRIES):
                    try:
                        self._copy(tops, self._listing(tops), held, changed)
                        return changed
                    except FileNotFoundError as error:  # a writer has replaced it meanwhile
                        failure = error
            finally:
                write_json(self.home / "held.json", held)
        raise FetchError(f"{self.address} is incomplete, or keeps changing: {failure}")

    def open(self, path: Path) -> io.BufferedReader:
        if screening.is_read_directly(self.name_of(path)):
            return path.open("rb")
        size, name = path.stat().st_size, self._known(path)
        # Without a buffer to fill, only what is asked for gets fetched.
        return io.BufferedReader(RangeReader(size, partial(self._read, name)), buffer_size=1)

    def local(self, path: Path) -> Path:
        url, before = self.shown(str(path)), self.received
        if not path.exists():
            raise FetchError(f"{url} is missing: it was removed, or has not been uploaded")
        download = self.shelf.files / path.relative_to(self.root)
        files = [file for file in _files_below(path) or [path] if file.is_file()]
        names = {download / f.relative_to(path): self._known(f.resolve()) for f in files}
        total = byte_size(sum(file.stat().st_size for file in files))

        def progress() -> str:
            return f"fetching {url}: {byte_size(self.received - before)} of {total}"

        with showing(progress), self.shelf.turn(str(download)):
            for folder in {target.parent for target in names} or [download]:
                make_folder(folder, self.shelf.files)
            for old in set(_files_below(download)).difference(names):
                remove(old)
            given_up = threading.Event()
            try:
                at_once(lambda to: self._download(names[to], to, given_up), list(names), _DOWNLOADS)
            finally:
                given_up.set()
            self._mark_run(self.name_of(path))
        return download

    def add_note(self, run: Path, fields: dict[str, Any]) -> bool:
        first = max(numbered(RunFolder(run).notes, "json"), default=-1) + 1
        self.site.add_note(self.name_of(run), fields, first)
        self.look(self.name_of(run))
        return True

    def covers(self, run: Path, path: Path) -> bool:
        is_inside = Path(os.path.normpath(path)).is_relative_to(run)
        return is_inside and self.name_of(run) not in self.site.mirrors

    def lag(self, run: Path, rank: int) -> float:
        uploaded = self.site.uploaded.get((self.name_of(run), rank))
        lag = 0.0 if uploaded is None else max(0.0, time.time() - uploaded)
        return lag if lag < HEARTBEAT_TIMEOUT else 0.0

    def shown(self, text: str) -> str:
        site = self.address.site
        return text.replace(str(self.root), site).replace(str(self.shelf.files), site)

    def _listing(self, tops: Sequence[str]) -> dict[str, RemoteFile]:
        names = 0

        def count(more: int) -> None:
            nonlocal names
            names += more
            self._doing = f"listing {self.address}: {names:,} names"

        def refuse(name: str) -> None:
            why = "no file may have such a name"
            self._once.warn("name", f"{self.address.site}{name} is left out: {why}")

        def listing(top: str) -> dict[str, RemoteFile]:
            return screening.screened(self.site.files(top, count), top, refuse)

        found = {name: f for each in at_once(listing, list(tops)) for name, f in each.items()}
        return dict(sorted(found.items()))

    def _copy(
        self,
        tops: Sequence[str],
        files: dict[str, RemoteFile],
        held: dict[str, Held],
        changed: list[str],
    ) -> None:
        """Makes the view have `files` below `tops`, and notes that in `held` and `changed`."""
        for top in tops:
            make_folder(self.path_of(posixpath.dirname(top)), self.root)
        gone = list(self._not_among(tops, files, held))
        for name in [name for name in gone if name in files]:
            remove(self.path_of(name))
        due = []
        for name, file in files.items():
            if file.listed.is_folder:
                self.path_of(name).mkdir(exist_ok=True)
            elif file.listed.link is None and not self._is_current(name, file, held.get(name)):
                due.append(name)
        done = 0

        def update(name: str) -> None:
            nonlocal done
            held[name], is_new = self._update(name, files[name], held.get(name))
            if is_new:
                changed.append(name)
            done += 1
            self._doing = f"fetching {self.address}: {done:,} of {len(due):,} files"

        at_once(update, due)
        for name, file in files.items():
            if file.listed.link:
                _link(self.path_of(name), file.listed.link)
        # Last, since a reader that finds no heartbeat expects the journal to have its end.
        for name in [name for name in gone if name not in files]:
            remove(self.path_of(name))
            changed.append(name)
        prefixes = tuple(posixpath.join(top, "") for top in tops)
        for name in [n for n in held if n not in files and f"{n}/".startswith(prefixes)]:
            del held[name]
        others = {n: f for n, f in self.files.items() if not f"{n}/".startswith(prefixes)}
        self._held |= {name: held[name] for name in files if name in held}
        self.files = others | files

    def _not_among(
        self, tops: Sequence[str], files: dict[str, RemoteFile], held: dict[str, Held]
    ) -> Iterator[str]:
        """The names in the view that the site no longer has, or has as another kind of thing."""
        waiting = [top for top in tops if os.path.lexists(self.path_of(top))]
        while waiting:
            name = waiting.pop()
            path, file = self.path_of(name), files.get(name)
            link = os.readlink(path) if path.is_symlink() else None
            is_folder = link is None and path.is_dir()
            if file is None:
                if name != "/" and (name in held or not _WATCHERS_OWN.search(name)):
                    yield name
                elif is_folder and name != "/":  # it may also hold what was fetched
                    waiting += (posixpath.join(name, each) for each in os.listdir(path))
            elif (file.listed.link, file.listed.is_folder) != (link, is_folder):
                yield name
            elif is_folder:
                waiting += (posixpath.join(name, each) for each in os.listdir(path))

    def _is_current(self, name: str, file: RemoteFile, held: Held | None) -> bool:
        """A heartbeat never is: its writer may have gone silent."""
        if held is None or self.site.salt or screening.has_pulse(name):
            return False
        return held.version == file.listed.version and os.path.exists(self.path_of(name))

    def _update(self, name: str, file: RemoteFile, old: Held | None) -> tuple[Held, bool]:
        """What the file in the view stands for from now on, and whether it has changed."""
        path, size, version = self.path_of(name), file.listed.size, file.listed.version
        if file.listed.is_recent:
            version += f" at {os.urandom(8).hex()}"  # so that the next look checks it again
        held = Held(size, version, digest(self.address.site, name, version, self.site.salt))
        if screening.is_read_directly(name):
            data = self.site.whole(name, file)
            self.received += len(data)
            data = screening.as_fetched(name, data) if screening.has_pulse(name) else data
            if path.exists() and path.read_bytes() == data:
                return held, False
            self.shelf.put(path, [data])
        elif old and path.exists() and self._has_only_grown(name, file, old):
            os.truncate(path, size)
            held = held._replace(identity=old.identity)
        else:
            self.shelf.put(path, size=size)
        return held, True

    def _has_only_grown(self, name: str, file: RemoteFile, old: Held) -> bool:
        """A journal is only appended to, unless a new run has taken its place."""
        if self.site.salt or not name.endswith(".journal"):
            return False
        # Its size and time are the same, but it was too recent for those to tell.
        is_unsure = old.version.startswith(f"{file.listed.version} at ")
        if file.listed.size <= old.size and not is_unsure:
            return False
        start = max(0, old.size - _OVERLAP)
        known = Contents(old.identity, old.size, partial(self._fetch, file)).known(start, old.size)
        return bool(known) and known == self._fetch(file, start, old.size)

    def _fetch(self, file: RemoteFile, start: int, end: int) -> bytes:
        data = file.read(self.site.place, start, end)
        self.received += len(data)
        return data

    def _runs_elsewhere(self) -> list[str]:
        """The runs of a sweep's jobs that `telemetry.dir` has put outside its folder."""
        notes = [n for n in self.files if screening.has_pulse(n) and self.path_of(n).is_file()]
        runs = {r for n in notes for r in screening.noted_runs(n, self.path_of(n).read_bytes())}
        outside = sorted(run for run in runs if not is_below(run, self.address.path))
        outside = [run for run in outside if not is_below(self.address.path, run)]

        def is_wanted(run: str) -> bool:
            return RunFolder(self.path_of(run)).identity.exists() or self.site.has_run(run)

        return list(itertools.compress(outside, at_once(is_wanted, outside)))

    def _read_ahead(self, runs: list[str]) -> list[str]:
        """Fetches what a listing will ask for, of several runs at once.

        Returns those that seem to have died, as does one that closed while it was being listed.
        """
        done = 0

        def seems_dead(run: str) -> bool:
            nonlocal done
            try:
                state = read_state(self.path_of(run))
            except FetchError:
                raise
            except TelemetryError:  # whoever reads it will say what is wrong
                return False
            if len(runs) > 1:
                summarize(state.folder, state.segments)
            done += 1
            self._doing = f"fetching {self.address}: {done:,} of {len(runs):,} runs"
            died = state.status == "killed" or "died without closing" in (state.error or "")
            return died or state.job_error is not None

        return list(itertools.compress(runs, at_once(seems_dead, runs)))

    def _known(self, path: Path) -> str:
        """Its name, once this process knows as much of it as the folder shows."""
        name = self.name_of(path)
        file = self.files.get(name)
        if file is None or (
            not screening.has_pulse(name) and file.listed.size < path.stat().st_size
        ):
            self._look_again(name)  # another process has brought the folder further
        return name

    def _look_again(self, name: str) -> None:
        run = screening.run_of(name, self.files)
        is_beside = run is not None and not is_below(self.address.path, run)
        self.look(run if run and is_beside else self.address.path)

    def _listed(self, name: str) -> Iterator[tuple[RemoteFile, Held]]:
        """The file as it was listed, and then as it is now, for a caller that could not read it."""
        for _ in range(_TRIES):
            if name not in self.files or name not in self._held:
                raise FileNotFoundError(
                    errno.ENOENT, "it has been removed", self.address.site + name
                )
            yield self.files[name], self._held[name]
            self._look_again(name)
        raise FetchError(f"{self.address.site}{name} is incomplete, or keeps changing")

    def _read(self, name: str, start: int, end: int) -> bytes:
        tries = self._listed(name)
        while True:
            file, held = next(tries)
            with contextlib.suppress(FileNotFoundError):  # its pieces have been joined, perhaps
                if "/journal/" not in name:  # an artifact would crowd all else out of the cache
                    return self._fetch(file, start, end)
                contents = Contents(held.identity, file.listed.size, partial(self._fetch, file))
                return contents.read(start, end, sparing="/journal/media/" not in name)

    def _download(self, name: str, target: Path, given_up: threading.Event) -> None:
        def counted(data: bytes) -> bytes:
            if given_up.is_set():  # by Ctrl-C, which only the main thread hears
                raise FetchError("the download was given up")
            self.received += len(data)
            return data

        for file, held in self._listed(name):
            if self.shelf.has(target, held.version, file.listed.size):
                return
            if target.is_dir():
                remove(target)
            with contextlib.suppress(FileNotFoundError):  # it has been replaced, or removed
                self.shelf.note(target, None)
                self.shelf.put(target, map(counted, file.stream(self.site.place)))
                self.shelf.note(target, held.version)
                return

    def _mark_run(self, name: str) -> None:
        """Puts the run's identity beside a download, so that `use_artifact` knows its source."""
        run = screening.run_of(name, self.files)
        identity = RunFolder(self.path_of(run or "/")).identity
        if run is not None and run != name and identity.is_file():
            target = self.shelf.files / identity.relative_to(self.root)
            make_folder(target.parent, self.shelf.files)
            self.shelf.put(target, [identity.read_bytes()])


def _link(path: Path, target: str) -> None:
    # Where letter case makes no difference, its folder may have become another link.
    if not os.path.lexists(path) and path.parent.resolve() == path.parent:
        with contextlib.suppress(OSError):  # without links, the run's records say what an alias is
            system.symlink(target, path)


def _files_below(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
