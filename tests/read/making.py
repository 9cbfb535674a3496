"""Stored runs with a past."""

import os
from pathlib import Path

import burn_telemetry as bt


def kill(run):
    """Leaves the journal as SIGKILL would at this moment."""
    journals = {path: path.stat().st_size for path in Path(run.dir, "journal").glob("*.journal")}
    summary = Path(run.dir, "journal/summary.json")
    before = summary.read_bytes() if summary.exists() else None
    run.close("failed")
    for path, size in journals.items():
        os.truncate(path, size)
    summary.unlink(missing_ok=True) if before is None else summary.write_bytes(before)


def attempt(end, *stretches, dir="run", **options):
    """Each stretch is the data of a `log` call and its steps, or a function that takes the run."""
    run = bt.Run(dir=dir, resume="always", **options)
    for stretch in stretches:
        if callable(stretch):
            stretch(run)
            continue
        data, steps = stretch
        for step in steps:
            run.log(data(step) if callable(data) else data, step)
    kill(run) if end == "killed" else run.close(end)
    return run


def curve(history, name, **options):
    series = history.series(name, **options)
    return list(zip(series.step.tolist(), series.value.tolist(), strict=True))


def journal(dir="run", attempt=0):
    return Path(dir, f"journal/r0-a{attempt}.journal")


def flip(path, offset):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 4]))
