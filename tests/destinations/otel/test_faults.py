"""Receivers that are down, slow, picky or wrong."""

import email.utils
import itertools
import math
import threading
import time
from itertools import pairwise

import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

import burn_telemetry as bt
from burn_telemetry._destinations.otel.over_http import retry_after
from burn_telemetry._destinations.otel.routes import PORTS
from tests.destinations.otel.runs import CURVE, assert_complete, log, otel, start, sync, whole_run
from tests.destinations.otel.servers import (
    HANG_UP,
    MUTE,
    GrpcServer,
    HttpServer,
    Reply,
    partial_success,
)
from tests.probes import notices, python, wait_for

pytestmark = pytest.mark.slow


def has_loss(request):
    return request.has("loss")


def is_logs(request):
    return request.signal == "logs"


def retry_info(milliseconds):
    info, status = RetryInfo(), Status()
    info.retry_delay.FromMilliseconds(milliseconds)
    status.details.add().Pack(info)
    return {"grpc-status-details-bin": status.SerializeToString()}


def test_a_collector_that_comes_up_late_gets_everything(caplog):
    with HttpServer(listening=False) as server:
        with start(otel(server, export_interval=0.01)) as run:
            log(run)
            wait_for(lambda: notices(caplog))
            run.log({"note": "hello"}, 200)
            server.listen()
        assert_complete(server, run)
    [notice] = notices(caplog)
    assert "'otel'" in notice
    assert f"{server.endpoint}/v1/metrics" in notice
    assert "refused" in notice


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_that_stays_down_is_left_for_sync(protocol, caplog):
    with HttpServer(listening=False) as server:
        with start(otel(server, protocol=protocol), close_timeout=0.3) as run:
            log(run)
            run.log({"note": "hello"}, 200)
            wait_for(lambda: notices(caplog))
        assert f"burn-telemetry sync {run.dir}" in notices(caplog)[-1]
        wait_for(lambda: "bt-otel" not in [thread.name for thread in threading.enumerate()])
        server.listen()
        assert sync(run, "logger.otel.protocol=http/protobuf") == 0
        assert_complete(server, run)


@pytest.mark.parametrize("reply", [*map(Reply, (429, 502, 503, 504)), HANG_UP], ids=str)
def test_passing_trouble_over_http_is_retried(http, reply):
    http.first(reply, reply, when=has_loss)
    assert_complete(http, whole_run(otel(http)))


def test_passing_trouble_over_grpc_is_retried(grpc):
    codes = (
        "CANCELLED",
        "DEADLINE_EXCEEDED",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNAVAILABLE",
        "DATA_LOSS",
    )
    replies = [reply for code in codes for reply in (Reply(code), None)]
    grpc.first(*replies)
    assert_complete(grpc, whole_run(otel(grpc, max_batch_size=50)))
    assert len(grpc.seen) - len(grpc.accepted) == len(codes)


def test_a_retry_does_not_resend_what_was_accepted(http):
    busy = itertools.cycle([None, Reply(503), None])
    http.answer = lambda request: next(busy)
    assert_complete(http, whole_run(otel(http, max_batch_size=100)))
    assert len(http.seen) - len(http.accepted) >= 3


@pytest.mark.parametrize("when", [lambda request: True, has_loss], ids=["at open", "in a write"])
def test_retry_after_is_obeyed(http, when):
    http.first(Reply(429, headers={"retry-after": "1"}), when=when)
    assert_complete(http, whole_run(otel(http)))
    [wait] = [b.time - a.time for a, b in pairwise(http.seen) if a not in http.accepted]
    assert wait >= 1


@pytest.mark.parametrize("code", ["UNAVAILABLE", "RESOURCE_EXHAUSTED"])
def test_retry_info_is_obeyed(grpc, code):
    grpc.first(Reply(code, headers=retry_info(700)), when=has_loss)
    assert_complete(grpc, whole_run(otel(grpc)))
    [wait] = [b.time - a.time for a, b in pairwise(grpc.seen) if a not in grpc.accepted]
    assert wait >= 0.7


