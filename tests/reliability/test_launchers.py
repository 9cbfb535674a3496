"""Sweeps whose jobs run in other processes, stopped or restarted from outside."""

import os
import signal

import pytest

import burn_telemetry as bt
from tests.probes import wait_for
from tests.readers import jsonl, tensorboard
from tests.reliability.launchers import sweep
from tests.reliability.processes import checkpoints, curve, statuses, trained

pytestmark = pytest.mark.slow

WAITING = ("endings=[wait]", "logger=jsonl+tensorboard")


def assert_one_curve(first):
    run = bt.load(first.dir)
    assert (run.id, run.name, run.status) == (first.id, first.name, "finished")
    assert curve(run) == tensorboard.read(run.dir).points["loss"] == trained(range(5))


@pytest.mark.parametrize(
    ("number", "possible"),
    [
        (signal.SIGTERM, {"preempted"}),
        # On Ctrl-C joblib kills its workers, which may come before they have stored a status.
        (signal.SIGINT, {"interrupted", "killed"}),
    ],
)
def test_a_signal_to_all_of_a_joblib_sweep(number, possible):
    with sweep("joblib", 3, *WAITING) as process:
        process.until(lambda: checkpoints() == 2)
        os.killpg(process.pid, number)
        assert process.wait() == -number
        wait_for(lambda: "running" not in statuses())
    *started, last = statuses()
    assert (set(started) - possible, last) == (set(), "not_started")


def test_rays_tasks_are_jobs_even_under_srun_and_a_retry_continues_the_run():
    retry = "++hydra.launcher.ray.remote.max_retries=1"
    # Ray's workers inherit these when srun starts its nodes. Their jobs are no ranks.
    srun = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1"}
    with sweep("ray", 3, *WAITING, retry, env=srun) as process:
        process.until(lambda: checkpoints() == 2)
        assert statuses().count("running") == 2
        firsts = {}
        for count in (2, 3):
            process.until(lambda count=count: checkpoints() == count)
            for run in bt.load_sweep("sweep").runs:
                if run.name not in firsts and os.path.exists(f"checkpoint-{run.name}-1"):
                    firsts[run.name] = run
                    os.kill(run.params["pid"], signal.SIGKILL)
        assert process.wait() == 0
    assert sorted(firsts) == ["lr=0", "lr=1", "lr=2"]
    for first in firsts.values():
        assert_one_curve(first)


@pytest.mark.parametrize("name", ["USR2", "HUP"])
def test_submitit_requeues_a_local_job_on_its_warning_signal(name):
    env = {"SUBMITIT_PREEMPT_SIGNAL": name} if name == "HUP" else {}
    with sweep("submitit_local", 1, *WAITING, env=env) as process:
        process.until(checkpoints)
        first = bt.load("sweep/0")
        os.kill(first.params["pid"], getattr(signal, f"SIG{name}"))
        assert process.wait() == 0
    assert [attempt.status for attempt in bt.load(first.dir).attempts] == ["preempted", "finished"]
    assert_one_curve(first)


def test_the_tasks_of_a_submitit_job_are_its_ranks():
    with sweep("submitit_local", 2, "hydra.launcher.tasks_per_node=2") as process:
        process.wait()  # Hydra cannot take the results of two tasks, and does not wait for all
        wait_for(lambda: statuses() == ["finished"] * 2)
    for number in (0, 1):
        ranks = [bt.load(f"sweep/{number}", rank=rank) for rank in (0, 1)]
        assert len({run.params["pid"] for run in ranks}) == 2
        assert jsonl.read(f"sweep/{number}").points["loss"] == trained(range(5))
