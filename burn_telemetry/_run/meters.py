"""Meters: values gathered between reports, and over an epoch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from burn_telemetry._model.values import Number


@dataclass
class Window:
    """What a meter has gathered. `weight` is the samples of a mean, or the seconds of a rate."""

    reduce: str
    value: Number = 0
    weight: float = 0.0
    updates: int = 0

    def add(self, value: Number, weight: float) -> None:
        if self.reduce == "mean":
            self.value += value * weight
        elif self.reduce in ("sum", "rate"):
            self.value += value
        elif self.reduce == "last" or not self.updates or math.isnan(value):
            self.value = value
        elif not math.isnan(self.value):
            self.value = (min if self.reduce == "min" else max)(self.value, value)
        self.weight += weight
        self.updates += 1

    def result(self) -> Number:
        if self.reduce in ("mean", "rate"):
            return self.value / self.weight if self.weight else math.nan
        return self.value


def combine(windows: Iterable[Window]) -> Number:
    """One result from the windows of all ranks. Their rates add up."""
    first, *others = windows
    if not others or first.reduce == "last":
        return first.result()
    total = Window("sum" if first.reduce == "rate" else first.reduce)
    for window in (first, *others):
        total.add(window.result(), window.weight)
    return total.result()


class Meter:
    """Times are from a monotonic clock. A rate's clock starts `now`, or after the warm-up."""

    def __init__(self, reduce: str, warmup: int, now: float) -> None:
        self.reduce = reduce
        self.was_fed = self.reported = False
        self._warmup = warmup
        self._since = now
        self._recent = Window(reduce)
        self._epoch = Window(reduce)

    def update(self, value: Number, n: float, now: float) -> None:
        weight = now - self._since if self.reduce == "rate" else n
        self._since = now
        if self._warmup:
            self._warmup -= 1
        elif n or self.reduce != "mean":
            self._recent.add(value, weight)
            self._epoch.add(value, weight)

    def take_recent(self) -> Window | None:
        window, self._recent = self._recent, Window(self.reduce)
        self.reported |= bool(window.updates)
        return window if window.updates else None

    def take_epoch(self, now: float) -> Window | None:
        window, self._epoch = self._epoch, Window(self.reduce)
        self._recent, self._since = Window(self.reduce), now
        return window if window.updates else None
