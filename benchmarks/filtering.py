"""A filter over 10,000 runs beside DuckDB on the same table.

Each contender is a process of its own, and is measured by its CPU time, start-up included.
"""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_table, ratio
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.fields import fields_of

RUNS, ROUNDS = 10_000, 7
MODELS = ("vit", "resnet", "mlp", "unet")
#: Our filters, and the same in SQL.
FILTERS = {
    "narrow": (
        ["lr>=1e-2", "model=vit", "val/loss<0.1"],
        """"config.lr" >= 1e-2 AND "config.model" = 'vit' AND "last(val/loss)" < 0.1""",
    ),
    "wide": (
        ["lr>=1e-3", "model=vit,resnet"],
        """"config.lr" >= 1e-3 AND "config.model" IN ('vit', 'resnet')""",
    ),
}
DUCKDB = """
import duckdb, json, sys
# `ls` prints a run's own fields and the keys that vary, and so no more is asked for here.
columns = "COLUMNS('^(run[.]|config[.](lr|model|seed)$)')"
found = duckdb.sql(f"SELECT {columns} FROM '{sys.argv[1]}' WHERE {sys.argv[2]}")
print(json.dumps([dict(zip(found.columns, row)) for row in found.fetchall()]))
"""


def make_runs(root: Path, count: int = RUNS) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        config = {
            "lr": 10 ** random.uniform(-5, -1),
            "model": MODELS[number % 4],
            "seed": number % 5,
            "data": {f"option{index}": index for index in range(20)},
        }
        folder = root / f"{number // 100}/{number % 100}"
        with bt.Run(dir=folder, name=f"run{number}", config=config, save_code="none") as run:
            for step in range(3):
                run.log({"train/loss": random.random(), "val/loss": random.random()}, step)


def cpu_time(root: Path, *arguments: str | Path) -> tuple[float, int]:
    """Of Python with these arguments, and how many rows it printed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"BURN_TELEMETRY_CACHE": str(root / "cache")}
    command = [sys.executable, *arguments]
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), len(json.loads(printed))


def measure(root: Path) -> list[Result]:
    runs, table = root / "runs", root / "runs.parquet"
    pd.DataFrame(map(fields_of, Finder(runs, indexed=False).read())).to_parquet(table)
    ls = ("-m", "burn_telemetry", "ls", runs, "--json")
    rows, results = [("first read", RUNS, f"{cpu_time(root, *ls)[0]:.1f}", "")], []
    for name, (filters, sql) in FILTERS.items():
        flags = [word for each in filters for word in ("--where", each)]
        contenders = {
            "ours": lambda flags=flags: cpu_time(root, *ls, *flags),
            "DuckDB": lambda sql=sql: cpu_time(root, "-c", DUCKDB, table, sql),
        }
        samples = in_turns(contenders, ROUNDS)
        (matches,) = {count for taken in samples.values() for _, count in taken}
        ours, theirs = ([seconds for seconds, _ in taken] for taken in samples.values())
        rows.append((f"{name} filter", matches, Spread.of(ours), Spread.of(theirs)))
        work = f"a filter that picks {matches:,} of {RUNS:,} runs, against DuckDB"
        results.append(at_most(work, 3, ratio(ours, theirs)))
    print_table(("`ls --json`", "runs", "CPU seconds", "DuckDB"), rows)
    return results


def run(root: Path, receiver: object) -> list[Result]:
    make_runs(root / "runs")
    return measure(root)
