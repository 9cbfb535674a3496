"""MLflow's real server and its SQLite store, when they refuse, stall or are down."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest
from mlflow import MlflowClient

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._destinations import mlflow as destination
from tests.probes import notices, wait_for
from tests.readers import mlflow

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mlflow")]


def start(uri, **options):
    return bt.Run([bt.MLflow(tracking_uri=uri)], "run", **{"close_timeout": 120, **options})


def sync(*words):
    return main(["sync", "run", "--timeout=120", *words])


def test_what_is_refused_is_named_holds_up_nothing_and_can_be_sent_again(mlflow_server, caplog):
    url = mlflow_server.url
    Path("denied.pt").write_text("weights")
    with (
        mlflow_server.failing({"denied": 413}),
        start(url, config={"denied_a": 1, "a": 2}) as run,
    ):
        run.log_params({"denied_b": 3, "b": 4})
        run.log_artifact("denied.pt")
        for step in range(30):
            run.log({"loss": 0.5, "denied_c": 1.0}, step)
        run.log({"note": "hello"})
    held = mlflow.read(url, run.id)
    assert (held.points, held.status) == ({"loss": [(s, 0.5) for s in range(30)]}, "finished")
    assert {key for key in held.config if not key.startswith("run/")} == {"a", "b"}
    assert list(held.values) == ["note"]
    assert "refused 33 records" in notices(caplog)[-1]
    assert "'artifacts/denied.pt': 413" in notices(caplog)[-1]

    assert sync("--trust", "--retry-refused") == 0
    held = mlflow.read(url, run.id)
    assert [len(points) for points in held.points.values()] == [30, 30]
    assert (held.config["denied_a"], held.config["denied_b"]) == ("1", "3")
    assert mlflow.files(url, mlflow.find(url, run.id))["artifacts/denied.pt"] == b"weights"


def test_a_file_store_that_hangs_and_then_fails_delays_no_point(mlflow_server, caplog):
    url = mlflow_server.url
    with mlflow_server.failing({"mlflow-artifacts/": "mute"}):
        run = start(url)
        for step in range(70):  # more files than wait in memory
            run.log({"note": f"at {step}", "loss": 0.5}, step)
        assert run.flush(120)
        assert len(MlflowClient(url).get_metric_history(run_id(url, run), "loss")) == 70
        with mlflow_server.failing({"mlflow-artifacts/": 503}):
            run.close()
    assert mlflow.find(url, run.id).info.status == "FINISHED"
    assert "undelivered" in notices(caplog)[-1]

    assert sync("--trust") == 0
    assert sorted(mlflow.read(url, run.id).values["note"]) == [(s, f"at {s}") for s in range(70)]


def run_id(url, run):
    return mlflow.find(url, run.id).info.run_id


def test_a_slow_upload_is_not_taken_for_a_hang(mlflow_server, caplog):
    Path("big.pt").write_bytes(bytes(48 << 20))
    with (
        mlflow_server.failing({"big.pt": "slow"}),
        start(mlflow_server.url, close_timeout=8) as run,
    ):
        assert run.flush(120)
        run.log_artifact("big.pt")
    listed = MlflowClient(mlflow_server.url).list_artifacts(
        run_id(mlflow_server.url, run), "artifacts"
    )
    assert ([file.file_size for file in listed], notices(caplog)) == ([48 << 20], [])


def test_a_run_that_is_deleted_in_mlflow_gets_a_new_one(mlflow_server, caplog):
    url = mlflow_server.url
    with start(url) as run:
        run.log({"loss": 1.0})
        assert run.flush()
        MlflowClient(url).delete_run(run_id(url, run))
        run.log({"loss": 2.0})
    assert mlflow.read(url, run.id).points == {"loss": [(0, 1.0), (1, 2.0)]}
    assert "was deleted in MLflow" in notices(caplog)[0]


def test_the_default_store_is_made_in_time_and_found_from_another_folder(monkeypatch, caplog):
    """Also with MLflow's asynchronous logging on, which would hide the store's failure."""
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    with bt.Run([bt.MLflow()], "run", close_timeout=3) as run:
        assert run.flush()
        store = sqlite3.connect("mlflow.db", isolation_level=None)
        store.execute("CREATE TRIGGER down BEFORE INSERT ON metrics BEGIN SELECT absent(); END")
        run.log({"loss": 0.5})
        wait_for(lambda: notices(caplog))
    store.execute("DROP TRIGGER down")

    Path("login").mkdir()
    monkeypatch.chdir("login")
    command = ["sync", str(run.dir), "--timeout=120"]
    assert main(command) == 1  # the run's folder names the store
    assert main([*command, "--trust"]) == 0
    with contextlib.closing(store):
        assert store.execute("SELECT value FROM metrics").fetchall() == [(0.5,)]
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]
    assert os.listdir() == []


def test_making_a_store_that_is_cut_short_leaves_it_empty(monkeypatch):
    def half_made(uri, files):
        with contextlib.closing(sqlite3.connect(uri.removeprefix("sqlite:///"))) as made:
            made.execute("CREATE TABLE experiments (id)")
        raise KeyboardInterrupt

    monkeypatch.setattr("mlflow.store.tracking.sqlalchemy_store.SqlAlchemyStore", half_made)
    with pytest.raises(KeyboardInterrupt):
        destination._create_database(Path("new.db").absolute())
    assert Path("new.db").stat().st_size == 0


def test_metrics_arrive_if_the_place_for_files_cannot_be_written(mlflow_server, caplog):
    Path("server-only").write_text("")
    place = Path("server-only/files").absolute().as_uri()
    MlflowClient(mlflow_server.url).create_experiment("walled", place)
    with start(mlflow_server.url, project="walled") as run:
        run.log({"loss": 0.5})
    held = mlflow.find(mlflow_server.url, run.id)
    assert (held.data.metrics, held.info.status) == ({"loss": 0.5}, "FINISHED")
    assert "packages.json" in notices(caplog)[-1]
