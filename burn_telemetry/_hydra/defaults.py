"""Our part in composing a config: `logger=` in any spelling, and our configs merged first."""

from __future__ import annotations

import dataclasses
import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.default_element import ResultDefault
from hydra.core.override_parser.types import Override, OverrideType
from hydra.errors import ConfigCompositionException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, flag_override

from burn_telemetry._hydra import (
    catalog,
    command,
    layers,
    nodes,
    origin,
    resolver,
    saved,
    site,
    targets,
    task,
)
from burn_telemetry._hydra.config_source import GROUP, TELEMETRY, LoggerConfigSource
from burn_telemetry._hydra.notes import composition_of, note_composition
from burn_telemetry._hydra.reading import peek
from burn_telemetry._hydra.schema import HydraTelemetry, is_our_telemetry
from burn_telemetry._model.notices import warn
from burn_telemetry._model.options import option_types

if TYPE_CHECKING:
    from hydra._internal.config_repository import IConfigRepository
    from hydra._internal.defaults_list import DefaultsList

Create = Callable[[list[Override]], "DefaultsList"]
#: Hydra's name for the primary config of an app that has none.
_NO_CONFIG = "_dummy_empty_config_"


def build(create: Create, repo: IConfigRepository, overrides: list[Override]) -> DefaultsList:
    """Hydra's defaults list, which `create` makes for given overrides, with ours moved first."""
    sources = repo.get_sources()
    ours = next((source for source in sources if isinstance(source, LoggerConfigSource)), None)
    if ours is None:
        return create(overrides)
    ours.others = [source for source in sources if source is not ours]
    site.defaults()  # so that a wrong file is reported as itself
    try:
        result = _forgiving(functools.partial(_from_any_folder, create), repo, overrides)
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        if group != GROUP:
            raise
        raise _unknown(name, repo.get_group_options(GROUP)) from None

    if any(o.key_or_group == GROUP and o.is_sweep_override() for o in overrides):
        # The sweep's own config has none of the swept loggers; each job applies these itself.
        kept = (o for o in result.config_overrides if not o.key_or_group.startswith(f"{GROUP}."))
        result.config_overrides = list(kept)
    _keep_primary(result)
    facts: dict[str, Any] = {
        "choices": _choices(result),
        "elsewhere": layers.mend_packages(result.defaults, repo),
        "destinations": layers.destination_keys(result.defaults, repo),
        "set_by_loggers": layers.top_keys_of_loggers(result.defaults, repo),
    }
    _restore_saved(result, repo, overrides, facts)
    redact = []
    if _needs_telemetry(result, repo, overrides):
        result.defaults.append(ResultDefault(config_path=TELEMETRY, package="telemetry"))
        result.defaults = layers.ours_first(result.defaults, repo)
        redact = _redact_rules(result, repo)
    facts["files"] = list(origin.files_of(result.defaults, repo))
    result.config_overrides = Composition(result.config_overrides, facts, redact)
    return result


def _from_any_folder(create: Create, overrides: list[Override]) -> DefaultsList:
    """Hydra looks for an added group beside the primary config, which may be in a subfolder."""
    try:
        return create(overrides)
    except MissingConfigException as error:
        group = (error.missing_cfg_file or "").rpartition("/")[0]
        if not group.endswith(f"/{GROUP}"):
            raise
    absolute: dict[str, Any] = {"key_or_group": f"/{GROUP}", "package": f"_global_.{GROUP}"}
    return create(
        [
            dataclasses.replace(o, **absolute) if _chooses_logger(o) and o.is_add() else o
            for o in overrides
        ]
    )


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
        layers.sets_plain_logger(repo, path)
        if named
        else layers.top_node(repo, path, GROUP) is not None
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


def _keep_primary(result: DefaultsList) -> None:
    """Hydra drops a primary config whose defaults list has only overrides, once a group is added.

    Adding `logger` alone must not do that.
    """
    added = {
        (default.group or "").lstrip("/") for default in result.overrides.append_group_defaults
    }
    if added != {GROUP} or any(default.primary for default in result.defaults):
        return
    tree: Any = (result.defaults_tree.children or [])[-1]
    path, package = tree.node.get_config_path(), tree.node.get_final_package()
    if path != _NO_CONFIG:
        from_hydra = [
            (default.config_path or "").startswith("hydra/") for default in result.defaults
        ]
        own = ResultDefault(config_path=path, package=package, is_self=True, primary=True)
        result.defaults.insert(len(from_hydra) - from_hydra[::-1].index(True), own)


def _choices(result: DefaultsList) -> dict[str, Any]:
    """The option chosen in each of the app's groups."""
    choices = {k: v for k, v in result.overrides.known_choices.items() if not k.startswith("hydra")}
    # Hydra notes no choice where a group is given a list.
    listed = [
        path.removeprefix(f"{GROUP}/")
        for default in result.defaults
        if (path := default.config_path or "").startswith(f"{GROUP}/")
        and not (default.parent or "").startswith(f"{GROUP}/")
    ]
    if listed and not any(key.partition("@")[0] == GROUP for key in choices):
        choices[GROUP] = "+".join(listed)
    return choices


