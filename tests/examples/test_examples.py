import re
from pathlib import Path

import numpy as np
import pytest
import torch

import burn_telemetry as bt
from tests.probes import ROOT
from tests.programs import python
from tests.readers import rerun, tensorboard, wandb
from tests.readers.otel import Receiver

pytestmark = pytest.mark.slow

DEMO = ROOT / "examples/digits/demo.py"
NAMES = [f"lr={lr},seed={seed}" for lr in (0.1, 0.01) for seed in (0, 1)]
NUMBERS = {"train/loss", "train/accuracy", "train/throughput", "val/loss", "val/accuracy"}
KINDS = {"val/hardest": bt.Image, "val/confusion": bt.Table, "weights/conv.weight": bt.Histogram}


def test_the_demo_delivers_every_point_to_every_backend():
    folder = Path("my demo's, 1")
    (folder / "sweep/7").mkdir(parents=True)  # as from an earlier demo
    (folder / ".digits-demo").touch()

    printed = python(DEMO, folder, "epochs=2")

    assert not (folder / "sweep/7").exists()
    assert "WARNING" not in printed
    leaderboard = printed[printed.index("Ranked by best val/accuracy") :]
    for backend in ("Report", "TensorBoard", "Rerun", "W&B", "OpenTelemetry"):
        assert re.search(f"^{backend} ", leaderboard, re.MULTILINE)
    assert NAMES[0] in (folder / "report.html").read_text()

    runs = bt.load_sweep(folder / "sweep").runs
    assert [run.name for run in runs] == NAMES
    for run in runs:
        assert re.search(f"^{run.name} +finished", leaderboard, re.MULTILINE)
        assert run.series("train/loss").step.tolist() == list(range(1, 87))
        assert run.last["val/accuracy"] > 0.5
        assert {name: type(run.last[name]) for name in KINDS} == KINDS
        assert "output.weight" in torch.load(run.artifacts["best"])

        backends = {
            "tensorboard": tensorboard.read(run.dir),
            "rerun": rerun.read(run.dir),
            "wandb": wandb.read(run.dir),
            "otel": Receiver(folder / "otlp").read(run.id),
        }
        for backend, held in backends.items():
            assert (held.name, held.status) == (run.name, "finished"), backend
            points, values = (
                {name.replace("valid/", "val/"): logged for name, logged in kind.items()}
                for kind in (held.points, held.values)
            )
            assert set(points) == NUMBERS, backend
            for name in NUMBERS:
                expected = [(point.step, point.value) for point in run.series(name)]
                np.testing.assert_allclose(points[name], expected, rtol=1e-6, err_msg=backend)
            for name in ["weights/conv.weight"] if backend == "otel" else KINDS:
                assert [step for step, _ in values[name]] == [43, 86], (backend, name)


def test_the_demo_fails_when_training_does():
    printed = python(DEMO, "demo", "batch_size=0", code=1)
    assert "The demo failed" in printed
    assert "TensorBoard " not in printed


@pytest.mark.parametrize(("folder", "code"), [("mine", 1), ("epochs=3", 2)])
def test_the_demo_refuses_a_folder_that_is_not_meant_for_it(folder, code):
    Path("mine/sweep").mkdir(parents=True)
    assert "folder" in python(DEMO, folder, code=code)
    assert sorted(map(str, Path().rglob("*"))) == ["mine", "mine/sweep"]


def test_the_lightning_example():
    python(ROOT / "examples/lightning/train.py", "trainer.max_epochs=2", "hydra.run.dir=run")
    history, held = bt.load("run"), tensorboard.read("run")
    assert history.status == held.status == "finished"
    assert [step for step, _ in held.points["train/loss"]] == list(range(80))
    assert history.last["test/accuracy"] > 0.5
    assert history.series("weights/1.weight").step.tolist() == [39, 79]
    assert history.definitions["val/accuracy"].goal == "max"
    assert history.artifacts["best"].is_file()


def test_the_scene_example_gives_no_warning():
    printed = python(ROOT / "examples/scene/train.py", "steps=2", "hydra.run.dir=run")
    assert "warning" not in printed.lower()
    assert "val/distance" in printed
    assert "scene/fitted" in bt.load("run").names
