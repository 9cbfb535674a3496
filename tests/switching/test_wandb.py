"""Our `wandb`, called as training code calls the real one."""

import argparse
import json
import logging
import pickle
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

import burn_telemetry as bt
from burn_telemetry.integrations import _stand_ins, wandb
from tests.docs.pages import run_page
from tests.probes import ROOT
from tests.programs import python
from tests.readers import wandb as real


@pytest.fixture(autouse=True)
def _finished(monkeypatch):
    monkeypatch.setattr(_stand_ins, "_notices", type(_stand_ins._notices)())
    yield
    wandb.finish()


def points(history, name):
    series = history.series(name)
    return list(zip(series.step.tolist(), series.value.tolist(), strict=True))


def finished():
    folder = wandb.run.run.dir
    wandb.finish()
    return bt.load(folder)


def test_init_opens_a_run_with_its_name_config_and_labels():
    options = {"entity": None, "group": None, "id": None, "resume": True, "monitor_gym": True}
    args = argparse.Namespace(lr=0.1, api_key="made-up-key")
    run = wandb.init(
        project="p", name="a/b", dir="out", tags=["x"], notes="why", config=args, **options
    )
    assert (wandb.run, wandb.config.lr, run.config["lr"], run.resumed) == (run, 0.1, 0.1, False)
    wandb.config.update({"output_dir": "o", "lr": 0.1}, allow_val_change=True)
    wandb.config.width = 4
    run.tags += ("y",)
    assert Path(run.dir).is_relative_to(Path("out/runs").absolute())
    history = finished()
    assert (history.name, history.status, wandb.run) == ("a/b", "finished", None)
    assert (history.config, history.params) == (
        {"lr": 0.1, "api_key": "***"},
        {"output_dir": "o", "width": 4},
    )
    (row,) = json.loads(python("-m", "burn_telemetry", "ls", "out", "--json"))
    assert (row["tags"], row["note"]) == (["x", "y"], "why")


def test_a_lower_step_is_kept_and_moves_nothing():
    wandb.log({"a": 1}, step=10)
    wandb.log({"b": 2}, step=3)
    wandb.log({"a": 3}, step=np.int64(11), commit=True)
    wandb.log({"a": 4})
    history = finished()
    assert (points(history, "a"), points(history, "b")) == ([(10, 1), (11, 3), (12, 4)], [(3, 2)])


def generated_program(draw):
    """Steps never go back, as W&B would drop those."""
    lines, step = [], 0
    for _ in range(draw.randint(5, 25)):
        data = {
            name: draw.randint(0, 99) / 4
            for name in draw.sample(["a", "b", "c/d"], draw.randint(0, 3))
        }
        given = draw.choice([None, None, step, step + draw.randint(1, 5)])
        commit = draw.choice([None, None, True, False])
        lines.append(f"wandb.log({data}, step={given}, commit={commit})")
        step = (step if given is None else given) + bool(
            given is None if commit is None else commit
        )
        if draw.random() < 0.2:
            lines.append(f"wandb.run.summary['best'] = {draw.random()}")
        if draw.random() < 0.1:
            lines.append(
                f"wandb.config.update({{'n': {draw.randint(0, 9)}}}, allow_val_change=True)"
            )
    return "\n".join(lines)


@pytest.mark.slow
def test_generated_programs_store_what_the_real_library_stores():
    programs = [generated_program(random.Random(seed)) for seed in range(12)]
    Path("programs.json").write_text(json.dumps(programs))
    driver = """
import json, os
for number, program in enumerate(json.load(open("programs.json"))):
    os.makedirs(folder := f"{PLACE}/{number}")
    wandb.init(dir=folder, name="run", config={"lr": 0.5}, settings=wandb.Settings(console="off"))
    exec(program)
    wandb.finish()
"""
    python("-c", f"import wandb; PLACE = 'real'{driver}")
    python("-c", f"from burn_telemetry.integrations import wandb; PLACE = 'ours'{driver}")
    for number, program in enumerate(programs):
        theirs, ours = real.load(*real.logs(f"real/{number}")), bt.load(f"ours/{number}/runs/run")
        for name in ("a", "b", "c/d"):
            expected = {row["_step"]: row[name] for row in theirs.rows if name in row}
            assert (dict(points(ours, name)) if name in ours.last else {}) == expected, program
        best = [value for _, value in points(ours, "best")] if "best" in ours.last else []
        assert best == [theirs.summary[key] for key in theirs.summary if key == "best"], program
        assert {**ours.config, **ours.params} == {
            k: v for k, v in theirs.config.items() if k[0] != "_"
        }


