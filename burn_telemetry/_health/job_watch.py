"""Looking over all ranks of a job through their black boxes, with no collective call."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping

from burn_telemetry._health import black_box, stalls
from burn_telemetry._health.black_box import Reading
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.alerts import is_repeat
from burn_telemetry._model.records import Alert, Scalars
from burn_telemetry._process.heartbeat import is_alive
from burn_telemetry._read.state import ending_of, latest

_TAIL = 64 << 10


class JobWatch:
    """The lowest rank that still runs speaks for the job, so that an incident gives one alert."""

    def __init__(self, folder: RunFolder, segment: Segment, world_size: int) -> None:
        self._folder = folder
        self._own = segment
        self._world_size = world_size
        #: Seconds between looks. Every rank reads rank 0's file, and rank 0 reads them all.
        self.interval = max(1.0, world_size / 32)
        self._stalled = False
        self._dead: set[int] = set()
        self._passed_on: set[Alert] = set()

    def leads(self) -> bool:
        for rank in range(self._own.rank):
            reading = black_box.read(segment := self._folder.segment(rank, self._own.attempt))
            if reading and not reading.closed and not _is_silent(reading) and _is_alive(segment):
                return False
        return True

    def readings(self, own: Reading) -> dict[int, Reading]:
        others = {segment.rank: black_box.read(segment) for segment in self._others()}
        return {rank: r for rank, r in others.items() if r is not None} | {self._own.rank: own}

    def stall(self, readings: Mapping[int, Reading]) -> list[Alert]:
        running = {rank: reading for rank, reading in readings.items() if not reading.closed}
        if (seconds := stalls.stalled_for(running, now := time.time())) is None:
            self._stalled = False
        if seconds is None or self._stalled or self._dead:
            return []
        if any(r.time < now - seconds + 0.5 and not _is_silent(r) for r in running.values()):
            return []  # that rank has yet to say where it is
        self._stalled = True
        suspects, _ = stalls.culprits(running)
        reading = running[rank := suspects[0]]
        alike = len(suspects) == len(running) > 1
        who = "all ranks are stuck, and one is" if alike else f"rank {rank} on {reading.host} is"
        place = stalls.place_of(reading)
        text = f"no step for {stalls.duration(seconds)}" + (f": {who} at {place}" if place else "")
        step = self._last_step(rank, reading) if _is_silent(reading) else reading.step
        return [Alert(now, "stall", text, "warning", step, rank)]

    def deaths(self, readings: Mapping[int, Reading]) -> list[Alert]:
        """Of ranks that die together, as with their node, only the first."""
        alerts: list[Alert] = []
        for segment in self._others():
            reading = readings.get(rank := segment.rank)
            if reading is None or reading.closed or reading.holds_gil or rank in self._dead:
                continue
            ending = {} if _is_alive(segment) else ending_of(segment)
            if ending.get("status") == "killed" and not ending.get("error"):
                self._dead.add(rank)
                if not alerts:
                    text = (
                        f"rank {rank} on {reading.host} {how_it_died(reading, ending.get('seen'))}"
                    )
                    step = self._last_step(rank, reading)
                    alerts.append(Alert(time.time(), "died", text, "error", step, rank))
        return alerts

    def to_pass_on(self, readings: Mapping[int, Reading], *, closing: bool) -> list[Alert]:
        """The ranks' own alerts. Of a NaN on several, the first, which takes a moment to know."""
        new = sorted(
            {a for reading in readings.values() for a in alerts_in(reading)} - self._passed_on,
            key=lambda alert: (alert.step or 0, alert.time),
        )
        times = [alert.time for alert in new if alert.kind == "non_finite"]
        if times and not closing and time.time() - min(times) < 2 * self.interval + 1:
            new = [alert for alert in new if alert.kind != "non_finite"]
        alerts = []
        for alert in new:
            if not any(is_repeat(alert, earlier) for earlier in self._passed_on):
                alerts.append(alert)
            self._passed_on.add(alert)
        return alerts

    def note_stored(self, alert: Alert) -> None:
        """Of an alert that is in this rank's journal already."""
        self._passed_on.add(alert)

    def _last_step(self, rank: int, reading: Reading) -> int | None:
        """The black box may be a second behind the journal."""
        with contextlib.suppress(OSError):  # then the black box will do
            source = FileSource(self._folder.segment(rank, self._own.attempt).path)
            reader = Reader(self._folder, source, max(0, source.size() - _TAIL))
            records = reader.entries([frame for frames in reader.scanner for frame in frames])
            return next((r.step for r in reversed(records) if type(r) is Scalars), reading.step)
        return reading.step

    def _others(self) -> list[Segment]:
        if self._world_size == 1:
            return []
        segments = latest(self._folder.segments())
        return [s for s in segments if s.rank != self._own.rank and s.attempt >= self._own.attempt]


def alerts_in(reading: Reading) -> list[Alert]:
    """Those whose fields are of the right types, as the file may be damaged."""
    types = (float, str, str, str, int | None, int, str | None)
    rows = [row for row in reading.alerts if isinstance(row, list) and len(row) == len(types)]
    return [Alert(*row) for row in rows if all(map(isinstance, row, types))]


def how_it_died(reading: Reading, seen: str | None) -> str:
    """`seen` says when it was last seen, if it is out of reach so that no more can be known."""
    if reading.signal:
        place = stalls.place_of(reading)
        return f"died of {reading.signal}" + (f" at {place}" if place and reading.dump else "")
    if seen:
        return f"was {seen}, and has been silent since"
    return "was killed without warning, as by SIGKILL, a lack of memory or the loss of its node"


def _is_silent(reading: Reading) -> bool:
    return reading.holds_gil or time.time() - reading.time > stalls.SILENT_AFTER


def _is_alive(segment: Segment) -> bool:
    return is_alive(read_json(segment.heartbeat) or {})
