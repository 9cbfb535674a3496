import csv
import json
import pickle
from argparse import Namespace
from pathlib import Path

import lightning as L
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import burn_telemetry as bt
from burn_telemetry.integrations.lightning import TelemetryLogger
from tests.integrations.lightning_parts import QUIET, VAL_LOSS, Steps, loader
from tests.probes import notices
from tests.programs import python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]


class Model(Steps, L.LightningModule):
    pass


def fit(logger=None, model=None, ckpt_path=None, **options):
    trainer = L.Trainer(logger=logger or TelemetryLogger(), **QUIET, **{"max_epochs": 3, **options})
    trainer.fit(model or Model(), loader(), loader(), ckpt_path=ckpt_path)
    return trainer


def epoch_of(checkpoint):
    return torch.load(checkpoint)["epoch"]


def test_it_holds_every_point_that_lightnings_own_logger_does():
    theirs = CSVLogger("csv")
    with bt.Run(dir="run"):
        fit([TelemetryLogger(), theirs], callbacks=[LearningRateMonitor("step")])
    history = bt.load("run")
    rows = list(csv.DictReader(Path(theirs.log_dir, "metrics.csv").read_text().splitlines()))

    assert set(history.names) == set(rows[0]) - {"step", "epoch"}
    for name in history.names:
        expected = [(int(row["step"]), float(row[name])) for row in rows if row[name]]
        assert [(point.step, point.value) for point in history.series(name)] == expected
    for name in ("train/loss_step", "lr-SGD"):
        assert history.series(name).epoch.tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_an_epochs_values_have_the_epoch_level():
    memory = bt.Memory(level="epoch")
    with bt.Run([memory], dir="run"):
        fit()
    assert memory.history.names == ["train/loss_epoch", "val/loss"]


def test_fit_then_test_is_one_finished_run_with_its_hyperparameters():
    with bt.Run(dir="run"):
        trainer = fit(model=Model(lr=0.25, api_key="hunter2-hunter2"))
        assert bt.load("run").status == "running"
        trainer.test(dataloaders=loader(), ckpt_path="best", verbose=False)
    history = bt.load("run")
    assert history.status == "finished"
    assert (history.last["val/loss"], history.last["test/score"]) == (2.0, 0.5)
    assert (history.params["lr"], history.params["api_key"]) == (0.25, "***")
    assert Path(trainer.log_dir) == history.dir


def test_the_monitored_metric_gets_its_goal_and_the_length_is_announced():
    class Plans(bt.Destination):
        def write(self, records):
            plans.extend(r[1:] for r in records if type(r).__name__ == "Plan")

    plans = []
    with bt.Run([Plans()], dir="run") as run:
        run.define("val/loss", format=".2f")
        newest = ModelCheckpoint(monitor="step", mode="max")
        fit(callbacks=[newest, ModelCheckpoint(monitor="val/loss")])
    definitions = bt.load("run").definitions
    assert {n: (d.goal, d.format) for n, d in definitions.items()} == {"val/loss": ("min", ".2f")}
    assert plans == [(12, 3)]


@pytest.mark.parametrize(
    ("keep", "options", "files", "aliases"),
    [
        ("final", {"save_last": True}, {"epoch=1", "last"}, {"best": 1, "latest": 1}),
        ("final", {"save_top_k": 2}, {"epoch=1", "epoch=2"}, {"best": 1, "latest": 2}),
        ("final", {"save_last": "link"}, {"epoch=1"}, {"best": 1, "latest": 1}),
        ("final", {"monitor": None}, {"epoch=2"}, {"latest": 2}),
        ("ALL", {}, {"epoch=0", "epoch=1"}, {"best": 1, "latest": 1}),
        ("none", {}, set(), {}),
    ],
)
def test_checkpoints_become_artifacts(keep, options, files, aliases):
    saver = ModelCheckpoint(filename="{epoch}", **{"monitor": "val/loss", **options})
    with bt.Run(dir="run") as run:
        fit(TelemetryLogger(checkpoints=keep), callbacks=[saver])
    assert Path(saver.dirpath) == run.dir / "checkpoints"
    for original in Path(saver.dirpath).iterdir():
        original.unlink()
    artifacts = bt.load("run").artifacts
    assert set(artifacts) == {f"checkpoints/{file}.ckpt" for file in files} | set(aliases)
    assert {alias: epoch_of(artifacts[alias]) for alias in aliases} == aliases


def test_two_callbacks_with_one_file_name_do_not_replace_each_other():
    best = ModelCheckpoint("a", "model", monitor="val/loss")
    with bt.Run(dir="run"):
        fit(callbacks=[best, ModelCheckpoint("b", "model")])
    artifacts = bt.load("run").artifacts
    assert (epoch_of(artifacts["best"]), epoch_of(artifacts["latest"])) == (1, 2)