def test_a_summary_value_is_ranked_by_as_it_was_last_set():
    for name, scores in {"one": [0.9, 0.2], "two": [0.5]}.items():
        wandb.init(name=name, config={"model": name}, reinit=True)
        wandb.log({"acc": 0.1})
        for score in scores:
            wandb.run.summary["test"] = score
        wandb.summary.update({"acc": 1.0})
        assert (wandb.summary["test"], wandb.run.step) == (scores[-1], 1)
    assert points(finished(), "acc") == [(0, 0.1)]
    table = bt.load_sweep("runs").summary("test", goal="max")
    assert table["value"].tolist() == [0.5, 0.2]
    assert bt.load("runs/one").last["summary/acc"] == 1.0


def test_define_metric_gives_a_goal_and_an_axis():
    wandb.define_metric("val/*", step_metric="env_step", summary="max")
    wandb.log({"env_step": 500})
    wandb.log({"val/reward": 1.0})
    wandb.log({"val/reward": 2.0, "env_step": 900})
    series = finished().series("val/reward")
    assert series.counters["env_step"].tolist() == [500, 900]
    assert bt.load_sweep("runs").summary("val/reward")["value"].tolist() == [2.0]


def test_the_summary_gives_what_define_metric_asked_for():
    wandb.define_metric("acc", summary="max,mean")
    for value in (1.0, 4.0, 1.0):
        wandb.log({"acc": value, "loss": value})
    assert dict(wandb.run.summary) == {"acc": {"max": 4.0, "mean": 2.0}, "loss": 1.0}
    wandb.run.summary["acc"] = 7
    assert wandb.run.summary["acc"] == 7
    wandb.finish()


def test_the_apps_own_run_is_used_and_left_open():
    with bt.Run(dir="run") as run:
        run.log({"a": 1}, 4)
        wandb.init(project="p", config={"lr": 1})
        wandb.log({"a": 2})
        wandb.finish(exit_code=1)
        run.log({"a": 3})
    history = bt.load("run")
    assert (points(history, "a"), history.status) == ([(4, 1), (5, 2), (6, 3)], "finished")
    assert history.params == {"lr": 1}


def test_statuses_are_true():
    def train():
        wandb.init(name="crash")
        try:
            raise ZeroDivisionError
        finally:
            wandb.finish()

    with pytest.raises(ZeroDivisionError):
        train()
    with pytest.raises(KeyboardInterrupt), wandb.init(name="stop"):
        raise KeyboardInterrupt
    wandb.init(name="code").finish(exit_code=3)
    statuses = [bt.load(f"runs/{name}").status for name in ("crash", "stop", "code")]
    assert statuses == ["failed", "interrupted", "failed"]


def test_only_a_resume_continues_a_run():
    run_id = wandb.util.generate_id()
    for resume in ("allow", "must"):
        run = wandb.init(id=run_id, resume=resume)
        assert (run.id, run.resumed) == (run_id, resume == "must")
        run.log({"a": 1})
        history = finished()
    assert points(history, "a") == [(0, 1), (1, 1)]
    for _ in range(2):
        assert not wandb.init(name="same").resumed
        wandb.finish(exit_code=1)


def test_disabled_stores_nothing():
    run = wandb.init(mode="disabled", config={"lr": 1}, notes="n")
    wandb.log({"a": 1})
    run.summary["b"] = wandb.config.lr
    wandb.watch(torch.nn.Linear(1, 1))
    wandb.finish()
    assert (wandb.run, list(Path().iterdir())) == (None, [])


