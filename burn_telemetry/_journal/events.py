"""Records other than rows of numbers, as the JSON objects that a journal holds."""

from __future__ import annotations

from typing import Any

from burn_telemetry._journal.frames import EVENT, json_frame
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    Definition,
    EpochEnd,
    Level,
    Media,
    Params,
    Plan,
    Record,
    Resumed,
    Rewind,
)

_TYPES: dict[str, Any] = {
    "media": Media,
    "params": Params,
    "define": Definition,
    "artifact": Artifact,
    "alias": Alias,
    "epoch": EpochEnd,
    "plan": Plan,
    "rewind": Rewind,
}
_NAMES = {record_type: name for name, record_type in _TYPES.items()}
_FIELD_TYPES: dict[str, Any] = {
    "time": int | float,
    **dict.fromkeys(("step", "epoch"), int),
    **dict.fromkeys(("steps", "epochs"), int | None),
    **dict.fromkeys(("name", "existing"), str),
    **dict.fromkeys(("unit", "format", "goal", "stage", "reduce"), str | None),
    **dict.fromkeys(("values", "counters", "value"), dict),
}


def event_frame(record: Record, media: MediaStore) -> bytes:
    fields = record._asdict()
    if isinstance(record, Media):
        fields.update(value=media.put(record.value), counters=dict(record.counters))
    elif isinstance(record, Artifact):
        del fields["path"]
    return json_frame(EVENT, {"type": _NAMES[type(record)], **fields})


def parse_event(event: dict[str, Any], folder: RunFolder) -> Record | None:
    """The record an event stands for, if any. A `Media` still holds its value's description."""
    if event["type"] == "start" and event["attempt"]:
        return Resumed(event["time"], event["attempt"])
    record_type = _TYPES.get(event["type"])
    if record_type is None:
        return None
    if record_type is Artifact:
        event["path"] = folder.artifact(event["name"])
    elif record_type is Alias:
        folder.artifact(event["name"])
    elif record_type is Media:
        event["level"] = Level(event["level"])
    for name in record_type._fields:
        if not isinstance(event[name], _FIELD_TYPES.get(name, object)):
            raise ValueError(f"the field {name!r} has the wrong type")
    record: Record = record_type(*(event[name] for name in record_type._fields))
    return record
