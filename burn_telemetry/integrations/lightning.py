"""A logger for Lightning's Trainer and for Fabric."""

from __future__ import annotations

import math
import os
import signal
import sys
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _checkpoints, _shared

__all__ = ["TelemetryLogger"]

_loggers = _shared.import_framework(
    "lightning.pytorch.loggers.logger",
    "pytorch_lightning.loggers.logger",
    "lightning_fabric.loggers.logger",
)
_fabric = sys.modules[_loggers.rank_zero_experiment.__module__]
if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger as _Logger
else:
    _Logger = _loggers.Logger


class TelemetryLogger(_Logger):
    """Logs to `run`, or without one to `bt.current()`. It never closes the run.

    `checkpoints` says which of `ModelCheckpoint`'s files become artifacts: the best and the latest
    when `fit` ends ("final"), each as it is saved ("all"), or "none".
    """

    def __init__(self, run: Run | None = None, *, checkpoints: _checkpoints.Keep = "final") -> None:
        super().__init__()
        self._target = _shared.Target(run)
        self._checkpoints = _checkpoints.Checkpoints(checkpoints)
        self._trainer: weakref.ref[Any] | None = None
        self._monitor: str | None = None
        self._planned = False

    @property
    def experiment(self) -> Any:
        """The run, as in `self.logger.experiment.log({"samples": bt.Image(batch)}, step)`."""
        return self._logging_run() or _fabric._DummyExperiment()

    # Lightning keeps its files in save_dir/name/version, which is thus the run's own folder.
    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self._target.run.dir)

    @property
    def root_dir(self) -> str:
        return self.save_dir

    @property
    def log_dir(self) -> str:
        return self.save_dir

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        run = self._logging_run()
        if run is None:
            return
        epoch, level = None, "batch"
        trainer = None if self._trainer is None else self._trainer()
        if trainer is not None:
            epoch = trainer.current_epoch
            # Nothing public tells a batch's values from an epoch's.
            if getattr(trainer._logger_connector, "_first_loop_iter", True) is None:
                level = "epoch"
            if not self._planned and trainer.training:
                self._plan(run, trainer)
        # Lightning adds its epoch to the metrics. What `self.log` is given arrives as a float.
        if type(metrics.get("epoch")) is int:
            metrics = dict(metrics)
            epoch = metrics.pop("epoch")
        run.log(metrics, step, epoch=epoch, level=level)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        if run := self._logging_run():
            run.log_params(params)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Called as `fit` or `test` starts, and a logger's only sight of the trainer."""
        trainer, run = getattr(model, "_trainer", None), self._logging_run()
        if trainer is None or run is None:
            return
        self._trainer, self._planned = weakref.ref(trainer), False
        for callback in (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks):
            if monitor := _monitored(callback):
                run.define(monitor, goal=callback.mode)
                break
        self._monitor = next(filter(None, map(_monitored, trainer.checkpoint_callbacks)), None)

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        callback, monitor = checkpoint_callback, _monitored(checkpoint_callback)
        self._monitor = self._monitor or monitor
        decides_best = monitor is not None and monitor == self._monitor
        self._checkpoints.saved(
            self._target.run,
            latest=os.fspath(callback._last_checkpoint_saved),
            best=callback.best_model_path if decides_best else None,
        )

    def finalize(self, status: str) -> None:
        """Called after each of `fit` and `test`, so the run's status is not decided here."""
        error = sys.exc_info()[1] if status == "failed" else None
        try:
            run = self._target.run
        except TelemetryError:
            return  # Lightning is reporting that no run is open
        if type(error).__name__ == "SIGTERMException":
            # This exits with code 0, and the steps logged on the way may look like going on.
            internal.note_signal(run, signal.SIGTERM)
        # After a signal there is no time to copy large files, and Ctrl-C is switched off.
        elif status == "success" or isinstance(error, Exception):
            self._checkpoints.store(run)

    def _logging_run(self) -> Run | None:
        run = self._target.run
        return run if _shared.may_log(run, not _fabric.rank_zero_only.rank) else None

    def _plan(self, run: Run, trainer: Any) -> None:
        self._planned = True
        steps, epochs = trainer.estimated_stepping_batches, trainer.max_epochs or 0
        run.expect(steps=steps if 0 < steps < math.inf else None, epochs=max(epochs, 0) or None)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_trainer": None}


def _monitored(callback: Any) -> str | None:
    """The monitored metric. A clock does not count: it only keeps the newest checkpoints."""
    monitor: str | None = getattr(callback, "monitor", None)
    return None if monitor in ("step", "epoch", "global_step") else monitor
