"""`burn-telemetry report`."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from burn_telemetry._cli import viewing
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.points import extent_of
from burn_telemetry._compare.sweep import warn_of_damage
from burn_telemetry._report.document import require_extra
from burn_telemetry._report.page import Page

# A watched page is rewritten after this many seconds at the latest. See `isAbandoned` in follow.js.
_SIGN_OF_LIFE = 45.0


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
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    path = Path(os.path.expanduser(args.output))
    if path.suffix.lower() not in (".html", ".htm"):
        args.parser.error(f"the output must end in .html, not {args.output!r}")
    require_extra()
    finder, page = viewing.finder(args), Page(args.curves)

    def write(entries: list[Entry], interval: float | None = None) -> None:
        ranking = viewing.ranking(args, entries, guess=True)
        title = args.title or _title(finder.roots, entries)
        text = page.render(ranking, title, interval, finder.unfinished)
        with viewing.replacing(path) as draft:
            draft.write_bytes(text.encode())

    shown: list[Entry] = []
    written: object = None
    written_at = 0.0

    def update(entries: list[Entry]) -> None:
        nonlocal shown, written, written_at
        extents = [(e.name, e.status, e.state and extent_of(e.state)) for e in entries]
        if extents != written or time.monotonic() > written_at + _SIGN_OF_LIFE:
            write(entries, viewing.interval(args))
            shown, written, written_at = entries, extents, time.monotonic()
            viewing.tell(args, f"keeping {args.output} up to date until every job has ended")

    try:
        with _stopped_by_sigterm() if args.watch else contextlib.nullcontext():
            entries = viewing.read_or_watch(args, finder.read, update, partial(viewing.tell, args))
    except (KeyboardInterrupt, SystemExit):
        if shown:
            write(shown)  # so that an open page says that it is no longer kept up to date
        raise
    write(entries)
    viewing.tell_written(args, path, {"runs": len(entries)})
    warn_of_damage(entry for entry in entries if not entry.too_new)
    viewing.fail_if_too_new(entries)
    return 0


@contextlib.contextmanager
def _stopped_by_sigterm() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _title(roots: list[Path], entries: list[Entry]) -> str:
    names = []
    for root in (root.resolve() for root in roots[:3]):
        # Hydra's folders are named after the time, below one named after the day.
        dated = not any(map(str.isalpha, root.name + root.parent.name))
        names.append(f"{root.parent.name}/{root.name}" if dated else root.name)
    projects = {str(entry.project) for entry in entries if entry.project}
    prefix = f"{projects.pop()}: " if len(projects) == 1 else ""
    return prefix + ", ".join(names) + ", ..." * (len(roots) > 3)
