"""Saving checkpoints as a training would, and seeing what is left."""

import contextlib
import os
from pathlib import Path
from unittest import mock

import burn_telemetry as bt
from burn_telemetry._cli import verify


def save(run, name, text="weights", **options):
    source = Path(f"saved-{os.getpid()}")
    source.write_text(text)
    return run.log_artifact(source, name, **options)


def train(run, *steps, names=("ck/{}.pt",), text="weights"):
    for step in steps:
        run.log({"loss": 1.0}, step)
        for name in names:
            save(run, name.format(step), text)


def on_disk(folder="run"):
    """The files in `artifacts/`, without links."""
    root = Path(folder, "artifacts")
    files = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return sorted(path.relative_to(root).as_posix() for path in files)


def held(folder="run", rank=0):
    return {name: path.read_text() for name, path in bt.load(folder, rank=rank).artifacts.items()}


def damage(folder="run"):
    return verify._report(Path(folder))["problems"]


def open_ranks(count, launch=0, **options):
    """The ranks of one job, all in this process."""
    runs = []
    for rank in range(count):
        variables = {"RANK": rank, "WORLD_SIZE": count, "MASTER_PORT": 1000 + launch}
        variables = {name: str(value) for name, value in variables.items() if count > 1}
        with mock.patch.dict(os.environ, variables):
            runs.append(bt.Run(dir="run", name="job", **options))
    return runs


@contextlib.contextmanager
def ranks(count, status="finished", **options):
    runs = open_ranks(count, **options)
    try:
        yield runs
    finally:
        for run in reversed(runs):
            run.close(status)