def test_media_are_what_they_were_when_they_were_made():
    frames = np.zeros((2, 3, 4, 6), np.uint8)
    pixels = np.full((10, 20, 3), 100.0)
    plt.figure(figsize=(1, 2), dpi=10)
    position = {"minX": 0.1, "maxX": 0.5, "minY": 0.2, "maxY": 1}
    boxes = {
        "guess": {"box_data": [{"position": position, "class_id": 1}], "class_labels": {1: "cat"}}
    }
    table = wandb.Table(columns=["input", "guess"])
    table.add_data(wandb.Image(pixels), "cat")
    table.add_column("score", [0.5])
    row = {
        "video": wandb.Video(frames, fps=15, format="mp4"),
        "image": wandb.Image(pixels, caption="c", boxes=boxes),
        "figure": wandb.Image(plt),
        "histogram": wandb.Histogram(np_histogram=np.histogram([1, 2, 2], bins=2)),
        "audio": wandb.Audio(np.zeros(8), sample_rate=8000),
        "table": table,
        "page": wandb.Html("<b>x</b>"),
    }
    frames += 9
    pixels *= 0
    plt.close()
    assert isinstance(row["video"], wandb.sdk.data_types.video.Video)
    wandb.log(row)
    last = finished().last
    assert (last["video"].data.shape, last["video"].data.max(), last["video"].fps) == (
        (2, 4, 6, 3),
        0,
        15,
    )
    assert (last["image"].data.min(), last["image"].caption, last["image"].classes) == (
        100,
        "c",
        {1: "cat"},
    )
    assert last["image"].boxes[0]["xyxy"] == [2, 2, 10, 10]
    assert (last["figure"].data.shape[:2], last["histogram"].counts) == ((20, 10), (1, 2))
    assert (last["audio"].sample_rate, last["page"]) == (8000, "<b>x</b>")
    ((image, *cells),) = last["table"].rows
    assert (image.data.max(), cells) == (100, ["cat", 0.5])


def test_wandbs_own_html_is_text_and_a_plotly_figure_gets_its_fix_named():
    import plotly.graph_objects as go
    from wandb import Html

    wandb.log({"page": Html("<b>x</b>"), "figure": go.Figure(), "loss": 0.5})
    history = finished()
    assert dict(history.last) == {"page": "<b>x</b>", "loss": 0.5}
    assert ["'figure'" in text and "write_html" in text for text in history.problems] == [True]


def test_artifacts_and_saved_files(caplog):
    run = wandb.init()
    wandb.save("*.txt")
    for text in ("old", "new"):
        Path("model.pt").write_text(text)
        artifact = wandb.Artifact("agent", type="model")
        artifact.add_file("model.pt")
        artifact.add_file("missing.pt")
        Path("model.pt").unlink()
        wandb.log_artifact(artifact, aliases=["latest", "best"]).wait()
    Path("late.txt").write_text("written after the call")
    run.run.close()  # as the end of a job does
    stored = bt.load(run.run.dir).artifacts
    assert (stored["best"] / "model.pt").read_text() == "new"
    assert stored["late.txt"].read_text() == "written after the call"
    assert "missing.pt is not stored" in caplog.text
    assert Path(wandb.use_artifact(stored["agent"]).download(), "model.pt").read_text() == "new"


def test_what_has_no_counterpart_gives_one_notice(caplog):
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            wandb.log({"cloud": wandb.Object3D([1]), "roc": wandb.plot.roc_curve([1], [1]), "a": 1})
            assert list(wandb.Api().runs("a/b")) == []
            wandb.run.link_artifact("x").save()
    assert [record.getMessage().split()[1] for record in caplog.records] == [
        "wandb.Object3D",
        "wandb.plot.roc_curve",
        "wandb.Api",
        "wandb.run.link_artifact",
    ]
    assert pickle.loads(pickle.dumps(wandb.config)) == {}
    history = finished()
    assert (set(history.last), list(history.problems)) == ({"a"}, [])


APP = """
import hydra
from omegaconf import OmegaConf
from burn_telemetry.integrations import wandb

@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    wandb.init(project="old", entity="lab", name="mine", config=OmegaConf.to_container(cfg))
    for step in range(3):
        wandb.log({"loss": cfg.lr * step})
    assert cfg.lr < 2

main()
"""


@pytest.mark.slow
def test_in_a_hydra_sweep_it_follows_the_logger_even_to_wandb():
    Path("config.yaml").write_text("lr: 1\n")
    Path("app.py").write_text(APP)
    python("app.py", "-m", "lr=1,2", "+logger=jsonl+wandb", "hydra.sweep.dir=s", code=1)
    runs = [bt.load(f"s/{job}") for job in range(2)]
    assert [(run.name, run.status, run.params) for run in runs] == [
        ("lr=1", "finished", {}),
        ("lr=2", "failed", {}),
    ]
    sent = real.load(*real.logs("s/1"))
    assert (sent.fields["project"], sent.fields["entity"]) == ("old", "lab")
    assert sent.readback().points["loss"] == points(runs[1], "loss") == [(0, 0), (1, 2), (2, 4)]
    assert Path("s/0/metrics.jsonl").exists()


