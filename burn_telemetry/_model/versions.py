"""Refusing a library that is too old, without importing it."""

from __future__ import annotations

import functools
import re

from burn_telemetry._model.errors import ConfigError


@functools.cache
def require_version(user: str, package: str, least: tuple[int, int]) -> None:
    """A package that is missing passes: the check of `Destination.requires` names it."""
    import importlib.metadata

    try:
        found = importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < least:
        wanted = ".".join(map(str, least))
        raise ConfigError(
            f"{user} needs {package} {wanted} or later, and {found} is installed. "
            f"Upgrade it: pip install '{package}>={wanted}'"
        )
