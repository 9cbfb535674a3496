"""An id that a Hydra app chooses for the stand-in's run."""

from pathlib import Path

import burn_telemetry as bt
from tests.programs import python

APP = """
import hydra
from burn_telemetry.integrations import wandb

@hydra.main(version_base=None, config_path=None)
def main(cfg):
    wandb.init(id="mine", resume=cfg.get("again")).log({"a": 1})

main()
"""


def test_an_id_that_was_given_without_resume_can_be_resumed():
    Path("app.py").write_text(APP)
    python("app.py", "hydra.run.dir=days/1")
    assert "an earlier run has the id 'mine'" in python("app.py", "hydra.run.dir=days/2")
    python("app.py", "hydra.run.dir=days/3", "+again=must")
    assert bt.load("days/1").series("a").step.tolist() == [0, 1]
    assert bt.load("days/2").series("a").step.tolist() == [0]
