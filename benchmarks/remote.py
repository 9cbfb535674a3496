"""What a mirror costs, counted at a real S3 server on loopback. It needs SeaweedFS's `weed`."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, print_table
from burn_telemetry._model.settings import Telemetry
from examples.digits.receiver import Receiver
from tests.remote.s3 import S3

INTERVAL = Telemetry().remote_interval
ROUNDS = round(3600 / INTERVAL)
NAMES = [f"train/metric{number}" for number in range(10)]
CHECKPOINT = 2 << 30


def once(value: float) -> Spread:
    return Spread.of([value])


def an_hour(root: Path, s3: S3, steps_a_second: int, *, media: bool) -> tuple[float, int]:
    """The bytes sent for each new one, and the requests. `flush` stands in for the timer."""
    dice, folder = np.random.default_rng(0), root / f"hour-{steps_a_second}-{media}"
    s3.gate.reset()
    with bt.Run(dir=folder, remote=s3.new_url(), remote_interval=3600) as run:
        for _ in range(ROUNDS):
            for row in dice.random((int(steps_a_second * INTERVAL), len(NAMES))).tolist():
                run.log(dict(zip(NAMES, row, strict=True)))
            if media:
                run.log({"sample": bt.Image(dice.integers(0, 255, (128, 128, 3), np.uint8))})
            run.flush()
    new = [*folder.glob("journal/*.journal"), *folder.glob("journal/media/*")]
    return s3.gate.uploaded / sum(path.stat().st_size for path in new), s3.gate.requests.total()


def uploading(root: Path, s3: S3) -> Iterator[Result]:
    loads = {
        "1 step a second": (1, False),
        "10 steps a second": (10, False),
        "10 steps a second, and an image every 30 s": (10, True),
    }
    costs = {name: an_hour(root, s3, pace, media=media) for name, (pace, media) in loads.items()}
    rows = [(name, f"{share:.2f}", requests) for name, (share, requests) in costs.items()]
    print_table(("an hour of 10 metrics", "bytes sent for each new one", "requests"), rows)
    shares, requests = zip(*costs.values(), strict=True)
    yield at_most("bytes sent, against those that are new", 2.5, once(max(shares)))
    yield at_most("requests of a rank in an hour", 599, once(max(requests)), "")


def checkpointing(root: Path, s3: S3) -> Iterator[Result]:
    """The memory of the process that talks to the store, at its peak."""
    options, block = {"id": "large", "remote": s3.new_url()}, os.urandom(1 << 20)
    with (root / "large.pt").open("wb") as file:
        file.writelines(block for _ in range(CHECKPOINT >> 20))
    for what in ("uploading", "fetching"):
        peak, done = [0], threading.Event()
        watcher = threading.Thread(target=watch_children, args=(peak, done))
        watcher.start()
        with bt.Run(dir=root / what, **options) as run:
            if what == "uploading":
                run.log_artifact(root / "large.pt", move=True)
            assert bt.load(run.dir).artifacts["large.pt"].stat().st_size == CHECKPOINT
            assert run.flush(1800)
        done.set()
        watcher.join()
        shutil.rmtree(run.dir)
        yield at_most(f"memory for {what} {CHECKPOINT >> 30} GiB", 200, once(peak[0] / 1e6), " MB")


def watch_children(peak: list[int], done: threading.Event) -> None:
    while not done.wait(0.02):
        with contextlib.suppress(psutil.Error):  # one has just ended
            helpers = [p for p in psutil.Process().children(recursive=True) if p.name() != "weed"]
            peak[0] = max(peak[0], sum(helper.memory_info().rss for helper in helpers))


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    if shutil.which("weed") is None:
        print("The benchmark of a bucket needs SeaweedFS's `weed`.\n")
        return
    (root / "s3").mkdir()
    s3 = S3(root / "s3")
    others = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
    try:
        with mock.patch.dict(os.environ, others | s3.env, clear=True):
            s3.wait_until_ready()
            for part in (uploading, checkpointing):
                yield from part(root, s3)
    finally:
        s3.stop()
