import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import burn_telemetry as bt
from burn_telemetry.integrations.opentelemetry import TelemetrySpanProcessor
from tests.run.test_spans import Traces


@pytest.fixture
def tracer():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(TelemetrySpanProcessor())
    yield provider.get_tracer("my.library")
    assert provider.force_flush()
    provider.shutdown()


def test_a_librarys_spans_join_the_runs_trace_without_secrets(tracer):
    traces, attributes = Traces(), {"url": "http://me:pa55word@host/a", "sizes": (1, 2)}
    with (
        bt.Run([traces], dir="run") as run,
        run.span("data"),
        tracer.start_as_current_span(
            "GET", kind=trace.SpanKind.CLIENT, attributes=attributes
        ) as get,
        pytest.raises(KeyError),
        tracer.start_as_current_span("parse"),
    ):
        raise KeyError("x")
    parse, stored, data = traces.spans
    assert (parse.parent_id, stored.parent_id) == (stored.span_id, data.span_id)
    assert parse.trace_id == stored.trace_id == data.trace_id
    assert (stored.span_id, stored.time) == (f"{get.context.span_id:016x}", get.start_time / 1e9)
    assert (stored.kind, stored.scope, stored.error) == ("client", "my.library", None)
    assert stored.attributes == {"url": "http://me:***@host/a", "sizes": [1, 2]}
    assert "KeyError" in parse.error
    assert bt.load("run").spans()["GET"].total == (get.end_time - get.start_time) / 1e9


def test_a_remote_parent_stays(tracer):
    traces = Traces()
    context = TraceContextTextMapPropagator().extract(
        {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    )
    with bt.Run([traces], dir="run"):
        tracer.start_span("handle", context).end()
    assert [(span.trace_id, span.parent_id) for span in traces.spans] == [("a" * 32, "b" * 16)]


def test_spans_outside_a_run_and_of_our_deliveries_are_ignored(tracer):
    tracer.start_span("before").end()
    with bt.Run(dir="run"):
        late = tracer.start_span("late")
        ours = threading.Thread(target=lambda: tracer.start_span("POST").end(), name="bt-otel")
        ours.start()
        ours.join()
    late.end()
    tracer.start_span("after").end()
    assert bt.load("run").spans() == {}
