"""A job of two ranks on spot instances: killed at any moment, and its disks lost each time."""

import random
import shutil
import time

import pytest

import burn_telemetry as bt
from tests.remote.mirrored import as_rank, fetched, files_of, output_of, runs_in, start, until

JOB = """
    import itertools, os, sys, time
    import numpy as np
    import burn_telemetry as bt

    rank, launch, is_last = int(os.environ["RANK"]), int(sys.argv[2]), sys.argv[3] == "True"
    options = {"id": "spot", "remote": sys.argv[1], "remote_interval": 0.05, "close_timeout": 200}
    with bt.Run(dir="run", keep_artifacts={"ckpt-*": 2}, **options) as run:
        stored = bt.load(run.dir).artifacts
        steps = [int(name[5:]) for name in stored if name[5:].isdigit()]
        first = max(steps, default=-1) + 1
        for step in sorted(steps)[0 if launch % 3 == 2 else -1 :]:  # or the older stay unfetched
            assert stored[f"ckpt-{step}"].read_bytes() == b"%8d" % step * 20_000
        run.rewind(first)
        print("training", flush=True)
        sys.stdin.readline()  # as ranks wait for each other at their first collective call
        for step in range(first, first + 30) if is_last else itertools.count(first):
            weights = bt.Histogram(np.arange(999))
            run.log({f"loss{rank}": launch + step / 1e6, "weights": weights}, step)
            if step % 10 == 9 and not rank:
                open("new", "wb").write(b"%8d" % step * 20_000)
                run.log_artifact("new", f"ckpt-{step}", move=True)
                if step % 30 == 9:
                    run.alias(f"ckpt-{step}", "best", overwrite=True)
            time.sleep(0.005)
"""


def points_in(history):
    """Each value says which launch logged it, and at which step."""
    names = [name for name in ("loss0", "loss1") if name in history.names]
    return [(name, value) for name in names for value in history.series(name, all=True).value]


def is_loadable(checkpoint):
    content = checkpoint.read_bytes()
    return content == content[:8] * 20_000


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    "kills", [pytest.param(3, marks=pytest.mark.slow), pytest.param(30, marks=pytest.mark.matrix)]
)
def test_it_ends_as_one_whole_run(s3, kills):
    url, dice, uploaded = s3.new_url(), random.Random(kills), set()
    for launch in range(kills + 1):
        is_last = launch == kills
        s3.gate.fault = dice.choice([None, "busy", "cut"])
        ranks = [start(JOB, f"node{r}", url, launch, is_last, **as_rank(r)) for r in (0, 1)]
        time.sleep(dice.uniform(0, 1.5))
        s3.gate.fault = None
        if is_last or launch % 4 != 3:  # the others die while they start, meet or fetch
            for rank in ranks:
                assert any(line == "training\n" for line in rank.stdout), f"launch {launch} failed"
                rank.stdin.write("\n")
            for rank in ranks:
                rank.stdin.flush()
        if is_last:
            break
        if not launch:  # however slow the machine, the restarts have something to go on from
            until(lambda: "artifacts/best" in files_of(url, "spot"))
        time.sleep(dice.uniform(0, 2))
        s3.gate.fault = dice.choice([None, None, "busy", "cut", "mute"])
        time.sleep(dice.uniform(0, 0.3))
        for rank in dice.sample(ranks, 2):
            rank.kill()
            time.sleep(dice.uniform(0, 0.1))
        for number, rank in enumerate(ranks):
            output_of(rank, -9)  # its helper shares the pipe, and has then ended too
            shutil.rmtree(f"node{number}")
        s3.gate.fault = None
        if runs_in(url):
            history = until(
                lambda: (h := bt.load(fetched(url, "spot"))).status != "running" and [h]
            )[0]
            assert (history.status, history.problems) == ("killed", [])
            assert uploaded <= set(points_in(history))
            assert all(map(is_loadable, history.artifacts.values()))
            uploaded = set(points_in(history))
    for rank in ranks:
        output_of(rank)

    assert runs_in(url) == ["spot"]
    history = bt.load(fetched(url, "spot"))
    assert (history.status, history.problems) == ("finished", [])
    assert {attempt.status for attempt in history.attempts[:-1]} == {"killed"}
    points = points_in(history)
    assert uploaded < set(points)
    assert uploaded
    assert len(points) == len(set(points))
    steps = [history.series(name).step.tolist() for name in ("loss0", "loss1")]
    assert steps[0] == list(range(steps[0][-1] + 1)), "no checkpoint was ahead of the journal"
    assert steps[1] == sorted(set(steps[1]))
    assert is_loadable(history.artifacts["best"])
    assert bt.load(url + "/spot").series("loss0").step.tolist() == steps[0]
