"""A callback for the Trainer of Hugging Face Transformers."""

from __future__ import annotations

import math
import os
import signal
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _checkpoints, _shared
from burn_telemetry.integrations._phases import Phases
from burn_telemetry.integrations._resuming import rewind

__all__ = ["TelemetryCallback"]

if TYPE_CHECKING:
    from transformers import TrainerCallback as _Callback
else:
    _Callback = _shared.import_framework("transformers.trainer_callback").TrainerCallback

# A large classifier has thousands of these, and they are not hyperparameters.
_LABEL_MAPS = ("id2label", "label2id")


class TelemetryCallback(_Callback):
    """Logs to `run`, or without one to `bt.current()`. It never closes the run.

    `checkpoints` says which of the Trainer's checkpoints become artifacts: the best and the latest
    when `train` ends ("final"), each as it is saved ("all"), or "none".
    """

    def __init__(self, run: Run | None = None, *, checkpoints: _checkpoints.Keep = "final") -> None:
        self._target = _shared.AdapterRun(run)
        self._checkpoints = _checkpoints.Checkpoints(checkpoints)
        self._phases: Phases | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run = self._target.run
        self.on_step_end()  # of a `train` that an exception ended
        if not _shared.may_log(run, state.is_world_process_zero):
            return
        params = {"trainer": args.to_dict()}
        config = getattr(kwargs.get("model"), "config", None)
        if config is not None and hasattr(config, "to_dict"):
            params["model"] = {k: v for k, v in config.to_dict().items() if k not in _LABEL_MAPS}
        run.log_params(params)
        # For a dataset without a length, the Trainer counts on as many epochs as an int holds.
        epochs = state.num_train_epochs if state.num_train_epochs <= state.max_steps else None
        run.expect(steps=state.max_steps, epochs=epochs)
        if args.metric_for_best_model:
            metric, goal = _objective(args)
            run.define(metric, goal=goal)
        if state.global_step:  # only a loaded checkpoint starts later than 0
            rewind(run, state.global_step + 1)
        self._phases = Phases(run)

    # The Trainer loads a step's batches before `on_step_begin`, and has no hook at the start of
    # an evaluation or a save.
    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        if self._phases:
            self._phases.ended("data")
            self._phases.begin("step")
            self._phases.begin("forward_backward")

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        if self._phases:
            self._phases.switch("optimizer")

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if self._phases:
            self._phases.end()

    on_epoch_begin = on_step_end

    def on_evaluate(self, *args: Any, **kwargs: Any) -> None:
        if self._phases:
            self._phases.ended("evaluation")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        self._log(state, logs or {})

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self._log(state, metrics)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self._note_best(args, state)
            latest = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            self._checkpoints.saved(self._target.run, latest)
        if self._phases:
            self._phases.ended("checkpoint")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run = self._target.run
        self.on_step_end()
        self._phases = None
        # With `enable_jit_checkpoint`, SIGTERM ends training some seconds later, as if all is well.
        if state.global_step < state.max_steps and internal.last_signal(run) == signal.SIGTERM:
            internal.note_signal(run, signal.SIGTERM)
        elif state.is_world_process_zero:
            self._note_best(args, state)
            self._checkpoints.store(run)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_phases": None}

    def _note_best(self, args: Any, state: Any) -> None:
        if state.best_model_checkpoint and state.best_metric is not None:
            best = _checkpoints.Best(
                state.best_model_checkpoint, *_objective(args), state.best_metric
            )
            self._checkpoints.consider(self._target.run, best)

    def _log(self, state: Any, logs: Mapping[str, Any]) -> None:
        run = self._target.run
        if not _shared.may_log(run, state.is_world_process_zero):
            return
        values = {name: value for name, value in logs.items() if name != "epoch"}
        tokens = values.pop("num_input_tokens_seen", None)
        # An evaluation names its values "<prefix>_...", and always has a "<prefix>_runtime".
        stages = {name.partition("_")[0] for name in values if name.endswith("_runtime")}
        stages.discard("train")
        level = "fit" if "total_flos" in values else "epoch" if stages else "batch"
        run.log(
            {_name(name, stages): value for name, value in values.items()},
            state.global_step,
            # The Trainer's epoch 1.0 is the end of the first epoch.
            epoch=max(math.ceil(state.epoch or 0) - 1, 0),
            level=level,
            counters=None if tokens is None else {"token": tokens},
        )


def _objective(args: Any) -> tuple[str, str]:
    metric = (args.metric_for_best_model or "loss").removeprefix("eval_")
    return f"eval/{metric}", "max" if args.greater_is_better else "min"


def _name(name: str, stages: set[str]) -> str:
    """As in the Trainer's own integrations, so that existing dashboards go on working."""
    stage, _, rest = name.partition("_")
    if rest and (stage in stages or stage in ("eval", "test")):
        return f"{stage}/{rest}"
    return f"train/{name}"
