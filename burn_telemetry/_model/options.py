"""Declaring a dataclass's options once, and checking what users give for them."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.records import Level

T = TypeVar("T")
#: A comma within a glob's brackets, or within an interpolation, separates nothing.
_LIST_ITEM = re.compile(r"(?:\[[^][]*\]|\$\{[^{}]*\}|[^,;\n])+")
# One slash is enough, as `Path` makes one of two. One letter is a drive on Windows.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


def option(default: T, doc: str, *, or_url: bool = False) -> T:
    """A dataclass field whose `doc` goes to the reference page. `or_url` is for a path."""
    if isinstance(default, dict):
        make: Any = default.copy
        return typing.cast("T", dataclasses.field(default_factory=make, metadata={"doc": doc}))
    return dataclasses.field(default=default, metadata={"doc": doc, "or_url": or_url})


def option_types(cls: type) -> dict[str, Any]:
    """The type of each option; `Any` where an annotation cannot be evaluated."""
    return _option_types(cls)


def option_values(owner: object) -> dict[str, Any]:
    return {name: getattr(owner, name, None) for name in option_types(type(owner))}


@functools.cache
def _option_types(cls: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        try:
            hints.update(typing.get_type_hints(base))
        except (NameError, TypeError):
            continue
    return {f.name: hints.get(f.name, Any) for f in dataclasses.fields(cls) if f.init}


def check_options(owner: object) -> None:
    """Replaces each option of a dataclass by its clean form, or raises `ConfigError`."""
    for name, hint in option_types(type(owner)).items():
        label, value = f"{type(owner).__name__}.{name}", getattr(owner, name)
        if not is_allowed_url(type(owner), name, value):
            object.__setattr__(owner, name, clean_option(label, value, hint))


def is_allowed_url(cls: type, name: str, value: Any) -> bool:
    """Whether `value` is a URL, and that option takes one in place of a path."""
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    return bool(field and field.metadata.get("or_url") and _URL.match(str(value)))


def clean_option(label: str, value: Any, hint: Any) -> Any:
    """`value` as type `hint`. Choices match in any case, and paths are made absolute."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        if value is None and type(None) in args:
            return None
        kinds = [arg for arg in args if arg is not type(None)]
        if Level in kinds:
            return _level(label, value)
        if Path in kinds and isinstance(value, str | os.PathLike):
            return _path(label, value)
        if Path in kinds:
            raise ConfigError(f"{label} must be a path, not {type(value).__name__}")
        return clean_option(label, value, kinds[0]) if len(kinds) == 1 else value
    if origin is Literal:
        for choice in args:
            if str(value).strip().lower() == str(choice).lower():
                return choice
        raise ConfigError(f"{label} cannot be {value!r}: use one of {', '.join(map(str, args))}")
    if origin is Sequence and args == (str,):
        items = as_list(value) if isinstance(value, str) else value or ()
        _expect(label, items, Sequence, "a list of strings")
        return tuple(clean_option(label, item, str) for item in items)
    if origin is Mapping:
        _expect(label, value, Mapping, "a mapping")
        return {str(k): clean_option(f"{label}.{k}", v, args[1]) for k, v in value.items()}
    return _plain(label, value, hint)


def as_list(value: Any) -> list[str]:
    """A list of strings, which may be typed as `a, b`. The items of a real list stay whole."""
    if isinstance(value, str) and "://" not in value:  # a URL may have commas of its own
        return [item.strip() for item in _LIST_ITEM.findall(value) if item.strip()]
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item]


def _plain(label: str, value: Any, hint: Any) -> Any:
    if hint is bool:
        _expect(label, value, bool, "true or false")
    elif hint is int:
        _expect(label, value, int, "a whole number")
    elif hint is float:
        _expect(label, value, (int, float), "a number")
        return float(value)
    elif hint is str:
        _expect(label, value, (str, int, float), "a string")
        return str(value)
    return value


def _path(label: str, value: str | os.PathLike[str]) -> Path:
    if url := _URL.match(os.fspath(value)):
        raise ConfigError(
            f"{label} must be a path on this machine, not a URL ({url[1]}://...): write to a local "
            "or mounted folder, and copy it from there"
        )
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        user = Path(value).parts[0]
        raise ConfigError(f"{label}: {user} is nobody's home folder; yours is ~/") from None


def _level(label: str, value: Any) -> Level:
    try:
        return Level(value)
    except ValueError as error:
        raise ConfigError(f"{label}: {error}") from None


def _expect(label: str, value: Any, kind: Any, wanted: str) -> None:
    # The value itself stays out of the message: it may be a secret.
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise ConfigError(f"{label} must be {wanted}, not {type(value).__name__}")


def require_positive(owner: object, *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        if value is not None and not value > 0:
            raise ConfigError(f"{type(owner).__name__}.{name} must be above 0, not {value}")
