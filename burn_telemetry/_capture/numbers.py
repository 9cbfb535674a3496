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


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` without the import: if the program has not made it, there is no such value."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def is_torch_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_dtensor(value: object) -> bool:
    return any(
        is_instance(value, f"torch.distributed.{module}", "DTensor")
        for module in ("tensor", "_tensor")  # the second is its name before torch 2.5
    )


def local_tensor(value: Any) -> Any:
    """A DTensor's own tensor, if this rank holds its whole value. Any other value as it is."""
    if not is_dtensor(value):
        return value
    mesh = value.device_mesh
    if any(not p.is_replicate() and mesh.size(dim) > 1 for dim, p in enumerate(value.placements)):
        # Gathering it here would hang whenever only some ranks log.
        raise ValueError(
            "this rank holds only a part of it: call .full_tensor() on every rank, and log that"
        )
    return value.detach().to_local()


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
            value = math.nan if masked else local_tensor(value).item()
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


def whole_number(label: str, value: Any) -> int:
    """A step, epoch or count, or an error that says what is wrong with it."""
    number = as_number(value)
    if number is None or isinstance(value, bool):
        raise TypeError(f"{label} must be a whole number, not {type(value).__name__}")
    if (isinstance(number, float) and not number.is_integer()) or abs(number) >= 1 << 63:
        raise ValueError(f"{label} must be a whole number below 2**63, not {value}")
    return int(number)
