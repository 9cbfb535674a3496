"""The hooks of Lightning's training loop that a logger is not told of."""

from __future__ import annotations

import importlib
from typing import Any, Protocol

from burn_telemetry._capture.torch_compile import untraced
from burn_telemetry.integrations._phases import Phases


class Listener(Protocol):
    def _starting(self, trainer: Any) -> None: ...
    def _resume(self, step: int) -> None: ...


@untraced
class Hooks:
    """A callback that has no state, so checkpoints do not mention it."""

    def __init__(self, phases: Phases, listener: Listener, base: type) -> None:
        self.phases, self._listener, self._base = phases, listener, base

    @classmethod
    def join(cls, trainer: Any, phases: Phases, listener: Listener) -> None:
        """Adds one to `trainer`, as a `Callback` of the package that the trainer is from."""
        cls.leave(trainer)
        own = next(c for c in reversed(type(trainer).__mro__) if c.__name__ == "Trainer")
        base = importlib.import_module(own.__module__.rsplit(".", 2)[0]).Callback
        hooks = type("TelemetryHooks", (cls, base), {})(phases, listener, base)
        trainer.callbacks = [*trainer.callbacks, hooks]

    @classmethod
    def leave(cls, trainer: Any) -> None:
        for callback in trainer.callbacks:
            if isinstance(callback, cls):
                callback.phases.end()
        trainer.callbacks = [other for other in trainer.callbacks if not isinstance(other, cls)]

    def __reduce__(self) -> tuple[Any, ...]:
        return self._base, ()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._listener._starting(trainer)
        if trainer.ckpt_path is not None:
            self._listener._resume(_first_step_after_checkpoint(trainer))

    def on_train_epoch_start(self, *_: Any) -> None:
        self.phases.end()

    def on_train_batch_start(self, *_: Any) -> None:
        self.phases.ended("data")
        self.phases.begin("step")
        self.phases.begin("forward")

    def on_before_backward(self, *_: Any) -> None:
        self.phases.switch("backward")

    def on_after_backward(self, *_: Any) -> None:
        self.phases.switch("optimizer")

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if trainer.state.fn != "fit":
            self._listener._starting(trainer)
        self.phases.begin("validation")

    def on_predict_start(self, trainer: Any, module: Any) -> None:
        self._listener._starting(trainer)

    def on_test_start(self, trainer: Any, module: Any) -> None:
        self._listener._starting(trainer)
        self.phases.begin("test")

    on_train_batch_end = on_validation_end = on_test_end = on_train_epoch_start


def logging_step(trainer: Any) -> int:
    """The step of `self.log`. Unlike it, `global_step` counts the steps of each optimizer."""
    return int(trainer.fit_loop.epoch_loop._batches_that_stepped)


def last_step_trained(trainer: Any) -> int:
    """The step of a checkpoint that is saved now, at which its scores are logged."""
    return max(_steps_taken(logging_step(trainer), trainer.global_step) - 1, 0)


def step_of_loaded_checkpoint(trainer: Any) -> int | None:
    """As `last_step_trained` was when it was saved. Only `fit` restores the trainer's counts."""
    checkpoint = getattr(trainer._checkpoint_connector, "_loaded_checkpoint", {})
    if "global_step" not in checkpoint:
        return None
    updates, loop = checkpoint["global_step"], checkpoint.get("loops", {}).get("fit_loop", {})
    counted = loop.get("epoch_loop.state_dict", {}).get("_batches_that_stepped", updates)
    return max(_steps_taken(counted, updates) - 1, 0)


def _first_step_after_checkpoint(trainer: Any) -> int:
    counted = logging_step(trainer)
    # After one from the middle of a batch, as on Slurm's warning, Lightning leaves that step out.
    loop = trainer.fit_loop.epoch_loop
    if loop.restarting and not getattr(loop, "restarted_on_last", True):
        return counted + 1
    return _steps_taken(counted, trainer.global_step)


def _steps_taken(counted: int, updates: int) -> int:
    """A checkpoint from inside an epoch is saved before its last batch is counted.

    The optimizers' `updates` show that, as they are a multiple of the true count.
    """
    is_counted = updates % counted == 0 and updates % (counted + 1) != 0 if counted else not updates
    return counted if is_counted else counted + 1
