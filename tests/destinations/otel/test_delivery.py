"""What a real receiver gets."""

import getpass
import json
import math
import platform
import signal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.json_format import Parse
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1 import metrics_pb2

import burn_telemetry as bt
from burn_telemetry._model.records import Level, Resumed, Scalars, SweepJob
from tests.destinations.otel.runs import CURVE, log, otel, start, sync, whole_run
from tests.probes import notices, python
from tests.readers.otel import Received, attributes

pytestmark = pytest.mark.slow


@pytest.fixture(params=["http/protobuf", "grpc"])
def to_rotel(request, rotel):
    endpoint = rotel.grpc_endpoint if request.param == "grpc" else rotel.http_endpoint
    return {"endpoint": endpoint, "protocol": request.param}


def info(**fields):
    return bt.RunInfo(id="abc", name="lr=0.1", dir=Path.cwd(), started=1.7e9, key="otel", **fields)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_point_of_a_burst_arrives_with_its_clocks(rotel, to_rotel, compression):
    with start(bt.OTel(**to_rotel, compression=compression, max_batch_size=5000)) as run:
        for step in range(3000):
            values = {f"m/{n}": step + n / 16 for n in range(5)}
            run.log(values, step, epoch=step // 1000, counters={"token": step * 2**20})
    received = rotel.received(run.id)
    expected = {f"m/{n}": [(step, step + n / 16) for step in range(3000)] for n in range(5)}
    assert received.readback().points == expected
    stamps = [stamp for stamp, _ in sorted(received.series("m/0"))]
    assert all(b - a >= 10**6 for a, b in pairwise(stamps))
    assert dict(received.series("run.epoch")) == {t: s // 1000 for s, t in enumerate(stamps)}
    assert dict(received.series("run.counter.token")) == {t: s << 20 for s, t in enumerate(stamps)}
    assert stamps[0] / 1e9 == pytest.approx(bt.load(run.dir).series("m/0").time[0], abs=0.002)


def test_the_run_is_described(rotel, to_rotel):
    config = {"lr": 0.1, "clip": math.inf, "model": {"depth": 3}, "api_key": "hunter2hunter2"}
    destination = bt.OTel(**to_rotel, resource_attributes={"team": "vision", "k8s": {"gpus": 8}})
    run = start(destination, name="first", config=config, project="digits", tags=["a", "b"])
    run.log_params({"params": 10})
    Path("model.pt").write_text("weights")
    run.log_artifact("model.pt")
    run.alias("model.pt", "best")
    with pytest.raises(ZeroDivisionError), run:
        _ = 1 / 0

    received = rotel.received(run.id)
    assert received.resource.pop("run.device").startswith(("cpu", "cuda"))
    assert received.resource == {
        "service.name": "digits",
        "service.instance.id": f"first@{run.id}",
        "run.id": run.id,
        "run.name": "first",
        "run.project": "digits",
        "run.tags": "a,b",
        "run.rank": 0,
        "run.world_size": 1,
        "host.name": platform.node(),
        "user.name": getpass.getuser(),
        "team": "vision",
        "k8s.gpus": 8,
    }
    assert received.readback().config == {**config, "clip": "Infinity", "api_key": "***"}
    [(environment, _)] = received.events("run.environment")
    assert json.loads(environment)["python"] == platform.python_version()
    assert received.events("run.params") == [('{"params": 10}', {})]
    assert received.events("run.artifact")[0][1]["name"] == "model.pt"
    assert received.events("run.alias")[0][1] == {"name": "best", "existing": "model.pt"}
    [(_, end)] = received.events("run.end")
    assert end["status"] == "failed"
    assert "ZeroDivisionError" in end["exception.stacktrace"]
    latest = {
        attributes(point.attributes)["status"]: point.as_int
        for point in sorted(received.points["run.status"], key=lambda p: p.time_unix_nano)
    }
    assert latest == {"running": 0, "failed": 1}


def test_a_sweep_and_a_rank_are_labelled(rotel):
    sweep = SweepJob("s1", 3, {"lr": 0.1, "model": "mlp", "widths": [8, 4], "opt": {"b": None}})
    destination = bt.OTel(endpoint=rotel.http_endpoint)
    destination.open(info(sweep=sweep, rank=2, world_size=4, device="cuda:2"))
    destination.close("finished")
    resource = rotel.received("abc", rank=2).resource
    assert {key: value for key, value in resource.items() if key.startswith("sweep.")} == {
        "sweep.id": "s1",
        "sweep.job": 3,
        "sweep.values.lr": 0.1,
        "sweep.values.model": "mlp",
        "sweep.values.widths": "[8, 4]",
        "sweep.values.opt.b": "null",
    }
    assert resource["service.instance.id"] == "lr=0.1@abc/rank2"
    assert (resource["run.device"], resource["run.world_size"]) == ("cuda:2", 4)


def test_histograms_text_and_units(rotel, to_rotel):
    with start(bt.OTel(**to_rotel)) as run:
        run.define("val loss", unit="nats", goal="min")
        run.define("weights", unit="1")
        run.log({"val loss": 0.5, "weights": bt.Histogram([0.0, 0.5, 3.0, 4.0], bins=2)}, 7)
        run.log({"flat": bt.Histogram([2.0, 2.0]), "void": bt.Histogram(np.array([np.nan]))}, 8)
        run.log({"sample": "caf\xe9\nnext"}, 9, epoch=1, counters={"token": 5})
    received = rotel.received(run.id)
    [loss] = [metric for metric in received.metrics.values() if metric.description == "val loss"]
    assert (loss.unit, attributes(loss.metadata)) == ("nats", {"goal": "min"})
    assert received.metrics["weights"].unit == "1"
    [weights], [flat], [void] = (received.points[name] for name in ("weights", "flat", "void"))
    assert (list(weights.explicit_bounds), list(weights.bucket_counts)) == (
        [math.nextafter(2, 0), 4],
        [2, 2, 0],
    )
    assert (weights.count, weights.sum, weights.min, weights.max) == (4, 7.5, 0, 4)
    assert (list(flat.explicit_bounds), list(flat.bucket_counts)) == ([2], [2, 0])
    assert (void.count, list(void.bucket_counts)) == (0, [])
    assert [step for step, _ in received.readback().values["flat"]] == [8]
    where = {"name": "sample", "step": 9, "epoch": 1, "counter.token": 5}
    assert received.events("run.text") == [("caf\xe9\nnext", where)]


@pytest.mark.parametrize("values", [[0, 1, 1, 1, 2, 2, 3, 4], [-2, -1, 0, 0, 2], [5, 5]])
def test_each_bound_of_a_histogram_counts_the_values_up_to_it(http, values):
    with start(otel(http)) as run:
        run.log({"h": bt.Histogram(values, bins=4)})
    [point] = http.received(run).points["h"]
    counted = np.cumsum(point.bucket_counts[:-1]).tolist()
    assert counted == [sum(v <= bound for v in values) for bound in point.explicit_bounds]
    assert (counted[-1], point.HasField("sum")) == (len(values), min(values) >= 0)


def test_a_unit_that_is_defined_later_is_used_from_then_on(http):
    with start(otel(http)) as run:
        run.log({"speed": 1.0})
        run.flush()
        run.define("speed", unit="1/s")
        run.log({"speed": 2.0})
    assert http.received(run).metrics["speed"].unit == "1/s"


@pytest.mark.parametrize("preference", ["cumulative", "delta"])
def test_the_temporality_follows_the_environment(http, monkeypatch, preference):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", preference)
    with start(otel(http)) as run:
        run.log({"h": bt.Histogram([1.0, 2.0])})
    temporality = http.received(run).metrics["h"].histogram.aggregation_temporality
    assert metrics_pb2.AggregationTemporality.Name(temporality).endswith(preference.upper())


def test_a_users_metric_cannot_pose_as_the_step(http):
    with start(otel(http)) as run:
        run.log({"run.step": 0.5, "run/status": 1.5, "step": 2.5}, 7)
    expected = {"run.step": [(7, 0.5)], "run/status": [(7, 1.5)], "step": [(7, 2.5)]}
    assert http.received(run).readback().points == expected


def test_the_console_prints_otlp_json(capsys):
    run = whole_run(bt.OTel(protocol="console"))
    metrics, logs = [], []
    for line in capsys.readouterr().out.splitlines():
        if "resourceLogs" in json.loads(line):
            logs += Parse(line, LogsData()).resource_logs
        else:
            metrics += Parse(line, metrics_pb2.MetricsData()).resource_metrics
    held = Received.of(metrics, logs, run.id).readback()
    assert (held.points, held.status) == ({"loss": CURVE}, "finished")


def test_a_replay_has_the_timestamps_of_the_live_run(http, rotel):
    with start(otel(http)) as run:
        for step in range(300):
            run.log({"a": 1.0}, step)
            run.log({"b": 2.0}, step)
            if step % 37 == 0:
                run.flush()
            run.log({"a" if step % 3 else "c": 3.0}, step)
    assert sync(run, f"logger.otel.endpoint={rotel.http_endpoint}") == 0
    live, replayed = http.received(run), rotel.received(run.id)
    for name in ("a", "b", "c", "run.step", "run.status"):
        assert sorted(replayed.series(name)) == sorted(live.series(name)) != []


def test_sync_completes_a_killed_run(rotel, to_rotel):
    code = """
        options = {"endpoint": sys.argv[1], "protocol": sys.argv[2], "export_interval": 1000}
        run = bt.Run([bt.OTel(**options)], "run", close_timeout=120)
        for step in range(200):
            run.log({"loss": step / 8}, step)
            if step == 99:
                assert run.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert python(code, *to_rotel.values()).returncode == -signal.SIGKILL
    run = bt.load("run")
    assert rotel.read(run.id).status == "running"
    for _ in range(2):
        assert sync(run) == 0
        received = rotel.received(run.id)
        assert received.readback().points == {"loss": CURVE}
        assert received.statuses() == ["running", "killed"]


def test_a_resumed_run_goes_on_in_the_same_series(http):
    with start(otel(http), resume="always") as run:
        log(run, CURVE[:150])
        run.close("preempted")
    with start(otel(http), resume="always") as run:
        log(run, CURVE[100:])
    received = http.received(run)
    assert received.readback().points == {"loss": CURVE[:150] + CURVE[100:]}
    assert all(a < b for (a, _), (b, _) in pairwise(received.series("loss")))
    assert received.statuses() == ["running", "preempted", "running", "finished"]
    assert [where for _, where in received.events("run.rewind")] == [{"step": 100}]
    assert len(received.events("run.config")) == 1


def test_an_attached_score_arrives_and_leaves_the_status_and_progress(http):
    with start(otel(http)) as run:
        run.expect(steps=200)
        log(run)
    with bt.attach(run.dir) as attached:
        attached.log({"score": 0.5}, 20)
    assert sync(run) == 0
    received = http.received(run)
    assert received.readback().points == {"loss": CURVE, "score": [(20, 0.5)]}
    assert (received.statuses(), received.series("run.progress")[-1][1]) == (
        ["running", "finished"],
        1,
    )


def test_a_job_that_moves_keeps_its_resource(http):
    first, second = info(host="node1"), info(host="node2")
    second.state = first.state
    for run, records in ((first, []), (second, [Resumed(1.7e9 + 5, 1)])):
        destination = otel(http)
        destination.open(run)
        destination.write(records)
        destination.close("preempted")
    received = http.received(second)
    assert received.resource["host.name"] == "node1"
    assert received.events("run.resume")[0][1]["host"] == "node2"


def test_timestamps_far_ahead_are_noted_once(http, caplog):
    destination = otel(http)
    destination.open(info(state={"clock": {"last": int(1.7e12) + 700_000}}))
    for step in range(2):
        destination.write([Scalars(step, 0, 1.7e9, Level.BATCH, {}, ("a",), (1.0,))])
    destination.close("finished")
    assert ["minutes ahead" in notice for notice in notices(caplog)] == [True]


def test_forked_data_loaders_never_meet_grpc(rotel):
    code = """
        from torch.utils.data import DataLoader
        otel = bt.OTel(endpoint=sys.argv[1], protocol="grpc", export_interval=0.01)
        loader = DataLoader(range(20), num_workers=2, multiprocessing_context="fork")
        with bt.Run([otel], "run", close_timeout=120, strict=True) as run:
            for epoch in range(10):
                for batch in loader:
                    run.log({"loss": (epoch * 20 + batch.item()) / 8})
                assert run.flush()
        assert "grpc" not in sys.modules
    """
    done = python(code, rotel.grpc_endpoint)
    assert done.returncode == 0, done.stderr
    assert rotel.read(bt.load("run").id).points == {"loss": CURVE}


def test_many_runs_leave_nothing_behind(rotel):
    code = """
        import gc, threading
        gc.disable()
        def use(number):
            with bt.Run([bt.OTel(endpoint=sys.argv[1])], f"r{number}", close_timeout=120) as run:
                run.log({"loss": 1.0})
            for thread in set(threading.enumerate()) - {threading.current_thread()}:
                thread.join(120)
            return threading.active_count(), len(os.listdir("/proc/self/fd"))
        bt.OTel(endpoint=sys.argv[1])
        assert not {"opentelemetry", "requests", "numpy"} & set(sys.modules)
        counts = [use(number) for number in range(30)]
        assert len(set(counts)) == 1, counts
        from opentelemetry import trace
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    """
    done = python(code, rotel.http_endpoint)
    assert done.returncode == 0, done.stderr
