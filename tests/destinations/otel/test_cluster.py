"""What a cluster's dashboard gets besides the logged numbers."""

import contextlib
import json
import logging
import math
from collections import Counter
from pathlib import Path

import pytest
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind

import burn_telemetry as bt
from burn_telemetry._model.records import Level, Scalars
from burn_telemetry.integrations.logging import TelemetryHandler
from burn_telemetry.integrations.opentelemetry import TelemetrySpanProcessor
from tests.destinations.otel.runs import CURVE, log, otel, start, sync
from tests.destinations.otel.servers import Reply
from tests.probes import notices, wait_for
from tests.readers.otel import attributes, number

pytestmark = pytest.mark.slow

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def test_the_heart_beats_while_nothing_is_logged(server):
    with start(otel(server, heartbeat=0.02)) as run:
        wait_for(lambda: len(server.received(run).series("run.heartbeat")) >= 3)
        assert server.received(run).statuses() == ["running"]
    beats = server.received(run).series("run.heartbeat")
    assert [value for _, value in beats] == pytest.approx([t / 1e9 for t, _ in beats], abs=0.01)


def test_sync_sends_no_heartbeat(http):
    http.answer = lambda request: Reply(401)
    with start(otel(http, heartbeat=1e-6)) as run:
        log(run)
    http.answer = lambda request: None
    assert sync(run) == 0
    assert "run.heartbeat" not in http.received(run).points


@pytest.mark.parametrize(("plan", "share"), [({"steps": 400}, 0.5), ({"epochs": 4}, 0.25)])
def test_progress_is_the_share_of_what_is_expected(http, plan, share):
    with start(otel(http)) as run:
        run.expect(**plan)
        run.flush()
        run.log({"loss": 1.0}, 199, epoch=1)
    assert [value for _, value in http.received(run).series("run.progress")] == [share]


def test_a_non_finite_value_shows_with_its_name_and_step(http):
    with start(otel(http)) as run:
        run.log({"val loss": 1.0, "norm": 1.0, "count": 2**63 - 1}, 6)
        run.log({"val loss": math.nan, "norm": 1.0}, 7)
        run.log({"norm": math.inf}, 8)
    points = http.received(run).points["run.non_finite"]
    found = {attributes(point.attributes)["name"]: number(point) for point in points}
    assert found == {"val loss": 7, "norm": 8}


def test_system_samples_leave_the_step_quiet(http):
    def row(step, time, name):
        return Scalars(step, 0, 1.7e9 + time, Level.BATCH, {}, (name,), (1.0,))

    destination, run = otel(http), bt.RunInfo(id="a", name="a", dir=Path(), started=1.7e9)
    destination.open(run)
    destination.write([row(3, 0, "system/cpu"), row(3, 0, "loss"), row(3, 10, "system/cpu")])
    destination.write([row(3, 20, "system/cpu")])
    destination.close("finished")
    received = http.received(run)
    assert received.series("run.step") == [(received.series("loss")[0][0], 3)]
    assert len(received.series("system/cpu")) == 3


def test_the_schedulers_job_is_an_attribute(http, monkeypatch):
    monkeypatch.setenv("PBS_JOBID", "77.head")
    with start(otel(http)) as run:
        pass
    assert http.received(run).resource["job.id"] == "77.head"


def test_log_lines_and_alerts_have_their_severity(rotel):
    logger = logging.Logger("app")
    with start(bt.OTel(endpoint=rotel.http_endpoint)) as run:
        logger.addHandler(TelemetryHandler(run))
        logger.error("no such shard")
        run.alert("the disk is filling", level="warning")
    received = rotel.received(run.id)
    found = {attributes(r.attributes)["event.name"]: r for r in received.logs}
    assert found["run.text"].severity_number == logs_pb2.SEVERITY_NUMBER_ERROR
    assert found["run.alert"].severity_number == logs_pb2.SEVERITY_NUMBER_WARN
    assert found["run.alert"].body.string_value == "the disk is filling"
    [point] = received.points["run.alert"]
    assert attributes(point.attributes) == {"kind": "user", "level": "warning"}


