"""From the `logger` and `telemetry` nodes to destinations and settings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException

from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._destinations.base import Destination
from burn_telemetry._hydra import arguments, schema, site, targets
from burn_telemetry._hydra.notes import composition_of
from burn_telemetry._hydra.reading import peek, undisturbed
from burn_telemetry._hydra.schema import HydraTelemetry
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import warn
from burn_telemetry._model.options import option_types
from burn_telemetry._model.requirements import require_modules


def destinations_of(config: DictConfig) -> dict[str, Destination]:
    logger = targets.get(config, "logger")
    if isinstance(logger, str) and logger.split("+")[0] in BUILT_IN:
        warn(
            f"`logger: {logger}` is a plain value, which opens no destination. To choose one, put "
            f"`- logger: {logger}` in the config's defaults list."
        )
    made = {
        key: _make(f"logger.{key}", *target) for key, target in targets.find(config).found.items()
    }
    return {key: destination for key, destination in made.items() if destination is not None}


def telemetry_of(config: DictConfig) -> HydraTelemetry:
    node = targets.get(config, "telemetry")
    if not isinstance(node, DictConfig):
        node = DictConfig({}, parent=config)
    settings: HydraTelemetry = arguments.make(
        "telemetry", HydraTelemetry, node, our_telemetry_keys(node), site.defaults().telemetry
    )
    settings.redact = tuple(site.redact_rules(config))
    return settings


def sweep_settings(config: DictConfig) -> dict[str, Any]:
    """The options that the launching process needs. Others may resolve only inside a job."""
    defaults = schema.defaults_of(HydraTelemetry) | site.defaults().telemetry
    keys = ("objective", "leaderboard", "skip_finished", "remote")
    given = {key: peek(config, f"telemetry.{key}") for key in keys}
    return {key: defaults[key] if given[key] is None else given[key] for key in keys}


def our_telemetry_keys(node: DictConfig) -> list[str]:
    """The node's other keys are the app's own, unless they look like ours mistyped."""
    ours = option_types(HydraTelemetry)
    for key in map(str, node if OmegaConf.get_type(node) is dict else ()):
        if is_typo(key):
            raise arguments.unknown_option("telemetry", key, ours)
    return [str(key) for key in node if key in ours]


def is_typo(key: str) -> bool:
    ours = option_types(HydraTelemetry)
    near = None if key in ours else arguments.nearest(key, ours, 0.75)
    # `project_id` is a word of its own, where `projct` is not.
    return bool(near) and not (key.startswith(f"{near}_") or key.endswith(f"_{near}"))


def check(config: DictConfig, *, sdks: bool = True) -> targets.Targets:
    """Raises `ConfigError` for what would stop `bt.start`, as far as is known before the job."""
    with undisturbed(config):  # importing a `_target_` runs its module
        chosen = targets.find(config)
    for key, (make, node) in chosen.found.items():
        where = f"logger.{key}"
        if isinstance(node, Destination):
            continue
        if isinstance(make, type) and issubclass(make, Destination):
            keys = arguments.keys_for(where, make, node, site.for_class(make))
            arguments.check(where, make, node, keys)
            if sdks:
                require_modules(where, make.requires)
        elif "_args_" not in node:
            arguments.keys_for(where, make, node)
    if has_our_telemetry(config):
        node = config.telemetry
        arguments.check("telemetry", HydraTelemetry, node, our_telemetry_keys(node))
    return chosen


def has_our_telemetry(config: DictConfig) -> bool:
    return schema.is_our_telemetry(targets.get(config, "telemetry"))


def has_logger_group(config: DictConfig) -> bool:
    return "logger" in composition_of(config).get("choices", ())


def add_telemetry(config: DictConfig, *, used: bool = False) -> None:
    """An app that chose none of our `logger` options gets the node once it shows that it logs."""
    if has_logger_group(config) and config._get_node("telemetry", validate_access=False) is None:
        with undisturbed(config):
            used = used or "${telemetry." in str(config) or bool(targets.find(config).found)
        if used:
            with flag_override(config, ["struct", "readonly"], False):
                config.telemetry = site.telemetry_node()


def lost_choices(config: DictConfig, overrides: Sequence[str]) -> Iterator[str]:
    for key, _, choice in (line.lstrip("+").partition("=") for line in overrides):
        if (
            key == "logger"
            and choice.split("+")[0] in BUILT_IN
            and targets.get(config, key) is None
        ):
            yield (
                f"logger={choice} opens nothing, as the app's own config then sets `logger` to "
                "null: remove that value, or put `_self_` first in the defaults list."
            )


def _make(where: str, make: object, node: DictConfig | Destination) -> Destination | None:
    if isinstance(node, Destination):
        return node
    if isinstance(make, type):
        defaults = site.for_class(make)
        made = arguments.make(
            where, make, node, arguments.keys_for(where, make, node, defaults), defaults
        )
    else:
        try:
            made = instantiate(node)
        except (InstantiationException, OmegaConfBaseException) as error:
            raise ConfigError(f"{where}: {error}") from error
        except Exception as error:  # Hydra 1.4 does not wrap the factory's own
            raise ConfigError(f"{where}: {type(error).__name__}: {error}") from error
    if made is not None and not isinstance(made, Destination):
        raise ConfigError(f"{where} gave a {type(made).__name__}, which is no bt.Destination")
    return made
