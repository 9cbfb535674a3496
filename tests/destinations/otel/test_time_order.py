"""A Prometheus with its default settings takes every live point."""

import time

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

import burn_telemetry as bt
from tests.destinations.otel.runs import CURVE, log, otel, start
from tests.destinations.otel.servers import Reply
from tests.probes import notices, wait_for


class Prometheus:
    """Its rule for time: no series goes back, or gets two values at one time.

    It adds `target_info` at each request's first and last time, and refuses a request whole.
    """

    def __init__(self):
        self.latest = {}

    def __call__(self, request):
        if request.signal != "metrics":
            return None
        samples = [
            ((metric.name, str(point.attributes)), point.time_unix_nano, str(point))
            for group in ExportMetricsServiceRequest.FromString(request.body).resource_metrics
            for metric in group.scope_metrics[0].metrics
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]
        times = sorted(when for _, when, _ in samples)
        samples += [("target_info", when, "1") for when in times[:1] + times[-1:]]
        latest = dict(self.latest)
        for series, when, value in samples:
            before, held = latest.get(series, (0, None))
            if when < before or (when == before and value != held):
                return Reply(400, f"out of order sample in {series}".encode())
            latest[series] = when, value
        self.latest = latest
        return None


def test_rows_events_histograms_heartbeats_and_a_restart_keep_the_order(http, caplog):
    http.answer = Prometheus()
    for half, status in ((CURVE[:100], "preempted"), (CURVE[100:], "finished")):
        destination = otel(http, heartbeat=0.01, max_batch_size=50)
        with start(destination, resume="always") as run:
            run.expect(steps=200)
            for step, value in half:  # in bursts, so that timestamps also run ahead of the clock
                run.log({"loss": value}, step)
                if step % 20 == 5:
                    run.alert(f"look at {step}")
                    run.log({"weights": bt.Histogram([step, 1]), "wild": float("inf")}, step)
                if step % 30 == 0:
                    with run.span("eval"):
                        time.sleep(0.03)
            run.close(status)

    received = http.received(run)
    assert len(http.accepted) == len(http.seen), notices(caplog)
    assert received.readback().points["loss"] == CURVE
    assert len(received.points["weights"]) == 10
    assert received.series("run.heartbeat")
    assert received.statuses() == ["running", "preempted", "running", "finished"]


def test_a_row_that_arrives_after_a_later_heartbeat_is_moved_up(http, monkeypatch):
    http.answer = Prometheus()
    monkeypatch.setattr("burn_telemetry._destinations.otel.exporter._LATE_ROWS", -60.0)
    with start(otel(http, heartbeat=0.01)) as run:
        wait_for(lambda: http.received(run).series("run.heartbeat"))
        log(run)
    assert len(http.accepted) == len(http.seen)
    assert http.received(run).readback().points == {"loss": CURVE}
