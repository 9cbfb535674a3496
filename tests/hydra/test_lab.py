"""`examples/lab`, installed as its page says, and the pages that follow it."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._read.state import read_state
from burn_telemetry._read.sweep_plan import read_plan
from tests.docs.pages import run_page
from tests.hydra.test_secrets import holders
from tests.probes import ROOT
from tests.programs import python

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    lab = shutil.copytree(ROOT / "examples/lab", tmp_path_factory.mktemp("lab") / "lab")
    target = ("--python", sys.executable, "--target", lab / "packages")
    python("-m", "uv", "--quiet", "pip", "install", *target, lab / "presets")
    return lab


@pytest.fixture
def env(installed):
    shutil.copytree(installed / "app", ".", dirs_exist_ok=True)
    path = os.pathsep.join([str(installed / "packages"), os.environ.get("PYTHONPATH", "")])
    return {"PYTHONPATH": path, "BURN_TELEMETRY_DEFAULTS": str(installed / "site.yaml")}


def test_the_page_on_configs(env):
    page = ROOT / "docs/configs.md"
    printed = "".join(run_page(page, env).values())
    assert "endpoint: https://collector.example.com:4318" in printed
    assert "Ready to launch" in printed
    run = bt.load("baseline")
    assert (run.name, run.config["steps"]) == ("optim=momentum,optim.lr=0.1", 40)
    assert run.config["logger"]["console"]["level"] == "epoch"
    assert "val/loss" in Path("baseline/summary.jsonl").read_text()
    files = {file["name"]: file for file in read_state(run.dir).info.logging["files"]}
    assert (files["logger/team"]["package"], files["logger/team"]["version"]) == (
        "lab-presets",
        "1.2.0",
    )
    assert {path.name for path in holders("P-4711", "joined")} == {"config.yaml"}
    again = bt.load("again")
    assert (again.last, again.config["logger"]) == (run.last, {})
    assert "otel" in json.loads(Path("logger.schema.json").read_text())["properties"]
    assert (ROOT / "examples/lab/site.yaml").read_text() in page.read_text()


def test_the_page_on_secrets(env):
    run_page(ROOT / "docs/secrets.md", env)
    assert bt.load("safe").config["db"] == {"password": "***"}
    assert not holders("correct-horse", "safe")


def test_the_page_on_sweeps(env):
    printed = "".join(run_page(ROOT / "docs/sweeps.md", env).values())
    assert "Winner: optim.lr=0.1," in printed
    assert "skipping 4 finished of 6 jobs" in printed
    assert [job.values["seed"] for job in read_plan(Path("grid")).jobs] == [0, 1, 0, 1, 2, 2]
    assert {run.name for run in bt.load_sweep("named").runs} == {"train-1e-01-0", "train-1e-02-1"}
    assert [path.parent.name for path in Path("loggers").glob("*/*.jsonl")] == ["1"]


def test_under_joblib_and_its_unit_test(env):
    launcher = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.job.chdir=true")
    python(
        "train.py",
        "-m",
        "seed=0,1",
        "logger=Team+memory",
        *launcher,
        "hydra.sweep.dir=out",
        env=env,
    )
    runs = bt.load_sweep("out").runs
    assert [(run.status, run.config["patient_id"]) for run in runs] == [("finished", "***")] * 2
    assert all(run.result == run.last["val/loss"] for run in runs)
    assert "1 passed" in python("-m", "pytest", "-q", "test_train.py", env=env)
