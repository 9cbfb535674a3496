"""What the conformance suite logs."""

from __future__ import annotations

import os
import shutil
import signal
import time
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.values import Audio, Histogram, Image, Table, Tensor, Text, Value, Video
from burn_telemetry._run.run import Run

CONFIG = {"lr": 0.125, "model": {"depth": 3, "kind": "mlp", "widths": [8, 4], "head": None}}
PATIENCE = 90.0
CURVE = [(step, 1 / (step + 3)) for step in range(300)]
GOING_BACK = [(400, 1.0), (420, 2.0), (410, 3.0), (410, 4.0), (5, 5.0)]
NON_FINITE = list(enumerate([1.0, float("nan"), float("inf"), float("-inf"), 2.0], 430))
INTEGERS = list(enumerate([0, -7, 2**40, 2**63 - 1], 440))
# Several differ only in what a backend might replace, fold or use for itself.
ODD_NAMES = (
    *("step", "epoch", "time", "_step", "_runtime", "Acc", "acc", "a b", "a_b", "a.b", "a:b"),
    *("top-1 (%)", "1st", "λ/損失", "μ/損失", "../up", "/root", "a*", 'say "hi"', "x" * 200),
)
ODD_VALUES = {name: 9000.5 + number for number, name in enumerate(ODD_NAMES)}

_PIXELS = np.arange(16 * 24 * 3).reshape(16, 24, 3).astype(np.uint8)
VALUES: dict[type, Value] = {
    Text: Text("a first line\nand a sécond"),
    Image: Image(_PIXELS, caption="a ramp"),
    Histogram: Histogram(np.arange(100.0), bins=10),
    Tensor: Tensor(np.arange(24, dtype=np.float32).reshape(2, 3, 4)),
    Table: Table([["cat", 1, 0.5], ["dog", 2, 0.25]], columns=["label", "n", "p"]),
    Video: Video(np.stack([np.full((16, 24, 3), shade, np.uint8) for shade in (0, 120, 240)])),
    Audio: Audio(np.linspace(-0.5, 0.5, 800, dtype=np.float32), 8000),
}
VALUES_STEP = 460
#: The curves after `log_a_rollback` and `log_a_restart`.
REWOUND = {
    "loss": list(enumerate([10.0, 11.0, 32.0, 33.0, 34.0, 55.0, 56.0])),
    "score": list(enumerate([20.0, 21.0, 42.0, 43.0, 44.0, 45.0, 46.0, 47.0])),
}


class FutureRecord(NamedTuple):
    """A kind of record that a later version might add."""

    time: float


class SlowRecord:
    """Takes `seconds` to unpickle or to copy, as a long video does to encode."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __reduce__(self) -> tuple[Any, ...]:
        return _compute, (self.seconds,)


def _compute(seconds: float) -> FutureRecord:
    """Uses a fifth of a core, as on a crowded machine."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        enough = time.thread_time() + 0.01
        while time.thread_time() < enough:
            pass
        time.sleep(0.04)
    return FutureRecord(0.0)


def name_of(kind: type) -> str:
    return f"sample/{kind.__name__.lower()}"


def start(destination: Destination, folder: Path, **options: Any) -> Run:
    """Strict by default, so that a destination's failure fails the test with its cause."""
    options = {"strict": True, "close_timeout": PATIENCE, **options}
    return Run([destination], folder, folder.name, CONFIG, **options)


def log_curve(run: Run, points: list[tuple[int, Any]], name: str = "train/loss") -> None:
    for step, value in points:
        run.log({name: value}, step)


def log_everything(run: Run, scratch: Path) -> None:
    run.expect(steps=500, epochs=2)
    run.define("train/loss", unit="nats", format=".3f", goal="min")
    run.log_params({"optimizer": "sgd"})
    log_curve(run, CURVE[:100])
    run.flush()
    log_curve(run, CURVE[100:])
    run.end_epoch()
    log_curve(run, GOING_BACK, "back")
    log_curve(run, NON_FINITE, "wild")
    log_curve(run, INTEGERS, "count")
    run.log(ODD_VALUES, 450, counters={"token": 1 << 33})
    run.log({name_of(kind): value for kind, value in VALUES.items()}, VALUES_STEP)
    run.log({"empty": Histogram(np.array([np.nan])), "blank": Tensor(np.zeros(0))}, VALUES_STEP)
    (checkpoint := scratch / "model.pt").write_bytes(b"weights")
    run.log_artifact(checkpoint)
    run.alias("model.pt", "best")


def log_what_may_be_refused(run: Run, scratch: Path) -> None:
    """Each is larger than some backends or proxies take, and has "refused" in its name."""
    run.log_params({"refused": "x" * 20_000, "taken": 1})
    run.log({"refused/text": "words " * 20_000}, 4)
    (checkpoint := scratch / "refused.pt").write_bytes(bytes(2 << 20))
    run.log_artifact(checkpoint)


def log_a_rollback(run: Run) -> None:
    for step in range(5):
        run.log({"loss": 10.0 + step, "score": 20.0 + step}, step)
    run.log({"abandoned": 1.0}, 4)
    run.flush()
    run.rewind(2)
    for step in range(2, 8):
        run.log({"loss": 30.0 + step, "score": 40.0 + step}, step)


def log_a_restart(run: Run) -> None:
    run.rewind(5, names=["loss"])
    log_curve(run, [(5, 55.0), (6, 56.0)], "loss")


def log_and_die(destination: Destination, folder: Path) -> NoReturn:
    """Dies at the worst moment: after a `flush`, and before its state was stored."""
    run = start(destination, folder)
    cursors, saved = RunFolder(folder).cursors, folder.with_name("cursors")
    log_curve(run, CURVE[:20])
    run.flush()
    shutil.copytree(cursors, saved)
    log_curve(run, CURVE[20:40])
    run.flush()
    shutil.copytree(saved, cursors, dirs_exist_ok=True)
    log_curve(run, CURVE[40:60])
    os.kill(os.getpid(), signal.SIGKILL)
    raise SystemExit
