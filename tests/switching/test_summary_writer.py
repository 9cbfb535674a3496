"""Our `SummaryWriter`, beside PyTorch's."""

import inspect
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import tensorboardX
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils import tensorboard as original

import burn_telemetry as bt
from burn_telemetry.integrations import wandb
from burn_telemetry.integrations.tensorboard import SummaryWriter
from tests.programs import python
from tests.switching.test_wandb import points


def events(folder):
    (file,) = Path(folder).rglob("*tfevents*")
    return EventAccumulator(str(file), size_guidance={"scalars": 0, "images": 0}).Reload()


@pytest.mark.parametrize("seed", range(5))
def test_generated_programs_give_the_same_event_files(seed):
    for kind, folder in ((original.SummaryWriter, "theirs"), (SummaryWriter, "ours")):
        draw = random.Random(seed)
        with kind(folder) as writer:
            for _ in range(40):
                tag, step = draw.choice(["a", "b/c", "Loss/Train"]), draw.choice([None, *range(9)])
                value = draw.choice([float, int, np.float32, torch.tensor])(draw.random() * 9)
                writer.add_scalar(tag, value, step)
            writer.add_image("image", torch.rand(3, 4, 5, generator=torch.manual_seed(seed)), 2)
    theirs, ours, history = events("theirs"), events("ours"), bt.load("ours")
    for tag in theirs.Tags()["scalars"]:
        expected = [(event.step, pytest.approx(event.value)) for event in theirs.Scalars(tag)]
        assert points(history, tag) == expected
    shapes = [
        [(e.step, e.width, e.height) for e in each.Images("image")] for each in (theirs, ours)
    ]
    assert shapes[0] == shapes[1]
    assert history.status == "finished"


@pytest.mark.parametrize("kind", [original.SummaryWriter, tensorboardX.SummaryWriter])
def test_each_method_takes_the_arguments_of_the_original(kind):
    shared = [
        name for name in vars(kind) if name in vars(SummaryWriter) and name.startswith("add_")
    ]
    assert len(shared) >= 12
    for name in ["__init__", *shared]:
        given = inspect.signature(getattr(kind, name)).parameters.values()
        names = [each.name for each in given if each.kind is each.POSITIONAL_OR_KEYWORD]
        ours = inspect.signature(getattr(SummaryWriter, name))
        ours.bind(*names)
        ours.bind(**dict.fromkeys(names))


def test_every_kind_of_value(caplog):
    with SummaryWriter("run") as writer:
        writer.add_scalars("loss", {"a": 1, "b": 2}, 1)
        writer.add_text("note", "text")
        writer.add_histogram("weights", torch.arange(10.0), 1)
        writer.add_histogram_raw("raw", 0, 2, 3, 3, 5, [1, 1e20], [1, 2], 1)
        writer.add_images("grid", np.zeros((2, 4, 4, 3)), 1, dataformats="NHWC")
        writer.add_image_with_boxes(
            "boxed", torch.zeros(3, 8, 8), torch.tensor([[0, 0, 4, 4]]), labels=["cat"]
        )
        writer.add_figure("figure", plt.figure(figsize=(1, 1), dpi=10), 1)
        writer.add_video("video", torch.zeros(1, 2, 3, 4, 6), 1, fps=9)
        writer.add_audio("audio", torch.zeros(1, 80), 1, sample_rate=8000)
        writer.add_hparams({"lr": 0.1}, {"hparam/acc": 0.9})
        writer.add_mesh("mesh", vertices=None)
    history = bt.load("run")
    last = history.last
    assert (last["loss/b"], last["note"], last["hparam/acc"], history.params) == (
        2,
        "text",
        0.9,
        {"lr": 0.1},
    )
    assert (sum(last["weights"].counts), last["raw"].edges, last["raw"].counts) == (
        10,
        (0, 1, 2),
        (1, 2),
    )
    assert (last["boxed"].boxes[0]["label"], last["figure"].data.shape[:2]) == ("cat", (10, 10))
    assert (last["video"].data.shape, last["audio"].data.shape) == ((2, 4, 6, 3), (80, 1))
    assert ("grid" in last, list(history.problems), plt.get_fignums()) == (True, [], [])
    assert "SummaryWriter.add_mesh has no counterpart" in caplog.text


def test_writers_of_stages_are_one_run_and_of_other_folders_several():
    writers = [SummaryWriter(folder) for folder in ("a/train", "a/val", "b")]
    for number, writer in enumerate(writers):
        writer.add_scalar("loss", number, 0)
    writers[0].close()
    assert bt.load("a").status == "running"
    for writer in writers:
        writer.close()
    assert (bt.load("a").last, bt.load("b").last) == ({"train/loss": 0, "val/loss": 1}, {"loss": 2})
    assert bt.load("a").status == "finished"


def test_two_writers_in_the_apps_run_keep_their_curves_apart():
    with bt.Run(dir="run") as run:
        for name in ("student", "teacher"):
            with SummaryWriter(f"logs/{name}") as writer:
                writer.add_scalar("loss", len(name), 0)
        run.log({"still": 1})
    assert set(bt.load("run").last) == {"loss", "teacher/loss", "still"}


def test_a_closed_writer_goes_on_and_purge_step_takes_points_back():
    writer = SummaryWriter("run")
    for step in range(3):
        writer.add_scalar("loss", 1, step)
        writer.close()
    assert points(bt.load("run"), "loss") == [(0, 1), (1, 1), (2, 1)]
    with SummaryWriter("run", purge_step=1) as writer:
        writer.add_scalar("loss", 5, 1)
    assert points(bt.load("run"), "loss") == [(0, 1), (1, 5)]


def test_each_set_of_hparams_is_ranked():
    with SummaryWriter("runs/search") as writer:
        for lr in (1, 3, 2):
            writer.add_hparams({"lr": lr}, {"acc": lr / 10})
    assert bt.load_sweep("runs").summary("acc", goal="max")["value"].tolist() == [0.3, 0.2, 0.1]


def test_it_shares_the_run_of_wandb_init():
    run = wandb.init(name="ppo", sync_tensorboard=True)
    with SummaryWriter("runs/ppo") as writer:
        writer.add_scalar("return", 1, 5)
    assert run.is_open
    wandb.finish()
    assert (bt.load("runs/ppo").last, bt.load("runs/ppo").status) == ({"return": 1}, "finished")


APP = """
import hydra
from burn_telemetry.integrations.tensorboard import SummaryWriter

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    writer = SummaryWriter("logs")
    writer.add_scalar("loss", cfg.lr, 0)
    writer.close()
    assert cfg.lr < 2

main()
"""


@pytest.mark.slow
def test_in_a_hydra_job_it_follows_the_logger_and_the_jobs_ending():
    Path("config.yaml").write_text("lr: 1\n")
    Path("app.py").write_text(APP)
    python("app.py", "-m", "lr=1,2", "+logger=jsonl", "hydra.sweep.dir=s", code=1)
    assert [(h.status, h.last) for h in bt.load_sweep("s").runs] == [
        ("finished", {"loss": 1}),
        ("failed", {"loss": 2}),
    ]
    assert (len(list(Path("s").rglob("metrics.jsonl"))), list(Path().rglob("*tfevents*"))) == (
        2,
        [],
    )
    python("app.py", "hydra.run.dir=plain")
    assert events("plain").Scalars("loss")[0].value == 1
