"""The ranks of one job: under torchrun, spawned, started by Lightning, and started by hand."""

import contextlib
import signal
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process.ranks import detect
from burn_telemetry._read.state import find_runs, overall
from tests.probes import notices
from tests.readers import jsonl, tensorboard
from tests.reliability.processes import (
    APP,
    closed_as,
    curve,
    finish,
    free_ports,
    script,
    start,
    the_run,
    trained,
)

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}


def torchrun(*options):
    address = ("--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}")
    return ("-m", "torch.distributed.run", "--nproc-per-node=2", *address, *options)


@pytest.mark.slow
def test_torchrun_ranks_share_one_run_and_reduce_their_meters():
    program = """
        import torch.distributed as dist
        rank = int(os.environ["RANK"])
        if rank == 0:
            await_file("rank 1 has started")  # a collective call in Run would hang here
        destinations = [bt.Jsonl(), bt.TensorBoard(ranks="all")]
        with bt.Run(destinations, config={"rank": rank}) as run:
            Path(f"rank {rank} has started").touch()
            dist.init_process_group("gloo")
            run.log({"rank": rank}, step=0)
            run.define("seen", reduce="sum")
            run.update("loss", 1.0 + rank, n=1 + 2 * rank)
            run.update("seen", 10)
            if rank:
                run.update("rare", 7.0)
            run.report(step=1, across_ranks=True)
            run.update("loss", 4.0 * rank, n=2)
            run.end_epoch(across_ranks=True)
            dist.barrier()
        dist.destroy_process_group()
    """
    finish(*torchrun(), script(program), env=LOOPBACK)
    folder = the_run()
    for rank in (0, 1):
        history = bt.load(folder, rank=rank)
        assert history.status == "finished"
        assert history.last == {
            "rank": rank,
            "loss": 1.75,
            "seen": 20,
            "rare": 7.0,
            "loss_epoch": 15 / 8,
            "seen_epoch": 20,
            "rare_epoch": 7.0,
        }
        assert tensorboard.read(folder, rank).points["rank"] == [(0, rank)]
    assert jsonl.read(folder).points["rank"] == [(0, 0)]
    assert closed_as(folder, "jsonl", rank=1) is None


@pytest.mark.parametrize(
    ("culprit", "crash", "error"),
    [
        pytest.param(0, "raise OSError('no data')", "OSError: no data", marks=pytest.mark.matrix),
        (1, "raise OSError('no data')", "rank 1: Traceback"),
        (1, "signal.raise_signal(SIGKILL)", "rank 1 died"),
    ],
)
@pytest.mark.slow
def test_a_crash_on_any_rank_fails_the_run(culprit, crash, error):
    program = f"""
        with bt.Run([bt.Jsonl()], dir="run", close_timeout=60) as run:
            train(run, range(3))
            Path(os.environ["RANK"]).touch()
            await_file("0"), await_file("1")
            if os.environ["RANK"] == "{culprit}":
                {crash}
            time.sleep(1000)  # until torchrun sends SIGTERM
    """
    finish(*torchrun(), script(program), env=LOOPBACK, code=1)
    history, held = bt.load(the_run()), jsonl.read("run")
    assert history.status == held.status == "failed"
    assert error in history.error
    assert held.points["loss"] == trained(range(3))


@pytest.mark.slow
def test_the_restarts_of_torchrun_continue_the_run():
    program = """
        restarts, rank = (int(os.environ[n]) for n in ("TORCHELASTIC_RESTART_COUNT", "RANK"))
        with bt.Run(config={"rank": rank}) as run:
            train(run, range(3, 6) if restarts else range(5))
            Path(str(rank)).touch()
            await_file("0"), await_file("1")
            if not restarts:
                sys.exit(1) if rank else time.sleep(1000)
    """
    finish(*torchrun("--max-restarts=1"), script(program), env=LOOPBACK)
    for rank in (0, 1):
        history = bt.load(the_run(), rank=rank)
        assert (history.status, curve(history)) == ("finished", trained(range(6)))


