"""Ranks and sweeps on machines that share nothing but the store."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._cli.main import main
from burn_telemetry._remote.store import Store
from tests.remote.mirrored import as_rank, fetched, output_of, runs_in, said, start
from tests.remote.s3 import free_ports

pytestmark = pytest.mark.slow

RANKS = """
    import os, sys
    import numpy as np
    import burn_telemetry as bt

    rank, step = int(os.environ["RANK"]), int(sys.argv[2])
    with bt.Run(dir="run", remote=sys.argv[1], id=os.environ.get("ID"), close_timeout=200) as run:
        if step:
            found = bt.load(run.dir).artifacts
            assert [found[f"shard{r}"].read_text() for r in (0, 1)] == ["0 at 0", "1 at 0"]
            assert bt.load(run.dir, rank=rank).artifacts["random"].read_text() == f"{rank} at 0"
        print("open", flush=True)
        sys.stdin.readline()
        noise = np.random.default_rng(rank).integers(0, 255, (64, 64, 3), np.uint8)
        run.log({f"loss{rank}": 1.0, "picture": bt.Image(noise)}, step)
        open(f"new{rank}", "w").write(f"{rank} at {step}")
        run.log_artifact(f"new{rank}", f"shard{rank}", overwrite=True)
        run.log_artifact(f"new{rank}", "random", overwrite=True)
"""


def check_both_ranks(url, steps):
    (key,) = runs_in(url)
    history = bt.load(folder := fetched(url, key))
    assert (history.status, history.problems) == ("finished", [])
    for rank in (0, 1):
        assert history.series(f"loss{rank}").step.tolist() == steps
        assert history.artifacts[f"shard{rank}"].read_text() == f"{rank} at {steps[-1]}"
        own = bt.load(folder, rank=rank).artifacts["random"]
        assert own.read_text() == f"{rank} at {steps[-1]}"
    assert main(["verify", str(folder)]) == 0


@pytest.mark.parametrize("machines", [("a", "b"), ("a", "a")], ids=["apart", "together"])
def test_ranks_are_one_run_and_restart_as_one(url, machines):
    for step in (0, 1):
        # Rank 1 comes first, while the answer to the earlier launch is still there.
        ranks = [start(RANKS, machines[r], url, step, ID="job", **as_rank(r)) for r in (1, 0)]
        assert [said(rank) for rank in ranks] == ["open\n"] * 2
        for rank in reversed(ranks):  # rank 1 stores its share after rank 0 has left
            output_of(rank)
        for machine in set(machines):
            shutil.rmtree(machine)
    check_both_ranks(url, [0, 1])


def test_a_rank_joins_after_rank_zero_has_left(url):
    for rank in (0, 1):
        output_of(start(RANKS, f"node{rank}", url, 0, **as_rank(rank)))
    check_both_ranks(url, [0])


@pytest.mark.parametrize("own", ["finished", "preempted"])
def test_the_destinations_hear_that_another_node_has_failed(url, own):
    program = """
        import os, sys
        import burn_telemetry as bt

        memory = bt.Memory()
        with bt.Run([memory], "run", remote=sys.argv[1], close_timeout=200) as run:
            assert os.environ["RANK"] == "0"
            sys.stdin.readline()
            run.close(sys.argv[2])
        print(memory.history.status, memory.history.error)
    """
    zero, one = (start(program, f"node{rank}", url, own, **as_rank(rank)) for rank in (0, 1))
    output_of(one, 1)
    assert "failed rank 1: it failed on another node" in output_of(zero)


def test_the_folders_of_two_nodes_are_joined(url):
    program = """
        import os, sys
        import burn_telemetry as bt

        options = {"keep_artifacts": {"ckpt-*": 1}, "close_timeout": 200}
        with bt.Run(dir="run", remote=sys.argv[1], **options) as run:
            os.mkdir("new")
            open(f"new/shard{os.environ['RANK']}", "w").write("weights")
            for step in range(2):
                run.log({"loss": 1.0}, step)
                run.log_artifact("new", f"ckpt-{step}")
            run.alias("ckpt-1", "best")
    """
    for rank in [start(program, f"node{rank}", url, **as_rank(rank)) for rank in (0, 1)]:
        output_of(rank)
    history = bt.load(folder := fetched(url, *runs_in(url)))
    assert sorted(history.artifacts) == ["best", "ckpt-1"]
    assert sorted(path.name for path in history.artifacts["best"].iterdir()) == ["shard0", "shard1"]
    assert main(["verify", str(folder)]) == 0


def test_two_nodes_under_torchrun_need_no_id(url):
    (port,), agents = free_ports(1), []
    for node in (0, 1):
        Path(f"node{node}").mkdir()
        Path(f"node{node}/train.py").write_text(RANKS.replace("\n    ", "\n"))
        command = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            "--nproc-per-node=1",
        ]
        command += [f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        agents.append(
            subprocess.Popen([*command, "train.py", url, "0"], cwd=f"node{node}", **pipes)
        )
    for agent in agents:
        output_of(agent)
    check_both_ranks(url, [0])


SWEEP = """
    import os
    import hydra
    import burn_telemetry as bt

    @hydra.main(version_base="1.3")
    def main(cfg):
        assert cfg.lr != 9, "before the run"
        with bt.start(cfg) as run:
            print("training", cfg.lr, flush=True)
            run.log({"loss": cfg.lr})
            assert cfg.lr != int(os.environ["FAILS"])
        return cfg.lr

    main()
"""


@pytest.mark.parametrize("which", ["telemetry.id=grid", "hydra.sweep.dir=grid"])
def test_a_sweep_skips_what_another_machine_has_finished(url, which):
    line = ["-m", "+lr=1,2", f"telemetry.remote={url}", which, "telemetry.skip_finished=true"]
    line.append("telemetry.close_timeout=200")
    output_of(start(SWEEP, "first", *line, FAILS=2), 1)
    output = output_of(start(SWEEP, "second", *line, FAILS=0))
    assert "training 1" not in output
    assert "training 2" in output
    assert "lr=1" in output.partition("training 2")[2], "the leaderboard has both jobs"
    sweep = bt.load_sweep(url)
    found = {run.name: ([a.status for a in run.attempts], run.result) for run in sweep.runs}
    assert found == {"lr=1": (["finished"], 1), "lr=2": (["failed", "finished"], 2)}


def test_the_jobs_of_a_launcher_are_one_sweep(url):
    line = ["-m", "+lr=1,2,9", f"telemetry.remote={url}", "hydra/launcher=joblib"]
    line.append("telemetry.close_timeout=200")
    output = output_of(start(SWEEP, "node", *line, "hydra.launcher.n_jobs=2", FAILS=0), 1)
    assert "does not have" not in output
    assert len({key.partition("/")[0] for key in runs_in(url)}) == 1
    found = {(run.status, run.result) for run in bt.load_sweep(url).runs}
    assert found == {("finished", 1), ("finished", 2), ("failed", None)}


def test_a_sweep_that_was_uploaded_later_is_skipped_too(url):
    line = ["-m", "+lr=1,2", "telemetry.id=grid"]
    output_of(start(SWEEP, "first", *line, FAILS=0))
    assert main(["sync", "first", f"telemetry.remote={url}"]) == 0
    assert "grid/burn-telemetry-sweep.json" in Store(url).list()
    line += [f"telemetry.remote={url}", "telemetry.skip_finished=true"]
    assert "training" not in output_of(start(SWEEP, "second", *line, FAILS=0))
