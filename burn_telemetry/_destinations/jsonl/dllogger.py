"""Records as the lines of dllogger's `JSONStreamBackend`."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from math import isfinite
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.jsonl.lines import blanks
from burn_telemetry._destinations.jsonl.values import as_data
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.records import Level
from burn_telemetry.records import Definition, Media, Params, Record, Scalars

_GOALS = {"min": "MINIMIZE", "max": "MAXIMIZE"}


class DlloggerLines:
    """As in dllogger, NaN and infinities are bare words, which Python's `json` reads."""

    file_name = "dllogger.json"

    def __init__(self, run: RunInfo) -> None:
        self._run = run
        self._owner = {"run/id": run.id, "run/rank": run.rank, "run/destination": run.key}
        self.signature = json.dumps(self._owner)[1:-1]
        self._blanks = functools.lru_cache(256)(functools.partial(blanks, space=" "))

    def start(self) -> str:
        run = self._run
        facts = flatten({"environment": run.environment, "overrides": run.overrides})
        facts = {f"run/{name}": value for name, value in {"name": run.name, **facts}.items()}
        own = {**self._owner, **facts}
        return self._parameters(run.started, {**own, **flatten(run.config, "."), **own})

    def records(self, records: Sequence[Record]) -> str:
        lines = []
        for record in records:
            if type(record) is Scalars:
                names, values = record.names, record.values
                numbers = values if isfinite(sum(values)) else tuple(map(json.dumps, values))
                lines.append(self._log(record.time, _step(record), self._blanks(names) % numbers))
                if record.level is Level.FIT:
                    self._run.state.setdefault("summary", {}).update(
                        zip(names, values, strict=True)
                    )
            elif isinstance(record, Media):
                data = json.dumps({record.name: as_data(record.value)})
                lines.append(self._log(record.time, _step(record), data))
            elif isinstance(record, Params):
                lines.append(self._parameters(record.time, record.values))
            elif isinstance(record, Definition):
                lines.append(self._metadata(record))
        return "".join(lines)

    def end(self, status: str) -> str:
        # Scripts take the last line for the summary of the training, so it repeats that.
        run = self._run
        data = {**run.state.get("summary", {}), "run/status": status}
        return self._log(run.ended or run.started, "[]", json.dumps(data))

    def _parameters(self, time: float, values: Mapping[str, Any]) -> str:
        return self._log(time, '"PARAMETER"', json.dumps(values))

    def _metadata(self, definition: Definition) -> str:
        stage = self._run.stage_of(definition.name)[0]
        facts = {
            "unit": definition.unit,
            "format": definition.format and f":{definition.format}",
            "GOAL": _GOALS.get(definition.goal or ""),
            "STAGE": stage and ("VAL" if stage == "valid" else stage.upper()),
        }
        metadata = json.dumps({name: fact for name, fact in facts.items() if fact})
        rest = f'"metric": {json.dumps(definition.name)}, "metadata": {metadata}'
        return self._line(definition.time, "METADATA", rest)

    def _log(self, time: float, step: str, data: str) -> str:
        return self._line(time, "LOG", f'"step": {step}, "data": {data}')

    def _line(self, time: float, kind: str, rest: str) -> str:
        return (
            f'DLLL {{"timestamp": "{time:.6f}", "datetime": "{datetime.fromtimestamp(time)}", '
            f'"elapsedtime": "{time - self._run.started:.6f}", "type": "{kind}", {rest}}}\n'
        )


def _step(record: Scalars | Media) -> str:
    if record.level is Level.BATCH:
        return f"[{record.epoch}, {record.step}]"
    return f"[{record.epoch}]" if record.level is Level.EPOCH else "[]"
