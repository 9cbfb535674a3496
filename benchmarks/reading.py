"""Reading stored runs, each figure from a fresh process whose answer is checked.

Real runs write the journals, of pure noise, which is the worst case for the report's size. The jobs
of a sweep are hard links to one journal, so it comes from the page cache: no disk is measured.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_least, at_most, in_turns, print_table, ratio
from burn_telemetry._journal.layout import RunFolder
from examples.digits.receiver import Receiver

STEPS = 100_000
METRICS = 10
COMPARED = 1000
REPORTED = 100
EXPORTED = 5
ROUNDS = 3
# Ten times the work, with a fifth more for noise.
LINEAR = 12

# Start-up is left out of time and memory, as it would make any growth look smaller than it is.
CHILD = """
import sys, time
{setup}

def megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6

before, started = megabytes("VmRSS"), time.perf_counter()
{work}
print(time.perf_counter() - started, megabytes("VmHWM") - before, file=sys.stderr)
"""
COMMAND = CHILD.format(
    setup="from burn_telemetry._cli.main import main\n"
    "__import__('burn_telemetry._cli.' + sys.argv[1])\n"
    "if sys.argv[1] == 'export': import pyarrow.parquet, pandas",
    work="assert main(sys.argv[1:]) == 0",
)
LOAD = CHILD.format(
    # Without its cache, as `EventAccumulator` too decodes its files each time.
    setup="import os\nos.environ['BURN_TELEMETRY_CACHE'] = 'off'\nfrom burn_telemetry import load",
    work="run = load(sys.argv[1])\nprint(sum(len(run.series(name).value) for name in run.names))",
)
ACCUMULATOR = CHILD.format(
    setup="from tensorboard.backend.event_processing import event_accumulator as ea",
    work="run = ea.EventAccumulator(sys.argv[1], ea.STORE_EVERYTHING_SIZE_GUIDANCE).Reload()\n"
    "print(sum(len(run.Scalars(name)) for name in run.Tags()['scalars']))",
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    #: Seconds for the whole process.
    wall: float
    output: str


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    models = {n: write_run(root / f"model{n}", n, METRICS) for n in (100, STEPS, 10 * STEPS)}
    sweep = partial(link_sweep, root, models)
    yield from comparing(sweep)
    yield from loading(root, models)
    yield from reporting(sweep, root / "page.html")
    yield from exporting(sweep, root / "points.parquet")


def comparing(sweep: Callable[[int, int], Path]) -> Iterator[Result]:
    def compare(runs: int, steps: int) -> Cost:
        cost = python(COMMAND, "compare", sweep(runs, steps))
        assert cost.output.count(",seed=") == runs + 1  # the winner is named twice
        assert "Not ranked" not in cost.output
        return cost

    lengths = (100, STEPS, 10 * STEPS)
    sizes = [*((COMPARED, steps) for steps in lengths), (10 * COMPARED, STEPS)]
    *each, many = measure("`compare`", {size(*s): partial(compare, *s) for s in sizes}, ROUNDS)
    for steps, costs in zip(lengths, each, strict=True):
        work = f"`compare` of {size(COMPARED, steps)}, start-up included"
        yield at_most(work, 2, Spread.of(cost.wall for cost in costs), " s")
    yield from growth("`compare` of ten times the runs", many, each[1])


def loading(root: Path, models: Mapping[int, Path]) -> Iterator[Result]:
    def read(code: str, folder: Path, points: int = STEPS * METRICS) -> Cost:
        cost = python(code, folder)
        assert int(cost.output) == points
        return cost

    for metrics in (1, METRICS):
        steps = STEPS * METRICS // metrics
        folder = write_run(root / f"events{metrics}", steps, metrics, [bt.TensorBoard()])
        work = f"{steps * metrics:,} points, {metrics} a step"
        readers = {
            "`bt.load`": partial(read, LOAD, folder),
            "`EventAccumulator`": partial(read, ACCUMULATOR, folder / "events"),
        }
        ours, theirs = measure(work, readers, ROUNDS)
        lead = ratio([cost.seconds for cost in theirs], [cost.seconds for cost in ours])
        yield at_least(f"`bt.load` of {work}, against `EventAccumulator`", 10, lead)

    readers = {
        f"{steps * METRICS:,} points": partial(read, LOAD, models[steps], steps * METRICS)
        for steps in (STEPS, 10 * STEPS)
    }
    one, ten = measure("`bt.load`", readers, ROUNDS)
    yield from growth("`bt.load` of ten times the points", ten, one)


def reporting(sweep: Callable[[int, int], Path], page: Path) -> Iterator[Result]:
    def report(runs: int, steps: int) -> Cost:
        cost = python(COMMAND, "report", sweep(runs, steps), "-o", page, "--json")
        assert page.read_text().count('{"name":"metric0","length":') == runs
        return cost

    def megabytes(costs: Sequence[Cost]) -> Spread:
        return Spread.of(json.loads(cost.output)["bytes"] / 1e6 for cost in costs)

    def reports(rounds: int, *sizes: tuple[int, int]) -> list[list[Cost]]:
        return measure("`report`", {size(*s): partial(report, *s) for s in sizes}, rounds)

    one, ten = reports(1, (REPORTED, STEPS), (10 * REPORTED, STEPS))
    yield at_most(f"`report` of {size(REPORTED, STEPS)}: size", 10, megabytes(one), " MB")
    yield from growth("`report` of ten times the runs", ten, one)
    # Few runs, so that there is time for several rounds.
    one, ten = reports(ROUNDS, (REPORTED // 10, STEPS), (REPORTED // 10, 10 * STEPS))
    yield from growth("`report` of ten times the steps", ten, one)


def exporting(sweep: Callable[[int, int], Path], table: Path) -> Iterator[Result]:
    def export(runs: int) -> Cost:
        cost = python(COMMAND, "export", sweep(runs, STEPS), "-o", table, "--json")
        assert json.loads(cost.output)["points"] == runs * STEPS * METRICS
        return cost

    contenders = {size(n, STEPS): partial(export, n) for n in (EXPORTED, 10 * EXPORTED)}
    one, ten = measure("`export` to Parquet", contenders, 1)
    yield from growth("`export` of ten times the runs", ten, one)


def size(runs: int, steps: int) -> str:
    return f"{runs:,} runs of {steps:,} steps"


def measure(
    title: str, contenders: Mapping[str, Callable[[], Cost]], rounds: int
) -> list[list[Cost]]:
    samples = in_turns(contenders, rounds)
    rows = [
        (name, Spread.of(c.seconds for c in costs), Spread.of(c.megabytes for c in costs))
        for name, costs in samples.items()
    ]
    print_table((title, "s", "MB"), rows)
    return list(samples.values())


def growth(work: str, large: Sequence[Cost], small: Sequence[Cost]) -> Iterator[Result]:
    for what, field in (("time", "seconds"), ("memory", "megabytes")):
        top, bottom = ([getattr(cost, field) for cost in costs] for costs in (large, small))
        yield at_most(f"{work}: {what}", LINEAR, ratio(top, bottom))


def python(code: str, *arguments: object) -> Cost:
    started = time.perf_counter()
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    wall = time.perf_counter() - started
    assert done.returncode == 0, done.stderr
    seconds, megabytes = map(float, done.stderr.splitlines()[-1].split())
    return Cost(seconds, megabytes, wall, done.stdout)


def write_run(
    folder: Path, steps: int, metrics: int, destinations: Sequence[bt.Destination] = ()
) -> Path:
    names = [f"metric{index}" for index in range(metrics)]
    noise = np.random.default_rng(steps).standard_normal((steps, metrics))
    with bt.Run(destinations, folder, strict=True) as run:
        run.define(names[0], goal="min")
        for step, row in enumerate(noise):
            run.log(dict(zip(names, row.tolist(), strict=True)), step)
    return folder


def link_sweep(root: Path, models: Mapping[int, Path], runs: int, steps: int) -> Path:
    """`runs` jobs with the points of one model, each with its own name, id and config."""
    folder, source = root / f"{runs}x{steps}", RunFolder(models[steps])
    if folder.exists():
        return folder
    identity = json.loads(source.identity.read_text())
    for job in range(runs):
        twin = RunFolder(folder / str(job))
        twin.journal.mkdir(parents=True)
        os.link(source.segment(0, 0).path, twin.segment(0, 0).path)
        os.link(source.summary, twin.summary)
        values = {"lr": (job // 5 + 1) / 1000, "seed": job % 5}
        overrides = [f"{key}={value}" for key, value in values.items()]
        own = {
            "id": f"{job:016x}",
            "name": ",".join(overrides),
            "overrides": overrides,
            "config": {**values, "model": {f"option{n}": n for n in range(50)}},
            "sweep": {"id": folder.name, "job": job, "values": values},
        }
        twin.identity.write_text(json.dumps(identity | own))
    return folder
