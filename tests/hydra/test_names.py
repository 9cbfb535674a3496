"""`${run_name:}` and sweeps: names, grouping, the plan and the leaderboard."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from burn_telemetry._model.naming import SweepNames, sweep_name
from burn_telemetry._read.state import read_state
from burn_telemetry._read.sweep_plan import PLAN_FILE, read_plan

pytestmark = pytest.mark.slow

FRESH = r"\d{10}-[a-z]+-[a-z]+"
OUT = "hydra.sweep.dir=out"

_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=150),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
_jobs = st.dictionaries(st.text(max_size=40), _values, max_size=8)


@given(st.lists(_jobs, min_size=1, max_size=4), st.lists(st.text(max_size=200), max_size=3))
def test_names_are_safe_short_and_unique(jobs, templated):
    wanted = [*map(sweep_name, jobs), *templated]
    wanted += [f"{wanted[0]}@{len(wanted) + 1}", *wanted, *map(str.upper, wanted)]
    names = SweepNames()
    given_out = [names.unique(name, number) for number, name in enumerate(wanted)]
    assert len({name.casefold() for name in given_out}) == len(wanted)
    for name in given_out:
        assert 0 < len(name.encode()) <= 120
        assert re.sub("[\u200c\u200d]", "", name).isprintable()
        assert not re.search(r"^\.|[\s/\\:*?\"'<>|$;&`]", name)


@given(st.lists(st.integers(-(10**9), 10**9) | st.floats(), min_size=1, max_size=3))
def test_numbers_are_spelled_exactly(numbers):
    values = {f"model.k{index}": number for index, number in enumerate(numbers)}
    assert sweep_name(values) == ",".join(f"{key}={value}" for key, value in values.items())


def test_a_long_name_keeps_every_key():
    values = {f"trainer.optimizer.{key}": 1 / 3 for key in ("lr", "momentum", "decay")}
    name = sweep_name(values | {"data.path": "/very/long" * 20 + "/b.csv"})
    assert re.fullmatch(r"lr=0.3333,momentum=0.3333,decay=0.3333,path=\w+_b\.csv", name)


def test_a_single_runs_name_is_the_same_wherever_it_is_read(app):
    app.run("hydra.run.dir=out/${run_name:}", "+tag=${run_name:}")
    app.run()
    name = app.names[0]
    assert re.fullmatch(FRESH, name)
    assert (app.configs[0].tag, app.runs[0].dir) == (name, Path("out", name).absolute())
    assert app.runs[0].id != app.runs[1].id


@pytest.mark.parametrize(
    "naming",
    ["seed=0", "telemetry.name_template='{lr}-{auto}'", "telemetry.name=my-${run_name:}"],
)
def test_a_restart_keeps_the_name_and_the_run(app, naming):
    def crash(cfg):
        app.train(cfg)
        raise MemoryError

    arguments = ["hydra.run.dir=out", "+tag=${run_name:}", "+at='${now:%f}'", naming]
    app.run(*arguments, task=crash, code=1)
    app.run(*arguments, "logger=jsonl")
    app.run(*arguments, "lr=0.7")
    first, second, other = app.runs
    assert (second.id, second.name) == (first.id, first.name)
    assert app.configs[0].tag == app.configs[1].tag
    assert other.id != first.id


@pytest.mark.parametrize(
    "where", [["hydra.run.dir=${where}"], ["-m", "hydra.sweep.dir=${where}"]], ids=["run", "sweep"]
)
def test_a_job_in_a_folder_named_after_the_clock_never_joins_another(app, where):
    def crash(cfg):
        app.train(cfg)
        raise MemoryError

    for _ in range(2):
        app.run(*where, "+where='out-${now:%C}'", task=crash, code=1)
    assert app.runs[1].dir.parent == app.runs[0].dir
    assert app.runs[1].id != app.runs[0].id


def test_a_sweep_names_and_groups_its_jobs(app):
    swept = ["lr=0.1,1e-2", "+fixed=3", "seed=range(2)", "+tag=${run_name:}"]
    app.run("-m", *swept, OUT, "hydra.sweep.subdir=${run_name:}")
    expected = ["lr=0.1,seed=0", "lr=0.1,seed=1", "lr=0.01,seed=0", "lr=0.01,seed=1"]
    assert app.names == [cfg.tag for cfg in app.configs] == expected
    assert [run.dir for run in app.runs] == [Path("out", name).absolute() for name in expected]
    plan = read_plan(Path("out"))
    assert (plan.keys, [job.name for job in plan.jobs]) == (["lr", "seed"], expected)
    assert plan.jobs[3].overrides[:3] == ["lr=0.01", "+fixed=3", "seed=1"]
    seen = [run.destinations["memory"]._run.sweep for run in app.runs]
    assert seen == [(plan.id, job.job, job.values) for job in plan.jobs]
    assert seen[3][1:] == (3, {"lr": 0.01, "seed": 1})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["seed=0,0,1"], ["seed=0", "seed=0@1", "seed=1"]),
        (["+data=a/b,a_b,'../A B'"], ["data=a_b", "data=a_b@1", "data=.._A_B"]),
        (["+a.size=[8,8],[4]", "++on=true"], ["a.size=8_8", "a.size=4"]),
        (["+x='दिन','दान','می\u200cرود'"], ["x=दिन", "x=दान", "x=می\u200cرود"]),
        (["+model@_global_=cnn,mlp"], ["model=cnn", "model=mlp"]),
        (["seed=1,2", "telemetry.name='${run_name:lr,seed}'"], ["lr=0.1,seed=1", "lr=0.1,seed=2"]),
        (["lr=1,2", "seed=3,4", "telemetry.name=${run_name:lr}"], ["lr=1", "lr=1", "lr=2", "lr=2"]),
        (["+model=glob(*)"], ["model=cnn", "model=mlp"]),
        (["+search=grid", "seed=5"], ["lr=1", "lr=2"]),
        (["logger=memory,jsonl+memory"], ["logger=memory", "logger=jsonl+memory"]),
        (["seed=1,2", "telemetry.name=s${seed}"], ["s1", "s2"]),
        (
            ["+model=mlp,cnn", "telemetry.name_template='{model}-{lr:.0e}-{job}'"],
            ["mlp-1e-01-0", "cnn-1e-01-1"],
        ),
        (["seed=1,2", "telemetry.name_template='team/{auto}'"], ["team_seed=1", "team_seed=2"]),
        (["seed=1,2", "telemetry.name_template='lr{lr}'"], ["lr0.1", "lr0.1@1"]),
    ],
)
def test_sweep_names(app, arguments, expected):
    app.write("search/grid", "# @package hydra.sweeper.params\nlr: 1,2\nseed: 3,4")
    app.write("model/cnn", "depth: 2")
    app.write("model/mlp", "depth: 1")
    app.run("-m", *arguments, OUT, "telemetry.leaderboard=false")
    assert app.names == expected


def test_a_single_run_is_named_by_the_keys_given(app):
    app.write("model/cnn", "depth: 2")
    name = "'${run_name:lr, model,model.depth}'"
    app.run("+model=cnn", f"telemetry.name={name}", f"hydra.run.dir={name}")
    assert app.names == [app.runs[0].dir.name] == ["lr=0.1,model=cnn,model.depth=2"]


@pytest.mark.parametrize(("key", "message"), [("lrr", "lrr is not"), ("api_key", "holds a secret")])
def test_a_wrong_key_in_a_name_stops_the_app_before_its_job(app, key, message):
    printed = app.run(f"hydra.run.dir=${{run_name:{key}}}", "+api_key=abc123xyz", code=1)
    assert message in printed
    assert "Traceback" not in printed


def test_a_shuffled_sweep_is_planned_in_the_order_that_it_runs(app):
    app.run("-m", "seed=shuffle(range(4))", OUT)
    assert [job.name for job in read_plan(Path("out")).jobs] == app.names


def test_the_name_can_be_hydras_job_name(app):
    app.run("hydra.job.name=${run_name:}")
    app.run("-m", "seed=0,1", "hydra.job.name=${run_name:}")
    assert app.names[1:] == ["seed=0", "seed=1"]
    assert all((run.dir / f"{run.name}.log").exists() for run in app.runs)


def test_a_multirun_that_sweeps_nothing_is_named_like_a_single_run(app):
    app.run("-m", "hydra.sweep.subdir=${run_name:}")
    assert re.fullmatch(FRESH, app.names[0])
    assert app.runs[0].dir.name == app.names[0]


def test_in_the_sweeps_folder_the_name_is_the_sweeps(app):
    app.run("-m", "seed=0,1", "hydra.sweep.dir=out/${run_name:}")
    (folder,) = Path("out").absolute().iterdir()
    assert [run.dir for run in app.runs] == [folder / "0", folder / "1"]
    assert read_plan(folder).id == folder.name == read_state(folder / "1").info.sweep.id


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{modle}", "{modle} is not"),
        ("{lr", "expected '}'"),
        ("{lr:d}", "format code"),
        ("{tag}", "{tag}"),
    ],
)
def test_a_wrong_template_stops_the_app_before_any_job(app, template, message):
    printed = app.run(f"telemetry.name_template='{template}'", "+tag=${run_name:}", code=1)
    assert "telemetry.name_template" in printed
    assert message in printed
    assert not app.configs


def test_options_may_be_set_for_a_swept_logger(app):
    app.run("-m", "logger=jsonl,jsonl+memory", "logger.jsonl.level=fit")
    app.run("-m", "logger=memory,jsonl", "++logger.jsonl.level=fit")
    levels = [{key: made.level for key, made in run.destinations.items()} for run in app.runs]
    assert levels == [{"jsonl": 1}, {"jsonl": 1, "memory": 3}, {"memory": 3}, {"jsonl": 1}]


def test_a_failed_sweep_ends_with_its_leaderboard_and_the_jobs_that_never_ran(app):
    def task(cfg):
        app.train(cfg)
        assert cfg.lr != 0.3

    arguments = ["-m", "lr=0.2,0.1,0.3,0.4", "hydra.sweeper.max_batch_size=1", OUT]
    board = app.run(*arguments, task=task, code=1).partition("#2 : lr=0.3")[2]
    assert board.index("lr=0.1") < board.index("lr=0.2") < board.index("lr=0.4")
    assert re.search(r"failed +lr=0.3", board)
    assert re.search(r"not.started +lr=0.4", board)


def test_a_job_that_fails_before_it_starts_its_run_is_listed_as_failed(app):
    def task(cfg):
        if cfg.lr == 2:
            raise MemoryError("the model is too large")
        app.train(cfg)

    printed = app.run("-m", "lr=1,2", OUT, task=task, code=1)
    assert re.search(r"failed +lr=2 .*MemoryError: the model is too large", printed)
    assert "in task" in read_state(Path("out/1")).error


def test_a_failing_app_that_has_no_logger_group_gets_no_run(app):
    app.write("config", "lr: 1")
    printed = app.run("-m", "lr=0", OUT, task=lambda cfg: 1 / cfg.lr, code=1)
    assert "ZeroDivisionError" in printed
    assert {path.name for path in Path("out/0").iterdir()} == {".hydra", "conftest.log"}


def test_the_leaderboard_can_be_turned_off(app):
    assert "finished" in app.run("-m", "lr=1,2", "hydra.sweep.dir=on")
    assert "finished" not in app.run("-m", "lr=1,2", "telemetry.leaderboard=false", OUT)


def test_a_sweep_without_runs_leaves_and_prints_nothing(app):
    printed = app.run("-m", "lr=1,2", OUT, task=lambda cfg: None)
    assert all("[HYDRA]" in line for line in printed.splitlines())
    assert not Path("out", PLAN_FILE).exists()
