"""Ranking at a budget, beside loading the metric that it ranks by. In CPU time of this process."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_costs, ratio
from benchmarks.sweeps import command, cpu
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.ranking import rank
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import FileSource

ROUNDS = 5
RUNS, STEPS, METRICS = 100, 100_000, 5
NAMES = [f"metric{index}" for index in range(METRICS)]


def run(root: Path, _: object = None) -> Iterator[Result]:
    yield from at_a_budget(root)
    yield watching(root / "live")


def train(live: bt.Run, steps: range) -> None:
    live.define(NAMES[0], goal="min")
    noise = np.random.default_rng(0).standard_normal((len(steps), METRICS)).tolist()
    for step, row in zip(steps, noise, strict=True):
        live.log(dict(zip(NAMES, row, strict=True)), step, counters={"token": 4096 * step})


def at_a_budget(root: Path) -> Iterator[Result]:
    """The runs are hard links to one journal. Both sides find them in the cache of columns."""
    with bt.Run(dir=root / "model") as live:
        train(live, range(STEPS))
    model, folders = RunFolder(live.dir), [root / "sweep" / str(job) for job in range(RUNS)]
    for job, folder in enumerate(folders):
        (journal := RunFolder(folder).journal).mkdir(parents=True)
        identity = json.loads(model.identity.read_text()) | {"id": str(job), "name": f"job{job}"}
        RunFolder(folder).identity.write_text(json.dumps(identity))
        for file in (model.segment(0, 0).path, model.summary):
            os.link(file, journal / file.name)

    def load() -> None:
        assert sum(len(bt.load(folder).series(NAMES[0])) for folder in folders) == RUNS * STEPS

    def compare(at: str) -> None:
        rows = json.loads(command("compare", root / "sweep", "--at", at, "--json"))
        assert rows[-1]["rank"] == RUNS

    half = bt.load(live.dir).series(NAMES[0]).elapsed[STEPS // 2]
    budgets = [f"step={STEPS // 2}", f"token={2048 * STEPS}", f"elapsed={half:.3f}"]
    contenders = {"loading": partial(cpu, load)}
    contenders |= {at.partition("=")[0]: partial(cpu, partial(compare, at)) for at in budgets}
    in_turns(contenders, 1)  # fills the cache
    cost = in_turns(contenders, ROUNDS)
    print_costs(f"one metric of {RUNS} runs of {STEPS:,} steps", cost)
    loading = cost.pop("loading")
    for clock, seconds in cost.items():
        work = f"`compare --at {clock}=` of {RUNS} runs, to loading that metric"
        yield at_most(work, 2, ratio(seconds, loading))


def watching(folder: Path) -> Result:
    sizes, read = [], FileSource.read

    def counting(source: FileSource, offset: int, size: int) -> bytes:
        sizes.append(len(data := read(source, offset, size)))
        return data

    with bt.Run(dir=folder) as live, patch.object(FileSource, "read", counting):
        finder = Finder(folder, follows=True)
        for steps in (range(10**6), range(10**6, 10**6 + 100)):
            train(live, steps)
            sizes.clear()
            assert rank(finder.read(), at=f"token={4096 * (steps[-1] - 1)}").ranked
    work = "read by a refresh of `compare --at --watch`, 100 steps after 1 million"
    return at_most(work, 0.5, Spread.of([sum(sizes) / 1e6]), " MB")
