"""A job that is run again is still that job, and a sweep can be finished."""

import re
import shutil
from pathlib import Path

import pytest
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

import burn_telemetry as bt
from burn_telemetry._hydra.planner import _directions
from burn_telemetry._read.state import find_runs, read_state
from burn_telemetry._read.sweep_plan import read_job_note, read_plan
from tests.hydra.conftest import VERSION
from tests.programs import python

pytestmark = pytest.mark.slow

SKIP = "telemetry.skip_finished=true"
OUT = Path("out")


def failing(app, seed):
    def task(cfg):
        result = app.train(cfg)
        assert cfg.seed != seed
        return result

    return task


def saved(job):
    return "-cp", str(Path(job, ".hydra").absolute())


def note(job):
    return read_job_note(OUT, read_plan(OUT).id, job)


def test_the_same_sweep_again_is_the_same_sweep(app):
    app.launch("seed=0,1", task=failing(app, 1), code=1)
    app.launch("seed=0,1", "logger=jsonl")
    app.launch("seed=0,1", "lr=5")
    sweeps = [read_state(run.dir).info.sweep for run in app.runs]
    assert sweeps[:2] == sweeps[2:4] != sweeps[4:]
    assert app.runs[1].id == app.runs[3].id
    assert app.runs[0].id != app.runs[2].id


@pytest.mark.parametrize("way", ["saved", "rerun"])
def test_a_failed_job_that_is_run_again_in_its_folder(app, way):
    callback = "{a: {_target_: hydra.experimental.callbacks.PickleJobInfoCallback}}"
    pickling = [f"+hydra.callbacks={callback}"] if VERSION else []
    app.launch("seed=0,1", *pickling, task=failing(app, 1), code=1)
    before = read_state(OUT / "1").info.sweep

    def task(cfg):
        app.train(cfg)
        bt.current().close()

    if way == "saved":
        app.run(*saved("out/1"), "hydra.run.dir=out/1", task=task)
        assert app.launch("seed=0,1", SKIP) == []
    elif VERSION:
        with pytest.warns(UserWarning, match="Experimental rerun"):
            app.run("--experimental-rerun", "out/1/.hydra/config.pickle", task=task)
    else:
        app.run("--experimental-rerun", "out/1", task=task)
    state = read_state(OUT / "1")
    assert (state.status, state.info.sweep, state.info.id) == ("finished", before, app.runs[1].id)
    assert app.configs[2].telemetry.name == "seed=1"
    assert len(list(find_runs(OUT))) == 2


def test_a_saved_config_is_that_job_until_a_setting_changes(app):
    app.launch("seed=0,1", "+tag=a-${run_name:}", "logger=jsonl")
    app.run(*saved("out/1"), "hydra.run.dir=same", "logger=none")
    app.run(*saved("out/1"), "hydra.run.dir=other", "lr=7", "+logger=memory")
    app.run(*saved("out/1"), "-m", "lr=1,2", "logger=memory")
    first, same, other = (read_state(run.dir).info for run in app.runs[1:4])
    assert (same.sweep, same.name, same.overrides[0]) == (first.sweep, "seed=1", "seed=1")
    assert (other.sweep, other.config["tag"]) == (None, f"a-{other.name}")
    assert other.name != "seed=1"
    assert app.names[4:] == ["lr=1", "lr=2"]
    opened = [set(run.destinations) for run in app.runs[2:5]]
    assert opened == [set(), {"jsonl", "memory"}, {"memory"}]


def test_the_flags_that_found_the_config_are_kept(app):
    app.write("other", "defaults: [_self_, logger: none]\nseed: 0")
    app.launch("--config-name=other", "-cd", ".", "seed=0,1", "hydra.job.chdir=true")
    facts = read_state(OUT / "1").info.logging
    assert facts["flags"] == ["-cn", "other", "-cd", ".", "hydra.job.chdir=true"]
    assert (facts["program"], facts["cwd"]) == (["python", "train.py"], str(Path.cwd()))


