"""One rank of one run on its way out: from records to the requests that carry them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from typing import Literal

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel.clock import Clock, Rows, milliseconds
from burn_telemetry._destinations.otel.gauges import Gauges
from burn_telemetry._destinations.otel.messages import Messages
from burn_telemetry._destinations.otel.outbox import Outbox
from burn_telemetry._destinations.otel.settings import Settings, Signal
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Definition, Media, Record, Resumed, Scalars
from burn_telemetry._model.values import Histogram

_FAR_AHEAD = 600.0


class Exporter:
    def __init__(self, settings: Settings, run: RunInfo) -> None:
        self._run = run
        self._messages = Messages(settings, run)
        self._gauges = Gauges(self._messages.describe)
        self._outbox = Outbox(settings, run)
        self._clock = Clock(run.state.get("clock", {}))
        self._status: str | None = run.state.get("status")
        self._status_stamp = int(run.state.get("status_stamp", 0))
        #: The call whose requests are in the outbox, so that its retry adds none.
        self._under_way: Literal["write", "close"] | None = None
        self._once = Once()

    def begin(self) -> None:
        """Announces a new run. If that fails, the next call tries again and reports it."""
        if self._status is None:
            self._put_status("running", self._run.started)
            self._put("logs", self._messages.beginning())
            with contextlib.suppress(DeliveryError):
                self._drain()

    def write(self, records: Sequence[Record]) -> None:
        if self._under_way is None:
            self._put_records(records)
            self._under_way = "write"
        self._drain()
        if refusal := self._outbox.refusal():
            raise refusal

    def close(self, status: str) -> None:
        try:
            # With a write unfinished, the status waits for `sync` behind the rest.
            if status == "running" or self._under_way == "write":
                return
            if self._under_way is None:
                ended = self._run.ended or time.time()
                self._put_status(status, ended)
                self._put("logs", [self._messages.end(ended, status)])
                self._under_way = "close"
            self._drain()
            if refusal := self._outbox.refusal():
                self._once.warn("end", f"{self._run.key}: {refusal}")
        finally:
            self._outbox.release()

    def _drain(self) -> None:
        self._outbox.drain()
        self._under_way = None
        self._run.state.update(
            clock=self._clock.state(), status=self._status, status_stamp=self._status_stamp
        )

    def _put_records(self, records: Sequence[Record]) -> None:
        if set(map(type, records)) == {Scalars}:
            self._put_rows(records, {})
            return
        rows: list[Scalars] = []
        histograms: dict[int, tuple[str, Histogram]] = {}
        for record in records:
            if isinstance(record, Scalars):
                rows.append(record)
            elif isinstance(record, Media) and isinstance(record.value, Histogram):
                histograms[len(rows)] = (record.name, record.value)
                rows.append(Scalars(*record[:5], (record.name,), ()))
            elif isinstance(record, Definition):
                self._gauges.redefine(record.name)
            elif isinstance(record, Resumed):
                self._put_status("running", record.time)
        if rows:
            self._put_rows(rows, histograms)
        if self._outbox.takes("logs"):
            self._put("logs", list(filter(None, map(self._messages.log, records))))

    def _put_rows(
        self, records: Sequence[Record], histograms: dict[int, tuple[str, Histogram]]
    ) -> None:
        rows = Rows.of(records)
        stamps, first = self._clock.stamp(rows)
        if self._clock.last / 1000 - rows.times[-1] > _FAR_AHEAD:
            self._once.warn(
                "ahead",
                f"{self._run.key} stamps points more than {_FAR_AHEAD / 60:.0f} minutes ahead, as "
                "a series has room for 1,000 a second. The backend may refuse them: log less "
                "often, or set level=epoch.",
            )
        if histograms:  # they have a timestamp and a step like any row, but no gauge
            names = [() if at in histograms else names for at, names in enumerate(rows.names)]
            rows = rows._replace(names=names)
        points, request = self._gauges.points(rows, stamps, first), self._messages.request
        self._outbox.put("metrics", points.order, lambda some: request(points.encode(some)))
        encode = self._messages.histogram
        self._put("metrics", [encode(int(stamps[at]), *each) for at, each in histograms.items()])

    def _put_status(self, status: str, when: float) -> None:
        self._status_stamp = max(int(milliseconds(when)), self._status_stamp + 1)
        past = {"running", self._status or "running"}
        self._put("metrics", [self._messages.status(self._status_stamp, status, past)])
        self._status = status

    def _put(self, signal: Signal, items: list[bytes]) -> None:
        request = self._messages.request
        self._outbox.put(signal, items, lambda some: request(b"".join(some)))