def test_retry_after_as_a_date_or_as_nonsense():
    assert 3000 < retry_after(email.utils.formatdate(time.time() + 3600, usegmt=True)) <= 3600
    for header in ("", "soon", "-5", "nan", "inf", "Thu, 01 Jan 1970 00:00:00 GMT"):
        assert retry_after(header) == 0


def test_a_mute_collector_times_out(server):
    server.answer = lambda request: MUTE
    [problem] = otel(server, timeout=0.2).diagnose()
    assert "no answer in 0.2 s" in problem or "DEADLINE_EXCEEDED" in problem


def test_a_mute_collector_holds_up_neither_training_nor_the_end(server, caplog):
    server.answer = lambda request: MUTE
    with start(otel(server, timeout=1000), close_timeout=0.3) as run:
        wait_for(lambda: server.seen)
        log(run)
    assert f"burn-telemetry sync {run.dir}" in notices(caplog)[-1]
    assert len(bt.load(run.dir).series("loss").value) == len(CURVE)


def test_each_request_of_a_long_write_counts_as_progress(http):
    beats = []
    run = bt.RunInfo(id="a", name="a", dir=".", started=1.7e9)
    run.progress = lambda: beats.append(len(http.accepted))
    destination = otel(http, max_batch_size=1)
    destination.open(run)
    destination.close("finished")
    assert beats == list(range(1, 7))


def test_too_large_over_http_is_split(http, caplog):
    http.answer = lambda request: (
        Reply(413) if has_loss(request) and len(request.body) > 900 else None
    )
    assert_complete(http, whole_run(otel(http)))
    assert 1 <= len(http.seen) - len(http.accepted) <= 5  # the limit is remembered
    assert not notices(caplog)


def test_too_large_over_grpc_is_split(caplog):
    with GrpcServer(most_bytes=2000) as server, start(otel(server, logs=False)) as run:
        run.log({f"m{n}": n for n in range(500)}, 3)
        run.close()
        assert server.received(run).readback().points == {f"m{n}": [(3, n)] for n in range(500)}
    assert not notices(caplog)


def test_no_request_outgrows_what_grpc_takes_by_default(rotel, caplog):
    values = {f"{n:0>250}".replace("0", "x", 1): n for n in range(18_000)}
    with start(bt.OTel(endpoint=rotel.grpc_endpoint, protocol="grpc")) as run:
        run.log(values, 0)
    assert rotel.read(run.id).points == {name: [(0, n)] for name, n in values.items()}
    assert not notices(caplog)


def test_one_text_that_is_too_large_is_passed_over(http, caplog):
    http.answer = lambda request: Reply(413) if len(request.body) > 100_000 else None
    with start(otel(http)) as run:
        for text in ("before", "x" * 100_000, "after"):
            run.log({"note": text})
    assert http.received(run).readback().values == {"note": [(0, "before"), (2, "after")]}
    assert "1 data points, log records or spans were rejected" in notices(caplog)[0]


def test_a_partial_success_is_reported_and_not_retried(server, caplog):
    success = "OK" if server.protocol == "grpc" else 200
    server.first(Reply(success, partial_success(3, "too many labels")), when=has_loss)
    assert_complete(server, whole_run(otel(server)))
    assert "3 data points" in notices(caplog)[0]
    assert "too many labels" in notices(caplog)[0]
    assert "refused 3 " in notices(caplog)[-1]


def test_a_partial_success_raises_in_strict_mode(http):
    http.first(Reply(200, partial_success(1, "too old")), when=has_loss)
    with pytest.raises(bt.DeliveryError, match="too old"):
        whole_run(otel(http), strict=True)


def test_a_warning_in_a_success_is_shown_once(http, caplog):
    http.answer = lambda request: Reply(200, partial_success(0, "quota \x1b[2J nearly used"))
    assert_complete(http, whole_run(otel(http), strict=True))
    [notice] = notices(caplog)
    assert r"quota \x1b[2J nearly used" in notice


def test_bad_data_is_passed_over_and_the_rest_arrives(server, caplog):
    refusal = Reply("INVALID_ARGUMENT" if server.protocol == "grpc" else 400, b"no poison")
    server.answer = lambda request: refusal if request.has("poison") else None
    with start(otel(server)) as run:
        run.log({"poison": 1.0})
        run.flush()
        log(run)
    held = server.received(run).readback()
    assert (held.points, held.status) == ({"loss": CURVE}, "finished")
    assert sum(request.has("poison") for request in server.seen) == 1
    assert "no poison" in notices(caplog)[0]


