"""The options that we add to the `logger` group: destinations and presets, ours and others'."""

from __future__ import annotations

import functools
import hashlib
import importlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry import __version__
from burn_telemetry._destinations import BUILT_IN, ENTRY_POINTS
from burn_telemetry._destinations.base import Destination
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import warn

PRESETS = "burn_telemetry.presets"


class Package(NamedTuple):
    package: str | None
    version: str | None


class Preset(NamedTuple):
    path: Path
    origin: Package


_US = Package("burn-telemetry", __version__)


def destinations() -> list[str]:
    return [*dict.fromkeys([*BUILT_IN, *_entry_points(ENTRY_POINTS)])]


def options() -> list[str]:
    return sorted({*destinations(), *presets(), *_shared_presets()})


def target_of(option: str) -> str | None:
    """The `_target_` of the destination that `logger=<option>` chooses."""
    if option in BUILT_IN:
        return f"burn_telemetry.{BUILT_IN[option]}"
    point = None if option in presets() else _entry_points(ENTRY_POINTS).get(option)
    return point and ".".join(filter(None, (point.module, point.attr)))


def class_of(option: str) -> type[Destination]:
    target = target_of(option)
    cls = target and locate(target)
    if not (isinstance(cls, type) and issubclass(cls, Destination)):
        raise ConfigError(
            f"logger={option} needs a package whose entry point in {ENTRY_POINTS!r} "
            f"names a subclass of bt.Destination; found {target or 'none'}"
        )
    return cls


def preset_of(option: str) -> Preset | None:
    """Our presets and all destinations come before a package's preset of the same name."""
    if option in presets():
        return Preset(presets()[option], _US)
    found = [] if target_of(option) else _shared_presets().get(option, [])
    if len(found) > 1:
        raise ConfigError(
            f"logger={option} could be {found[0].path} or {found[1].path}: uninstall one of their "
            "packages, or rename its file"
        )
    return found[0] if found else None


def has(option: str) -> bool:
    if "+" in option or option.startswith("_"):
        return False
    return option in presets() or target_of(option) is not None or option in _shared_presets()


def origin_of(option: str) -> dict[str, Any]:
    """An option's package and digest, and a preset's path. Empty if there is no such option."""
    if not has(option):
        return {}
    if preset := preset_of(option):
        digest = hashlib.sha256(preset.path.read_bytes()).hexdigest()
        return {"path": str(preset.path), "digest": digest, **preset.origin._asdict()}
    origin = _US if option in BUILT_IN else _package(_entry_points(ENTRY_POINTS)[option])
    # A destination has no file. Its defaults change only with its package's version.
    digest = hashlib.sha256(f"{target_of(option)} {origin.version}".encode()).hexdigest()
    return {"digest": digest, **origin._asdict()}


@functools.cache
def distribution_of(module: str) -> dict[str, Any]:
    """The installed package that a `pkg://` folder of configs belongs to, if it is in one."""
    from importlib import metadata

    spec = importlib.util.find_spec(top := module.partition(".")[0])
    if spec is None or "-packages" not in str(spec.submodule_search_locations):
        return {}  # it is in a checkout, whose commit says more
    names = metadata.packages_distributions().get(top)
    return Package(names[0], metadata.version(names[0]))._asdict() if names else {}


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
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"the _target_ {target!r} cannot be imported ({type(error).__name__}: {error})"
        ) from error
    return found


@functools.cache
def _all_entry_points() -> Any:
    # Reading every package's metadata is slow, so this runs only for names that are not ours.
    from importlib.metadata import entry_points

    return entry_points()


@functools.cache
def _entry_points(group: str) -> dict[str, Any]:
    return {point.name: point for point in _all_entry_points().select(group=group)}


def _package(point: Any) -> Package:
    return Package(point.dist.name, point.dist.version) if point.dist else Package(None, None)


@functools.cache
def _shared_presets() -> dict[str, list[Preset]]:
    found: dict[str, list[Preset]] = {}
    for point in {p.value: p for p in _all_entry_points().select(group=PRESETS)}.values():
        paths = sorted(_yaml_files(point.module))
        if not paths:
            warn(f"{point.module}, which a package names in {PRESETS}, holds no YAML file")
        for path in paths:
            if path.stem in (*BUILT_IN, *presets()):
                warn(f"{path} is hidden by our own logger={path.stem}: give it another name")
            found.setdefault(path.stem, []).append(Preset(path, _package(point)))
    return found


def _yaml_files(module: str) -> Iterator[Path]:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return
    for folder in map(Path, (spec and spec.submodule_search_locations) or ()):
        for pattern in ("*.yaml", "*.yml", "logger/*.yaml", "logger/*.yml"):
            yield from folder.glob(pattern)
