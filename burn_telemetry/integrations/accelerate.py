"""A tracker for Hugging Face Accelerate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _shared

__all__ = ["TelemetryTracker"]

if TYPE_CHECKING:
    _Tracker = object
else:
    _Tracker = _shared.import_framework("accelerate.tracking").GeneralTracker


class TelemetryTracker(_Tracker):
    """Logs to `run`, or without one to `bt.current()`. `end_training` does not close the run."""

    name = "burn_telemetry"
    requires_logging_directory = False

    def __init__(self, run: Run | None = None) -> None:
        self._target = _shared.AdapterRun(run)
        super().__init__()

    @property
    def tracker(self) -> Run:
        """The run, as in `accelerator.get_tracker("burn_telemetry", unwrap=True)`."""
        return self._target.run

    def store_init_configuration(self, values: Mapping[str, Any]) -> None:
        self.tracker.log_params(values)

    def log(self, values: Mapping[str, Any], step: int | None = None, **kwargs: Any) -> None:
        """The keywords are those of `Run.log`: `epoch`, `level` and `counters`."""
        self.tracker.log(values, step, **kwargs)
