"""Names made of config values: `telemetry.name_template` and `${run_name:lr,seed}`."""

from __future__ import annotations

import string
from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig

from burn_telemetry._capture.plain import plain
from burn_telemetry._hydra.notes import composition_of
from burn_telemetry._hydra.reading import hide_variables, is_repeatable, peek, unresolved
from burn_telemetry._hydra.site import redactor_for
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.naming import label, path_part, sweep_name


def template_of(config: DictConfig) -> str | None:
    template = peek(config, "telemetry.name_template")
    return str(template) if template else None


def fill(config: DictConfig, auto: str, job: int = 0) -> str:
    """The name of the job whose default name is `auto`."""
    template = template_of(config)
    if template is None:
        return auto
    own = {"auto": auto, "job": job, "app": peek(config, "hydra.job.name") or "run"}
    name = ""
    try:
        for text, field, spec, _ in string.Formatter().parse(template):
            name += text
            if field is not None:
                value = own[field] if field in own else _value(config, field, f"{{{field}}}")
                name += format(value, spec) if spec else auto if field == "auto" else label(value)
    except (ValueError, TypeError) as error:
        raise ConfigError(
            f"telemetry.name_template {template!r}: {error}. Its own fields are auto, app and job."
        ) from None
    return path_part(name)


def name_from(config: DictConfig, keys: Iterable[str]) -> str:
    try:
        return sweep_name({key: _value(config, key, key) for key in keys})
    except ValueError as error:
        raise ConfigError(f"${{run_name:...}}: {error}") from None


def is_set_later(config: DictConfig, key: str) -> bool:
    """Whether `key` is missing or an interpolation, and so may get its value inside the job."""
    raw = flatten(unresolved(config), ".").get(key)
    return isinstance(raw, str) and (raw == "???" or "${" in raw)


def _value(config: DictConfig, key: str, shown_as: str) -> Any:
    choices = composition_of(config).get("choices") or peek(config, "hydra.runtime.choices") or {}
    for group, choice in choices.items():
        if choice is not None and group in (key, f"{key}@_global_"):
            return choice
    raw = unresolved(config)
    leaves = flatten(raw, ".")
    value = peek(config, key)
    if value is None and leaves.get(key, "") is not None:
        raise ValueError(f"{shown_as} is not a config group, or a key that has a value by now")
    if not is_repeatable(config, key):
        raise ValueError(f"{shown_as} has another value each time it is read")
    redactor = redactor_for(config)
    shown = hide_variables(leaves.get(key), value, redactor, [])
    if repr(redactor.config({key: shown})) != repr({key: plain(value)}):
        raise ValueError(f"{shown_as} holds a secret")
    return value
