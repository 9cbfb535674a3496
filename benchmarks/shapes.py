"""What calls of other shapes cost beside one with fixed keys, and the room that media take."""

from __future__ import annotations

import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_costs, ratio
from burn_telemetry._model.flatten import flatten

ROUNDS = 9
CALLS = 2000
KEYS = [f"train/metric_{index}" for index in range(50)]
FIXED = "50 fixed keys"
SUBSET = "a random half of 50 keys"
ZEROS = "50 keys, some the int 0"
NESTED = "50 fixed keys, nested"
NUMPY = "a random half of 50 keys, as NumPy floats"
ONE = "one number"
SPAN = "`run.span`"
TIMED = "`run.timed`"


class Calls:
    """Each turn logs the next `size` of `rows`, and gives this thread's CPU time for one."""

    def __init__(self, root: Path, rows: Sequence[dict[str, Any]], size: int = CALLS) -> None:
        self.run = bt.Run(dir=tempfile.mkdtemp(dir=root))
        self._rows, self._size, self._step, self.points = rows, size, 0, 0

    def __call__(self) -> float:
        steps = range(self._step, self._step + self._size)
        rows, log = [self._rows[step % len(self._rows)] for step in steps], self.run.log
        started = time.thread_time()
        for step, row in zip(steps, rows, strict=True):
            log(row, step)
        took = time.thread_time() - started
        self._step, self.points = steps.stop, self.points + sum(len(flatten(row)) for row in rows)
        return took / self._size

    def close(self) -> float:
        """Reads every point back, and returns the bytes that one takes."""
        self.run.close()
        history = bt.load(self.run.dir)
        assert sum(len(history.series(name)) for name in history.names) == self.points
        return sum(path.stat().st_size for path in self.run.dir.rglob("*.journal")) / self.points


def run(root: Path, _: object = None) -> Iterator[Result]:
    yield from _shapes(root)
    yield from _names(root)
    yield from _spans(root)
    yield from _media(root)


def _shapes(root: Path) -> Iterator[Result]:
    draw, count = random.Random(0), CALLS * (ROUNDS + 1)
    rows = {
        FIXED: [{key: draw.random() for key in KEYS} for _ in range(count)],
        SUBSET: [{key: draw.random() for key in KEYS if draw.random() < 0.5} for _ in range(count)],
        ZEROS: [{key: max(0, draw.gauss(0, 1)) for key in KEYS} for _ in range(count)],
    }
    rows[NESTED] = [{"train": {key[6:]: row[key] for key in row}} for row in rows[FIXED][:CALLS]]
    rows[NUMPY] = [{key: np.float32(row[key]) for key in row} for row in rows[SUBSET]]
    calls = {name: Calls(root, rows[name]) for name in rows}
    cost = _measured("one call", calls)
    sizes = {name: one.close() for name, one in calls.items()}
    yield at_most(f"{SUBSET}, against {FIXED}", 3, ratio(cost[SUBSET], cost[FIXED]))
    yield at_most(f"{SUBSET}, for each point", 20, Spread.of([sizes[SUBSET]]), " bytes")
    yield at_most(f"{ZEROS}, against {FIXED}", 2, ratio(cost[ZEROS], cost[FIXED]))


def _names(root: Path) -> Iterator[Result]:
    """A turn is 100,000 calls, so the first one declares every name."""
    calls = {
        f"one of {count:,} names": Calls(root, [{f"m/{n}": 0.5} for n in range(count)], 100_000)
        for count in (1000, 1100, 100_000)
    }
    first = in_turns(calls, 1)
    print_costs("one call of the first 100,000", first)
    cost = in_turns(calls, 3)
    print_costs("one later call", cost)
    few, *others = calls
    for name in others:
        yield at_most(f"{name}, against {few}", 1.5, ratio(cost[name], cost[few]))
    for one in calls.values():
        one.close()


def _spans(root: Path) -> Iterator[Result]:
    one, count = Calls(root, [{"loss": 0.5}], 20_000), 20_000
    timing = bt.Run(dir=tempfile.mkdtemp(dir=root))

    def spans() -> float:
        started = time.thread_time()
        for _ in range(count):
            with timing.span("step"):
                pass
        return (time.thread_time() - started) / count

    def timed() -> float:
        started = time.thread_time()
        for _ in timing.timed(range(count), "data"):
            pass
        return (time.thread_time() - started) / count

    cost = _measured("one call or span", {ONE: one, SPAN: spans, TIMED: timed})
    one.close()
    for _ in range(1_000_000 // count - ROUNDS - 1):
        spans()
    timing.close()
    assert bt.load(timing.dir).spans()["step"].count == 1_000_000
    for name in (SPAN, TIMED):
        yield at_most(f"{name}, against `run.log` with {ONE}", 3, ratio(cost[name], cost[ONE]))
    yield at_most("a run of a million spans", 1, Spread.of([_megabytes(timing.dir)]), " MB")


def _media(root: Path) -> Iterator[Result]:
    generator = np.random.default_rng(0)
    with bt.Run(dir=root / "many") as many:
        for step in range(5000):
            many.log({"image": bt.Image(generator.integers(0, 256, (32, 32, 3), np.uint8))}, step)
        weights = bt.Histogram(generator.standard_normal(10_000))
        for step in range(20):
            many.log({f"layer{number}": weights for number in range(100)}, step)
    history = bt.load(many.dir)
    assert (
        sum(value is not None for n in history.names for value in history.series(n).value) == 7000
    )
    files = Spread.of([sum(path.is_file() for path in many.dir.rglob("*"))])
    yield at_most("5,000 images and 2,000 histograms", 29, files, " files")

    clip = np.zeros((500, 256, 256, 3), np.uint8) + np.arange(256, dtype=np.uint8)[:, None]
    for index, frame in enumerate(clip):
        frame[index % 200 :][:40, index * 3 % 200 :][:, :40] = (255, 0, 0)
    with bt.Run(dir=root / "clip") as video:
        video.log({"clip": bt.Video(clip)})
    assert np.array_equal(bt.load(video.dir).last["clip"].data, clip)
    yield at_most("a clip of 500 frames of 256x256", 2, Spread.of([_megabytes(video.dir)]), " MB")


def _measured(title: str, contenders: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
    in_turns(contenders, 1)
    cost = in_turns(contenders, ROUNDS)
    print_costs(title, cost)
    return cost


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
