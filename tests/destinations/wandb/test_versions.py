"""The SDKs that robotics projects pin. They write, and the locked versions read."""

import math
import os
import re
import subprocess
import sys

import pytest

import burn_telemetry as bt
from tests.probes import python
from tests.readers import rerun, wandb

pytestmark = [pytest.mark.slow, pytest.mark.matrix]

JOB = """
    import numpy as np, pathlib
    destination, first = getattr(bt, sys.argv[1])(), int(sys.argv[2])
    with bt.Run([destination], "run", "job", {"lr": 1}, resume="always", close_timeout=20) as run:
        run.define("train/loss", goal="min")
        for step in range(first, first + 5):
            run.log({"train/loss": step / 4}, step)
        pixels, mask = np.zeros((2, 3, 3), np.uint8), np.eye(2, 3, dtype=int)
        image = bt.Image(pixels, caption="a", boxes=[{"xyxy": [0, 0, 1, 1]}], masks={"m": mask})
        run.log({"seen": image, "h": bt.Histogram([1, 2]), "note": "hi", "odd": float("nan")}, step)
        # Old SDKs fetch a table's manifest back, which the test server does not keep.
        if sys.argv[1] == "Rerun" or os.environ.get("WANDB_MODE") == "offline":
            run.log({"table": bt.Table([{"a": 1}])}, step)
        if sys.argv[1] == "Rerun":
            import rerun as rr
            run.log({"scene/points": rr.Points3D(np.eye(3))}, step)
            run.log({"scene": rr.ViewCoordinates.RIGHT_HAND_Z_UP}, static=True)
        else:
            pathlib.Path("model.pt").write_text("weights")
            run.log_artifact("model.pt", overwrite=True)
        run.alert("look")
        run.close("finished" if first else "preempted")
"""


def installed(factory, *requirements):
    """The variables under which Python finds these versions first."""
    folder = factory.mktemp("old")
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*command, "--target", folder, *requirements], check=True)
    return {"PYTHONPATH": f"{folder}{os.pathsep}{folder / 'rerun_sdk'}"}


@pytest.fixture(scope="module", params=["0.21.0", "0.24.2"])
def old_wandb(request, tmp_path_factory):
    return installed(tmp_path_factory, f"wandb=={request.param}")


@pytest.fixture(scope="module", params=["0.26.2", "0.31.*"])
def old_rerun(request, tmp_path_factory):
    return installed(tmp_path_factory, "--no-deps", f"rerun-sdk=={request.param}")


def job(destination, first, variables):
    done = python(JOB, destination, first, env={**os.environ, **variables})
    assert done.returncode == 0, done.stderr
    assert not re.search("failed|cannot|undelivered|Warning", done.stderr), done.stderr


def check(held, steps):
    assert held.points["train/loss"] == [(step, step / 4) for step in steps]
    assert math.isnan(held.points["odd"][-1][1])
    assert held.values["seen"][-1][1].data.shape == (2, 3, 3)
    assert held.values["note"][-1] == (steps[-1], "hi")
    assert (held.name, held.status, held.config["lr"]) == ("job", "finished", 1)


def test_an_old_wandb_online(old_wandb, server):
    for first in (0, 5):
        job("Wandb", first, old_wandb)
    there = server.runs[bt.load("run").id]
    check(there.readback(), range(10))
    assert there.summary["train/loss"] == {"min": 0, "last": 9 / 4}
    assert [row["_timestamp"] for row in there.rows[:5]] == pytest.approx(
        bt.load("run").series("train/loss").time[:5], abs=1e-5, rel=0
    )
    assert (there.artifacts[-1]["files"], len(there.alerts)) == ({"model.pt": b"weights"}, 2)


def test_an_old_wandb_offline(old_wandb):
    job("Wandb", 5, old_wandb)
    check(wandb.read("run"), range(5, 10))


@pytest.mark.parametrize("upgraded", [False, True])
def test_an_old_rerun(old_rerun, upgraded):
    job("Rerun", 0, old_rerun)
    job("Rerun", 3, {} if upgraded else old_rerun)
    check(rerun.read("run"), range(8))
    points = rerun.rows("run/rerun.rrd")["scene/points"]
    assert [len(row["Points3D:positions"]) for row in points][-1:] == [3]
    assert "/scene/points" in rerun.layout("run/rerun.rrd")[0]["scene"]
