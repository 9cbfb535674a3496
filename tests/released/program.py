"""A user's program that uses the names, options and flags that the manual shows.

A change that needs an edit here breaks users' programs, and needs an upgrade step in CHANGELOG.md.
"""

import contextlib
import io
import json
import logging
import runpy
import sys
import typing
from dataclasses import dataclass
from pathlib import Path

import hydra
import numpy as np

import burn_telemetry as bt
from burn_telemetry import records
from burn_telemetry.integrations.logging import TelemetryHandler
from burn_telemetry.testing import Conformance, Readback

RECORDS = (
    *(records.Scalars, records.Media, records.Params, records.Definition, records.Artifact),
    *(records.Alias, records.EpochEnd, records.Plan, records.Resumed, records.Rewind),
)


@dataclass(kw_only=True)
class Own(bt.Destination):
    address: str = "nowhere"

    kinds = (bt.Text, bt.Image, bt.Histogram, bt.Tensor, bt.Table, bt.Video, bt.Audio)
    requires: typing.ClassVar = {"json": "python"}

    @property
    def interval(self):
        return 0.01

    def open(self, run):
        self.run, self.taken, run.replay = run, [], True
        run.state["opened"] = True

    def write(self, batch):
        self.run.progress()
        self.taken += batch

    def flush(self):
        pass

    def close(self, status):
        self.status = status

    def diagnose(self):
        return []


class OwnConformance(Conformance):
    lacks = ("config",)

    def make(self, folder):
        return Own()

    def read(self, run):
        return Readback(points={}, values={}, name=run.name, status=None, config=None)


def train(run):
    run.expect(steps=3, epochs=1)
    run.define("val/loss", unit="nat", format=".2f", goal="min", stage="valid")
    run.define("seen", reduce="sum", warmup=0)
    run.log_params(mapping={"width": 8})
    for step in range(3):
        data = {"val": {"loss": 3.0 - step}}
        run.log(data=data, step=step, epoch=0, level=bt.Level.BATCH, counters={"token": step})
        run.update(name="seen", value=2, n=1)
    run.report(step=2, across_ranks=False)
    run.end_epoch(across_ranks=False)
    pixels = np.zeros((4, 5, 3), np.uint8)
    values = {
        "text": bt.Text("words"),
        "image": bt.Image(data=pixels, caption="dark", layout="HWC"),
        "histogram": bt.Histogram(values=[1, 2, 3], bins=2),
        "bins": bt.Histogram(counts=[1], edges=[0, 1], sum=0.5, sum_squares=0.25, non_finite=0),
        "tensor": bt.Tensor(data=np.eye(2)),
        "table": bt.Table(rows=[[1, "a"]], columns=["n", "word"]),
        "video": bt.Video(data=pixels[None], fps=2, layout="THWC"),
        "audio": bt.Audio(data=np.zeros(8), sample_rate=8000),
    }
    run.log(values, 2, level=bt.Level.EPOCH)
    Path("weights").write_text("w")
    assert run.log_artifact(path="weights", name="last", overwrite=True).read_text() == "w"
    run.alias(existing="last", name="best", overwrite=True)


def use_the_api():
    own = Own(level="batch", include=["*"], exclude=["no"], ranks="zero")
    run = bt.Run(
        destinations={"own": own, "memory": bt.Memory()},
        dir="plain",
        name="plain",
        config={"lr": 0.1, "pin": "123456"},
        project="released",
        tags=["a"],
        resume="never",
        close_timeout=120,
        redact=["pin"],
        strict=True,
        system_metrics=None,
    )
    assert bt.current() is run
    train(run)
    handler = TelemetryHandler(run=run, level=logging.INFO)
    handler.handle(logging.makeLogRecord({"msg": "note", "levelno": logging.ERROR}))
    assert run.flush(timeout=120)
    run.close(status="finished")

    assert (own.status, own.run.stage_of(name="val/loss")) == ("finished", ("valid", "loss"))
    assert {type(record) for record in own.taken} == set(RECORDS[:8])
    for h in (bt.load(run_dir=run.dir, rank=0), run.destinations["memory"].history):
        assert isinstance(h, bt.History)
        assert (h.name, h.id, h.dir, h.tags, h.sweep) == ("plain", run.id, run.dir, ("a",), None)
        assert (h.status, h.error, h.problems, h.overrides) == ("finished", None, [], ())
        assert (h.config, h.params) == ({"lr": 0.1, "pin": "***"}, {"width": 8})
        assert (h.last["seen"], h.last["text"], h.last["image"].caption) == (6, "words", "dark")
        assert "log/error" in h.names
        assert h.environment["host"]
        assert (h.definitions["val/loss"].unit, h.artifacts["best"].read_text()) == ("nat", "w")
        loss = h.series(name="val/loss")
        assert (list(loss.value), list(loss.step), list(loss.epoch)) == (
            [3, 2, 1],
            [0, 1, 2],
            [0] * 3,
        )
        assert (loss[-1].counters, loss[-1].time) == ({"token": 2}, loss.time[-1])
        assert list(h.to_frame(names=["val/loss"])["value"]) == [3, 2, 1]

    error = bt.DeliveryError(message="no", retry_after=1.0, permanent=True, rejected=2)
    assert (error.retry_after, error.permanent, error.rejected) == (1.0, True, 2)
    assert issubclass(bt.ConfigError, bt.TelemetryError)
    assert bt.Level("fit") is bt.Level.FIT
    assert bt.__version__


