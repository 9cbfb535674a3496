"""A name's curve is that of the lowest rank that logged it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._read.journals import read_columns
from burn_telemetry._read.state import read_state
from burn_telemetry._read.summary import summarize, summary_of
from tests.read.making import curve

STAGE = """
import os, burn_telemetry as bt
rank = int(os.environ["RANK"])
with bt.Run(dir="run") as run:
    for step in range(3):
        run.log({"speed": float(rank)}, step)
        if rank:
            run.log({"late": float(rank)}, step)
        if rank == 2:
            run.log({"loss": 3.0 - step, "sample": "text"}, step)
    if rank == 2:
        run.define("loss", goal="min", unit="nats")
"""


@pytest.fixture
def pipeline():
    ranks = [dict(os.environ, RANK=str(n), LOCAL_RANK=str(n), WORLD_SIZE="3") for n in range(3)]
    stages = [subprocess.Popen([sys.executable, "-c", STAGE], env=env) for env in ranks]
    assert [stage.wait() for stage in stages] == [0, 0, 0]
    return read_state(Path("run"))


@pytest.mark.slow
def test_what_only_later_ranks_log_is_the_runs_and_what_all_log_counts_once(pipeline, capsys):
    history = bt.load("run")
    assert history.last == {"speed": 0.0, "late": 1.0, "loss": 1.0, "sample": "text"}
    assert [len(history.series(name)) for name in history.names] == [3] * 4
    assert history.ranks == {"late": 1, "loss": 2, "sample": 2}
    assert history.definitions["loss"].unit == "nats"
    assert bt.load("run", rank=0).names == ["speed"]
    assert bt.load("run", rank=2).last["late"] == 2.0
    assert main(["compare", "run", "--metric", "loss", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["value"] == 1.0

    with bt.attach("run") as job:
        job.log({"loss": 0.5}, 2)
    assert curve(bt.load("run"), "loss") == [(0, 3.0), (1, 2.0), (2, 0.5)]
    summary = summarize(pipeline.folder, pipeline.segments)
    whole = summary_of(*read_columns(pipeline.folder, pipeline.segments))
    assert (summary.metrics, summary.ranks) == (whole.metrics, {"late": 1, "loss": 2})
    assert (summary.definitions["loss"].goal, summary.steps) == ("min", 3)
