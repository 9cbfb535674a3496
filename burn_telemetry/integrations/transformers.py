"""A callback for the Trainer of Hugging Face Transformers."""

from __future__ import annotations

import inspect
import math
import os
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from burn_telemetry._journal.files import read_json
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry.integrations import _checkpoints, _shared
from burn_telemetry.integrations._phases import Phases
from burn_telemetry.integrations._resuming import evaluation_step, note_input, rewind

__all__ = ["TelemetryCallback"]

if TYPE_CHECKING:
    from transformers import TrainerCallback as _Callback
else:
    _Callback = _shared.import_framework("transformers.trainer_callback").TrainerCallback

# A large classifier has thousands of these, and they are not hyperparameters.
_LABEL_MAPS = ("id2label", "label2id")


class TelemetryCallback(_Callback):
    """A callback for the `Trainer` of Transformers. It never closes the run.

    Args:
        run: The run to log to. By default, `bt.current()`.
        checkpoints: Which of the Trainer's checkpoints become artifacts: the best and the latest
            when `train` ends ("final"), each as it is saved ("all"), or "none".
    """

    def __init__(self, run: Run | None = None, *, checkpoints: _checkpoints.Keep = "final") -> None:
        self._target = _shared.AdapterRun(run)
        self._checkpoints = _checkpoints.Checkpoints(checkpoints)
        self._phases: Phases | None = None
        #: For a trainer that evaluates without having trained: its run, and the step of its scores.
        self._evaluated: tuple[str, int] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run = self._target.run
        self.on_step_end()  # of a `train` that an exception ended
        if not _shared.may_log(run, state.is_world_process_zero):
            return
        params = {"trainer": args.to_dict()}
        if args.auto_find_batch_size and state.train_batch_size:  # it is lowered until it fits
            found = state.train_batch_size // max(args.n_gpu, 1)
            params["trainer"]["per_device_train_batch_size"] = found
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
        self._evaluated = (run.id, 0)
        if not state.global_step:
            note_input(run, _source_of(kwargs.get("model")), of_any_kind=False)
        else:  # only a loaded checkpoint starts later than 0
            note_input(run, _checkpoint_being_resumed())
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
        self._log(state, logs or {}, kwargs.get("model"))

    def on_predict(self, args: Any, state: Any, control: Any, metrics: Any, **kwargs: Any) -> None:
        self._log(state, metrics, kwargs.get("model"))

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self._note_best(args, state)
            latest = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            self._checkpoints.saved(self._target.run, latest, state.global_step)
        if self._phases:
            self._phases.ended("checkpoint")

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        run = self._target.run
        self.on_step_end()
        self._phases = None
        if is_complete := state.global_step >= state.max_steps or _has_stopped_early(state):
            internal.note_plan_reached(run)
        # With `enable_jit_checkpoint`, SIGTERM ends training as if all is well. Time is short.
        is_hurried = not is_complete and internal.last_signal(run) == signal.SIGTERM
        if state.is_world_process_zero and not is_hurried:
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

    def _log(self, state: Any, logs: Mapping[str, Any], model: Any) -> None:
        run = self._target.run
        if not _shared.may_log(run, state.is_world_process_zero):
            return
        values = {name: value for name, value in logs.items() if name != "epoch"}
        tokens = values.pop("num_input_tokens_seen", None)
        # An evaluation names its values "<prefix>_...", and always has a "<prefix>_runtime".
        stages = {name.partition("_")[0] for name in values if name.endswith("_runtime")}
        stages.discard("train")
        level = "fit" if "total_flos" in values else "epoch" if stages else "batch"
        step = state.global_step or self._evaluated_step(run, model)
        # The Trainer's epoch 1.0 is the end of the first epoch.
        epoch = max(math.ceil(state.epoch or 0) - 1, 0)
        run.log(
            {_name(name, stages): value for name, value in values.items()},
            step,
            epoch=epoch if step == state.global_step else None,
            level=level,
            counters=None if tokens is None else {"token": tokens},
        )

    def _evaluated_step(self, run: Run, model: Any) -> int:
        if self._evaluated is None or self._evaluated[0] != run.id:
            source = _source_of(model)
            note_input(run, source, of_any_kind=False)
            self._evaluated = (run.id, evaluation_step(run, _step_of(source)))
        return self._evaluated[1]


def _has_stopped_early(state: Any) -> bool:
    """By the state of `EarlyStoppingCallback`, which the Trainer notes at each save."""
    match state.stateful_callbacks.get("EarlyStoppingCallback"):
        case {
            "args": {"early_stopping_patience": int(patience)},
            "attributes": {"early_stopping_patience_counter": int(waited)},
        }:
            return waited >= patience
    return False


def _source_of(model: Any) -> str | None:
    """What `from_pretrained` loaded it from."""
    return getattr(model, "name_or_path", None) or None


def _step_of(checkpoint: str | None) -> int | None:
    state = read_json(Path(checkpoint, "trainer_state.json")) if checkpoint else None
    step = (state or {}).get("global_step")
    return step if isinstance(step, int) else None


def _checkpoint_being_resumed() -> str | None:
    """No callback is told of it, and nothing but the frames of `Trainer.train` holds it."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "transformers.trainer":
            checkpoint = frame.f_locals.get("resume_from_checkpoint")
            if isinstance(checkpoint, str | os.PathLike):
                return os.fspath(checkpoint)
        frame = frame.f_back
    return None


def _objective(args: Any) -> tuple[str, str]:
    metric = (args.metric_for_best_model or "loss").removeprefix("eval_")
    return f"eval/{metric}", "max" if args.greater_is_better else "min"


def _name(name: str, stages: set[str]) -> str:
    """As in the Trainer's own integrations, so that existing dashboards go on working."""
    stage, _, rest = name.partition("_")
    if rest and (stage in stages or stage in ("eval", "test")):
        return f"{stage}/{rest}"
    return f"train/{name}"
