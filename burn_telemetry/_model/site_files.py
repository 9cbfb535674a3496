"""The files in `BURN_TELEMETRY_DEFAULTS`, and their `redact` rules, which need no Hydra."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.options import as_list

VARIABLE = "BURN_TELEMETRY_DEFAULTS"


def read_site_files(*folders: str) -> tuple[tuple[str, bytes], ...]:
    """The path and content of each. A relative name is in the first of `folders` that has it."""
    files = []
    for name in filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(os.pathsep))):
        paths = [os.path.abspath(Path(folder, os.path.expanduser(name))) for folder in folders]
        path = next(filter(os.path.exists, paths), paths[0])
        try:
            files.append((path, Path(path).read_bytes()))
        except OSError as error:
            raise ConfigError(
                f"{VARIABLE} names {path}, which cannot be read: {error.strerror}"
            ) from None
    return tuple(files)


def site_rules() -> list[str]:
    """For code that composes no config. Raises `ConfigError` rather than leave a rule out."""
    rules = []
    # The app may have left the folder that it was started in, which the shell's variable keeps.
    for path, data in read_site_files("", os.environ.get("PWD", "")):
        import yaml

        try:
            given = sections(yaml.safe_load(data))["telemetry"].get("redact") or []
        except (ConfigError, yaml.YAMLError) as error:
            raise ConfigError(f"{path}, a file in {VARIABLE}: {reason(error)}") from None
        rules += as_list(given)
    return rules


def sections(content: Any) -> dict[str, dict[Any, Any]]:
    """The `telemetry` and `logger` of one file."""
    top = mapping("the file", content)
    if stray := [key for key in top if key not in ("telemetry", "logger")]:
        raise ConfigError(f"its keys are `telemetry` and `logger`, not {stray[0]!r}")
    return {key: mapping(key, top.get(key)) for key in ("telemetry", "logger")}


def mapping(where: str, value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict | None):
        raise ConfigError(f"{where} must be a mapping: the file sets defaults, and chooses nothing")
    return value or {}


def reason(error: Exception) -> str:
    """Why a file was refused. YAML's own message would quote the line, which may hold a secret."""
    if mark := getattr(error, "problem_mark", None):
        return f"line {mark.line + 1} is not YAML: {getattr(error, 'problem', '')}"
    return str(error).partition("\n")[0]
