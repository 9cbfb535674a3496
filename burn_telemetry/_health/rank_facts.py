"""All that is known about each rank of a stored run, from its journal and its black box."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from burn_telemetry._health import black_box, stalls
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.non_finite import NonFinite, Turn
from burn_telemetry._journal.layout import Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.records import Alert, Media, Scalars, SpanTotals, Start
from burn_telemetry._read.state import RunState, ending_of, latest

_RECENT_STEPS = 1000
_MOST_RANKS = 1 << 17


@dataclass
class RankFacts:
    """One rank in the run's latest attempt."""

    rank: int
    status: str
    host: str | None = None
    error: str | None = None
    ended: float | None = None
    reading: Reading | None = None
    started: float | None = None
    #: When each of its latest steps was first logged, in the order logged.
    step_times: dict[int, float] = field(default_factory=dict)
    first_step: int | None = None
    #: Seconds in each span.
    spans: Counter[str] = field(default_factory=Counter)
    #: Values that turned non-finite and stayed so.
    non_finite: list[Turn] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)

    @property
    def last_step(self) -> int | None:
        return next(reversed(self.step_times), self.reading.step if self.reading else None)

    @property
    def last_step_time(self) -> float | None:
        return next(reversed(self.step_times.values()), None)

    @property
    def last_seen(self) -> float:
        """Its end, or its last sign of life."""
        seen, reading = self.ended or self.last_step_time or 0.0, self.reading
        if self.ended or reading is None:
            return seen
        # The timer was last set within a second after the reading.
        held = stalls.gil_timer(reading.patience) + 1.0 if reading.holds_gil else 0.0
        return max(seen, reading.time + held)

    @property
    def pace(self) -> float | None:
        """The median seconds for a step."""
        steps, times = np.diff(list(self.step_times)), np.diff(list(self.step_times.values()))
        forward = steps > 0
        return float(np.median(times[forward] / steps[forward])) if forward.any() else None

    @property
    def steps(self) -> int:
        last = self.last_step
        return 0 if last is None or self.first_step is None else max(last - self.first_step + 1, 1)


def gather(state: RunState) -> list[RankFacts]:
    """By rank, with the status `missing` for those that never opened the run."""
    ranks = {segment.rank: _read(state, segment) for segment in latest(state.segments)}
    # Lightning's ranks on further nodes are numbered with gaps.
    if ranks and max(ranks) < (size := min(state.info.world_size, _MOST_RANKS)):
        ranks |= {rank: RankFacts(rank, "missing") for rank in range(size) if rank not in ranks}
    return [ranks[rank] for rank in sorted(ranks)]


def _read(state: RunState, segment: Segment) -> RankFacts:
    end, reading = ending_of(segment), black_box.read(segment)
    facts = RankFacts(segment.rank, end["status"], None, end.get("error"), end.get("time"), reading)
    reader, non_finite = Reader(state.folder, FileSource(segment.path)), NonFinite()
    with contextlib.suppress(OSError):  # what was read so far is evidence too
        for frames in reader.scanner:
            records = reader.entries(frames)
            non_finite.feed(record for record in records if isinstance(record, Scalars))
            for record in records:
                if type(record) in (Scalars, Media):  # not those with another clock
                    _note_step(facts, record.step, record.time)
                elif isinstance(record, Alert):
                    facts.alerts.append(record)
                elif isinstance(record, SpanTotals):
                    facts.spans.update({n: t[1] for n, t in record.totals.items() if len(t) > 1})
                elif isinstance(record, Start):
                    facts.started = record.time
                    facts.host = str(record.environment.get("host", "")) or None
    if facts.status != "running":
        non_finite.finish()
    facts.non_finite = non_finite.lasting()
    return facts


def _note_step(facts: RankFacts, step: int, time: float) -> None:
    if facts.first_step is None:
        facts.first_step = step
    facts.step_times.setdefault(step, time)
    if len(facts.step_times) > 2 * _RECENT_STEPS:
        facts.step_times = dict(list(facts.step_times.items())[_RECENT_STEPS:])
