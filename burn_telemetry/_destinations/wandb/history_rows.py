"""The rows of a W&B run's history: which of them it lacks, and sending those a batch at a time.

`Run.log` hands each row to another thread and has wandb-core derive two summaries from it. Rows
that are already complete, as `wandb sync` sends them, cost a fraction of that and keep their times.
That takes internals of the SDK, so a version that lacks them gets its rows through `Run.log`.
"""

from __future__ import annotations

import functools
import json
import operator
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from burn_telemetry._destinations.wandb import account, wandb_names
from burn_telemetry.records import Media, Scalars

#: Its number, its record, and for a `Media` W&B's description of the value, if there is one.
Row = tuple[int, Scalars | Media, object]

_HEADER = struct.Struct("<cI")
_INTERNALS = operator.attrgetter(
    "_client._writer.write", "_client._drain_writer", "_asyncer.run", "_stream_id"
)
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_ROWS_HELD = """
query RowsHeld($entity: String, $project: String, $name: String!) {
  model(name: $project, entityName: $entity) { bucket(name: $name) { historyLineCount } }
}
"""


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
            clocks = wandb_names.clock_keys(record.counters)
            row.update(zip(clocks, wandb_names.clock_values(record), strict=True))
            if isinstance(record, Scalars):
                row.update(zip(map(wandb_names.key, record.names), record.values, strict=True))
            elif shown is not None:
                row[wandb_names.key(record.name)] = shown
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
        texts += map(repr, (number, runtime, *wandb_names.clock_values(record)))
        request, step, items = self._template(metrics, tuple(record.counters))
        step.num = number
        for item, text in zip(items, texts, strict=True):
            item.value_json = _NON_FINITE.get(text, text)
        return request

    def _new_template(
        self, metrics: tuple[str, ...], counters: tuple[str, ...]
    ) -> tuple[Any, Any, list[Any]]:
        # W&B's own step only counts rows: it must always rise, and ours may repeat or go back.
        keys = [
            *map(wandb_names.key, metrics),
            "_step",
            "_runtime",
            *wandb_names.clock_keys(counters),
        ]
        request = self._new_request()
        row = request.record_publish.history
        return request, row.step, [row.item.add(key=key) for key in keys]

    def _new_request(self) -> Any:
        request = self._request_type()
        request.record_publish._info.stream_id = self._stream_id
        return request


def rows_held(sdk_run: Any) -> int:
    """Asks the server. The SDK's own step follows the summary, which can overtake the rows."""
    if not sdk_run.resumed:
        return 0
    which = {"entity": sdk_run.entity, "project": sdk_run.project, "name": sdk_run.id}
    try:
        from wandb.apis.public.service_api import ServiceApi

        # It knows every kind of credentials.
        answer: Any = ServiceApi(sdk_run.settings).execute_graphql(_ROWS_HELD, which)
    except (ImportError, AttributeError, TypeError):
        answer = account.ask(sdk_run.settings.base_url, account.api_key(), _ROWS_HELD, which)
    return int(answer["model"]["bucket"]["historyLineCount"] or 0)


class SentRows:
    """Which rows W&B has, so that reopening a run neither loses nor repeats one.

    W&B acknowledges nothing before `finish`. But each record makes one row, and on resume the
    server says how many rows it holds. So the journal is replayed, and that many are passed over.
    A replay has the records of attached jobs in another order, so the state notes whose rows came
    when.
    """

    def __init__(
        self, state: dict[str, Any], filters: list[Any], held: int, restored: float | None = None
    ) -> None:
        """`held` is how many rows W&B has; `filters` are the options that select records.

        `restored` is when the run was fetched from a bucket. W&B may have rows from before then
        that were lost with their machine.
        """
        self._restored = None if restored == state.get("restored") else restored
        self._passed_restored = state.get("restored")
        if not held:
            state.update(first=0, since=0.0, settled=0, time=0.0, order=[])
        elif state.get("filters", filters) != filters:
            # Other records make rows now, so counting starts again after the last one sent.
            state.update(first=held, since=state["time"], order=[])
        state["filters"] = filters
        self._state = state
        self._held = held
        self._next: int = state.get("first", 0)
        #: Stretches of rows, each as its attached job (None for the run itself) and its length.
        self._order: list[list[Any]] = []
        stretches = defaultdict(list)
        for job, length in state.get("order", ()):
            if rows := range(self._next, min(self._next + length, held)):
                stretches[job].append(rows)
                self._order.append([job, len(rows)])
                self._next = rows.stop
        self._held_rows = {job: chain(*rows) for job, rows in stretches.items()}
        self._since: float = state.get("since", 0.0)
        self._settled: int = state.get("settled", 0)
        self._time: float = state.setdefault("time", 0.0)

    def number(self, time: float, job: int | None = None) -> int:
        """The row of the next record; -1 for one from before the filters changed."""
        if time <= self._since:
            return -1
        self._time = max(self._time, time)
        if job in self._held_rows and (row := next(self._held_rows[job], None)) is not None:
            return row
        if self._restored is not None and time > self._restored:
            self._passed_restored, self._restored = self._restored, None
            if self._next < self._held:
                self._order.append(["lost", self._held - self._next])
                self._next = self._held
        if not self._order or self._order[-1][0] != job:
            self._order.append([job, 0])
        self._order[-1][1] += 1
        self._next += 1
        return self._next - 1

    def lacks(self, row: int) -> bool:
        return row >= self._held

    def may_lack_file(self, row: int) -> bool:
        """Files travel apart from rows, and only a finished upload vouches for them."""
        return row >= min(self._settled, self._held)

    def store(self, *, finished: bool = False) -> None:
        self._state.update(time=self._time, order=self._order)
        if self._passed_restored is not None:
            self._state["restored"] = self._passed_restored
        if finished:
            self._state["settled"] = self._next
