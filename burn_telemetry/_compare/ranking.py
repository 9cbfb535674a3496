"""The leaderboard as plain data: who is ranked, in what order, and why the others are not."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from burn_telemetry._compare.budget import COMMON, Budget, budget_of, is_going
from burn_telemetry._compare.criterion import (
    Criterion,
    choose,
    logged_names,
    metric_names,
    rivals_of,
)
from burn_telemetry._compare.entry import Entry, grouped
from burn_telemetry._compare.jobs import RankedJob, across_sweeps, drop_repeats, jobs_of
from burn_telemetry._compare.keys import (
    is_code,
    is_seed,
    name_of,
    override_key,
    seeds_tied_to,
    text_of,
    values_of,
    varied_keys,
)
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.standing import Standing, assess
from burn_telemetry._compare.statistics import Estimate, check_stat, estimate
from burn_telemetry._compare.wording import listed
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.values import Number


@dataclass(eq=False)
class Group:
    """The ranked jobs that differ only in the keys averaged over."""

    values: dict[str, Any]
    jobs: list[RankedJob]
    #: How many samples there would be if all had finished.
    planned: int
    stat: str
    #: Whether a sample is one child, as under `--over fold`, and not one job.
    of_children: bool
    flags: list[str] = field(default_factory=list)
    #: The further jobs that have these settings, and diverged.
    diverged: list[RankedJob] = field(default_factory=list)
    rank: int = 0

    def __post_init__(self) -> None:
        self.name = name_of(self.values) or "all"
        self.members = [run for job in self.jobs for run in job.members]
        self.n = len(self.samples())
        self.value, self.std, self.ci = self.estimate()

    @property
    def divergence(self) -> float:
        """The share of its jobs that diverged, which counts before its value.

        A crash says nothing about the settings, but a divergence does, and it is the worst
        outcome. The average of the other jobs leaves it out, and so flatters the group.
        """
        return len(self.diverged) / len(self.diverged + self.jobs)

    @property
    def size(self) -> str:
        """`3`, or `2 of 3` if some are not ranked."""
        return f"{self.n} of {self.planned}" if self.n < self.planned else str(self.n)

    def samples(self, index: int = 0, field: str = "value") -> list[Number]:
        """The numbers that are averaged, for the criterion at `index`."""
        if self.of_children:
            return [value for job in self.jobs for value in job.samples(index, field)]
        averages = (job.average(self.stat, index, field) for job in self.jobs)
        return [value for value in averages if value is not None]

    def estimate(self, index: int = 0, field: str = "value") -> Estimate:
        return estimate(self.samples(index, field), self.stat)

    def facts(self) -> dict[str, Any]:
        own = ("values", "rank", "value", "std", "ci", "stat", "n", "planned", "flags")
        statuses = {member.entry.status for member in self.members}
        status = (
            "running"
            if "running" in statuses
            else statuses.pop()
            if len(statuses) == 1
            else "mixed"
        )
        facts = {"name": self.name, "status": status} | {n: getattr(self, n) for n in own}
        return facts | {"runs": [member.facts() for member in self.members]}


def rank(
    entries: Sequence[Entry],
    metrics: Sequence[str] = (),
    *,
    goal: str | None = None,
    by: str | None = None,
    over: Sequence[str] = (),
    stat: str | None = None,
    each: bool = False,
    at: str | None = None,
    guess: bool = False,
) -> Ranking:
    """How the commands, `load_sweep`, the report and a multirun all come by their ranking.

    While runs are still going, it is at their common budget and over their seeds, unasked.
    """
    criteria = choose(entries, metrics, goal, by, guess=guess)
    if at is None or not criteria:
        budget = provisional_budget(entries, criteria)
    elif criteria[0].returned is not None:
        raise TelemetryError(
            "what a job returns is known only at its end: to compare at a budget, choose a logged "
            f"metric with --metric ({listed(metric_names(entries), 5)})"
        )
    else:
        budget = budget_of(at, entries, logged_names(criteria))
    if budget and at is None and not over and not each:
        over = _seeds_to_average(entries)

    def ranked_by(*criteria: Criterion) -> Ranking:
        return Ranking(entries, criteria, over, stat or "mean", together=not each, budget=budget)

    ranking = ranked_by(*criteria)
    if criteria and criteria[0].source == "declared" and not ranking.is_provisional:
        # Which of two like metrics was defined first must not decide who wins.
        theirs = (ranked_by(rival).leaders for rival in rivals_of(criteria[0], entries))
        if any(set(ranking.leaders[:1]).isdisjoint(leaders) for leaders in theirs if leaders):
            return ranked_by(criteria[0]._replace(source="guess"))
    return ranking


def provisional_budget(entries: Sequence[Entry], criteria: Sequence[Criterion]) -> Budget | None:
    """The budget that applies if none is asked for."""
    if not criteria or criteria[0].returned is not None or not is_going(entries):
        return None
    return budget_of(COMMON, entries, logged_names(criteria))


def _seeds_to_average(entries: Sequence[Entry]) -> list[str]:
    """None if the runs differ in nothing else, as that would leave nothing to compare."""
    of_children = {key for entry in entries for key in entry.child}
    keys = [key for key in varied_keys(entries) if key not in of_children]
    seeds = [key for key in keys if is_seed(key)]
    others = [key for key in keys if key not in seeds]
    settings = {text_of(values_of(entry, others)) for entry in entries if entry.id}
    jobs = {entry.parent or entry.id for entry in entries if entry.id}
    return seeds if 1 < len(settings) < len(jobs) else []


class Ranking:
    """`entries` ranked by the first of `criteria`. Without any, none is.

    With a `budget`, a run counts by what it had reached by then, however it went on.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        criteria: Sequence[Criterion] = (),
        over: Sequence[str] = (),
        stat: str = "mean",
        *,
        together: bool = True,
        budget: Budget | None = None,
    ) -> None:
        self.entries = entries
        self.budget = budget
        #: Whether some runs are still going, so that there is no winner yet.
        self.is_provisional = is_going(entries)
        self._together = together
        self.criteria = criteria
        self.criterion = criterion = criteria[0] if criteria else None
        self.stat = check_stat(stat)
        self.keys = varied_keys(entries)
        words = (key for word in over for key in word.split(",") if entries)
        self.over = list(dict.fromkeys(map(self._known_key, words)))
        if not set(self.over) <= set(self.keys):
            self.keys = varied_keys(entries, self.over)
        tied = seeds_tied_to(self.over, self.keys, entries)
        self.keys = [key for key in self.keys if key not in tied]
        #: The keys that tell apart the children of a job, where those are taken together.
        self.child_keys = list(dict.fromkeys(k for e in entries if together for k in e.child))
        self._sign = -1 if criterion and criterion.goal == "max" else 1

        siblings = {entry.sweep.id: entry for entry in entries if entry.sweep and entry.id}
        reads_curves = budget is not None or len(criteria) > 1
        standings = [
            assess(entry, self._values(entry, siblings), criteria, budget)
            for entry in track(entries, "scoring runs", quiet=not reads_curves)
        ]
        jobs = jobs_of(standings, criterion, stat, together, whole=budget is None)
        #: How many jobs are left out because another launch of them counts.
        self.repeats = drop_repeats(jobs, self._identities(jobs)) if criterion else 0
        #: The ranked jobs, best first.
        self.jobs = sorted((job for job in jobs if job.counted), key=self._order)
        for place, job in enumerate(self.jobs, 1):
            for run in job.members:
                run.rank = place
        self.ranked = [run for job in self.jobs for run in job.members]
        #: The runs that only hold ranked children, or are a stage without the metric.
        self.holders = [r for job in self.jobs for r in job.runs if r.sound and r.last is None]
        for run in self.holders:
            run.cause = f"{run.cause}; its job is ranked by its other runs"
        listed = {*self.ranked, *self.holders}
        self.unranked = [standing for standing in standings if standing not in listed]
        self._flag_fewer_children()
        #: Every job once, ranked or not.
        self.contenders = [job for job in jobs if job.repeat_of is None]
        #: Whether a group's samples are children, as under `--over fold`, and not jobs.
        self.of_children = set(self.over) <= set(self.child_keys)
        self.groups = self._groups() if self.over else []

    @property
    def leaders(self) -> list[str]:
        """The name of the first group, or else job, and of those that tie with it."""
        values = [(job.name, job.members[0].value) for job in self.jobs]
        if self.groups:
            values = [(group.name, group.value) for group in self.groups]
        return [name for name, value in values if value == values[0][1]]

    def averaged_over(self, over: Sequence[str]) -> Ranking:
        """The same ranking with other groups, of the entries as they are now."""
        options: dict[str, Any] = {"together": self._together, "budget": self.budget}
        return Ranking(self.entries, self.criteria, over, self.stat, **options)

    def shared(self, job: RankedJob) -> dict[str, Any]:
        """The values that a job has in common with the others of its group."""
        return {key: value for key, value in job.values.items() if key not in self.over}

    def is_better(self, group: Group, other: Group) -> bool:
        """By their values alone, whichever is ranked first."""
        return self._sign * group.value < self._sign * other.value

    def facts(self) -> list[dict[str, Any]]:
        """One object a line of the leaderboard, best first."""
        metric, goal = self.criterion[:2] if self.criterion else (None, None)
        lines: list[Group | Standing] = [*(self.groups or self.ranked), *self.unranked]
        at = self.budget and {"clock": self.budget.clock, "limit": self.budget.limit}
        common = {"metric": metric, "goal": goal, "at": at, "provisional": self.is_provisional}
        return [
            line.facts() | common | {"metrics": self._metrics(line)}
            for line in (*lines, *self.holders)
        ]

    def _metrics(self, line: Group | Standing) -> dict[str, dict[str, Any]]:
        found = {}
        for index, criterion in enumerate(self.criteria):
            if isinstance(line, Group):
                numbers = line.estimate(index)._asdict() | {"n": len(line.samples(index))}
            else:
                numbers = line.scores[index]._asdict()
            found[criterion.metric] = numbers | {"goal": criterion.goal or None, "by": criterion.by}
        return found

    def _known_key(self, key: str) -> str:
        key = override_key(key.strip())
        if key in self.keys or key == "commit" or any(key in e.config for e in self.entries):
            return key
        ends = [known for known in self.keys if known.endswith(f".{key}")]
        if len(ends) != 1:
            listed = ", ".join(self.keys) or "none"
            raise TelemetryError(f"cannot average over {key!r}; the keys that vary are: {listed}")
        return ends[0]

    def _values(self, entry: Entry, siblings: dict[str, Entry]) -> dict[str, Any]:
        """A job that has no run would have had the fixed values of its sweep."""
        values = values_of(entry, self.keys)
        if not entry.id and entry.sweep and (sibling := siblings.get(entry.sweep.id)):
            return values_of(sibling, (k for k in self.keys if k not in sibling.swept)) | values
        return values

    def _identities(self, jobs: Sequence[RankedJob]) -> dict[RankedJob, Hashable]:
        jobs = [job for job in jobs if job.repeat_of is None]
        # A search may well try a point twice, and its best is the better of the two.
        is_search = self.criterion is not None and self.criterion.source == "sweeper"
        identities = {} if is_search else across_sweeps(jobs)
        seeds = [key for key in self.over if key not in self.child_keys and not is_code(key)]
        for job in jobs if seeds else ():
            # The same seed twice is one sample. Runs that leave their seed open are several.
            given = values_of(job.runs[0].entry, seeds)
            if any(value is not None for value in given.values()):
                kept = {k: v for k, v in job.values.items() if not (is_code(k) and k in self.over)}
                identities[job] = text_of(kept)
        return identities

    def _order(self, job: RankedJob) -> list[Number]:
        """Of two with the same best, the one that ended better comes first."""
        values = (job.members[0].value, job.average(self.stat, field="last"))
        return [self._sign * v if v is not None and math.isfinite(v) else math.inf for v in values]

    def _flag_fewer_children(self) -> None:
        most = max((len(job.counted) for job in self.jobs), default=0)
        for job in self.jobs:
            if len(job.counted) < most and job.counted[0].entry.child:
                flag = f"its job has {len(job.counted)} children with a value, and others {most}"
                job.members[0].flags.append(flag)

    def _groups(self) -> list[Group]:
        shared, of_children, groups = self.shared, self.of_children, []
        for alike in grouped(self.contenders, lambda job: text_of(shared(job))):
            if ranked := [job for job in alike if job.counted]:
                planned = sum(len(job.counted) or 1 for job in alike) if of_children else len(alike)
                runs = [run for job in alike for run in job.runs]
                flags = [f"{run.entry.name}: {flag}" for run in runs for flag in run.flags]
                lost = [j for j in alike if not j.counted and any(r.has_diverged for r in j.runs)]
                groups.append(
                    Group(shared(alike[0]), ranked, planned, self.stat, of_children, flags, lost)
                )
        groups.sort(key=lambda group: (group.divergence, self._sign * group.value))
        for place, group in enumerate(groups, 1):
            group.rank = place
        return groups
