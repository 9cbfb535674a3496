"""Each metric's last and extreme values, kept up to date so that comparing runs is quick."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, SIDE, Array
from burn_telemetry._journal.bulk import read_parts
from burn_telemetry._journal.files import write_bytes
from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, names_in
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.records import (
    Alert,
    ArtifactUse,
    Definition,
    Problem,
    SideMedia,
    Start,
    StaticMedia,
)
from burn_telemetry._read import cache
from burn_telemetry._read.checkpoint import Checkpoint, Sources
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.facts import Facts, SpanStats
from burn_telemetry._read.journals import could_not_read, read_columns, with_attached
from burn_telemetry._read.media_needs import missing_media
from burn_telemetry._read.progress import Progress
from burn_telemetry._read.rule import redone_from
from burn_telemetry._read.state import ending_of
from burn_telemetry._read.stats import Divergence, Stats, divergence, stats_of_curve

# A live run stores its summary after this many bytes or seconds, in at most this share of its time.
_BYTES, _SECONDS, _SHARE = 512 << 10, 60.0, 0.25


@dataclass
class Summary:
    """The numbers of one rank; for rank zero, with those of attached jobs."""

    metrics: dict[str, Stats] = field(default_factory=dict)
    #: By the name of a metric, with globs applied.
    definitions: dict[str, Definition] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    #: The names of its other clocks.
    counters: set[str] = field(default_factory=set)
    #: The trainer's lowest and highest step in each attempt.
    attempt_steps: dict[int, tuple[int, int]] = field(default_factory=dict)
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


def summarize(folder: RunFolder, segments: list[Segment], rank: int = 0) -> Summary:
    return Follower(folder, rank).summary(segments)


class Follower:
    """Summarizes one run again and again, reading only what no stored summary covers."""

    def __init__(self, folder: RunFolder, rank: int = 0) -> None:
        self._folder = folder
        self._rank = rank
        self._checkpoint: Checkpoint | None = None

    def summary(self, segments: list[Segment]) -> Summary:
        folder = self._folder
        own = [segment for segment in segments if segment.rank == self._rank]
        try:
            every = own if self._rank else with_attached(folder, own)
            if names_in(folder.inbox) and _left_child_logs(folder, every):
                return summary_of(*read_columns(folder, own))
            checkpoint = self._up_to_date({s.attempt: FileSource(s.path) for s in every})
            progress = checkpoint.progress
            problems = checkpoint.problems(self._rank) + progress.facts.problems()
            problems += missing_media(folder, progress.media_needs)
        except OSError as error:
            self._checkpoint = None
            return Summary(problems=[could_not_read("the journal", error)])
        ranges = {a: (low, high) for a, low, high in progress.ranges[0] or progress.ranges[1]}
        names = [*progress.highest, *progress.attached_names]
        summary = Summary(dict(progress.metrics), {}, problems, {}, set(progress.counters), ranges)
        return _with_facts(summary, progress.facts.copy(), names, progress.objective)

    def store_in_run(self) -> None:
        if self._checkpoint is not None:
            _store_in_run(self._folder, self._rank, self._checkpoint)

    def _up_to_date(self, sources: Sources) -> Checkpoint:
        folder, best = self._folder, self._checkpoint
        in_run = folder.summary_of(self._rank)
        in_cache = cache.cache_file("summary", in_run)
        if best is None or not best.fits(sources):
            best = Checkpoint(folder)
            for path in (in_cache, in_run):
                found = Checkpoint.stored(folder, path) if best.behind(sources) else None
                if found and found.behind(sources) < best.behind(sources) and found.fits(sources):
                    best = found
        if best.behind(sources) or best.progress.stale:
            _settle(folder, best, sources)
            cache.store(in_cache, [best.dump()])
        self._checkpoint = best
        return best


class SummaryKeeper:
    """Stores the summary of a rank while it is written, so that a kill leaves little to read."""

    def __init__(self, folder: RunFolder, segment: Segment, writer: Writer) -> None:
        self._folder = folder
        self._segment = segment
        self._writer = writer
        self._checkpoint: Checkpoint | None = None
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
            sources: dict[int, JournalSource] = {s.attempt: FileSource(s.path) for s in earlier}
            sources[attempt] = self._writer
            checkpoint = self._checkpoint = self._checkpoint or resumed(folder, rank, sources)
            if last and not rank:
                sources |= {s.attempt: FileSource(s.path) for s in folder.attached()}
                _settle(folder, checkpoint, sources)
            else:
                checkpoint.advance(sources)
            _store_in_run(folder, rank, checkpoint)
            self._stored_size = size
        except OSError:
            self._checkpoint = None  # it is only a cache, and the next call starts afresh


def catch_up(folder: RunFolder, rank: int, sources: Sources) -> Progress:
    """For a restart. What it has to read is stored, so that the next one need not read it too."""
    checkpoint, overtaken = _resumed(folder, rank, sources)
    if checkpoint.behind(sources):
        checkpoint.advance(sources)
        if not overtaken:
            with contextlib.suppress(OSError):  # it is only a cache
                _store_in_run(folder, rank, checkpoint)
    return checkpoint.progress


def resumed(folder: RunFolder, rank: int, sources: Sources) -> Checkpoint:
    """The run's stored checkpoint if it fits these journals, or else a new one."""
    return _resumed(folder, rank, sources)[0]


