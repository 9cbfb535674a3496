"""The options that we add to the `logger` group: destinations and presets."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from typing import Any

from burn_telemetry._destinations import BUILT_IN
from burn_telemetry._destinations.base import Destination
from burn_telemetry._model.errors import ConfigError

ENTRY_POINTS = "burn_telemetry.destinations"


def destinations() -> list[str]:
    return [*BUILT_IN, *_from_packages()]


def target_of(option: str) -> str | None:
    """The `_target_` of the destination that `logger=<option>` chooses."""
    if option in BUILT_IN:
        return f"burn_telemetry.{BUILT_IN[option]}"
    return None if option in presets() else _from_packages().get(option)


def class_of(option: str) -> type[Destination]:
    target = target_of(option)
    cls = target and locate(target)
    if not (isinstance(cls, type) and issubclass(cls, Destination)):
        raise ConfigError(
            f"logger={option} needs a package whose entry point in {ENTRY_POINTS!r} "
            f"names a subclass of bt.Destination; found {target or 'none'}"
        )
    return cls


@functools.cache
def presets() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds `conf/` in the package; a checkout holds it beside the package.
    root = package if (package / "conf").is_dir() else package.parent
    return {path.stem: path for path in sorted((root / "conf" / "logger").glob("*.yaml"))}


def locate(target: str) -> Any:
    """The object that a `_target_` names. Raises `ConfigError` if it cannot be imported."""
    first, *rest = target.split(".")
    try:
        found = importlib.import_module(first)
        for part in rest:
            if hasattr(found, "__path__") and not hasattr(found, part):
                found = importlib.import_module(f"{found.__name__}.{part}")
            else:
                found = getattr(found, part)
    except Exception as error:
        raise ConfigError(
            f"the _target_ {target!r} cannot be imported ({type(error).__name__}: {error})"
        ) from error
    return found


@functools.cache
def _from_packages() -> dict[str, str]:
    # Reading every package's metadata is slow, so this runs only for names that are not ours.
    from importlib.metadata import entry_points

    points = entry_points(group=ENTRY_POINTS)
    return {p.name: ".".join(filter(None, (p.module, p.attr))) for p in points}
