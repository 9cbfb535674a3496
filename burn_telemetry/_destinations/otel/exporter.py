"""One rank of one run on its way out: from records to the requests that carry them."""

from __future__ import annotations

import contextlib
import functools
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from burn_telemetry import __version__
from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel import log_records, metric_names, wire
from burn_telemetry._destinations.otel.attributes import attributes, of_other_rank, resource
from burn_telemetry._destinations.otel.gauges import GaugePoints, milliseconds
from burn_telemetry._destinations.otel.metric_batches import (
    Batches,
    Stamped,
    Timeline,
    gauge_message,
)
from burn_telemetry._destinations.otel.outbox import Outbox
from burn_telemetry._destinations.otel.routes import Settings, Signal
from burn_telemetry._destinations.otel.traces import TraceEncoder
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry.records import Resumed, Scalars, ScalarTable, Span

# Seconds by which a row may reach the journal after its own time, as when it waited for a device.
_LATE_ROWS = 1.0


class Exporter:
    """Each item belongs to a part, such as "logs". A refusal names the parts to send again.

    Requests of metrics follow each other in time. Prometheus adds a sample of `target_info` at each
    request's first and last time, and by default refuses the whole request if that would go back.
    """

    def __init__(self, settings: Settings, run: RunInfo) -> None:
        self._run = run
        self._about = resource(settings, run)
        #: Serialised, by `RunInfo.from_rank`.
        self._resources: dict[int | None, bytes] = {}
        scope = InstrumentationScope(name="burn_telemetry", version=__version__)
        self._scope = scope.SerializeToString()
        self._batches = Batches(run, delta=settings.delta_histograms)
        self._spans = TraceEncoder(run)
        self._outbox = Outbox(settings, run)
        self._status: str | None = run.state.get("status")
        self._status_stamp = int(run.state.get("status_stamp", 0))
        self._heartbeat, self._last_beat = settings.heartbeat, time.monotonic()
        #: The call whose requests are in the outbox, so that its retry adds none.
        self._under_way: Literal["write", "close"] | None = None
        self._announced: set[str] = set()
        #: When the last round of delivery ended, and the timestamp of the last heartbeat.
        self._round_ended, self._beat_stamp = run.started, 0
        if self._status is None:
            self._put_metrics([self._status_gauge("start-metrics", "running", run.started)])
            self._put("logs", "start-logs", log_records.beginning(run))

    def write(self, records: Sequence[Any]) -> None:
        if self._under_way is None:
            self._put_start_again()
            self._put_records(records)
            self._under_way = "write"
        self._drain()
        refusal = self._outbox.refusal()
        self._batches.settle(
            refused=bool(refusal and re.search("gauges|histograms", refusal.part or ""))
        )
        if refusal:
            raise refusal

    def after_interval(self) -> None:
        if self._under_way is not None:
            return
        with contextlib.suppress(DeliveryError):  # the next write or the close reports it
            self._drain()
        # This round has delivered all that was logged when the one before it ended.
        delivered_until, self._round_ended = self._round_ended, time.time()
        if self._heartbeat and time.monotonic() - self._last_beat >= self._heartbeat:
            self._beat(delivered_until - _LATE_ROWS)

    def _beat(self, when: float) -> None:
        """Its timestamp lags a little, so that no row which is still to come lies before it."""
        stamp = max(int(milliseconds(when)), self._batches.clock.newest)
        if stamp > self._beat_stamp and not self._outbox.has_pending("metrics"):
            self._last_beat, self._beat_stamp = time.monotonic(), stamp
            self._batches.clock.advance(stamp)
            beat = gauge_message(
                metric_names.HEARTBEAT, stamp, [({}, min(stamp / 1000, time.time()))]
            )
            self._outbox.offer(self._requests(None)(beat))

    def close(self, status: str) -> None:
        run = self._run
        try:
            # With a write unfinished, the status waits for `sync` behind the rest.
            if status == "running" or self._under_way == "write":
                return
            if self._under_way is None:
                self._put_start_again()
                if status != self._status or "end-" in (run.resending or ""):
                    ended = run.ended or time.time()
                    self._put_metrics([self._status_gauge("end-metrics", status, ended)])
                    self._put("logs", "end-logs", [log_records.end(run, ended, status)])
                self._under_way = "close"
            self._drain()
            if refusal := self._outbox.refusal():
                raise refusal
        finally:
            self._outbox.release()

    def _drain(self) -> None:
        self._outbox.drain()
        self._under_way = None
        self._run.state.update(status=self._status, status_stamp=self._status_stamp)
        self._run.state["clock"] = self._batches.clock.state()

    def _put_records(self, records: Sequence[Any]) -> None:
        rank = self._run.from_rank
        others = [record for record in records if type(record) not in (Scalars, ScalarTable)]
        if self._outbox.takes("metrics"):
            statuses = [
                self._status_gauge("start-metrics", "running", record.time)
                for record in others
                if isinstance(record, Resumed) and self._run.resending is None
            ]
            points, items = self._batches.encode(records, others)
            self._put_metrics([*statuses, *items], points, rank)
        if self._outbox.takes("logs"):
            logs = (log_records.of(self._run, record) for record in others)
            self._put("logs", "logs", list(filter(None, logs)), rank)
        if self._outbox.takes("traces"):
            spans = [self._spans.encode(record) for record in others if isinstance(record, Span)]
            self._put("traces", "traces", spans, rank)

    def _put_start_again(self) -> None:
        run = self._run
        parts = set((run.resending or "").split(",")) - self._announced
        self._announced |= parts
        if "start-metrics" in parts:
            stamp = int(milliseconds(run.started))
            gauge = gauge_message(metric_names.STATUS, stamp, [({"status": "running"}, 1)])
            self._put_metrics([Stamped(stamp, "start-metrics", gauge)])
        if "start-logs" in parts:
            self._put("logs", "start-logs", log_records.beginning(run))

    def _status_gauge(self, part: str, status: str, when: float) -> Stamped:
        """A gauge that is 1 for `status`, and 0 for those that it replaces."""
        later = self._status_stamp + (status != self._status)
        self._status_stamp = max(int(milliseconds(when)), later, self._batches.clock.newest)
        past = sorted({"running", self._status or "running"} - {status})
        points = [({"status": each}, int(each == status)) for each in (*past, status)]
        self._status, stamp = status, self._status_stamp
        return Stamped(stamp, part, gauge_message(metric_names.STATUS, stamp, points))

    def _put_metrics(
        self, items: list[Stamped], points: GaugePoints | None = None, rank: int | None = None
    ) -> None:
        request = self._requests(rank)
        wanted = [item for item in items if self._is_wanted(item.part)]
        timeline = Timeline(points if self._is_wanted("gauges") else None, wanted)
        self._batches.clock.advance(timeline.latest)
        self._outbox.put(
            "metrics", timeline.order, lambda at: request(timeline.encode(at)), timeline.parts
        )

    def _put(self, signal: Signal, part: str, items: list[bytes], rank: int | None = None) -> None:
        if self._is_wanted(part):
            request = self._requests(rank)
            self._outbox.put(
                signal, items, lambda some: request(b"".join(some)), lambda some: {part: some}
            )

    def _is_wanted(self, part: str) -> bool:
        return not self._run.resending or part in self._run.resending.split(",")

    def _requests(self, rank: int | None) -> Callable[[bytes], bytes]:
        """Makes requests of what another `rank` has logged; with None, of this rank's own."""
        if rank not in self._resources:
            about = self._about if rank is None else of_other_rank(self._about, rank)
            self._resources[rank] = Resource(attributes=attributes(about)).SerializeToString()
        return functools.partial(wire.request, self._resources[rank], self._scope)