def _resumed(folder: RunFolder, rank: int, sources: Sources) -> tuple[Checkpoint, bool]:
    """Also whether the stored one has got to a later attempt."""
    found = Checkpoint.stored(folder, folder.summary_of(rank))
    if found and found.fits(sources, quickly=True):
        return found, False
    return Checkpoint(folder), found is not None and found.progress.attempt > max(sources)


def store_summary(folder: RunFolder) -> None:
    """Brings the summary in the run's folder up to date. Only for a run that nobody is writing."""
    follower = Follower(folder)
    with contextlib.suppress(OSError):  # it is only a cache
        follower.summary(folder.segments())
        follower.store_in_run()


def summary_of(columns: Columns, problems: list[str]) -> Summary:
    """From a whole run in memory."""
    ranges = {a: (int(steps[0]), int(steps[-1])) for a, steps in _steps(columns, False).items()}
    ranges = ranges or {a: (int(s[0]), int(s[-1])) for a, s in _steps(columns, True).items()}
    counters = {key.name for block in columns.blocks for key in block.keys if key.is_counter}
    summary = Summary(_metrics(columns), {}, problems, {}, counters, ranges)
    objectives = [start.objective for start in columns.events(Start) if start.objective]
    return _with_facts(summary, columns.facts, columns.names(all=True), [None, *objectives][-1])


def _with_facts(
    summary: Summary, facts: Facts, names: Iterable[str], objective: str | None
) -> Summary:
    summary.facts, summary.params = facts, facts.params()
    summary.definitions = facts.definitions().by_name(names)
    summary.diverged = divergence(summary.metrics, summary.definitions, objective)
    return summary


def _settle(folder: RunFolder, checkpoint: Checkpoint, sources: Sources) -> None:
    checkpoint.advance(sources)
    if checkpoint.progress.stale:
        # Which points have left their curves is only known with all of them at hand.
        columns = Columns()
        for attempt, source in sorted(sources.items()):
            end = checkpoint.marks[attempt].offset
            for part in read_parts(Reader(folder.now(), source), attempt, end):
                columns.add_part(part)
        checkpoint.progress.metrics, checkpoint.progress.stale = _metrics(columns), False


def _store_in_run(folder: RunFolder, rank: int, checkpoint: Checkpoint) -> None:
    write_bytes(folder.summary_of(rank), checkpoint.dump())


def _left_child_logs(folder: RunFolder, segments: list[Segment]) -> bool:
    owners = {name.partition(".")[0] for name in names_in(folder.inbox) if name.endswith("journal")}
    return any(s.path.stem in owners and not ending_of(s)["live"] for s in segments)


def _metrics(columns: Columns) -> dict[str, Stats]:
    redone = redone_from(_steps(columns, False)) if columns.was_resumed else {}
    metrics = {}
    for name in columns.number_names():
        values, rows = columns.number_curve(name)
        if len(values):
            flagged = np.zeros(len(values), bool)
            for attempt, step in redone.items():
                flagged |= (rows.order >> ATTEMPT_BITS == attempt) & (rows.step >= step)
            metrics[name] = stats_of_curve(values, rows, flagged & (rows.flags & SIDE == 0))
    return metrics


def _steps(columns: Columns, side: bool) -> dict[int, Array]:
    """The distinct steps of each attempt: the trainer's, or those of side rows."""
    found: dict[int, list[Any]] = {}
    for rows in (block.rows for block in columns.blocks):
        attempts = rows.order >> ATTEMPT_BITS
        for attempt in np.unique(attempts).tolist():
            chosen = ((rows.flags & SIDE > 0) == side) & (attempts == attempt)
            found.setdefault(attempt, []).append(rows.step[chosen])
    for order, record in (pair for pairs in columns.media.values() for pair in pairs):
        if isinstance(record, SideMedia) == side and not isinstance(record, StaticMedia):
            found.setdefault(order >> ATTEMPT_BITS, []).append([record.step])
    steps = {a: np.unique(np.concatenate(p)) for a, p in sorted(found.items()) if a < ATTACHED}
    return {attempt: distinct for attempt, distinct in steps.items() if len(distinct)}
