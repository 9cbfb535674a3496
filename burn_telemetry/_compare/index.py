"""A cache of all entries below some folders, so that a filter need not open thousands of runs.

It is believed only as far as the files behind it are unchanged, which `stat` tells. It is a zip
file, for checksums and for reading one key's column without the others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from burn_telemetry import __version__
from burn_telemetry._compare.entry import UNREADABLE, Entry
from burn_telemetry._compare.fields import table_of
from burn_telemetry._compare.planned import Unfinished
from burn_telemetry._compare.where import Condition, select
from burn_telemetry._model.records import SweepJob
from burn_telemetry._read import cache

#: Fewer runs are read quickly enough, and more values would make it too large.
FEWEST_RUNS = 200
_MOST_VALUES = 20_000_000
_FIELDS = [field.name for field in dataclasses.fields(Entry)]
_DECIDING = ("", "/journal", "/journal/run.json")
_DECIDING_BELOW = ("/journal/notes", "/journal/attached", "/journal/inbox")
_ABSENT, _TOO_RECENT = -1, -2
_DAMAGE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)


def _stamp(path: str, *, to_keep: bool = False) -> int:
    """The file's stamp as one number. One `to_keep` counts only if the file is at rest."""
    try:
        status = os.stat(path)
    except OSError:
        return _ABSENT
    return _TOO_RECENT if to_keep and not cache.is_at_rest(status) else sum(cache.stamp_of(status))


class Stamps:
    """The state of the files that one reading rests on. Any change to a file changes its stamp."""

    def __init__(self) -> None:
        #: What decides which runs there are, and all that a filter can ask about them.
        self.deciding: dict[str, int] = {}
        #: By run, those and the files that only bear on its problems.
        self.of_run: dict[str, dict[str, int]] = {}
        self._take = partial(_stamp, to_keep=True)

    def add(self, path: Path) -> None:
        self.deciding[str(path)] = self._take(str(path))

    def spoil(self) -> None:
        """Has every read walk the folders, so that what the walk says is said each time."""
        self.deciding[""] = _TOO_RECENT

    def add_run(self, path: Path) -> None:
        own = {"": self._take(str(path))}
        for top in ("journal", "artifacts"):
            for parent, _, files in os.walk(path / top):
                below = parent[len(str(path)) :]
                own[below] = self._take(parent)
                if top == "journal" and not below.startswith("/journal/media"):
                    own |= {f"{below}/{name}": self._take(f"{parent}/{name}") for name in files}
        self.note_run(str(path), own)

    def note_run(self, path: str, own: dict[str, int]) -> None:
        self.of_run[path] = own
        for name, stamp in own.items():
            if name in _DECIDING or name.endswith(".journal") or name.startswith(_DECIDING_BELOW):
                self.deciding[path + name] = stamp


class _Columns(Mapping[str, Mapping[int, Any]]):
    def __init__(self, archive: zipfile.ZipFile, names: Sequence[str]) -> None:
        self._archive = archive
        self._numbers = {name: number for number, name in enumerate(names)}

    def __getitem__(self, name: str) -> dict[int, Any]:
        rows, values = json.loads(self._archive.read(str(self._numbers[name])))
        return dict(zip(rows, values, strict=True))

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


