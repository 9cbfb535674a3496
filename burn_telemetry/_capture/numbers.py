"""Recognising a number of any ordinary kind."""

from __future__ import annotations

import decimal
import math
import numbers
import sys
from typing import Any

import numpy as np

from burn_telemetry._model.values import Number

_SMALLEST, _LARGEST = -(1 << 63), (1 << 64) - 1


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_number(value: Any) -> Number | None:
    """A host value as an `int` that fits 64 bits or a `float`; None if it is not one number."""
    if type(value) is float:
        return value
    if not isinstance(value, int | float):
        shape = getattr(value, "shape", None)
        if isinstance(shape, tuple) and hasattr(value, "item") and all(n == 1 for n in shape):
            if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
                return None
            # What is masked, such as the mean of no valid values, reads as 0 through `item`.
            masked = isinstance(value, np.ndarray) and getattr(value, "mask", False)
            value = math.nan if masked else value.item()
    if isinstance(value, numbers.Integral):
        whole = int(value)
        if _SMALLEST <= whole <= _LARGEST:
            return whole
    if isinstance(value, numbers.Real | decimal.Decimal):
        try:
            return float(value)
        except OverflowError:
            return -math.inf if value < 0 else math.inf
    return None


def whole_number(label: str, value: Any, bits: int = 64) -> int:
    """A step, epoch or count, or an error that says what is wrong with it."""
    number = as_number(value)
    if number is None or isinstance(value, bool):
        raise TypeError(f"{label} must be a whole number, not {type(value).__name__}")
    if (isinstance(number, float) and not number.is_integer()) or abs(number) >= 1 << (bits - 1):
        raise ValueError(f"{label} must be a whole number below 2**{bits - 1}, not {value}")
    return int(number)
