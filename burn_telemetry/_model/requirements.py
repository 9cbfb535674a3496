"""Optional modules, and the command that installs one that is missing."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping

from burn_telemetry._model.errors import ConfigError


def require_modules(user: str, requires: Mapping[str, str], *, load: bool = False) -> None:
    """Raises `ConfigError` with the install command if a module is missing or fails to `load`."""
    for module, requirement in requires.items():
        try:
            if load:
                importlib.import_module(module)
            elif importlib.util.find_spec(module) is None:
                raise ModuleNotFoundError("it is not installed")
        except Exception as error:
            raise ConfigError(
                f"{user} needs the module {module!r} ({error}). "
                f"Install it: pip install '{requirement}'"
            ) from error
