"""Finding a straggler or a slow loader.

Ranks that wait for each other all have the same pace, so it takes a look inside the step.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from statistics import median

from burn_telemetry._health.findings import Finding, who
from burn_telemetry._health.rank_facts import RankFacts
from burn_telemetry._health.stacks import WAITING
from burn_telemetry._health.stalls import duration

_LOADING = re.compile(r"(?<![a-z])(?:data\w*|load\w*|fetch\w*|input|(?:next_|get_)?batch(?:es)?)$")
# A rank stands out when it costs this share of a step, and a loader that all have at this one.
_STANDS_OUT, _MOSTLY = 0.25, 0.5
# Below this, the scheduler of a busy machine makes larger differences than the ranks do.
_SHORTEST_DELAY = 0.005
_FEWEST_STEPS, _FEWEST_SAMPLES = 5, 20


def phases(facts: RankFacts, ranks: Sequence[RankFacts]) -> dict[str, float]:
    """Seconds for a step in each span. A rank that logs no steps is taken to make as many."""
    steps = facts.steps or max(other.steps for other in ranks)
    return {name: seconds / steps for name, seconds in facts.spans.items()} if steps else {}


def slowness(ranks: Sequence[RankFacts]) -> Finding | None:
    ranks = [facts for facts in ranks if facts.status != "missing"]
    paces = {r.rank: pace for r in ranks if r.steps >= _FEWEST_STEPS and (pace := r.pace)}
    if not paces:
        return None
    search = _Search(ranks, paces)
    for way in (search.by_phase, search.by_wait, search.by_pace, search.by_lag, search.by_samples):
        if found := way():
            return found
    return search.loader_of_all()


class _Search:
    def __init__(self, ranks: Sequence[RankFacts], paces: Mapping[int, float]) -> None:
        self._ranks = {facts.rank: facts for facts in ranks}
        self._paces = paces
        self._step = max(paces.values())
        self._phases: dict[str, dict[int, float]] = {}
        for facts in ranks:
            for name, seconds in phases(facts, ranks).items():
                self._phases.setdefault(name, {})[facts.rank] = seconds
        self._sampled = {
            facts.rank: reading
            for facts in ranks
            if (reading := facts.reading) and reading.samples >= _FEWEST_SAMPLES
        }

    def by_phase(self) -> Finding | None:
        """The others make up for it in a later phase, where they wait."""
        names = [name for name in self._phases if not _is_wait(name)]
        for name in sorted(names, key=lambda name: not _is_loading(name)):
            if found := self._highest(self._phases[name]):
                rank, own, usual = found
                fact = f"{name} takes {duration(own)} a step, against {duration(usual)} on others"
                return self._finding(rank, fact, loader=_is_loading(name))
        return None

    def by_wait(self) -> Finding | None:
        for name in filter(_is_wait, self._phases):
            if found := self._highest({r: -seconds for r, seconds in self._phases[name].items()}):
                rank, own, usual = found
                fact = f"others wait {duration(-usual)} a step in {name}, and it {duration(-own)}"
                return self._finding(rank, fact)
        return None

    def by_pace(self) -> Finding | None:
        if not (found := self._highest(self._paces)):
            return None
        rank, own, usual = found
        return self._finding(rank, f"a step takes {duration(own)}, against {duration(usual)}")

    def by_lag(self) -> Finding | None:
        """Only on one machine, whose clock they share."""
        ranks = [self._ranks[rank] for rank in self._paces]
        steps = set.intersection(*(set(facts.step_times) for facts in ranks))
        if len(steps) < _FEWEST_STEPS or len({facts.host for facts in ranks}) > 1:
            return None
        first = ranks[0].step_times
        lags = {r.rank: median(r.step_times[step] - first[step] for step in steps) for r in ranks}
        found = self._highest(lags)
        # A lag of more than a step is a late start of ranks that do not wait for each other.
        if not found or (lag := found[1] - found[2]) > self._step:
            return None
        return self._finding(found[0], f"it logs each step {duration(lag)} after the others")

    def by_samples(self) -> Finding | None:
        waits = {rank: r.waiting_samples / r.samples for rank, r in self._sampled.items()}
        if not (found := self._highest({r: -share * self._step for r, share in waits.items()})):
            return None
        rank, _, usual = found
        shares = f"{-usual / self._step:.0%} of the time, and it {waits[rank]:.0%}"
        return self._finding(rank, f"others are found waiting {shares}")

    def loader_of_all(self) -> Finding | None:
        shares = [
            median(self._phases[n].values()) / self._step for n in self._phases if _is_loading(n)
        ]
        if not shares and self._sampled:
            shares = [median(r.loading_samples / r.samples for r in self._sampled.values())]
        share = min(max(shares, default=0.0), 1.0)
        if share < _MOSTLY or share * self._step < _SHORTEST_DELAY:
            return None
        text = f"the data loader is slow: training waits for it {share:.0%} of the time"
        return Finding(
            "slow_loader", text, next(iter(self._ranks)) if len(self._ranks) == 1 else None
        )

    def _highest(self, seconds: Mapping[int, float]) -> tuple[int, float, float] | None:
        """The rank that stands out, its value, and the others' median."""
        if len(seconds) < 2:
            return None
        rank = max(seconds, key=seconds.__getitem__)
        usual = median(value for other, value in seconds.items() if other != rank)
        enough = seconds[rank] - usual > max(_STANDS_OUT * self._step, _SHORTEST_DELAY)
        return (rank, seconds[rank], usual) if enough else None

    def _finding(self, rank: int, fact: str, *, loader: bool = False) -> Finding:
        reading = self._sampled.get(rank)
        if loader or (reading and reading.loading_samples > _MOSTLY * reading.samples):
            text = f"{who(self._ranks[rank])} has a slow data loader: {fact}"
            return Finding("slow_loader", text, rank)
        return Finding("straggler", f"{who(self._ranks[rank])} is a straggler: {fact}", rank)


def _is_wait(span: str) -> bool:
    return not _is_loading(span) and bool(WAITING.search(span) or "wait" in span.lower())


def _is_loading(span: str) -> bool:
    return bool(_LOADING.search(span.lower())) and "train_batch" not in span.replace("ing_", "_")
