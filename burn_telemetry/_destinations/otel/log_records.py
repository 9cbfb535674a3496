"""Text, config and events as OTLP log records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry.proto.logs.v1 import logs_pb2

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.otel import wire
from burn_telemetry._destinations.otel.attributes import any_value, attributes, strict_json
from burn_telemetry._destinations.otel.gauges import NANOSECONDS, milliseconds
from burn_telemetry.records import Alert, Alias, Artifact, Media, Params, Resumed, Rewind

_SEVERITIES = {
    "debug": "DEBUG",
    "info": "INFO",
    "warning": "WARN",
    "error": "ERROR",
    "critical": "FATAL",
}
_END_LEVELS = {"finished": "info", "pruned": "info", "failed": "error", "killed": "error"}


def beginning(run: RunInfo) -> list[bytes]:
    environment = {**run.environment, "overrides": run.overrides}
    return [
        _log(run.started, "run.start", f"{run.name} started", {"status": "running"}),
        _log(run.started, "run.config", strict_json(run.config)),
        _log(run.started, "run.environment", strict_json(environment)),
    ]


def end(run: RunInfo, time: float, status: str) -> bytes:
    about = {"status": status, "exception.stacktrace": run.error}
    return _log(time, "run.end", f"{run.name} {status}", about, _END_LEVELS.get(status, "warning"))


def of(run: RunInfo, record: object) -> bytes | None:
    """The log record for a text or an event, if `record` is one."""
    about: dict[str, Any]
    match record:
        case Media(value=str(text), name=name):
            about = {"name": name, "step": record.step, "epoch": record.epoch}
            about |= {f"counter.{name}": value for name, value in record.counters.items()}
            level = name.removeprefix("log/") if name.startswith("log/") else "info"
            return _log(record.time, "run.text", text, about, level)
        case Alert():
            about = {key: getattr(record, key) for key in ("kind", "step", "rank", "name")}
            return _log(record.time, "run.alert", record.text, about, record.level)
        case Params():
            return _log(record.time, "run.params", strict_json(record.values))
        case Artifact():
            about = {"name": record.name, "step": record.step, "path": str(record.path)}
            return _log(record.time, "run.artifact", f"stored {record.name}", about)
        case Alias():
            about = {"name": record.name, "existing": record.existing}
            return _log(record.time, "run.alias", f"{record.name} is {record.existing}", about)
        case Resumed():
            moved = run.host if run.host != run.state["home"]["host"] else None
            about = {"status": "running", "attempt": record.attempt, "host": moved}
            return _log(record.time, "run.resume", f"{run.name} resumed", about)
        case Rewind(step=step):
            return _log(record.time, "run.rewind", f"went back to step {step}", {"step": step})
    return None


def _log(
    time: float, event: str, body: str, about: Mapping[str, Any] | None = None, level: str = "info"
) -> bytes:
    stamp, severity = int(milliseconds(time)) * NANOSECONDS, _SEVERITIES.get(level, "INFO")
    record = logs_pb2.LogRecord(
        time_unix_nano=stamp,
        observed_time_unix_nano=stamp,
        severity_number=logs_pb2.SeverityNumber.Value(f"SEVERITY_NUMBER_{severity}"),
        severity_text=severity,
        body=any_value(body),
        # Receivers older than the field know only the attribute.
        attributes=attributes({"event.name": event, **(about or {})}),
    )
    if hasattr(record, "event_name"):  # the oldest opentelemetry-proto that we support lacks it
        record.event_name = event
    return wire.item(record.SerializeToString())
