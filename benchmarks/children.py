"""What `log` costs the trainer while eight workers log 5,000 rows a second each."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_table
from examples.digits.receiver import Receiver

ROUNDS = 7
STEPS = 2000
WORKERS, ROWS_IN_10_MS = 8, 50


def work(stop, logged) -> None:
    run, step, due = bt.current(), 0, time.monotonic()
    while not stop.is_set():
        for _ in range(ROWS_IN_10_MS):
            run.log({"item": step / 2}, step := step + 1)
        due += 0.01
        time.sleep(max(0.0, due - time.monotonic()))
    with logged.get_lock():
        logged.value += step


def turn(folder: Path, workers: int) -> tuple[float, float]:
    """The percent of the loop that `log` takes, and its longest call in milliseconds."""
    context = multiprocessing.get_context("fork")
    stop, logged, calls = context.Event(), context.Value("q", 0), []
    with bt.Run(dir=folder) as run:
        children = [context.Process(target=work, args=(stop, logged)) for _ in range(workers)]
        for child in children:
            child.start()
        started = time.perf_counter()
        for step in range(STEPS):
            time.sleep(0.001)  # as while waiting for a GPU
            before = time.perf_counter()
            run.log({"loss": 1.0}, step)
            calls.append(time.perf_counter() - before)
        seconds = time.perf_counter() - started
        stop.set()
        for child in children:
            child.join()
    if workers and len(bt.load(run.dir).series("item")) != logged.value:
        raise AssertionError("rows of the workers were lost")
    return 100 * np.sum(calls) / seconds, 1e3 * np.max(calls)


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    folders = (root / str(number) for number in range(2 * ROUNDS))
    contenders = {
        "no workers": lambda: turn(next(folders), 0),
        "eight workers": lambda: turn(next(folders), WORKERS),
    }
    samples = in_turns(contenders, ROUNDS)
    spreads = {name: [*map(Spread.of, zip(*s, strict=True))] for name, s in samples.items()}
    print_table(
        ("a 1 ms loop, with", "% of it in `log`", "longest call, ms"),
        [(name, *figures) for name, figures in spreads.items()],
    )
    yield at_most("`log` beside eight logging workers", 3, spreads["eight workers"][0], "%")
