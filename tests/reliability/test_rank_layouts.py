"""Layouts whose variables mislead: independent tasks of srun, and pods that start more ranks."""

import contextlib
import json
import os
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process import ranks
from burn_telemetry._read.state import find_runs, read_state
from burn_telemetry._run import srun_tasks
from tests.readers import jsonl
from tests.reliability.processes import finish, free_ports, script, start, the_run


def task(number, of):
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": str(of)}
    return step | {"SLURM_PROCID": str(number), "SLURM_SUBMIT_DIR": os.getcwd()}


def together(*commands):
    """Each is the arguments and the options of one process."""
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(start(*words, **options)) for words, options in commands]
        assert [process.wait() for process in started] == [0] * len(started)


def journals(folder):
    return sorted((segment.rank, segment.attempt) for segment in read_state(folder).segments)


@pytest.fixture
def as_task(monkeypatch):
    """Opens and closes a run as one task of srun, after those before it."""
    monkeypatch.setattr(ranks, "_settled", {})
    monkeypatch.setattr(srun_tasks, "_WAIT_FOR_TASK_ZERO", 0.0)
    monkeypatch.setattr(srun_tasks, "_WAIT_FOR_OTHERS", 0.0)

    def run_as(number, of, env=(), **options):
        for name, value in (task(number, of) | dict(env)).items():
            monkeypatch.setenv(name, value)
        with bt.Run([bt.Jsonl()], **options) as run:
            run.log({"task": number})
        return run

    return run_as


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
@pytest.mark.parametrize("differing", ["config", "dir", "name"])
def test_tasks_that_open_different_runs_are_each_delivered(as_task, order, differing):
    for number in order:
        own = {"config": {"lr": number}, "dir": f"runs/{number}", "name": f"job {number}"}
        run = as_task(number, 3, **{differing: own[differing]})
        assert journals(run.dir) == [(0, 0)]
        assert jsonl.read(run.dir).points["task"] == [(0, number)]


@pytest.mark.parametrize(("order", "tasks"), [((0, 1, 2), [0, 1, 2]), ((2, 0, 1), [2, 1, 0])])
def test_tasks_that_open_the_same_run_are_its_ranks_however_late_task_zero_is(
    as_task, order, tasks
):
    for number in order:
        as_task(number, 3, config={"lr": 1})
    assert [bt.load(the_run(), rank=rank).last["task"] for rank in range(3)] == tasks


def test_two_pairs_of_tasks_are_two_runs(as_task):
    ids = [as_task(number, 4, config={"lr": number // 2}).id for number in (0, 2, 3, 1)]
    assert [ids.index(found) for found in ids] == [0, 1, 1, 0]


def test_tasks_with_an_address_to_meet_at_are_ranks_whatever_their_configs(as_task):
    for number in (1, 0):
        as_task(number, 2, {"MASTER_ADDR": "127.0.0.1"}, config={"rank": number})
    assert journals(the_run()) == [(0, 0), (1, 0)]


def test_each_independent_task_continues_its_own_run_after_a_requeue(as_task):
    first = [as_task(number, 2, config={"lr": number}).id for number in (0, 1)]
    again = {"SLURM_RESTART_COUNT": "1"}
    assert [as_task(number, 2, again, config={"lr": number}).id for number in (1, 0)] == first[::-1]


@pytest.mark.slow
def test_hydra_jobs_in_folders_of_their_own_are_all_ranked():
    program = script(
        """
        import hydra
        @hydra.main(version_base=None)
        def main(cfg):
            with bt.start(cfg) as run:
                run.log({"acc": cfg.lr})
        main()
        """
    )
    for name in "01":
        Path(name).mkdir()
    together(
        *(
            ([program, "+logger=jsonl", f"+lr={n}"], {"env": task(n, 2), "cwd": str(n)})
            for n in (0, 1)
        )
    )
    held = [jsonl.read(folder).points["acc"] for folder in find_runs(Path())]
    assert held == [[(0, 0)], [(0, 1)]]
    ranking = finish("-m", "burn_telemetry", "compare", ".", "--metric=acc", "--goal=max", "--json")
    assert [line["value"] for line in json.loads(ranking.printed)] == [1, 0]


def pod(node, world_size, port, names):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
    return meeting | {"WORLD_SIZE": str(world_size)} | dict.fromkeys(names, str(node))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world_size", "names"), [(2, ["RANK", "NODE_RANK"]), (4, ["NODE_RANK"])], ids=["pods", "nodes"]
)
def test_the_processes_that_each_node_starts_join_one_run(world_size, names):
    program = script(
        """
        import subprocess
        with bt.Run(dir="run") as run:
            if "LOCAL_RANK" not in os.environ:
                os.environ.update(LOCAL_RANK="0", WORLD_SIZE="4")
                second = os.environ | {"LOCAL_RANK": "1"}
                subprocess.run([sys.executable, *sys.argv], env=second, check=True)
            with run.child(fold=0):
                pass
        """
    )
    together(*(([program], {"env": pod(node, world_size, 1, names)}) for node in (0, 1)))
    folders = list(find_runs(Path()))
    assert [journals(folder) for folder in folders] == [[(rank, 0) for rank in range(4)]] * 2


@pytest.mark.matrix
@pytest.mark.parametrize("opening", ["before", "after"])
def test_two_pods_under_real_lightning_are_one_run(opening):
    program = script(
        f"""
        import lightning
        fabric = lightning.Fabric(accelerator="cpu", devices=2, num_nodes=2, strategy="ddp")
        run = bt.Run(dir="run") if "{opening}" == "before" else None
        fabric.launch()
        with run or bt.Run(dir="run") as run:
            run.log({{"global": fabric.global_rank}})
        fabric.barrier()
        """
    )
    port, names = free_ports(1)[0], ["RANK", "NODE_RANK"]
    together(*(([program], {"env": pod(node, 2, port, names)}) for node in (0, 1)))
    assert journals(the_run()) == [(rank, 0) for rank in range(4)]
    found = [bt.load("run", rank=rank).last["global"] for rank in range(4)]
    assert found == ([0, 2, 1, 3] if opening == "before" else [0, 1, 2, 3])
