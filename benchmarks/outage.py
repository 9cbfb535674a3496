"""A multirun whose OTLP receiver is down, against the same one with the receiver up."""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import Result, at_most, in_turns, ratio
from examples.digits.receiver import Receiver

JOBS, ROUNDS = 20, 3
APP = """
import hydra
import burn_telemetry as bt

@hydra.main(version_base=None)
def main(cfg):
    with bt.start(cfg) as run:
        for step in range(100):
            run.log({"loss": 1 / (step + 1)})

main()
"""


def sweep(root: Path, endpoint: str, undelivered: int) -> float:
    """Wall time, since what is measured is waiting."""
    folder = tempfile.mkdtemp(dir=root)
    command = [sys.executable, "-c", APP, "-m", f"+seed=range({JOBS})", "+logger=otel"]
    started = time.perf_counter()
    done = subprocess.run(
        [*command, f"logger.otel.endpoint={endpoint}"], cwd=folder, capture_output=True, check=True
    )
    took = time.perf_counter() - started
    assert (done.stdout + done.stderr).count(b"undelivered: otel") == undelivered
    return took


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    # A port that is bound but not listening refuses at once.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        contenders = {
            "up": partial(sweep, root, receiver.http_endpoint, 0),
            "down": partial(sweep, root, f"http://127.0.0.1:{closed.getsockname()[1]}", JOBS),
        }
        times = in_turns(contenders, ROUNDS)
    work = f"a multirun of {JOBS} jobs whose OTLP receiver is down"
    yield at_most(work, 2, ratio(times["down"], times["up"]))
