"""Records as lines of strict JSON."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.jsonl.values import as_data, strict_json
from burn_telemetry._model.records import Level
from burn_telemetry._process.system import relative_path
from burn_telemetry.records import (
    Alert,
    Alias,
    Artifact,
    Definition,
    EpochEnd,
    Media,
    Params,
    Plan,
    Record,
    Resumed,
    Retract,
    Rewind,
    Scalars,
)

_TYPES: dict[type, str] = {
    Params: "params",
    Definition: "define",
    Artifact: "artifact",
    Alias: "alias",
    EpochEnd: "epoch_end",
    Plan: "plan",
    Resumed: "resumed",
    Rewind: "rewind",
    Retract: "retract",
    Alert: "alert",
}


class JsonLines:
    file_name = "metrics.jsonl"

    def __init__(self, run: RunInfo) -> None:
        self._run = run
        self._owner = {"type": "start", "id": run.id, "rank": run.rank, "destination": run.key}
        self.signature = strict_json(self._owner)[1:-1]
        self._template = functools.lru_cache(256)(_template)

    def start(self) -> str:
        run = self._run
        names = ("name", "project", "tags", "config", "overrides", "environment")
        facts = {name: getattr(run, name) for name in names}
        sweep = run.sweep and run.sweep._asdict()
        return _line({**self._owner, "time": run.started, **facts, "sweep": sweep})

    def records(self, records: Sequence[Record]) -> str:
        lines = []
        for record in records:
            if type(record) is Scalars:
                step, epoch, time, level, counters, names, values, _ = record
                numbers: tuple[Any, ...] = (step, epoch, time, *counters.values(), *values)
                if not isfinite(sum(numbers)):
                    numbers = tuple(map(strict_json, numbers))
                lines.append(self._template(level, names, *counters) % numbers)
            elif (fields := self._fields(record)) is not None:
                lines.append(_line(fields))
        return "".join(lines)

    def end(self, status: str) -> str:
        run = self._run
        return _line({"type": "end", "time": run.ended, "status": status, "error": run.error})

    def _fields(self, record: Record) -> dict[str, Any] | None:
        fields = record._asdict()
        if isinstance(record, Media):
            kind = type(record.value).__name__.lower()
            fields.update(level=record.level.name.lower(), value=as_data(record.value))
            del fields["side"], fields["static"]
            return {"type": kind, **fields}
        if isinstance(record, Artifact):
            fields["path"] = relative_path(record.path, self._run.dir)
        elif isinstance(record, Params):
            fields["params"] = fields.pop("values")
        return {"type": _TYPES[type(record)], **fields} if type(record) in _TYPES else None


def _line(fields: dict[str, Any]) -> str:
    return strict_json(fields) + "\n"


def _template(level: Level, names: tuple[str, ...], *counters: str) -> str:
    """A row's line but for its numbers: filling it in is far cheaper than `json.dumps`."""
    return (
        f'{{"type":"metrics","step":%s,"epoch":%s,"time":%s,"level":"{level.name.lower()}",'
        f'"counters":{blanks(counters)},"data":{blanks(names)}}}\n'
    )


def blanks(names: Iterable[str], space: str = "") -> str:
    """A JSON object with `%s` for each value."""
    pairs = (f"{json.dumps(name).replace('%', '%%')}:{space}%s" for name in names)
    return "{" + f",{space}".join(pairs) + "}"
