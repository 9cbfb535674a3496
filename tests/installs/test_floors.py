"""The oldest version of each dependency that pyproject.toml allows really works.

The old versions write, and the locked ones read. Rerun's floor needs a newer NumPy than ours, so
`test_install` has that one. These tests download from the package index.
"""

import contextlib
import json
import re
import shutil
import sqlite3
from pathlib import Path

import pandas as pd
import pytest

import burn_telemetry as bt
from burn_telemetry.testing import _samples as samples
from tests.destinations.otel.servers import GrpcServer, HttpServer
from tests.installs.test_installs import (  # noqa: F401 (two are fixtures)
    Environment,
    built,
    check_without_extras,
    oldest_dependencies,
    source,
)
from tests.readers import mlflow, tensorboard, wandb

pytestmark = [pytest.mark.timeout(1800), pytest.mark.slow, pytest.mark.matrix]

EXTRAS = ("tensorboard", "otel", "wandb", "mlflow", "pandas", "report", "plot", "system", "alerts")
# What TensorFlow 2.19 and a lab's own MLflow hold an environment to.
BESIDE = ["tensorboard~=2.19.0", "protobuf<6", "numpy<2.2", "mlflow-skinny==3.10.*"]


@pytest.mark.parametrize("versions", ["oldest", "beside TensorFlow and MLflow"])
def test_every_extra_works_with(versions, built, tmp_path):  # noqa: F811
    pins = oldest_dependencies(built["wheel"], *EXTRAS) if versions == "oldest" else BESIDE
    env = Environment("3.10")
    env.install(f"burn-telemetry[{','.join(EXTRAS)}] @ {built['wheel'].as_uri()}", *pins)
    if versions == "oldest":
        check_without_extras(env)
    shutil.copy(Path(__file__).with_name("every_extra.py"), ".")

    (tmp_path / "server").mkdir()
    with (
        HttpServer() as http,
        HttpServer() as alerts,
        GrpcServer() as grpc,
        mlflow.Server(tmp_path / "server") as server,
    ):
        addresses = {"http": http.endpoint, "grpc": grpc.endpoint, "mlflow": server.url}
        addresses["alerts"] = alerts.endpoint.replace("http", "json")
        printed = env.run("python", "every_extra.py", json.dumps(addresses))
        run = bt.load("runs/all")
        backends = {
            bt.TensorBoard: [tensorboard.read(run.dir)],
            bt.OTel: [receiver.received(run).readback() for receiver in (http, grpc)],
            bt.Wandb: [wandb.read(run.dir)],
            bt.MLflow: [mlflow.read(server.url, run.id)],
        }
        assert any(request.has("look at this") for request in alerts.seen)
    assert not re.search("undelivered|refused|INFO|W&B says|Traceback", printed), printed
    curve = [(step, pytest.approx(value)) for step, value in samples.CURVE]
    for kind, readbacks in backends.items():
        for held in readbacks:
            assert (held.points["train/loss"], held.status) == (curve, "finished"), kind
            assert {samples.name_of(each) for each in kind.kinds} <= set(held.values), kind
    with contextlib.closing(sqlite3.connect("mlflow.db")) as store:
        query = "SELECT step, value FROM metrics WHERE key = 'train/loss' ORDER BY step"
        assert store.execute(query).fetchall() == curve
    for frame in ("pandas", "arrow"):
        assert [list(row) for row in run.series(frame)[0].value.rows] == [[1], [2]]

    def command(*words):
        return env.run("burn-telemetry", *words)

    assert "train/loss" in command("show", "runs/all")
    assert "up to date" in command("sync", "runs/all", "--trust")
    assert "lr=0" in command("compare", "runs/sweep", "--over", "seed")
    command("verify", "runs")
    command("export", "runs/sweep", "-o", "points.parquet")
    assert len(pd.read_parquet("points.parquet")) == 80
    command("report", "runs", "-o", "report.html")
    assert Path("report.html").stat().st_size > 500_000  # it holds plotly.js
    command("plot", "runs/sweep", "--metric", "loss", "--over", "seed", "-o", "loss.png")
    assert Path("loss.png").read_bytes()[1:4] == b"PNG"
