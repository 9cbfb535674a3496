"""Options as people type them, and the OTEL_* variables. Only our own servers are contacted."""

import contextlib
import os
import platform

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry.records import Scalars
from tests.destinations.otel.runs import CURVE, assert_complete, log, otel, start, sync, whole_run
from tests.destinations.otel.servers import HttpServer
from tests.probes import notices


@pytest.fixture
def env(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            prefix = "" if name.startswith("OTEL_") else "OTEL_EXPORTER_OTLP_"
            monkeypatch.setenv(prefix + name, value)

    return set_all


def routes(**options):
    return bt.OTel(**options)._settings.routes


def urls(**options):
    return [str(route) for name, route in routes(**options).items() if name != "traces"]


@pytest.mark.parametrize(
    "form", ["http://{}/", "{}", " HTTP://{} ", "http://{}/v1/metrics", "{}/v1/logs/", "{}//"]
)
def test_an_endpoint_as_people_type_it(http, form):
    destination = bt.OTel(endpoint=form.format(http.endpoint.removeprefix("http://")))
    assert destination == bt.OTel(endpoint=http.endpoint)
    assert destination.diagnose() == []
    assert [request.path for request in http.seen] == ["/v1/metrics", "/v1/logs"]


def test_grpc_takes_the_same_forms(grpc):
    endpoint = f"{grpc.endpoint.removeprefix('http://')}/v1/metrics"
    assert bt.OTel(endpoint=endpoint, protocol="GRPC").diagnose() == []
    assert len(grpc.seen) == 2


@pytest.mark.parametrize(
    ("typed", "options", "clean"),
    [
        ("localhost", {}, "http://localhost:4318"),
        ("localhost", {"protocol": "grpc"}, "http://localhost:4317"),
        ("[::1]:4318", {"headers": {"a": "b"}}, "http://[::1]:4318"),
        ("collector:4318", {}, "http://collector:4318"),
        ("collector:4318", {"insecure": False}, "https://collector:4318"),
        ("collector:4318", {"headers": {"a": "b"}}, "https://collector:4318"),
        ("me:pw@collector:4318", {}, "https://collector:4318"),
        ("collector", {"headers": {"a": "b"}, "insecure": True}, "http://collector:4318"),
        ("otlp.invalid:443", {}, "https://otlp.invalid:443"),
        ("otlp.invalid/otlp", {}, "https://otlp.invalid/otlp"),
        ("http://prom:9090/api/v1/otlp/v1/metrics", {}, "http://prom:9090/api/v1/otlp"),
        ("", {}, None),
    ],
)
def test_a_missing_scheme_is_filled_in(typed, options, clean):
    assert bt.OTel(endpoint=typed, **options).endpoint == clean


@given(st.lists(st.sampled_from([*"a:/@[]?#%. \n\xe9", "http://", "80", "/v1/metrics"])))
def test_any_endpoint_is_refused_clearly_or_cleaned_for_good(parts):
    with contextlib.suppress(bt.ConfigError):
        first = bt.OTel(endpoint="".join(parts))
        assert "@" not in (first.endpoint or "")
        assert bt.OTel(endpoint=first.endpoint, headers=first.headers) == first


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"endpoint": "grpc://host:4317"}, "protocol=grpc"),
        ({"endpoint": "http://host:port"}, "not an address"),
        ({"endpoint": "http://"}, "not an address"),
        ({"endpoint": 4318}, "not an address"),
        ({"protocol": "udp"}, "http/protobuf, grpc, console"),
        ({"compression": "zstd"}, "none, gzip"),
        ({"heartbeat": -1}, "0 or more"),
        ({"timeout": 0}, "above 0"),
        ({"max_batch_size": 0}, "above 0"),
        ({"export_interval": -1}, "above 0"),
        ({"endpoint": "https://host", "certificate": "nope.pem"}, "nope.pem"),
        ({"endpoint": "https://host", "client_key": __file__}, "client_certificate"),
    ],
)
def test_a_wrong_option_fails_at_once(options, words):
    with pytest.raises(bt.ConfigError, match=words):
        bt.OTel(**options)


