"""How a run's folder describes its destinations, so that `sync` can make them again."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from burn_telemetry._capture.redact import REDACTED, Redactor
from burn_telemetry._destinations import BUILT_IN, ENTRY_POINTS
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.frames import MALFORMED, json_payload
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.scan import FileSource, Scanner
from burn_telemetry._model.options import option_values

_BUILT_IN = {f"burn_telemetry.{name}" for name in BUILT_IN.values()}


class Recipe:
    """One destination's class and options, from what `describe` gave. Raises any of `MALFORMED`."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        self.key = str(description["key"])
        self.target = str(description["target"])
        self.options: dict[str, Any] = dict(description["options"])
        #: What the job's unset options took from its environment and working folder.
        self.ambient: dict[str, Any] = dict(description.get("ambient", {}))
        #: The class and the options that say where records go, as one text.
        self.address = str(description["address"])

    @property
    def transient(self) -> bool:
        """Whether what it showed went with its process, so that `sync` leaves it alone."""
        if "transient" in self.description:
            return bool(self.description["transient"])
        kind = installed_class(self.target)
        return kind is not None and kind.ends_with_process


def describe(
    destinations: Mapping[str, Destination], folder: RunFolder, redactor: Redactor
) -> dict[str, dict[str, Any]]:
    """By key, what `sync` needs to make each of them again."""
    described: dict[str, dict[str, Any]] = {}
    for key, destination in destinations.items():
        options = option_values(destination)
        # What `sync` recalled is stored as the job had it, so that the address stays the same.
        ambient = {name: options[name] for name in destination._before_recall}
        ambient |= destination.ambient_options(os.environ)
        options |= destination._before_recall
        for name, value in options.items():
            if isinstance(value, Path) and value.is_relative_to(folder.path):
                # So that the folder can be moved, to another system too.
                options[name] = value.relative_to(folder.path).as_posix()
        options |= {name: REDACTED for name in destination.secret_options if options[name]}
        options["level"] = getattr(destination.level, "name", destination.level)
        options, target = redactor.config(options), target_of(type(destination))
        address = json.dumps([target, *(options[name] for name in destination.address_options)])
        described[key] = {"key": key, "target": target, "options": options, "address": address}
        described[key]["ambient"] = redactor.config(ambient)
        described[key]["transient"] = destination.ends_with_process
    return described


def served_by(segment: Segment) -> dict[str, Any]:
    """What `describe` gave for the destinations of the process that wrote `segment`."""
    try:
        (start,) = Scanner(FileSource(segment.path)).read(1, 16 << 10)
        return dict(json_payload(start)["destinations"])
    except MALFORMED:
        return {}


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
