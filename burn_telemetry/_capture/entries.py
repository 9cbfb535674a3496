"""The names and values in a `log` call."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

from burn_telemetry._capture.nesting import MAX_ENTRIES, TOO_MANY, BoundedCopy, Refused

MAX_NAME = 1000

#: Told the name, the value and the reason for each value that is left out.
Skip = Callable[[str, Any, str], None]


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


def entries(data: Mapping[Any, Any], skip: Skip) -> dict[str, Any]:
    """`data` with nested mappings flattened."""
    if len(data) > MAX_ENTRIES:
        skip(
            _key_text(next(islice(data, MAX_ENTRIES, None)))[:60] + " and the rest", data, TOO_MANY
        )
        data = dict(islice(data.items(), MAX_ENTRIES))
    copy = BoundedCopy(lambda value: value if isinstance(value, Mapping) else None, _key_text)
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
        else:
            flat[name if name.isascii() else check_name(name)] = value


def _key_text(key: object) -> str:
    if type(key) is str:
        return key
    try:
        if isinstance(key, enum.Enum):
            key = key.value if isinstance(key.value, str) else key.name
        return str.__str__(str(key))
    except Exception:  # a key whose own __str__ fails
        return f"<{type(key).__name__}>"
