"""`burn-telemetry import`."""

from __future__ import annotations

import argparse
import shlex
from collections import Counter
from pathlib import Path

from burn_telemetry._cli import viewing
from burn_telemetry._compare.terminal import Terminal, line
from burn_telemetry._compare.wording import counted
from burn_telemetry._import.importing import import_runs
from burn_telemetry._model.notices import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a folder with old logs at any depth; it is only read"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="the folder for the runs"
    )
    parser.add_argument(
        "--redact",
        action="append",
        default=[],
        metavar="GLOB",
        help="further keys whose values are secret; may be repeated",
    )
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    outcomes, passed_over = import_runs(Path(args.source), Path(args.output), args.redact)
    changes = Counter(outcome.change for outcome in outcomes)
    if args.json:
        viewing.print_json({"runs": [o._asdict() for o in outcomes], "passed_over": passed_over})
    else:
        for text in passed_over:
            warn(f"passed over {text}")
        for outcome in outcomes:
            for problem in outcome.problems:
                warn(f"{outcome.name}: {problem}")
        census = ", ".join(f"{count} {change}" for change, count in changes.items())
        points = counted(sum(outcome.points for outcome in outcomes), "point")
        Terminal().show(
            [
                line(f"{counted(len(outcomes), 'run')} ({census}); added {points}."),
                line(f"To see them: burn-telemetry ls {shlex.quote(args.output)}"),
            ]
        )
    return 1 if changes["refused"] else 0
