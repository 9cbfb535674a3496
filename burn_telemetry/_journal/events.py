"""Records other than rows of numbers, as JSON objects. Their annotations say how."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from burn_telemetry._journal.frames import EVENT, FORMAT_VERSION, json_frame
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.records import EVENTS, ArtifactName, Entry, Level
from burn_telemetry._model.values import Value

#: Format 2 had a type of its own for what is now a field.
_OLDER_TYPES: dict[str, dict[str, Any]] = {
    "side_media": {"type": "media", "side": True},
    "static_media": {"type": "media", "static": True},
}


def event_fields(record: Entry, media: MediaStore | None = None) -> dict[str, Any]:
    """`media` is needed for a record that holds a logged value."""
    fields: dict[str, Any] = {"type": _name_of(type(record))}
    for (name, hint), value in zip(_hints(fields["type"]).items(), record, strict=True):
        if hint == Value and media is not None:
            fields[name] = media.put(value)
        elif hint is not Path:
            fields[name] = dict(value) if isinstance(value, Mapping) else value
    return fields


def event_frame(record: Entry, media: MediaStore | None = None) -> bytes:
    return json_frame(EVENT, event_fields(record, media))


def start_frame(info: RunIdentity, attempt: int, **more: Any) -> bytes:
    """The first frame of a journal, with every field of `info` that does not follow from others."""
    start = {"type": "start", "format": FORMAT_VERSION, "time": time.time(), "attempt": attempt}
    for field in dataclasses.fields(RunIdentity):
        if field.name not in ("dir", "host"):
            value = getattr(info, field.name)
            start[field.name] = value._asdict() if hasattr(value, "_asdict") else value
    return json_frame(EVENT, start | more)


def parse_event(event: dict[str, Any], folder: RunFolder) -> Any:
    """The record, or None for an unknown type. A `Media` still holds its value's description."""
    if event["type"] in _OLDER_TYPES:
        event = event | _OLDER_TYPES[event["type"]]
    kind = EVENTS.get(event["type"])
    if kind is None:
        return None
    values: list[Any] = []
    for name, hint in _hints(event["type"]).items():
        if name not in event and hint is not Path:
            values.append(kind._field_defaults[name])
        elif hint is Path:
            values.append(folder.artifact(event["name"]))
        elif hint is Level:
            values.append(Level(event[name]))
        elif hint == ArtifactName:
            folder.artifact(event[name])
            values.append(event[name])
        elif _fits(event[name], dict if hint == Value else hint):
            values.append(event[name])
        else:
            raise ValueError(f"the field {name!r} has the wrong type")
    return kind(*values)


@functools.cache
def _name_of(kind: Any) -> str:
    return next(name for name, declared in EVENTS.items() if declared is kind)


@functools.cache
def _hints(name: str) -> dict[str, Any]:
    return get_type_hints(EVENTS[name], include_extras=True)


@functools.cache
def _parts_of(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(hint), get_args(hint)


def _fits(value: Any, hint: Any) -> bool:
    """Whether a value from JSON is what the annotation `hint` asks for."""
    if hint is Any or type(value) is hint:
        return True
    origin, arguments = _parts_of(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, argument) for argument in arguments)
    if origin is not None:  # a mapping or a sequence
        container = dict if origin is Mapping else list
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, container) or arguments[-1] is Any:
            return isinstance(value, container)
        return all(_fits(item, arguments[-1]) for item in items)
    return hint is float and type(value) is int
