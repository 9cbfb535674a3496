"""Spans as OTLP traces."""

from __future__ import annotations

import os

from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.trace import get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.otel import wire
from burn_telemetry._destinations.otel.attributes import attributes
from burn_telemetry.records import Span

_VARIABLES = ("traceparent", "tracestate")


class TraceEncoder:
    """Under an orchestrator's TRACEPARENT, all of the run's traces become part of that trace."""

    def __init__(self, run: RunInfo) -> None:
        # Kept, as `sync` runs outside of the orchestrator.
        if os.environ.get("TRACEPARENT"):
            run.state["parent"] = {name: os.environ.get(name.upper(), "") for name in _VARIABLES}
        context = TraceContextTextMapPropagator().extract(run.state.get("parent", {}))
        self._parent = get_current_span(context).get_span_context()

    def encode(self, span: Span) -> bytes:
        trace, parent, state = bytes.fromhex(span.trace_id), bytes.fromhex(span.parent_id or ""), ""
        if self._parent.is_valid:
            trace = self._parent.trace_id.to_bytes(16, "big")
            parent = parent or self._parent.span_id.to_bytes(8, "big")
            state = self._parent.trace_state.to_header()
        start = round(span.time * 1e9)
        message = trace_pb2.Span(
            trace_id=trace,
            span_id=bytes.fromhex(span.span_id),
            parent_span_id=parent,
            trace_state=state,
            name=utf8(span.name),
            kind=trace_pb2.Span.SpanKind.Value(f"SPAN_KIND_{span.kind.upper()}"),
            start_time_unix_nano=start,
            end_time_unix_nano=start + round(span.seconds * 1e9),
            attributes=attributes(
                {"step": span.step, "otel.scope.name": span.scope, **span.attributes}
            ),
        )
        if span.error is not None:
            message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
            message.status.message = utf8(span.error)
        return wire.item(message.SerializeToString())