def _restore_saved(
    result: DefaultsList, repo: IConfigRepository, overrides: list[Override], facts: dict[str, Any]
) -> None:
    """Makes a job's saved config compose as the config that it was composed from."""
    primary = next((default for default in result.defaults if default.primary), None)
    loaded = primary and repo.load_config(primary.config_path or "")
    if not (primary and loaded and isinstance(config := loaded.config, DictConfig)):
        return
    folder = Path(loaded.path.removeprefix("file://"), primary.config_path or "").parent
    if job := saved.read(folder):
        resolver.unpin(config, job.pins)
        facts.update(saved_in=str(folder), choices=job.choices | facts["choices"])
    is_saved = job is not None or is_our_telemetry(targets.get(config, "telemetry"))
    if is_saved and any(_chooses_logger(o) and not o.is_add() for o in overrides):
        for _, node in targets.find(config).found.values():
            if isinstance(node, DictConfig) and isinstance(
                parent := node._get_parent(), DictConfig
            ):
                del parent[node._key()]


def _needs_telemetry(
    result: DefaultsList, repo: IConfigRepository, overrides: Sequence[Override]
) -> bool:
    """Not for an app whose `logger` group and `telemetry` key may have nothing to do with us."""
    if any(layers.is_ours(default, repo) for default in result.defaults):
        return True
    ours = set(option_types(HydraTelemetry))
    given = layers.telemetry_nodes(result.defaults, repo)
    if any(map(is_our_telemetry, given)):
        return True
    keys = {key for node in given if isinstance(node._value(), dict) for key in node._value()}
    parts = (override.key_or_group.split(".") for override in overrides)
    typed = {part[1] for part in parts if part[0] == "telemetry" and len(part) > 1}
    if (typed & ours) - keys:
        return True
    meant = all(key in ours or nodes.is_typo(str(key)) for key in keys)
    has_group = any(key.partition("@")[0] == GROUP for key in _choices(result))
    is_only_ours = not any(
        s.is_group(GROUP) for s in repo.get_sources() if not isinstance(s, LoggerConfigSource)
    )
    return (has_group and is_only_ours) or bool(keys and meant and (has_group or typed))


def _redact_rules(result: DefaultsList, repo: IConfigRepository) -> list[str]:
    """Those of every config in the list, where Hydra would keep only the last one's."""
    rules = []
    for node in layers.telemetry_nodes(result.defaults, repo):
        if isinstance(node, DictConfig) and isinstance(node._value(), dict):
            raw: Any = OmegaConf.to_container(node)
            rules += site.as_globs(raw.get("redact"))
    return [rule for rule in rules if "${" not in rule and rule != "???"]


class Composition(list[Override]):
    """The overrides that Hydra applies to the merged config, with what we know of its making."""

    def __init__(self, overrides: Iterable[Override], facts: dict[str, Any], redact: list[str]):
        super().__init__(overrides)
        self._facts = facts
        self._redact = redact

    def finish(self, config: DictConfig) -> None:
        note_composition(config, self._facts)
        _show_defaults(config)
        if nodes.has_our_telemetry(config):
            nodes.our_telemetry_keys(config.telemetry)
            self._add_up_rules(config)
            _make_way(config)
        if command.arguments().cfg in ("job", "all"):
            # It may be shown on a login node that lacks the SDKs.
            doubts = task.check(config, sdks=False).doubts
            for notice in doubts.values() if nodes.has_our_telemetry(config) else ():
                warn(notice)

    def _add_up_rules(self, config: DictConfig) -> None:
        last = site.as_globs(peek(config, "telemetry.redact"))
        if not set(self._redact) <= set(last):
            with flag_override(config.telemetry, ["struct", "readonly"], False):
                config.telemetry.redact = list(dict.fromkeys([*self._redact, *last]))


def _make_way(config: DictConfig) -> None:
    """Where `logger` is itself an object of the app's, its keys are that object's arguments.

    The destinations that were chosen then go to `telemetry.logger`.
    """
    logger = targets.get(config, GROUP)
    if not isinstance(logger, DictConfig) or targets.get(logger, "_target_") is None:
        return
    chosen = [key for key in composition_of(config)["destinations"] if key in logger.keys()]  # noqa: SIM118 (`in` resolves)
    if chosen:
        with flag_override(logger, ["struct", "readonly"], False):
            moved = {key: logger.pop(key) for key in chosen}
        with flag_override(config.telemetry, ["struct", "readonly"], False):
            config.telemetry[GROUP] = moved


def _show_defaults(config: DictConfig) -> None:
    """A node that was written with its `_target_` gets the defaults of its kind too."""
    defaults = {catalog.target_of(kind): given for kind, given in site.defaults().logger.items()}
    logger = targets.get(config, "logger") if defaults else None
    for key in logger if isinstance(logger, DictConfig) else ():
        node = targets.get(logger, key)
        if isinstance(node, DictConfig) and isinstance(
            target := targets.get(node, "_target_"), str
        ):
            present = set(node)
            with flag_override(node, ["struct", "readonly"], False):
                node.update({k: v for k, v in defaults.get(target, {}).items() if k not in present})