def use_the_adapters():
    from burn_telemetry.integrations.accelerate import TelemetryTracker
    from burn_telemetry.integrations.lightning import TelemetryLogger
    from burn_telemetry.integrations.transformers import TelemetryCallback

    with bt.Run(dir="adapted") as run:
        TelemetryTracker(run=run).log({"a": 1.0}, 0)
        TelemetryLogger(run=run, checkpoints="none").log_metrics({"b": 2.0}, 1)
        TelemetryCallback(run=run, checkpoints="all")
    assert bt.load("adapted").last == {"a": 1.0, "b": 2.0}


KINDS = {
    "console": bt.Console,
    "memory": bt.Memory,
    "jsonl": bt.Jsonl,
    "otel": bt.OTel,
    "tensorboard": bt.TensorBoard,
    "rerun": bt.Rerun,
    "wandb": bt.Wandb,
    "mlflow": bt.MLflow,
}
OPTIONS = {
    "telemetry": "project=released name=null dir=null tags=[a] resume=auto close_timeout=120 "
    'redact=[pin] strict=false system_metrics=60 name_template="x-{auto}" leaderboard=true',
    "logger.console": "level=epoch include=[] exclude=[seen] ranks=zero every=5 live=false "
    "stream=stderr config=true",
    "logger.memory": "level=batch",
    "logger.jsonl": "path=lines.json format=dllogger",
    "logger.tensorboard": "dir=board split_stages=true flush_interval=2 links=false",
    "logger.otel": "endpoint=null protocol=console headers.team=a service_name=s "
    "resource_attributes.site=b export_interval=2 timeout=60 max_batch_size=100 compression=gzip "
    "insecure=true certificate=null client_certificate=null client_key=null logs=true",
    "logger.rerun": "application_id=app path=recordings connect=null spawn=false timeline=epoch",
    "logger.wandb": "project=p entity=e mode=disabled group=g tags=[b] job_type=train",
    "logger.mlflow": "tracking_uri=null experiment=e",
}


def overrides(*nodes):
    return [f"{node}.{option}" for node in nodes for option in OPTIONS[node].split()]


@hydra.main(version_base=None, config_path=str(Path("conf").absolute()), config_name="config")
def app(cfg):
    with bt.start(cfg=cfg) as run:
        assert cfg.label == run.name
        assert all(isinstance(made, KINDS[key]) for key, made in run.destinations.items())
        train(run)


def printed_by(function, *words):
    sys.argv, output = ["program", *words], io.StringIO()
    code = 0
    with contextlib.redirect_stdout(output):
        try:
            function()
        except SystemExit as stop:
            code = stop.code
    assert not code, (words, output.getvalue())
    return output.getvalue()


def use_hydra():
    Path("conf").mkdir()
    config = "defaults: [_self_, logger: console]\nlr: 1\nseed: 0\nlabel: ${run_name:}\n"
    Path("conf/config.yaml").write_text(config)
    every = f"logger={'+'.join(KINDS)}"
    shown = printed_by(app, every, *overrides(*OPTIONS), "--cfg", "job")
    assert shown.count("_target_") == len(KINDS)
    for preset in ("debug", "local", "none", "offline", "quiet"):
        assert "telemetry:" in printed_by(app, f"logger={preset}", "--cfg", "job")

    # Opening an MLflow store takes many seconds, so its options are only composed above.
    nodes = [node for node in OPTIONS if node != "logger.mlflow"]
    words = ["-m", "seed=0,1", "hydra.sweep.dir=sweep", every.removesuffix("+mlflow")]
    assert "Winner: x-seed=0" in printed_by(app, *words, *overrides(*nodes))
    sweep = bt.load_sweep(sweep_dir="sweep")
    assert [(h.sweep.job, h.sweep.values) for h in sweep.runs] == [(n, {"seed": n}) for n in (0, 1)]
    assert list(sweep.summary(metric="val/loss", goal="min", over="seed")["n"]) == [2]
    assert len(sweep.to_frame(names=["val/*"])) == 6


def command(line):
    return printed_by(
        lambda: runpy.run_module("burn_telemetry", run_name="__main__"), *line.split()
    )


def use_the_commands():
    listed = json.loads(command("ls sweep --json"))
    facts = "name status dir id sweep job values overrides started steps duration cause problems"
    assert [set(facts.split()) - set(row) for row in listed] == [set(), set()]
    assert "x-seed=1" in command("ls sweep --watch --interval 0.1")
    shown = command("show sweep/0 --metric val/* --rank 0 --json --watch --interval 0.1")
    assert json.loads(shown.splitlines()[-1])["status"] == "finished"
    ranking = "--metric val/loss --goal max --by last --over seed"
    (group,) = json.loads(command(f"compare sweep {ranking} --top 1 --json"))
    assert [group[key] for key in ("rank", "value", "std", "n", "planned")] == [1, 1, 0, 2, 2]
    assert "Winner" in command("compare sweep --watch --interval 0.1")
    assert "seed" in command("compare sweep --diff x-seed=0 x-seed=1")
    command("report sweep -o short.html")
    told = command(f"report sweep --output page.html {ranking} --curves val/* --title Mine --json")
    assert json.loads(told)["runs"] == 2
    assert "<title>Mine</title>" in Path("page.html").read_text()
    assert len(command("export sweep -o - --metric val/*").splitlines()) == 7
    assert json.loads(command("export sweep --output points.parquet --json"))
    command("sync sweep/0 logger=jsonl --config-dir conf --trust --timeout 120")
    assert "val/loss" in Path("sweep/0/metrics.jsonl").read_text()
    checked = command(
        "check logger=jsonl --config-dir conf --config-name config --timeout 120 --json"
    )
    assert json.loads(checked)


if __name__ == "__main__":
    for part in sys.argv[1:]:
        globals()[part]()
