"""What storing a checkpoint costs the training thread, with few and with many in the run."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import burn_telemetry as bt
from benchmarks.measure import Result, at_most, in_turns, print_costs, ratio
from examples.digits.receiver import Receiver

ROUNDS, SAVES = 9, 10
FEW, MANY = 20, 2000
SMALL, LARGE = 1 << 10, 256 << 20


def saver(run: bt.Run, source: Path, count: int, aliases: bool) -> Callable[[], float]:
    """Fills the run, and gives what times further saves. Aliases move, so it stays as full."""
    steps = itertools.count()

    def save() -> None:
        run.log({"loss": 1.0}, step := next(steps))
        run.log_artifact(source, name := f"checkpoints/{step}.pt")
        run.alias(name, f"milestone-{step % count}" if aliases else "latest", overwrite=True)

    def timed() -> float:
        started = time.thread_time()
        for _ in range(SAVES):
            save()
        return (time.thread_time() - started) / SAVES

    for _ in range(count):
        save()
    return timed


def growth(root: Path, aliases: bool) -> Result:
    (source := root / "small.pt").write_bytes(os.urandom(SMALL))
    what = "checkpoints that aliases keep" if aliases else "checkpoints that the count keeps"
    with contextlib.ExitStack() as runs:
        contenders = {}
        for count in (FEW, MANY):
            keep = {"checkpoints/*": 2 if aliases else count}
            run = runs.enter_context(bt.Run(dir=root / f"{count}-{aliases}", keep_artifacts=keep))
            contenders[f"{count:,}"] = saver(run, source, count, aliases)
        samples = in_turns(contenders, ROUNDS)
    print_costs(f"CPU time of a save, an alias and a removal, by the {what}", samples)
    few, many = samples.values()
    return at_most(f"a save among {MANY:,} {what}, against {FEW}", 1.5, ratio(many, few))


def ways_to_store(root: Path) -> None:
    source, weights = root / "large.pt", os.urandom(LARGE)

    def copy_and_sync() -> None:
        with shutil.copyfile(source, root / "copy.pt").open("rb") as file:
            os.fsync(file.fileno())

    def timed(store: Callable[[], object]) -> Callable[[], float]:
        def once() -> float:
            source.write_bytes(weights)
            started = time.perf_counter()
            store()
            return time.perf_counter() - started

        return once

    with bt.Run(dir=root / "large") as run:
        ways = {
            "`shutil.copyfile`": lambda: shutil.copyfile(source, root / "copy.pt"),
            "the same, and `fsync`": copy_and_sync,
            "`log_artifact`": lambda: run.log_artifact(source, overwrite=True),
            "with `move=True`": lambda: run.log_artifact(source, overwrite=True, move=True),
        }
        samples = in_turns({name: timed(store) for name, store in ways.items()}, 5)
    print_costs(f"time to store {LARGE >> 20} MiB that were just written", samples)


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    ways_to_store(root)
    yield from (growth(root, aliases) for aliases in (True, False))
