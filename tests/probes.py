"""A destination that shows what it was given and fails on request, and real child processes."""

import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import burn_telemetry as bt
from burn_telemetry._process.system import path_of
from burn_telemetry.records import Scalars

ROOT = Path(__file__).parents[1]
needs_paths = pytest.mark.skipif(path_of(0) is None, reason="open files have no known path")


@dataclass(kw_only=True)
class Probe(bt.Destination):
    """Calls `before[method]`, if it is set, at the start of each of its methods."""

    every: float = 0.01

    def __post_init__(self):
        super().__post_init__()
        self.before = {}
        self.batches = []
        self.status = None

    @property
    def interval(self):
        return self.every

    @property
    def records(self):
        return [record for batch in self.batches for record in batch]

    def points(self, name):
        rows = (r for r in self.records if isinstance(r, Scalars) and name in r.names)
        return [(row.step, row.values[row.names.index(name)]) for row in rows]

    def open(self, run):
        self.before.get("open", int)()
        self.run = run

    def write(self, records):
        self.before.get("write", int)()
        self.batches.append(records)

    def flush(self):
        self.before.get("flush", int)()

    def close(self, status):
        self.before.get("close", int)()
        self.status = status


def raising(error):
    def fault():
        raise error

    return fault


def wait_for(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def python(code, *args, **options):
    """Runs `code` in a new interpreter that has imported `bt`."""
    source = f"import os, signal, sys\nimport burn_telemetry as bt\n{textwrap.dedent(code)}"
    command = [sys.executable, "-c", source, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def notices(caplog):
    return [r.getMessage() for r in caplog.records if r.name == "burn_telemetry"]
