"""Checking what is said about a metric, in `run.define` or in `telemetry.metrics`."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from burn_telemetry._model.errors import ConfigError

REDUCTIONS = ("mean", "sum", "min", "max", "last", "rate")
_KEYWORDS = ("unit", "format", "goal", "stage", "reduce", "warmup")


def check_metrics(metrics: Any) -> dict[str, dict[str, Any]]:
    """`telemetry.metrics` in its one spelling, or a `ConfigError` that names the wrong entry."""
    checked = {}
    for name, facts in metrics.items():
        try:
            if not isinstance(facts, Mapping | None):
                raise TypeError("it must be a mapping, such as {goal: max}")
            checked[str(name)] = check_facts(facts or {})
        except (TypeError, ValueError) as error:
            raise ConfigError(f"telemetry.metrics.{name}: {error}") from None
    return checked


def check_facts(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `define` that are given."""
    return {key: _checked(key, value) for key, value in facts.items() if value is not None}


def _checked(key: str, value: Any) -> str | int:
    if key not in _KEYWORDS:
        hint = ". Write a nested name with slashes" if isinstance(value, Mapping) else ""
        raise ValueError(f"unknown key {key!r}: use {', '.join(_KEYWORDS)}{hint}")
    if key == "warmup":
        if not isinstance(value, numbers.Integral) or int(value) < 0:
            raise ValueError(f"warmup must be 0 or more, as a whole number, not {value!r}")
        return int(value)
    if key == "format" and isinstance(value, float):
        raise TypeError(f"format must be a string, not the number {value}: put it in quotes")
    if not isinstance(value, str):
        raise TypeError(f"{key} must be a string, not {type(value).__name__}")
    choices = {"goal": ("min", "max"), "reduce": REDUCTIONS}.get(key)
    if choices is not None:
        value = value.lower()
        value = {"minimize": "min", "maximize": "max"}.get(value, value)
        if value not in choices:
            raise ValueError(f"unknown {key} {value!r}: use one of {', '.join(choices)}")
    elif key == "format":
        value = value.removeprefix("{").removesuffix("}").removeprefix(":")
        try:
            format(1 if value.endswith("d") else 1.0, value)
        except ValueError:
            raise ValueError(f"format must be a format spec such as '.3f', not {value!r}") from None
    return str(value)
