"""Calls that were written for the TensorBoard and W&B loggers of Lightning and Accelerate."""

import pickle

import lightning as L
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from accelerate import Accelerator

import burn_telemetry as bt
from burn_telemetry.integrations import wandb
from burn_telemetry.integrations.accelerate import TelemetryTracker
from burn_telemetry.integrations.lightning import TelemetryLogger
from tests.integrations.lightning_parts import QUIET, loader
from tests.integrations.test_lightning import Model, fit

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]

RED = np.tile(np.uint8([255, 0, 0]), (5, 6, 1))


def test_a_modules_calls_for_lightnings_own_loggers_are_stored_at_the_trainers_step():
    class Showing(Model):
        def training_step(self, batch, index):
            logger, red = self.logger, torch.from_numpy(RED).permute(2, 0, 1)
            if index == 2:
                logger.experiment.add_image("written", red, self.global_step)
                logger.experiment.add_histogram("weights", torch.arange(9.0))
                logger.experiment.add_graph(self, batch)
                logger.watch(self, log="all")
                logger.log_image("one", [red], caption=["red"])
                logger.log_image("two", [RED, PIL.Image.fromarray(RED)], caption=["a", "b"])
                logger.log_audio("sounds", [np.zeros(80)] * 2, sample_rate=[8000, 4000])
                logger.log_video("clip", [np.zeros((2, 3, 5, 6), np.uint8)], fps=[9])
                logger.log_table("table", columns=["label"], data=[["cat"]])
                logger.log_text("text", dataframe=pd.DataFrame({"label": ["cat"]}))
            return super().training_step(batch, index)

    logger = TelemetryLogger()
    with bt.Run(dir="run") as run:
        fit(logger, Showing(), max_epochs=1)
        assert logger.experiment is run
        assert pickle.loads(pickle.dumps(logger.experiment)).id == run.id
    history = bt.load("run")
    last = history.last
    media = ("written", "weights", "one", "two", "sounds/1", "clip", "table", "text")
    assert [history.series(name).step.tolist() for name in media] == [[2]] * len(media)
    assert last["written"].data.tolist() == last["one"].data.tolist() == RED.tolist()
    assert (last["one"].caption, last["two"].data.size >= 2 * RED.size) == ("red", True)
    assert (last["sounds/1"].sample_rate, last["clip"].fps) == (4000, 9)
    assert last["table"].rows == last["text"].rows == (("cat",),)
    assert (sum(last["weights"].counts), history.problems) == (9, [])


def test_calls_for_accelerates_own_trackers_are_stored_at_the_last_step():
    with bt.Run(dir="run"):
        accelerator = Accelerator(cpu=True, log_with=TelemetryTracker())
        accelerator.init_trackers("project")
        accelerator.log({"loss": 1.0}, step=7)
        tracker = accelerator.get_tracker("burn_telemetry")
        tracker.log_images({"list": [PIL.Image.fromarray(RED)]})
        tracker.log_images({"batch": RED[None]}, step=7, dataformats="NHWC")
        tracker.writer.add_images("written", RED[None], 7, dataformats="NHWC")
        tracker.log_table("table", columns=["label"], data=[["cat"]])
    history = bt.load("run")
    for name in ("list", "batch", "written"):
        (point,) = history.series(name)
        assert (point.step, point.value.data.tolist()) == (7, RED.tolist())
    assert history.last["table"].rows == (("cat",),)


def test_the_experiment_takes_the_calls_of_wandbs_run():
    class Calling(Model):
        def training_step(self, batch, index):
            if index == 2:
                self.logger.experiment.log({"open": 1}, commit=False)
                self.logger.experiment.log({"closed": 1}, commit=True)
            return super().training_step(batch, index)

    logger, model = TelemetryLogger(), Calling()
    with bt.Run(dir="run") as run:
        logger.experiment.config.update({"width": 4}, allow_val_change=True)
        logger.experiment.define_metric("open", summary="max")
        logger.watch(model, log="all", log_freq=2)
        L.Trainer(logger=logger, max_epochs=1, **QUIET | {"log_every_n_steps": 4}).fit(
            model, loader()
        )
        for value in (1.0, 2.0):
            logger.experiment.summary["open"] = value
        artifact = wandb.Artifact("notes", type="text")
        with artifact.new_file("a.txt") as file:
            file.write("text")
        logger.experiment.log_artifact(artifact)
        run.log({"own": 1}, 9, level="fit")
        assert (run.log_artifact("run/artifacts/notes/a.txt", "b.txt")).read_text() == "text"
    history = bt.load("run")
    steps = {name: history.series(name).step.tolist() for name in history.names}
    assert (steps["open"], steps["closed"], steps["own"]) == ([2], [2], [9])
    assert {tuple(at) for name, at in steps.items() if name.startswith("grad_norm/")} == {(1, 3)}
    assert history.series("summary/open").value.tolist() == [2.0]
    assert (history.params["width"], history.definitions["open"].goal) == (4, "max")
    assert history.problems == []