WEB_PAGE = Reply(201, b"<html>Sign in</html>", {"content-type": "text/html"})
OUT_OF_BOUNDS = Status(message="out of bounds").SerializeToString()


@pytest.mark.parametrize(
    ("kind", "reply", "words"),
    [
        ("http", Reply(401), "check headers"),
        ("http", Reply(403), "check headers"),
        ("http", Reply(404), "check the endpoint"),
        ("http", Reply(500, b"disk full"), "HTTP 500 Internal Server Error: disk full"),
        ("http", WEB_PAGE, "web page"),
        ("http", Reply(413), "HTTP 413"),
        ("http", Reply(400, OUT_OF_BOUNDS, {"content-type": "application/x-protobuf"}), ": out of"),
        ("grpc", Reply("UNAUTHENTICATED"), "check headers"),
        ("grpc", Reply("UNIMPLEMENTED"), "check the endpoint"),
        ("grpc", Reply("RESOURCE_EXHAUSTED", b"quota"), "quota"),
    ],
)
def test_a_receiver_that_takes_nothing_leaves_the_backlog_for_sync(
    kind, reply, words, request, caplog
):
    server = request.getfixturevalue(kind)
    server.answer = lambda request: reply
    run = whole_run(otel(server))
    bodies = [request.body for request in server.seen]
    assert len(set(bodies)) == len(bodies), "nothing is retried"
    assert words in notices(caplog)[0]
    assert f"burn-telemetry sync {run.dir}" in notices(caplog)[-1]
    assert words in otel(server).diagnose()[0]

    server.answer = lambda request: None
    assert sync(run) == 0
    assert_complete(server, run)


@pytest.mark.parametrize("code", [301, 302, 307, 308])
def test_a_redirect_is_not_followed(http, code, caplog):
    with HttpServer() as other:
        http.answer = lambda request: Reply(code, headers={"location": other.endpoint})
        whole_run(otel(http, headers={"x-api-key": "hunter2hunter2"}))
    assert ([request.signal for request in http.seen], other.seen) == (["metrics", "logs"], [])
    assert f"to {other.endpoint}; redirects are not followed" in notices(caplog)[0]
    assert "burn-telemetry sync" in notices(caplog)[-1]


@pytest.mark.parametrize("code", [404, 400, "UNIMPLEMENTED"])
def test_a_backend_without_logs_gets_the_metrics_and_the_status(code, caplog):
    with GrpcServer(signals=["metrics"]) if code == "UNIMPLEMENTED" else HttpServer() as server:
        server.answer = lambda request: Reply(code) if is_logs(request) else None
        run = whole_run(otel(server), strict=True)
        assert sum(map(is_logs, server.seen)) <= 1
        held = server.received(run).readback()
        assert (held.points, held.status) == ({"loss": CURVE}, "finished")
        [notice] = notices(caplog)
        assert "metrics only" in notice
        assert "logs=false" in otel(server).diagnose()[0]
        assert otel(server, logs=False).diagnose() == []


def test_logs_that_worked_before_are_not_given_up(http, caplog):
    with start(otel(http)) as run:
        log(run)
        assert run.flush()
        http.first(Reply(404), when=lambda request: request.has("hello"))
        run.log({"note": "hello"}, 200)
    assert "HTTP 404" in notices(caplog)[0]
    assert sync(run, "--retry-refused") == 0
    assert_complete(http, run)


@pytest.mark.parametrize("reply", [Reply(400, b"out of bounds"), Reply(500, b"out of bounds")])
def test_refused_points_are_told_and_sent_again_with_their_timestamps(http, reply, capsys):
    with start(otel(http)) as run:
        for part in (CURVE[:50], CURVE[50:100], CURVE[100:150], CURVE[150:]):
            refuses = part[0][0] in (50, 100)
            http.answer = lambda request, on=refuses: reply if on and has_loss(request) else None
            log(run, part)
            run.flush()
        run.log({"note": "hello"}, 200)
    assert http.received(run).readback().points == {"loss": CURVE[:50] + CURVE[150:]}
    sync(run)
    said = "".join(capsys.readouterr())
    assert "out of bounds" in said
    assert "up to date" not in said
    assert sync(run, "--retry-refused") == 0
    received = http.received(run)
    assert received.readback().points == {"loss": CURVE}
    assert (received.statuses(), len(received.events("run.text"))) == (["running", "finished"], 1)


