"""A logger for Lightning's Trainer and for Fabric."""

from __future__ import annotations

import math
import os
import signal
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from burn_telemetry._capture.torch_compile import DeferredRun, traced_as, untraced
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.records import Level
from burn_telemetry._read.clocks import TRAINER_STEP
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _checkpoints, _media_calls, _shared
from burn_telemetry.integrations._lightning_hooks import (
    Hooks,
    last_step_trained,
    logging_step,
    step_of_loaded_checkpoint,
)
from burn_telemetry.integrations._phases import Phases
from burn_telemetry.integrations._resuming import evaluation_step, note_input, rewind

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


@untraced
class TelemetryLogger(_Logger):
    """A logger for Lightning's `Trainer` and `Fabric`. It never closes the run.

    Args:
        run: The run to log to. By default, `bt.current()`.
        checkpoints: Which of `ModelCheckpoint`'s files become artifacts: the best and the latest
            when `fit` ends ("final"), each as it is saved ("all"), or "none".
    """

    def __init__(self, run: Run | None = None, *, checkpoints: _checkpoints.Keep = "final") -> None:
        super().__init__()
        self._target = _shared.AdapterRun(run)
        self._checkpoints = _checkpoints.Checkpoints(checkpoints)
        self._trainer: weakref.ref[Any] | None = None
        self._monitor: str | None = None
        self._planned = False
        #: The monitored metric and its mode, until it is known under which name that is logged.
        self._goal: tuple[str, str] | None = None
        #: For the names that count evaluation batches: where they go on after a checkpoint is
        #: loaded, and how far that is from Lightning's count.
        self._next_steps: dict[str, int] = {}
        self._offsets: dict[str, int] = {}
        #: The step of the weights that a trainer evaluates without having trained them.
        self._evaluated_step = 0
        #: Each callback's best checkpoint and its score, as last seen.
        self._bests: dict[str, tuple[str, float]] = {}

    @property
    @traced_as(lambda self: DeferredRun(getattr, self, "experiment"))
    def experiment(self) -> Any:
        """The run, as in `self.logger.experiment.log_artifact(path)`.

        It also takes the calls of TensorBoard's writer, such as `add_image`, and of W&B's run.
        """
        run = self._logging_run()
        if run is None:
            return _fabric._DummyExperiment()
        _media_calls.lend_calls(run, self.log_metrics, self._watch)
        return run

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
        """Logs values of every kind, not only numbers.

        Args:
            metrics: The values by name.
            step: Under a `Trainer`, by default that of `self.log`.
        """
        run, trainer = self._logging_run(), self._trainer() if self._trainer else None
        if run is None:
            return None
        epoch = None if trainer is None else trainer.current_epoch
        # Lightning adds its epoch to the metrics. What `self.log` is given arrives as a float.
        if has_epoch := type(metrics.get("epoch")) is int:
            metrics = dict(metrics)
            epoch = metrics.pop("epoch")
        if trainer is None:
            return run.log(metrics, step, epoch=epoch)
        # Nothing public tells a batch's values from an epoch's.
        in_batch = getattr(trainer._logger_connector, "_first_loop_iter", True) is not None
        level, own = Level.BATCH if in_batch else Level.EPOCH, self._step(trainer)
        if not self._planned and trainer.training:
            self._plan(run, trainer)
        if self._goal:
            # With both `on_step` and `on_epoch`, "loss" is monitored and "loss_epoch" is logged.
            names = (self._goal[0], f"{self._goal[0]}_epoch")
            self._define_goal(run, next((name for name in names if name in metrics), None))
        if self._evaluated_step:
            epoch = None  # the trainer's is 0, like its step
        if step is None or has_epoch:
            at = own if step is None or (step == 0 and self._evaluated_step) else step
            return run.log(metrics, at, epoch=epoch, level=level)
        if _is_evaluation_batch(trainer, metrics):
            return self._log_evaluation_batch(run, trainer, metrics, step)
        # A logged "step" takes the place of the trainer's.
        counters = None if step == own else {TRAINER_STEP: own}
        return run.log(metrics, step, epoch=epoch, level=level, counters=counters)

    def log_image(
        self, key: str, images: Sequence[Any], step: int | None = None, **options: Sequence[Any]
    ) -> None:
        """As `WandbLogger`'s. Several images become one grid.

        Args:
            key: The name to log them under.
            images: Arrays, tensors, PIL images or figures.
            step: By default, that of `self.log`.
            options: Such as `caption`, each with one item for each image.
        """
        self.log_metrics({key: _media_calls.images(images, options)}, step)

    def log_video(
        self, key: str, videos: Sequence[Any], step: int | None = None, **options: Sequence[Any]
    ) -> None:
        """As `WandbLogger`'s. Several clips become `key/0`, `key/1` and so on.

        Args:
            key: The name to log them under.
            videos: The clips.
            step: By default, that of `self.log`.
            options: Such as `fps`, each with one item for each clip.
        """
        self.log_metrics({key: _media_calls.videos(videos, options)}, step)

    def log_audio(
        self, key: str, audios: Sequence[Any], step: int | None = None, **options: Sequence[Any]
    ) -> None:
        """As `WandbLogger`'s. Several sounds become `key/0`, `key/1` and so on.

        Args:
            key: The name to log them under.
            audios: The sounds.
            step: By default, that of `self.log`.
            options: Such as `sample_rate`, each with one item for each sound.
        """
        self.log_metrics({key: _media_calls.sounds(audios, options)}, step)

    def log_table(
        self,
        key: str,
        columns: Sequence[str] | None = None,
        data: Any = None,
        dataframe: Any = None,
        step: int | None = None,
    ) -> None:
        """As `WandbLogger`'s.

        Args:
            key: The name to log it under.
            columns: The names of the columns of `data`.
            data: The rows.
            dataframe: A data frame, in place of those two.
            step: By default, that of `self.log`.
        """
        self.log_metrics({key: _media_calls.table(columns, data, dataframe)}, step)

    log_text = log_table

    def watch(
        self, model: Any, log: str | None = "gradients", log_freq: int = 100, log_graph: bool = True
    ) -> None:
        """As `Run.watch`, with the arguments of `WandbLogger`'s and the step of `self.log`.

        Args:
            model: A `torch.nn.Module`.
            log: None watches nothing. Anything else logs the norms of gradients and weights.
            log_freq: How many backward passes lie between two readings.
            log_graph: It has no effect.
        """
        if log:
            self._watch(model, log_freq)

    def _watch(self, model: Any, every: int) -> None:
        if run := self._logging_run():
            internal.watch(run, model, every, self._present_step)

    def _present_step(self) -> int | None:
        trainer = self._trainer() if self._trainer else None
        return self._step(trainer) if trainer is not None and trainer.training else None

    def _log_evaluation_batch(
        self, run: Run, trainer: Any, metrics: Mapping[str, Any], batch: int
    ) -> None:
        """Its step counts evaluation batches, from 0 again after a checkpoint is loaded."""
        recorder, counters = internal.recorder_of(run), {TRAINER_STEP: self._step(trainer)}
        by_step: dict[int, dict[str, Any]] = {}
        for name, value in metrics.items():
            if name in self._next_steps:
                self._offsets[name] = self._next_steps.pop(name) - batch
            by_step.setdefault(batch + self._offsets.get(name, 0), {})[name] = value
        recorder.check_open()
        for step, values in by_step.items():
            recorder.note(values, Level.BATCH, step, trainer.current_epoch, counters)
        recorder.raise_failure()

    def _define_goal(self, run: Run, name: str | None) -> None:
        if self._goal and name:
            run.define(name, goal=self._goal[1])
            self._goal = None

    def _step(self, trainer: Any) -> int:
        return logging_step(trainer) or self._evaluated_step

    def _starting(self, trainer: Any) -> None:
        """The checkpoint is loaded and the tuners are done, and the loop is about to begin."""
        run = self._target.run
        note_input(run, trainer.ckpt_path)
        # Lightning gives loggers the values from `__init__`, which a tuner may have changed since.
        for owner in (trainer.lightning_module, trainer.datamodule):
            if getattr(owner, "_log_hyperparams", False):
                run.log_params({k: v for k, v in owner.hparams.items() if k != "_class_path"})

    def _resume(self, step: int) -> None:
        self._next_steps = rewind(self._target.run, step)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        if run := self._logging_run():
            run.log_params(params)

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """Called as `fit` or `test` starts, and a logger's only sight of the trainer."""
        trainer, run = getattr(model, "_trainer", None), self._logging_run()
        if trainer is None or run is None:
            return
        self._trainer, self._planned = weakref.ref(trainer), False
        self._offsets, self._evaluated_step = {}, 0
        if trainer.state.fn != "fit" and not logging_step(trainer):
            self._evaluated_step = evaluation_step(run, step_of_loaded_checkpoint(trainer))
        Hooks.join(trainer, Phases(run), self)
        for callback in (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks):
            if monitor := _monitored(callback):
                self._goal = (monitor, callback.mode)
                break
        self._monitor = next(filter(None, map(_monitored, trainer.checkpoint_callbacks)), None)

    def after_save_checkpoint(self, checkpoint_callback: Any) -> None:
        self._note_best(checkpoint_callback)
        latest = os.fspath(checkpoint_callback._last_checkpoint_saved)
        run, trainer = self._target.run, self._trainer() if self._trainer else None
        step = last_step_trained(trainer) if trainer else max(internal.recorder_of(run).step, 0)
        self._checkpoints.saved(run, latest, step, also=self._new_best(checkpoint_callback))

    def _new_best(self, callback: Any) -> str | None:
        """With `save_last`, a logger is told only of that file, even if a best was saved too."""
        score = getattr(callback, "best_model_score", None)
        if score is None or score != callback.current_score:
            return None
        known = self._bests.get(callback.state_key)
        best = self._bests[callback.state_key] = (callback.best_model_path, float(score))
        return None if best == known else best[0]

    def _note_best(self, callback: Any) -> None:
        monitor = _monitored(callback)
        self._monitor = self._monitor or monitor
        path, score = (getattr(callback, f"best_model_{key}", None) for key in ("path", "score"))
        if monitor and monitor == self._monitor and path and score is not None:
            best = _checkpoints.Best(path, monitor, callback.mode, score)
            self._checkpoints.consider(self._target.run, best)

    def finalize(self, status: str) -> None:
        """Called after each of `fit` and `test`, so the run's status is not decided here."""
        error = sys.exc_info()[1] if status == "failed" else None
        trainer = self._trainer() if self._trainer else None
        if trainer is not None:
            Hooks.leave(trainer)
        try:
            run = self._target.run
        except TelemetryError:
            return  # Lightning is reporting that no run is open
        if self._goal and status == "success":  # the program may log that metric to the run itself
            known = internal.recorder_of(run).clock.reached
            self._define_goal(run, self._goal[0] if self._goal[0] in known else None)
        if status == "success" and trainer and _has_trained_to_the_end(trainer):
            internal.note_plan_reached(run)
        if type(error).__name__ == "SIGTERMException":
            # This exits with code 0, and without process hooks nothing else shows the signal.
            internal.note_signal(run, signal.SIGTERM)
        # After a signal there is no time to copy large files, and Ctrl-C is switched off.
        elif status == "success" or isinstance(error, Exception):
            # After a restart, the best may be a checkpoint that an earlier attempt saved.
            for callback in (
                trainer.checkpoint_callbacks if trainer and trainer.is_global_zero else ()
            ):
                self._note_best(callback)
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


def _has_trained_to_the_end(trainer: Any) -> bool:
    """Not if something else has set `should_stop`, which a signal handler may have done."""
    stopped_early = any(callback.stopped_epoch for callback in trainer.early_stopping_callbacks)
    return trainer.state.fn == "fit" and (stopped_early or not trainer.should_stop)


def _is_evaluation_batch(trainer: Any, metrics: Mapping[str, Any]) -> bool:
    """Whether `self.log` made these in an evaluation step. Callbacks call a logger themselves."""
    in_batch = getattr(trainer._logger_connector, "_first_loop_iter", None) is not None
    return bool(in_batch and trainer.evaluating and metrics.keys() <= trainer.logged_metrics.keys())


def _monitored(callback: Any) -> str | None:
    """The monitored metric. A clock does not count: it only keeps the newest checkpoints."""
    monitor: str | None = getattr(callback, "monitor", None)
    return None if monitor in ("step", "epoch", "global_step") else monitor