@pytest.mark.parametrize("place", [{"dirpath": "memory://checkpoints"}, {"filename": "n" * 220}])
def test_a_checkpoint_that_cannot_be_stored_is_reported_once(place, caplog):
    with bt.Run(dir="run"):
        fit(TelemetryLogger(checkpoints="all"), callbacks=[ModelCheckpoint(**place)])
    assert caplog.text.count("is not stored with the run") == 1
    assert bt.load("run").status == "finished"


class Crashing(Model):
    def on_train_epoch_start(self):
        if self.current_epoch == 2:
            raise MemoryError("no room")


def test_a_crash_is_failed_and_keeps_the_checkpoint():
    with pytest.raises(MemoryError), bt.Run(dir="run"):
        fit(model=Crashing())
    history = bt.load("run")
    assert history.status == "failed"
    assert "no room" in history.error
    assert epoch_of(history.artifacts["latest"]) == 1


def test_a_crash_that_the_program_recovers_from_is_not_the_end():
    with bt.Run(dir="run"):
        with pytest.raises(MemoryError):
            fit(model=Crashing())
        fit(ckpt_path="run/artifacts/latest")
    history = bt.load("run")
    assert history.status == "finished"
    assert history.series("train/loss_step").step.tolist() == list(range(12))


def test_a_resumed_run_is_one_curve():
    with pytest.raises(MemoryError), bt.Run(dir="run", resume="always"):
        fit(model=Crashing(), callbacks=[ModelCheckpoint(filename="{epoch}", save_top_k=-1)])
    with bt.Run(dir="run", resume="always"):
        fit(ckpt_path="run/checkpoints/epoch=0.ckpt")
    history = bt.load("run")
    assert history.series("train/loss_step").step.tolist() == list(range(12))
    assert history.series("val/loss").epoch.tolist() == [0, 1, 2]


class PerBatch(Model):
    """It validates on three times as many batches as it trains on."""

    crash_at = None

    def training_step(self, batch, index):
        if self.trainer.global_step == self.crash_at:
            raise MemoryError
        return super().training_step(batch, index)

    def validation_step(self, batch, index):
        self.log("val_loss", VAL_LOSS[self.current_epoch], on_step=True, on_epoch=True)

    def val_dataloader(self):
        return loader(12)


def fit_per_batch(crash_at=None, ckpt_path=None, **saving):
    model, saver = PerBatch(), ModelCheckpoint("saved", "{step}", save_top_k=-1, **saving)
    model.crash_at = crash_at
    callbacks = [saver, LearningRateMonitor("epoch")]
    trainer = L.Trainer(logger=TelemetryLogger(), max_epochs=3, callbacks=callbacks, **QUIET)
    trainer.fit(model, loader(), ckpt_path=ckpt_path)
    assert trainer.callbacks == callbacks[::-1]


def steps(folder):
    history = bt.load(folder)
    return {name: history.series(name).step.tolist() for name in history.names}


@pytest.mark.parametrize("restart", [True, False])
@pytest.mark.parametrize(
    ("saving", "checkpoint"),
    [({}, 4), ({"save_on_train_epoch_end": False}, 4), ({"every_n_train_steps": 2}, 6)],
)
def test_after_a_checkpoint_is_loaded_each_clock_goes_on_where_it_was(restart, saving, checkpoint):
    run = bt.Run(dir="run")
    with pytest.raises(MemoryError):
        fit_per_batch(crash_at=10, **saving)
    if restart:
        run.close("failed")
        run = bt.Run(dir="run")
    with run:
        fit_per_batch(ckpt_path=f"saved/step={checkpoint}.ckpt", **saving)
    found = steps("run")
    assert found["train/loss_step"] == list(range(12))
    assert found["val_loss_step"] == list(range(36))
    assert found["val_loss_epoch"] == [3, 7, 11]
    assert len(bt.load("run").series("train/loss_step", all=True)) == 10 + 12 - checkpoint


def test_a_checkpoint_from_the_middle_of_a_batch_keeps_that_batchs_point():
    class Saving(Model):
        def on_before_backward(self, loss):
            if self.global_step == 5 and self.trainer.ckpt_path is None:
                self.trainer.save_checkpoint("mid.ckpt")

    with bt.Run(dir="run"):
        fit(model=Saving(), max_epochs=2)
        fit(model=Saving(), ckpt_path="mid.ckpt")
    found = steps("run")["train/loss_step"]
    assert found == list(range(len(found)))
    assert len(found) >= 12


def test_a_metric_logged_by_step_and_epoch_is_ranked_by_epoch_at_the_trainers_steps():
    with bt.Run(dir="run"):
        fit_per_batch(monitor="val_loss")
    assert {n: d.goal for n, d in bt.load("run").definitions.items()} == {"val_loss_epoch": "min"}
    (row,) = json.loads(python("-m", "burn_telemetry", "ls", "--json", "."))
    assert row["steps"] == 12


def test_fitting_again_from_the_start_is_said(caplog):
    logger = TelemetryLogger()
    with bt.Run(dir="run"):
        for _ in range(3):
            fit(logger, max_epochs=1)
    assert ["went back" in said and "child" in said for said in notices(caplog)] == [True]