@pytest.mark.slow
def test_ranks_agree_on_each_job_of_a_hydra_sweep():
    clocked = "hydra.sweep.dir=sweep/${now:%f}"
    finish(*torchrun(), APP, "-m", "lr=1,2", clocked, env=LOOPBACK)
    folders = sorted(find_runs(Path("sweep")), key=lambda folder: folder.name)
    for rank in (0, 1):
        runs = [bt.load(folder, rank=rank) for folder in folders]
        assert [(run.name, run.status) for run in runs] == [(f"lr={n}", "finished") for n in (1, 2)]
    assert [run.status for run in bt.load_sweep("sweep").runs] == ["finished"] * 2
    assert len({folder.parent for folder in folders}) == 1


@pytest.mark.slow
def test_spawned_ranks_are_known_by_their_process_group():
    program = """
        import torch, torch.distributed as dist
        def main(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            with bt.Run(config={"rank": rank}) as run:
                run.log({"rank": rank})
                dist.barrier()
            dist.destroy_process_group()
        if __name__ == "__main__":
            torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """
    finish(script(program), env=LOOPBACK)
    assert [bt.load(the_run(), rank=rank).last["rank"] for rank in (0, 1)] == [0, 1]


@pytest.mark.matrix
def test_the_ranks_that_lightning_starts_join_each_run_of_their_parent():
    program = """
        import hydra, lightning, torch
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(1, 1)
            def training_step(self, batch):
                bt.current().log({"rank": self.global_rank})
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        @hydra.main(version_base=None)
        def main(cfg):
            with bt.start(cfg):
                trainer = lightning.Trainer(
                    accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True
                )
                trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(6, 1)))
            trainer.strategy.barrier()
        main()
    """
    finish(script(program), "-m", "+logger=jsonl", "+lr=1,2", env=LOOPBACK)
    folders = list(find_runs(Path()))
    assert sorted(bt.load(folder).name for folder in folders) == ["lr=1", "lr=2"]
    for folder in folders:
        assert bt.load(folder).status == jsonl.read(folder).status == "finished"
        for rank in (0, 1):
            assert bt.load(folder, rank=rank).series("rank").value.tolist() == [rank] * 3


def by_hand(rank, port=1):
    return {
        "RANK": str(rank),
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
    }


@pytest.mark.slow
def test_a_late_rank_joins_and_says_how_to_correct_the_status():
    program = script("with bt.Run([bt.Jsonl()]): sys.exit(int(os.environ['RANK']))")
    finish(program, env=by_hand(0))
    assert "burn-telemetry sync" in finish(program, env=by_hand(1), code=1).printed
    assert (bt.load(the_run()).status, jsonl.read(the_run()).status) == ("failed", "finished")
    finish("-m", "burn_telemetry", "sync", the_run())
    assert jsonl.read(the_run()).status == "failed"


def test_launches_in_one_folder_stay_apart(monkeypatch):
    def rank_of(rank, port):
        for name, value in by_hand(rank, port).items():
            monkeypatch.setenv(name, value)
        with bt.Run(dir="run") as run:
            return run.id

    ids = [rank_of(*place) for place in [(0, 1), (1, 2), (1, 1), (0, 2), (1, 1), (0, 1)]]
    assert [ids.index(found) for found in ids] == [0, 1, 0, 1, 4, 4]


def test_a_rank_that_stays_alone_says_so(monkeypatch, caplog):
    for name, value in by_hand(1).items():
        monkeypatch.setenv(name, value)
    bt.Run([bt.Jsonl()], dir="run").close()
    (notice,) = notices(caplog)
    assert "RANK=0 WORLD_SIZE=1" in notice
    bt.load("run")
    assert "try rank=1" in notices(caplog)[-1]


@pytest.mark.slow
def test_a_rank_that_is_killed_after_the_warning_has_not_crashed():
    program = script(
        """
        if os.environ["RANK"] == "1":
            signal.signal(SIGTERM, lambda *_: print("ignored"))
        with bt.Run(dir="run"):
            print("ready")
            time.sleep(1000)
        """
    )
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(start(program, env=by_hand(rank))) for rank in (0, 1)]
        for rank in ranks:
            rank.until_printed("ready")
        for rank in ranks:
            rank.send(signal.SIGTERM)
        ranks[0].wait()
        ranks[1].until_printed("ignored")
    assert bt.load("run").status == "preempted"


