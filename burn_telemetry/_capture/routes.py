"""Reading the numbers of a repeated call without looking at each value's type again."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from burn_telemetry._capture.entries import parts_of
from burn_telemetry._capture.nesting import MAX_ENTRIES, MAX_NAME, size_of
from burn_telemetry._capture.numbers import is_dtensor, is_torch_tensor

Unwrap = Callable[[Any], Any]

# The names of a row are declared in one frame, as JSON, where a character takes up to 12 bytes.
# This leaves room for the names of the counters.
_NAMES_OF_A_ROW = 4_000_000
_DEEPEST = 8
_EXACT: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((float, np.float16, np.float32, np.float64), float),
    **dict.fromkeys((int, bool, np.bool_, np.int32, np.int64, np.uint8), int),
}
_on_cpu = operator.attrgetter("is_cpu")
# It returns a float as it is and refuses an int, which packing as a float would round.
_only_float = float.conjugate


def row_width(names: Sequence[str]) -> int:
    """How many of these names one row can hold."""
    always = _NAMES_OF_A_ROW // MAX_NAME
    if len(names) > always and sum(map(len, names)) <= _NAMES_OF_A_ROW:
        return len(names)
    return always


def as_dict(data: Any) -> dict[Any, Any] | None:
    """Another kind of mapping as a dict; None if it needs a closer look."""
    try:
        if isinstance(data, Mapping) and size_of(data) <= MAX_ENTRIES:
            return dict(islice(data.items(), MAX_ENTRIES))
    except Exception:  # the careful path says what is wrong
        return None
    return None


def plain_numbers(data: Any) -> dict[str, Any] | None:
    """Dicts of ordinary numbers as one flat dict of ints and floats; None for anything else."""
    flat: dict[str, Any] = {}
    try:
        _add_numbers(data, "", flat, _DEEPEST)
    except Exception:  # the careful path says what is wrong, if anything is
        return None
    return flat


def _add_numbers(data: Any, prefix: str, flat: dict[str, Any], depth: int) -> None:
    if not depth or len(data) + len(flat) > MAX_ENTRIES:
        raise OverflowError
    for key, value in data.items():
        kind, name = type(value), prefix + key
        if kind is float or kind is int:
            flat[name] = value
        elif kind is dict and value:
            _add_numbers(value, name + "/", flat, depth - 1)
        elif kind is list and (parts := parts_of(name, value)):
            _add_numbers(parts, "", flat, depth - 1)
        elif kind is getattr(sys.modules.get("torch"), "Tensor", None) and value.is_cpu:
            flat[name] = _EXACT[type(number := value.item())](number)
        else:
            flat[name] = _EXACT[kind](value)


def route_for(
    shape: Any, data: Any, level: Any, counters: Any
) -> tuple[object, Unwrap | None] | None:
    """The key of calls like this one, whose row had `shape`, and what unwraps their tensors.

    None if such calls need more than packing.
    """
    try:
        values = (*data.values(), *(() if counters is None else counters.values()))
        names = (*data,) if counters is None else (*data, None, *counters)
    except Exception:  # they are no mappings, which has been said
        return None
    stored = shape.names if counters is None else (*shape.names, None, *shape.counters)
    if not all(isinstance(name, str | None) for name in names) or names != stored:
        return None
    if not _is_repeatable(values, shape.types):
        return None
    types = tuple(map(type, values))
    if counters is None and set(types) == {float}:
        types = ()
    return (level, *names, *types), _unwrapper(values, shape.types)


def _is_repeatable(values: Sequence[Any], types: str) -> bool:
    """Whether other values of the same Python types can be packed as `types` too."""
    return all(
        (is_torch_tensor(v) and not is_dtensor(v))
        or isinstance(v, float | np.floating if t == "d" else int | np.integer)
        for v, t in zip(values, types, strict=True)
    )


def _unwrapper(values: Sequence[Any], types: str) -> Unwrap | None:
    """What reads the tensors among such values. It leaves a device's alone, so packing fails."""
    tensors = list(map(is_torch_tensor, values))
    if not any(tensors):
        return None
    item = type(values[tensors.index(True)]).item
    if all(tensors) and set(types) == {"d"}:
        return lambda row: map(_only_float, map(item, row)) if all(map(_on_cpu, row)) else ()
    checks: list[Any] = [
        (_only_float if code == "d" else operator.index) if tensor else None
        for tensor, code in zip(tensors, types, strict=True)
    ]
    return lambda row: [
        value if check is None else check(item(value)) if value.is_cpu else None
        for value, check in zip(row, checks, strict=True)
    ]
