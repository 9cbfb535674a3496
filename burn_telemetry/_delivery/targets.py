"""How a run's folder names the class of a destination, and which ones are made without --trust."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
from typing import cast

from burn_telemetry._destinations import BUILT_IN, ENTRY_POINTS
from burn_telemetry._destinations.base import Destination

_BUILT_IN = {f"burn_telemetry.{name}" for name in BUILT_IN.values()}


def target_of(kind: type[Destination]) -> str:
    """The path to import it by. For ours that is the public name, which will not move."""
    public = f"{kind.__module__.partition('.')[0]}.{kind.__qualname__}"
    return public if public in _BUILT_IN else f"{kind.__module__}.{kind.__qualname__}"


@functools.cache
def installed_class(target: str) -> type[Destination] | None:
    """The class, if it is ours or an entry point's. Nothing else is imported."""
    if target in _BUILT_IN:
        return cast("type[Destination]", pkgutil.resolve_name(target))
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINTS):
        if point.module.partition(".")[0] == target.partition(".")[0]:
            with contextlib.suppress(Exception):  # with --trust, sync names a broken package
                if issubclass(kind := point.load(), Destination) and target_of(kind) == target:
                    return cast("type[Destination]", kind)
    return None


def judges_its_options(target: str) -> bool:
    """Whether the class is installed, and says through `needs_trust` which options are safe."""
    kind = installed_class(target)
    return kind is not None and "needs_trust" in vars(kind)
