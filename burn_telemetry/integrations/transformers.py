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
        self._target = _shared.Target(run)
        self._checkpoints = _checkpoints.Checkpoints(checkpoints)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run = self._target.run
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
        if metric := args.metric_for_best_model:
            goal = "max" if args.greater_is_better else "min"
            run.define(f"eval/{metric.removeprefix('eval_')}", goal=goal)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        self._log(state, logs or {})

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self._log(state, metrics)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            latest = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            best = state.best_model_checkpoint
            self._checkpoints.saved(self._target.run, latest=latest, best=best)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run = self._target.run
        # With `enable_jit_checkpoint`, SIGTERM ends training some seconds later, as if all is well.
        if state.global_step < state.max_steps and internal.last_signal(run) == signal.SIGTERM:
            internal.note_signal(run, signal.SIGTERM)
        else:
            self._checkpoints.store(run)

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


def _name(name: str, stages: set[str]) -> str:
    """As in the Trainer's own integrations, so that existing dashboards go on working."""
    stage, _, rest = name.partition("_")
    if rest and (stage in stages or stage in ("eval", "test")):
        return f"{stage}/{rest}"
    return f"train/{name}"
