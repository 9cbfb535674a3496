"""All but the gauges as OTLP messages: the resource, status, histograms and log records."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.sdk.resources import OTELResourceDetector

from burn_telemetry import __version__
from burn_telemetry._capture.plain import plain
from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.otel import wire
from burn_telemetry._destinations.otel.clock import NANOSECONDS, milliseconds
from burn_telemetry._destinations.otel.names import STATUS, metric_name
from burn_telemetry._destinations.otel.settings import Settings
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.records import Alias, Artifact, Media, Params, Record, Resumed, Rewind
from burn_telemetry._model.values import Histogram

_ITEMS_FIELD = 2  # of ScopeMetrics and of ScopeLogs
# Stores drop a series that has a very long label.
_LONGEST_LABEL = 1000
_SEVERITIES = {
    "INFO": logs_pb2.SEVERITY_NUMBER_INFO,
    "WARN": logs_pb2.SEVERITY_NUMBER_WARN,
    "ERROR": logs_pb2.SEVERITY_NUMBER_ERROR,
}
_END_SEVERITIES = {"finished": "INFO", "failed": "ERROR", "killed": "ERROR"}


class Messages:
    """Serialises the parts of one run. Items of one signal can be joined into a request."""

    def __init__(self, settings: Settings, run: RunInfo) -> None:
        self._run = run
        self._delta = settings.delta_histograms
        # A resource that changed when the job moved would cut each of its curves in two.
        self._home = run.state.setdefault("home", {"host": run.host, "device": run.device})
        resource = Resource(attributes=_attributes(_resource(settings, run, **self._home)))
        self._resource = resource.SerializeToString()
        scope = InstrumentationScope(name="burn_telemetry", version=__version__)
        self._scope = scope.SerializeToString()

    def request(self, items: bytes) -> bytes:
        return wire.request(self._resource, self._scope, items)

    def describe(self, name: str, logged: str | None) -> bytes:
        return self._metric(name, logged).SerializeToString()

    def status(self, stamp: int, current: str, past: set[str]) -> bytes:
        """A gauge that is 1 for the `current` status, and 0 for those it replaces."""
        metric = metrics_pb2.Metric(name=STATUS)
        for status in (*sorted(past - {current}), current):
            metric.gauge.data_points.add(
                time_unix_nano=stamp * NANOSECONDS,
                as_int=int(status == current),
                attributes=_attributes({"status": status}),
            )
        return wire.nested(_ITEMS_FIELD, metric.SerializeToString())

    def histogram(self, stamp: int, logged: str, value: Histogram) -> bytes:
        metric = self._metric(metric_name(logged), logged)
        metric.histogram.aggregation_temporality = (
            metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
            if self._delta
            else metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
        )
        # A start time of its own says that it does not add to the one before.
        point = metric.histogram.data_points.add(
            start_time_unix_nano=(stamp - 1) * NANOSECONDS, time_unix_nano=stamp * NANOSECONDS
        )
        buckets: dict[float, int] = {}  # bounds must rise, and edges may be equal
        for bound, count in zip(value.edges[1:], value.counts, strict=True):
            buckets[bound] = buckets.get(bound, 0) + count
        if buckets:
            point.explicit_bounds.extend(buckets)
            point.bucket_counts.extend([*buckets.values(), 0])
            point.count = sum(buckets.values())
            point.min, point.max = value.edges[0], value.edges[-1]
        if math.isfinite(value.sum):
            point.sum = value.sum
        return wire.nested(_ITEMS_FIELD, metric.SerializeToString())

    def beginning(self) -> list[bytes]:
        run = self._run
        environment = {**run.environment, "overrides": run.overrides}
        return [
            _log(run.started, "run.start", f"{run.name} started", {"status": "running"}),
            _log(run.started, "run.config", _json(run.config)),
            _log(run.started, "run.environment", _json(environment)),
        ]

    def end(self, time: float, status: str) -> bytes:
        run = self._run
        attributes = {"status": status, "exception.stacktrace": run.error}
        severity = _END_SEVERITIES.get(status, "WARN")
        return _log(time, "run.end", f"{run.name} {status}", attributes, severity)

    def log(self, record: Record) -> bytes | None:
        """The log record for a text or an event, if `record` is one."""
        if isinstance(record, Media) and isinstance(record.value, str):
            where = {"name": record.name, "step": record.step, "epoch": record.epoch}
            counters = {f"counter.{name}": value for name, value in record.counters.items()}
            return _log(record.time, "run.text", record.value, where | counters)
        if isinstance(record, Params):
            return _log(record.time, "run.params", _json(record.values))
        if isinstance(record, Artifact):
            artifact = {"name": record.name, "step": record.step, "path": str(record.path)}
            return _log(record.time, "run.artifact", f"stored {record.name}", artifact)
        if isinstance(record, Alias):
            alias = {"name": record.name, "existing": record.existing}
            return _log(record.time, "run.alias", f"{record.name} is {record.existing}", alias)
        if isinstance(record, Resumed):
            moved = self._run.host if self._run.host != self._home["host"] else None
            attempt = {"status": "running", "attempt": record.attempt, "host": moved}
            return _log(record.time, "run.resume", f"{self._run.name} resumed", attempt)
        if isinstance(record, Rewind):
            body = f"went back to step {record.step}"
            return _log(record.time, "run.rewind", body, {"step": record.step})
        return None

    def _metric(self, name: str, logged: str | None) -> metrics_pb2.Metric:
        metric = metrics_pb2.Metric(name=name)
        if logged is None:
            return metric
        if logged != name:
            metric.description = utf8(logged)
        if definition := self._run.definitions.get(logged):
            metric.unit = utf8(definition.unit or "")
            known = {key: getattr(definition, key) for key in ("goal", "stage", "format")}
            metric.metadata.extend(_attributes(known))
        return metric


def _resource(settings: Settings, run: RunInfo, host: str, device: str) -> dict[str, Any]:
    # Prometheus tells runs apart by this alone, and shows it in legends.
    instance = f"{run.name}@{run.id}" + (f"/rank{run.rank}" if run.rank else "")
    own: dict[str, Any] = {
        "service.instance.id": instance,
        "run.id": run.id,
        "run.name": run.name,
        "run.project": run.project,
        "run.tags": ",".join(run.tags)[:_LONGEST_LABEL] or None,
        "run.rank": run.rank,
        "run.world_size": run.world_size,
        "run.device": device,
    }
    if run.sweep is not None:
        own |= {"sweep.id": run.sweep.id, "sweep.job": run.sweep.job}
        for key, value in flatten(run.sweep.values, ".").items():
            if not isinstance(value, int | float):
                value = (value if isinstance(value, str) else _json(value))[:_LONGEST_LABEL]
            own[f"sweep.values.{key}"] = value
    return {
        "service.name": run.project or "burn-telemetry",
        "host.name": host,
        **OTELResourceDetector().detect().attributes,
        **own,
        **({"service.name": settings.service_name} if settings.service_name else {}),
        **flatten(plain(settings.attributes), "."),
    }


def _log(
    time: float,
    event: str,
    body: str,
    attributes: Mapping[str, Any] | None = None,
    severity: str = "INFO",
) -> bytes:
    stamp = int(milliseconds(time)) * NANOSECONDS
    record = logs_pb2.LogRecord(
        time_unix_nano=stamp,
        observed_time_unix_nano=stamp,
        severity_number=_SEVERITIES[severity],
        severity_text=severity,
        body=_value(body),
        attributes=_attributes({"event.name": event, **(attributes or {})}),
    )
    return wire.nested(_ITEMS_FIELD, record.SerializeToString())


def _attributes(values: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=utf8(k), value=_value(v)) for k, v in values.items() if v is not None]


def _value(value: Any) -> AnyValue:
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    return AnyValue(string_value=utf8(value if isinstance(value, str) else _json(value)))


def _json(value: Any) -> str:
    """Strict JSON, with NaN and infinities as strings."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=str), ensure_ascii=False)
