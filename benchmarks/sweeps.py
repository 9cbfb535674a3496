"""Reading, resuming and ranking runs of every shape and state, in CPU time."""

from __future__ import annotations

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_costs, ratio
from benchmarks.reading import write_run
from benchmarks.shapes import FIXED, KEYS, SUBSET, ZEROS
from burn_telemetry._cli.main import main
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._read.journals import ColumnsFollower
from burn_telemetry._read.summary import Follower

ROUNDS = 5
RUNS, STEPS, METRICS = 100, 20_000, 10
CALLS = 20_000
COMPARED = 1000

LONG = """
import os, sys
import burn_telemetry as bt
run = bt.Run(dir=sys.argv[1])
row = {f"metric{index}": 0.5 for index in range(10)}
for step in range(int(sys.argv[2])):
    run.log(row, step)
"""
# Each reader gets a fresh process, and its imports and DuckDB's start are not timed.
# All give the steps and the values of one metric as arrays. `load_sweep` also labels each point
# with its run, which DuckDB does not.
ONE_METRIC = """
import sys, time
from pathlib import Path
{imports}
root, started = Path(sys.argv[1]), time.process_time()
{work}
print(time.process_time() - started, sum(map(len, steps)), sum(each.sum() for each in values))
"""
DUCKDB = ONE_METRIC.format(
    imports="import duckdb\nduckdb.sql('select 1').fetchnumpy()",
    work="query = f\"select step, metric3 from read_parquet('{root}/*.parquet')\"\n"
    "steps, values = ([column] for column in duckdb.sql(query).fetchnumpy().values())",
)
LOAD = ONE_METRIC.format(
    imports="import burn_telemetry._read.load\nfrom burn_telemetry import load",
    work="every = (load(folder).series('metric3') for folder in (root / 'runs').iterdir())\n"
    "steps, values = zip(*((series.step, series.value) for series in every))",
)
LOAD_SWEEP = ONE_METRIC.format(
    imports="import pandas\nfrom burn_telemetry import load_sweep",
    work="frame = load_sweep(root / 'runs').to_frame('metric3')\n"
    "steps, values = [frame['step']], [frame['value']]",
)


def run(root: Path, _: object = None) -> Iterator[Result]:
    for part in (one_metric, after_shapes, resuming, comparing, watching):
        yield from part(Path(tempfile.mkdtemp(dir=root)))


