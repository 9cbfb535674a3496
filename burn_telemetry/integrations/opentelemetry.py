"""A span processor that puts the spans of OpenTelemetry's SDK into the run."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry._run.spans import OpenSpan, innermost
from burn_telemetry.integrations import _shared

__all__ = ["TelemetrySpanProcessor"]

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import SpanProcessor as _Processor
else:
    try:
        from opentelemetry.sdk.trace import SpanProcessor as _Processor
    except ImportError as error:
        raise ModuleNotFoundError(
            "this adapter of burn-telemetry needs opentelemetry-sdk. "
            "Install it: pip install 'burn-telemetry[otel]'",
            name="opentelemetry.sdk",
        ) from error

# Spans that are never ended would otherwise pile up.
_MOST_OPEN = 10_000
_LONGEST_TEXT = 4000


class TelemetrySpanProcessor(_Processor):
    """Stores the spans of OpenTelemetry's SDK, as `run.span` does its own.

    While no run is open, it does nothing.

    Args:
        run: The run to store them in. By default, `bt.current()`.
    """

    def __init__(self, run: Run | None = None) -> None:
        self._target = _shared.AdapterRun(run)
        self._open: dict[int, tuple[OpenSpan, Redactor]] = {}

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        # An instrumented `requests` would trace our own deliveries, which would cause more.
        if threading.current_thread().name.startswith("bt-"):
            return
        try:
            recorder = internal.recorder_of(self._target.run)
        except TelemetryError:
            return
        ours = recorder.spans.span(recorder.redactor.text(str(span.name))[:200] or "span")
        ours.details = {"span_id": f"{span.context.span_id:016x}"}
        if span.parent is None:
            ours.begin(innermost.get())
        else:
            ours.begin(self._open.get(span.parent.span_id, [None])[0])
        if ours.parent is None:
            parent = span.parent and f"{span.parent.span_id:016x}"
            trace = f"{span.context.trace_id:032x}"
            ours.details = {**ours.details, "trace_id": trace, "parent_id": parent}
        if len(self._open) >= _MOST_OPEN:
            self._open.pop(next(iter(self._open.copy())), None)
        self._open[span.context.span_id] = (ours, recorder.redactor)

    def on_end(self, span: Any) -> None:
        if (found := self._open.pop(span.context.span_id, None)) is None:
            return
        ours, redactor = found
        error = None
        if not span.status.is_ok:
            error = redactor.text(span.status.description or "error")[:_LONGEST_TEXT]
        attributes = redactor.config(dict(span.attributes))
        ours.details = {
            **ours.details,
            "time": span.start_time / 1e9,
            "attributes": {
                key: value[:_LONGEST_TEXT] if isinstance(value, str) else value
                for key, value in attributes.items()
            },
            "scope": span.instrumentation_scope and span.instrumentation_scope.name,
            "kind": span.kind.name.lower(),
        }
        ours.end(max(span.end_time - span.start_time, 0) / 1e9, error)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """A span is stored as it ends, so there is nothing to wait for."""
        return True
