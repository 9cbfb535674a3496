"""Closing a run's parts in order, in the time that a signal leaves."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._health.monitor import Monitor
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import warn
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.endings import Ending
from burn_telemetry._run.earlier_attempts import EarlierAttempts
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.other_ranks import OtherRanks
from burn_telemetry._run.upkeep import Upkeep

if TYPE_CHECKING:
    from burn_telemetry._remote.mirror import Mirror


class Shutdown:
    def __init__(
        self,
        journal: OpenJournal,
        earlier: EarlierAttempts,
        metering: Metering,
        lineage: Lineage,
        dispatcher: Dispatcher,
        ranks: OtherRanks,
        upkeep: Upkeep,
        monitor: Monitor | None,
        mirror: Mirror | None,
        settings: Telemetry,
    ) -> None:
        self._journal = journal
        self._earlier = earlier
        self._metering = metering
        self._lineage = lineage
        self._dispatcher = dispatcher
        self._ranks = ranks
        self._upkeep = upkeep
        self._monitor = monitor
        self._mirror = mirror
        self._settings = settings
        self._callbacks: list[Callable[[], object]] = []
        self._deadline = math.inf
        self._handed_over = self._done = False

    def call_first(self, callback: Callable[[], object]) -> None:
        self._callbacks.append(callback)

    def note_signal(self, number: int) -> None:
        """One that comes during the close bounds it, and a second Ctrl-C ends it."""
        if self._journal.ending is not None:
            again = number == signal.SIGINT and self._deadline != math.inf
            self._within(0.0 if again else self._settings.close_timeout)

    def begin(self, ending: Ending, *, hurried: bool) -> None:
        """Ends the journal. A signal handler may call this again, at any point of a close."""
        journal, timeout = self._journal, self._settings.close_timeout
        if hurried:
            self._within(timeout)
            if self._mirror is not None:
                self._mirror.hurry()
        try:
            if journal.ending is None:
                self._call_back(hurried)
                self._metering.report_pending(ending.status in ("finished", "unknown"))
            if self._monitor is not None:
                self._monitor.close(self._time_left(share=0.25))
            if journal.ending is None:
                self._lineage.wait(self._deadline, timeout)
        finally:
            journal.end(ending, self._time_left(share=0.5), self._earlier.before_end)
        if not self._handed_over and (end := journal.ending):
            if self._mirror is not None:
                self._mirror.note_end(end.status)
            self._dispatcher.finish(*self._ranks.overall(end._asdict(), self._time_left), end.time)
            self._handed_over = True

    def finish(self) -> None:
        """Waits for the destinations. In strict mode, one that fell short is a failure."""
        if self._done:
            return
        try:
            self._upkeep.finish(self._time_left(share=0.25), hurried=self._deadline != math.inf)
        except BaseException:
            self._within(0.0)  # a second Ctrl-C
            raise
        finally:
            self._close_destinations()

    def _call_back(self, hurried: bool) -> None:
        while self._callbacks and not hurried:
            try:
                self._callbacks.pop(0)()
            except Exception as error:
                text = self._journal.recorder.redactor.text(repr(error))
                warn(f"work that was left for the run's close has failed: {text}")

    def _close_destinations(self) -> None:
        try:
            short = self._dispatcher.close()
        finally:
            self._done = True
            self._upkeep.stop_watching()
            self._journal.release()
        if self._deadline == math.inf:
            self._ranks.deliver_if_late(self._time_left)
        if self._mirror is not None and not self._mirror.close(lambda: self._deadline):
            short = [*short, "telemetry.remote"]
        if short and self._settings.strict:
            self._journal.recorder.fail(DeliveryError(f"not everything reached {', '.join(short)}"))

    def _within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._dispatcher.cut_short(self._deadline)

    def _time_left(self, share: float = 1.0) -> float:
        """How long one stage of the close may take."""
        left = max(0.0, self._deadline - time.monotonic())
        return min(left * share, self._settings.close_timeout)
