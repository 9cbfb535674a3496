"""Configs and parameters as the plain data that JSON can hold."""

from __future__ import annotations

import enum
import math
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

from burn_telemetry._capture.nesting import (
    MAX_ENTRIES,
    MAX_NAME,
    TOO_MANY,
    BoundedCopy,
    Refused,
    Skip,
    fields_of,
)

MAX_CHARACTERS = 4_000_000
_LARGEST_ARRAY = 1000
# Python refuses to write an integer of more than 4,300 digits.
_LARGEST_INTEGER = 10**1000


def plain(value: Any, skip: Skip | None = None) -> Any:
    """A deep copy of `value` in JSON types. What has no such form becomes a short text.

    `skip` is told of each part that is too large.
    """
    return _in_json_types(BoundedCopy(_opened, _key_text).of(value), "", skip)


def _opened(value: Any) -> Collection[Any] | None:
    if isinstance(value, enum.Enum | str | bytes):
        return None
    if (fields := fields_of(value)) is not None:
        return fields
    if isinstance(value, set | frozenset) and len(value) <= MAX_ENTRIES:
        return sorted(value, key=_key_text)  # a set of texts has another order in each process
    return value if isinstance(value, Mapping | Sequence | Set) else None


def _key_text(key: object) -> str:
    return _described(key)[:MAX_NAME]


def _in_json_types(value: Any, path: str, skip: Skip | None) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _in_json_types(item, f"{path}/{key}", skip) for key, item in value.items()}
    if kind is list:
        return [_in_json_types(item, path, skip) for item in value]
    if kind is Refused:
        if skip and value.reason == TOO_MANY:
            skip(path[1:] or "the parameters", value.value, value.reason)
        return value.placeholder
    if kind is str and len(value) > MAX_CHARACTERS:
        if skip:
            skip(path[1:], value, f"a text takes at most {MAX_CHARACTERS:,} characters")
        return f"<text of {len(value)} characters>"
    if kind is int and abs(value) > _LARGEST_INTEGER:
        return f"<integer of {value.bit_length()} bits>"
    if value is None or kind in (bool, int, float, str):
        return value
    try:
        return _leaf(value)
    except Exception:
        return f"<{kind.__name__}>"


def _leaf(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str):
        return plain(str.__str__(value))
    if not (hasattr(value, "tolist") and hasattr(value, "shape")):
        return _described(value)[:1000]
    if math.prod(max(length, 1) for length in value.shape) > _LARGEST_ARRAY:
        return f"<{type(value).__name__} of shape {tuple(value.shape)}>"
    from burn_telemetry._capture.numbers import local_tensor  # composing must not load NumPy

    listed = local_tensor(value).tolist()
    if type(listed) is type(value):  # NumPy's long double
        return float(listed)
    # An array of objects may hold itself, or the containers around it.
    return _described(value)[:1000] if _holds(listed, type(value)) else plain(listed)


def _holds(listed: Any, kind: type) -> bool:
    return isinstance(listed, list) and any(isinstance(item, kind) for item in listed)


def _described(value: object) -> str:
    try:
        return str.__str__(str(value))
    except Exception:  # an object whose own __str__ fails
        return f"<{type(value).__name__}>"
