import os
import signal

import pytest
import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import burn_telemetry as bt
from burn_telemetry.integrations.transformers import TelemetryCallback
from tests.probes import notices

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

DATA = [{"input_ids": torch.full((5,), n), "labels": n % 2} for n in range(8)]


def make_trainer(*callbacks, eval_dataset=DATA, **options):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    defaults = {"num_train_epochs": 3, "logging_steps": 1, "save_strategy": "no"}
    args = TrainingArguments(
        "out",
        per_device_train_batch_size=4,
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
        **defaults | options,
    )
    return Trainer(
        BertForSequenceClassification(config),
        args,
        train_dataset=DATA,
        eval_dataset=eval_dataset,
        callbacks=list(callbacks or [TelemetryCallback()]),
    )


def test_it_holds_what_the_trainer_logged():
    epochs, fits = bt.Memory(level="epoch"), bt.Memory(level="fit")
    with bt.Run([epochs, fits], dir="run"):
        trainer = make_trainer(eval_strategy="epoch", include_num_input_tokens_seen="all")
        trainer.train()
        predicted = trainer.predict(DATA)
    history = bt.load("run")

    for theirs, ours in {"loss": "train/loss", "eval_loss": "eval/loss"}.items():
        expected = [(r[theirs], r["step"]) for r in trainer.state.log_history if theirs in r]
        assert [point[:2] for point in history.series(ours)] == expected
    loss = history.series("train/loss")
    assert loss.epoch.tolist() == [0, 0, 1, 1, 2, 2]
    assert loss.counters["token"].tolist() == [20, 40, 60, 80, 100, 120]
    assert history.series("eval/loss").epoch.tolist() == [0, 1, 2]
    assert history.last["test/loss"] == predicted.metrics["test_loss"]
    assert history.params["trainer/num_train_epochs"] == 3
    assert history.params["model/hidden_size"] == 8
    assert history.status == "finished"

    watched = {"train/loss", "eval/loss", "train/train_loss"}
    assert watched & set(epochs.history.names) == {"eval/loss", "train/train_loss"}
    assert watched & set(fits.history.names) == {"train/train_loss"}


def test_evaluations_keep_their_own_prefixes():
    with bt.Run(dir="run"):
        trainer = make_trainer(eval_dataset={"news": DATA, "code": DATA})
        trainer.evaluate()
        trainer.evaluate(DATA, metric_key_prefix="val")
    losses = {name for name in bt.load("run").names if name.endswith("loss")}
    assert losses == {"eval/news_loss", "eval/code_loss", "val/loss"}


@pytest.mark.parametrize(("keep", "steps"), [("final", [4, 6]), ("all", [2, 4, 6])])
def test_checkpoints_become_artifacts(keep, steps):
    scores = iter([0.1, 0.9, 0.5])
    with bt.Run(dir="run"):
        trainer = make_trainer(
            TelemetryCallback(checkpoints=keep),
            eval_strategy="epoch",
            save_strategy="epoch",
            save_total_limit=2,
            metric_for_best_model="score",
        )
        trainer.compute_metrics = lambda _: {"score": next(scores)}
        trainer.train()
    history = bt.load("run")
    names = {f"checkpoints/checkpoint-{step}" for step in steps}
    assert set(history.artifacts) == names | {"best", "latest"}
    assert history.artifacts["best"].name == "checkpoint-4"
    assert history.artifacts["latest"].name == "checkpoint-6"
    assert history.definitions["eval/score"].goal == "max"
    restored = BertForSequenceClassification.from_pretrained(history.artifacts["latest"])
    assert torch.equal(restored.classifier.weight, trainer.model.classifier.weight)


def test_loading_a_checkpoint_rewinds_and_best_stays_the_best_of_the_run(caplog):
    def train(scores, **arguments):
        options = {"eval_strategy": "epoch", "save_strategy": "epoch"}
        trainer = make_trainer(metric_for_best_model="score", **options)
        trainer.compute_metrics = lambda _: {"score": scores.pop(0)}
        trainer.train(**arguments)
        return trainer.model.classifier.weight

    with bt.Run(dir="run"):
        best = train([0.1, 0.2, 0.9])
        train([0.3, 0.4], resume_from_checkpoint="out/checkpoint-2")
    history = bt.load("run")
    assert history.series("train/loss").step.tolist() == [1, 2, 3, 4, 5, 6]
    assert history.series("eval/score").value.tolist() == [0.1, 0.3, 0.4]
    assert history.artifacts["best"] != history.artifacts["latest"]
    restored = BertForSequenceClassification.from_pretrained(history.artifacts["best"])
    assert torch.equal(restored.classifier.weight, best)
    assert notices(caplog) == []
    counts = {name: found.count for name, found in history.spans().items()}
    phases = dict.fromkeys(("data", "step", "forward_backward", "optimizer"), 10)
    assert counts == {**phases, "evaluation": 5, "checkpoint": 5}


def test_the_hub_token_is_not_stored():
    with bt.Run(dir="run") as run:
        make_trainer(hub_token="hf_not_a_real_token", num_train_epochs=1).train()
    files = [path for path in run.dir.rglob("*") if path.is_file()]
    assert files
    assert not any(b"hf_not_a_real_token" in path.read_bytes() for path in files)


@pytest.mark.parametrize("terminated", [True, False])
def test_a_stop_for_sigterm_is_preempted_and_an_early_stop_is_not(terminated):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if terminated and state.global_step == 1:
                os.kill(os.getpid(), signal.SIGTERM)
            control.should_training_stop |= not terminated

    before = signal.getsignal(signal.SIGTERM)
    with bt.Run(dir="run"):
        trainer = make_trainer(
            TelemetryCallback(), Stop(), enable_jit_checkpoint=True, max_steps=1_000_000
        )
        trainer.train()
    assert bt.load("run").status == ("preempted" if terminated else "finished")
    assert signal.getsignal(signal.SIGTERM) == before
