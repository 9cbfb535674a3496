"""A run's step and epoch, and how far each name has got."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from burn_telemetry._capture.steps import LARGEST
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Level

_NO_STEP = -LARGEST["step"]


class Moment(NamedTuple):
    step: int
    epoch: int
    time: float
    level: Level


class Clock:
    """Its callers hold the journal's lock. With `in_order`, it warns of steps that go back."""

    def __init__(self, *, in_order: bool) -> None:
        self.step, self.epoch = -1, 0
        #: Each name so far, with a step that it has reached. The quick paths skip the update.
        self.reached: dict[str, int] = {}
        #: The steps logged since a signal, up to as many as show that the program went on.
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
        self.step = at
        return Moment(at, self.epoch, time.time(), level)

    def here(self, level: Level, step: int | None = None, epoch: int | None = None) -> Moment:
        """The present moment, or that of some other clock. This one does not move."""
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