class Index(contextlib.AbstractContextManager["Index"]):
    """Without `roots` it knows nothing and stores nothing."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._path = _file_for(roots) if roots else None
        self._archive: zipfile.ZipFile | None = None
        self._facts: dict[str, Any] = {}
        self._reused = 0
        if self._path:
            with contextlib.suppress(*_DAMAGE):  # none yet, or one that will be made anew
                self._archive = zipfile.ZipFile(self._path)
                self._facts = json.loads(self._archive.read("facts"))
                cache.note_use(self._path)

    def __exit__(self, *_: object) -> None:
        if self._archive:
            self._archive.close()

    @property
    def unfinished(self) -> list[Unfinished]:
        return [Unfinished(*each) for each in self._facts["unfinished"]]

    def answer(
        self, conditions: Sequence[Condition], read: Callable[[Path, str], Entry]
    ) -> list[Entry] | None:
        """The entries that meet `conditions`. None if anything has changed, or still may."""
        if self._archive is None or not self._facts.get("settled"):
            return None
        try:
            paths = os.fsdecode(self._archive.read("paths")).split("\0")
            stamps = json.loads(self._archive.read("stamps"))
            if not all(map(int.__eq__, map(_stamp, paths), stamps)):
                return None
            # What kept a run from being read whole may have passed, as a lack of descriptors does.
            for entry, _ in map(self._row, self._facts["damaged"]):
                if read(Path(str(entry.path)), entry.where).problems != entry.problems:
                    return None
            table = _Columns(self._archive, self._facts["names"])
            rows = list(map(self._row, select(conditions, table, len(self._rows))))
        except _DAMAGE:
            return None
        if all(_is_as_stamped(str(entry.path), own) for entry, own in rows):
            return [entry for entry, _ in rows]
        return None

    def unchanged(self, path: Path, where: str, stamps: Stamps) -> Entry | None:
        """The stored entry of one run, if that still holds."""
        with contextlib.suppress(*_DAMAGE):  # the run is then read itself
            if (row := self._reusable.get(str(path))) is not None:
                entry, own = self._row(row)
                if _is_as_stamped(str(path), own):
                    stamps.note_run(str(path), own)
                    entry.where = where
                    self._reused += 1
                    return entry
        return None

    def takes(self, runs: int) -> bool:
        return self._path is not None and runs >= FEWEST_RUNS

    def store(self, entries: Sequence[Entry], stamps: Stamps, left: Sequence[Unfinished]) -> None:
        reusable = [_is_reusable(entry) for entry in entries]
        settled = not any(e.live or e.more_to_come or e.status == UNREADABLE for e in entries)
        # While runs go on, it is rewritten only when that saves enough reading.
        is_worthwhile = settled or sum(reusable) - self._reused > len(entries) / 50
        size = sum(len(entry.config) + 3 * len(entry.values) for entry in entries)
        if not is_worthwhile or size > _MOST_VALUES:
            return
        table = table_of(entries) if settled else {}
        facts = {
            "settled": settled,
            "names": list(table),
            "damaged": [row for row, entry in enumerate(entries) if entry.problems],
            "unfinished": left,
        }
        rows = (
            [stamps.of_run.get(str(e.path), {}), *(getattr(e, f) for f in _FIELDS)] for e in entries
        )
        members = {
            "facts": facts,
            "stamps": list(stamps.deciding.values()),
            "reusable": {e.path: row for row, e in enumerate(entries) if reusable[row]},
            **{str(n): [list(c), list(c.values())] for n, c in enumerate(table.values())},
        }
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.writestr("paths", os.fsencode("\0".join(stamps.deciding)))
            archive.writestr("rows", "\n".join(map(json.dumps, rows)))
            for name, data in members.items():
                archive.writestr(name, json.dumps(data))
        cache.store(self._path, [buffer.getbuffer()])

    @cached_property
    def _rows(self) -> list[bytes]:
        return self._archive.read("rows").split(b"\n") if self._archive else []

    @cached_property
    def _reusable(self) -> dict[str, int]:
        try:
            return dict(json.loads(self._archive.read("reusable"))) if self._archive else {}
        except _DAMAGE:
            return {}

    def _row(self, number: int) -> tuple[Entry, dict[str, int]]:
        own, *values = json.loads(self._rows[number])
        entry = Entry(*values)
        entry.sweep = entry.sweep and SweepJob(*entry.sweep)
        return entry, own


def _is_reusable(entry: Entry) -> bool:
    return bool(entry.id) and not (entry.live or entry.linked or entry.problems)


def _is_as_stamped(path: str, own: Mapping[str, int]) -> bool:
    return all(_stamp(path + name) == stamp for name, stamp in own.items())


def _file_for(roots: Sequence[Path]) -> Path | None:
    # Entries name their folders as seen from the roots, which matters unless there is only one.
    typed = [] if len(roots) == 1 and not (roots[0] / "journal").is_dir() else roots
    key = repr([__version__, _FIELDS, [root.resolve() for root in roots], typed])
    return cache.cache_file("index", f"/{hashlib.sha256(key.encode()).hexdigest()}")
