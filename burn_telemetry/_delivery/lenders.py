"""The ranks that lend rank 0's destinations the names that rank 0 never logs.

`RankNames` says which rank stands for a name. While the run goes on its answer can still change,
since a lower rank may log the name later. So a name is lent after a wait, and can be taken over.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.changes import ChangeFinder, as_rows, names_of
from burn_telemetry._delivery.sources import FolderSource
from burn_telemetry._delivery.track import Track
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.records import Entry
from burn_telemetry._read.ranks import RankNames
from burn_telemetry._read.rule import Change

# Ranks do not log at the same instant. So a name counts as another rank's only after these
# seconds: the first if rank 0 has logged something else meanwhile, the second if it is silent.
_WAIT, _WAIT_FOR_THE_SILENT = 2.0, 8.0
# Unless someone waits, looking at the names of the ranks takes about this share of the time.
_SHARE = 0.01


class NameOwners:
    """Which names rank 0 delivers from the journals of other ranks."""

    def __init__(self, folder: RunFolder, stored: Mapping[str, Any]) -> None:
        #: By name, the rank whose points are delivered. Rank 0's own names are not in it.
        self.ranks: dict[str, int] = dict(stored.get("ranks", {}))
        #: By name, steps that were delivered from another rank: the first, the last and their pace.
        self._sent: dict[str, tuple[int, int, int]] = dict(stored.get("sent", {}))
        #: The same, for names that a lower rank has taken over since.
        self._had: dict[str, tuple[int, int, int]] = dict(stored.get("had", {}))
        #: The ranks whose names are all settled, so that their journals can be read on.
        self.ready: set[int] = set()
        #: By unsettled name: when it was first seen, and where rank 0's journal ended then.
        self._waiting: dict[str, list[Any]] = dict(stored.get("waiting", {}))
        self._names = RankNames(folder)
        self._rests_until = 0.0

    def stored(self) -> dict[str, Any]:
        notes: dict[str, Mapping[str, Any]] = {
            "ranks": self.ranks,
            "sent": self._sent,
            "had": self._had,
            "waiting": self._waiting,
        }
        return {key: dict(value) for key, value in notes.items() if value}

    def look(self, own_end: Position, *, last: bool, awaited: bool) -> set[str]:
        """Returns the names that a lower rank has taken over."""
        self.ready = set()
        if not awaited and time.monotonic() < self._rests_until:
            return set()
        spent = time.thread_time()
        try:
            found = self._names.look()
        except OSError:
            if last:
                raise
            return set()  # another rank's journal must not hold up rank 0's own records
        self._rests_until = time.monotonic() + (time.thread_time() - spent) / _SHARE
        lost = {name for name, rank in self.ranks.items() if found.get(name) != rank}
        now, seen, self._waiting = time.time(), self._waiting, {}
        for name in found.keys() - self.ranks.keys():
            since, *end_then = note = seen.get(name, [now, *own_end])
            wait = _WAIT_FOR_THE_SILENT if tuple(end_then) == own_end else _WAIT
            if not last and abs(now - since) < wait:
                self._waiting[name] = note
        self.ranks = {name: rank for name, rank in found.items() if name not in self._waiting}
        self.ready = set(self.ranks.values()) - {found[name] for name in self._waiting}
        return lost

    def take_back(self, entries: Sequence[Entry]) -> set[str]:
        """As `look`, for names that rank 0 logs in `entries` before the next look would see it."""
        names = self.ranks.keys() & names_of(entries) if self.ranks else set()
        for name in names:
            del self.ranks[name]
        return names

    def note_sent(self, entries: Iterable[Entry]) -> None:
        """Notes another rank's points, for as long as they keep one pace."""
        for point in as_rows(entries):
            for name in names_of([point]):
                first, last, pace = self._sent.get(name, (point.step, point.step, 0))
                gap = point.step - last
                if gap >= 0 and pace in (0, gap):
                    self._sent[name] = first, point.step, gap

    def hand_over(self, names: Iterable[str]) -> None:
        self._had.update((name, self._sent.pop(name)) for name in names if name in self._sent)

    def sent_before(self, entries: Sequence[Entry]) -> list[Change]:
        """Where `entries` have points at steps that came from the earlier owner of their name."""
        found = []
        for point in as_rows(entries) if self._had else ():
            for name in self._had.keys() & names_of([point]):
                first, last, pace = self._had[name]
                if point.step in range(first, last + 1, pace or 1):
                    found.append(Change(frozenset([name]), point.step, point.step))
        return found


class Lenders:
    """Keeps a place in the journals of each rank that owns a name.

    Args:
        own: Follows rank 0.
        start: Where delivery goes on.
        open_track: Makes the track of some journals, from a place in them.
    """

    def __init__(
        self,
        folder: RunFolder,
        own: ChangeFinder,
        start: Bookmark,
        open_track: Callable[[Mapping[int, JournalSource], Bookmark], Track],
    ) -> None:
        self.owners = NameOwners(folder, start.owners)
        #: By rank.
        self.finders: dict[int, ChangeFinder] = {}
        self._folder, self._own, self._open_track = folder, own, open_track
        for rank, mark in start.other_ranks.items():
            if folder.segments(rank):
                self._follow(rank, mark)

    def bookmarks(self) -> dict[int, Bookmark]:
        return {
            rank: Bookmark(each.track.position, {}, each.stored(), list(each.track.declarations))
            for rank, each in self.finders.items()
        }

    def look(
        self, own_end: Position, *, last: bool, awaited: bool
    ) -> tuple[dict[int, Position], set[str]]:
        """How far which ranks can be read now, and the names whose curves have changed hands."""
        owners, ranks = self.owners, set(self.finders)
        taken_over, lent_before = set[str](), set(owners.ranks)
        while True:
            # The ends are measured first, so that no name before them is missing from the look.
            ends = {rank: self._follow(rank, Bookmark()).track.end for rank in ranks}
            taken_over |= owners.look(own_end, last=last, awaited=awaited or last)
            if ranks.issuperset(owners.ranks.values()):
                break
            ranks.update(owners.ranks.values())
        newly_lent = owners.ranks.keys() - lent_before
        if newly_lent and self._own.attached:  # attached scores leave rank 0's curves with the name
            taken_over |= newly_lent & self._own.curves.highest().keys()
        return {rank: ends[rank] for rank in owners.ready}, taken_over

    def as_at(self, bookmark: Bookmark) -> dict[int, Position]:
        """In place of `look`, to read again up to `bookmark`."""
        self.owners.ranks = dict(bookmark.owners.get("ranks", {}))
        for rank in bookmark.other_ranks:
            self._follow(rank, Bookmark())
        return {rank: mark.position for rank, mark in bookmark.other_ranks.items()}

    def _follow(self, rank: int, start: Bookmark) -> ChangeFinder:
        """Begins at `start` if the rank is new, and otherwise takes in its new attempts."""
        folder, finders = self._folder, self.finders
        attempts = [segment.attempt for segment in folder.segments(rank)]
        sources = {attempt: FolderSource(folder, rank, attempt) for attempt in attempts or [0]}
        if rank in finders:
            finders[rank].track.sources.update(sources)
        else:
            track = self._open_track(sources, start)
            finders[rank] = ChangeFinder(folder, rank, track, start.rewinds, self._own.attached)
        return finders[rank]
