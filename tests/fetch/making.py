"""Runs with a little of everything."""

import contextlib
import json
import os
from pathlib import Path

import numpy as np

import burn_telemetry as bt
from burn_telemetry._journal.layout import RunFolder

PICTURE = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)


def open_run(folder, lr=0.1, **options):
    options = {"name": Path(folder).name, "save_code": "none", "process_hooks": False, **options}
    return bt.Run(options.pop("destinations", []), dir=folder, config={"lr": lr}, **options)


def numbers(folder, steps=50, lr=0.1, **options):
    with open_run(folder, lr, **options) as run:
        for step in range(steps):
            run.log({"loss": lr + 1 / (step + 1)}, step=step)
    return run


def rich(folder, lr=0.1, fail=False, **options):
    """Numbers, a rewind, media, a file, a folder and an alias."""
    Path("weights.pt").write_bytes(f"weights at {lr}".encode() * 1000)
    Path("shards/deep").mkdir(parents=True, exist_ok=True)
    Path("shards/a").write_text("first")
    Path("shards/deep/b").write_text("second")
    with contextlib.suppress(ZeroDivisionError), open_run(folder, lr, **options) as run:
        for step in range(300):
            run.log({"loss": lr + 1 / (step + 1), "acc": step / 300}, step=step)
        run.rewind(250)
        run.log({"loss": lr, "picture": bt.Image(PICTURE), "words": "so far"}, step=250)
        run.log_artifact("weights.pt", "ckpt/model.pt")
        run.log_artifact("shards")
        run.alias("ckpt/model.pt", "best")
        if fail:
            raise ZeroDivisionError("no batch")
    return run


def leave_as_killed(folder):
    """Takes away the end record, and leaves the heartbeat of a machine that has gone silent."""
    segment = RunFolder(Path(folder)).segments()[-1]
    os.truncate(segment.path, segment.path.read_bytes().rfind(b'{"type":"end"') - 7)
    RunFolder(Path(folder)).summary.unlink()
    beat = {"machine": "elsewhere", "pid": 1, "birth": "1", "pulse": 1e9}
    segment.heartbeat.write_text(json.dumps(beat))
