"""Noticing from outside what a job cannot report: that it is dead, or that it hangs."""

from __future__ import annotations

import dataclasses
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._health import black_box, stalls
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.diagnosis import diagnose
from burn_telemetry._health.findings import current_readings
from burn_telemetry._health.rank_facts import gather
from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.notes import add_note
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Alert
from burn_telemetry._process import slurm
from burn_telemetry._read.state import RunState, latest

# A job that still runs Python raises its own alert within this many seconds of a stall.
_JOBS_TURN = 10.0


class Incident(NamedTuple):
    #: Equal on every look at the same incident.
    key: str
    #: `killed`, `failed` or `stalled`.
    trouble: str
    cause: str
    #: False once it has been reported, also by an earlier watchdog.
    is_new: bool
    #: What is left for the watchdog to send. A run's destinations get its own alerts and failure.
    alert: Alert | None


@dataclass
class Watchdog:
    """What it has reported and sent is kept in each run's `journal/watch.json`."""

    #: How long a job that was killed after a warning has to come back, if Slurm cannot be asked.
    requeue_wait: float
    #: In place of each run's own.
    stall_after: float | None = None
    _records: dict[Path, dict[str, list[str]]] = field(default_factory=dict)
    _incidents: dict[Path, Incident] = field(default_factory=dict)
    _once: Once = field(default_factory=Once)

    def look(self, state: RunState) -> Incident | None:
        segments = latest(state.segments)
        readings = {s.rank: reading for s in segments if (reading := black_box.read(s))}
        key = f"{state.info.id} {max((s.attempt for s in segments), default=0)}"
        known = self._incidents.get(state.folder.path)
        if state.status in ("killed", "failed"):
            key += " ended"
            if not (known and known.key == key) and self._may_come_back(state, readings):
                return None
            return self._incident(state, key, state.status, readings)
        if state.status != "running" or not state.live:
            return None
        if any(
            r.step is None and time.time() - r.time > 2.0 and not r.closed
            for r in readings.values()
        ):
            readings = current_readings(gather(state))  # its first steps came too late for the box
        running = {rank: self._judged(r) for rank, r in readings.items() if not r.closed}
        if stalls.stalled_for(running, time.time()) is None:
            return None
        key += f" stalled at {min(reading.step or 0 for reading in running.values())}"
        return self._incident(state, key, "stalled", running)

    def note_sent(self, state: RunState, incident: Incident) -> None:
        self._remember(state, "sent", incident.key)

    def _judged(self, reading: Reading) -> Reading:
        if self.stall_after is None:
            return reading
        return dataclasses.replace(reading, patience=self.stall_after, learned=False)

    def _may_come_back(self, state: RunState, readings: dict[int, Reading]) -> bool:
        if state.status == "failed":
            return False
        job = state.info.environment.get("slurm")
        requeued = slurm.is_requeued(job) if isinstance(job, dict) else None
        if requeued is not None:
            return requeued
        last_seen = max((reading.time for reading in readings.values()), default=0.0)
        warned = (state.error or "").partition("received ")[2].startswith("SIG")
        return warned and time.time() - last_seen < self.requeue_wait

    def _incident(
        self, state: RunState, key: str, trouble: str, readings: dict[int, Reading]
    ) -> Incident:
        incident = self._incidents.get(state.folder.path)
        if incident is None or incident.key != key:
            incident = self._examine(state, key, trouble, readings)
            if incident.alert and trouble == "stalled" and self._is_jobs_turn(readings):
                return incident._replace(is_new=False, alert=None)
            self._incidents[state.folder.path] = incident
        record = self._record(state)
        if is_new := key not in record["reported"]:
            self._remember(state, "reported", key, incident.alert)
        alert = None if key in record["sent"] or trouble == "failed" else incident.alert
        return incident._replace(is_new=is_new, alert=alert)

    def _examine(
        self, state: RunState, key: str, trouble: str, readings: dict[int, Reading]
    ) -> Incident:
        found, now = diagnose(state), time.time()
        step = next((r.last_step for r in found.ranks if r.rank == (found.rank or 0)), None)
        if trouble != "stalled":
            cause = found.cause or f"the run was {trouble}"
            alert = Alert(now, "died", cause, "error", step, found.rank or 0)
            return Incident(key, trouble, cause, True, alert if trouble == "killed" else None)
        idle = max(stalls.idle_of(reading, now) for reading in readings.values())
        is_stall = found.kind == "stall" and found.cause and self.stall_after is None
        cause = str(found.cause) if is_stall else f"no step for {stalls.duration(idle)}"
        alert = Alert(now, "stall", cause, "warning", step, found.rank or 0)
        own = [a for a in found.alerts if a.kind == "stall" and a.time > now - idle]
        # An earlier watchdog's note is among them, and may still have to be sent.
        told_by_job = own and key not in self._record(state)["noted"]
        return Incident(key, trouble, cause, True, None if told_by_job else alert)

    def _is_jobs_turn(self, readings: dict[int, Reading]) -> bool:
        now = time.time()
        responsive = any(now - r.time < 2.0 and not r.holds_gil for r in readings.values())
        fresh = stalls.stalled_for(readings, now - _JOBS_TURN) is None
        return responsive and fresh and self.stall_after is None

    def _record(self, state: RunState) -> dict[str, list[str]]:
        path = state.folder.journal / "watch.json"
        if path not in self._records:
            stored = read_json(path) or {}
            self._records[path] = {
                part: keys if isinstance(keys := stored.get(part), list) else []
                for part in ("reported", "noted", "sent")
            }
        return self._records[path]

    def _remember(self, state: RunState, part: str, key: str, note: Alert | None = None) -> None:
        record = self._record(state)
        record[part].append(key)
        if note is not None:
            record["noted"].append(key)
        try:
            write_json(state.folder.journal / "watch.json", record)
            if note is not None:
                add_note(state.folder, note)
        except (OSError, FetchError) as error:
            self._once.warn("disk", f"a restarted watch will repeat its alerts: {error}")
