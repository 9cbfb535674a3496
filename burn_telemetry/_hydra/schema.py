"""Hydra's typed nodes, derived from the dataclasses that declare the options."""

from __future__ import annotations

import copy
import copyreg
import dataclasses
import enum
import functools
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from omegaconf import MISSING, DictConfig, OmegaConf

from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra import catalog
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option, option_types
from burn_telemetry._model.records import Level
from burn_telemetry._model.settings import Telemetry

DEFAULT_NAME = "${run_name:}"
_PREFIX = "logger_"
_SIMPLE = (bool, int, float, str)


@dataclasses.dataclass(kw_only=True)
class HydraTelemetry(Telemetry):
    """The `telemetry` node: the options of a run, and those that only make sense under Hydra."""

    name_template: str | None = option(
        None,
        "A pattern for `${run_name:}`, such as `{model}-{auto}`. Its fields are `auto` (the "
        "default name), `app`, `job` (the number in the sweep) and any config key or group.",
    )
    leaderboard: bool = option(True, "Print the leaderboard when a multirun ends.")


class _Schema(type):
    """Pickles as `dict`, so that a checkpoint that holds the config loads without this package."""


class _Typed(metaclass=_Schema):
    pass


copyreg.pickle(_Schema, lambda _: (type, ({},)))  # type: ignore[arg-type, return-value]


def typed_node(name: str) -> DictConfig:
    """A new node for `telemetry` or `logger_<destination>`."""
    return copy.deepcopy(_node(name))


def destination_node(option: str) -> DictConfig:
    return typed_node(_PREFIX + option)


def has_our_schema(node: DictConfig) -> bool:
    return isinstance(OmegaConf.get_type(node), _Schema)


def __getattr__(name: str) -> type:
    # The launchers' cloudpickle would send a class whole if it could not find it by name.
    if name == "telemetry" or name.startswith(_PREFIX):
        return _schema(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@functools.cache
def _node(name: str) -> DictConfig:
    node: DictConfig = OmegaConf.structured(_schema(name))
    for key, value in node.items_ex(resolve=False):
        if isinstance(value, DictConfig):  # so that `headers.x-team=a` needs no `+`
            OmegaConf.set_struct(node[key], False)
    return node


@functools.cache
def _schema(name: str) -> type:
    if name == "telemetry":
        return _derive(name, HydraTelemetry, {}, {"name": DEFAULT_NAME})
    option = name.removeprefix(_PREFIX)
    target = catalog.target_of(option)
    cls = target and catalog.locate(target)
    if not (isinstance(cls, type) and issubclass(cls, Destination)):
        raise ConfigError(
            f"logger={option} needs a package whose entry point in {catalog.ENTRY_POINTS!r} "
            f"names a subclass of bt.Destination; found {target or 'none'}"
        )
    return _derive(name, cls, {"_target_": target}, {})


def _derive(name: str, cls: type, first: dict[str, Any], defaults: dict[str, Any]) -> type:
    hints = option_types(cls)
    fields: list[Any] = [(key, str, value) for key, value in first.items()]
    for field in dataclasses.fields(cls):
        if field.init:
            try:
                default = _config_value(defaults.get(field.name, _default_of(field)))
            except TypeError:
                continue  # a config cannot hold it, so the class's own default applies
            kind = Any if default is None and hints[field.name] in _SIMPLE else hints[field.name]
            make = functools.partial(copy.deepcopy, default)
            fields.append((field.name, _config_type(kind), dataclasses.field(default_factory=make)))
    schema = dataclasses.make_dataclass(name, fields, bases=(_Typed,), kw_only=True)
    schema.__module__ = __name__
    return schema


def _default_of(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return MISSING if field.default is dataclasses.MISSING else field.default


def _config_value(value: Any) -> Any:
    if isinstance(value, Level):
        return value.name.lower()
    if value is None or (isinstance(value, _SIMPLE) and not isinstance(value, enum.Enum)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _config_value(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [_config_value(item) for item in value]
    raise TypeError(type(value).__name__)


def _config_type(hint: Any) -> Any:
    """What OmegaConf should enforce. Choices and lists are left to the class's kinder checks."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        kinds = {_config_type(arg) for arg in args if arg is not type(None)}
        kind = kinds.pop() if len(kinds) == 1 else Any
        return kind | None if kind is not Any and type(None) in args else kind
    if origin is Literal:
        return str if all(isinstance(choice, str) for choice in args) else Any
    return hint if hint in _SIMPLE else Any
