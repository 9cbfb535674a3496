"""Our own destinations pass the suite that we ship, and the suite catches broken ones."""

import json
import os
import random
from dataclasses import dataclass
from unittest import mock

import pytest

import burn_telemetry as bt
from burn_telemetry.records import Params, Record, Scalars
from burn_telemetry.testing import Conformance, Readback, _samples
from tests.destinations.otel.servers import HttpServer, Reply
from tests.readers import jsonl, memory, mlflow, otel, rerun, tensorboard, wandb_server
from tests.readers import wandb as wandb_offline


class TestMemory(Conformance):
    rewinds = True

    def make(self, folder):
        return bt.Memory()

    def read(self, run):
        return memory.read(run.destinations["memory"].history)


class TestJsonl(Conformance):
    rewinds = True

    def make(self, folder):
        return bt.Jsonl()

    def read(self, run):
        return jsonl.read(run.dir)


class TestTensorBoard(Conformance):
    lacks = ("float64",)
    rewinds = True

    def make(self, folder):
        return bt.TensorBoard()

    def read(self, run):
        return tensorboard.read(run.dir)


@pytest.mark.slow
@pytest.mark.xdist_group("conformance-rerun")
class TestRerun(Conformance):
    rewinds = True

    def make(self, folder):
        return bt.Rerun()

    def read(self, run):
        return rerun.read(run.dir)


@pytest.mark.slow
@pytest.mark.xdist_group("conformance-otel")
class TestOTel(Conformance):
    lacks = ("exactly_once",)

    @pytest.fixture(autouse=True)
    def _receiver(self, tmp_path, nowhere):
        self.nowhere = nowhere
        with otel.Receiver(tmp_path / "received") as self.receiver:
            yield

    def make(self, folder):
        return bt.OTel(endpoint=self.receiver.http_endpoint)

    def make_from_environment(self, folder, monkeypatch):
        given = self.make(folder)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", given.endpoint)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", given.protocol or "")
        return bt.OTel()

    def other_shell(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.nowhere}

    def read(self, run):
        return self.receiver.read(run.id)


class TestOTelOverGrpc(TestOTel):
    def make(self, folder):
        return bt.OTel(endpoint=self.receiver.grpc_endpoint, protocol="grpc")


@pytest.mark.slow
class TestOTelWithFaults:
    """The two tests of the suite that need a receiver which fails on request."""

    class Suite(Conformance):
        __test__ = False

        def __init__(self, server):
            self.server = server

        def make(self, folder):
            return bt.OTel(endpoint=self.server.endpoint)

        def read(self, run):
            return self.server.received(run).readback()

        def outage(self, destination):
            return mock.patch.object(self.server, "answer", return_value=Reply(503))

        def refusing(self):
            return mock.patch.object(
                self.server,
                "answer",
                lambda request: Reply(400) if request.has("refused") else None,
            )

    def test_an_outage(self, tmp_path):
        with HttpServer() as server:
            self.Suite(server).test_an_outage_leaves_the_apps_random_numbers_alone(tmp_path)
            assert len(server.seen) > len(server.accepted)

    def test_a_refusal(self, tmp_path):
        with HttpServer() as server:
            self.Suite(server).test_a_refusal_holds_up_nothing_else(tmp_path)
            assert len(server.seen) > len(server.accepted)


@pytest.mark.slow
@pytest.mark.xdist_group("wandb-offline")
class TestWandbOffline(Conformance):
    def make(self, folder):
        return bt.Wandb(mode="offline")

    def make_from_environment(self, folder, monkeypatch):
        monkeypatch.setenv("WANDB_MODE", "offline")
        return bt.Wandb()

    def read(self, run):
        return wandb_offline.read(run.dir)


@pytest.mark.slow
@pytest.mark.xdist_group("wandb-online")
class TestWandbOnline(Conformance):
    @pytest.fixture(autouse=True)
    def _server(self, monkeypatch, nowhere):
        self.nowhere = nowhere
        with wandb_server.serving(monkeypatch) as self.server:
            yield

    def make(self, folder):
        return bt.Wandb()

    def other_shell(self):
        return {"WANDB_API_KEY": wandb_server.KEY, "WANDB_BASE_URL": self.nowhere}

    def outage(self, destination):
        return mock.patch.object(self.server, "fault", return_value=503)

    def refusing(self):
        return mock.patch.object(self.server, "fault", {"CreateArtifact": 403}.get)

    def read(self, run):
        return self.server.runs[run.id].readback()