def test_the_defaults():
    assert urls() == ["http://localhost:4318/v1/metrics", "http://localhost:4318/v1/logs"]
    assert urls(protocol="grpc") == ["http://localhost:4317"] * 2
    assert (bt.OTel().interval, routes()["metrics"].timeout) == (1, 10)


@pytest.mark.parametrize(("given", "expected"), [(None, [1, 3, 1]), (2, [2, 2, 2])])
def test_a_run_that_logs_very_often_is_sent_less_often_unless_told(given, expected):
    destination, intervals = bt.OTel(export_interval=given), []
    for calls in (499, 500, 0):
        destination.write([Scalars(0, 0, 1.0, bt.Level.BATCH, {}, ("loss",), (1.0,))] * calls)
        destination.after_interval()
        intervals.append(destination.interval)
    assert intervals == expected


def test_a_run_configured_by_the_environment(http, env):
    env(ENDPOINT=f"{http.endpoint}/otlp/", HEADERS="a=1%2C2, B = x=y", COMPRESSION="gzip")
    env(OTEL_SERVICE_NAME="trainer", OTEL_METRIC_EXPORT_INTERVAL="250", LOGS_HEADERS="c=3")
    env(OTEL_RESOURCE_ATTRIBUTES="team=a%20b,service.name=no,service.instance.id=pod")
    destination = bt.OTel()
    run = whole_run(destination)
    assert destination.interval == 0.25
    assert_complete(http, run)
    sent = {(r.path, *map(r.headers.get, ("a", "b", "c", "content-encoding"))) for r in http.seen}
    assert sent == {
        ("/otlp/v1/metrics", "1,2", "x=y", None, "gzip"),
        ("/otlp/v1/logs", None, None, "3", "gzip"),
    }
    resource = http.received(run).resource
    assert (resource["service.name"], resource["team"]) == ("trainer", "a b")
    assert run.id in resource["service.instance.id"], "or the jobs of a sweep would merge"


def test_options_win_over_the_environment(http, env):
    with HttpServer() as other:
        env(METRICS_ENDPOINT=other.endpoint, LOGS_ENDPOINT=other.endpoint, PROTOCOL="grpc")
        env(HEADERS="a=1", COMPRESSION="gzip", OTEL_SERVICE_NAME="no", OTEL_LOGS_EXPORTER="none")
        options = {"headers": {"b": 2}, "compression": "none", "service_name": "mine", "logs": True}
        run = whole_run(otel(http, **options))
    assert_complete(http, run)
    assert other.seen == []
    assert {"a", "b", "content-encoding"} & set(http.seen[0].headers) == {"b"}
    assert http.received(run).resource["service.name"] == "mine"


def test_each_signal_can_have_its_own_way(http, grpc, env):
    env(
        METRICS_ENDPOINT=f"{http.endpoint}/custom",
        LOGS_ENDPOINT=grpc.endpoint,
        LOGS_PROTOCOL="grpc",
    )
    run = whole_run(bt.OTel())
    assert {request.path for request in http.seen} == {"/custom"}
    assert http.received(run).readback().points == {"loss": CURVE}
    assert grpc.received(run).readback().values == {"note": [(200, "hello")]}


def test_logs_follow_an_address_that_is_only_for_metrics(env):
    env(METRICS_ENDPOINT="http://prom:9090/otlp/v1/metrics", METRICS_HEADERS="a=1")
    assert urls() == ["http://prom:9090/otlp/v1/metrics", "http://prom:9090/otlp/v1/logs"]
    assert routes()["logs"].headers == {"a": "1"}
    env(ENDPOINT="http://other:4318")
    assert (urls()[1], routes()["logs"].headers) == ("http://other:4318/v1/logs", {})


