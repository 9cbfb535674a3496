"""What logging adds in CPU time: to a sweep, and beside trackio."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import burn_telemetry as bt
from benchmarks.measure import Result, Spread, at_most, in_turns, print_table, ratio
from examples.digits.receiver import Receiver

ROUNDS = 3
JOBS = 1000
CALLS = 20_000
WAYS = {"without us": (), "with us": ("+logger=none",)}

APP = """
import resource, sys, hydra
with_us = "+logger=none" in sys.argv
if with_us:
    import burn_telemetry as bt

@hydra.main(version_base=None)
def main(cfg):
    if with_us:
        with bt.start(cfg):
            pass

main()
own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
with open("/proc/self/status") as status:
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
print(sum(own[:2]) + sum(children[:2]), peak * 1024 / 1e6)
"""

# Each prints its CPU time for one call, opening and closing included, and the points read back.
TRACKER = """
import os, sys, time
{setup}
row = {{f"train/metric_{{index}}": 1 / (index + 3) for index in range(10)}}
started = time.process_time()
run = {open}
for step in range({calls}):
    run.log(row, step=step)
{close}
print((time.process_time() - started) / {calls}, {points})
"""
TRACKERS = {
    "burn-telemetry": TRACKER.format(
        setup="from burn_telemetry import Run, load",
        open="Run(dir='run')",
        close="run.close()",
        points="sum(map(len, map((h := load('run')).series, h.names)))",
        calls=CALLS,
    ),
    "trackio": TRACKER.format(
        setup="os.environ.update(TRACKIO_DIR=os.path.abspath('run'), HF_HUB_OFFLINE='1')\n"
        "import json, sqlite3, trackio",
        open="trackio.init('p', auto_log_gpu=False, auto_log_cpu=False, embed=False)",
        close="run.finish()",
        points="sum(len(json.loads(row)) for (row,) in "
        "sqlite3.connect('run/p.db').execute('select metrics from metrics'))",
        calls=CALLS,
    ),
}


def run(root: Path, receiver: Receiver) -> Iterator[Result]:
    yield from multirun(root)
    yield from trackers(root)


def multirun(root: Path) -> Iterator[Result]:
    def sweep(*overrides: str) -> list[float]:
        folder = Path(tempfile.mkdtemp(dir=root))
        costs = python(APP, folder, "-m", f"+seed=range({JOBS})", "hydra.sweep.dir=s", *overrides)
        assert not overrides or len(bt.load_sweep(folder / "s").runs) == JOBS
        return costs

    # Side by side, as a sweep takes minutes and a shared machine changes speed sooner.
    with ThreadPoolExecutor(2) as pool:
        rounds = [list(pool.map(lambda words: sweep(*words), WAYS.values())) for _ in range(ROUNDS)]
    samples = dict(zip(WAYS, zip(*rounds, strict=True), strict=True))
    theirs, ours = (list(zip(*taken, strict=True)) for taken in samples.values())
    rows = [(n, *map(Spread.of, zip(*taken, strict=True))) for n, taken in samples.items()]
    print_table((f"a multirun of {JOBS:,} empty jobs", "CPU s", "peak MB"), rows)
    for index, (what, limit) in enumerate((("CPU time", 1.3), ("memory", 1.5))):
        work = f"a multirun of {JOBS:,} empty jobs, to the same app without us: {what}"
        yield at_most(work, limit, ratio(ours[index], theirs[index]))


def trackers(root: Path) -> Iterator[Result]:
    def whole_run(code: str) -> tuple[float, float]:
        folder = Path(tempfile.mkdtemp(dir=root))
        seconds, points = python(code, folder)
        assert points == CALLS * 10
        files = [path for path in (folder / "run").rglob("*") if path.is_file()]
        return seconds * 1e6, sum(path.stat().st_size for path in files) / points

    if importlib.util.find_spec("trackio") is None:
        yield Result("a whole run, against trackio", "faster", "trackio is not installed", False)
        return
    samples = in_turns({name: partial(whole_run, code) for name, code in TRACKERS.items()}, ROUNDS)
    rows = [(n, *map(Spread.of, zip(*taken, strict=True))) for n, taken in samples.items()]
    print_table((f"a run of {CALLS:,} calls", "CPU µs a call", "bytes a point"), rows)
    ours, theirs = ([cost for cost, _ in taken] for taken in samples.values())
    lead = ratio(theirs, ours)
    yield Result("a whole run, against trackio", "faster", f"{lead} times", lead.median > 1)


def python(code: str, folder: Path, *arguments: str) -> list[float]:
    """The numbers on the program's last line."""
    (folder / "program.py").write_text(code)
    # None of trackio's variables may send it to a server.
    env = {name: value for name, value in os.environ.items() if not name.startswith("TRACKIO_")}
    command = [sys.executable, "program.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.splitlines()[-1].split()]
