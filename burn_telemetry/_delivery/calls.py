"""Calling a destination until it works, and showing other threads how that goes."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from burn_telemetry._delivery.bookmark import Position
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.isolation import HelperLost
from burn_telemetry._delivery.reopening import Moved, Reopener
from burn_telemetry._delivery.retries import Retries
from burn_telemetry._model.errors import DeliveryError


@dataclass
class Pulse:
    """How delivery to one destination is going. Only its worker writes it. Times are monotonic."""

    #: Called when someone who waits should look again.
    notify: Callable[[], None]
    #: Why the latest call failed, unless one has worked since. Each failure is a new object.
    error: BaseException | None = None
    progressed: float = field(default_factory=time.monotonic)
    #: When the call that is under way began.
    busy_since: float | None = None
    #: Whether a `flush` has worked.
    reached: bool = False
    #: What it has taken. Until `open` returns it is unknown whether the cursor holds.
    delivered: Position = field(default=Position(-1, 0))
    #: What it has been given, flushed or not.
    written: Position = field(default_factory=Position)
    #: Where the journal could not be read. Starting again up to there is not progress.
    stuck_at: Position | None = None

    def note_progress(self) -> None:
        if self.stuck_at is None or self.written > self.stuck_at:
            self.stuck_at = None
            self.progressed = time.monotonic()


class Calls:
    """Makes the calls of one destination. `report` tells of an error, and returns its safe text."""

    def __init__(
        self,
        cursor: Cursor,
        reopener: Reopener,
        pulse: Pulse,
        report: Callable[[BaseException], str],
    ) -> None:
        self.pulse, self.report = pulse, report
        self.retries = Retries(self._failed)
        self._cursor, self._reopener = cursor, reopener

    def make(
        self,
        call: Callable[[], None],
        on_refusal: Callable[[DeliveryError], bool] | None = None,
    ) -> float:
        """Repeats `call` until it works, and returns how long that try took.

        A call to an open destination has `on_refusal`, which says whether it has dealt with a
        permanent error. Raises `GiveUp`, and `Moved` or `HelperLost` to have it opened again.
        """
        pulse, took = self.pulse, 0.0

        def timed() -> None:
            nonlocal took
            if pulse.error and on_refusal and self._reopener.has_moved():
                raise Moved
            pulse.busy_since = started = time.monotonic()
            try:
                call()
            except DeliveryError as error:
                if not (error.permanent and on_refusal and on_refusal(error)):
                    raise
            finally:
                pulse.busy_since, took = None, time.monotonic() - started

        self.retries.repeat(timed, (HelperLost, Moved))
        pulse.error = self._cursor.progress.trouble = None
        pulse.note_progress()
        return took

    def _failed(self, error: BaseException) -> None:
        cause, cursor = self.report(error), self._cursor
        # Only now: a strict `flush` that sees the error expects the report to be made.
        self.pulse.error = error
        if cause != cursor.progress.trouble and cursor.loaded:
            cursor.progress.trouble = cause
            cursor.save()
        self.pulse.notify()