@pytest.mark.parametrize(("text", "seconds"), [("2500", 2.5), ("100", 0.1), ("30", 30)])
def test_the_timeout_variable_in_either_unit(env, text, seconds):
    env(TIMEOUT=text)
    assert routes()["logs"].timeout == seconds


def test_the_exporter_variables(env):
    env(OTEL_METRICS_EXPORTER="console")
    assert urls() == ["standard output"] * 2
    env(OTEL_LOGS_EXPORTER="NONE")
    assert list(routes()) == ["metrics", "traces"]
    env(OTEL_METRICS_EXPORTER="none")
    assert list(routes()) == []
    assert urls(endpoint="localhost:1") == ["http://localhost:1/v1/metrics"]
    env(OTEL_TRACES_EXPORTER="zipkin, OTLP")
    assert list(routes()) == ["traces"]


def test_logs_go_out_without_metrics_and_sync_can_add_those(http, env, caplog):
    env(ENDPOINT=http.endpoint, OTEL_METRICS_EXPORTER="none", OTEL_LOGS_EXPORTER="otlp")
    run = whole_run(bt.OTel())
    held = http.received(run).readback()
    assert (held.points, held.values) == ({}, {"note": [(200, "hello")]})
    [notice] = notices(caplog)
    assert "sends no metrics, as OTEL_METRICS_EXPORTER=none" in notice
    env(OTEL_METRICS_EXPORTER="otlp")
    assert sync(run) == 0
    assert http.received(run).readback().points == {"loss": CURVE}


def test_an_exporter_that_we_lack_is_named(env, caplog):
    env(OTEL_METRICS_EXPORTER="prometheus")
    assert "metrics" in routes()
    [notice] = notices(caplog)
    assert "OTEL_METRICS_EXPORTER=prometheus is ignored" in notice


def test_the_sdks_resource_detectors_are_used_once_for_a_run(http, env, monkeypatch):
    env(OTEL_EXPERIMENTAL_RESOURCE_DETECTORS="process,os")
    start(otel(http), resume="always").close("preempted")
    pid = os.getpid()
    monkeypatch.delenv("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS")
    resource = http.received(whole_run(otel(http), resume="always")).resource
    assert (resource["process.pid"], resource["os.type"]) == (pid, platform.system().lower())
    assert resource["service.name"] == "burn-telemetry"


def test_a_malformed_variable_is_noted_once_and_ignored(env, caplog):
    env(PROTOCOL="http/json", TIMEOUT="soon", HEADERS="a=1,Bearer hunter2")
    route = routes()["metrics"]
    assert (route.protocol, route.timeout, route.headers) == ("http/protobuf", 10, {"a": "1"})
    assert len(notices(caplog)) == 3
    assert "hunter2" not in caplog.text


def test_a_disabled_sdk_sends_nothing_and_loses_nothing(http, env, caplog):
    env(OTEL_SDK_DISABLED="True")
    with start(otel(http), strict=True, resume="always") as run:
        log(run, CURVE[:100])
    assert "OTEL_SDK_DISABLED" in otel(http).diagnose()[0]
    assert (http.seen, notices(caplog)) == ([], [])

    env(OTEL_SDK_DISABLED="false")
    with start(otel(http), resume="always") as run:
        log(run, CURVE[100:])
    assert http.received(run).readback().points == {"loss": CURVE}


def test_sync_delivers_what_a_disabled_sdk_left_out(http, env):
    env(OTEL_SDK_DISABLED="true")
    run = whole_run(otel(http))
    assert (sync(run), http.seen) == (0, [])
    env(OTEL_SDK_DISABLED="false")
    for _ in range(2):
        assert sync(run) == 0
        assert_complete(http, run)


def test_a_proxy_is_used_but_not_for_loopback(http, monkeypatch):
    with HttpServer() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.endpoint)
        assert otel(http, logs=False).diagnose() == []
        assert bt.OTel(endpoint="http://collector.invalid", logs=False).diagnose() == []
    assert [request.path for request in proxy.seen] == ["http://collector.invalid/v1/metrics"]
    assert len(http.seen) == 1
