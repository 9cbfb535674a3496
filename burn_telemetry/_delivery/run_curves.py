"""The curves that one destination gets: its own rank's, and those that only other ranks log."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from burn_telemetry._delivery.changes import ChangeFinder
from burn_telemetry._delivery.lenders import Lenders
from burn_telemetry._model.records import Entry
from burn_telemetry._read.rule import FIRST_STEP, LAST_STEP, Change
from burn_telemetry._read.stats import Stats


class RunCurves:
    """Asks each name of the rank that it is delivered from."""

    def __init__(self, own: ChangeFinder, lenders: Lenders) -> None:
        self.own, self._others, self._owners = own, lenders.finders, lenders.owners

    @property
    def finders(self) -> list[ChangeFinder]:
        return [self.own, *self._others.values()]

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
        for finder in self._others.values():
            wanted = self._delivered_from(finder, self._owners.ranks if names is None else names)
            if wanted:
                yield from finder.curves.records(wanted, low, high)

    def stats(self) -> dict[str, Stats]:
        stats: dict[str, Stats] = {}
        for finder in self.finders:
            found = finder.curves.stats()
            stats |= {name: found[name] for name in self._delivered_from(finder, found)}
        return stats

    def _delivered_from(self, finder: ChangeFinder, names: Iterable[str]) -> frozenset[str]:
        rank = next((rank for rank, other in self._others.items() if other is finder), None)
        return frozenset(name for name in names if self._owners.ranks.get(name) == rank)
