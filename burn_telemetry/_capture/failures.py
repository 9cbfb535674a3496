"""What becomes of a value that cannot be logged: a warning, or in strict mode an error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once

_LONGEST_REASON = 2000


class Failures:
    """`on_failure` is called whenever an error starts to wait for the next logging call."""

    def __init__(self, redactor: Redactor, strict: bool, on_failure: Callable[[], object]) -> None:
        self.waiting: Exception | None = None
        self._redactor, self._strict, self._on_failure = redactor, strict, on_failure
        self._once = Once()

    def skip(self, name: str, value: Any, reason: str) -> None:
        """`value` may also be the type of the value."""
        self._report(name, f"cannot log {name!r}", value, reason, "It is skipped.")

    def refuse_clock(self, label: str, value: Any, reason: str) -> None:
        outcome = "The values are logged as if none was given."
        self._report((label,), f"cannot use the {label}", value, reason, outcome)

    def advise(self, subject: str, advice: str) -> None:
        """For a value that is stored, but hardly as the user meant it."""
        self._once.warn(("advice", subject), f"{subject} {advice}.")

    def fail(self, error: Exception) -> None:
        """Has the next call raise `error`, once it has stored what it was given."""
        self.waiting = self.waiting or error
        self._on_failure()

    def raise_failure(self) -> None:
        if (failure := self.waiting) is not None:  # a worker may set it at any moment
            self.waiting = None
            raise failure

    def _report(self, topic: object, what: str, value: Any, reason: str, outcome: str) -> None:
        if topic in self._once:
            return
        kind = value if type(value) is type else type(value)
        message = self._redactor.text(f"{what} ({kind.__name__}): {reason}")[:_LONGEST_REASON]
        if self._strict:
            self.fail(TelemetryError(message))
        else:
            self._once.warn(topic, f"{message}. {outcome}", loss=True)
