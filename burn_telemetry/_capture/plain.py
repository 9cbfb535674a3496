"""Configs and parameters as the plain data that JSON can hold."""

from __future__ import annotations

import argparse
import dataclasses
import enum
import sys
from collections.abc import Mapping, Sequence, Set
from typing import Any

MAX_DEPTH = 32
_LARGEST_ARRAY = 1000


def plain(value: Any, _parents: tuple[int, ...] = ()) -> Any:
    """A deep copy of `value` in JSON types. What has no such form becomes a short text."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or type(value) in (bool, int, float, str):
        return value
    if id(value) in _parents:
        return "<contains itself>"
    if len(_parents) >= MAX_DEPTH:
        return f"<nested deeper than {MAX_DEPTH} levels>"
    parents = (*_parents, id(value))
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(_item(value, key), parents) for key in value}
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        return [plain(item, parents) for item in value]
    try:
        if hasattr(value, "tolist") and hasattr(value, "shape"):
            if sys.modules["numpy"].prod(value.shape) <= _LARGEST_ARRAY:
                return plain(value.tolist(), parents)
            return f"<{type(value).__name__} of shape {tuple(value.shape)}>"
        return str(value)[:1000] if not isinstance(value, str) else str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def _item(mapping: Mapping[Any, Any], key: Any) -> Any:
    try:
        return mapping[key]
    except Exception as error:  # a config's missing value or broken interpolation
        return f"<{type(error).__name__}>"
