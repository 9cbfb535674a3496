"""A ranking says so where a run's settings or code are not what its row suggests."""

from pathlib import Path

import burn_telemetry as bt
from tests.cli.conftest import cli  # noqa: F401
from tests.programs import python

# ruff: noqa: F811


def test_a_setting_that_a_restart_changed_is_flagged_for_good():
    for step, lr in enumerate([0.1, 0.9, 0.9]):
        config = {"lr": lr, "ckpt_path": "last.ckpt" if step else None}
        with bt.Run(dir="runs/changed", name="changed", config=config, resume="always") as run:
            run.log({"loss": lr}, step)
        with bt.Run(dir="runs/same", name="same", config={"lr": 0.5}, resume="always") as run:
            run.log({"loss": 0.5}, step)
    assert bt.load_sweep("runs").summary("loss", goal="min")["flags"].tolist() == [
        "it began with lr=0.1, which a restart changed",
        "",
    ]


def test_an_edit_outside_git_is_told_and_named(cli):
    program = """
import sys, burn_telemetry as bt
with bt.Run(dir=f"runs/{sys.argv[1]}", config={"seed": int(sys.argv[1])}) as run:
    run.define("loss", goal="min")
    run.log({"loss": 1.0})
"""
    Path("train.py").write_text(program)
    python("train.py", "0")
    python("train.py", "1")
    assert "different code" not in cli("compare", "runs", "--over", "seed").out
    Path("train.py").write_text(program.replace("1.0", "2.0"))
    python("train.py", "2")
    assert "different code" in cli("compare", "runs", "--over", "seed").out
    assert "module __main__" in cli("compare", "runs", "--diff", "runs/0", "runs/2").out
