"""Each metric's last and extreme values, kept up to date so that comparing runs is quick."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass, field
from typing import Any

from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, names_in
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.records import Alert, ArtifactUse, Definition, Problem, Start
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.facts import Facts, SpanStats
from burn_telemetry._read.journals import could_not_read, read_columns
from burn_telemetry._read.missing import missing_media
from burn_telemetry._read.odometer import Odometer
from burn_telemetry._read.ranks import RankNames
from burn_telemetry._read.state import ending_of
from burn_telemetry._read.stats import Divergence, Stats, divergence, stats_of_curve
from burn_telemetry._read.step_windows import settle
from burn_telemetry._read.tally import Tally, freshest, sources_of

# A live run stores its summary after this many bytes or seconds, in at most this share of its time.
_BYTES, _SECONDS, _SHARE = 512 << 10, 60.0, 0.25


@dataclass
class Summary:
    """The numbers of a run or of one of its ranks. Rank zero has those of attached jobs too."""

    metrics: dict[str, Stats] = field(default_factory=dict)
    #: By the name of a metric, with globs applied.
    definitions: dict[str, Definition] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    #: Those of them that came before the first number, and so are no results.
    early_params: list[str] = field(default_factory=list)
    #: The names of its other clocks.
    counters: set[str] = field(default_factory=set)
    #: The trainer's lowest and highest step in each attempt.
    attempt_steps: dict[int, tuple[int, int]] = field(default_factory=dict)
    #: Whether the last attempt has trained steps again.
    retrains: bool = False
    #: The time of each attempt's last row of numbers.
    last_times: dict[int, float] = field(default_factory=dict)
    #: The metrics that only other ranks logged, each with the rank whose curve stands for it.
    ranks: dict[str, int] = field(default_factory=dict)
    diverged: Divergence | None = None
    #: Its events, apart from single spans and those that only move the clock.
    facts: Facts = field(default_factory=Facts)

    @property
    def steps(self) -> int | None:
        """The trainer's last step, and one more if it counts from 0."""
        if not self.metrics or not self.attempt_steps:
            return None
        lasts = [m.trainer_step for m in self.metrics.values() if m.trainer_step is not None]
        lows, highs = zip(*self.attempt_steps.values(), strict=True)
        # Neither a picture from before the first step nor an attached score shows how it counts.
        from_zero = min(lows) == 0 and any(m.first_step == 0 for m in self.metrics.values())
        return int(max(lasts or highs[-1:]) + from_zero)

    @property
    def retrained_to(self) -> float:
        """The step beyond which its points are of weights that the last attempt has left behind."""
        if not (self.retrains and self.attempt_steps):
            return math.inf
        return self.attempt_steps[max(self.attempt_steps)][1]

    @property
    def dropped(self) -> int:
        """How many records the journal says were lost. `RunState.dropped` counts the rest."""
        return sum(problem.dropped for problem in self.facts.events(Problem))

    @property
    def alerts(self) -> list[Alert]:
        return self.facts.events(Alert)

    @property
    def spans(self) -> dict[str, SpanStats]:
        return self.facts.spans()

    @property
    def inputs(self) -> list[ArtifactUse]:
        return self.facts.inputs()


def summarize(folder: RunFolder, segments: list[Segment], rank: int | None = None) -> Summary:
    return Follower(folder, rank).summary(segments)


class Follower:
    """Summarizes a run, or one `rank`, again and again. It reads only what no tally covers."""

    def __init__(self, folder: RunFolder, rank: int | None = None) -> None:
        self._folder = folder
        self._rank = rank
        self._tallies: dict[int, Tally] = {}
        self._rank_names = RankNames(folder, use_cache=True)

    def summary(self, segments: list[Segment]) -> Summary:
        folder, rank = self._folder, self._rank or 0
        segments = [s for s in segments if s.attempt < ATTACHED and self._rank in (None, s.rank)]
        try:
            attached = [] if rank else folder.attached()
            if names_in(folder.inbox) and _left_child_logs(folder, segments + attached):
                return summary_of(*read_columns(folder, segments))
            tally = self._up_to_date(rank, [s for s in segments if s.rank == rank] + attached)
            summary = _summary_of_tally(tally)
            if self._rank is None:
                self._add_other_ranks(summary, tally, segments, attached)
        except OSError as error:
            self._tallies = {}
            return Summary(problems=[could_not_read("the journal", error)])
        summary.diverged = divergence(summary.metrics, summary.definitions, tally.objective)
        return summary

    def store_in_run(self) -> None:
        if 0 in self._tallies:
            self._tallies[0].store_in_run()

    def _add_other_ranks(
        self, summary: Summary, first: Tally, segments: list[Segment], attached: list[Segment]
    ) -> None:
        standing = self._rank_names.look(segments=segments)
        for rank in sorted(set(standing.values())):
            names = [name for name in standing if standing[name] == rank]
            journals = [segment for segment in segments if segment.rank == rank]
            if not first.rule.attached.keys().isdisjoint(names):
                journals += attached
            other = _summary_of_tally(self._up_to_date(rank, journals))
            for name in names:
                summary.metrics.pop(name, None)
                if name in other.metrics:
                    summary.metrics[name], summary.ranks[name] = other.metrics[name], rank
                if name in other.definitions:
                    summary.definitions[name] = other.definitions[name]
            summary.definitions |= first.facts.definitions().by_name(names)
            summary.counters |= other.counters
            summary.retrains |= other.retrains
            summary.problems = list(dict.fromkeys(summary.problems + other.problems))
            summary.attempt_steps = other.attempt_steps | summary.attempt_steps
            summary.last_times = other.last_times | summary.last_times

    def _up_to_date(self, rank: int, journals: list[Segment]) -> Tally:
        sources = sources_of(journals)
        tally = freshest(self._folder, rank, sources, self._tallies.get(rank))
        if tally.behind(sources) or tally.stale:
            tally.advance(sources)
            settle(tally, sources)
            tally.store_in_cache()
        self._tallies[rank] = tally
        return tally


