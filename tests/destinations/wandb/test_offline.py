"""What an offline run holds, read with W&B's own tool, and its ways to a server."""

import math
import shutil
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.programs import program, python
from tests.readers import wandb, wandb_server

pytestmark = pytest.mark.slow

APP = """
import hydra
import burn_telemetry as bt

@hydra.main(version_base=None)
def main(cfg):
    with bt.start(cfg) as run:
        for step in range(3):
            run.log({"loss": cfg.lr * step}, step)

main()
"""


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    destination = bt.Wandb(project="vision", entity="team", tags=["b"], job_type="train")
    config = {"data": "wandb-artifact://someone/else", "model": {"depth": 3}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_RUN_ID", "the-programs-own")
        patch.setenv("WANDB_TAGS", "c, a")
        patch.setenv("WANDB_RUN_GROUP", "ablations")
        run = bt.Run([destination], folder / "run", "one", config, tags=["a"], close_timeout=120)
        run.define("val/acc.top1", goal="max", unit="%")
        for step, value in enumerate([math.nan, 2.0, 1.0, 3.0, 1.5]):
            run.log({"val/acc.top1": value, "loss": value, "lr": value}, step * 10)
        assert run.flush()
    run.define("loss", goal="min")
    run.log({"epoch": 7.5}, 50, epoch=2, counters={"token": 99})
    run.log_params({"seen": 5})
    (folder / "tokenizer/more").mkdir(parents=True)
    (folder / "tokenizer/more/vocab").write_text("words")
    run.log_artifact(folder / "tokenizer")
    for version in ("first", "second", "third"):
        (folder / "model.pt").write_text(version)
        run.log_artifact(folder / "model.pt", "ckpt/last.pt", overwrite=True)
        assert run.flush()
    (folder / "model.pt").unlink()
    run.alias("ckpt/last.pt", "best")
    with pytest.raises(MemoryError), run:
        raise MemoryError("out of it")
    return run


@pytest.fixture(scope="module")
def held(crashed):
    return wandb.load(*wandb.logs(crashed.dir))


def test_identity_and_config(crashed, held):
    wanted = {"run_id": crashed.id, "display_name": "one", "project": "vision", "entity": "team"}
    wanted |= {"tags": ["a", "b", "c"], "job_type": "train", "run_group": "ablations"}
    assert {key: held.fields[key] for key in wanted} == wanted
    assert (held.config["model"], held.config["seen"]) == ({"depth": 3}, 5)
    assert held.config["data"].strip() == "wandb-artifact://someone/else"
    assert held.config["burn_telemetry"]["metrics"]["val/acc.top1"] == {"unit": "%", "goal": "max"}
    assert "numpy" in held.config["burn_telemetry"]["environment"]["packages"]


def test_rows_have_the_clocks_of_the_call(crashed, held):
    series, row = bt.load(crashed.dir).series("epoch"), held.rows[-1]
    assert (row["logged/epoch"], row["step"], row["epoch"]) == (7.5, 50, 2)
    assert (row["counters/token"], row["_timestamp"]) == (99, series.time[0])
    assert [row["_step"] for row in held.rows] == list(range(6))
    starts = [row["_timestamp"] - row["_runtime"] for row in held.rows]
    assert max(starts) - min(starts) < 1e-5
    assert [m["step_metric"] for m in held.metrics if m.get("glob_name") == "*"] == ["step"]


def test_the_summary_has_the_best_by_the_goal_whenever_that_was_defined(held):
    assert held.summary["val/acc.top1"] == {"max": 3.0, "last": 1.5}
    assert held.summary["loss"] == {"min": 1.0, "last": 1.5}
    assert (held.summary["lr"], held.summary["step"]) == (1.5, 50)


def test_a_crash_shows_as_one(held):
    assert (held.exit_code, held.summary["run/status"]) == (1, "failed")
    assert "MemoryError: out of it" in held.summary["run/error"]


def test_only_the_newest_version_of_an_artifact_is_kept(crashed, held):
    assert [(a["name"].split("-")[0], a["files"]) for a in held.artifacts] == [
        ("tokenizer", {"more/vocab": b"words"}),
        ("ckpt", {"last.pt": b"third"}),
        ("best", {"last.pt": b"third"}),
    ]
    assert "best" in held.artifacts[2]["aliases"]
    assert {file.read_text() for file in crashed.dir.rglob("last.pt")} == {"third"}


def test_wandb_sync_uploads_it(crashed, held, server):
    (log,) = wandb.logs(crashed.dir)
    program(Path(sys.executable).with_name("wandb"), "sync", log.parent)
    there = server.runs[crashed.id]
    assert repr(there.readback().points["loss"]) == repr(held.readback().points["loss"])
    assert (there.exit_code, there.summary["loss"]) == (1, {"min": 1.0, "last": 1.5})
    assert sorted(len(artifact["files"]) for artifact in there.artifacts) == [1, 1, 1]


def test_it_stays_offline_until_sync_is_told_otherwise(crashed, server):
    shutil.copytree(crashed.dir, "moved", symlinks=True)
    sync = ("-m", "burn_telemetry", "sync", "moved", "--timeout=120")
    assert "up to date" in python(*sync)
    assert "delivered to wandb" in python(*sync, "logger.wandb.mode=online")
    there = server.runs[crashed.id]
    assert (len(there.rows), there.exit_code, len(there.artifacts)) == (6, 1, 3)
    assert "MemoryError: out of it" in there.summary["run/error"]


def test_without_credentials_a_sweep_records_offline_and_sync_uploads_it(server, monkeypatch):
    asked = []
    server.fault = asked.append
    monkeypatch.delenv("WANDB_API_KEY")
    Path("train.py").write_text(APP)
    overrides = ["+logger=wandb", "+lr=1,2", "hydra.sweep.dir=sweep", "telemetry.close_timeout=120"]
    assert python("train.py", "-m", *overrides).count("no W&B credentials") == 1
    assert [wandb.read(f"sweep/{job}").status for job in (0, 1)] == ["finished"] * 2
    assert asked == []

    monkeypatch.setenv("WANDB_API_KEY", wandb_server.KEY)
    sync = ("-m", "burn_telemetry", "sync", "sweep", "--timeout=120")
    assert python(*sync).count("delivered to wandb") == 2
    assert python(*sync).count("up to date") == 2
    for job, lr in enumerate((1, 2)):
        stored = bt.load(f"sweep/{job}")
        there = server.runs[stored.id]
        assert (there.fields["display_name"], there.exit_code) == (f"lr={lr}", 0)
        assert there.fields["run_group"] == stored.sweep.id
        assert there.config["burn_telemetry"]["sweep"]["values"] == {"lr": lr}
        assert there.readback().points == {"loss": [(step, lr * step) for step in range(3)]}
        assert wandb.logs(stored.dir) == []
    files = [path for path in Path("sweep").rglob("*") if path.is_file()]
    assert [path for path in files if wandb_server.KEY.encode() in path.read_bytes()] == []
