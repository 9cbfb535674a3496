"""A run in the process that opened it: starting its parts, and closing them in order."""

from __future__ import annotations

import math
import signal
import time
from collections import Counter
from collections.abc import Mapping

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._destinations.base import Destination
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._journal.layout import Segment
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.endings import Ending, ending_for, explain_preemption
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL
from burn_telemetry._process.periodic import Periodic
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.attempts import RunAttempt
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.other_ranks import OtherRanks
from burn_telemetry._run.upkeep import Upkeep


class Session:
    def __init__(
        self,
        identity: RunIdentity,
        role: str | None,
        segment: Segment,
        destinations: Mapping[str, Destination],
        settings: Telemetry,
        redactor: Redactor,
        signals: SignalWatch,
        sampler: SystemSampler | None,
    ) -> None:
        self.identity = identity
        #: What the ranks that this process starts know it by, if they are to join it.
        self.role = role
        self.segment = segment
        self.settings = settings
        self.destinations = destinations
        self.redactor = redactor
        #: How often `run.child` was given each set of keywords.
        self.children: Counter[str] = Counter()
        served = {k: d for k, d in destinations.items() if not segment.rank or d.ranks == "all"}
        self.journal = journal = OpenJournal(identity, segment, served, redactor, settings.strict)
        self.folder = journal.folder
        self.recorder, past = journal.recorder, journal.past
        self.metering = Metering(self.recorder, past.names if past else (), settings.metrics)
        self.lineage = Lineage(self.folder, self.recorder, background=True)
        self.artifacts = Artifacts(
            self.folder,
            segment,
            self.recorder,
            settings,
            self.lineage,
            past.artifacts if past else (),
        )
        self._dispatcher = dispatcher = Dispatcher(
            served,
            identity,
            journal.sources,
            patience=settings.close_timeout,
            redactor=redactor,
            on_failure=self.recorder.fail if settings.strict else None,
        )
        self._ranks = OtherRanks(journal.folder, segment, delivers=bool(dispatcher.workers))
        self._upkeep = Upkeep(journal, self._ranks, sampler, settings.system_metrics)
        # On a thread of their own, so that a slow disk cannot delay these.
        urgent = [(0.25, signals.poll), (HEARTBEAT_INTERVAL, journal.heartbeat.beat)]
        self._watch = Periodic([*urgent, (5.0, dispatcher.watch)], "bt-watch")
        self._signals = signals
        self.last_signal: int | None = None
        self._deadline = math.inf
        self._handed_over = self._closed = False

    @property
    def attempt(self) -> RunAttempt:
        run = self.identity
        return RunAttempt(run.id, run.name, str(run.dir), run.started, self.segment.attempt)

    def start(self) -> Session:
        self._dispatcher.start()
        self._watch.start()
        self._upkeep.start()
        return self

    def flush(self, timeout: float | None) -> bool:
        started = time.monotonic()
        copied = self.recorder.settle(self.settings.close_timeout if timeout is None else timeout)
        self.journal.child_logs.collect()
        left = None if timeout is None else timeout - (time.monotonic() - started)
        return self._dispatcher.flush(left) and copied

    def note_signal(self, number: int) -> None:
        self.last_signal = number
        self.recorder.note_signal()
        self.note_arrival(number)
        if self.journal.ending is not None:  # in the middle of the close
            again = number == signal.SIGINT and self._deadline != math.inf
            self._close_within(0.0 if again else self.settings.close_timeout)

    def note_arrival(self, number: int) -> None:
        self.journal.heartbeat.note_signal(signal.Signals(number).name)

    def ending_for(self, error: BaseException | None) -> Ending:
        self._signals.poll(act=False)
        went_on = self.recorder.steps_since_signal is None
        signalled = None if went_on else self.last_signal
        return ending_for(error, signalled)

    def explain_ending(self, error: BaseException | None) -> None:
        if self.recorder.steps_since_signal is not None and not self.identity.rank:
            explain_preemption(error, self.last_signal)

    def begin_closing(self, ending: Ending) -> None:
        """Ends the journal. A signal handler may call this again, at any point of a close."""
        signalled = self.recorder.steps_since_signal is not None
        if signalled or ending.status in ("interrupted", "preempted"):
            self._close_within(self.settings.close_timeout)
        try:
            if self.journal.ending is None:
                self.lineage.wait(lambda: self._deadline, self.settings.close_timeout)
        finally:
            self.journal.end(ending, self._time_left(share=0.5))
        if not self._handed_over and (end := self.journal.ending):
            self._dispatcher.finish(*self._ranks.overall(end._asdict(), self._time_left), end.time)
            self._handed_over = True

    def finish_closing(self) -> None:
        """Waits for the destinations. In strict mode, one that fell short is a failure."""
        if self._closed:
            return
        try:
            self._upkeep.stop(self._time_left(share=0.25), hurried=self._deadline != math.inf)
        except BaseException:
            self._close_within(0.0)  # a second Ctrl-C
            raise
        finally:
            self._close_destinations()

    def _close_destinations(self) -> None:
        try:
            short = self._dispatcher.close()
        finally:
            self._closed = True
            self._watch.stop(1.0)
            self.journal.heartbeat.stop()
            self.folder.release()
        if short and self.settings.strict:
            self.recorder.fail(DeliveryError(f"not everything reached {', '.join(short)}"))

    def _close_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._dispatcher.cut_short(self._deadline)

    def _time_left(self, share: float = 1.0) -> float:
        """How long one stage of the close may take."""
        left = max(0.0, self._deadline - time.monotonic())
        return min(left * share, self.settings.close_timeout)
