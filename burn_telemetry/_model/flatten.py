"""Nested mappings as flat names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def flatten(nested: Mapping[str, Any], separator: str = "/") -> dict[str, Any]:
    """Flattens stored data, such as a run's config. An empty mapping stays as a value."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping) and value:
            for name, leaf in flatten(value, separator).items():
                flat[f"{key}{separator}{name}"] = leaf
        else:
            flat[str(key)] = value
    return flat
