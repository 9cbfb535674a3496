"""A multirun of empty jobs, against the same app without this package."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks.measure import Result, Spread, at_most, print_table

if TYPE_CHECKING:
    from examples.digits.receiver import Receiver

JOBS = 1000
APP = """
import hydra
{import_}
VERSION = {{"version_base": None}} if hydra.__version__.startswith("1.3") else {{}}

@hydra.main(config_path=".", config_name="config", **VERSION)
def main(cfg):
    {body}

main()
"""


def sweep(folder: Path, jobs: int, *, with_us: bool) -> tuple[float, float]:
    """CPU seconds and peak megabytes. With us, each job opens and closes a run."""
    folder.mkdir()
    body = "bt.start(cfg).close()" if with_us else "pass"
    app = APP.format(import_="import burn_telemetry as bt" * with_us, body=body)
    (folder / "app.py").write_text(app)
    (folder / "config.yaml").write_text("defaults: [_self_, logger: none]\n" * with_us + "seed: 0")
    command = [sys.executable, "app.py", "-m", f"seed=range({jobs})", "hydra.sweep.dir=out"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    assert len(list(folder.glob("out/*/journal"))) == jobs * with_us
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def run(root: Path, receiver: Receiver | None, jobs: int = JOBS) -> list[Result]:
    without = sweep(root / "without", jobs, with_us=False)
    ours = sweep(root / "with", jobs, with_us=True)
    work = f"a multirun of {jobs:,} empty jobs"
    rows = [("without us", *map(round, without)), ("with us", *map(round, ours))]
    print_table((work, "CPU seconds", "peak MB"), rows)
    return [
        at_most(f"{work}: CPU, against the app without us", 1.1, Spread.of([ours[0] / without[0]])),
        at_most(f"{work}: memory", 1.3, Spread.of([ours[1] / without[1]])),
    ]
