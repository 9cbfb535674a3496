"""The names and values in a `log` call."""

from __future__ import annotations

import enum
import numbers
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from burn_telemetry._capture.kinds import is_taken_whole
from burn_telemetry._capture.nesting import (
    MAX_ENTRIES,
    MAX_NAME,
    TOO_MANY,
    BoundedCopy,
    Refused,
    Skip,
    fields_of,
    size_of,
)
from burn_telemetry._capture.numbers import is_instance
from burn_telemetry._model.values import Audio, Video

_MOST_PARTS = 10_000
_LEARNING_RATE = re.compile(r"(?<![a-z])(lrs?|learning[ _-]?rates?)(?![a-z])", re.IGNORECASE)


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    if not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"a name must have 1 to {MAX_NAME} characters, not {len(name)}")
    # A lone surrogate, as from a file name, cannot be written by any backend.
    return str.__str__(name) if name.isascii() else name.encode(errors="backslashreplace").decode()


def are_plain_names(names: Iterable[object]) -> bool:
    """Whether all of them would be stored as they are."""
    return all(type(name) is str and name.isascii() and 0 < len(name) <= MAX_NAME for name in names)


def by_name(value: Any) -> Mapping[Any, Any] | None:
    """The parts of a mapping, a named tuple, a dataclass or a namespace. None for one value."""
    if isinstance(value, Mapping):
        return value
    if is_taken_whole(value):
        return None
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return fields_of(value)


def entries(data: Mapping[Any, Any], skip: Skip) -> dict[str, Any]:
    """`data` with nested mappings flattened."""
    if size_of(data) > MAX_ENTRIES:
        first_left_out = next(islice(data.keys(), MAX_ENTRIES, None))
        skip(f"{_key_text(first_left_out)[:60]} and the rest", data, TOO_MANY)
        data = dict(islice(data.items(), MAX_ENTRIES))
    copy = BoundedCopy(by_name, _key_text)
    tree, flat = copy.of(data), dict[str, Any]()
    if isinstance(tree, Refused):
        skip("the data", data, tree.reason)
    else:
        _flatten(tree, "", flat, skip)
    return flat


# Not a closure: one that calls itself is a cycle, and would keep the user's tensors alive.
def _flatten(tree: dict[str, Any], prefix: str, flat: dict[str, Any], skip: Skip) -> None:
    for key, value in tree.items():
        name = prefix + key
        if not 0 < len(name) <= MAX_NAME:
            skip(name[:60], value, f"a name must have 1 to {MAX_NAME} characters")
        elif type(value) is Refused:
            skip(name, value.value, value.reason)
        elif type(value) is dict:
            _flatten(value, name + "/", flat, skip)
        elif parts := _parts_of_any(name, value):
            _flatten(parts, "", flat, skip)
        else:
            flat[name if name.isascii() else check_name(name)] = value


def parts_of(name: str, items: Sequence[Any]) -> dict[str, Any]:
    """The items by name, if a list is several values and not one. Otherwise it is empty.

    Such are a scheduler's `get_last_lr()`, a list of one number, and a list of videos or audio.
    """
    if len(items) > _MOST_PARTS:
        return {}
    are_curves = len(items) == 1 or _LEARNING_RATE.search(name)
    if not ((are_curves and all(map(_is_one_number, items))) or all(map(_plays, items))):
        return {}
    if len(items) == 1:
        return {name: items[0]}
    return {f"{name}/{index}": item for index, item in enumerate(items)}


def _parts_of_any(name: str, value: Any) -> dict[str, Any]:
    """As `parts_of`, for a list, a tuple, or a NumPy array of learning rates."""
    if type(value) in (list, tuple):
        return parts_of(name, value)
    if type(value) is not getattr(sys.modules.get("numpy"), "ndarray", None):
        return {}
    is_row = value.ndim == 1 and 0 < len(value) <= _MOST_PARTS and value.dtype.kind == "f"
    return parts_of(name, value.tolist()) if is_row and _LEARNING_RATE.search(name) else {}


def _is_one_number(value: object) -> bool:
    """Whether `value` is a number or an array without axes. No device is asked."""
    return isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()


def _plays(value: object) -> bool:
    kinds = ("Video", "Audio")
    return isinstance(value, Video | Audio) or any(is_instance(value, "wandb", k) for k in kinds)


def _key_text(key: object) -> str:
    if type(key) is str:
        return key
    try:
        if isinstance(key, enum.Enum):
            key = key.value if isinstance(key.value, str) else key.name
        return str.__str__(str(key))
    except Exception:  # a key whose own __str__ fails
        return f"<{type(key).__name__}>"
