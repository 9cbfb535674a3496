"""OTLP on standard output: one request a line, in the JSON that collectors read from files."""

from __future__ import annotations

import json
import sys

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from burn_telemetry._destinations.otel.answers import Answer, Verdict
from burn_telemetry._destinations.otel.settings import Route, Signal


class Transport:
    def __init__(self, signal: Signal, route: Route) -> None:
        self._kind = MetricsData if signal == "metrics" else LogsData

    def send(self, body: bytes) -> Answer:
        if data := MessageToDict(self._kind.FromString(body), use_integers_for_enums=True):
            try:
                sys.stdout.write(json.dumps(data, separators=(",", ":")) + "\n")
                sys.stdout.flush()
            except (OSError, ValueError, AttributeError) as error:
                return Answer(Verdict.FAILED, f"cannot be written to ({error})")
        return Answer(Verdict.ACCEPTED)

    def release(self) -> None:
        pass
