"""Which nodes of a config make destinations. Others, such as Lightning's loggers, are the app's."""

from __future__ import annotations

import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from omegaconf import DictConfig, ListConfig, Node, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra.arguments import nearest
from burn_telemetry._hydra.catalog import locate
from burn_telemetry._hydra.notes import composition_of
from burn_telemetry._hydra.schema import HydraTelemetry
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import option_types
from burn_telemetry._model.records import Level

_APPS_RESOLVER = re.compile(r"\$\{\s*(?!oc\.)[\w.-]+\s*:")
#: Options of ours that an app's own `logger` mapping is likely to have too.
_COMMON_KEYS: tuple[str, ...] = (
    "level",
    "dir",
    "path",
    "format",
    "project",
    "name",
    "id",
    "tags",
    "resume",
)
_COMMON_KEYS += ("metrics", "objective", "save_code", "strict")
#: Options that are taken for ours wherever they stand; `level` only with one of our levels.
_OURS_ALONE = {"level", "include", "exclude", "redact"}


class Target(NamedTuple):
    #: A subclass of `Destination`, or a function that returns one.
    make: Callable[..., Any]
    #: Its options. In a config that was instantiated, it may be the destination itself.
    node: DictConfig | Destination


class Targets(NamedTuple):
    found: dict[str, Target]
    #: Why a node that may have been meant for us opens nothing, by its key.
    doubts: dict[str, str]
    #: Those of the doubts that are about a `_target_` that cannot be imported.
    unimportable: list[str]


def find(config: DictConfig) -> Targets:
    """Raises `ConfigError` for a node that was clearly meant for us and cannot work."""
    targets = Targets({}, {}, [])
    logger = get(config, "logger")
    if not _add(targets, None, logger):
        children = dict(_children(logger))
        for key, node in children.items():
            _add(targets, key, node)
        if "_target_" not in children:
            _look_at_strays(children, targets)
    # They are here if `logger` is an object of the app's.
    for key, node in _children(get(get(config, "telemetry"), "logger")):
        _add(targets, key, node)
    # As in `logger@train.logger: jsonl`.
    for package, option in composition_of(config).get("elsewhere", {}).items():
        node = config
        for part in package.split("."):
            node = get(node, part)
        if not any(node is target.node for target in targets.found.values()):
            _add(targets, package if option in targets.found else option, node)
    _refuse_misplaced(config, targets)
    return targets


def get(parent: Any, key: Any) -> Any:
    """A child's value. It calls none of the app's resolvers, which may have side effects."""
    if not isinstance(parent, DictConfig | ListConfig):
        return None
    try:
        node = parent._get_node(key, validate_access=False)
        raw = node._value() if isinstance(node, Node) else None
        return (
            None if isinstance(raw, str) and _APPS_RESOLVER.search(raw) else parent.get(key, None)
        )
    except OmegaConfBaseException:
        return None


