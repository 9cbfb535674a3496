"""Which starts of a Hydra job are one run, and which jobs of a sweep are done."""

import contextlib
import itertools
import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf

import burn_telemetry as bt
from burn_telemetry._journal.room import REMOVED
from burn_telemetry._read.state import read_state
from tests.hydra.conftest import CONFIG
from tests.hydra.test_harmless import register  # noqa: F401
from tests.reliability.test_rank_layouts import task, together

CLOCKED = "hydra.run.dir=runs/${now:%H%M%S%f}"


@pytest.fixture
def start(app):
    """Starts the app, which is preempted, and returns its run."""

    def start(*arguments, prepare=lambda cfg: cfg, code=0):
        def train(cfg):
            app.runs.append(run := bt.start(prepare(cfg)))
            run.log({"loss": 1.0})
            run.close("preempted")

        app.printed = app.run(*arguments, task=train, code=code)
        return app.runs[-1]

    return start


def resolved(cfg):
    OmegaConf.resolve(cfg)
    return cfg


@pytest.mark.parametrize("prepare", [lambda cfg: cfg, resolved, lambda cfg: cfg.model])
def test_a_variable_is_a_setting_unless_it_differs_at_every_start(app, start, monkeypatch, prepare):
    more = """
    model:
      width: ${oc.env:WIDTH}
      stamp: ${now:%f}
      out: ${.stamp}/${oc.env:SLURM_JOB_ID}/${run_name:}
      password: ${oc.env:DB_PASSWORD}
    """
    app.write("config", CONFIG + more)
    runs = []
    for job, width in enumerate([1, 1, 2]):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        monkeypatch.setenv("DB_PASSWORD", f"rotated-{job}-a1b2c3")
        monkeypatch.setenv("WIDTH", str(width))
        runs.append(start("hydra.run.dir=out", prepare=prepare))
    assert runs[0].id == runs[1].id != runs[2].id
    assert runs[0].name != runs[2].name
    assert "width. To continue it" in app.printed
    assert not any(b"rotated" in path.read_bytes() for path in Path("out").rglob("*.setup"))


def test_what_the_apps_own_resolver_gives_is_a_setting(app, start, register):  # noqa: F811
    sizes = itertools.chain([1, 1], itertools.repeat(2))
    register("size", sizes.__next__, use_cache=True)
    runs = [start("+size=${size:}", "hydra.run.dir=out") for _ in range(3)]
    assert runs[0].id == runs[1].id != runs[2].id
    assert runs[0].name != runs[2].name


def test_a_value_computed_from_the_checkpoints_path_is_no_setting(app, start, register):  # noqa: F811
    register("given", bool)
    app.write("config", CONFIG + "    checkpoint: ''\n    net: {warm: '${given:${..checkpoint}}'}")
    assert start("hydra.run.dir=out").id == start("checkpoint=a/5.pth", "hydra.run.dir=out").id


def test_a_setting_outside_the_part_that_is_given_still_counts(start):
    def part(seed):
        return start(
            "+model.width=1", f"seed={seed}", "hydra.run.dir=out", prepare=lambda c: c.model
        )

    assert part(0).id == part(0).id != part(1).id


def test_keys_that_nobody_chose_are_stored_as_derived(app, start, monkeypatch):
    monkeypatch.setenv("DATA", "a")
    start("+tag=t-${seed}", "+out=${now:%H}", "+data=${oc.env:DATA}", "hydra.run.dir=out")
    assert read_state(Path("out")).info.logging["derived"] == {
        "tag": "t-${seed}",
        "out": "${now:%H}",
    }


@pytest.mark.parametrize(
    ("second", "is_same"),
    [
        (["+ckpt=last.pt", "+trainer.ckpt=${ckpt}"], True),
        (["lr=2"], False),
        (["lr=2", "telemetry.resume=always"], True),
    ],
)
def test_a_requeue_with_a_new_argument(app, start, monkeypatch, second, is_same):
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    first = start(CLOCKED)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    again = start(CLOCKED, *second)
    assert (again.id == first.id) == (again.name == first.name) == is_same
    assert ("differs in lr" in app.printed) != is_same


def test_an_id_holds_across_folders_and_refuses_another_config(app, start, monkeypatch):
    given = [CLOCKED, "telemetry.id=base", "+data=${oc.env:DATA}"]
    monkeypatch.setenv("DATA", "/a")
    first = start(*given)
    monkeypatch.setenv("DATA", "/b")
    assert (start(*given).dir, first.id) == (first.dir, "base")
    assert "although data resolved to other values" in app.printed
    start(*given, "lr=2", code=1)
    assert "differs in lr. Choose another id" in app.printed


def test_an_id_names_a_sweep_whose_jobs_find_their_runs_in_any_order(app):
    def launch(seeds, *more):
        app.runs.clear()
        where = "hydra.sweep.dir=sweeps/${now:%H%M%S%f}"
        app.run("-m", f"seed={seeds}", "telemetry.id=grid", where, *more)
        return [(run.id, run.dir) for run in app.runs]

    first = launch("0,1,1")
    assert len(set(first)) == 3
    assert all(run_id.startswith("grid-") for run_id, _ in first)
    assert launch("1,0,1") == [first[1], first[0], first[2]]
    (added,) = launch("0,1,2", "telemetry.skip_finished=true")
    sweep = bt.load_sweep(added[1].parent)
    assert len(sweep.runs) == 4
    assert {history.sweep.id for history in sweep.runs} == {"grid"}


def test_a_job_whose_child_failed_is_run_again(app):
    flaky = [1]

    def train(cfg):
        app.configs.append(cfg)
        with bt.start(cfg) as run, contextlib.suppress(MemoryError), run.child(fold=0):
            if cfg.seed == 1 and flaky:
                raise MemoryError(flaky.pop())

    given = ["seed=0,1", "telemetry.skip_finished=true"]
    assert [app.launch(*given, task=train) for _ in range(3)] == [[0, 1], [1], []]


def test_a_job_that_was_cleaned_away_is_not_run_again(app):
    given = ["seed=0,1", "telemetry.skip_finished=true"]
    app.launch(*given)
    for job in "01":
        shutil.rmtree(f"out/{job}/journal")
    Path("out/0", REMOVED).mkdir()
    assert app.launch(*given) == [1]


def test_the_recipe_leaves_out_what_only_served_to_finish_the_sweep(app):
    app.launch("lr=1,2", "telemetry.skip_finished=true", "telemetry.id=grid")
    assert "Reproduce with: lr=1\n" in app.printed


@pytest.mark.slow
@pytest.mark.parametrize(("key", "runs"), [("seed", 2), ("global_rank", 1)])
def test_tasks_of_srun_that_read_a_setting_from_their_number_are_runs_of_their_own(app, key, runs):
    program = app.script("bt.start(cfg).log({'loss': 1.0})")
    words = [program, f"++{key}=${{oc.env:SLURM_PROCID}}", "hydra.run.dir=out"]
    together(*((words, {"env": task(number, 2)}) for number in range(2)))
    assert len(bt.load_sweep("out").runs) == runs
