"""A config node as the arguments of a class: checking them before the job, and passing them."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import clean_option, is_allowed_url, option_types
from burn_telemetry._model.settings import Telemetry

_FOR_HYDRA = ("_target_", "_convert_", "_recursive_")


def make(
    where: str, cls: type, node: DictConfig, keys: Iterable[str], defaults: Mapping[str, Any]
) -> Any:
    """An instance with the node's values for `keys`, and `defaults` for those that it lacks."""
    fallback = DictConfig(dict(defaults), parent=node._get_parent())
    options = {}
    for key, holder in (dict.fromkeys(defaults, fallback) | dict.fromkeys(keys, node)).items():
        try:
            options[key] = _argument(holder[key])
        except (OmegaConfBaseException, InstantiationException) as error:
            raise ConfigError(f"{where}.{key}: {str(error).splitlines()[0]}") from None
    return _construct(where, cls, options)


def check(where: str, cls: type, node: DictConfig, keys: list[str]) -> None:
    raw: Any = OmegaConf.to_container(node)
    # Interpolations and missing values may get their values only inside the job.
    known = {key: raw[key] for key in keys if not _is_deferred(raw[key])}
    hints = option_types(cls)
    for key, value in known.items():
        if not is_allowed_url(cls, key, value):
            clean_option(f"{where}.{key}", value, hints.get(key, Any))
    # Only our own classes are known to do nothing when they are made.
    is_ours = cls.__module__.startswith("burn_telemetry.")
    if issubclass(cls, Telemetry) or (is_ours and len(known) == len(keys)):
        _construct(where, cls, known)


def keys_for(
    where: str, target: Callable[..., Any], node: Iterable[Any], defaults: Iterable[str] = ()
) -> list[str]:
    """The node's options, once `target` is known to take them all and to need no other."""
    keys = [str(key) for key in node if key not in _FOR_HYDRA]
    parameters = inspect.signature(target).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return keys
    named = {p.name: p for p in parameters if p.kind is not p.VAR_POSITIONAL}
    for key in keys:
        if key not in named:
            raise unknown_option(where, key, named)
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*keys, *defaults):
            raise ConfigError(f"{where} needs a value for {name!r}")
    return keys


def unknown_option(where: str, key: str, options: Iterable[str]) -> ConfigError:
    hint = f" Did you mean {near!r}?" if (near := nearest(key, options, 0.6)) else ""
    return ConfigError(
        f"{where} has no option {key!r}.{hint} Its options are {', '.join(options)}."
    )


def nearest(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, cutoff)), None)


def _argument(value: Any) -> Any:
    if isinstance(value, DictConfig):
        if "_target_" in value:
            return instantiate(value)
        return {key: _argument(value[key]) for key in value}
    return list(map(_argument, value)) if isinstance(value, ListConfig) else value


def _construct(where: str, cls: type, options: dict[str, Any]) -> Any:
    try:
        return cls(**options)
    except (TypeError, ValueError) as error:
        message = str(error)
        if message.startswith(f"{cls.__name__}."):
            raise ConfigError(where + message.removeprefix(cls.__name__)) from None
        raise ConfigError(f"{where}: {message}") from error


def _is_deferred(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or any(map(_is_deferred, value.values()))
    if isinstance(value, list):
        return any(map(_is_deferred, value))
    return isinstance(value, str) and ("${" in value or value == "???")