def _children(parent: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(parent, DictConfig | ListConfig):
        for key in parent if isinstance(parent, DictConfig) else range(len(parent)):
            yield key, get(parent, key)


def _add(targets: Targets, key: str | int | None, node: Any) -> bool:
    """Returns whether `node` makes a destination."""
    # `instantiate` leaves a destination as it is, or on Hydra 1.3 makes a typed node of it again.
    made: Any = OmegaConf.get_type(node) if isinstance(node, DictConfig) else type(node)
    if is_destination_class(made):
        targets.found[_name(key, made)] = Target(made, node)
        return True
    target = get(node, "_target_") if isinstance(node, DictConfig) else None
    if target is None:
        return False
    where = node._get_full_key("")
    try:
        make = locate(target) if isinstance(target, str) else target
    except ConfigError as error:
        if _is_beside_destinations(target):
            raise ConfigError(f"{where}: {error}") from error
        targets.doubts[where] = f"{where} is not opened: {error}"
        targets.unimportable.append(targets.doubts[where])
        return False
    if is_destination_class(make) or _returns_destination(make):
        targets.found[_name(key, make)] = Target(make, node)
        return True
    if inspect.isroutine(make) and _return_annotation(make) in (
        inspect.Signature.empty,
        Any,
        "Any",
    ):
        targets.doubts[where] = (
            f"{where} is left to the app. If {target} makes a destination, annotate it with "
            "`-> bt.Destination`."
        )
    return False


def _name(key: str | int | None, make: Callable[..., Any]) -> str:
    return key if isinstance(key, str) else f"{make.__name__.lower()}{key or ''}"


def is_destination_class(thing: Any) -> bool:
    return inspect.isclass(thing) and not typing.get_args(thing) and issubclass(thing, Destination)


def _is_beside_destinations(target: str) -> bool:
    """Whether a name that is not there was looked for in a module of destinations."""
    module = sys.modules.get(target.rpartition(".")[0])
    members = list(getattr(module, "__dict__", {}).values())
    return target.partition(".")[0] == "burn_telemetry" or any(
        is_destination_class(member) or _returns_destination(member) for member in members
    )


def _return_annotation(function: Any) -> Any:
    try:
        return inspect.signature(function).return_annotation
    except (NameError, TypeError, ValueError):  # such as a function written in C
        return None


def _returns_destination(function: Any) -> bool:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return False
    hint = _return_annotation(function)
    if isinstance(hint, str):
        # By name, as an annotation may use what is imported only for type checkers.
        scope = inspect.unwrap(function).__globals__
        names = [name.rpartition(".")[2] for name in re.findall(r"[\w.]+", hint)]
        names = [name for name in names if name not in ("None", "Optional", "Union")]
        if names == ["Self"]:
            return is_destination_class(getattr(function, "__self__", None))
        known = {*BUILT_IN.values(), *_class_names(Destination)}
        return bool(names) and all(
            is_destination_class(scope[name]) if name in scope else name in known for name in names
        )
    is_union = typing.get_origin(hint) in (typing.Union, type(int | None))
    kinds = [
        kind for kind in (typing.get_args(hint) if is_union else [hint]) if kind is not type(None)
    ]
    return all(map(is_destination_class, kinds))


def _class_names(cls: type) -> Iterator[str]:
    yield cls.__name__
    subclasses: list[type] = cls.__subclasses__()
    for subclass in subclasses:
        yield from _class_names(subclass)


def _look_at_strays(children: dict[Any, Any], targets: Targets) -> None:
    """A key beside the destinations is the app's own, unless it was clearly meant for us."""
    homes = _homes(targets)
    strays = {}
    for key, node in children.items():
        if key in targets.found or not isinstance(key, str) or node is None:
            continue
        if not isinstance(node, DictConfig) or key in homes:
            strays[key] = node
        elif "_target_" in node:
            continue
        elif key in BUILT_IN:
            targets.doubts[f"logger.{key}"] = (
                f"logger.{key} is given options but is not chosen: add {key} to logger=..."
            )
        elif key in ("logger", "telemetry") and targets.found:
            raise ConfigError(
                f"logger.{key} is one level too deep: a file in conf/logger that sets `{key}:` "
                "needs `# @package _global_` as its very first line"
            )
        elif near := nearest(key, targets.found, 0.75):
            raise ConfigError(f"logger.{key} has no _target_. Did you mean logger.{near}?")
    has_own_keys = not strays.keys() <= homes.keys()
    for key in strays:
        if key not in homes:
            continue
        message = _misplaced(f"logger.{key}", homes[key])
        if _is_only_ours(key, strays[key]) or not (has_own_keys or key in _COMMON_KEYS):
            raise ConfigError(message)
        if not has_own_keys and key != "level":
            targets.doubts[f"logger.{key}"] = message


def _refuse_misplaced(config: DictConfig, targets: Targets) -> None:
    """Options of ours under `telemetry`, or at the top of a logger file with a global package."""
    homes = _homes(targets)
    telemetry = get(config, "telemetry")
    at_top = composition_of(config).get("set_by_loggers", ())
    for key in homes.keys() & _OURS_ALONE:
        home = homes[key]
        places = [(key, config)] if key in at_top else []
        if not home.startswith("telemetry."):
            places.append((f"telemetry.{key}", telemetry))
        for where, parent in places:
            if _is_only_ours(key, get(parent, key)):
                raise ConfigError(_misplaced(where, home))


def _homes(targets: Targets) -> dict[str, str]:
    """The full key of each option of `telemetry` and of the chosen destinations, by its name."""
    homes = {name: f"telemetry.{name}" for name in option_types(HydraTelemetry) if targets.found}
    for key, target in targets.found.items():
        if isinstance(target.make, type):
            homes |= {name: f"logger.{key}.{name}" for name in option_types(target.make)}
    return homes


def _is_only_ours(key: str, value: Any) -> bool:
    """Whether an app is unlikely to have such a setting of its own, as it has `level: INFO`."""
    if key == "level":
        return str(value).strip().upper() in Level.__members__
    return key in _OURS_ALONE and value is not None


def _misplaced(where: str, home: str) -> str:
    message = f"{where} is not an option: write {home}"
    if home.startswith("telemetry."):
        message += ". A file in conf/logger needs `# @package _global_` as its first line for that"
    return message