@pytest.mark.slow
def test_the_page_on_migrating_runs():
    printed = "".join(run_page(ROOT / "docs/migrating.md").values())
    assert "baseline" in printed
    assert "burn-telemetry:" not in printed
    assert bt.load("runs/first").last == {"loss": 0.5}


@pytest.mark.parametrize("folder", [None, "out"])
def test_the_id_that_a_run_was_given_resumes_it_with_all_that_it_had(folder, caplog):
    first = wandb.init(name="mine", dir=folder, config={"lr": 0.1}, tags=["a"])
    first.config.width = 4
    first.log({"loss": 2.0})
    first.summary.update({"best": 0.9, "loss": 7.0})
    first.finish()
    again = wandb.init(id=first.id, dir=folder, resume="must")
    assert (again.resumed, again.run.dir) == (True, first.run.dir)
    assert (again.config, again.summary) == ({"lr": 0.1, "width": 4}, {"best": 0.9, "loss": 7.0})
    again.log({"loss": 1.0})
    again.summary.update({"best": 0.5, "loss": 8.0})
    history = finished()
    assert (history.config, history.tags, caplog.text) == ({"lr": 0.1}, ("a",), "")
    assert {name: points(history, name) for name in history.names} == {
        "best": [(1, 0.5)],
        "loss": [(0, 2.0), (1, 1.0)],
        "summary/loss": [(1, 8.0)],
    }


def test_a_summary_value_leaves_the_curve_of_an_earlier_attempt_alone():
    with wandb.init(id="a") as run:
        run.log({"loss": 2.0})
    wandb.init(id="a", resume="allow").summary["loss"] = 1.0
    assert finished().last == {"loss": 2.0, "summary/loss": 1.0}


def test_a_run_that_must_be_resumed_and_is_not_there_gets_a_notice(caplog):
    assert not wandb.init(id="gone", resume="must").resumed
    assert "found no run with the id 'gone'" in caplog.text


def test_every_version_of_an_artifact_stays_and_the_run_finds_its_own():
    run = wandb.init()
    for text, aliases in [("first", []), ("second", ["best"]), ("third", [])]:
        Path("model.pt").write_text(text)
        run.log_model("model.pt", "agent", aliases)

    def content(address):
        return Path(run.use_artifact(address).download(), "model.pt").read_text()

    assert (content("agent:latest"), content("agent:best")) == ("third", "second")
    assert not run.use_artifact("critic:best")
    assert (finished().artifacts["agent.v1"] / "model.pt").read_text() == "first"


def test_its_errors_can_be_named_in_an_except_clause():
    def train():
        try:
            raise KeyboardInterrupt
        except (wandb.errors.CommError, wandb.UsageError, wandb.Error):
            pass

    with pytest.raises(KeyboardInterrupt):
        train()


def test_charts_are_stored_as_their_tables_and_none_is_no_problem():
    probs = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7]])
    matrix = wandb.plot.confusion_matrix(probs, [0, 1, 1], class_names=["cat", "dog"])
    lines = wandb.plot.line_series([0, 1], [[1, 2], [3]], keys=["a", "b"], title="t")
    wandb.log({"matrix": matrix, "lines": lines, "not yet": None})
    history = finished()
    assert history.last["matrix"].rows == (
        ("cat", "cat", 1),
        ("cat", "dog", 0),
        ("dog", "cat", 1),
        ("dog", "dog", 1),
    )
    assert history.last["lines"].rows == ((0, "a", 1), (1, "a", 2), (0, "b", 3))
    assert history.problems == []


@pytest.mark.slow
def test_a_hydra_job_resumes_by_the_id_that_an_earlier_one_was_given():
    app = """
import hydra
from burn_telemetry.integrations import wandb

@hydra.main(version_base=None, config_path=None)
def main(cfg):
    run = wandb.init(id=cfg.get("id"), resume="allow")
    run.log({"a": 1})
    print(run.id)

main()
"""
    Path("app.py").write_text(app)
    run_id = python("app.py", "hydra.run.dir=days/1", "hydra.job.chdir=true").split()[-1]
    python("app.py", "hydra.run.dir=days/2", f"+id='{run_id}'")
    assert points(bt.load("days/1"), "a") == [(0, 1), (1, 1)]