def test_each_start_in_a_job_has_its_own_name_and_the_jobs_result(app):
    def task(cfg):
        for _ in range(3):
            with bt.start(cfg) as run:
                app.runs.append(run)
        return cfg.seed + 0.5

    app.launch("seed=0,1", task=task)
    assert len(set(app.names)) == 6
    assert [bt.load(run.dir).result for run in app.runs] == [0.5] * 3 + [1.5] * 3
    assert (note(1).status, note(1).result, len(note(1).runs)) == ("finished", 1.5, 3)


@pytest.mark.parametrize(
    "subdir",
    ["${hydra.job.num}", "${run_name:}", pytest.param("${hydra.job.id}", marks=pytest.mark.matrix)],
)
def test_only_unfinished_jobs_are_run_with_their_numbers_and_folders(app, subdir):
    sweep = ["seed=0,1,2,3,4", f"hydra.sweep.subdir={subdir}"]
    app.launch(*sweep, task=failing(app, 1), code=1)
    first, numbers = app.runs[:], []
    shutil.rmtree(first[3].dir)

    def task(cfg):
        numbers.append(HydraConfig.get().job.num)
        app.train(cfg)

    assert (
        app.launch(*sweep, SKIP, "hydra.sweeper.max_batch_size=4", task=task) == numbers == [1, 3]
    )
    assert [(run.name, run.dir) for run in app.runs[5:]] == [(r.name, r.dir) for r in first[1::2]]
    assert app.runs[5].id == first[1].id
    assert "5 finished" in app.printed
    assert app.launch(*sweep, SKIP) == []


def test_a_sweep_in_a_folder_named_after_the_clock_is_finished_by_its_command(app):
    app.run("-m", "seed=0,1", task=failing(app, 1), code=1)
    app.run(*read_plan(app.runs[0].dir.parent).command[2:], SKIP)
    assert [run.id for run in app.runs[1:]] == [app.runs[1].id] * 2


def test_new_jobs_are_added_and_changed_ones_run_again(app):
    assert app.launch("seed=0,1", SKIP) == [0, 1]
    assert app.launch("seed=2,1", SKIP) == [2]
    assert app.runs[2].dir.name == "2"
    app.write("config", "defaults: [_self_, logger: memory]\nlr: 9\nseed: 0")
    assert app.launch("seed=0,1", SKIP) == [0, 1]
    assert "finished with another config" in app.printed


def test_a_job_whose_run_did_not_finish_or_is_elsewhere(app):
    def task(cfg):
        app.train(cfg)
        bt.current().close(["finished", "preempted", "pruned"][cfg.seed])

    sweep = ["seed=0,1,2", "telemetry.dir=runs/${seed}"]
    app.launch(*sweep, task=task)
    assert app.launch(*sweep, SKIP) == [1]


def test_a_job_that_is_killed_before_it_starts_its_run(app):
    script = app.script("cfg.seed == 1 and os.kill(os.getpid(), 9)\nbt.start(cfg)")
    python(script, "-m", "seed=0,1,2", "hydra.sweep.dir=out", code=-9)
    assert [note(0).status, note(1).status, note(2)] == ["finished", "killed", None]
    shutil.rmtree("out/0")
    listed = python("-m", "burn_telemetry", "ls", "out")
    assert re.search(r"seed=0 +missing.*\nseed=1 +killed.*\nseed=2 +not.started", listed)


@pytest.mark.parametrize(
    ("sweeper", "directions"),
    [
        ({"optim": {"maximize": True}}, ("max",)),
        ({"optim": {"maximize": False}}, ("min",)),
        ({"ax_config": {"experiment": {"minimize": True}}}, ("min",)),
        (
            {"ax_config": {"experiment": {"minimize": False}, "early_stop": {"minimize": True}}},
            ("max",),
        ),
        ({"params": None}, ()),
    ],
    ids=["nevergrad-max", "nevergrad-min", "ax-min", "ax-max", "basic"],
)
def test_the_direction_of_a_search_is_read_from_its_sweeper(sweeper, directions):
    """The keys are those of the plugins' 1.2.0."""
    config = OmegaConf.create({"hydra": {"sweeper": sweeper}})
    OmegaConf.set_struct(config, True)
    assert _directions(config) == directions
