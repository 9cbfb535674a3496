"""Runs the benchmarks named on the command line, or all, and prints Markdown tables."""

from __future__ import annotations

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import print_results
from examples.digits.receiver import Receiver

PARTS = (
    "calls",
    "shapes",
    "throughput",
    "training",
    "share",
    "footprint",
    "reading",
    "sweeps",
    "deciding",
    "importing",
    "restarts",
    "layers",
    "saving",
    "filtering",
    "overhead",
    "children",
    "outage",
    "remote",
    "fetching",
    "report",
)


def main(parts: list[str]) -> None:
    if unknown := [part for part in parts if part not in PARTS]:
        sys.exit(f"there is no benchmark {unknown[0]!r}: use any of {', '.join(PARTS)}")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}\n")
    for part in parts or PARTS:
        print(part, file=sys.stderr)
        with tempfile.TemporaryDirectory() as root, Receiver(Path(root, "otlp")) as receiver:
            os.environ["BURN_TELEMETRY_CACHE"] = str(Path(root, "cache"))
            print_results(importlib.import_module(f"benchmarks.{part}").run(Path(root), receiver))


if __name__ == "__main__":
    main(sys.argv[1:])
