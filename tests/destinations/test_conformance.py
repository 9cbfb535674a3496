"""Our own destinations pass the suite that we ship, and the suite catches broken ones."""

import json
from dataclasses import dataclass

import pytest

import burn_telemetry as bt
from burn_telemetry.records import Record, Scalars
from burn_telemetry.testing import Conformance, Readback, _samples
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
class TestRerun(Conformance):
    rewinds = True

    def make(self, folder):
        return bt.Rerun()

    def read(self, run):
        return rerun.read(run.dir)


@pytest.mark.slow
class TestOTel(Conformance):
    lacks = ("exactly_once",)

    @pytest.fixture(autouse=True)
    def _receiver(self, tmp_path):
        with otel.Receiver(tmp_path / "received") as self.receiver:
            yield

    def make(self, folder):
        return bt.OTel(endpoint=self.receiver.http_endpoint)

    def read(self, run):
        return self.receiver.read(run.id)


class TestOTelOverGrpc(TestOTel):
    def make(self, folder):
        return bt.OTel(endpoint=self.receiver.grpc_endpoint, protocol="grpc")


@pytest.mark.slow
class TestWandbOffline(Conformance):
    def make(self, folder):
        return bt.Wandb(mode="offline")

    def read(self, run):
        return wandb_offline.read(run.dir)


@pytest.mark.slow
class TestWandbOnline(Conformance):
    @pytest.fixture(autouse=True)
    def _server(self, monkeypatch):
        with wandb_server.serving(monkeypatch) as self.server:
            yield

    def make(self, folder):
        return bt.Wandb()

    def read(self, run):
        return self.server.runs[run.id].readback()


@pytest.mark.slow
class TestMLflow(Conformance):
    lacks = ("non_finite",)  # its SQL stores turn an infinity into the largest float

    @pytest.fixture(autouse=True)
    def _store(self, tmp_path_factory):
        self.uri = mlflow.store(tmp_path_factory)

    def make(self, folder):
        return bt.MLflow(tracking_uri=self.uri)

    def read(self, run):
        return mlflow.read(self.uri, run.id)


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
        self.run, self.file = run, open(run.dir / "rows", "a")  # noqa: SIM115
        if self.flaw != "forgets its state":
            self.file.truncate(run.state.get("size", 0))

    def write(self, records):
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

    def read(self, run):
        held = Readback(status="finished")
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
        ("rounds", "test_every_point_arrives_in_order"),
        ("folds names", "test_odd_names_keep_a_series_each"),
    ],
)
def test_the_suite_catches_a_flaw(flaw, check, tmp_path):
    def apply(suite, folder):
        folder.mkdir()
        if check in ("test_it_goes_on_after_a_kill", "test_unknown_records_are_ignored"):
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
