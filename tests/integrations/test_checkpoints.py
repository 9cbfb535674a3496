"""Where the adapters place checkpoints and their scores, and what they say a run started from."""

import json
import signal

import lightning as L
import pytest
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from transformers import BertForSequenceClassification, EarlyStoppingCallback

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry.integrations.lightning import TelemetryLogger
from burn_telemetry.integrations.transformers import TelemetryCallback
from tests.integrations.lightning_parts import QUIET, loader
from tests.integrations.test_lightning import Crashing, Model, fit
from tests.integrations.test_transformers import DATA, make_trainer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]


def shown(capsys, folder="run"):
    capsys.readouterr()
    assert main(["show", folder, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def new_trainer():
    return L.Trainer(logger=TelemetryLogger(), max_epochs=1, **QUIET)


def test_the_parameters_are_those_that_the_tuner_chose_also_after_a_test():
    model, trainer = Model(lr=0.5), new_trainer()
    with bt.Run(dir="run"):
        Tuner(trainer).lr_find(model, loader(30), num_training=25, early_stop_threshold=None)
        trainer.fit(model, loader())
        assert bt.load("run").params["lr"] == model.hparams.lr != 0.5
        trainer.test(model, loader(), verbose=False)
    assert bt.load("run").params["lr"] == model.hparams.lr


def test_the_batch_size_is_the_one_that_fitted():
    trainer, sizes = make_trainer(auto_find_batch_size=True, num_train_epochs=1), []

    def needs_room(module, args, inputs):
        sizes.append(len(inputs["labels"]))
        if sizes[-1] > 3:
            raise RuntimeError("CUDA out of memory.")

    trainer.model.register_forward_pre_hook(needs_room, with_kwargs=True)
    with bt.Run(dir="run"):
        trainer.train()
    assert bt.load("run").params["trainer/per_device_train_batch_size"] == sizes[1] < 4


@pytest.mark.parametrize("options", [{}, {"save_last": True}, {"save_on_train_epoch_end": False}])
def test_lightnings_best_has_the_step_and_score_of_its_epoch(options, capsys):
    with bt.Run(dir="run"):
        fit(callbacks=[ModelCheckpoint(monitor="val/loss", **options)])
    best = shown(capsys)["artifact_facts"]["best"]
    assert (best["step"], best["scores"]["val/loss"]) == (7, 1.0)


def test_a_best_from_an_earlier_attempt_keeps_its_step(capsys):
    def savers():
        return [ModelCheckpoint("saved", monitor="val/loss", save_last=True)]

    with pytest.raises(MemoryError), bt.Run(dir="run"):
        fit(TelemetryLogger(checkpoints="none"), Crashing(), callbacks=savers())
    with bt.Run(dir="run"):
        fit(callbacks=savers(), ckpt_path="saved/last.ckpt")
    facts = shown(capsys)
    assert (facts["artifact_facts"]["best"]["step"], facts["inputs"]) == (7, [])


@pytest.mark.parametrize(("checkpoint", "step"), [("run/artifacts/best", 7), (None, 11)])
def test_an_attached_lightning_test_is_at_its_checkpoints_step(checkpoint, step):
    with bt.Run(dir="run"):
        fit(callbacks=[ModelCheckpoint(monitor="val/loss")])
    with bt.attach("run"):
        new_trainer().test(Model(), loader(), ckpt_path=checkpoint, verbose=False)
    history = bt.load("run")
    assert (history.series("test/score").step.tolist(), history.inputs) == ([step], [])


@pytest.mark.parametrize(("checkpoint", "step"), [("out/checkpoint-4", 4), (None, 6)])
def test_an_attached_transformers_evaluation_is_at_its_checkpoints_step(checkpoint, step):
    with bt.Run(dir="run"):
        make_trainer(save_strategy="epoch").train()
    with bt.attach("run"):
        trainer = make_trainer()
        if checkpoint:
            model = BertForSequenceClassification.from_pretrained(checkpoint)
            trainer.model = trainer.callback_handler.model = model
        trainer.evaluate()
        trainer.predict(DATA)
    history = bt.load("run")
    assert [history.series(n).step.tolist() for n in ("eval/loss", "test/loss")] == [[step]] * 2


@pytest.mark.parametrize("path", ["artifacts/latest", "checkpoints/0.ckpt"])
def test_a_lightning_branch_names_the_run_that_it_came_from(path, capsys):
    with bt.Run(dir="base", name="base") as base:
        fit(max_epochs=1, callbacks=[ModelCheckpoint(filename="0")])
    with bt.Run(dir="branch"):
        fit(max_epochs=2, ckpt_path=f"base/{path}")
    (used,) = shown(capsys, "branch")["inputs"]
    assert (used["run_id"], used["run"], bool(used["digest"])) == (base.id, "base", True)


@pytest.mark.parametrize("resume", [True, False])
def test_a_transformers_branch_names_the_run_that_it_came_from(resume):
    with bt.Run(dir="base") as base:
        make_trainer(save_strategy="epoch", num_train_epochs=1).train()
    with bt.Run(dir="branch"):
        trainer = make_trainer(num_train_epochs=2)
        if not resume:
            model = BertForSequenceClassification.from_pretrained("base/artifacts/latest")
            trainer.model = trainer.model_wrapped = trainer.callback_handler.model = model
        trainer.train("base/artifacts/latest" if resume else None)
    (used,) = bt.load("branch").inputs
    assert (used.run_id, used.name) == (base.id, "checkpoints/checkpoint-2")


@pytest.fixture
def warned():
    """The app handles a scheduler's warning, and goes on."""
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    yield lambda: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("by_itself", [True, False])
def test_after_a_signal_only_lightnings_own_early_stop_is_finished(by_itself, warned):
    class Warned(Model):
        def on_validation_epoch_end(self):
            warned()
            self.trainer.should_stop = not (by_itself or self.trainer.sanity_checking)

    with bt.Run(dir="run"):
        fit(model=Warned(), max_epochs=100, callbacks=[EarlyStopping("val/loss", patience=1)])
    assert bt.load("run").status == ("finished" if by_itself else "preempted")


def test_after_a_signal_the_trainers_own_early_stop_is_finished(warned):
    options = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 100}
    callbacks = TelemetryCallback(), EarlyStoppingCallback()
    with bt.Run(dir="run"):
        trainer = make_trainer(*callbacks, metric_for_best_model="score", **options)
        trainer.compute_metrics = lambda _: warned() or {"score": 0.5}
        trainer.train()
    assert (trainer.state.global_step, bt.load("run").status) == (4, "finished")
