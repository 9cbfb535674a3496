"""`burn-telemetry report`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from burn_telemetry._cli import viewing
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.sweep import warn_of_damage
from burn_telemetry._report.page import render


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    parser.add_argument(
        "-o", "--output", default="report.html", metavar="FILE", help="(default: report.html)"
    )
    viewing.add_ranking(parser)
    parser.add_argument(
        "--curves",
        action="append",
        default=[],
        metavar="GLOB",
        help="the metrics to draw; may be repeated (default: as many as fit)",
    )
    parser.add_argument("--title", help="(default: the project and the folder's name)")
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    path = Path(os.path.expanduser(args.output))
    if path.suffix.lower() not in (".html", ".htm"):
        args.parser.error(f"the output must end in .html, not {args.output!r}")
    finder = viewing.finder(args)
    entries = finder.read()
    ranking = viewing.ranking(args, entries, guess=True)
    with viewing.replacing(path) as draft:
        page = render(ranking, args.title or _title(finder.roots, entries), args.curves)
        draft.write_bytes(page.encode())
    viewing.tell_written(args, path, {"runs": len(entries)})
    warn_of_damage(entry for entry in entries if not entry.too_new)
    viewing.fail_if_too_new(entries)
    return 0


def _title(roots: list[Path], entries: list[Entry]) -> str:
    names = []
    for root in (root.resolve() for root in roots[:3]):
        # Hydra's folders are named after the time, below one named after the day.
        dated = not any(map(str.isalpha, root.name + root.parent.name))
        names.append(f"{root.parent.name}/{root.name}" if dated else root.name)
    projects = {str(e.state.info.project) for e in entries if e.state and e.state.info.project}
    prefix = f"{projects.pop()}: " if len(projects) == 1 else ""
    return prefix + ", ".join(names) + ", ..." * (len(roots) > 3)
