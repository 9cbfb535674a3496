"""The CPU time that logging takes in a training loop, as a share of the step's."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import psutil
import torch

from benchmarks import loggers
from benchmarks.loggers import THREE, Floor, Logger, Ours
from benchmarks.measure import Result, Spread, at_most, print_table, ratio
from benchmarks.training import training_step
from examples.digits.receiver import Receiver

# A round ends with a flush, so that all its points are paid for. A training has no such extra
# deliveries, so a round is several times the longest interval of a destination.
ROUNDS, STEPS, WARM_UP, STRETCH = 5, 20_000, 6000, 500
STEP, LOG, FLOOR, ELSEWHERE = "the step", "`log`", "the floor", "all our threads and processes"


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    """The receiver takes each request on a new thread of this process, whose time is not ours."""
    handle, in_receiver = ThreadingHTTPServer.process_request_thread, []

    def handle_and_note(*arguments: Any) -> None:
        handle(*arguments)
        in_receiver.append(time.thread_time())

    with patch.object(ThreadingHTTPServer, "process_request_thread", handle_and_note):
        yield from measure(root, receiver, in_receiver)


def measure(root: Path, receiver: Receiver, in_receiver: list[float]) -> Iterator[Result]:
    torch.set_num_threads(1)
    data, clock, batch = loggers.metrics(), time.thread_time, 256
    # These are the caller's thread and the receiver's.
    other_threads, other_processes = threading.enumerate(), psutil.Process().children()
    ours, floor = Ours(root, THREE, receiver), Floor(root)

    def background() -> Counter[str]:
        threads = {
            thread: time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
            for thread in threading.enumerate()
            if thread in other_threads or thread.name.startswith("bt-")
        }
        children = set(psutil.Process().children(True)) - set(other_processes)
        total = time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)
        total -= sum(threads.pop(thread, 0.0) for thread in other_threads) + sum(in_receiver)
        return Counter({ELSEWHERE: total, **{f"`{t.name}`": s for t, s in threads.items()}})

    def loop(train: Callable[[], float], logger: Logger, steps: range) -> tuple[float, float]:
        in_steps = in_log = 0.0
        for step in steps:
            started = clock()
            row = {**data, "train/metric_0": train()}
            trained, ready = clock(), clock()
            logger.log(row, step)
            # Reading the clock is a system call, whose cost is taken off again.
            in_log += clock() - ready - (ready - trained)
            in_steps += trained - started
        return in_steps / len(steps), in_log / len(steps)

    def paced(logger: Logger, steps: range) -> tuple[float, float]:
        """As `loop`. The machine changes speed, so each stretch sizes the next one's step."""
        nonlocal batch
        stretches = []
        for start in range(0, len(steps), STRETCH):
            stretches.append(loop(training_step(batch), logger, steps[start : start + STRETCH]))
            batch = max(1, round(batch * 1e-3 / stretches[-1][0]))
        return fmean(step for step, _ in stretches), fmean(log for _, log in stretches)

    def turn(steps: range) -> dict[str, float]:
        before = background()
        step, log = paced(ours, steps)
        ours.flush()
        time.sleep(0.1)  # the receiver's last thread ends
        spent = {name: seconds / len(steps) for name, seconds in (background() - before).items()}
        return {STEP: step, FLOOR: paced(floor, range(2 * STRETCH))[1], LOG: log, **spent}

    turn(range(WARM_UP))  # the workers import their SDKs
    end = WARM_UP + ROUNDS * STEPS
    turns = [turn(range(start, start + STEPS)) for start in range(WARM_UP, end, STEPS)]
    ours.close()
    floor.close()
    ours.verify(end * len(data))
    cost = {name: [found.get(name, 0.0) for found in turns] for name in turns[0]}
    rows = [(name, Spread.of(s * 1e6 for s in seconds)) for name, seconds in cost.items()]
    print_table(("CPU time for each step", "µs"), rows)
    ours_in_all = [found[LOG] + found[ELSEWHERE] for found in turns]
    share = ratio([100 * seconds for seconds in ours_in_all], cost[STEP])
    print_table(("share of the step", "%"), [("all our work", share)])
    work = "all our work in a 1 ms step, with TensorBoard, Rerun and OTLP, to the bare floor"
    yield at_most(work, 2, ratio(ours_in_all, cost[FLOOR]))