class SummaryKeeper:
    """Stores the summary of a rank while it is written, so that a kill leaves little to read."""

    def __init__(self, folder: RunFolder, segment: Segment, writer: Writer) -> None:
        self._folder = folder
        self._segment = segment
        self._writer = writer
        self._tally: Tally | None = None
        self._stored_size = 0
        self._stored_at = self._rests_until = time.monotonic()

    def advance(self) -> None:
        """Call it a few times a second. It does nothing while little is new."""
        started, new = time.monotonic(), self._writer.size() - self._stored_size
        overdue = new and not self._segment.rank and started > self._stored_at + _SECONDS
        if started >= self._rests_until and (new > _BYTES or overdue):
            spent = time.thread_time()
            self._store(last=False)
            self._stored_at = time.monotonic()
            self._rests_until = started + (time.thread_time() - spent) / _SHARE

    def finish(self) -> None:
        """Call it once the journal has its end record."""
        if not self._segment.rank or self._writer.size() > _BYTES:
            self._store(last=True)

    def _store(self, *, last: bool) -> None:
        folder, (rank, attempt, _) = self._folder, self._segment
        if self._writer.failing:
            return
        try:
            size = self._writer.size()
            earlier = [s for s in folder.segments(rank) if s.attempt < attempt] if attempt else []
            own = sources_of(earlier) | {attempt: self._writer}
            every = own if rank else own | sources_of(folder.attached())
            tally = self._tally = self._tally or freshest(folder, rank, every)
            if last and not rank:
                tally.advance(every)
                settle(tally, every)
            else:
                tally.advance(own)
            tally.store_in_run()
            self._stored_size = size
        except OSError:
            self._tally = None  # it is only a cache, and the next call starts afresh


def store_summary(folder: RunFolder) -> None:
    """Brings the summary in the run's folder up to date. Only for a run that nobody is writing."""
    follower = Follower(folder, 0)
    with contextlib.suppress(OSError):  # it is only a cache
        follower.summary(folder.segments())
        follower.store_in_run()


def summary_of(columns: Columns, problems: list[str]) -> Summary:
    """From a whole run in memory."""
    curves = ((name, *columns.number_curve(name)) for name in columns.number_names())
    metrics = {name: stats_of_curve(values, rows) for name, values, rows in curves if len(values)}
    summary = Summary(metrics, columns.definitions, problems, columns.params)
    summary.facts = columns.facts
    summary.retrains = any(each.is_retraining() for each in (columns, *columns.borrowed.values()))
    for each in dict.fromkeys([columns, *columns.borrowed.values()]):
        odometer = Odometer()
        for part in sorted(each.parts, key=lambda part: part.attempt):
            if part.attempt < ATTACHED:
                odometer.add(part)
        if each is columns:
            summary.early_params = columns.facts.params_before(odometer.first_row)
        summary.counters |= {k.name for block in each.blocks for k in block.keys if k.is_counter}
        summary.attempt_steps = odometer.attempt_steps() | summary.attempt_steps
        summary.last_times = dict(odometer.last_times) | summary.last_times
    summary.ranks = {n: of.rank for n, of in columns.borrowed.items() if n in summary.metrics}
    objectives = [start.objective for start in columns.events(Start) if start.objective]
    summary.diverged = divergence(summary.metrics, summary.definitions, [None, *objectives][-1])
    return summary


def _summary_of_tally(tally: Tally) -> Summary:
    facts = tally.facts.copy()
    return Summary(
        metrics=dict(tally.metrics),
        definitions=facts.definitions().by_name(tally.names()),
        problems=tally.problems()
        + facts.problems(tally.folder)
        + missing_media(tally.folder, tally.media_needs),
        params=facts.params(),
        early_params=facts.params_before(tally.odometer.first_row),
        counters=set(tally.counters),
        attempt_steps=tally.odometer.attempt_steps(),
        retrains=tally.rule.is_retraining(),
        last_times=dict(tally.odometer.last_times),
        facts=facts,
    )


def _left_child_logs(folder: RunFolder, segments: list[Segment]) -> bool:
    owners = {name.partition(".")[0] for name in names_in(folder.inbox) if name.endswith("journal")}
    return any(s.path.stem in owners and not ending_of(s)["live"] for s in segments)
