"""An app whose `logger` group already holds Lightning's loggers, as in lightning-hydra-template."""

import csv
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.programs import python
from tests.readers import rerun, tensorboard
from tests.readers.otel import Receiver

pytestmark = pytest.mark.slow

FILES = {
    "configs/train.yaml": """
defaults: [_self_, {logger: null}, {experiment: null}]
lr: 0.1
""",
    "configs/logger/csv.yaml": """
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${hydra:runtime.output_dir}
  name: csv
""",
    "configs/logger/tensorboard.yaml": """
tensorboard:
  _target_: lightning.pytorch.loggers.TensorBoardLogger
  save_dir: ${hydra:runtime.output_dir}
  name: board
""",
    "configs/logger/many_loggers.yaml": "defaults: [csv, tensorboard]",
    "configs/experiment/tagged.yaml": """# @package _global_
logger:
  wandb: {group: baselines}
""",
    "train.py": """
import hydra
import lightning as L
from lightning_parts import QUIET, Steps, loader
from omegaconf import OmegaConf

import burn_telemetry as bt
from burn_telemetry.integrations.lightning import TelemetryLogger

class Model(Steps, L.LightningModule):
    pass

@hydra.main(version_base="1.3", config_path="configs", config_name="train.yaml")
def main(cfg):
    print(OmegaConf.to_yaml(cfg, resolve=True))
    nodes = (cfg.get("logger") or {}).values()
    logger = [hydra.utils.instantiate(node) for node in nodes if "_target_" in node]
    logger = [lg for lg in logger if not isinstance(lg, bt.Destination)]
    logger.append(TelemetryLogger(bt.start(cfg)))
    trainer = L.Trainer(logger=logger, max_epochs=1, **QUIET)
    trainer.fit(Model(cfg.lr), loader(), loader())
    trainer.test(trainer.model, loader(), verbose=False)

main()
""",
}


@pytest.fixture
def sweep():
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    def sweep(*overrides):
        env = {"PYTHONPATH": str(Path(__file__).parent)}
        python("train.py", "-m", "hydra.sweep.dir=sweep", *overrides, env=env)
        runs = bt.load_sweep("sweep").runs
        assert all(run.status == "finished" and run.last["test/score"] == 0.5 for run in runs)
        return runs

    return sweep


def curve(run):
    points = [(point.step, point.value) for point in run.series("train/loss_step")]
    assert len(points) == 4
    return points


def csv_curve(run):
    rows = csv.DictReader((run.dir / "csv/version_0/metrics.csv").read_text().splitlines())
    return [(int(r["step"]), float(r["train/loss_step"])) for r in rows if r["train/loss_step"]]


@pytest.mark.matrix
def test_a_sweep_with_our_options(sweep):
    with Receiver("otlp") as receiver:
        endpoint = f"logger.otel.endpoint={receiver.http_endpoint}"
        runs = sweep("lr=0.1,0.01", "logger=otel+rerun", endpoint, "experiment=tagged")
        assert [run.name for run in runs] == ["lr=0.1", "lr=0.01"]
        for run in runs:
            assert receiver.read(run.id).points["train/loss_step"] == curve(run)
            assert rerun.read(run.dir).points["train/loss_step"] == curve(run)


def test_the_apps_own_options_go_on_working(sweep):
    alone, many, joined = sweep("logger=csv,many_loggers,csv+rerun")
    for run in (alone, many, joined):
        assert csv_curve(run) == curve(run)
    board = tensorboard.accumulate(many.dir / "board/version_0")
    assert [(event.step, event.value) for event in board.Scalars("train/loss_step")] == curve(many)
    assert not (many.dir / "events").exists()
    assert rerun.read(joined.dir).points["train/loss_step"] == curve(joined)
