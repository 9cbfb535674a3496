"""Hydra's typed nodes, derived from the dataclasses that declare the options.

A node has typed values but no class, so a pickled config refers to nothing in this package.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import os
import pickle
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from omegaconf import MISSING, AnyNode, BooleanNode, DictConfig, FloatNode, IntegerNode, StringNode

from burn_telemetry._hydra import catalog
from burn_telemetry._model.metrics import check_metrics
from burn_telemetry._model.options import option, option_types
from burn_telemetry._model.records import Level
from burn_telemetry._model.settings import Telemetry

DEFAULT_NAME = "${run_name:}"
_NODES: dict[type, Any] = {bool: BooleanNode, int: IntegerNode, float: FloatNode, str: StringNode}


@dataclasses.dataclass(kw_only=True)
class HydraTelemetry(Telemetry):
    """The `telemetry` node: the options of a run, and those that only make sense under Hydra."""

    name_template: str | None = option(
        None,
        "A pattern for `${run_name:}`, such as `{model}-{auto}`. Its fields are `auto` (the "
        "default name), `app`, `job` (the number in the sweep) and any config key or group.",
    )
    leaderboard: bool = option(True, "Print the leaderboard when a multirun ends.")
    skip_finished: bool = option(
        False, "In a multirun into a folder that holds a sweep, run only the unfinished jobs."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_metrics(self.metrics)


def telemetry_node() -> DictConfig:
    """It is not closed, as the app may have keys of its own there."""
    node: DictConfig = pickle.loads(_pickled_telemetry())
    return node


def destination_node(option: str) -> DictConfig:
    cls: type = catalog.class_of(option)
    node: DictConfig = pickle.loads(_pickled_destination(cls, catalog.target_of(option)))
    return node


# Each job of a sweep needs new nodes twice, and unpickling one is ten times as quick as making it.
@functools.cache
def _pickled_telemetry() -> bytes:
    return pickle.dumps(DictConfig(_content(HydraTelemetry) | {"name": StringNode(DEFAULT_NAME)}))


@functools.cache
def _pickled_destination(cls: type, target: str) -> bytes:
    content = {"_target_": StringNode(target, is_optional=False), **_content(cls)}
    return pickle.dumps(DictConfig(content, flags={"struct": True}))


def is_our_telemetry(node: Any) -> bool:
    """Whether `node` came from `telemetry_node`, perhaps by way of a saved config."""
    return isinstance(node, DictConfig) and {"name_template", "close_timeout"} <= node.keys()


def defaults_of(cls: type) -> dict[str, Any]:
    """The options of `cls` that a config can hold, with their defaults as it spells them."""
    defaults = {}
    for field in dataclasses.fields(cls):
        if field.init:
            try:
                defaults[field.name] = _config_value(_default_of(field))
            except TypeError:
                continue  # the class's own default applies
    return defaults


def _content(cls: type) -> dict[str, Any]:
    hints = option_types(cls)
    return {name: _typed(default, hints[name]) for name, default in defaults_of(cls).items()}


def _typed(default: Any, hint: Any) -> Any:
    if isinstance(default, dict):  # not closed, so that `headers.x-team=a` needs no `+`
        return DictConfig(default, flags={"struct": False})
    if isinstance(default, list):
        return default
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    kinds = args if origin in (typing.Union, types.UnionType) else (hint,)
    enforced = {_enforced(kind) for kind in kinds if kind is not type(None)}
    node = _NODES.get(enforced.pop()) if len(enforced) == 1 else None
    optional = default is None or type(None) in kinds
    return node(default, is_optional=optional) if node else AnyNode(default)


def _enforced(hint: Any) -> Any:
    """The type that OmegaConf checks. The class itself checks choices, with a better message."""
    if typing.get_origin(hint) is Literal:
        return str if all(isinstance(choice, str) for choice in typing.get_args(hint)) else Any
    return hint if isinstance(hint, type) else Any


def _default_of(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return MISSING if field.default is dataclasses.MISSING else field.default


def _config_value(value: Any) -> Any:
    if isinstance(value, Level):
        return value.name.lower()
    if value is None or (isinstance(value, tuple(_NODES)) and not isinstance(value, enum.Enum)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _config_value(item) for key, item in value.items()}
    if isinstance(value, Sequence):
        return [_config_value(item) for item in value]
    raise TypeError(type(value).__name__)
