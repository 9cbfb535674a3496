"""One rank's black box and detectors, on a thread of their own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._health import stacks
from burn_telemetry._health.activity import Activity
from burn_telemetry._health.black_box_recorder import BlackBoxRecorder
from burn_telemetry._health.job_watch import JobWatch
from burn_telemetry._health.non_finite import NonFinite, Turn
from burn_telemetry._health.skimming import skim
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.losses import is_loss
from burn_telemetry._model.records import Alert, Scalars
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.periodic import Periodic

_KEPT_ALERTS, _LONGEST_SHARED_TEXT = 10, 500
_LEAST_TIMEOUT = 1.0


class Journal(Protocol):
    """What the monitor needs of the run's recorder."""

    @property
    def step(self) -> int: ...
    @property
    def epoch(self) -> int: ...
    @property
    def redactor(self) -> Redactor: ...
    @property
    def writer(self) -> JournalSource: ...
    def write(self, record: Alert, /) -> None: ...


class Monitor:
    """`stopped` gives the destinations that have stopped, each with the reason."""

    def __init__(
        self,
        identity: RunIdentity,
        folder: RunFolder,
        segment: Segment,
        journal: Journal,
        settings: Telemetry,
        stopped: Callable[[], Mapping[str, str]],
    ) -> None:
        self._segment = segment
        self._alone = identity.world_size == 1
        self._journal = journal
        self._detectors = settings.detectors
        self._stopped = stopped
        self._known_stopped: set[str] = set()
        self._reader = Reader(folder, journal.writer)
        self._non_finite = NonFinite(settings.non_finite_after)
        self._job = JobWatch(folder, segment, identity.world_size)
        self._activity = Activity(
            lambda: (journal.step, journal.epoch), identity.host, settings.stall_after
        )
        self._recording = BlackBoxRecorder(segment, journal.redactor, settings)
        self._recording.write(self._activity.read())
        self._closing = threading.Lock()
        tasks = [(0.25, self._look), (1.0, self._check), (self._job.interval, self._check_job)]
        self._thread = Periodic(tasks, "bt-health")

    def start(self) -> None:
        self._thread.start()
        self._recording.take_dump(self._thread.native_id)  # which sets its timer

    def close(self, timeout: float) -> None:
        """Takes a last look. Call it before the journal ends; `timeout` is for a look under way."""
        if not self._closing.acquire(blocking=False):
            return
        reading = None
        try:
            if not self._thread.stop(max(timeout, _LEAST_TIMEOUT)):
                return  # it is stuck on the disk
            reading = self._activity.read()
            with contextlib.suppress(OSError):  # the journal's writer reports a failing disk
                self._read_journal(0.25)
                self._report(self._non_finite.finish())
                if not self._alone:
                    self._check_job(closing=True)
        finally:
            self._activity.close()
            self._recording.close(reading)

    def _look(self) -> None:
        if dump := self._recording.take_dump(self._thread.native_id):
            # The GIL was held for too long, and is free again.
            reading = self._activity.read(note_steps=False)
            reading.stack = reading.stacks = stacks.shorten(dump)
            self._check_job()
        self._activity.look()

    def _check(self) -> None:
        self._recording.write(self._activity.read())
        with contextlib.suppress(OSError):  # out of descriptors: the next look reads on
            self._read_journal(0.03)
        if "delivery" in self._detectors:
            known, stopped = self._known_stopped, self._stopped()
            self._known_stopped = set(stopped)
            for key in stopped.keys() - known:
                text = f"destination {key!r} has stopped: {stopped[key]}"
                step, rank = self._activity.reading.step, self._segment.rank
                self._raise(Alert(time.time(), "delivery", text, "warning", step, rank, key))

    def _read_journal(self, budget: float) -> None:
        """For up to `budget` seconds of CPU, so that a flood of rows does not slow the training."""
        checks_values, until = "non_finite" in self._detectors, time.thread_time() + budget
        scanner = self._reader.scanner
        # Only to the present end: there is always one more row, which would cost a whole pass.
        end = scanner.source.size() if checks_values or not self._alone else 0
        while scanner.offset < end and time.thread_time() < until:
            records = skim(self._reader, every_row=self._non_finite.is_following)
            if records is None:
                return
            if checks_values:
                self._report(self._non_finite.feed(r for r in records if isinstance(r, Scalars)))
            for alert in (r for r in records if type(r) is Alert and not self._alone):
                if alert.kind == "user" and alert.rank == self._segment.rank:
                    self._job.note_stored(self._keep(alert))

    def _check_job(self, *, closing: bool = False) -> None:
        job, own, alerts = self._job, self._activity.reading, []
        if self._segment.rank and not job.leads():
            return
        try:
            readings = job.readings(own)
            if "died" in self._detectors:
                alerts += job.deaths(readings)
        except OSError:
            return  # out of descriptors: the next look tries again
        if "stall" in self._detectors and not closing:
            alerts += job.stall(readings)
        if not self._segment.rank:
            alerts[:0] = job.to_pass_on(readings, closing=closing)
        self._store(alerts)

    def _report(self, turns: Sequence[Turn]) -> None:
        for when, step, name, value in turns:
            rank, level = self._segment.rank, "error" if is_loss(name) else "warning"
            text = f"{name} is {value} at step {step}" + ("" if self._alone else f" on rank {rank}")
            self._raise(Alert(when, "non_finite", text, level, step, rank, name))

    def _raise(self, alert: Alert) -> None:
        if self._alone or self._segment.rank:
            self._store([alert])
        if not self._alone:
            self._keep(alert)

    def _store(self, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            with contextlib.suppress(TelemetryError):  # a signal has closed the journal meanwhile
                self._journal.write(alert)

    def _keep(self, alert: Alert) -> Alert:
        """Puts it into the black box, for the other ranks."""
        reading, name = self._activity.reading, alert.name and alert.name[:_LONGEST_SHARED_TEXT]
        alert = alert._replace(text=alert.text[:_LONGEST_SHARED_TEXT], name=name)
        reading.alerts = [*reading.alerts, list(alert)][-_KEPT_ALERTS:]
        return alert
