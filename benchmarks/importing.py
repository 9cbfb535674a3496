"""Importing an event file, beside TensorBoard's `EventAccumulator` only reading it."""

from __future__ import annotations

import itertools
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from benchmarks.measure import Result, Spread, at_least, at_most, in_turns, print_costs, ratio
from burn_telemetry._import.importing import import_runs
from examples.digits.receiver import Receiver

ROUNDS, TAGS = 3, 10
FEW, MANY = 30_000, 300_000


def write_events(folder: Path, count: int) -> Path:
    """One scalar an event, as `add_scalar` writes them."""
    folder.mkdir()
    with (folder / "events.out.tfevents.1700000000.host.1.0").open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
        for number in range(count):
            event = Event(wall_time=1.7e9 + number / 100, step=number // TAGS)
            event.summary.value.add(tag=f"train/m{number % TAGS}", simple_value=1 / (number + 1))
            writer.write(event.SerializeToString())
    return folder


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    sources = {count: write_events(root / f"events-{count}", count) for count in (FEW, MANY)}
    outputs = (root / f"runs-{number}" for number in itertools.count())

    def ours(count: int = MANY) -> None:
        (outcome,), _ = import_runs(sources[count], next(outputs))
        assert outcome.points == count

    def theirs() -> None:
        events = EventAccumulator(str(sources[MANY]), size_guidance={"scalars": 0}).Reload()
        assert len(events.Scalars("train/m0")) == MANY // TAGS

    def timed(work: Callable[[], None]) -> Callable[[], float]:
        def once() -> float:
            started = time.process_time()
            work()
            return (time.process_time() - started) / MANY

        return once

    def peak(count: int) -> int:
        tracemalloc.start()
        ours(count)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    ours(FEW)  # so that loading modules is not measured
    samples = in_turns({"`EventAccumulator`": timed(theirs), "`import`": timed(ours)}, ROUNDS)
    print_costs(f"CPU time for each of {MANY:,} scalars", samples)
    yield at_least("importing, against `EventAccumulator` reading", 3, ratio(*samples.values()))
    growth = Spread.of([peak(MANY) / peak(FEW)])
    yield at_most(f"peak memory for {MANY:,} scalars, against {FEW:,}", 1.5, growth)
