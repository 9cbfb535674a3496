"""Which rank's curve stands for a name: that of the lowest rank that has logged it.

So a metric that every rank logs counts once, and one that only the last stage of a pipeline logs
is the run's too. Attached points join the curve that stands for their name.
"""

from __future__ import annotations

from collections.abc import Collection

from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._read.tally import Tally, freshest, sources_of


class RankNames:
    """Looks at a run's ranks again and again, each time reading only what is new.

    With `use_cache`, what it has read is also kept in the user's cache.
    """

    def __init__(self, folder: RunFolder, *, use_cache: bool = False) -> None:
        self._folder = folder
        self._use_cache = use_cache
        self._tallies: dict[int, Tally] = {}

    def look(
        self, ranks: Collection[int] | None = None, segments: list[Segment] | None = None
    ) -> dict[str, int]:
        """The names that a rank other than 0 stands for, among `ranks`. May raise `OSError`."""
        by_rank: dict[int, list[Segment]] = {}
        for segment in self._folder.segments() if segments is None else segments:
            if ranks is None or segment.rank in ranks:
                by_rank.setdefault(segment.rank, []).append(segment)
        if not any(by_rank):
            return {}
        standing: dict[str, int] = {}
        # Rank 0 is read last, so that it has had the most time to log what all ranks log.
        for rank in sorted(by_rank, reverse=True):
            standing |= dict.fromkeys(self._tally(rank, by_rank[rank]).rule.reaches, rank)
        return {name: rank for name, rank in standing.items() if rank}

    def _tally(self, rank: int, own: list[Segment]) -> Tally:
        sources = sources_of(own if rank else own + self._folder.attached())
        tally = freshest(self._folder, rank, sources, self._tallies.get(rank))
        if tally.behind(sources):
            tally.advance(sources)
            if self._use_cache:
                tally.store_in_cache()
        self._tallies[rank] = tally
        return tally
