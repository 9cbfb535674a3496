"""What restarts, `watch` and `sync` cost in a long run, against the same work in a short one."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_table, ratio
from burn_telemetry._delivery.sync.catch_up import Sync
from examples.digits.receiver import Receiver

STEPS, NAMES, REDONE, ROUNDS = 1_000_000, 10, 500, 3
RANKS, RESTARTS = 256, 100
ROW = {f"m{index}": 0.5 for index in range(NAMES)}
ATTEMPT = f"""
import resource, sys
import burn_telemetry as bt
import burn_telemetry._destinations.tensorboard.writer, burn_telemetry._run.run

def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

folder, way, first, last = *sys.argv[1:3], *map(int, sys.argv[3:])
before, row = peak(), {ROW}
run = bt.Run([bt.TensorBoard(), bt.Jsonl()], folder, resume="always", close_timeout=600)
if way == "rewind":
    run.rewind(first)
if way == "baseline" or not first:
    run.log({{"val/loss": 1.0}}, 0)
for step in range(first, last):
    run.log(row, step)
run.close("preempted")
print(peak() - before)
"""
WAYS = {
    "plain": "a restart",
    "baseline": "a restart that evaluates at step 0",
    "rewind": "a restart that rewinds",
}


def attempt(folder: Path, way: str, first: int, last: int) -> tuple[int, int]:
    """The bytes that it adds to its process's memory, and to the destinations' files."""
    before = output_size(folder)
    command = [sys.executable, "-c", ATTEMPT, str(folder), way, str(first), str(last)]
    done = subprocess.run(command, capture_output=True, check=True)
    return int(done.stdout), output_size(folder) - before


def output_size(folder: Path) -> int:
    return sum(p.stat().st_size for p in (*folder.glob("events/*"), *folder.glob("*.jsonl")))


def restarts(root: Path) -> Iterator[Result]:
    memory, _ = attempt(root / "first", "plain", 0, STEPS)
    _, as_new = attempt(root / "short", "plain", 0, 2 * REDONE)
    rows, results = [("the first attempt", memory >> 20, "")], []
    for way, work in WAYS.items():
        folder = shutil.copytree(root / "first", root / way)
        added, appended = attempt(folder, way, STEPS - REDONE, STEPS + REDONE)
        shutil.rmtree(folder)
        rows.append((work, added >> 20, f"{appended:,}"))
        results += [
            at_most(f"{work}: added memory, to the first attempt's", 2, _once(added / memory)),
            at_most(f"{work}: output, to a new run of its steps", 1.5, _once(appended / as_new)),
        ]
    print_table((f"{STEPS * NAMES:,} points", "MB of memory", "bytes of output"), rows)
    yield from results


def look(folder: Path, steps: int) -> int:
    """The bytes that one look of `watch` reads for one new step of a live run."""

    def deliver() -> None:
        outcomes = Sync({"board": bt.TensorBoard()}, patience=600).catch_up(folder, live=True)[1]
        assert [outcome.problem for outcome in outcomes] == [None]

    with bt.Run(dir=folder) as run:
        for step in range(steps):
            run.log(ROW, step)
        deliver()
        time.sleep(2)  # the run's own upkeep reads too
        run.log(ROW, steps)
        before = psutil.Process().io_counters().read_chars
        deliver()
        return int(psutil.Process().io_counters().read_chars - before)


def with_ranks(folder: Path, ranks: int) -> None:
    for rank in range(ranks):
        place = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "MASTER_PORT": str(ranks)}
        with mock.patch.dict(os.environ, place, MASTER_ADDR="127.0.0.1"), bt.Run(dir=folder) as run:
            for step in range(100):
                run.log(ROW, step)


def with_restarts(folder: Path, count: int) -> None:
    for number in range(count):
        run = bt.Run(dir=folder, resume="always")
        run.log({"val/loss": 1.0}, 0)
        for step in range(max(0, 400 * number - 100), 400 * number + 400):
            run.log(ROW, step)
        run.close("preempted")


def sync_each(stored: Path, count: int) -> float:
    """Processor seconds for each rank or attempt."""
    folder = shutil.copytree(stored, stored.with_name("copy"))
    started = time.process_time()
    outcomes = Sync({"jsonl": bt.Jsonl(ranks="all")}, patience=600).catch_up(folder).outcomes
    took = time.process_time() - started
    assert {outcome.problem for outcome in outcomes} == {None}, outcomes
    shutil.rmtree(folder)
    return took / count


def growth(root: Path, make: Callable[[Path, int], None], many: int, unit: str) -> Result:
    contenders, few = {}, many // 4
    for count in (few, many):
        make(folder := root / f"{count} {unit}", count)
        contenders[str(count)] = partial(sync_each, folder, count)
    times = in_turns(contenders, ROUNDS)
    work = f"`sync` of {many} {unit}: time for each, to that with {few}"
    return at_most(work, 1.5, ratio(times[str(many)], times[str(few)]))


def _once(figure: float) -> Spread:
    return Spread.of([figure])


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    yield from restarts(root)
    with mock.patch.object(logging.getLogger("burn_telemetry"), "disabled", True):
        long, short = look(root / "long", STEPS // 5), look(root / "brief", STEPS // 50)
        work = "a look of `watch`: bytes read, to those in a run a tenth as long"
        results = [at_most(work, 1.5, _once(long / short))]
        results.append(growth(root, with_ranks, RANKS, "ranks"))
        results.append(growth(root, with_restarts, RESTARTS, "restarts"))
    yield from results
