"""MLflow beyond the conformance suite, read back with MLflow's own client."""

import ast
import inspect
import os
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import burn_telemetry as bt
from burn_telemetry import records
from burn_telemetry._cli.main import main
from burn_telemetry._delivery import lenders
from tests.delivery.ranks import as_rank
from tests.docs.pages import explained
from tests.readers import mlflow

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mlflow")]


@pytest.fixture
def uri(tmp_path_factory):
    return mlflow.store(tmp_path_factory)


def start(uri, **options):
    return bt.Run([bt.MLflow(tracking_uri=uri)], "run", strict=True, close_timeout=120, **options)


def test_it_uses_only_names_that_the_manual_gives_to_third_parties():
    tree = ast.parse(Path(inspect.getfile(bt.MLflow)).read_text())
    nodes = list(ast.walk(tree))
    modules = {a.name for n in nodes if isinstance(n, ast.Import) for a in n.names}
    assert not [module for module in modules if module.startswith("burn_telemetry")]
    imported = {
        (node.module, name.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.level or "burn_telemetry" in node.module)
        for name in node.names
    }
    public = {(module.__name__, name) for module in (bt, records) for name in module.__all__}
    assert imported
    assert imported <= public

    manual = explained(bt.Destination) | explained(bt.RunInfo)
    ours = {*dir(bt.Destination), *dir(bt.RunInfo), *(f.name for f in fields(bt.RunInfo))}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = ({node.attr for node in attributes} | vars(bt.MLflow).keys()) & ours
    assert {"address_options", "needs_trust", "replay"} <= used
    assert {name for name in used if not name.startswith("__")} <= manual
    private = [node for node in attributes if re.match("_(?!asdict)[a-z]", node.attr)]
    assert {ast.unparse(node.value) for node in private} == {"self"}


def test_experiment_tags_parameters_and_a_crash(uri):
    run = start(uri, project="vision", tags=["baseline"], config={"lr": 0.1, "api_key": "hunter2"})
    run.log_params({"lr": 0.2, "data": {"size": 10}})
    with pytest.raises(MemoryError), run:
        raise MemoryError("out of it")

    held = mlflow.find(uri, run.id)
    params, tags = held.data.params, held.data.tags
    assert MlflowClient(uri).get_experiment(held.info.experiment_id).name == "vision"
    assert (params["lr"], tags["changed/lr"], params["data/size"]) == ("0.1", "0.2", "10")
    assert (held.info.status, tags["tag/baseline"]) == ("FAILED", "baseline")
    assert "MemoryError: out of it" in tags["error"]
    assert "run/host" in params
    assert "hunter2" not in params["api_key"]


def test_artifacts_and_aliases(uri):
    Path("tokenizer").mkdir()
    Path("tokenizer/vocab").write_text("words")
    with start(uri) as run:
        run.log_artifact("tokenizer")
        for version in ("first", "second"):
            Path("model.pt").write_text(version)
            run.log_artifact("model.pt", "ckpt/last.pt", overwrite=True)
            run.flush()
        run.alias("ckpt/last.pt", "best")

    held = mlflow.find(uri, run.id)
    files = mlflow.files(uri, held)
    assert files["artifacts/ckpt/last.pt"] == b"second"
    assert files["artifacts/tokenizer/vocab"] == b"words"
    assert held.data.tags["alias/best"] == "ckpt/last.pt"


def test_a_name_with_points_of_another_rank_is_tagged_with_their_ranks(uri, monkeypatch):
    monkeypatch.setattr(lenders, "_WAIT", 0.0)
    monkeypatch.setattr(lenders, "_WAIT_FOR_THE_SILENT", 0.0)
    with as_rank(0, 2, [bt.MLflow(tracking_uri=uri)]) as first, as_rank(1, 2, []) as last:
        first.log({"speed": 10.0}, 0)
        assert first.flush(120)
        last.log({"speed": 11.0, "loss": 1.0, "sample": "words", "taken/over": 1.0}, 0)
        assert last.flush(120)
        assert first.flush(120)
        first.log({"taken/over": 0.0}, 1)

    tags = mlflow.find(uri, first.id).data.tags
    assert {key: text for key, text in tags.items() if key.startswith("from_rank/")} == {
        "from_rank/loss": "1",
        "from_rank/sample": "1",
        "from_rank/taken/over": "0, 1",
    }
    points = mlflow.read(uri, first.id).points
    assert points == {"speed": [(0, 10)], "loss": [(0, 1)], "taken/over": [(0, 1), (1, 0)]}


