"""How much logging every step slows a real training step of one millisecond.

A shared machine changes speed by half from one second to the next. So each logged stretch is
compared with the unlogged steps just before and after it, and a control shows the noise.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

import burn_telemetry as bt
from benchmarks import loggers
from benchmarks.loggers import FOUR, THREE, Logger, Ours
from benchmarks.measure import Result, Spread, at_most, in_turns, print_table
from examples.digits.receiver import Receiver

ROUNDS = 21
# Destinations deliver once a second, so that many steps hold one whole delivery.
STEPS = 1000
OURS, WITH_WANDB = "TensorBoard, Rerun and OTLP", "those and W&B"


def training_step(batch: int) -> Callable[[], float]:
    torch.manual_seed(0)
    layers = (torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs, labels = torch.randn(batch, 64), torch.randint(10, (batch,))

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def resized(batch: int) -> int:
    """The batch size at which a step now takes 1 ms.

    Each round asks again: the machine changes speed, and a longer step would flatter us.
    """
    for _ in range(3):
        batch = max(1, round(batch * 1e-3 / seconds_of(training_step(batch), 100).mean()))
    return batch


def seconds_of(step: Callable[[], object], count: int) -> np.ndarray:
    marks = [time.perf_counter()]
    for _ in range(count):
        step()
        marks.append(time.perf_counter())
    return np.diff(marks)


class Sample(NamedTuple):
    unlogged: float
    slowdown: float
    tail: float


class Turn:
    def __init__(self, logger: Logger | None, steps: int) -> None:
        self.logger, self.steps = logger, steps
        self.data = loggers.metrics()
        self.step, self.batch = 0, 256

    def __call__(self) -> Sample:
        self.batch = resized(self.batch)
        self.train = training_step(self.batch)
        before = seconds_of(self.train, self.steps // 2)
        step = self._logged_step if self.logger else self.train
        # Not timed: it builds up the backlog that the timed steps leave behind.
        seconds_of(step, self.steps)
        logged = seconds_of(step, self.steps)
        if self.logger:
            self.logger.flush()
        plain = np.concatenate([before, seconds_of(self.train, self.steps // 2)])
        tail = np.percentile(logged, 99) / np.percentile(plain, 99)
        return Sample(plain.mean(), logged.mean() / plain.mean(), tail)

    def _logged_step(self) -> None:
        self.logger.log({**self.data, "train/metric_0": self.train()}, self.step)
        self.step += 1


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    torch.set_num_threads(1)
    # At their usual pace, these two's deliveries would miss most turns, and so the median.
    with patch.object(bt.Rerun, "interval", 1.0), patch.object(bt.OTel, "interval", 1.0):
        turns = {
            "no logging (the control)": Turn(None, STEPS),
            "the journal only": Turn(Ours(root), STEPS),
            OURS: Turn(Ours(root, THREE, receiver), STEPS),
            WITH_WANDB: Turn(Ours(root, FOUR, receiver), STEPS),
            "the four SDKs in a row": Turn(loggers.Sdks(root, FOUR, receiver), STEPS // 5),
        }
        logging = [turn for turn in turns.values() if turn.logger]
        for turn in logging:
            turn.logger.flush()  # waits until it is open
        samples = in_turns(turns, ROUNDS)
    for turn in logging:
        turn.logger.close()
        turn.logger.verify(turn.step * 10)
    slowdown = {name: Spread.of(s.slowdown for s in taken) for name, taken in samples.items()}
    tail = {name: Spread.of(s.tail for s in taken) for name, taken in samples.items()}
    took = np.median([s.unlogged for taken in samples.values() for s in taken])
    print_table(
        (f"a step of {took * 1e3:.2f} ms, with", "mean step", "99th-percentile step"),
        [(name, slowdown[name], tail[name]) for name in samples],
    )
    yield at_most("a 1 ms step, logged to TensorBoard, Rerun and OTLP", 1.10, slowdown[OURS])
    yield at_most("the same with W&B too", 1.15, slowdown[WITH_WANDB])
    yield at_most("its 99th-percentile step", 2, tail[WITH_WANDB])
