"""What it costs to log every layer: calls with thousands of names, and `run.watch`."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import burn_telemetry as bt
from benchmarks.measure import Result, at_least, at_most, in_turns, print_costs, ratio
from examples.digits.receiver import Receiver

ROUNDS = 9
POINTS = 400_000
PASSES = 5


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    yield from _wide_calls(root)
    yield _watching(root)


def _wide_calls(root: Path) -> Iterator[Result]:
    def per_point(run: bt.Run, data: dict[str, float]) -> float:
        started = time.thread_time()
        for _ in range(POINTS // len(data)):
            run.log(data)
        return (time.thread_time() - started) / POINTS

    runs = {size: bt.Run(dir=root / str(size)) for size in (1000, 5000, 20_000)}
    calls = {
        f"{size:,} names": partial(per_point, run, {f"norm/layer{n}": n / 7 for n in range(size)})
        for size, run in runs.items()
    }
    in_turns(calls, 1)
    cost = in_turns(calls, ROUNDS)
    for size, run in runs.items():
        run.close()
        assert len(bt.load(run.dir).series(f"norm/layer{size - 1}")) * size == POINTS * (ROUNDS + 1)
    print_costs("one point in a call of", cost)
    for wide in ("5,000 names", "20,000 names"):
        work = f"a point in a call of {wide}, to one in a call of 1,000"
        yield at_most(work, 1.5, ratio(cost[wide], cost["1,000 names"]))


def _watching(root: Path) -> Result:
    """The time that each adds to a step in which it logs all gradients and weights."""
    import wandb

    settings = wandb.Settings(console="off", x_disable_stats=True)
    theirs = wandb.init(dir=root, mode="offline", settings=settings)
    ours = bt.Run(dir=root / "watched")
    models = {name: _model() for name in ("bare", "`run.watch`", "`wandb.watch`")}
    ours.watch(models["`run.watch`"], every=1)
    theirs.watch(models["`wandb.watch`"], log="all", log_freq=1)
    batch = torch.randn(1, 8, 128)

    def step(name: str) -> float:
        started = time.perf_counter()
        for _ in range(PASSES):
            models[name].zero_grad()
            models[name](batch).sum().backward()
            if name == "`wandb.watch`":
                theirs.log({})  # it only gathers until the next call
        return (time.perf_counter() - started) / PASSES

    steps = {name: partial(step, name) for name in models}
    in_turns(steps, 1)
    cost = in_turns(steps, ROUNDS)
    ours.close()
    theirs.finish()
    history = bt.load(ours.dir)
    assert len(history.names) == 2 * len(list(models["bare"].parameters()))
    assert len(history.series(history.names[0])) == PASSES * (ROUNDS + 1)
    print_costs("one step of a 12-layer transformer", cost)
    # Beside the noise of a step, ours can come out at nothing, so it counts as at least 5% of one.
    added = {
        name: [max(a - b, b / 20) for a, b in zip(cost[name], cost["bare"], strict=True)]
        for name in models
    }
    figure = ratio(added["`wandb.watch`"], added["`run.watch`"])
    return at_least("`run.watch`, cheaper than `wandb.watch` for each logged step", 5, figure)


def _model() -> torch.nn.Module:
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 12)
