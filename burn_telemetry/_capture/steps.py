"""Steps and epochs as users give them, which need not be whole numbers."""

from __future__ import annotations

import contextlib
import math
import numbers
from typing import Any

from burn_telemetry._capture.arrays import is_array
from burn_telemetry._capture.devices import is_capturing
from burn_telemetry._capture.entries import Skip
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import as_number, is_torch_tensor
from burn_telemetry._model.notices import Once
from burn_telemetry._model.values import Number

#: What a journal's rows have room for.
LARGEST = {"step": (1 << 63) - 1, "epoch": (1 << 31) - 1}


class StepReader:
    """A step or epoch is stored rounded down, and in the counter `exact_step` or `exact_epoch`."""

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
