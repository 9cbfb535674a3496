"""What we wrap in Hydra, and what happens when that is not as we know it."""

import inspect
import pickle
import pkgutil
from pathlib import Path

import pytest
from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher

import burn_telemetry as bt
from burn_telemetry._hydra import defaults, patches, planner
from burn_telemetry._model.notices import Once
from burn_telemetry._read.sweep_plan import PLAN_FILE

pytestmark = pytest.mark.slow

LOST = "going on without"


@pytest.fixture(autouse=True)
def _no_notices_yet(monkeypatch):
    monkeypatch.setattr(patches, "_notices", Once())


def train(cfg):
    with bt.start(cfg) as run:
        run.log({"seed": cfg.seed})
        assert list(run.destinations) == ["jsonl"]


def broken(*args, **kwargs):
    raise AttributeError("it has moved")


def printed_by_a_sweep(app, caplog):
    """The app's own `memory` must win over ours, and both jobs must be stored."""
    app.write("logger/memory", "defaults: [jsonl]")
    printed = app.run("-m", "seed=0,1", "hydra.sweep.dir=out", task=train)
    runs = [bt.load(f"out/{job}") for job in range(2)]
    assert [(run.status, run.last["seed"]) for run in runs] == [("finished", 0), ("finished", 1)]
    assert runs[0].name != runs[1].name
    return printed + caplog.text


def test_every_patch_fits_this_hydra():
    assert patches.install() == list(patches.PATCHES)


@pytest.mark.parametrize("patch", patches.PATCHES, ids=lambda patch: patch.function.__name__)
def test_a_function_with_other_arguments_is_left_alone(app, monkeypatch, caplog, patch):
    path, _, name = patch.target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original = inspect.unwrap(getattr(owner, name))

    def changed(*args, **kwargs):
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, changed)
    assert printed_by_a_sweep(app, caplog).count(f"{LOST} {patch.purpose}") == 1
    assert getattr(owner, name) is changed


def test_a_function_that_is_gone_is_passed_over(monkeypatch, caplog):
    monkeypatch.delattr(Plugins, "instantiate_sweeper")
    patches.install()
    assert f"{LOST} the leaderboard" in caplog.text


@pytest.mark.parametrize(
    ("owner", "name"),
    [(defaults, "_needs_telemetry"), (planner, "fixed_keys"), (planner, "values_of")],
)
def test_a_patch_that_fails_does_not_stop_the_jobs(app, monkeypatch, caplog, owner, name):
    monkeypatch.setattr(owner, name, broken)
    assert "AttributeError: it has moved" in printed_by_a_sweep(app, caplog)
    assert Path("out", PLAN_FILE).exists() == (owner is defaults)


def test_the_sweeper_has_its_real_launcher_and_workers_get_none_of_the_sweep(app):
    app.run("-m", "seed=0")
    launcher = patches._sweep.sweeper.launcher
    assert isinstance(launcher, Launcher)
    launcher.task_function = launcher.hydra_context = None  # this test's own do not pickle
    sent = pickle.loads(pickle.dumps(launcher))
    assert sent.launch.__func__ is type(sent).launch