@pytest.mark.slow
@pytest.mark.xdist_group("mlflow")
class TestMLflow(Conformance):
    lacks = ("non_finite",)  # its SQL stores turn an infinity into the largest float

    @pytest.fixture(autouse=True)
    def _server(self, mlflow_server):
        self.server = mlflow_server

    def make(self, folder):
        return bt.MLflow(tracking_uri=self.server.url)

    def make_from_environment(self, folder, monkeypatch):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", self.server.url)
        return bt.MLflow()

    def other_shell(self):
        return {"MLFLOW_DISABLE_TELEMETRY": "true"}

    def outage(self, destination):
        return self.server.failing({"": 503})

    def refusing(self):
        return self.server.failing({"refused": 413})

    def read(self, run):
        return mlflow.read(self.server.url, run.id)


def test_the_console_takes_all_that_the_suite_logs(tmp_path, capsys):
    """It throttles and keeps nothing, so there are no points to read back."""
    with _samples.start(bt.Console(), tmp_path / "shown") as run:
        _samples.log_everything(run, tmp_path)
    shown = "".join(capsys.readouterr())
    assert all(word in shown for word in ("shown", "loss", "finished"))


@dataclass(kw_only=True)
class Flawed(bt.Destination):
    flaw: str = "none"
    kinds = ()

    def open(self, run):
        name = os.environ.get("ROWS", "other") if self.flaw == "forgets its address" else "rows"
        self.run, self.file = run, open(run.dir / name, "a")  # noqa: SIM115
        (run.dir / "rows").touch()
        if self.flaw != "forgets its state":
            self.file.truncate(run.state.get("size", 0))

    def write(self, records):
        if self.flaw == "draws":
            random.random()
        if self.flaw == "stops at a refusal" and any(isinstance(r, Params) for r in records):
            raise bt.DeliveryError("too long", retry_after=float("inf"))
        for record in records:
            if isinstance(record, Scalars):
                for name, value in zip(record.names, record.values, strict=True):
                    name = name.lower() if self.flaw == "folds names" else name
                    value = round(value, 9) if self.flaw == "rounds" else value
                    print(json.dumps([name, record.step, value]), file=self.file)
            elif self.flaw == "is strict" and not isinstance(record, Record):
                raise TypeError("unknown record")

    def flush(self):
        if self.flaw != "does not flush":
            self.file.flush()
        self.run.state["size"] = (self.run.dir / "rows").stat().st_size

    def close(self, status):
        self.file.close()


class FlawedSuite(Conformance):
    def __init__(self, flaw):
        self.flaw = flaw

    def make(self, folder):
        return Flawed(flaw=self.flaw)

    def make_from_environment(self, folder, monkeypatch):
        monkeypatch.setenv("ROWS", "rows")
        return self.make(folder)

    def read(self, run):
        held = Readback(status="finished", points={"train/loss": []})
        for name, step, value in map(json.loads, (run.dir / "rows").read_text().splitlines()):
            held.points.setdefault(name, []).append((step, value))
        return held


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flaw", "check"),
    [
        ("forgets its state", "test_it_goes_on_after_a_kill"),
        ("does not flush", "test_it_goes_on_after_a_kill"),
        ("is strict", "test_unknown_records_are_ignored"),
        ("draws", "test_an_outage_leaves_the_apps_random_numbers_alone"),
        ("stops at a refusal", "test_a_refusal_holds_up_nothing_else"),
        ("forgets its address", "test_sync_from_another_shell_finds_the_backend"),
        ("rounds", "test_every_point_arrives_in_order"),
        ("folds names", "test_odd_names_keep_a_series_each"),
    ],
)
def test_the_suite_catches_a_flaw(flaw, check, tmp_path, monkeypatch):
    def apply(suite, folder):
        folder.mkdir()
        if flaw == "forgets its address":
            return getattr(suite, check)(folder, monkeypatch)
        if flaw not in ("rounds", "folds names"):
            return getattr(suite, check)(folder)
        with _samples.start(suite.make(folder), folder) as run:
            _samples.log_everything(run, folder)
        return getattr(suite, check)(suite.read(run))

    apply(FlawedSuite("none"), tmp_path / "sound")
    with pytest.raises((AssertionError, bt.DeliveryError)):
        apply(FlawedSuite(flaw), tmp_path / "flawed")


def test_the_suite_checks_rewinds_only_when_asked(tmp_path):
    suite = FlawedSuite("none")
    with pytest.raises(pytest.skip.Exception, match="rewinds = True"):
        suite.test_rewound_points_go(tmp_path)
    suite.rewinds = True
    with pytest.raises(AssertionError):
        suite.test_rewound_points_go(tmp_path)
