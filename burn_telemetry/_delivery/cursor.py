"""How far each destination has got, stored in the run's folder."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from burn_telemetry._capture.redact import REDACTED, Redactor
from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.outputs import Outputs
from burn_telemetry._delivery.refusals import Refusal
from burn_telemetry._delivery.targets import installed_class, target_of
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.files import write_json
from burn_telemetry._journal.frames import MALFORMED, json_payload
from burn_telemetry._journal.layout import RunFolder, Segment, names_in
from burn_telemetry._journal.scan import FileSource, Scanner
from burn_telemetry._model.options import option_values
from burn_telemetry._read.ranks import RankNames


class Cursor:
    """One destination of one rank: what it is, and what it has taken.

    Progress is kept for each address the key has had, so a new address gets the whole run.
    """

    def __init__(self, folder: RunFolder, description: Mapping[str, Any]) -> None:
        self.folder = folder
        self.key = str(description["key"])
        self.rank = int(description["rank"])
        self.target = str(description["target"])
        self.options: dict[str, Any] = dict(description["options"])
        #: What the job's unset options took from its environment and working folder.
        self.ambient: dict[str, Any] = dict(description.get("ambient", {}))
        self.address = str(description["address"])
        self._description = description
        self._name = f"{quote(self.key, safe='')}.r{self.rank}.json"
        #: Whether its file has been read. One that could not be must not be replaced.
        self.loaded = False
        self.saved = True
        self._files: tuple[dict[Path, int], Path] | None = None
        self._edited = False
        self._use({})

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
    def position(self) -> Position:
        return self.bookmark.position

    @property
    def transient(self) -> bool:
        """Whether what it showed went with its process, so that `sync` leaves it alone."""
        if "transient" in self._description:
            return bool(self._description["transient"])
        kind = installed_class(self.target)
        return kind is not None and kind.ends_with_process

    @property
    def provisional(self) -> bool:
        return bool(self.state.get("provisional"))

    @property
    def rejected(self) -> int:
        return sum(refusal.count for refusal in self.refusals)

    def load(self) -> Cursor:
        """One that is missing or damaged starts at the beginning. Raises `OSError`."""
        if not self.loaded and (stored := _read(self.folder, self.path)):
            with contextlib.suppress(*MALFORMED):  # this address's part is damaged
                self._use(stored._by_address)
        self.loaded = True
        return self

    def has(self, attempt: int, status: str) -> bool:
        """Whether it has all of a run whose last attempt and present status are these."""
        # A destination is closed only at the journals' ends, which may be torn records.
        if self.closed != status or self.position.attempt != attempt:
            return False
        if self.rank:
            return True
        return self.attached_sizes == self.folder.attached_sizes() and not self.lacks_other_ranks()

    def lacks_other_ranks(self) -> bool:
        """Whether a rank with names of its own has logged more since rank 0's last delivery."""
        if self.options.get("ranks") == "all":
            return False
        sizes = other_rank_sizes(self.folder)
        grown = {int(rank) for rank, size in sizes.items() if size != self.rank_sizes.get(rank)}
        return bool(grown) and not grown.isdisjoint(RankNames(self.folder).look().values())

    def note_sizes(self) -> None:
        """For `has`. Call it on rank 0 before the round of delivery after which it closes."""
        self.attached_sizes = self.folder.attached_sizes()
        self.rank_sizes = other_rank_sizes(self.folder)

    def cut_journal(self) -> Segment | None:
        """The journal that it has reached, if that is now shorter than what was delivered."""
        segment = self.folder.segment(self.rank, self.position.attempt)
        try:
            return segment if segment.path.stat().st_size < self.position.offset else None
        except FileNotFoundError:  # reading the run names it as missing
            return None

    def commit(self, bookmark: Bookmark, run: RunInfo, closed: str | None = None) -> None:
        self.bookmark = bookmark
        self.state: dict[str, Any] = copy.deepcopy(run.state)
        #: The status it was closed with, if nothing has happened since.
        self.closed: str | None = closed
        self._files, self._edited = (dict(run.files), run.dir), self._edited or run.files_edited
        run.files_edited = False
        self.save()

    def save(self) -> None:
        self.saved = False
        # A failing disk means at worst that some records are sent again, and shows in `saved`.
        with contextlib.suppress(OSError):
            folder = self.folder.now()
            self.load().update_outputs(folder)
            self._by_address[self.address] = {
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
            path, stored = folder.cursors / self._name, {**self._description}
            stored["progress"] = self._by_address
            try:
                write_json(path, stored)
            except FileNotFoundError:
                path.parent.mkdir(exist_ok=True)
                write_json(path, stored)
            self.saved = True

    def update_outputs(self, folder: RunFolder) -> None:
        """Brings the checksums up to the last commit. Raises `OSError`."""
        if self._files is not None:
            self.outputs.update(*self._files, folder.path, edited=self._edited)
            self._files, self._edited = None, False

    def _use(self, by_address: Mapping[str, Any]) -> None:
        # A destination may have gained address options since. Unset, they change nothing.
        same = (
            kept for address, kept in by_address.items() if _stem(address) == _stem(self.address)
        )
        progress = by_address.get(self.address) or next(same, {})
        bookmark, outputs = Bookmark.parse(progress), Outputs(self.folder, progress)
        refusals = list(map(Refusal.parse, progress.get("refusals", ())))
        if not refusals and (count := int(progress.get("rejected", 0))):
            refusals = [Refusal(Bookmark(), bookmark, count, "no reason was stored")]
        self.state = dict(progress.get("state", {}))
        self.bookmark, self.outputs, self.refusals = bookmark, outputs, refusals
        self._by_address = dict(by_address)
        self.closed = progress.get("closed")
        #: False while it has only passed over records that it does not want.
        self.took_any = bool(progress.get("took_any", bookmark.position.offset))
        #: `RunFolder.attached_sizes` at that time.
        self.attached_sizes: Mapping[str, int] = progress.get("attached_sizes", {})
        #: `other_rank_sizes` at that time.
        self.rank_sizes: Mapping[str, int] = progress.get("rank_sizes", {})
        #: Why its latest call failed, unless one has worked since.
        self.trouble: str | None = progress.get("trouble") and str(progress["trouble"])
        #: Where the run's folder was when this was stored.
        self.stored_in: str | None = progress.get("dir") and str(progress["dir"])


def describe(
    destinations: Mapping[str, Destination], folder: RunFolder, redactor: Redactor
) -> dict[str, dict[str, Any]]:
    """By key, what `sync` needs to make each of them again."""
    described: dict[str, dict[str, Any]] = {}
    for key, destination in destinations.items():
        options = option_values(destination)
        # What `sync` recalled is stored as the job had it, so that the address stays the same.
        ambient = {name: options[name] for name in destination._before_recall}
        ambient |= destination.ambient_options(os.environ)
        options |= destination._before_recall
        for name, value in options.items():
            if isinstance(value, Path) and value.is_relative_to(folder.path):
                options[name] = value.relative_to(folder.path)  # so that the folder can be moved
        options |= {name: REDACTED for name in destination.secret_options if options[name]}
        options["level"] = getattr(destination.level, "name", destination.level)
        options, target = redactor.config(options), target_of(type(destination))
        address = json.dumps([target, *(options[name] for name in destination.address_options)])
        described[key] = {"key": key, "target": target, "options": options, "address": address}
        described[key]["ambient"] = redactor.config(ambient)
        described[key]["transient"] = destination.ends_with_process
    return described


def other_rank_sizes(folder: RunFolder) -> dict[str, int]:
    """The bytes in the journals of each rank above zero."""
    sizes: Counter[str] = Counter()
    for segment in folder.segments():
        if segment.rank:
            sizes[str(segment.rank)] += segment.path.stat().st_size
    return dict(sizes)


def cut_short(segment: Segment) -> str:
    return f"{segment.label} is cut short: destinations were given records that it no longer has"


def served_by(segment: Segment) -> dict[str, Any]:
    """What `describe` gave for the destinations of the process that wrote `segment`."""
    try:
        (start,) = Scanner(FileSource(segment.path)).read(1, 16 << 10)
        return dict(json_payload(start)["destinations"])
    except MALFORMED:
        return {}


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
