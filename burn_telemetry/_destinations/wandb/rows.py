"""History rows and summary values, sent to wandb-core a batch at a time.

`Run.log` hands each row to another thread and has wandb-core derive two summaries from it. Rows
that are already complete, as `wandb sync` sends them, cost a fraction of that and keep their times.
That takes internals of the SDK, so a version that lacks them gets its rows through `Run.log`.
"""

from __future__ import annotations

import functools
import json
import operator
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from burn_telemetry._destinations.wandb import names
from burn_telemetry.records import Media, Scalars

#: Its number, its record, and for a `Media` W&B's description of the value, if there is one.
Row = tuple[int, Scalars | Media, object]

_HEADER = struct.Struct("<cI")
_INTERNALS = operator.attrgetter(
    "_client._writer.write", "_client._drain_writer", "_asyncer.run", "_stream_id"
)
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def history_of(sdk_run: Any, started: float) -> PublicRows | DirectRows:
    try:
        return DirectRows(sdk_run, started)
    except (ImportError, AttributeError, KeyError):
        return PublicRows(sdk_run, started)


class PublicRows:
    def __init__(self, sdk_run: Any, started: float) -> None:
        self._sdk_run, self._started = sdk_run, started
        # W&B drops a row whose number is below its own count, which may be ahead of its rows.
        self._least = sdk_run.step

    def send(self, rows: Iterable[Row]) -> None:
        for number, record, shown in rows:
            row: dict[str, object] = {"_runtime": max(record.time - self._started, 0.0)}
            clocks = names.clock_keys(record.counters)
            row.update(zip(clocks, names.clock_values(record), strict=True))
            if isinstance(record, Scalars):
                row.update(zip(map(names.key, record.names), record.values, strict=True))
            elif shown is not None:
                row[names.key(record.name)] = shown
            step = max(number, self._least)
            self._sdk_run.log(row, step=step, commit=True)
            self._least = step + 1

    def send_summary(self, values: Mapping[str, object]) -> None:
        if values:
            self._sdk_run.summary.update(dict(values))


class DirectRows:
    def __init__(self, sdk_run: Any, started: float) -> None:
        from wandb.proto import wandb_server_pb2

        self._request_type = vars(wandb_server_pb2)["ServerRequest"]
        self._write, self._drain, self._run_async, self._stream_id = _INTERNALS(sdk_run._interface)
        self._started = started
        self._template = functools.lru_cache(1024)(self._new_template)

    def send(self, rows: Iterable[Row]) -> None:
        self._publish(self._request(*row) for row in rows)

    def send_summary(self, values: Mapping[str, object]) -> None:
        if values:
            request = self._new_request()
            for key, value in values.items():
                request.record_publish.summary.update.add(key=key, value_json=json.dumps(value))
            self._publish([request])

    def _publish(self, requests: Iterable[Any]) -> None:
        messages = (request.SerializeToString() for request in requests)
        data = b"".join(_HEADER.pack(b"W", len(message)) + message for message in messages)

        async def write() -> None:
            self._write(data)
            await self._drain()

        if data:
            self._run_async(write)

    def _request(self, number: int, record: Scalars | Media, shown: object) -> Any:
        if isinstance(record, Scalars):
            metrics, texts = record.names, list(map(repr, record.values))
        else:
            metrics, texts = ((), []) if shown is None else ((record.name,), [json.dumps(shown)])
        runtime = round(max(record.time - self._started, 0.0), 6)
        texts += map(repr, (number, runtime, *names.clock_values(record)))
        request, step, items = self._template(metrics, tuple(record.counters))
        step.num = number
        for item, text in zip(items, texts, strict=True):
            item.value_json = _NON_FINITE.get(text, text)
        return request

    def _new_template(
        self, metrics: tuple[str, ...], counters: tuple[str, ...]
    ) -> tuple[Any, Any, list[Any]]:
        # W&B's own step only counts rows: it must always rise, and ours may repeat or go back.
        keys = [*map(names.key, metrics), "_step", "_runtime", *names.clock_keys(counters)]
        request = self._new_request()
        row = request.record_publish.history
        return request, row.step, [row.item.add(key=key) for key in keys]

    def _new_request(self) -> Any:
        request = self._request_type()
        request.record_publish._info.stream_id = self._stream_id
        return request
