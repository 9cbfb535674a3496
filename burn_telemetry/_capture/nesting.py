"""Copying nested containers within limits, so that a part that is too large costs only itself."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import islice
from operator import getitem
from types import SimpleNamespace
from typing import Any, NamedTuple

MAX_DEPTH = 32
MAX_ENTRIES = 100_000
MAX_NAME = 1000
_LEAVES = frozenset((float, int, str, bool, type(None)))
TOO_MANY = f"a call takes at most {MAX_ENTRIES} entries"
#: How to read an item of these containers without a side effect. The Hydra layer adds its configs.
ITEM_READERS: dict[type, Callable[[Any, Any], Any]] = {}
#: Told the name, the value and the reason for each value that is left out.
Skip = Callable[[str, Any, str], None]


class Refused(NamedTuple):
    """Stands in a copy for a value that is left out. `placeholder` is its text in a config."""

    value: Any
    reason: str
    placeholder: str


def size_of(container: Collection[Any]) -> int:
    """A TensorDict's `len` and iteration are over its batch, so a mapping is asked for its keys."""
    return len(container.keys() if isinstance(container, Mapping) else container)


def fields_of(value: Any) -> Mapping[str, Any] | None:
    """Those of a namespace or of an instance of a dataclass. None for any other value."""
    if isinstance(value, argparse.Namespace | SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    return None


def reason_of(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory to copy it"
    try:
        return str(error) or type(error).__name__
    except Exception:  # an exception of the user's whose own __str__ fails
        return type(error).__name__


class BoundedCopy:
    """Copies into dicts and lists. A container that is shared is visited once for each depth.

    `opened` gives the mapping or collection that a value stands for, or None for a leaf.
    """

    def __init__(
        self, opened: Callable[[Any], Collection[Any] | None], key_text: Callable[[Any], str]
    ) -> None:
        self._opened, self._key_text = opened, key_text
        # Each value is kept, so that no other takes its id.
        self._seen: dict[tuple[int, int], tuple[Any, tuple[Any, int]]] = {}

    def of(self, value: Any) -> Any:
        return self._visit(value, ())[0]

    def _visit(self, value: Any, parents: tuple[int, ...]) -> tuple[Any, int]:
        """The copy, and its number of entries."""
        if type(value) in _LEAVES or type(value) is Refused:
            return value, 1
        try:
            container = self._opened(value)
            if container is None:
                return value, 1
            if id(value) in parents:
                return Refused(value, "it contains itself", "<contains itself>"), 1
            if len(parents) >= MAX_DEPTH:
                depth = f"nested deeper than {MAX_DEPTH} levels"
                return Refused(value, f"it is {depth}", f"<{depth}>"), 1
            if size_of(container) > MAX_ENTRIES:
                return _too_large(value), 1
            key = (id(value), len(parents))
            if key not in self._seen:
                self._seen[key] = (value, self._branch(value, container, (*parents, id(value))))
            return self._seen[key][1]
        except Exception as error:
            return _failed(value, error), 1

    def _branch(
        self, value: Any, container: Collection[Any], parents: tuple[int, ...]
    ) -> tuple[Any, int]:
        if type(container) is list and _LEAVES.issuperset(map(type, container)):
            return container.copy(), max(len(container), 1)
        if type(container) is dict and _LEAVES.issuperset(map(type, container.values())):
            keys = map(self._key_text, container)
            return dict(zip(keys, container.values(), strict=True)), max(len(container), 1)
        items = dict(islice(self._items(container), MAX_ENTRIES))
        parts = {key: self._visit(item, parents) for key, item in items.items()}
        total = sum(size for _, size in parts.values())
        if total > MAX_ENTRIES:
            # The largest parts go, and those of equal size go together.
            largest = 1
            for key in sorted(parts, key=lambda key: -parts[key][1]):
                size = parts[key][1]
                if total <= MAX_ENTRIES and size != largest:
                    break
                parts[key], largest, total = (_too_large(items[key]), 1), size, total - size + 1
        copies = {key: part for key, (part, _) in parts.items()}
        if copies and all(type(c) is Refused and c.reason == TOO_MANY for c in copies.values()):
            return _too_large(value), 1
        return copies if isinstance(container, Mapping) else list(copies.values()), max(total, 1)

    def _items(self, container: Collection[Any]) -> Iterator[tuple[Any, Any]]:
        if isinstance(container, Mapping):
            keys = container.keys()
            return ((self._key_text(key), _item(container, key)) for key in keys)
        if isinstance(container, Sequence) and not hasattr(container, "popleft"):
            return ((index, _item(container, index)) for index in range(len(container)))
        return enumerate(container)


def _item(container: Any, key: Any) -> Any:
    try:
        return ITEM_READERS.get(type(container), getitem)(container, key)
    except Exception as error:  # such as a config's missing value or broken interpolation
        return _failed(None, error)


def _failed(value: Any, error: Exception) -> Refused:
    return Refused(value, reason_of(error), f"<{type(error).__name__}>")


def _too_large(value: Any) -> Refused:
    return Refused(value, TOO_MANY, f"<more than {MAX_ENTRIES} entries>")
