"""History rows and summary values, sent to wandb-core a batch at a time.

`Run.log` hands each row to another thread and has wandb-core derive two summaries from it. Rows
that are already complete, as `wandb sync` sends them, cost a fraction of that and keep their times.
"""

from __future__ import annotations

import functools
import json
import struct
from collections.abc import Iterable, Mapping
from typing import Any

from wandb.proto.wandb_server_pb2 import ServerRequest  # type: ignore[attr-defined]

from burn_telemetry._destinations.wandb import names
from burn_telemetry._model.records import Media, Scalars

#: Its number, its record, and for a `Media` W&B's description of the value, if there is one.
Row = tuple[int, Scalars | Media, object]

_HEADER = struct.Struct("<cI")
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class HistoryRows:
    def __init__(self, sdk_run: Any, started: float) -> None:
        self._interface = sdk_run._interface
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

    def _publish(self, requests: Iterable[ServerRequest]) -> None:
        messages = (request.SerializeToString() for request in requests)
        data = b"".join(_HEADER.pack(b"W", len(message)) + message for message in messages)

        async def write() -> None:
            self._interface._client._writer.write(data)
            await self._interface._client._drain_writer()

        if data:
            self._interface._asyncer.run(write)

    def _request(self, number: int, record: Scalars | Media, shown: object) -> ServerRequest:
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
    ) -> tuple[ServerRequest, Any, list[Any]]:
        # W&B's own step only counts rows: it must always rise, and ours may repeat or go back.
        keys = [*map(names.key, metrics), "_step", "_runtime", *names.clock_keys(counters)]
        request = self._new_request()
        row = request.record_publish.history
        return request, row.step, [row.item.add(key=key) for key in keys]

    def _new_request(self) -> ServerRequest:
        request = ServerRequest()
        request.record_publish._info.stream_id = self._interface._stream_id
        return request
