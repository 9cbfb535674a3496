"""Several runs in one job."""

import contextlib
import pickle
import re
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._model.records import SweepJob
from burn_telemetry._run.job import Job
from tests.probes import notices, python
from tests.readers import jsonl
from tests.reliability.processes import finish, script


def test_a_child_is_a_run_of_its_own_with_the_jobs_destinations():
    job = Job("job", Path(), sweep=SweepJob("sweep", 3, {"lr": 0.1}))
    with bt.Run([bt.Jsonl(), bt.Memory()], "run", "lr=0.1", {"lr": 0.1}, _job=job) as run:
        with run.child(fold=0) as fold:
            assert bt.current() is fold
            fold.log({"loss": 1.0})
        with contextlib.suppress(ZeroDivisionError), run.child(fold=1) as broken:
            raise ZeroDivisionError
        assert bt.current() is run
        run.log({"mean": 2.0})
    history = bt.load(fold.dir)
    assert (history.name, history.dir) == ("lr=0.1,fold=0", run.dir / "fold=0")
    assert (history.config, history.params) == ({"lr": 0.1}, {"fold": 0})
    assert history.sweep == ("sweep", 3, {"lr": 0.1, "fold": 0})
    assert jsonl.read(fold.dir).points == {"loss": [(0, 1.0)]}
    assert fold.destinations["memory"].history.last == {"loss": 1.0}
    assert run.destinations["memory"].history.last == bt.load("run").last == {"mean": 2.0}
    statuses = [bt.load(each.dir).status for each in (run, fold, broken)]
    assert statuses == ["finished", "finished", "failed"]


def test_no_two_children_share_a_name_or_leave_the_folder():
    with bt.Run(dir="run", name="job") as run:
        given = [{}, {}, {"fold": 0}, {"fold": 0}, {"self": "../x"}, {"api_key": "hunter2222"}]
        children = [run.child(**keywords) for keywords in given]
        children.append(children[2].child(seed=1))
        for child in children:
            child.close()
    assert [child.name for child in children] == [
        *("job,child=0", "job,child=1", "job,fold=0", "job,fold=0,repeat=1"),
        *("job,self=.._x", "job,api_key=", "job,fold=0,seed=1"),
    ]
    assert all(run.dir in child.dir.resolve().parents for child in children)


def test_a_restart_continues_the_right_child():
    with contextlib.suppress(ZeroDivisionError), bt.Run(dir="run") as run:
        for number in range(2):
            with run.child(fold=number) as fold:
                fold.log({"loss": 1.0})
                fold.log({"loss": 1 / (1 - number)})
    with bt.Run(dir="run") as run, run.child(fold=1) as again:
        again.log({"loss": 0.5})
    assert (again.id, bt.load(again.dir).series("loss").value.tolist()) == (fold.id, [1.0, 0.5])
    assert bt.load("run/fold=0").status == bt.load("run/fold=1").status == "finished"


@pytest.mark.parametrize("resume", ["auto", "always"])
def test_each_later_start_of_a_job_has_a_name_and_is_continued(resume, caplog):
    def job(last_status):
        runs, siblings = [], []
        for start, status in enumerate(["failed", "failed", last_status]):
            own = Job(f"job {start}", Path(), start=start, siblings=siblings)
            runs.append(bt.Run(dir="run", name="lr=0.1", resume=resume, _job=own))
            runs[-1].close(status)
        return [(run.name, run.id) for run in runs]

    first = job("preempted")
    assert [name for name, _ in first] == ["lr=0.1", "lr=0.1,start=1", "lr=0.1,start=2"]
    assert job("finished") == first
    assert not notices(caplog)


def test_a_pickled_run_has_children_and_says_that_they_have_no_destinations(caplog):
    with bt.Run([bt.Jsonl()], dir="run") as run:
        copy = pickle.loads(pickle.dumps(run))
        with copy.child(fold=0) as fold:
            fold.log({"loss": 1.0})
    assert bt.load("run/fold=0").last == {"loss": 1.0}
    assert "burn-telemetry sync" in notices(caplog)[0]


@pytest.mark.slow
def test_a_rank_that_the_job_starts_joins_both_the_run_and_its_child():
    program = """
        with bt.Run(dir="run") as run, run.child(fold=0) as fold:
            fold.log({"rank": int(os.environ.get("LOCAL_RANK", 0))})
            if "LOCAL_RANK" not in os.environ:
                import subprocess
                rank = {"WORLD_SIZE": "2", "LOCAL_RANK": "1"}
                subprocess.run(sys.orig_argv, env=os.environ | rank, check=True)
    """
    python(program, check=True)
    assert bt.load("run/fold=0", rank=1).last == {"rank": 1}
    assert bt.load("run", rank=1).names == []


@pytest.mark.slow
@pytest.mark.parametrize("opening", ["bt.start(cfg)", "run.child(fold=fold)"])
def test_the_folds_of_a_sweep_have_names_and_the_lucky_one_does_not_win(opening):
    Path("config.yaml").write_text("defaults: [_self_, logger: jsonl]\nlr: 0.1")
    program = f"""
        import hydra
        @hydra.main(version_base=None, config_path=".", config_name="config")
        def main(cfg):
            run = {"child" in opening} and bt.start(cfg)
            for fold, loss in enumerate([0.1, 0.9, 0.9] if cfg.lr == 0.1 else [0.3] * 3):
                with {opening} as part:
                    part.define("val/loss", goal="min")
                    part.log({{"val/loss": loss}})
        main()
    """
    overrides = ["-m", "lr=0.1,0.2", "hydra.sweep.dir=out", "telemetry.objective=val/loss"]
    printed = finish(script(program), *overrides).printed
    runs = [run for run in bt.load_sweep("out").runs if run.names]
    assert len({run.name for run in runs}) == 6
    assert [len(jsonl.read(run.dir).points["val/loss"]) for run in runs] == [1] * 6
    assert re.search(r"Winner\W+lr=0\.2", printed), printed
    assert "already holds" not in printed