def cpu(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def forget() -> None:
    shutil.rmtree(os.environ["BURN_TELEMETRY_CACHE"], ignore_errors=True)


def command(*arguments: object) -> str:
    with tempfile.TemporaryFile("w+") as out, patch("sys.stdout", out):
        assert main(list(map(str, arguments))) == 0
        out.seek(0)
        return out.read()


def one_metric(root: Path) -> Iterator[Result]:
    folders = [write_run(root / "runs" / str(job), STEPS, METRICS) for job in range(RUNS)]
    for folder in folders:
        history = bt.load(folder)
        series = [history.series(name) for name in history.names]
        table = {"step": series[0].step, "time": series[0].time} | {s.name: s.value for s in series}
        pq.write_table(pa.table(table), root / f"{folder.name}.parquet")
    total = sum(bt.load(folder).series("metric3").value.sum() for folder in folders)

    def timed(code: str, first: bool = False) -> float:
        forget() if first else read(code)
        return read(code)

    def read(code: str) -> float:
        output = subprocess.check_output([sys.executable, "-c", code, root])
        seconds, points, found = map(float, output.split())
        assert points == RUNS * STEPS
        assert np.isclose(found, total)
        return seconds

    contenders = {"DuckDB on Parquet": partial(timed, DUCKDB)}
    for name, code in {"`bt.load`": LOAD, "`load_sweep`": LOAD_SWEEP}.items():
        contenders[f"{name}, first read"] = partial(timed, code, True)
        contenders[f"{name}, read before"] = partial(timed, code)
    cost = in_turns(contenders, ROUNDS)
    print_costs(f"one metric of {RUNS} runs, in a fresh process", cost)
    theirs = cost.pop("DuckDB on Parquet")
    for name, seconds in cost.items():
        work = f"one metric of {RUNS} runs, {name}, to DuckDB"
        yield at_most(work, 4 if "first" in name else 1, ratio(seconds, theirs))


def after_shapes(root: Path) -> Iterator[Result]:
    draw = random.Random(0)
    rows = {
        FIXED: [{key: draw.random() for key in KEYS} for _ in range(CALLS)],
        SUBSET: [{key: draw.random() for key in KEYS if draw.random() < 0.5} for _ in range(CALLS)],
        ZEROS: [{key: max(0, draw.gauss(0, 1)) for key in KEYS} for _ in range(CALLS)],
    }

    def turn(calls: Sequence[dict[str, Any]]) -> list[float]:
        run = bt.Run(dir=tempfile.mkdtemp(dir=root))
        for step, row in enumerate(calls):
            run.log(row, step)
        # What a kill would leave, at its worst: no summary has been stored.
        killed = RunFolder(Path(shutil.copytree(run.dir, f"{run.dir}-killed")))
        killed.summary.unlink(missing_ok=True)
        killed.segment(0, 0).heartbeat.unlink()
        costs = [cpu(run.close), cpu(partial(command, "ls", killed.path))]
        costs.append(cpu(lambda: bt.load(run.dir).series(KEYS[7])))
        history = bt.load(run.dir)
        assert sum(len(history.series(name)) for name in KEYS) == sum(map(len, calls))
        return costs

    turn(rows[FIXED][:10])  # imports
    samples = in_turns({name: partial(turn, calls) for name, calls in rows.items()}, ROUNDS)
    for index, work in enumerate(("`close`", "`ls` of a killed run", "loading one series")):
        cost = {name: [costs[index] for costs in taken] for name, taken in samples.items()}
        print_costs(f"{work} after {CALLS:,} calls", cost)
        for name in (SUBSET, ZEROS):
            yield at_most(f"{work} after {name}, to {FIXED}", 3, ratio(cost[name], cost[FIXED]))


def resuming(root: Path) -> Iterator[Result]:
    def start(folder: Path, expected_step: int, steps: int = 1) -> float:
        """Until the first `log` has returned."""
        started = time.process_time()
        run = bt.Run(dir=folder)
        run.log({"metric0": 0.25})
        took = time.process_time() - started
        for _ in range(steps - 1):
            run.log({"metric0": 0.25})
        run.close("preempted")
        assert bt.load(folder).series("metric0")[-1].step == expected_step + steps - 1
        return took

    def long_run(killed: bool) -> float:
        folder = Path(tempfile.mkdtemp(dir=root))
        code = LONG + ("os.kill(os.getpid(), 9)" if killed else "run.close('failed')")
        done = subprocess.run([sys.executable, "-c", code, folder, str(10**6)])
        assert done.returncode == (-signal.SIGKILL if killed else 0)
        took = start(folder, 10**6)
        shutil.rmtree(folder)
        return took

    def new_run() -> float:
        return start(Path(tempfile.mkdtemp(dir=root)), 0)

    new_run()  # imports
    contenders = {"a new run": new_run, "1 million steps, failed": partial(long_run, False)}
    contenders["1 million steps, killed at full speed"] = partial(long_run, True)
    cost = in_turns(contenders, 3)
    print_costs("opening", cost)
    new = cost.pop("a new run")
    for name, seconds in cost.items():
        yield at_most(f"resuming {name}, to a new run", 5, ratio(seconds, new))
    chains = [[start(root / f"chain{c}", n * 1000, 1000) for n in range(51)] for c in range(ROUNDS)]
    later, earlier = ([chain[n] for chain in chains] for n in (50, 5))
    yield at_most("the 50th resume, to the 5th", 1.5, ratio(later, earlier))


def comparing(root: Path) -> Iterator[Result]:
    """The runs of a sweep are hard links to one journal. A live one has not grown meanwhile."""
    model = RunFolder(write_run(root / "model", STEPS, METRICS))
    with bt.Run(dir=root / "open") as live:
        live.define("metric0", goal="min")
        for step in range(STEPS):
            live.log({f"metric{index}": 1 / (step + 1) for index in range(METRICS)}, step)
        journal = RunFolder(live.dir).segment(0, 0)
        kinds = {
            "finished": [model.segment(0, 0).path, model.summary],
            "killed": [journal.path],
            "running": [journal.path, journal.heartbeat],
        }
        for status, files in kinds.items():
            for job in range(COMPARED):
                (folder := root / status / str(job) / "journal").mkdir(parents=True)
                identity = f'{{"id": "{job}", "name": "job{job}", "started": 0.0, "format": 2}}'
                (folder / "run.json").write_text(identity)
                for file in files:
                    os.link(file, folder / file.name)

        def compare(status: str) -> None:
            assert command("compare", root / status, "--json").count(f'"{status}"') >= COMPARED

        contenders = {status: partial(cpu, partial(compare, status)) for status in kinds}
        print_costs(f"the first `compare` of {COMPARED:,} runs", in_turns(contenders, 1))
        cost = in_turns(contenders, ROUNDS)
    print_costs("the same, asked again", cost)
    for status in ("killed", "running"):
        work = f"`compare` of {COMPARED:,} {status} runs again, to finished ones"
        yield at_most(work, 2, ratio(cost[status], cost["finished"]))


def watching(root: Path) -> Iterator[Result]:
    """The two followers that `show --watch` asks at each refresh."""
    row, sizes, read = {f"metric{index}": 0.5 for index in range(METRICS)}, [], FileSource.read

    def counting(source: FileSource, offset: int, size: int) -> bytes:
        sizes.append(len(data := read(source, offset, size)))
        return data

    with bt.Run(dir=root / "run") as run, patch.object(FileSource, "read", counting):
        folder = RunFolder(run.dir)
        columns, summaries, points = ColumnsFollower(folder), Follower(folder), 0
        for calls in (10**6, 100):
            for _ in range(calls):
                run.log(row)
            sizes.clear()
            points += calls
            assert len(columns.read(folder.segments())[0].unresolved("metric0")) == points
            assert summaries.summary(folder.segments()).metrics["metric0"].points == points
    work = "read by a refresh of `show --watch`, 100 steps after 1 million (115 MB)"
    yield at_most(work, 0.5, Spread.of([np.sum(sizes) / 1e6]), " MB")
