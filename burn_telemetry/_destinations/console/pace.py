"""Where training is, how fast it goes, and how long it has left."""

from __future__ import annotations

import math
from collections import deque

from burn_telemetry._model.values import Number
from burn_telemetry.records import Media, Plan, Scalars

_WINDOW = 30.0
_MOST_COUNTERS = 3


class _Speed:
    """The rise of one clock per second, over the last half minute or its last two readings."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, Number]] = deque(maxlen=1000)

    def note(self, time: float, count: Number) -> None:
        marks = self._marks
        if marks and not (time >= marks[-1][0] and count >= marks[-1][1]):
            marks.clear()  # the count began anew, or the machine's clock was set back
        if not marks or count != marks[-1][1]:
            marks.append((time, count))
        while len(marks) > 2 and time - marks[1][0] > _WINDOW:
            marks.popleft()

    def per_second(self) -> float | None:
        if len(self._marks) < 2:
            return None
        (then, before), (now, count) = self._marks[0], self._marks[-1]
        speed = (count - before) / (now - then) if now > then else math.nan
        return speed if 0 < speed < math.inf else None


class Speedometer:
    def __init__(self) -> None:
        self.step = self.epoch = 0
        self.plan = Plan(0.0, None, None)
        self._stepped, self._gap = math.inf, 0.0
        self.restart()

    def restart(self) -> None:
        """Forgets the speeds, which say nothing across a break."""
        self._steps = _Speed()
        self._counters: dict[str, _Speed] = {}
        self._begun = False
        self._first_epoch = 0
        self._epoch_start: int | None = None
        self._epoch_length: float | None = None

    def expect(self, plan: Plan) -> None:
        steps, epochs = plan.steps or self.plan.steps, plan.epochs or self.plan.epochs
        self.plan = Plan(plan.time, *(n if n and n > 0 else None for n in (steps, epochs)))

    def note(self, row: Scalars | Media) -> None:
        """It needs the first row of each epoch and the latest row; the others add nothing."""
        if not self._begun:
            self._begun = True
            if row.step <= 1:
                self._first_epoch, self._epoch_start = min(row.epoch, 1), row.step
        elif row.epoch > self.epoch:
            if self._epoch_start is not None and row.step > self._epoch_start:
                self._epoch_length = (row.step - self._epoch_start) / (row.epoch - self.epoch)
            self._epoch_start = row.step
        if row.step != self.step:
            self._stepped, self._gap = row.time, row.time - self._stepped
        self.step, self.epoch = row.step, row.epoch
        self._steps.note(row.time, row.step)
        for name, count in row.counters.items():
            if name in self._counters or len(self._counters) < _MOST_COUNTERS:
                self._counters.setdefault(name, _Speed()).note(row.time, count)

    def speeds(self) -> dict[str, float]:
        """By unit: those of the counters or, without any, that of the steps."""
        for clocks in (self._counters, {"step": self._steps}):
            found = {
                f"{name.removesuffix('s')}s/s": speed
                for name, clock in clocks.items()
                if (speed := clock.per_second())
            }
            if found:
                return found
        return {}

    def share_done(self) -> float | None:
        plan, left = self.plan, self._steps_left()
        if plan.steps and left is not None:
            return max(0.0, 1 - left / plan.steps)
        if plan.epochs and self._epoch_length and left is not None:
            return max(0.0, 1 - left / (plan.epochs * self._epoch_length))
        return (
            min(max(0.0, (self.epoch - self._first_epoch) / plan.epochs), 1.0)
            if plan.epochs
            else None
        )

    def seconds_left(self) -> float | None:
        left, speed = self._steps_left(), self._steps.per_second()
        return None if left is None or speed is None else left / speed

    def seconds_stalled(self, now: float) -> float | None:
        """The time since the last step, once that is far beyond the pace."""
        speed, since = self._steps.per_second(), now - self._stepped
        usual = self._gap if speed else math.inf
        return since if since > max(_WINDOW, 10 * usual) else None

    def _steps_left(self) -> float | None:
        if self.plan.steps:
            return max(0, self.plan.steps - self.step - self._begun)
        if self.plan.epochs and self._epoch_length and self._epoch_start is not None:
            epochs = self.plan.epochs - (self.epoch - self._first_epoch)
            return max(0.0, epochs * self._epoch_length - (self.step + 1 - self._epoch_start))
        return None
