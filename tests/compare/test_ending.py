"""The leaderboard that ends a multirun."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._compare import print_leaderboard
from tests.compare.making import make_job, open_job, plan
from tests.probes import raising

APP = """
import hydra
import burn_telemetry as bt

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    with bt.start(cfg) as run:
        run.define("score", goal="max")
        run.log({"score": cfg.lr + len(cfg.note)})
        if cfg.lr > 2:
            raise ArithmeticError("diverged")

main()
"""


def train(*words):
    command = [sys.executable, "app.py", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


@pytest.mark.slow
def test_a_real_multirun_with_a_failed_job_names_a_winner_that_can_be_run_again():
    Path("app.py").write_text(APP)
    Path("config.yaml").write_text("defaults: [_self_, logger: none]\nlr: 0\nnote: x\nsizes: []\n")
    done = train("-m", "lr=1,2,3", "note='a, b $c',d", "sizes=[1,2]", "hydra.sweep.dir=sweep")
    assert done.returncode == 1
    assert "ArithmeticError: diverged" in done.stdout.partition("Not ranked")[2]
    words = shlex.split(done.stdout.partition("Reproduce with: ")[2].splitlines()[0])
    assert train(*words, "hydra.run.dir=again").returncode == 0
    again = bt.load("again")
    assert [again.config[key] for key in ("lr", "note", "sizes")] == [2, "a, b $c", [1, 2]]
    assert again.last["score"] == bt.load_sweep("sweep").summary().value[0]


def test_it_prefers_a_declared_goal_and_then_validation(capsys):
    for folder, goals in (("none", []), ("both", ["train/loss", "val/acc"]), ("one", ["reach"])):
        with open_job(folder, 0, {"n": 0}) as run:
            for name in goals:
                run.define(name, goal="max")
            run.log({"train/loss": 1, "test/acc": 1, "val/acc": 1, "reach": 1})
        print_leaderboard(folder)
    assert [line for line in capsys.readouterr().out.splitlines() if "Ranked" in line] == [
        "Ranked by best val/acc (higher is better, going by its name)",
        "Ranked by best val/acc (higher is better)",
        "Ranked by best reach (higher is better)",
    ]


def test_with_nothing_to_rank_by_it_shows_the_last_values(capsys):
    with open_job("s", 0, {"n": 0}) as run:
        run.log({"energy": 12.5})
    print_leaderboard("s")
    out = capsys.readouterr().out
    assert "last energy" in out
    assert "12.5" in out
    assert "Winner" not in out


def test_an_earlier_sweep_in_the_same_folder_does_not_compete(capsys):
    for sweep, lr in (("earlier", 0.1), ("now", 0.123456789012)):
        plan("s", [{"lr": lr}], sweep)
        make_job("s", 0, {"lr": lr}, [lr], sweep=sweep)
    print_leaderboard(Path("s").absolute())
    out = capsys.readouterr().out
    assert "1 run: 1 finished" in out
    assert "  0.123457  " in out
    assert "Reproduce with: lr=0.123456789012\nMore: burn-telemetry compare s --metric" in out


@pytest.mark.parametrize(("key", "more"), [("lr", ""), ("data.seed", " --over data.seed")])
def test_the_command_for_more_averages_the_seeds(capsys, key, more):
    for job in range(2):
        make_job("s", job, {key: job}, [job])
    print_leaderboard("s")
    assert f"More: burn-telemetry compare s --metric val/loss{more}\n" in capsys.readouterr().out


def test_it_never_raises(capsys, caplog, monkeypatch):
    print_leaderboard("nowhere")
    assert (capsys.readouterr().out, caplog.text) == ("", "")
    make_job("s", 0, {"n": 0}, [0.5])
    monkeypatch.setattr(sys.stdout, "write", lambda text: raising(OSError("disk full"))())
    print_leaderboard("s")
    monkeypatch.undo()
    assert "disk full" in caplog.text
