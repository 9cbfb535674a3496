"""Hydra's own launchers and sweepers, with real processes."""

import importlib.metadata
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._read.state import read_state
from burn_telemetry._read.sweep_plan import read_plan
from tests.hydra.conftest import VERSION
from tests.hydra.test_closing import SWEEP, stored
from tests.reliability.launchers import launch

pytestmark = pytest.mark.slow

LAUNCHERS = [
    *("joblib", "submitit_local"),
    *([] if VERSION else ["multiprocessing"]),
    *(pytest.param(name, marks=pytest.mark.matrix) for name in ("submitit_slurm", "ray", "rq")),
]
OPTUNA = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_jobs=2", *SWEEP[2:]]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_sweep_fails_and_is_finished(app, launcher):
    app.write("logger/team", "defaults: [jsonl]\njsonl: {level: fit}")
    app.write("config", "defaults: [_self_, logger: none]\nseed: 0\ntelemetry: {project: p}")
    script = app.script("""
        run = bt.start(cfg)
        assert (run.destinations["jsonl"].level, cfg.telemetry.project) == (1, "p")
        run.log({"loss": 1})
        assert cfg.seed != 2 or os.path.exists("mended")
    """)

    def sweep(*more, code):
        with launch(launcher, script, *SWEEP[1:3], "logger=Team+memory", *more) as process:
            assert process.wait() == code
        return process.printed

    assert "2 finished" in sweep(code=1)
    Path("mended").touch()
    assert "3 finished" in sweep("telemetry.skip_finished=true", code=0)
    runs = [bt.load(f"out/{job}") for job in range(3)]
    assert [(run.name, len(run.attempts)) for run in runs] == [
        ("seed=0", 1),
        ("seed=1", 1),
        ("seed=2", 2),
    ]
    sweep = read_plan(Path("out")).id
    assert [read_state(run.dir).info.sweep[:2] for run in runs] == [(sweep, n) for n in range(3)]


def test_optuna_gets_the_stored_values_of_skipped_trials(app):
    task = lambda cfg: app.train(cfg) * 2  # noqa: E731
    words = (*OPTUNA, "hydra.sweeper.n_trials=3", "hydra.sweeper.direction=maximize", "seed=4")
    app.run(*words, "lr=choice(0.5)", task=task)
    assert stored() == dict.fromkeys(["lr=0.5", "lr=0.5@1", "lr=0.5@2"], "finished")
    Path("out/optimization_results.yaml").unlink()
    app.run(*words, "lr=choice(0.5)", "telemetry.skip_finished=true", task=task)
    assert len(app.runs) == 3
    assert "best_value: 1.0" in Path("out/optimization_results.yaml").read_text()
    assert read_plan(Path("out")).directions == ("max",)


def test_pruned_trials(app):
    import optuna

    def task(cfg):
        app.train(cfg)
        if len(app.runs) % 2:
            raise optuna.TrialPruned
        return cfg.lr

    tolerant = ("hydra.sweeper.n_trials=4", "hydra.sweeper.max_failure_rate=1")
    app.run(*OPTUNA, *tolerant, "lr=interval(0,1)", task=task)
    assert app.statuses == ["pruned", "finished"] * 2


@pytest.mark.skipif(
    importlib.metadata.version("optuna").startswith("2."), reason="its storage needs SQLAlchemy 1"
)
def test_a_stored_study_is_one_sweep(app):
    study = ("hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=a")
    for _ in range(2):
        printed = app.run(*OPTUNA, *study, "hydra.sweeper.n_trials=2", "lr=interval(0,1)")
    plan = read_plan(Path("out"))
    assert [read_state(run.dir).info.sweep[:2] for run in app.runs] == [
        (plan.id, n) for n in range(4)
    ]
    assert f"Winner: {min(app.runs, key=lambda run: bt.load(run.dir).result).name}" in printed
