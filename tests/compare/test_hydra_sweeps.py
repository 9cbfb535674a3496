"""Rankings of real multiruns, with Hydra's own sweeper and with Optuna."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.cli.conftest import cli  # noqa: F401
from tests.hydra.conftest import app  # noqa: F401
from tests.programs import program, python

# ruff: noqa: F811
pytestmark = pytest.mark.slow

OPTUNA = ("-m", "hydra/sweeper=optuna", "hydra.sweep.dir=s", "hydra.sweeper.sampler.seed=1")
SEARCH = (*OPTUNA, "hydra.sweeper.n_jobs=1", "lr=interval(0,1)")


@pytest.fixture(autouse=True)
def _notices_stay_off_stdout(monkeypatch):
    """Hydra's handler outlives the app here, and would print them into a command's JSON."""
    monkeypatch.setattr("burn_telemetry._model.notices.logger.propagate", False)


def trial(cfg):
    """Its best `val/loss` and its last disagree on which trial is better."""
    with bt.start(cfg) as run:
        run.define("val/loss", goal="min")
        run.log({"val/loss": cfg.lr / 100})
        run.log({"val/loss": 1 - cfg.lr})
    return 1 - cfg.lr if cfg.seed else cfg.lr


def optunas_best():
    text = Path("s/optimization_results.yaml").read_text()
    return float(re.search(r"lr: (\S+)", text)[1])


@pytest.mark.parametrize("words", [["hydra.sweeper.direction=maximize"], ["seed=1"]])
def test_the_winner_is_optunas(app, cli, words):
    out = app.run(*SEARCH, "hydra.sweeper.n_trials=3", *words, task=trial)
    assert f"Winner: lr={optunas_best()}\n" in out
    assert cli("compare", "s", "--json").json[0]["values"] == {"lr": optunas_best()}
    summary = bt.load_sweep("s").summary()
    assert summary.lr[0] == optunas_best() == summary.lr.max()
    assert cli("compare", "s", "--metric", "val/loss", "--json").json[0]["values"] == {
        "lr": summary.lr.min()
    }


def test_a_stored_study_launched_twice_gives_the_studys_best(app, cli, monkeypatch):
    import optuna

    # In place of the database: the Optuna that Hydra's sweeper pins needs SQLAlchemy 1.
    store = optuna.storages.InMemoryStorage()
    monkeypatch.setattr("optuna.storages.get_storage", lambda _: store)
    words = ("hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=a")
    for worse in (0, 10):
        out = app.run(
            *SEARCH,
            *words,
            "hydra.sweeper.n_trials=2",
            f"hydra.sweeper.sampler.seed={worse}",
            task=lambda cfg, worse=worse: trial(cfg) + worse,
        )
    assert "earlier trials" in out
    rows = cli("compare", "s", "--json").json
    assert ([row["rank"] for row in rows], rows[0]["values"]["lr"]) == (
        [1, 2, 3, 4],
        optunas_best(),
    )


def test_pruned_trials_are_neither_failed_nor_ranked(app, cli):
    import optuna

    def task(cfg):
        try:
            with bt.start(cfg) as run:
                run.log({"val/loss": cfg.lr})
                if len(app.runs) % 2:
                    raise optuna.TrialPruned
                return cfg.lr
        except optuna.TrialPruned:
            return 0.0
        finally:
            app.runs.append(run)

    out = app.run(*SEARCH, "hydra.sweeper.n_trials=8", task=task)
    assert "8 runs: 4 finished, 4 pruned" in out
    assert "The sweeper's best is" in out
    rows = cli("compare", "s", "--json").json
    assert [(row["status"], row["rank"]) for row in rows[3:5]] == [
        ("finished", 4),
        ("pruned", None),
    ]


def test_a_search_with_two_objectives_has_trade_offs_and_no_winner(app):
    def task(cfg):
        bt.start(cfg).close()
        return [(1, 1), (2, 2), (3, 1)][cfg.seed]

    words = ("seed=choice(0,1,2)", "hydra.sweeper.direction=[minimize,maximize]")
    out = app.run(*OPTUNA, *words, "hydra.sweeper.n_trials=9", "hydra.sweeper.n_jobs=1", task=task)
    front = out.partition("Best trade-offs: ")[2].splitlines()[0]
    assert (set(re.findall(r"seed=\d", front)), "Winner" in out) == ({"seed=0", "seed=1"}, False)


def test_a_job_that_starts_a_run_for_each_fold_is_ranked_whole(app, cli):
    def task(cfg):
        losses = {0.1: [0.1, 0.9, 0.9], 0.2: [0.3] * 3, 0.3: [0.01, 0.01, None]}
        for fold, loss in enumerate(losses[cfg.lr]):
            loss += 0  # the last job fails between two of its runs
            with bt.start(cfg) as run:
                run.define("val/loss", goal="min")
                run.log({"val/loss": loss})
                run.log_params({"fold": fold})

    out = app.run("-m", "lr=0.1,0.2,0.3", "hydra.sweep.dir=s", task=task, code=1)
    assert "Winner: lr=0.2\nReproduce with: lr=0.2\n" in out
    rows = cli("compare", "s", "--where", "lr<0.3", "--json").json
    assert len({row["name"] for row in rows}) == 6
    assert [(row["values"]["lr"], row["values"]["fold"]) for row in rows[:3]] == [
        (0.2, n) for n in range(3)
    ]


def test_the_same_sweep_twice_into_one_folder_counts_once(app, cli):
    for _ in range(2):
        app.run("-m", "seed=0,1", "hydra.sweep.dir=s")
    assert cli("compare", "s", "--over", "seed", "--json").json[0]["n"] == 2
    assert "counts once" in cli("compare", "s", "--over", "seed").out


def test_interpolated_keys_split_no_group_of_lone_runs(app, cli):
    derived = "out: ${now:%f}\noffset: ${seed}\nlabel: v${seed}\n"
    app.write("config", f"defaults: [_self_, logger: memory]\nlr: 1\nseed: 0\n{derived}")
    for number, (lr, seed) in enumerate([(1, 0), (1, 1), (2, 0), (2, 1)]):
        app.run(f"lr={lr}", f"seed={seed}", f"hydra.run.dir=s/job{number}")
    rows = cli("compare", "s", "--over", "seed", "--json").json
    assert sorted((row["name"], row["n"]) for row in rows) == [("lr=1", 2), ("lr=2", 2)]


def test_the_recipe_runs_the_same_config(app, cli):
    app.write("other", "defaults: [_self_, logger: memory]\nlr: 7\nseed: 0\n")
    app.run("-m", "-cn", "other", "seed=0,1", "hydra.sweep.dir=s")
    recipe = cli("compare", "s", "--json").json[0]["recipe"]
    app.run(*shlex.split(recipe), "hydra.run.dir=again")
    assert ("-cn other" in recipe, bt.load("again").config["lr"]) == (True, 7)


def test_runs_stored_outside_the_sweeps_folder_are_its_jobs(app):
    out = app.run("-m", "lr=1,2", "hydra.sweep.dir=s", "telemetry.dir=elsewhere/${lr}")
    assert "2 runs: 2 finished" in out


def test_show_names_a_logger_that_the_defaults_list_chose(app, cli):
    app.write("logger/team", "defaults: [memory]")
    app.write("config", "defaults: [_self_, logger: team]")
    app.run("hydra.run.dir=a")
    assert cli("show", "a", "--json").json["choices"] == {"logger": "team"}


def test_show_and_diff_say_how_a_run_was_logged(app, cli):
    for name, level in (("a", "epoch"), ("b", "batch")):
        app.write("logger/team", f"defaults: [jsonl, _self_]\njsonl: {{level: {level}}}\n")
        app.run("logger=team", f"hydra.run.dir={name}")
    assert cli("show", "a", "--json").json["choices"]["logger"] == "team"
    assert "digest" in cli("show", "a").row("logger/team")
    answer = cli("compare", "a", "b", "--diff")
    assert answer.row("logger.jsonl.level")[1:] == ["epoch", "batch"]
    assert answer.row("logger/team").count("digest") == 2


def test_a_job_is_missing_killed_or_not_started_and_ls_tells_how_to_finish(app, cli):
    script = app.script(
        """
        if cfg.seed == 2 and not os.path.exists("enough-memory"):
            os.kill(os.getpid(), signal.SIGKILL)
        bt.start(cfg).log({"loss": cfg.seed})
        """
    )
    python(script, "-m", "seed=0,1,2,3", "hydra.sweep.dir=s", code=-9)
    shutil.rmtree("s/1")
    rows = cli("ls", "s", "--json").json
    assert [row["status"] for row in rows] == ["finished", "missing", "killed", "not_started"]
    command = cli("ls", "s").out.partition("To run the 3 jobs left: ")[2].strip()
    assert [command] == bt.load_sweep("s").finish_with
    Path("enough-memory").touch()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    program("sh", "-c", command, env={"PATH": path})
    after = cli("ls", "s", "--json").json
    assert ([row["status"] for row in after], after[0]["id"]) == (["finished"] * 4, rows[0]["id"])
    assert "To run" not in cli("ls", "s").out
