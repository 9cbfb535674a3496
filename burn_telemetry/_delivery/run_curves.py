"""The curves that one destination gets: its own rank's, and those that only other ranks log."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from burn_telemetry._delivery.bookmark import Position
from burn_telemetry._delivery.changes import ChangeFinder, as_rows, names_of
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.records import Entry
from burn_telemetry._read.ranks import RankNames
from burn_telemetry._read.rule import FIRST_STEP, LAST_STEP, Change
from burn_telemetry._read.stats import Stats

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


class RunCurves:
    """Asks each name of the rank that it is delivered from."""

    def __init__(self, own: ChangeFinder, owners: NameOwners) -> None:
        self.own, self.owners = own, owners
        #: By rank, for those whose journals are being read.
        self.others: dict[int, ChangeFinder] = {}

    @property
    def finders(self) -> list[ChangeFinder]:
        return [self.own, *self.others.values()]

    @property
    def bottom(self) -> int:
        """A step that no point is below."""
        return min(finder.reach.bottom for finder in self.finders)

    @property
    def top(self) -> int:
        """A step that no point is beyond."""
        highest = max(max(finder.reach.top, finder.reach.peak) for finder in self.finders)
        return min(highest, LAST_STEP)

    def concerning(self, finder: ChangeFinder, changes: Iterable[Change]) -> list[Change]:
        """The `changes` of one rank, less the names that are delivered from another."""
        narrowed = (c._replace(names=self._delivered_from(finder, c.names)) for c in changes)
        return [change for change in narrowed if change.names]

    def records(
        self, names: Collection[str] | None = None, low: int = FIRST_STEP, high: int = LAST_STEP
    ) -> Iterator[Entry]:
        own = self.own.curves
        # Attached jobs may have scores under a name of another rank, and those come with that rank.
        wanted = own.highest() if names is None else names
        yield from own.records(self._delivered_from(self.own, wanted), low, high)
        yield from self.of_other_ranks(low, high, names)

    def of_other_ranks(
        self, low: int, high: int = LAST_STEP, names: Collection[str] | None = None
    ) -> Iterator[Entry]:
        for finder in self.others.values():
            wanted = self._delivered_from(finder, self.owners.ranks if names is None else names)
            if wanted:
                yield from finder.curves.records(wanted, low, high)

    def stats(self) -> dict[str, Stats]:
        stats: dict[str, Stats] = {}
        for finder in self.finders:
            found = finder.curves.stats()
            stats |= {name: found[name] for name in self._delivered_from(finder, found)}
        return stats

    def _delivered_from(self, finder: ChangeFinder, names: Iterable[str]) -> frozenset[str]:
        rank = next((rank for rank, other in self.others.items() if other is finder), None)
        return frozenset(name for name in names if self.owners.ranks.get(name) == rank)