def test_one_500_for_the_first_request_stops_nothing(http):
    http.first(Reply(500))
    run = whole_run(otel(http, logs=False))
    assert http.received(run).readback().points == {"loss": CURVE}
    assert sync(run, "--retry-refused") == 0
    assert http.received(run).statuses() == ["running", "finished"]


@pytest.mark.parametrize(
    ("signal", "reply"),
    [
        ("logs", Reply(401)),
        ("logs", Reply(400, b"entry too far behind")),
        ("logs", Reply(503, headers={"retry-after": "5"})),
        ("metrics", Reply(403)),
    ],
)
def test_signals_fail_apart(http, signal, reply, caplog):
    http.answer = lambda request: reply if request.signal == signal else None
    run = whole_run(otel(http))
    held = http.received(run).readback()
    assert held.points == ({"loss": CURVE} if signal == "logs" else {})
    assert held.values == ({} if signal == "logs" else {"note": [(200, "hello")]})
    assert f"/v1/{signal}: HTTP {reply.code}" in notices(caplog)[0]

    http.answer = lambda request: None
    assert sync(run, "--retry-refused") == 0
    assert_complete(http, run)


def test_too_few_file_descriptors_lose_nothing(http):
    code = """
        import resource
        destination = bt.OTel(endpoint=sys.argv[1])
        resource.setrlimit(resource.RLIMIT_NOFILE, (12, 12))
        with bt.Run([destination], "run", close_timeout=1) as run:
            for step in range(200):
                run.log({"loss": step / 8}, step)
    """
    done = python(code, http.endpoint)
    assert done.returncode == 0, done.stderr
    run = bt.load("run")
    assert sync(run) == 0
    assert sorted(set(http.received(run).readback().points["loss"])) == CURVE


def test_a_request_that_times_out_is_no_progress(http):
    http.answer = lambda request: MUTE
    run = bt.RunInfo(id="a", name="a", dir=".", started=1.7e9)
    run.progress = pytest.fail
    destination = otel(http, timeout=0.05)
    destination.open(run)
    assert http.seen == []  # the worker counts a return from `open`
    destination.after_interval()
    with pytest.raises(bt.DeliveryError, match="no answer"):
        destination.close("finished")


def test_the_status_is_retried_too(http):
    http.first(Reply(503), Reply(503), when=lambda request: request.has("run.end"))
    assert_complete(http, whole_run(otel(http)))


def test_check_leaves_no_trace(server, rotel):
    assert otel(server).diagnose() == []
    assert [(request.signal, request.body) for request in server.seen] == [
        ("metrics", b""),
        ("logs", b""),
    ]
    assert bt.OTel(endpoint=rotel.http_endpoint).diagnose() == []
    assert bt.OTel(endpoint=rotel.grpc_endpoint, protocol="grpc").diagnose() == []


def test_check_finds_the_wrong_protocol(rotel, monkeypatch):
    endpoints = {"grpc": rotel.grpc_endpoint, "http/protobuf": rotel.http_endpoint}
    for protocol, endpoint in endpoints.items():
        monkeypatch.setitem(PORTS, protocol, int(endpoint.rpartition(":")[2]))
    for right, wrong in itertools.permutations(endpoints):
        [problem] = bt.OTel(endpoint=endpoints[right], protocol=wrong, timeout=5).diagnose()
        assert f"usually for protocol={right}" in problem


def test_a_closed_standard_output_stops_the_console(monkeypatch):
    destination = bt.OTel(protocol="console")
    monkeypatch.setattr("sys.stdout", None)
    destination.open(bt.RunInfo(id="a", name="a", dir=".", started=1.7e9))
    with pytest.raises(bt.DeliveryError, match="standard output") as caught:
        destination.write([])
    assert caught.value.retry_after == math.inf
