"""How far each destination has got, stored in the run's folder."""

from __future__ import annotations

import contextlib
import copy
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.outputs import Outputs
from burn_telemetry._delivery.recipes import Recipe, describe, served_by
from burn_telemetry._delivery.refusals import Refusal
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.files import write_json
from burn_telemetry._journal.frames import MALFORMED
from burn_telemetry._journal.layout import RunFolder, Segment, names_in
from burn_telemetry._read.ranks import RankNames


class Progress:
    """What one address of a destination has taken. Raises any of `MALFORMED` for bad `stored`."""

    def __init__(self, folder: RunFolder, stored: Mapping[str, Any]) -> None:
        self.bookmark = Bookmark.parse(stored)
        #: The destination's own notes at the bookmark, and the files that it had written by then.
        self.state: dict[str, Any] = dict(stored.get("state", {}))
        self.outputs = Outputs(folder, stored)
        self.refusals = list(map(Refusal.parse, stored.get("refusals", ())))
        if not self.refusals and (count := int(stored.get("rejected", 0))):
            self.refusals = [Refusal(Bookmark(), self.bookmark, count, "no reason was stored")]
        #: The status it was closed with, if nothing has happened since.
        self.closed: str | None = stored.get("closed")
        #: False while it has only passed over records that it does not want.
        self.took_any = bool(stored.get("took_any", self.position.offset))
        #: `RunFolder.attached_sizes` and `other_rank_sizes` before its last round of delivery.
        self.attached_sizes: Mapping[str, int] = stored.get("attached_sizes", {})
        self.rank_sizes: Mapping[str, int] = stored.get("rank_sizes", {})
        #: Why its latest call failed, unless one has worked since.
        self.trouble: str | None = stored.get("trouble") and str(stored["trouble"])
        #: Where the run's folder was when this was stored.
        self.stored_in: str | None = stored.get("dir") and str(stored["dir"])

    @property
    def position(self) -> Position:
        return self.bookmark.position

    @property
    def provisional(self) -> bool:
        return bool(self.state.get("provisional"))

    @property
    def rejected(self) -> int:
        return sum(refusal.count for refusal in self.refusals)

    def stored(self, folder: RunFolder) -> dict[str, Any]:
        return {
            **asdict(self.bookmark),
            **self.outputs.stored(),
            "state": self.state,
            "closed": self.closed,
            "took_any": self.took_any,
            "attached_sizes": self.attached_sizes,
            "rank_sizes": self.rank_sizes,
            "rejected": self.rejected,
            "refusals": list(map(asdict, self.refusals)),
            "trouble": self.trouble,
            "dir": str(folder.path),
        }


