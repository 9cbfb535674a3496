"""Which starts are one run: by hand, as a requeue, by an id, with other parameters or code."""

import os
import platform
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burn_telemetry as bt
from burn_telemetry._run.differences import differences
from burn_telemetry._run.setups import Setup, settings_in
from tests.programs import python
from tests.readers import tensorboard


def start(config=None, status="preempted", params=None, loss=1.0, dir="out", **options):
    run = bt.Run(dir=dir, config=config, **options)
    run.log_params(params or {})
    for _ in range(3):
        run.log({"loss": loss})
    run.close(status)
    return run


def losses(run):
    return bt.load(run.dir).series("loss").value.tolist()


@pytest.fixture
def slurm(monkeypatch):
    def restart(count, **variables):
        for name, value in {"SLURM_JOB_ID": 7, "SLURM_RESTART_COUNT": count, **variables}.items():
            monkeypatch.setenv(name, str(value))

    return restart


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"ckpt_path": None}, {"ckpt_path": "last.ckpt"}),
        ({}, {"checkpoint": {"path": "/elsewhere/step-5"}}),
        ({"weights": "base.pt"}, {"weights": "out/last.pt"}),
        ({"resume": False, "start_epoch": 0}, {"resume": True, "start_epoch": 3}),
        ({"trainer": {"start_step": 0}}, {"trainer": {"start_step": 500}}),
        ({"autoResume": False, "restore_step": 0}, {"autoResume": True, "restore_step": 9}),
        ({"device": "cuda:0", "gpu": 0}, {"device": "cuda:3", "gpu": 3}),
        ({"devices": [0, 1], "master_port": 29500}, {"devices": [2, 3], "master_port": 29511}),
        ({"api_key": "a1b2c3d4e5f6"}, {"api_key": "f6e5d4c3b2a1"}),
        ({"db": "pg://u:first-secret@h/d"}, {"db": "pg://u:other-secret@h/d"}),
        ({"tag": str(uuid.UUID(int=1, version=4))}, {"tag": str(uuid.UUID(int=2, version=4))}),
        ({"logger": {"level": 1}, "lr": 1}, {"logger": {"level": 2}, "lr": 1.0}),
    ],
)
def test_what_is_no_setting_splits_nothing(first, second):
    assert start(first).id == start(second).id


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("lr", 0.1, 0.2),
        ("rank", 8, 16),
        ("pretrained_ckpt", None, "bert.pt"),
        ("checkpoint", "a.pt", "b.pt"),
        ("checkpoint_every", None, 100),
        ("gradient_checkpointing", False, True),
        ("restore_best_weights", False, True),
        ("ema_start_step", 0, 500),
        ("prune.start_epoch", 1, 5),
        ("resume_lr", 0.1, 0.5),
        ("restormer.width", 32, 48),
        ("restoration_loss", "l1", "l2"),
        ("continue_head.act", "relu", "silu"),
        ("devices", 2, 8),
        ("devices", [0], [0, 1]),
        ("device", "cpu", "cuda:0"),
        ("batch_per_gpu", 8, 16),
        ("loss.secret", 0.75, 1.5),
        ("data", "/data/2020-01-01", "/data/2020-01-02"),
    ],
)
def test_another_setting_is_another_run_and_is_named(key, first, second, caplog):
    assert start({key: first}).id != start({key: second}).id
    assert f"its config differs in {key}." in caplog.text


def test_another_device_among_the_parameters_is_the_same_run():
    assert start(params={"gpu": 0}).id == start(params={"gpu": 1}).id


def test_a_set_is_the_same_setting_in_any_order():
    first, second = {0, 8}, {8, 0}
    assert list(first) != list(second)
    assert start({"layers": first}).id == start({"layers": second}).id


def test_each_restart_may_name_a_later_checkpoint_or_none():
    names = [None, "a/5.pt", "a/10.pt", None]
    assert len({start({"ckpt": name}).id for name in names}) == 1


CLOCKS = ["%Y-%m-%d/%H-%M-%S", "run_%Y%m%d_%H%M%S", "%Y%m%d%H%M%S", "runs/%b%d_%H-%M-%S_host"]
CLOCKS += ["%Y-%m-%dT%H:%M:%S.123456", "%H:%M", "%Y.%m.%d/%H.%M.%S_a"]
MOMENTS = st.integers(1_700_000_000, 1_900_000_000)