def test_best_is_the_best_of_the_whole_run_and_earlier_versions_stay():
    class Worse(Model):
        def validation_step(self, batch, index):
            self.log("val/loss", 2.0 + self.current_epoch)

    for model, folder in ((Model(), "a"), (Worse(), "b")):
        with bt.Run(dir="run", resume="always"):
            fit(model=model, callbacks=[ModelCheckpoint(folder, "model", monitor="val/loss")])
    artifacts = bt.load("run").artifacts
    names = ("best", "checkpoints/model.v1.ckpt", "latest", "checkpoints/model.ckpt")
    assert [epoch_of(artifacts[name]) for name in names] == [1, 1, 0, 0]


def test_values_given_to_the_logger_get_the_steps_of_self_log_with_two_optimizers():
    class Two(Model):
        automatic_optimization = False

        def training_step(self, batch, index):
            loss = super().training_step(batch, index)
            self.logger.log_metrics({"direct": loss, "image": bt.Image(torch.rand(2, 2))})
            self.manual_backward(loss)
            for optimizer in self.optimizers():
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([weights], 0.1) for weights in self.parameters()]

    with bt.Run(dir="run"):
        fit(
            model=Two(),
            max_epochs=2,
            callbacks=[ModelCheckpoint("saved", "{epoch}", save_top_k=-1)],
        )
        fit(model=Two(), ckpt_path="saved/epoch=0.ckpt")
    found = steps("run")
    assert found["direct"] == found["image"] == found["train/loss_step"] == list(range(12))


def test_the_phases_are_spans():
    with bt.Run(dir="run"):
        fit(num_sanity_val_steps=0).test(dataloaders=loader(), ckpt_path="best", verbose=False)
    spans = bt.load("run").spans()
    counts = dict.fromkeys(("data", "step", "forward", "backward", "optimizer"), 12)
    assert {name: found.count for name, found in spans.items()} == {
        **counts,
        "validation": 3,
        "test": 1,
    }
    assert (
        sum(spans[name].total for name in ("forward", "backward", "optimizer"))
        <= spans["step"].total
    )
    assert sum(spans[name].share for name in ("data", "step", "validation", "test")) <= 1.01


def test_the_pytorch_lightning_package_works_too():
    class Standalone(Steps, pytorch_lightning.LightningModule):
        pass

    with bt.Run(dir="run"):
        trainer = pytorch_lightning.Trainer(logger=TelemetryLogger(), max_epochs=1, **QUIET)
        trainer.fit(Standalone(), loader(), loader())
    history = bt.load("run")
    assert len(history.series("train/loss_step")) == 4
    assert "latest" in history.artifacts


def test_fabric():
    fabric = L.Fabric(accelerator="cpu", loggers=TelemetryLogger())
    with bt.Run(dir="run"):
        fabric.logger.log_hyperparams(Namespace(lr=0.5))
        fabric.log("loss", torch.tensor(2.0), step=5)
        fabric.log_dict({"loss": 1.0, "epoch": 3})
        fabric.logger.experiment.log({"note": "done"}, step=6)
        fabric.logger.finalize("success")
    history = bt.load("run")
    assert [point[:3] for point in history.series("loss")] == [(2.0, 5, 0), (1.0, 6, 3)]
    assert (history.params["lr"], history.last["note"]) == (0.5, "done")


def test_tensors_are_handed_on_unread(monkeypatch):
    class OnDevice(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            raise AssertionError(f"{function.__name__} may wait for the device")

    loss, calls = torch.ones(()).as_subclass(OnDevice), []
    with bt.Run(dir="run") as run:
        monkeypatch.setattr(run, "log", lambda data, *_, **__: calls.append(data))
        TelemetryLogger().log_metrics({"loss": loss, "epoch": 0}, 0)
    assert calls[0]["loss"] is loss


def test_one_logger_follows_the_open_run_and_a_given_run_stays():
    logger = TelemetryLogger()
    for name in ("a", "b"):
        with bt.Run(dir=name) as run, bt.Run(dir=f"{name}-inner"):
            logger.log_metrics({"open": 1})
            TelemetryLogger(run).log_metrics({"given": 1})
        assert (bt.load(name).names, bt.load(f"{name}-inner").names) == (["given"], ["open"])


def test_a_trainer_that_has_run_can_be_pickled():
    with bt.Run(dir="run"):
        copy = pickle.loads(pickle.dumps(fit(max_epochs=1).logger))
        copy.log_metrics({"from/copy": 1.5}, 9)
    assert bt.load("run").last["from/copy"] == 1.5


def test_wrong_use_is_named():
    with pytest.raises(bt.TelemetryError, match=r"no run is open.*bt\.start"):
        fit()
    with pytest.raises(bt.TelemetryError, match="no run is open"):
        TelemetryLogger(bt.current(optional=True))
    with pytest.raises(ValueError, match="final, all, none"):
        TelemetryLogger(checkpoints=True)
    with pytest.raises(TypeError, match=r"bt\.start\(cfg\)"):
        TelemetryLogger("logs/")
