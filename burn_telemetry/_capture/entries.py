"""The names and values in a `log` call."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

from burn_telemetry._capture.plain import MAX_DEPTH

MAX_NAME = 1000
MAX_ENTRIES = 100_000

#: Told the name, the value and the reason for each value that is left out.
Skip = Callable[[str, Any, str], None]


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    if not 0 < len(name) <= MAX_NAME:
        raise ValueError(f"a name must have 1 to {MAX_NAME} characters, not {len(name)}")
    # A lone surrogate, as from a file name, cannot be written by any backend.
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def entries(data: Mapping[Any, Any], skip: Skip) -> dict[str, Any]:
    """`data` with nested mappings flattened."""
    flat: dict[str, Any] = {}
    visited = 0

    def walk(mapping: Mapping[Any, Any], prefix: str, parents: tuple[int, ...]) -> None:
        nonlocal visited
        for key, value in mapping.items():
            name = prefix + (key if type(key) is str else _key_text(key))
            visited += 1
            if visited > MAX_ENTRIES:
                if visited == MAX_ENTRIES + 1:
                    skip(name, value, f"a call takes at most {MAX_ENTRIES} entries")
                return
            if not 0 < len(name) <= MAX_NAME:
                skip(name[:60], value, f"a name must have 1 to {MAX_NAME} characters")
            elif type(value) is float or not isinstance(value, Mapping):
                flat[name if name.isascii() else check_name(name)] = value
            elif id(value) in parents:
                skip(name, value, "the mapping contains itself")
            elif len(parents) >= MAX_DEPTH:
                skip(name, value, f"it is nested deeper than {MAX_DEPTH} levels")
            else:
                walk(value, name + "/", (*parents, id(value)))

    walk(data, "", (id(data),))
    return flat


def _key_text(key: object) -> str:
    if isinstance(key, enum.Enum):
        return key.value if isinstance(key.value, str) else key.name
    return str(key)