def test_a_pruned_run_is_no_error_and_events_are_named(http):
    (run := start(otel(http))).close("pruned")
    received = http.received(run)
    [end] = [record for record in received.logs if record.event_name == "run.end"]
    assert (received.statuses()[-1], end.severity_text) == ("pruned", "INFO")


def train(run):
    with contextlib.suppress(KeyError), run.span("step"):
        with run.span("forward"):
            run.log({"loss": 1.0}, 4)
        raise KeyError("label")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_arrive_as_traces_under_the_runs_resource(rotel, protocol):
    endpoint = rotel.grpc_endpoint if protocol == "grpc" else rotel.http_endpoint
    with start(bt.OTel(endpoint=endpoint, protocol=protocol)) as run:
        train(run)
    received = rotel.received(run.id)
    outer, inner = sorted(received.spans, key=lambda span: span.name, reverse=True)
    assert (outer.name, inner.name) == ("step", "forward")
    assert (inner.trace_id, inner.parent_span_id) == (outer.trace_id, outer.span_id)
    assert (len(outer.trace_id), outer.parent_span_id) == (16, b"")
    assert outer.status.code == trace_pb2.Status.STATUS_CODE_ERROR
    seconds = (outer.end_time_unix_nano - outer.start_time_unix_nano) / 1e9
    assert seconds == pytest.approx(bt.load(run.dir).spans()["step"].total, abs=1e-6)
    shares = Counter(attributes(p.attributes)["phase"] for p in received.points["run.phase.share"])
    assert set(shares) == {"step", "forward"}


def test_a_librarys_spans_arrive_too(http):
    provider = TracerProvider(shutdown_on_exit=False)
    with start(otel(http)) as run:
        provider.add_span_processor(TelemetrySpanProcessor())
        tracer = provider.get_tracer("storage")
        with tracer.start_as_current_span("GET", kind=SpanKind.CLIENT, attributes={"bytes": 5}):
            pass
    [span] = http.received(run).spans
    assert (span.name, span.kind) == ("GET", trace_pb2.Span.SPAN_KIND_CLIENT)
    assert attributes(span.attributes).items() >= {"bytes": 5, "otel.scope.name": "storage"}.items()


def test_spans_hang_under_the_orchestrators_also_in_a_later_sync(http, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE}-{PARENT}-01")
    http.answer = lambda request: Reply(401) if request.signal == "traces" else None
    with start(otel(http)) as run:
        train(run)
        log(run, CURVE[5:])
    assert len(http.received(run).readback().points["loss"]) == 196
    monkeypatch.delenv("TRACEPARENT")
    http.answer = lambda request: None
    assert sync(run, "--retry-refused") == 0
    spans = {span.name: span for span in http.received(run).spans}
    assert [span.trace_id.hex() for span in spans.values()] == [TRACE] * 2
    assert spans["step"].parent_span_id.hex() == PARENT
    assert spans["forward"].parent_span_id == spans["step"].span_id


def test_a_store_without_traces_gets_the_rest(http, caplog):
    http.answer = lambda request: Reply(404) if request.signal == "traces" else None
    with start(otel(http), strict=True) as run:
        train(run)
    assert http.received(run).readback().status == "finished"
    [notice] = notices(caplog)
    assert "set traces=false" in notice


def test_the_console_prints_ids_in_hexadecimal(capsys, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{TRACE}-{PARENT}-01")
    with start(bt.OTel(protocol="console")) as run:
        train(run)
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    groups = [group for line in lines for group in line.get("resourceSpans", ())]
    spans = [span for group in groups for span in group["scopeSpans"][0]["spans"]]
    assert [span["traceId"] for span in spans] == [TRACE] * 2
