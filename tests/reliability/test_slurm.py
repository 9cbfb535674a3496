"""A real Slurm: srun's ranks, the warning signal, requeues, and what scancel leaves."""

import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process.slurm import is_requeued
from burn_telemetry._read.state import find_runs
from tests.probes import wait_for
from tests.readers import jsonl, tensorboard, wandb
from tests.reliability.processes import (
    APP,
    checkpoints,
    curve,
    script,
    start,
    statuses,
    the_run,
    trained,
)
from tests.reliability.slurm import cluster

pytestmark = pytest.mark.slow


def submit(slurm, commands, *options):
    Path("job.sh").write_text(f"#!/bin/sh\n{commands}\n")
    return slurm("sbatch", "--parsable", "--open-mode=append", *options, "job.sh")


def await_checkpoints(count):
    wait_for(lambda: checkpoints() == count, 240)


def test_steps_of_one_allocation_are_runs_of_two_ranks_each(slurm):
    program = script(
        """
        with bt.Run([bt.Jsonl()], dir="run") as run:
            run.log({name: int(os.environ[f"SLURM_{name}"]) for name in ("STEP_ID", "PROCID")})
        """
    )
    step = f"srun --ntasks=2 --exact {sys.executable} {program}"
    submit(slurm, f"{step} &\n{step}\nwait", "--ntasks=4")
    slurm.await_empty_queue()
    found = [[bt.load(folder, rank=r).last for r in (0, 1)] for folder in find_runs(Path("run"))]
    found.sort(key=lambda ranks: ranks[0]["STEP_ID"])
    assert found == [[{"STEP_ID": s, "PROCID": rank} for rank in (0, 1)] for s in (0, 1)]


def test_a_requeued_job_of_two_ranks_goes_on_as_one_run(slurm, monkeypatch):
    """Hydra names a new folder after the clock, for each rank and each start."""
    options = "endings=[wait] logger=jsonl+tensorboard 'hydra.run.dir=outputs/${now:%M%S%f}'"
    job = submit(slurm, f"srun {sys.executable} {APP} {options}", "--ntasks=2", "--requeue")
    await_checkpoints(2)
    first = bt.load(the_run())
    slurm("scontrol", "requeue", job)
    wait_for(lambda: bt.load(the_run()).status != "running")
    assert bt.load(the_run()).status == "preempted"
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    assert is_requeued(first.environment["slurm"]) is True
    slurm.restart_at_once()
    slurm.await_empty_queue()
    assert is_requeued(bt.load(the_run()).environment["slurm"]) is False

    for rank in (0, 1):
        history = bt.load(the_run(), rank=rank)
        assert (history.id, history.name, history.status) == (first.id, first.name, "finished")
        assert curve(history) == trained(range(5))
        assert history.environment["slurm"]["restart_count"] == "1"
    assert tensorboard.read(the_run()).points["loss"] == trained(range(5))
    assert jsonl.read(the_run()).status == "finished"


@pytest.mark.parametrize(
    "options",
    [pytest.param(["--signal=USR1"], marks=pytest.mark.matrix), []],
    ids=["warning", "cancel"],
)
def test_a_signal_from_slurm_preempts_the_run(slurm, options):
    """Slurm signals every process of the job, so W&B's helper processes too."""
    job = submit(slurm, f"srun {sys.executable} {APP} endings=[wait] logger=jsonl+wandb")
    await_checkpoints(1)
    slurm("scancel", *options, job)
    slurm.await_empty_queue()
    history = bt.load(the_run())
    assert (history.status, len(curve(history))) == ("preempted", 8)
    for held in (jsonl.read(the_run()), wandb.read(the_run())):
        assert (held.status, held.points["loss"]) == ("preempted", curve(history))


def test_submitit_requeues_on_the_warning_signal(slurm):
    launcher = ["hydra/launcher=submitit_slurm", "hydra.launcher.max_num_timeout=1"]
    options = ["endings=[wait]", "lr=1,2", "logger=jsonl+tensorboard"]
    with start(APP, "-m", *launcher, *options, env=slurm.env) as sweep:
        await_checkpoints(2)
        ids = [bt.load(f"sweep/{number}").id for number in (0, 1)]
        slurm("scancel", "--signal=USR2", *slurm.jobs())
        wait_for(lambda: len(slurm.jobs("--states=PENDING")) == 2)
        assert statuses() == ["preempted"] * 2
        slurm.restart_at_once()
        assert sweep.wait() == 0
    runs = bt.load_sweep("sweep").runs
    assert [(run.id, run.name) for run in runs] == list(zip(ids, ["lr=1", "lr=2"], strict=True))
    for number, run in enumerate(runs):
        assert run.status == "finished"
        assert curve(run) == tensorboard.read(f"sweep/{number}").points["loss"] == trained(range(5))


@pytest.mark.matrix
def test_scancel_of_a_sweep_kills_the_job_that_runs_and_the_next_never_starts():
    """submitit ignores the SIGTERM."""
    launcher = ["hydra/launcher=submitit_slurm", "hydra.launcher.array_parallelism=1"]
    with (
        cluster(kill_wait=1) as slurm,
        start(APP, "-m", *launcher, "endings=[wait]", "lr=1,2", env=slurm.env) as sweep,
    ):
        sweep.until(checkpoints)
        for state in ("PENDING", "RUNNING"):
            slurm("scancel", *slurm.jobs(f"--states={state}"))
        slurm.await_empty_queue()
    assert statuses() == ["killed", "not_started"]
