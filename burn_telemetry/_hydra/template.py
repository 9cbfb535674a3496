"""`telemetry.name_template`: a team's own pattern for run names."""

from __future__ import annotations

import string
from typing import Any

from omegaconf import DictConfig

from burn_telemetry._hydra.reading import hide_variables, peek, redactor_for, unresolved
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.naming import label, path_part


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
                value = own[field] if field in own else _value(config, field)
                name += format(value, spec) if spec else auto if field == "auto" else label(value)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"telemetry.name_template {template!r}: {error}") from None
    return path_part(name)


def _value(config: DictConfig, key: str) -> Any:
    choice = (peek(config, "hydra.runtime.choices") or {}).get(key)
    if choice is not None:
        return choice
    raw = unresolved(config)
    leaves = flatten(raw, ".")
    value = peek(config, key)
    if value is None and leaves.get(key, "") is not None:
        raise ValueError(
            f"{{{key}}} is not auto, app, job, a config group, or a key that has its value "
            "before the job starts"
        )
    redactor = redactor_for(config)
    redactor.config(raw)
    shown = hide_variables(leaves.get(key), value, redactor, [])
    if redactor.config({key: shown}) != {key: value}:
        raise ValueError(f"{{{key}}} holds a secret")
    return value