@given(MOMENTS, MOMENTS, st.sampled_from(CLOCKS), st.integers(0, 120), st.integers(0, 10**6))
def test_the_clock_is_no_setting_but_the_number_beside_it_is(first, second, form, delay, steps):
    def setup(moment, steps):
        config = {"out": time.strftime(form, time.localtime(moment)), "at": moment + 0.5}
        return Setup(config=config | {"name": f"ckpt_{steps}"}, time=float(moment + delay))

    assert differences(setup(first, steps), setup(second, steps)) == {}
    assert list(differences(setup(first, steps), setup(second, steps + 100))) == ["name"]


LEAVES = st.none() | st.booleans() | st.integers(2, 9) | st.sampled_from(["a", "b", [1], [1, 2]])
CONFIGS = st.dictionaries(
    st.sampled_from("abc"), LEAVES | st.dictionaries(st.sampled_from("xy"), LEAVES, min_size=1)
)


@given(CONFIGS, CONFIGS)
def test_the_keys_named_are_exactly_those_that_differ(first, second):
    old, new = settings_in(first), settings_in(second)
    expected = {key for key in old | new if repr(old.get(key)) != repr(new.get(key))}
    assert set(differences(Setup(config=old), Setup(config=new))) == expected


def test_a_requeue_on_another_host_with_another_scratch_folder(slurm, monkeypatch):
    def on(host, restart, scratch):
        slurm(restart)
        monkeypatch.setattr(platform, "node", lambda: host)
        config = {
            "data": f"{scratch}/imagenet",
            "tag": f"on-{host}",
            "master_port": 29500 + restart,
        }
        return start(config, dir=None)

    assert on("gpu1", 0, "/scratch/a81").id == on("gpu2", 1, "/nvme/c07").id


@pytest.mark.parametrize("resume", ["auto", "always"])
def test_a_requeue_with_another_setting(slurm, caplog, resume):
    slurm(0)
    first = start({"lr": 1}, dir=None, resume=resume)
    slurm(1)
    assert (start({"lr": 2}, dir=None, resume=resume).id == first.id) == (resume == "always")
    assert ("requeued, but its config now differs in lr" in caplog.text) == (resume == "auto")


def test_a_requeued_script_that_skips_its_finished_training(slurm, caplog):
    slurm(0)
    done, stopped = start({"lr": 1}, "finished", dir=None), start({"lr": 2}, dir=None)
    slurm(1)
    assert start({"lr": 2, "ckpt": "2.pt"}, dir=None).id == stopped.id
    assert start({"lr": 3}, dir=None).id not in (done.id, stopped.id)
    assert not caplog.text


def test_a_requeue_in_another_working_folder_finds_its_run(slurm, monkeypatch):
    submitted, runs = Path.cwd(), []
    for restart in range(2):
        slurm(restart, SLURM_SUBMIT_DIR=submitted)
        (scratch := submitted / f"scratch{restart}").mkdir()
        monkeypatch.chdir(scratch)
        runs.append(start({"lr": 1}, dir=None))
    assert runs[0].id == runs[1].id


def test_a_requeue_keeps_apart_trainings_that_differ_only_in_their_folder(slurm):
    slurm(0, SLURM_SUBMIT_DIR=Path.cwd())
    done = start(status="finished", dir="runs/a")
    slurm(1)
    assert start(dir="runs/b").id != done.id


def test_other_parameters_move_a_start_to_a_run_of_its_own(caplog):
    first = start(params={"lr": 0.1}, status="failed", destinations=[bt.TensorBoard()])
    with bt.Run([bt.TensorBoard()], dir="out") as run:
        run.define("loss", reduce="max", warmup=1)
        run.expect(steps=1)
        work = run.span("work")(lambda: None)
        run.log_params({"width": 3})
        run.log_params({"lr": 0.9})
        work()
        for value in (7.0, 3.0, 2.0):
            run.update("loss", value)
        run.report()
    old, new = bt.load("out"), bt.load(run.dir)
    assert (old.id, old.status, old.params) == (first.id, "failed", {"lr": 0.1, "width": None})
    assert (new.status, new.params) == ("finished", {"width": 3, "lr": 0.9})
    assert new.name != old.name
    assert "work" in new.spans()
    assert tensorboard.read(run.dir).points["loss"] == [(0, 3.0)]
    assert losses(first) == [1.0] * 3
    assert "its parameters differ in lr." in caplog.text


def test_a_start_finds_its_own_run_by_its_parameters():
    first, second = start(params={"lr": 1}), start(params={"lr": 2})
    assert start(params={"lr": 1}).id == first.id != second.id
    assert start(params={"lr": 2}).id == second.id


