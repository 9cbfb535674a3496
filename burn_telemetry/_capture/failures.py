"""What becomes of a value that cannot be logged.

It is stored as one of the run's problems, and gives a warning, or in strict mode an error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import SKIPPED, Once

_LONGEST_REASON = 2000
_MOST_PROBLEMS = 1000


class Failures:
    """Hears of each value that is left out.

    `on_failure` is called whenever an error starts to wait for the next logging call.
    `store_problem` is given a problem's text, and the number of records that it stands for.
    """

    def __init__(
        self,
        redactor: Redactor,
        strict: bool,
        on_failure: Callable[[], object],
        store_problem: Callable[[str, int], object],
    ) -> None:
        self.waiting: Exception | None = None
        self._redactor, self._strict, self._on_failure = redactor, strict, on_failure
        self._store_problem = store_problem
        self._stored: set[str] = set()
        self._once = Once()

    def skip(self, name: str, value: Any, reason: str) -> None:
        """For a value that we cannot take. `value` may also be the type of the value."""
        self.report(f"cannot log {name!r}", value, reason, "It is skipped")

    def refuse_clock(self, label: str, value: Any, reason: str) -> None:
        outcome = "The values are logged as if none was given"
        self.report(f"cannot use the {label}", value, reason, outcome)

    def report(self, what: str, value: Any, reason: str, outcome: str) -> None:
        """The problem and the warning come once for each `what`, however often it happens."""
        if what in self._once:
            return
        message = self._message(what, value, reason)
        if what not in self._stored and len(self._stored) <= _MOST_PROBLEMS:
            self._stored.add(what)
            listed = len(self._stored) <= _MOST_PROBLEMS
            self._store_problem(SKIPPED + (message if listed else "more names than are listed"), 0)
        self._tell(what, message, outcome)

    def lose_to_disk(self, name: str, value: Any, step: int, error: OSError) -> None:
        self._store_problem(f"{name!r} at step {step} is not stored: {error.strerror}", 1)
        what = f"cannot log {name!r}"
        self._tell(what, self._message(what, value, str(error)), "It is skipped")

    def lose_on_device(self, name: str, step: int, reason: str) -> None:
        """Never an error, even in strict mode: it would hide the device's own."""
        message = self._redactor.text(f"{name!r} at step {step} is not stored: {reason}")
        self._store_problem(message[:_LONGEST_REASON], 1)
        self._once.warn("device", message[:_LONGEST_REASON], loss=True)

    def advise(self, subject: str, advice: str) -> None:
        """For a value that is stored, but hardly as the user meant it."""
        self._once.warn(("advice", subject), f"{subject} {advice}.")

    def fail(self, error: Exception) -> None:
        """Has the next call raise `error`, once it has stored what it was given."""
        self.waiting = self.waiting or error
        self._on_failure()

    def raise_failure(self) -> None:
        failure = self.waiting  # read once, as a worker may set it at any moment
        if failure is not None:
            self.waiting = None
            raise failure

    def _message(self, what: str, value: Any, reason: str) -> str:
        kind = value if type(value) is type else type(value)
        return self._redactor.text(f"{what} ({kind.__name__}): {reason}")[:_LONGEST_REASON]

    def _tell(self, topic: str, message: str, outcome: str) -> None:
        if self._strict:
            self.fail(TelemetryError(message))
        else:
            self._once.warn(topic, f"{message}. {outcome}.", loss=True)
