"""The command of a restarted run trains it from the start, not from its own checkpoint."""

import pytest

from tests.journal.test_code import commit
from tests.programs import python

HYDRA = """
import hydra, burn_telemetry as bt
@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    with bt.start(cfg) as run:
        run.define("loss", goal="min")
        run.log({"loss": 1.0})
        run.close("finished" if cfg.ckpt else "preempted")
main()
"""
SCRIPT = """
import argparse, burn_telemetry as bt
parser = argparse.ArgumentParser()
parser.add_argument("--lr")
parser.add_argument("--resume")
bt.Run(dir="../run", config=vars(parser.parse_args())).close("preempted")
"""


@pytest.mark.slow
def test_a_hydra_job(cli):
    commit({"app.py": HYDRA, "config.yaml": "lr: 1\nckpt: null\n"})
    for added in ([], ["ckpt=last.pt", "+resume=true"]):
        python("app.py", "lr=2", *added, "hydra.run.dir=../run", cwd="repo")
    assert cli("reproduce", "run", "-o", "again", "--json").json["command"].endswith("app.py lr=2")
    assert "Reproduce with: lr=2\n" in cli("compare", "run").out


@pytest.mark.slow
def test_a_script_with_flags(cli):
    commit({"app.py": SCRIPT})
    for added in ([], ["--resume", "last.pt"]):
        python("app.py", "--lr", "2", *added, cwd="repo")
    answer = cli("reproduce", "run", "-o", "again", "--json").json
    assert answer["command"].endswith("app.py --lr 2")
