"""A live run whose folder is moved, deleted or reused."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import burn_telemetry as bt
from tests.probes import Probe, needs_paths, notices
from tests.readers import jsonl


def everything(run, value):
    Path("model.pt").write_text(str(value))
    pixels = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    run.log({"loss": value, "picture": bt.Image(pixels)})
    run.log_artifact("model.pt", f"{value}.pt")


def delete(path):
    while Path(path).exists():  # the run may be writing a file just then
        shutil.rmtree(path, ignore_errors=True)


@pytest.mark.parametrize("restarted", [False, True])
@pytest.mark.parametrize(
    "remove", [delete, pytest.param(lambda path: shutil.move(path, "moved"), marks=needs_paths)]
)
def test_a_new_run_at_its_path_stays_apart(remove, restarted, caplog):
    if restarted:
        bt.Run(dir="run").close("preempted")
    old = bt.Run([bt.Jsonl(), old_probe := Probe()], dir="run", close_timeout=1)
    everything(old, 1.0)
    old.flush()
    remove("run")
    with bt.Run([bt.Jsonl(), new_probe := Probe()], dir="run") as new:
        everything(new, 7.0)
        everything(old, 2.0)
        old.close()
        assert bt.load("run").status == "running"
        everything(new, 8.0)
    history = bt.load("run")
    assert (history.id, history.status, history.problems) == (new.id, "finished", [])
    assert new_probe.points("loss") == jsonl.read(Path("run")).points["loss"] == [(0, 7), (1, 8)]
    assert sorted(path.name for path in Path("run/artifacts").iterdir()) == ["7.0.pt", "8.0.pt"]
    assert {value for _, value in old_probe.points("loss")} <= {1.0, 2.0}
    if remove is delete:
        assert any("was deleted or replaced" in notice for notice in notices(caplog))
    else:
        moved = bt.load("moved")
        assert (old.dir, moved.status, moved.problems) == (moved.dir, "finished", [])
        assert moved.artifacts["2.0.pt"].read_text() == "2.0"
        assert moved.last["picture"].data.shape == (64, 64, 3)
        assert jsonl.read(Path("moved")).points["loss"] == [(0, 1), (1, 2)]
