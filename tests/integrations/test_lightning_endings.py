"""Lightning in real processes: signals, Slurm's requeue and several ranks."""

import os
import socket
from pathlib import Path

import pytest

import burn_telemetry as bt
from tests.programs import python

pytestmark = pytest.mark.slow

APP = Path(__file__).with_name("lightning_app.py")


def test_sigterm_in_a_sweep_is_preempted_although_lightning_exits_with_zero():
    python(APP, "-m", "signal=null,SIGTERM,''", "hydra.sweep.dir=sweep")
    runs = bt.load_sweep("sweep").runs
    assert [run.status for run in runs] == ["finished", "preempted", "not_started"]
    assert bt.load("sweep/1").series("train/loss_step").step.tolist() == list(range(6))


@pytest.mark.matrix
def test_sigterm_is_preempted_although_more_steps_are_logged_after_it():
    python(APP, "signal=SIGTERM", "at=validation", "hydra.run.dir=run")
    history = bt.load("run")
    assert history.status == "preempted"
    assert history.series("val/loss").epoch.tolist() == [0, 1]
    assert not Path("reached-the-end").exists()


def test_ctrl_c_is_interrupted_although_lightning_exits_with_one():
    python(APP, "signal=SIGINT", "hydra.run.dir=run", code=1)
    history = bt.load("run")
    assert history.status == "interrupted"
    assert history.series("train/loss_step").step.tolist() == list(range(5))


@pytest.mark.matrix
def test_slurm_auto_requeue_still_works():
    scontrol = Path("bin/scontrol")
    scontrol.parent.mkdir()
    scontrol.write_text('#!/bin/sh\necho "$@" > requeued\nkill -TERM $PPID\n')
    scontrol.chmod(0o755)
    slurm = {
        "PATH": f"{scontrol.parent.absolute()}{os.pathsep}{os.environ['PATH']}",
        "SLURM_JOB_ID": "77",
        "SLURM_JOB_NAME": "train",
        "SLURM_NTASKS": "1",
        "SLURM_PROCID": "0",
        "SLURM_LOCALID": "0",
        "SLURM_NODEID": "0",
    }
    python(APP, "signal=SIGUSR1", "hydra.run.dir=run", env=slurm)
    assert Path("requeued").read_text() == "requeue 77\n"
    first = bt.load("run")
    assert first.status == "preempted"

    python(APP, "signal=SIGUSR1", "hydra.run.dir=run", env=slurm | {"SLURM_RESTART_COUNT": "1"})
    second = bt.load("run")
    assert (second.id, second.status) == (first.id, "finished")
    steps = second.series("train/loss_step").step.tolist()
    assert steps == list(range(len(steps)))
    assert len(steps) > len(first.series("train/loss_step"))


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("ddp_spawn", marks=pytest.mark.matrix)])
def test_two_ranks_make_one_run_with_each_point_once(strategy):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    options = (f"+trainer.strategy={strategy}", "+trainer.devices=2")
    python(APP, *options, "hydra.run.dir=run", env=address)
    (history,) = bt.load_sweep(".").runs
    assert history.status == "finished"
    assert history.series("train/loss_step").step.tolist() == list(range(6))
    assert history.series("test/score").value.tolist() == [0.5]
    assert history.spans()["step"].count == 6
    assert history.artifacts["best"].name == "epoch=1-step=4.ckpt"