@pytest.mark.parametrize(
    ("statuses", "status"),
    [
        ("finished running", "running"),
        ("running failed", "failed"),
        ("finished killed", "failed"),
        ("killed killed", "killed"),
        ("interrupted killed", "interrupted"),
        ("finished preempted", "preempted"),
    ],
)
def test_the_status_of_a_run_from_those_of_its_ranks(statuses, status):
    assert overall({r: {"status": s} for r, s in enumerate(statuses.split())})[0] == status


STEP = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3"


@pytest.mark.parametrize(
    ("variables", "rank", "world_size"),
    [
        ("", 0, 1),
        ("RANK=first WORLD_SIZE=-2", 0, 1),
        ("RANK=3", 0, 1),
        ("SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0", 0, 1),
        (STEP, 3, 4),
        (f"{STEP} WORLD_SIZE=4", 3, 4),
        (f"{STEP} RANK=13 WORLD_SIZE=16 LOCAL_RANK=1", 13, 16),
        (f"{STEP} RANK=0 WORLD_SIZE=1", 0, 1),
        (f"{STEP} OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=8", 6, 8),
        ("SUBMITIT_LOCAL_JOB_ID=9 SUBMITIT_LOCAL_NTASKS=2 SUBMITIT_LOCAL_GLOBALID=1", 1, 2),
        ("WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=1", 1, 2),
        ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1", 5, 8),
        (f"{STEP} PMI_RANK=5 PMI_SIZE=8", 5, 8),
        ("MV2_COMM_WORLD_RANK=5 MV2_COMM_WORLD_SIZE=8 MV2_COMM_WORLD_LOCAL_RANK=1", 5, 8),
        ("JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=8 JSM_NAMESPACE_LOCAL_RANK=1", 5, 8),
        ("PMI_RANK=0 PMI_SIZE=1", 0, 1),
        (f"{STEP} RAY_RAYLET_PID=9", 0, 1),
        ("PMI_RANK=5 PMI_SIZE=8 RAY_RAYLET_PID=9", 0, 1),
        (f"{STEP} RAY_RAYLET_PID=9 RANK=1 WORLD_SIZE=2", 1, 2),
        (f"{STEP} SUBMITIT_LOCAL_JOB_ID=9 SUBMITIT_LOCAL_NTASKS=1 SUBMITIT_LOCAL_GLOBALID=0", 0, 1),
        ("RANK=0 WORLD_SIZE=2 NODE_RANK=0 LOCAL_RANK=1", 1, 2),
    ],
)
def test_the_innermost_launcher_says_which_rank_this_is(variables, rank, world_size):
    launch = detect(dict(pair.split("=") for pair in variables.split()))
    assert (launch.rank, launch.world_size) == (rank, world_size)


@pytest.mark.parametrize(("terminal", "world_size"), [(True, 1), (False, 4)])
def test_the_shell_of_srun_pty_is_no_rank_but_its_steps_are(monkeypatch, terminal, world_size):
    monkeypatch.setattr("os.isatty", lambda _: terminal)
    variables = f"{STEP} SLURM_PROCID=0 SLURM_PTY_PORT=9".split()
    assert detect(dict(pair.split("=") for pair in variables)).world_size == world_size


@pytest.mark.parametrize("prefix", ["PMI", "MV2_COMM_WORLD", "JSM_NAMESPACE"])
def test_the_ranks_of_mpi_and_lsf_share_a_run_and_their_jobs_do_not(monkeypatch, prefix):
    def opened(job, rank):
        for name, value in {f"{prefix}_RANK": rank, f"{prefix}_SIZE": 2, "LSB_JOBID": job}.items():
            monkeypatch.setenv(name, str(value))
        with bt.Run(dir="run") as run:
            return run.id

    ids = [opened(*process) for process in [(7, 1), (8, 0), (7, 0), (8, 1)]]
    assert [ids.index(found) for found in ids] == [0, 1, 0, 1]