def test_sync_sends_a_finished_run_to_another_experiment(uri):
    with start(uri) as run:
        run.log({"loss": 0.5}, 3)
    command = ["sync", "run", "logger.mlflow.experiment=moved", "--timeout=120"]
    assert main(command) == 1  # the run's folder names the store
    assert main([*command, "--trust"]) == 0

    client = MlflowClient(uri)
    (moved,) = client.search_runs([client.get_experiment_by_name("moved").experiment_id])
    assert (moved.data.metrics, moved.info.status) == ({"loss": 0.5}, "FINISHED")


def test_check_creates_no_database():
    assert not bt.MLflow(tracking_uri="sqlite:///new.db").diagnose()
    assert not Path("new.db").exists()


def test_a_relative_database_has_its_files_beside_it_whatever_folder_a_job_is_in(monkeypatch):
    top = Path.cwd()
    (top / "store").mkdir()
    destinations = [bt.MLflow(tracking_uri="sqlite:///store/m.db") for _ in range(2)]
    for project, destination in zip((None, "vision"), destinations, strict=True):
        (job := top / f"job-{project}").mkdir()
        monkeypatch.chdir(job)
        with bt.Run([destination], "run", project=project, strict=True, close_timeout=120) as run:
            run.log({"note": "hello"})
        assert os.listdir() == ["run"]
    assert len(list(top.glob("store/mlruns/**/media/note/*.txt"))) == 2


@pytest.mark.parametrize("names", [("time/gen/copy", "time/gen"), ("time/gen", "time/gen/copy")])
def test_a_file_store_holds_names_that_nest(names, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = Path("store").absolute().as_uri()
    for step in range(2):
        with start(uri, resume="always") as run:
            run.log({names[0]: 1, names[1]: 2, "loss": 3}, step)
            run.log_params(dict.fromkeys(names, 1))
    points = mlflow.read(uri, run.id).points
    assert {names[0], "loss"} < set(points)
    assert sorted(points.values()) == [[(0, value), (1, value)] for value in (1, 2, 3)]


def test_the_variables_name_the_experiment_and_the_run(uri, monkeypatch):
    client = MlflowClient(uri)
    experiment = client.create_experiment("by its id")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    start(uri).close()
    assert len(client.search_runs([experiment])) == 1

    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID")
    given = client.create_run(experiment).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", given)
    for value in (1.0, 2.0):
        with start(uri, resume="never") as run:
            run.log({"loss": value})
    assert client.get_run(given).data.metrics == {"loss": 1.0}
    assert mlflow.find(uri, run.id).data.tags["mlflow.parentRunId"] == given


def test_overlays_alerts_and_pruning(uri):
    with start(uri) as run:
        boxes = [{"xyxy": [4, 4, 30, 30], "label": "cat"}]
        run.log({"seen": bt.Image(np.zeros((40, 40, 3), np.uint8), boxes=boxes)})
        run.log({"guesses": bt.Table([[bt.Image(np.zeros((2, 2, 3), np.uint8))]], ["input"])})
        run.alert("look")
        run.close("pruned")
    held = mlflow.read(uri, run.id)
    assert held.values["seen"][0][1].data[20, 4].any()
    ((cell,),) = held.values["guesses"][0][1].rows
    assert mlflow.files(uri, mlflow.find(uri, run.id))[f"media/guesses/{cell}"][1:4] == b"PNG"
    assert held.status == "pruned"
    assert mlflow.find(uri, run.id).data.tags["alert/user"] == "warning: look"