class Cursor:
    """The file that holds the `recipe` and the `progress` of one destination of one rank.

    Progress is kept for each address the key has had, so a new address gets the whole run.
    """

    def __init__(self, folder: RunFolder, description: Mapping[str, Any]) -> None:
        self.folder = folder
        self.recipe = Recipe(description)
        self.key, self.rank = self.recipe.key, int(description["rank"])
        self.progress = Progress(folder, {})
        #: Whether its file has been read. One that could not be must not be replaced.
        self.loaded = False
        self.saved = True
        self._by_address: dict[str, Any] = {}

    @classmethod
    def of(
        cls, folder: RunFolder, rank: int, key: str, destination: Destination, redactor: Redactor
    ) -> Cursor:
        """Not yet loaded."""
        return cls(folder, describe({key: destination}, folder, redactor)[key] | {"rank": rank})

    @classmethod
    def stored(cls, folder: RunFolder) -> Iterator[Cursor]:
        """Also those whose file is lost, if a journal names them. Raises `OSError`."""
        found = {}
        for segment in {segment.rank: segment for segment in folder.segments()}.values():
            for description in served_by(segment).values():
                with contextlib.suppress(*MALFORMED):  # the start record is not ours
                    cursor = cls(folder, {**description, "rank": segment.rank})
                    found[cursor.path] = cursor
        for path in _paths(folder):
            if cursor_in_file := _read(folder, path):
                found[path] = cursor_in_file
        for path in sorted(found):
            found[path].loaded = True
            yield found[path]

    @property
    def path(self) -> Path:
        return self.folder.cursors / self._name

    @property
    def _name(self) -> str:
        return f"{quote(self.key, safe='')}.r{self.rank}.json"

    def load(self) -> Cursor:
        """One that is missing or damaged starts at the beginning. Raises `OSError`."""
        if not self.loaded and (stored := _read(self.folder, self.path)):
            with contextlib.suppress(*MALFORMED):  # this address's part is damaged
                self._use(stored._by_address)
        self.loaded = True
        return self

    def has(self, attempt: int, status: str) -> bool:
        """Whether it has all of a run whose last attempt and present status are these."""
        progress = self.progress
        # A destination is closed only at the journals' ends, which may be torn records.
        if progress.closed != status or progress.position.attempt != attempt:
            return False
        if self.rank:
            return True
        has_attached = progress.attached_sizes == self.folder.attached_sizes()
        return has_attached and not self.behind_other_ranks()

    def behind_other_ranks(self) -> int:
        """The bytes that ranks with names of their own have logged since rank 0 last closed it."""
        if self.rank or self.recipe.options.get("ranks") == "all":
            return 0
        sizes, known = other_rank_sizes(self.folder), self.progress.rank_sizes
        grown = {int(rank): max(0, size - known.get(rank, 0)) for rank, size in sizes.items()}
        owners = set(RankNames(self.folder).look().values()) if any(grown.values()) else ()
        return sum(grown.get(rank, 0) for rank in owners)

    def note_sizes(self) -> None:
        """For `has`. Call it on rank 0 before the round of delivery after which it closes."""
        self.progress.attached_sizes = self.folder.attached_sizes()
        self.progress.rank_sizes = other_rank_sizes(self.folder)

    def cut_journal(self) -> Segment | None:
        """The journal that it has reached, if that is now shorter than what was delivered."""
        attempt, offset = self.progress.position
        segment = self.folder.segment(self.rank, attempt)
        try:
            return segment if segment.path.stat().st_size < offset else None
        except FileNotFoundError:  # reading the run names it as missing
            return None

    def commit(self, bookmark: Bookmark, run: RunInfo, closed: str | None = None) -> None:
        progress = self.progress
        progress.bookmark, progress.closed = bookmark, closed
        progress.state = copy.deepcopy(run.state)
        progress.outputs.note(run.files, run.dir, edited=run.files_edited)
        run.files_edited = False
        self.save()

    def save(self) -> None:
        self.saved = False
        # A failing disk means at worst that some records are sent again, and shows in `saved`.
        with contextlib.suppress(OSError):
            folder = self.folder.now()
            self.load().progress.outputs.update(folder.path)
            self._by_address[self.recipe.address] = self.progress.stored(folder)
            path = folder.cursors / self._name
            stored = {**self.recipe.description, "progress": self._by_address}
            try:
                write_json(path, stored)
            except FileNotFoundError:
                path.parent.mkdir(exist_ok=True)
                write_json(path, stored)
            self.saved = True

    def _use(self, by_address: Mapping[str, Any]) -> None:
        # A destination may have gained address options since. Unset, they change nothing.
        own = self.recipe.address
        alike = [kept for address, kept in by_address.items() if _stem(address) == _stem(own)]
        self.progress = Progress(self.folder, by_address.get(own) or (alike[0] if alike else {}))
        self._by_address = dict(by_address)


def other_rank_sizes(folder: RunFolder) -> dict[str, int]:
    """The bytes in the journals of each rank above zero."""
    sizes: Counter[str] = Counter()
    for segment in folder.segments():
        if segment.rank:
            sizes[str(segment.rank)] += segment.path.stat().st_size
    return dict(sizes)


def cut_short(segment: Segment) -> str:
    return f"{segment.label} is cut short: destinations were given records that it no longer has"


def damaged_cursors(folder: RunFolder) -> list[Path]:
    return [path for path in _paths(folder) if _read(folder, path) is None]


def _stem(address: str) -> str:
    return re.sub(r"(, null)*\]$", "", address)


def _paths(folder: RunFolder) -> list[Path]:
    return [folder.cursors / n for n in sorted(names_in(folder.cursors)) if n.endswith(".json")]


def _read(folder: RunFolder, path: Path) -> Cursor | None:
    try:
        stored = json.loads(path.read_bytes())
        cursor = Cursor(folder, stored)
        cursor._use(stored["progress"])
    except (*MALFORMED, FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return cursor
