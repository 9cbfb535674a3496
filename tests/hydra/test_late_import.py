"""An app that imports the package only inside its function."""

from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.hydra.conftest import VERSION
from tests.programs import python
from tests.readers import jsonl

OPENINGS = {
    "start": "import burn_telemetry as bt; run = bt.start(cfg)",
    "stand-in": "from burn_telemetry.integrations import wandb; run = wandb.init()",
}


@pytest.mark.parametrize("opening", OPENINGS.values(), ids=OPENINGS)
def test_an_added_logger_opens_in_each_job_of_a_sweep(app, opening):
    end = "finish" if "wandb" in opening else "close"
    app.write("config", "lr: 1")
    arguments = {"config_path": "conf", "config_name": "config", **VERSION}
    Path("train.py").write_text(
        f"import hydra\n@hydra.main(**{arguments})\ndef main(cfg):\n"
        f"    {opening}\n    run.log({{'loss': cfg.lr}})\n    run.{end}()\nmain()\n"
    )
    words = ["lr=1,2", "+logger=memory+jsonl", "+telemetry.tags=[a]", "hydra.sweep.dir=out"]
    printed = python("train.py", "-m", *words)
    assert printed.count("burn-telemetry:") == 1
    assert "no leaderboard. To get both, import burn_telemetry at the top" in printed
    assert "burn-telemetry:" not in python("train.py")
    for job, lr in enumerate([1, 2]):
        history = bt.load(f"out/{job}")
        assert (history.config["lr"], list(history.tags)) == (lr, ["a"])
        assert jsonl.read(f"out/{job}").points["loss"] == [(0, lr)]
