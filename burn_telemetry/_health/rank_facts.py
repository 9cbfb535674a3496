"""All that is known about each rank of a stored run, from its curves and its black box."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from burn_telemetry._health import black_box, stalls
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.non_finite import Turn, lasting_turn
from burn_telemetry._journal.blocks import ATTEMPT_BITS
from burn_telemetry._journal.layout import Segment
from burn_telemetry._model.records import Alert, SpanTotals
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.reach import is_trainers
from burn_telemetry._read.state import RunState, as_last_seen, ending_of, latest, start_of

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
    #: When it was last seen, in words, if it is on another machine or this is a copy.
    seen: str | None = None
    started: float | None = None
    #: When each of its latest steps was first logged, in rising order.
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
    end, reading = as_last_seen(ending_of(segment)), black_box.read(segment)
    facts = RankFacts(segment.rank, end["status"], None, end.get("error"), end.get("time"), reading)
    facts.seen = end.get("seen")
    columns = read_columns(state.folder, [segment])[0]  # what can be read of it is evidence too
    facts.alerts = columns.events(Alert)
    for record in columns.events(SpanTotals):
        facts.spans.update({n: totals[1] for n, totals in record.totals.items() if len(totals) > 1})
    start = start_of(segment)
    facts.started = start.get("time")
    facts.host = str(start.get("environment", {}).get("host", "")) or None
    _note_steps(facts, columns, segment)
    for name in columns.number_names():
        values, rows = columns.number_curve(name)
        own = rows.order >> ATTEMPT_BITS == segment.attempt
        if turn := lasting_turn(name, values[own], rows.at(own), ended=facts.status != "running"):
            facts.non_finite.append(turn)
    return facts


def _note_steps(facts: RankFacts, columns: Columns, segment: Segment) -> None:
    """From the points on the curves that have the trainer's clock."""
    steps, times = [], []
    for name in columns.logged_names():
        points = columns.points(name)
        rows = points.rows.at(points.curve)
        rows = rows.at(is_trainers(rows) & (rows.order >> ATTEMPT_BITS == segment.attempt))
        steps += [rows.step[:1], rows.step[-_RECENT_STEPS:]]
        times += [rows.time[:1], rows.time[-_RECENT_STEPS:]]
    if not any(map(len, steps)):
        return
    step, time = np.concatenate(steps), np.concatenate(times)
    by_time = np.argsort(time, kind="stable")
    distinct, firsts = np.unique(step[by_time], return_index=True)
    recent = slice(-_RECENT_STEPS, None)
    facts.first_step = int(distinct[0])
    facts.step_times = dict(
        zip(distinct[recent].tolist(), time[by_time][firsts][recent].tolist(), strict=True)
    )
