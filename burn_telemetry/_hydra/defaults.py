"""Building the defaults list: `logger=` in any spelling, and our configs merged first."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import ConfigCompositionException, MissingConfigException
from omegaconf import DictConfig, Node

from burn_telemetry._hydra import catalog
from burn_telemetry._hydra.schema import HydraTelemetry
from burn_telemetry._hydra.source import GROUP, OWN, PROVIDER, TELEMETRY, LoggerConfigSource
from burn_telemetry._model.options import option_types

if TYPE_CHECKING:
    from hydra._internal.config_repository import IConfigRepository
    from hydra._internal.defaults_list import DefaultsList

Create = Callable[[list[Override]], "DefaultsList"]


def build(create: Create, repo: IConfigRepository, overrides: list[Override]) -> DefaultsList:
    """Hydra's defaults list, which `create` makes for given overrides, with ours moved first."""
    sources = repo.get_sources()
    ours = next((source for source in sources if isinstance(source, LoggerConfigSource)), None)
    if ours is None:
        return create(overrides)
    ours.others = [source for source in sources if source is not ours]
    try:
        result = _forgiving(create, repo, overrides)
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group != GROUP:
            raise
        raise _unknown(name, repo.get_group_options(GROUP)) from None

    if any(o.key_or_group == GROUP and o.is_sweep_override() for o in overrides):
        # The sweep's own config has none of the swept loggers; each job applies these itself.
        kept = (o for o in result.config_overrides if not o.key_or_group.startswith(f"{GROUP}."))
        result.config_overrides = list(kept)
    if _is_about_logging(result, overrides):
        result.defaults.append(ResultDefault(config_path=TELEMETRY, package="telemetry"))
        result.defaults = _ours_first(result.defaults, repo)
    return result


def _forgiving(create: Create, repo: IConfigRepository, overrides: list[Override]) -> DefaultsList:
    """Where Hydra refuses a choice of logger for its `+` alone, takes it as it was meant."""
    try:
        return create(overrides)
    except MissingConfigException:
        raise
    except (ConfigCompositionException, ValueError):
        if (plain := _with_plain_key(create, repo, overrides)) is not None:
            return plain
        choices = list(filter(_chooses_logger, overrides))
        others = [override for override in overrides if not _chooses_logger(override)]
        for kind in (OverrideType.CHANGE, OverrideType.ADD) if choices else ():
            try:
                joined = "+".join(_names(choices))
                return create([dataclasses.replace(choices[0], type=kind, _value=joined), *others])
            except MissingConfigException:
                raise
            except ConfigCompositionException:
                continue
        raise


def _with_plain_key(
    create: Create, repo: IConfigRepository, overrides: list[Override]
) -> DefaultsList | None:
    """For an app that has a `logger` key and no such group: the result as it is without us."""
    about = [o for o in overrides if o.key_or_group == GROUP]
    try:
        result = create([o for o in overrides if o.key_or_group != GROUP])
    except ConfigCompositionException:
        return None
    paths = [default.config_path or "" for default in result.defaults if not default.package]
    # Beside a mapping there is room for destinations, so there a name is taken as a choice.
    named = any(isinstance(o.value(), str | list) for o in about)
    has_key = any(
        _sets_plain_logger(repo, path) if named else _logger_node(repo, path) is not None
        for path in paths
    )
    if not (about and has_key) or GROUP in result.overrides.known_choices:
        return None
    result.config_overrides[:0] = about
    return result


def _chooses_logger(override: Override) -> bool:
    return (
        override.key_or_group == GROUP
        and override.package is None
        and not (override.is_delete() or override.is_sweep_override())
        and not isinstance(override.value(), dict)
    )


def _names(choices: Sequence[Override]) -> Iterator[str]:
    last = max((i for i, c in enumerate(choices) if c.type is OverrideType.CHANGE), default=0)
    for choice in choices[last:]:
        value = choice.value()
        for item in value if isinstance(value, list) and value else [value]:
            yield str(item) if item else "none"


def _unknown(name: str, options: Sequence[str]) -> MissingConfigException:
    near = difflib.get_close_matches(name.lower(), options, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    return MissingConfigException(
        f"Could not find '{GROUP}/{name}': there is no logger {name!r}.{hint}\n"
        f"Available options in '{GROUP}', which can be joined with '+':\n"
        + "\n".join(f"\t{option}" for option in options),
        missing_cfg_file=f"{GROUP}/{name}",
        options=options,
    )


def _is_about_logging(result: DefaultsList, overrides: Sequence[Override]) -> bool:
    keys = {f"telemetry.{name}" for name in option_types(HydraTelemetry)}
    paths = (default.config_path or "" for default in result.defaults)
    return (
        GROUP in result.overrides.known_choices
        or any(path.startswith((f"{GROUP}/", f"{OWN}/")) for path in paths)
        or any(override.key_or_group in keys for override in overrides)
    )


def _ours_first(defaults: list[ResultDefault], repo: IConfigRepository) -> list[ResultDefault]:
    """Typed nodes, then presets, then all that is not ours, wherever the app's `_self_` stands."""
    order: list[tuple[int, int]] = []
    section = 0
    for default in defaults:
        path = default.config_path or ""
        loaded = repo.load_config(path)
        if loaded is not None and loaded.provider == PROVIDER:
            rank = path.rpartition("/")[2] in catalog.presets()
            order.append((0 if path == TELEMETRY else section, rank))
        else:
            order.append((section, 2))
            # What follows a `logger: null` must stay behind it, or be wiped out by it.
            section += not default.package and _sets_plain_logger(repo, path)
    return [defaults[index] for index in sorted(range(len(defaults)), key=order.__getitem__)]


def _sets_plain_logger(repo: IConfigRepository, path: str) -> bool:
    node = _logger_node(repo, path)
    return node is not None and not isinstance(node._value(), dict)


def _logger_node(repo: IConfigRepository, path: str) -> Node | None:
    loaded = repo.load_config(path)
    if loaded is None or not isinstance(loaded.config, DictConfig):
        return None
    node = loaded.config._get_node(GROUP, validate_access=False)
    return node if isinstance(node, Node) and not node._is_missing() else None