def test_parameters_that_come_after_a_point_take_the_old_points_off_the_curves(caplog):
    start(params={"lr": 0.1})
    with bt.Run(dir="out") as run:
        run.log({"loss": 2.0})
        run.log_params({"lr": 0.9})
    assert losses(run) == [2.0]
    assert "its parameters differ in lr" in caplog.text


def test_results_and_retuned_values_among_the_parameters_split_nothing():
    def train(best):
        run = bt.Run(dir="out")
        run.log_params({"lr": 0.1, "started": time.time(), "resumed_from": best})
        run.log_params({"lr": 0.03 * best})
        for _ in range(3):
            run.log({"loss": 1.0})
        run.log_params({"best": best})
        run.close("preempted")
        return run

    train(1)
    assert len(losses(train(2))) == 6


def test_starts_with_one_id_are_one_run_in_any_folder():
    first = start({"lr": 1}, "finished", id="base", dir="a/1")
    second = start({"lr": 1, "ckpt": "x.pt"}, id="base", dir="b/2")
    assert (second.id, second.dir, len(losses(first))) == ("base", first.dir, 6)
    assert start({"lr": 1}, id="other", dir="a/1").id == "other"


def test_an_id_is_found_from_another_working_folder(monkeypatch):
    runs = Path("runs").absolute()
    first = start(id="a b/c:d", dir=runs / "1")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert start(id="a b/c:d", dir=runs / "2").dir == first.dir
    assert start(id="a b/c;d", dir=runs / "3").id != first.id


def test_an_id_with_another_config_is_refused_unless_it_is_insisted_on():
    first = start({"lr": 1, "model": {"depth": 2}}, id="base")
    with pytest.raises(bt.ConfigError, match=r"differs in lr, model\.depth\."):
        start({"lr": 2, "model": {"depth": 3}}, id="base")
    with pytest.raises(bt.ConfigError, match="resume is never"):
        start({"lr": 1, "model": {"depth": 2}}, id="base", resume="never")
    assert start({"lr": 2}, id="base", resume="always").dir == first.dir
    assert len(bt.load(first.dir).attempts) == 2


def test_an_id_that_is_still_being_written_is_refused():
    with bt.Run(id="base", dir="a"), pytest.raises(bt.ConfigError, match="still being written"):
        bt.Run(id="base", dir="b")
    assert not os.path.exists("b")


TRAIN = """
import burn_telemetry as bt
run = bt.Run(dir="out")
import model
for _ in range(3):
    run.log({"acc": model.SCORE})
run.close("interrupted")
"""


def git(*words):
    subprocess.run(
        ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *words], check=True
    )


def train(script, model):
    Path("train.py").write_text(script)
    Path("model.py").write_text(model)
    python("-B", "train.py")
    return bt.load("out").series("acc").value.tolist()


def test_a_fix_outside_a_repository_starts_from_0_even_after_a_slip():
    train(TRAIN, "SCORE = 1.0")
    fixed = TRAIN.replace("    run.log", "    model.SCORE and run.log")
    assert train(fixed, "SCORE = 0") == [1.0] * 3
    assert train(fixed, "SCORE = 0.5") == [0.5] * 3


def test_in_a_repository_only_changed_sources_are_changed_code():
    git("init", "-q")
    Path("model.py").write_text("SCORE = 0")
    git("add", "model.py")
    git("commit", "-qm", "first")
    train(TRAIN, "SCORE = 0.99")
    Path("README.md").write_text("words")
    git("add", "README.md", "model.py")
    git("commit", "-qm", "second")
    assert train(TRAIN, "SCORE = 0.99") == [0.99] * 6
    assert train(TRAIN, "SCORE = 0.5") == [0.5] * 3


def test_a_requeue_goes_on_whatever_has_become_of_the_code(slurm):
    slurm(0)
    train(TRAIN, "SCORE = 1.0")
    slurm(1)
    assert train(TRAIN + "# changed", "SCORE = 2.0") == [1.0] * 3 + [2.0] * 3


def test_a_fixed_function_in_a_notebook_is_changed_code():
    pytest.importorskip("IPython")
    cell = TRAIN.replace("import model", "").replace("model.SCORE", "score()")
    cells = ["def score(): return 0.99", cell, cell, "def score(): return 0.5", cell]
    python(
        "-c",
        "from IPython import InteractiveShell\nimport burn_telemetry as bt\n"
        f"for number, cell in enumerate({cells!r}):\n"
        "    InteractiveShell.instance().run_cell(cell).raise_error()\n"
        "    assert number != 2 or len(bt.load('out').series('acc').value) == 6",
    )
    assert bt.load("out").series("acc").value.tolist() == [0.5] * 3
