"""Each metric's last and extreme values, stored at close so that comparing runs is quick."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from burn_telemetry._journal.blocks import Array
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import MALFORMED, Reader
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._model.records import Definition, Params
from burn_telemetry._model.values import Number
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import numbers_only
from burn_telemetry._read.load import read_columns

_SAMPLE = 32 << 10


class Stats(NamedTuple):
    """One metric. The extremes are over its finite values, and None if there are none."""

    points: int
    last: Number
    last_step: int
    last_time: float
    min: Number | None
    min_step: int | None
    max: Number | None
    max_step: int | None
    first_step: int


@dataclass
class Summary:
    """The numbers of rank zero."""

    metrics: dict[str, Stats] = field(default_factory=dict)
    definitions: dict[str, Definition] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    #: The names of its other clocks.
    counters: set[str] = field(default_factory=set)


class SummaryBuilder:
    """Builds the summary of one journal piece by piece, in constant memory."""

    def __init__(self, folder: RunFolder, source: JournalSource) -> None:
        self.summary = Summary()
        self.reader = Reader(folder, source)
        self._count = 0
        self._latest: dict[str, int] = {}

    def advance(self) -> None:
        for frames in self.reader.scanner:
            blocks, events = self.reader.columns(frames, self._count)
            self._count += len(frames)
            for block in blocks:
                order = block.order.item(-1)
                self.summary.counters.update(block.counters)
                for name, values in block.values.items():
                    self._merge(name, stats_of(values, block.step, block.time), order)
            for _, record in events:
                if isinstance(record, Definition):
                    self.summary.definitions[record.name] = record
                elif isinstance(record, Params):
                    self.summary.params.update(record.values)

    def _merge(self, name: str, new: Stats, order: int) -> None:
        if old := self.summary.metrics.get(name):
            last = new if order > self._latest[name] else old
            low = new if old.min is None or (new.min is not None and new.min < old.min) else old
            high = new if old.max is None or (new.max is not None and new.max > old.max) else old
            first_step = min(old.first_step, new.first_step)
            new = Stats(old.points + new.points, *last[1:4], *low[4:6], *high[6:8], first_step)
        self.summary.metrics[name] = new
        self._latest[name] = max(order, self._latest.get(name, 0))


def stats_of(values: Array, step: Array, time: Array) -> Stats:
    last = (len(values), values.item(-1), step.item(-1), time.item(-1))
    first_step = int(step.min())
    finite = np.isfinite(values)
    if not finite.all():
        values, step = values[finite], step[finite]
    if not len(values):
        return Stats(*last, None, None, None, None, first_step)
    low, high = int(values.argmin()), int(values.argmax())
    extremes = (values.item(low), step.item(low), values.item(high), step.item(high))
    return Stats(*last, *extremes, first_step)


class Follower:
    """Summarizes one run again and again, reading only what is new."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._summary_builder: SummaryBuilder | None = None
        self._known: tuple[list[list[int]], Summary] | None = None

    def summary(self, segments: list[Segment]) -> Summary:
        segments = [segment for segment in segments if segment.rank == 0]
        try:
            marks = _marks(segments)
            if self._known is None or self._known[0] != marks:
                self._known = marks, _stored(self._folder, marks) or self._read(segments)
        except OSError:
            return _summarize_whole(self._folder, segments)
        return self._known[1]

    def _read(self, segments: list[Segment]) -> Summary:
        if len(segments) != 1:
            # Which points a resume has replaced is only known with all of them at hand.
            return _summarize_whole(self._folder, segments)
        builder = self._summary_builder = self._summary_builder or SummaryBuilder(
            self._folder, FileSource(segments[0].path)
        )
        builder.advance()
        builder.summary.problems = builder.reader.problems(segments[0].path.name)
        return builder.summary


def summarize(folder: RunFolder, segments: list[Segment]) -> Summary:
    """The stored summary if it still matches the journals, or else one read from them."""
    return Follower(folder).summary(segments)


def _summarize_whole(folder: RunFolder, segments: list[Segment]) -> Summary:
    return summary_of(*read_columns(folder, segments))


def summary_of(columns: Columns, problems: list[str]) -> Summary:
    summary = Summary({}, columns.definitions, problems, columns.params)
    for name in columns.names():
        if len(series := numbers_only(columns.unresolved(name))):
            summary.metrics[name] = stats_of(series.value, series.step, series.time)
            summary.counters.update(series.counters)
    return summary


def store_summary(folder: RunFolder, summary: Summary) -> None:
    """Only for a run that nobody is writing. It is a cache, so a failure does not matter."""
    with contextlib.suppress(OSError):
        stored: dict[str, Any] = {
            "journals": _marks(folder.segments(0)),
            "metrics": summary.metrics,
            "definitions": list(summary.definitions.values()),
            "problems": summary.problems,
            "params": summary.params,
            "counters": sorted(summary.counters),
        }
        write_json(folder.summary, stored)


def _stored(folder: RunFolder, marks: list[list[int]]) -> Summary | None:
    with contextlib.suppress(*MALFORMED):
        stored = read_json(folder.summary) or {}
        if stored["journals"] == marks:
            return Summary(
                {name: _checked(Stats(*row)) for name, row in stored["metrics"].items()},
                {row[1]: Definition(*row) for row in stored["definitions"]},
                list(map(str, stored["problems"])),
                dict(stored["params"]),
                set(map(str, stored["counters"])),
            )
    return None


def _checked(stats: Stats) -> Stats:
    no_extremes = stats[4:8] == (None,) * 4
    if not set(map(type, stats[:4] + stats[8:] if no_extremes else stats)) <= {int, float}:
        raise ValueError("a summary holds only numbers")
    return stats


def _marks(segments: list[Segment]) -> list[list[int]]:
    """Each journal's size, and a checksum of its start, middle and end.

    Unlike a modification time they survive a copy, and their cost does not grow with the run.
    """
    marks = []
    for segment in segments:
        with segment.path.open("rb", buffering=0) as file:
            size, checksum = file.seek(0, os.SEEK_END), 0
            for offset in sorted({max(0, (size - _SAMPLE) * half // 2) for half in range(3)}):
                file.seek(offset)
                checksum = crc32(file.read(_SAMPLE), checksum)
        marks.append([size, checksum])
    return marks
