"""JSON Schemas for editors, from the dataclasses that declare the options."""

from __future__ import annotations

import dataclasses
import inspect
import re
import types
import typing
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from burn_telemetry._hydra import catalog
from burn_telemetry._hydra.schema import HydraTelemetry, defaults_of
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.metrics import REDUCTIONS
from burn_telemetry._model.notices import warn
from burn_telemetry._model.options import option_types
from burn_telemetry._model.records import Level

Schema = dict[str, Any]

_DIALECT = "http://json-schema.org/draft-07/schema#"  # the latest that all YAML editors know
_NULL: Schema = {"type": "null"}
#: An interpolation or `???`, which may stand for a value of any type.
_DEFERRED: Schema = {"$ref": "#/definitions/deferred"}
_PLAIN: dict[Any, Schema] = {
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    # Some YAML parsers take `1e3` for text, where OmegaConf reads a number.
    float: {"type": ["number", "string"], "pattern": r"^[-+]?(\d+\.?\d*([eE][-+]?\d+)?|inf)$"},
    str: {"type": ["string", "number"]},
    Path: {"type": "string"},
    type(None): _NULL,
}
#: The keywords of an entry in `telemetry.metrics`.
_METRIC: dict[str, Any] = {
    **dict.fromkeys(("unit", "format", "stage"), str),
    "goal": Literal["min", "max", "minimize", "maximize"],
    "reduce": Literal[REDUCTIONS],
    "warmup": int,
}


def experiment_schema() -> Schema:
    """For a file with `# @package _global_`, a primary config or a file of defaults."""
    definitions = _definitions()
    title = "A Hydra config with burn-telemetry's `logger` and `telemetry`"
    return _document(title, {"type": ["object", "null"], "properties": _top_level()}, definitions)


def logger_schema() -> Schema:
    """For a file in `conf/logger`, with or without `# @package _global_`."""
    definitions = _definitions()
    body: Schema = dict(definitions["logger"], type=["object", "null"])
    body["properties"] = body["properties"] | _top_level()
    return _document("An option of burn-telemetry's `logger` group", body, definitions)


def _document(title: str, body: Schema, definitions: Schema) -> Schema:
    return {"$schema": _DIALECT, "title": title, **body, "definitions": definitions}


def _top_level() -> Schema:
    choice = {"type": ["string", "array", "null"], "examples": catalog.options()}
    groups = dict.fromkeys(("logger", "/logger", "override logger", "override /logger"), choice)
    entry = {"type": ["string", "object"], "properties": groups}
    return {
        "defaults": {"type": "array", "items": entry},
        "logger": {"$ref": "#/definitions/logger"},
        "telemetry": {"$ref": "#/definitions/telemetry"},
    }


def _definitions() -> Schema:
    classes = {}
    for kind in catalog.destinations():
        try:
            classes[kind] = catalog.class_of(kind)
        except ConfigError as error:
            warn(f"logger.{kind} is left out of the schema: {error}")
    refs = {kind: {"$ref": f"#/definitions/logger.{kind}"} for kind in classes}
    targets = {kind: catalog.target_of(kind) for kind in classes}
    by_target = [{"if": _has_target({"const": targets[k]}), "then": refs[k]} for k in classes]
    # Under a destination's name, another `_target_` is the app's own, such as Lightning's logger.
    by_name = {
        kind: {"if": _has_target({}), "then": {"allOf": by_target}, "else": refs[kind]}
        for kind in classes
    }
    telemetry = _options(HydraTelemetry)
    keywords = {name: _value(hint, optional=True) for name, hint in _METRIC.items()}
    telemetry["properties"]["metrics"]["additionalProperties"] = _closed(keywords)
    return {
        "deferred": {"type": "string", "pattern": r"\$\{|^\?\?\?$"},
        "telemetry": telemetry,
        "logger": {"properties": by_name, "additionalProperties": {"allOf": by_target}},
        **{f"logger.{kind}": _options(cls, targets[kind]) for kind, cls in classes.items()},
    }


def _has_target(value: Schema) -> Schema:
    return {"type": "object", "required": ["_target_"], "properties": {"_target_": value}}


def _options(cls: type, target: str | None = None) -> Schema:
    hints, defaults = option_types(cls), defaults_of(cls)
    properties: Schema = {}
    if target is not None:
        properties = {"_target_": {"const": target}, "_convert_": {}, "_recursive_": {}}
    for field in dataclasses.fields(cls):
        if field.init:
            default = defaults.get(field.name, "???")
            value = properties[field.name] = _value(hints[field.name], optional=default is None)
            if "doc" in field.metadata:
                value["description"] = field.metadata["doc"]
            if default != "???" and default not in (float("inf"), float("-inf")):
                value["default"] = default
    summary = " ".join((inspect.getdoc(cls) or "").partition("\n\n")[0].split())
    return {"description": summary, **_closed(properties)}


def _closed(properties: Schema) -> Schema:
    """A mapping with only these keys. It may also be null or an interpolation."""
    return {**_or_deferred("object"), "properties": properties, "additionalProperties": False}


def _or_deferred(kind: str) -> Schema:
    return {"anyOf": [{"type": [kind, "null"]}, _DEFERRED]}


def _value(hint: Any, *, optional: bool = False) -> Schema:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (Mapping, dict):
        return {**_or_deferred("object"), "additionalProperties": _value(args[1] if args else Any)}
    kinds = list(args) if origin in (typing.Union, types.UnionType) else [hint]
    if Level in kinds:  # its `str` and `int` are only the other spellings of a level
        kinds = [kind for kind in kinds if kind not in (str, int)]
    options = [option for kind in kinds for option in _spellings(kind)]
    return {} if {} in options else {"anyOf": [*options, *[_NULL] * optional, _DEFERRED]}


def _spellings(hint: Any) -> list[Schema]:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if hint is Level:
        return [*_choices(level.name.lower() for level in Level), {"enum": list(map(int, Level))}]
    if origin is Literal:
        return _choices(args)
    if origin in (Sequence, list):
        item = _value(args[0] if args else Any)
        return [{"type": "array", "items": item}, *([_PLAIN[str], _NULL] if args == (str,) else [])]
    if origin in (Mapping, dict):
        return [_value(hint)]
    return [_PLAIN.get(hint, {}) if isinstance(hint, type) else {}]


def _choices(choices: Iterable[Any]) -> list[Schema]:
    """Editors complete from the list. The pattern lets choices match in any case, as they do."""
    listed = list(choices)
    words = (
        "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else re.escape(c) for c in str(choice))
        for choice in listed
    )
    return [{"enum": listed}, {"type": "string", "pattern": f"^({'|'.join(words)})$"}]
