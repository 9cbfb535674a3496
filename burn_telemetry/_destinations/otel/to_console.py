"""OTLP on standard output: one request a line, in the JSON that collectors read from files."""

from __future__ import annotations

import base64
import json
import sys
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from burn_telemetry._destinations.otel.answers import Answer, Reception
from burn_telemetry._destinations.otel.routes import Route, Signal


class ConsoleTransport:
    def __init__(self, signal: Signal, route: Route) -> None:
        self._kind: Any = {"metrics": MetricsData, "logs": LogsData, "traces": TracesData}[signal]

    def send(self, body: bytes) -> Answer:
        if data := MessageToDict(self._kind.FromString(body), use_integers_for_enums=True):
            for resource in data.get("resourceSpans", ()):
                for span in resource["scopeSpans"][0]["spans"]:
                    # Unlike protobuf's own JSON, OTLP's has ids in hexadecimal.
                    for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                        span[key] = base64.b64decode(span[key]).hex()
            try:
                sys.stdout.write(json.dumps(data, separators=(",", ":")) + "\n")
                sys.stdout.flush()
            except (OSError, ValueError, AttributeError) as error:
                return Answer(Reception.UNUSABLE, f"cannot be written to ({error})")
        return Answer(Reception.ACCEPTED)

    def release(self) -> None:
        pass
