"""A run's step and epoch: reading them as users give them, and how far each name has got."""

from __future__ import annotations

import contextlib
import math
import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from burn_telemetry._capture.arrays import is_array
from burn_telemetry._capture.devices import is_capturing
from burn_telemetry._capture.nesting import Skip, reason_of
from burn_telemetry._capture.numbers import as_number, is_torch_tensor
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Level
from burn_telemetry._model.values import Number

#: What a journal's rows have room for.
LARGEST = {"step": (1 << 63) - 1, "epoch": (1 << 31) - 1}
_NO_STEP = -LARGEST["step"]


class Moment(NamedTuple):
    step: int
    epoch: int
    time: float
    level: Level


class Clock:
    """The present step and epoch. Its callers hold the journal's lock.

    With `in_order`, it warns of a name whose steps go back.
    """

    def __init__(self, *, in_order: bool) -> None:
        self.step, self.epoch = -1, 0
        #: Whether a call of this attempt has set the step.
        self.has_advanced = False
        #: Each name so far, with a step that it has reached. The quick paths skip the update.
        self.reached: dict[str, int] = {}
        #: After a signal, the steps logged since. It is None again once two of them show that the
        #: program went on.
        self.steps_since_signal: set[int] | None = None
        #: Told the step and the names of each call that has a new name or goes back.
        self.observers: list[Callable[[int, Sequence[str]], None]] = []
        #: While it is set, it is shown each call first: the step that it names, and its names.
        self.watcher: Callable[[int | None, Sequence[str]], None] | None = None
        #: Told each name before its first value is stored.
        self.on_new_name: Callable[[str], None] | None = None
        self._in_order = in_order
        self._last_steps: dict[int, int] = {}  # of the epochs that have ended here
        self._earlier_epoch_at: Callable[[int], int] | None = None
        self._resumed_epoch = 0
        self._redoing = False
        self._once = Once()

    @property
    def needs_every_call(self) -> bool:
        return self._redoing or self.steps_since_signal is not None or self.watcher is not None

    def resume(self, step: int, epoch: int, epoch_at: Callable[[int], int]) -> None:
        """Goes on from earlier attempts. Steps that are done again get the epochs that they had."""
        self.step, self.epoch = step, epoch
        self._earlier_epoch_at, self._resumed_epoch, self._redoing = epoch_at, epoch, epoch > 0

    def advance(
        self, step: int | None, epoch: int | None, level: Level, names: list[str]
    ) -> Moment:
        """Moves on for a call that logs `names`."""
        if self.watcher is not None:
            self.watcher(step, names)
        at = min(self.step + 1, LARGEST["step"]) if step is None else step
        behind = next((name for name in names if at < self.reached.get(name, at)), None)
        if behind is not None and self._in_order:
            self._once.warn(
                "back",
                f"the steps of {behind!r} went back from {self.reached[behind]} to {at}, and its "
                "curve now holds both stretches. After a rollback, call run.rewind(step) first. "
                "For a separate training, such as a fold, use run.child(fold=1).",
            )
        self.meet(names, at, back=behind is not None)
        self.reached.update(dict.fromkeys(names, at))
        if self.steps_since_signal is not None and at != self.step:
            self.steps_since_signal.add(at)
            if len(self.steps_since_signal) > 1:
                self.steps_since_signal = None
        if epoch is not None:
            self.epoch, self._redoing = epoch, False
        elif self._redoing and self._earlier_epoch_at:
            self.epoch = self._earlier_epoch_at(at)
            self._redoing = self.epoch != self._resumed_epoch
        self.step, self.has_advanced = at, True
        return Moment(at, self.epoch, time.time(), level)

    def here(self, level: Level, step: int | None = None, epoch: int | None = None) -> Moment:
        """The present moment, with `step` and `epoch` if they are given. The clock stays."""
        at = max(self.step, 0) if step is None else step
        return Moment(at, self.epoch if epoch is None else epoch, time.time(), level)

    def meet(self, names: Sequence[str], step: int | None = None, *, back: bool = False) -> None:
        """Takes note of new names. Observers hear only of a call that is at a `step`."""
        new = [name for name in names if name not in self.reached]
        for name in new:
            self.reached[name] = _NO_STEP
            if self.on_new_name:
                self.on_new_name(name)
        if step is not None and (new or back):
            for observe in self.observers:
                observe(step, names)

    def end_epoch(self, moment: Moment) -> None:
        self._last_steps[moment.epoch] = moment.step
        self.epoch, self._redoing = min(moment.epoch + 1, LARGEST["epoch"]), False

    def rewind(self, step: int | None) -> None:
        """Lets steps go back. With `step`, the next call is at that step, in its epoch."""
        self.reached = dict.fromkeys(self.reached, _NO_STEP)
        if step is None or step > self.step:
            return
        epochs = [epoch for epoch, last in self._last_steps.items() if step <= last]
        if (
            self._earlier_epoch_at
            and (earlier := self._earlier_epoch_at(step)) < self._resumed_epoch
        ):
            epochs.append(earlier)
        self.step, self.epoch = step - 1, min(epochs, default=self.epoch)
        self._last_steps = {e: last for e, last in self._last_steps.items() if last < step}


class StepReader:
    """Rounds a step or epoch down, and keeps a fraction in `exact_step` or `exact_epoch`."""

    def __init__(self, refuse: Skip) -> None:
        self._refuse = refuse
        self._fractional: set[str] = set()
        self._once = Once()

    def read(self, step: Any, epoch: Any, counters: Any) -> tuple[int | None, int | None, Any]:
        """The step, the epoch and the counters. None stands for one that was of no use."""
        exact: dict[str, Number] = {}
        step, epoch = self._whole("step", step, exact), self._whole("epoch", epoch, exact)
        if exact:
            # Counters that cannot be read are left for the call to report.
            with contextlib.suppress(Exception):
                counters = exact if counters is None else {**counters, **exact}
        return step, epoch, counters

    def _whole(self, label: str, value: Any, exact: dict[str, Number]) -> int | None:
        if value is None or (type(value) is int and abs(value) <= LARGEST[label]):
            return value
        if type(value) is not float and not (isinstance(value, numbers.Number) or is_array(value)):
            raise TypeError(f"{label} must be a whole number, not {type(value).__name__}")
        try:
            number = self._number(label, value)
            if not abs(number) <= LARGEST[label]:
                exact[f"exact_{label}"] = number
                raise ValueError(f"{number} is not within ±{LARGEST[label]:,}")
        except Exception as error:
            self._refuse(label, value, reason_of(error))
            return None
        # Once there has been a fraction, the counter's curve needs the whole numbers too.
        if type(number) is float and (label in self._fractional or not number.is_integer()):
            self._fractional.add(label)
            exact[f"exact_{label}"] = number
        return math.floor(number)

    def _number(self, label: str, value: Any) -> Number:
        if type(value) is float:
            return value
        if is_torch_tensor(value) and not value.is_cpu:
            if is_capturing(value.device):
                raise ValueError("a graph is being captured")
            self._once.warn(label, f"reading a {label} from a device waits for it: pass an int.")
        number = as_number(value)
        if number is None:
            raise TypeError("it is not one real number")
        return number
