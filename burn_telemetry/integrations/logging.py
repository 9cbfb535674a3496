"""A handler that sends the records of Python's `logging` to the run."""

from __future__ import annotations

import logging
import threading

from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry._model import notices
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.records import Level
from burn_telemetry._model.values import SEVERITIES
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _shared

__all__ = ["TelemetryHandler"]

_LEVELS = {"log/debug": Level.BATCH, "log/info": Level.EPOCH}


@untraced
class TelemetryHandler(logging.Handler):
    """Stores each record of `logging` as text named `log/<severity>`, at the run's present step.

    While no run is open, it does nothing.

    Args:
        run: The run to log to. By default, `bt.current()`.
        level: The least severity that it stores.
    """

    def __init__(self, run: Run | None = None, *, level: int | str = logging.NOTSET) -> None:
        super().__init__(level)
        self.setFormatter(logging.Formatter("%(name)s: %(message)s"))
        self._target = _shared.AdapterRun(run)
        self._thread = threading.local()

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the handler's lock: a thread that holds the run's lock may log too.
        if _is_ours(record) or getattr(self._thread, "busy", False) or not self.filter(record):
            return False
        self._thread.busy = True
        try:
            self.emit(record)
        finally:
            self._thread.busy = False
        return True

    def emit(self, record: logging.LogRecord) -> None:
        try:
            recorder = internal.recorder_of(self._target.run)
        except TelemetryError:
            return
        try:
            reached = [name for name, least in SEVERITIES.items() if record.levelno >= least]
            name = reached[-1] if reached else "log/debug"
            recorder.note({name: self.format(record)}, _LEVELS.get(name, Level.FIT))
        except Exception:
            self.handleError(record)


def _is_ours(record: logging.LogRecord) -> bool:
    """Our notices, and what an SDK says while it delivers: storing those would cause more."""
    return record.name == notices.logger.name or (record.threadName or "").startswith("bt-")
