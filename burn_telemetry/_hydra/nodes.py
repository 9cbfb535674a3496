"""From the `logger` and `telemetry` nodes to destinations and settings."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra.catalog import locate
from burn_telemetry._hydra.schema import HydraTelemetry, is_our_telemetry
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import warn
from burn_telemetry._model.options import clean_option, option_types
from burn_telemetry._model.requirements import require_modules

_FOR_HYDRA = ("_target_", "_convert_", "_recursive_")


def destinations_of(config: DictConfig) -> dict[str, Destination]:
    """The destinations under `logger`. Other nodes there, such as Lightning's, are left alone."""
    if isinstance(logger := _get(config, "logger"), str) and logger.split("+")[0] in BUILT_IN:
        warn(
            f"`logger: {logger}` is a plain value, which opens no destination. To choose one, put "
            f"`- logger: {logger}` in the config's defaults list."
        )
    return {key: _make(f"logger.{key}", cls, node) for key, cls, node in _destinations(config)}


def telemetry_of(config: DictConfig) -> HydraTelemetry:
    node = _get(config, "telemetry")
    if not isinstance(node, DictConfig):
        return HydraTelemetry()
    settings: HydraTelemetry = _make("telemetry", HydraTelemetry, node)
    return settings


def check(config: DictConfig) -> None:
    """Raises `ConfigError` for what would stop `bt.start`, as far as is known before the job."""
    for key, cls, node in _destinations(config):
        _check(f"logger.{key}", cls, node)
        require_modules(f"logger.{key}", cls.requires)
    if has_our_telemetry(config):
        _check("telemetry", HydraTelemetry, config.telemetry)


def has_our_telemetry(config: DictConfig) -> bool:
    return is_our_telemetry(_get(config, "telemetry"))


def warn_of_unchosen(config: DictConfig, overrides: Sequence[str]) -> None:
    """Points out overrides that Hydra accepts, and that open nothing."""
    for key, _, choice in (line.lstrip("+").partition("=") for line in overrides):
        if key == "logger" and choice.split("+")[0] in BUILT_IN and _get(config, key) is None:
            warn(
                f"logger={choice} opens nothing, as the app's own config then sets `logger` to "
                "null: remove that value, or put `_self_` first in the defaults list."
            )
    # Hydra suggests `+logger.otel.endpoint=...` when `otel` is not chosen.
    keys = (line.lstrip("+").partition("=")[0].split(".") for line in overrides)
    for name in dict.fromkeys(key[1] for key in keys if len(key) > 2 and key[0] == "logger"):
        if name in BUILT_IN and OmegaConf.select(config, f"logger.{name}._target_") is None:
            warn(f"logger.{name} is given options but is not chosen: add {name} to logger=...")


def _destinations(config: DictConfig) -> Iterator[tuple[str, type[Destination], DictConfig]]:
    logger = _get(config, "logger")
    nodes: dict[Any, Any] = {}
    if isinstance(logger, DictConfig):
        nodes = {key: _get(logger, key) for key in logger}
    elif isinstance(logger, ListConfig):
        nodes = {index: _get(logger, index) for index in range(len(logger))}
    found = {}
    for key, node in {None: logger, **nodes}.items():
        target = _get(node, "_target_") if isinstance(node, DictConfig) else None
        try:
            cls = locate(target) if isinstance(target, str) else target
        except ConfigError as error:
            raise ConfigError(f"{node._get_full_key('')}: {error}") from error
        if isinstance(cls, type) and issubclass(cls, Destination):
            name = key if isinstance(key, str) else f"{cls.__name__.lower()}{key or ''}"
            found[name] = cls
            yield name, cls, node
            if key is None:
                return
    if "_target_" not in nodes:
        _refuse_strays(nodes, found)


def _refuse_strays(nodes: dict[Any, Any], found: dict[str, type[Destination]]) -> None:
    """A key beside the destinations may be the app's own, unless it was clearly meant for one."""
    for key, node in nodes.items():
        if key in found or not isinstance(key, str) or node is None:
            continue
        if isinstance(node, DictConfig) and ("_target_" in node or key in BUILT_IN):
            continue
        if key in ("logger", "telemetry") and isinstance(node, DictConfig) and found:
            raise ConfigError(
                f"logger.{key} is one level too deep: a file in conf/logger that sets `{key}:` "
                "needs `# @package _global_` as its very first line"
            )
        for name, cls in found.items():
            if key in option_types(cls) and key not in ("level", "dir", "path", "format"):
                raise ConfigError(f"logger.{key} is not an option: write logger.{name}.{key}")
        if isinstance(node, DictConfig) and (near := _near(key, found, 0.75)):
            raise ConfigError(f"logger.{key} has no _target_. Did you mean logger.{near}?")


def _get(parent: DictConfig | ListConfig, key: Any) -> Any:
    try:
        return parent.get(key, None)
    except OmegaConfBaseException:
        return None


def _make(where: str, cls: type, node: DictConfig) -> Any:
    keys = _keys(where, cls, node)
    options = {}
    for key in keys:
        try:
            options[key] = _argument(node[key])
        except (OmegaConfBaseException, InstantiationException) as error:
            raise ConfigError(f"{where}.{key}: {str(error).splitlines()[0]}") from None
    return _construct(where, cls, options)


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


def _check(where: str, cls: type, node: DictConfig) -> None:
    raw: Any = OmegaConf.to_container(node)
    keys = _keys(where, cls, node)
    # Interpolations and missing values may get their values only inside the job.
    known = {key: raw[key] for key in keys if not _is_deferred(raw[key])}
    hints = option_types(cls)
    for key, value in known.items():
        clean_option(f"{where}.{key}", value, hints.get(key, Any))
    # Only our own classes are known to do nothing when they are made.
    is_ours = cls.__module__.startswith("burn_telemetry.")
    if cls is HydraTelemetry or (is_ours and len(known) == len(keys)):
        _construct(where, cls, known)


def _is_deferred(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or any(map(_is_deferred, value.values()))
    if isinstance(value, list):
        return any(map(_is_deferred, value))
    return isinstance(value, str) and ("${" in value or value == "???")


def _keys(where: str, cls: type, node: DictConfig) -> list[str]:
    """The node's options, once `cls` is known to take them all and to need no other."""
    keys = [str(key) for key in node if key not in _FOR_HYDRA]
    parameters = inspect.signature(cls).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return keys
    named = {p.name: p for p in parameters if p.kind is not p.VAR_POSITIONAL}
    for key in keys:
        if key not in named:
            hint = f" Did you mean {near!r}?" if (near := _near(key, named, 0.6)) else ""
            raise ConfigError(
                f"{where} has no option {key!r}.{hint} Its options are {', '.join(named)}."
            )
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in keys:
            raise ConfigError(f"{where} needs a value for {name!r}")
    return keys


def _near(word: str, choices: Iterable[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, cutoff)), None)
