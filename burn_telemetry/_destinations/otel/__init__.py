"""Sends a run to an OpenTelemetry backend, over OTLP."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._destinations.otel.routes import (
    TRANSPORTS,
    ambient_options,
    asks_for_traces,
    check_signal_endpoints,
    clean_endpoint,
    is_disabled,
    resolve,
)
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.notices import warn
from burn_telemetry._model.options import option, require_positive
from burn_telemetry._model.records import length_of
from burn_telemetry._model.values import Histogram, Text, Value
from burn_telemetry.records import Alert, Record, Rewind, ScalarTable, Span, SpanTotals

if TYPE_CHECKING:
    from burn_telemetry._destinations.otel.exporter import Exporter

_EXTRA = "burn-telemetry[otel]"
_MANY_CALLS = 500


@dataclass(kw_only=True)
class OTel(Destination):
    """Sends every point to an OpenTelemetry backend. Unset options follow the OTEL_* variables.

    Args:
        endpoint: The receiver's base URL. By default localhost, port 4318 (4317 for gRPC).
        signal_endpoints: Without `endpoint`: the whole URL for each of metrics, logs and traces.
        protocol: http/protobuf (the default), grpc, or console for OTLP JSON on standard output.
        headers: Sent with every request, and never stored.
        service_name: The service.name. By default the run's project.
        resource_attributes: Added to the run's own attributes.
        export_interval: Seconds between deliveries. By default 1; over HTTP, 3 after one of 500
            calls.
        timeout: Seconds to wait for an answer. By default 10.
        max_batch_size: The most data points or log records in one request.
        compression: none (the default) or gzip.
        insecure: Whether an endpoint with no scheme goes without TLS.
        certificate: A PEM file of the authorities to trust.
        client_certificate: A PEM file of ours, for mutual TLS.
        client_key: The PEM file of that certificate's key.
        logs: Whether text, config and events go out as log records.
        traces: Whether spans go out as traces.
        heartbeat: Seconds between points of run.heartbeat; 0 for none.
    """

    endpoint: str | None = option(
        None, "The receiver's base URL. By default localhost, port 4318 (4317 for gRPC)."
    )
    signal_endpoints: Mapping[str, str] | None = option(
        None, "Without `endpoint`: the whole URL for each of metrics, logs and traces."
    )
    protocol: Literal["http/protobuf", "grpc", "console"] | None = option(
        None, "http/protobuf (the default), grpc, or console for OTLP JSON on standard output."
    )
    headers: Mapping[str, str] = field(
        default_factory=dict,
        repr=False,
        metadata={"doc": "Sent with every request, and never stored."},
    )
    service_name: str | None = option(None, "The service.name. By default the run's project.")
    resource_attributes: Mapping[str, Any] = option({}, "Added to the run's own attributes.")
    export_interval: float | None = option(
        None, "Seconds between deliveries. By default 1; over HTTP, 3 after one of 500 calls."
    )
    timeout: float | None = option(None, "Seconds to wait for an answer. By default 10.")
    max_batch_size: int = option(20_000, "The most data points or log records in one request.")
    compression: Literal["none", "gzip"] | None = option(None, "none (the default) or gzip.")
    insecure: bool | None = option(None, "Whether an endpoint with no scheme goes without TLS.")
    certificate: Path | str | None = option(None, "A PEM file of the authorities to trust.")
    client_certificate: Path | str | None = option(None, "A PEM file of ours, for mutual TLS.")
    client_key: Path | str | None = option(None, "The PEM file of that certificate's key.")
    logs: bool | None = option(None, "Whether text, config and events go out as log records.")
    traces: bool | None = option(None, "Whether spans go out as traces.")
    heartbeat: float = option(15.0, "Seconds between points of run.heartbeat; 0 for none.")

    kinds: ClassVar[tuple[type[Value], ...]] = (Text, Histogram)
    also_takes = (Alert, Rewind, ScalarTable, Span, SpanTotals)
    follows_rewinds = False
    requires: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("opentelemetry.proto", "opentelemetry.sdk"), _EXTRA
    )
    address_options: ClassVar[tuple[str, ...]] = ("endpoint", "protocol", "signal_endpoints")
    trial_options: ClassVar[Mapping[str, Any]] = {"protocol": "console"}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "export_interval", "timeout", "max_batch_size")
        if not self.heartbeat >= 0:
            raise ConfigError(f"OTel.heartbeat must be 0 or more, not {self.heartbeat}")
        # The endpoint is stored with the run, so a password in it becomes a header.
        self.endpoint, self.headers = clean_endpoint(self)
        check_signal_endpoints(self)
        self._settings = resolve(self)
        self._exporter: Exporter | None = None
        self._in_this_round, self._is_busy = 0, False

        protocols = sorted({route.protocol for route in self._settings.routes.values()})
        modules = [*OTel.requires, f"{__name__}.exporter"] if protocols else []
        modules += [
            "grpc" if name == "grpc" else TRANSPORTS[name].partition(":")[0] for name in protocols
        ]
        # gRPC's threads and locks do not survive the fork of a DataLoader, so it stays outside.
        vars(self).update(
            requires=dict.fromkeys(modules, _EXTRA), needs_own_process="grpc" in protocols
        )

    @property
    def interval(self) -> float:
        return self._settings.busy_interval if self._is_busy else self._settings.interval

    def ambient_options(self, environ: Mapping[str, str]) -> Mapping[str, Any]:
        return ambient_options(self, environ)

    def open(self, run: RunInfo) -> None:
        self._exporter = None
        routes = self._settings.routes
        if "metrics" not in routes:
            run.provisional = True
            if not is_disabled():
                warn(f"{run.key} sends no metrics, as OTEL_METRICS_EXPORTER=none.")
        elif run.provisional:
            run.state, run.replay = {}, True
        if routes:
            from burn_telemetry._destinations.otel.exporter import Exporter

            self._exporter = Exporter(self._settings, run)

    def write(self, records: Sequence[Record]) -> None:
        if self._exporter is not None:
            self._exporter.write(records)
        self._in_this_round += sum(map(length_of, records))

    def after_interval(self) -> None:
        self._in_this_round, self._is_busy = 0, self._in_this_round >= _MANY_CALLS
        if self._exporter is not None:
            self._exporter.after_interval()

    def close(self, status: str) -> None:
        if self._exporter is not None:
            self._exporter.close(status)
            self._exporter = None

    def diagnose(self) -> Sequence[str]:
        if not self._settings.routes:
            return ["nothing would be sent, as OTEL_SDK_DISABLED or OTEL_METRICS_EXPORTER says"]
        from burn_telemetry._destinations.otel.outbox import probe

        routes = dict(self._settings.routes)
        if not asks_for_traces(self):  # most runs have no spans
            routes.pop("traces", None)
        return probe(routes)

    def needs_resync(self, state: Mapping[str, Any]) -> bool:
        return "metrics" in self._settings.routes

    def needs_trust(self, run_dir: Path) -> str | None:
        return super().needs_trust(run_dir) or self._leak()

    def _leak(self) -> str | None:
        """Credentials in the environment are meant for the address in the environment."""
        unset: dict[str, Any] = dict.fromkeys(
            ("endpoint", "signal_endpoints", "insecure", "certificate")
        )
        if all(getattr(self, name) is None for name in unset):
            return None
        # Headers are not stored, and an override could turn logs on or the console off.
        protocol = None if self.protocol == "console" else self.protocol
        try:
            stored = dataclasses.replace(
                self, headers={}, logs=True, traces=True, protocol=protocol
            )
        except ConfigError as error:
            return f"the environment's credentials cannot be checked ({error})"
        meant = []
        with contextlib.suppress(ConfigError):  # the environment names no usable address
            ambient = dataclasses.replace(stored, **unset)
            meant = list(ambient._settings.routes.values())
        for route in stored._settings.routes.values():
            if route.ambient_credentials and route not in meant:
                return f"it would send the credentials in {route.ambient_credentials} to {route}"
        return None
