"""Importing what Lightning's loggers wrote, alone and in a Hydra multirun."""

import argparse
import math
from pathlib import Path

import pytest
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

import burn_telemetry as bt
from tests.importing.conftest import points
from tests.programs import python

SECRET = "s3cr3t-value-0042"
APP = """
import hydra
from hydra.core.hydra_config import HydraConfig
{imports}

@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    {body}

main()
"""
OLD = """if cfg.lr < 0:
        return
    with SummaryWriter(HydraConfig.get().runtime.output_dir + "/tb") as writer:
        writer.add_text("said", f"using {cfg.api_key}")
        writer.add_scalar("loss", cfg.lr + cfg.seed, 5)"""
NEW = 'bt.start(cfg).log({"loss": cfg.lr + cfg.seed}, 5)'


def stored_bytes():
    return b"".join(bytes(p) + p.read_bytes() for p in Path("new").rglob("*") if p.is_file())


def test_a_csv_that_gains_rows_and_columns(imported):
    logger = CSVLogger("old", name="", flush_logs_every_n_steps=1)
    hparams = {"lr": 0.1, "data": Path("/data/x"), "args": argparse.Namespace(api_key=SECRET)}
    logger.log_hyperparams(hparams)
    for step in range(3):
        logger.log_metrics({"loss": 1 / (step + 1), "epoch": step // 2}, step)
    assert imported()["version_0"]["points"] == 3
    logger.log_metrics({"acc": math.nan, "epoch": 1}, 2)
    assert imported()["version_0"]["points"] == 1
    history = bt.load("new/version_0")
    assert points(history, "loss") == [(0, 1.0), (1, 0.5), (2, 1 / 3)]
    assert history.series("loss", all=True).epoch.tolist() == [0, 0, 1]
    assert math.isnan(history.last["acc"])
    assert history.config == {"lr": 0.1, "data": "/data/x", "args": {"api_key": "***"}}
    assert SECRET.encode() not in stored_bytes()


def test_a_csv_that_was_written_anew_replaces_the_curves(imported):
    Path("old").mkdir()
    for text in ("loss,step\n1,0\n1,1\n", "loss,step\n2,0\n"):
        Path("old/metrics.csv").write_text(text)
        imported()
    assert points(bt.load("new/old"), "loss") == [(0, 2)]


@pytest.mark.parametrize(
    ("text", "expected", "problem"),
    [
        ("\ufeffloss;Step\r\n0,5;0\r\n;\r\n1,5E-01;1\r\n", [(0, 0.5), (1, 0.15)], None),
        ("My run\n\nloss \t step\n0.5\t0.0\n", [(0, 0.5)], None),
        ('loss,step\n"1,234",0\n0.5,1\n', [(1, 0.5)], "in line 2: '1,234' may have"),
        ("loss;step\n1.234,5;1.499\n1.234;2\n", [(1499, 1234.5)], "'1.234' may have"),
        ("loss,step\n1 234.5,1\xa0000\n1.234,2000\n", [(1000, 1234.5), (2000, 1.234)], None),
        ('loss,step\n"0.1,0\n0.5,1\n', [(1, 0.5)], "line 2"),
        ("loss,step\n0.5,0\n0.2", [(0, 0.5)], "line 3: the file ends in the middle"),
        ("loss,step\n0.5,0\n1,1e30\n", [(0, 0.5)], "cannot be its step"),
        ("loss,acc,step\n0.1,,2\n0.3,,0\n0.5,,1\n,1,0\n", [(0, 0.3), (1, 0.5), (2, 0.1)], None),
        ("loss,step\n3,0\n2,1\n1,0\n", [(0, 3), (1, 2), (0, 1)], "go back and repeat"),
    ],
)
def test_a_csv_from_a_spreadsheet_or_with_damage(imported, text, expected, problem):
    Path("old").mkdir()
    Path("old/metrics.csv").write_text(text, newline="")
    problems = imported()["old"]["problems"]
    assert points(bt.load("new/old"), "loss") == expected
    assert problem in problems[0] if problem else not problems


def test_nothing_in_a_yaml_file_is_run(imported):
    Path("old").mkdir()
    Path("old/metrics.csv").write_text("loss,step\n1,0\n")
    Path("old/hparams.yaml").write_text("x: !!python/object/apply:os.mkdir [made]\n")
    imported()
    assert bt.load("new/old").config == {"x": ["made"]}
    assert not Path("made").exists()


def test_two_loggers_of_one_job_are_one_run(imported):
    Path("old/.hydra").mkdir(parents=True)
    for logger in (TensorBoardLogger("old", name="tb"), CSVLogger("old", name="csv")):
        logger.log_hyperparams({"model": {"depth": 2}})
        for step in range(2):
            own = {"only_csv": 1.0} if isinstance(logger, CSVLogger) else {}
            logger.log_metrics({"loss": 0.5, **own, "epoch": step}, step)
        logger.finalize("success")
    (run,) = imported().values()
    history = bt.load(run["dir"])
    assert (run["formats"], run["status"]) == (["tensorboard", "csv"], "unknown")
    assert history.last == {"loss": 0.5, "only_csv": 1.0}
    assert history.series("loss", all=True).epoch.tolist() == [0, 1]
    assert history.config == {"model": {"depth": 2}}


@pytest.mark.slow
def test_an_old_multirun_ranks_with_a_new_sweep(imported, cli, monkeypatch):
    Path("config.yaml").write_text(
        "lr: 1\nseed: 0\napi_key: null\ntwice: ${lr}\nhome: ${oc.env:ELSEWHERE,none}\n"
    )
    old = APP.format(imports="from tensorboardX import SummaryWriter", body=OLD)
    Path("old.py").write_text("import sys; sys.modules['torch'] = None" + old)
    Path("new.py").write_text(APP.format(imports="import burn_telemetry as bt", body=NEW))
    python(
        "old.py", "-m", "lr=0.5,0.125,-1", "seed=0,1", f"api_key={SECRET}", "hydra.sweep.dir=old"
    )
    python("new.py", "-m", "lr=0.25", "seed=0,1", "hydra.sweep.dir=today")
    monkeypatch.setenv("ELSEWHERE", "of-this-machine")
    runs = imported()
    assert list(runs)[:3] == ["lr=0.5,seed=0", "lr=0.5,seed=1", "lr=0.125,seed=0"]
    assert runs["lr=-1,seed=0"]["formats"] == []  # it logged nothing, and is listed all the same
    assert SECRET.encode() not in stored_bytes()
    assert b"of-this-machine" not in stored_bytes()
    board = cli("compare", "new", "today", "--metric", "loss", "--goal", "min", "--over", "seed")
    assert board.code == 0
    assert board.out.index("0.625") < board.out.index("0.75")
    assert "twice" not in board.out
    assert {run["change"] for run in imported().values()} == {"unchanged"}


def test_several_logs_of_one_job_are_its_children_and_own_rules_hold(imported):
    for job, lr in enumerate(("0.1", "0.2")):
        Path(f"old/{job}/.hydra").mkdir(parents=True)
        Path(f"old/{job}/.hydra/overrides.yaml").write_text(f"- lr={lr}\n- patient=Jane-Doe\n")
        Path(f"old/{job}/.hydra/config.yaml").write_text(f"lr: {lr}\npatient: Jane-Doe\n")
        for fold in range(2):
            logger = CSVLogger(f"old/{job}", name="")
            logger.log_metrics({"loss": job + fold}, 0)
            logger.save()
    runs = imported("old", "--redact", "patient")
    assert list(runs) == [f"lr={lr},log=version_{n}" for lr in (0.1, 0.2) for n in (0, 1)]
    assert [bt.load(run["dir"]).last["loss"] for run in runs.values()] == [0, 1, 1, 2]
    assert b"Jane-Doe" not in stored_bytes()


def test_a_rule_that_comes_after_the_import_is_refused(imported, cli):
    logger = CSVLogger("old", name="")
    logger.log_hyperparams({"patient_id": "made-up-17", "api_key": SECRET, "clip": math.nan})
    logger.log_metrics({"loss": 1.0}, 0)
    logger.save()
    imported()
    assert imported("old", "--redact", "other")["version_0"]["change"] == "unchanged"
    answer = cli("import", "old", "-o", "new", "--redact", "patient_id", "--json")
    (run,) = answer.json["runs"]
    assert (answer.code, run["change"]) == (1, "refused")
    assert "values that are to be hidden" in run["problems"][0]
