"""`burn-telemetry clean`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._cli.cleaning import (
    KINDS,
    Choice,
    Cleaning,
    Removal,
    clean,
    finish_removal,
    matches,
    unfinished_removals,
)
from burn_telemetry._compare.discovery import NoRuns
from burn_telemetry._compare.entry import UNREADABLE, Entry
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.terminal import Column, Terminal, line
from burn_telemetry._compare.wording import counted, listed
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._model.notices import warn
from burn_telemetry._remote.fetch.address import address_of
from burn_telemetry._remote.fetch.urls import Folder

_LISTED_FOR_A_RUN = 20


@dataclass
class _Report:
    """One run. `sizes` are from before anything was removed."""

    dir: str
    name: str
    status: str
    sizes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(KINDS, 0))
    removals: list[Removal] = field(default_factory=list)
    removed: bool = False
    remarks: list[str] = field(default_factory=list)
    error: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser, urls=False)
    parser.add_argument(
        "--artifacts",
        action="append",
        default=[],
        metavar="GLOB",
        help="artifacts by name, other than those that an alias names; may be repeated",
    )
    parser.add_argument(
        "--outputs", action="store_true", help="destinations' files that sync can write again"
    )
    parser.add_argument(
        "--runs", action="store_true", help="whole runs, but no file that the app wrote itself"
    )
    parser.add_argument("--yes", action="store_true", help="delete what is otherwise only listed")
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    choice = Choice(args.artifacts, args.outputs, args.runs)
    if args.yes and not any(choice):
        args.parser.error("say what to remove: --artifacts GLOB, --outputs or --runs")
    if any(address_of(given) or Folder(given).is_remote for given in args.dirs):
        args.parser.error("clean takes folders on this machine, and removes nothing at a URL")
    finder = viewing.finder(args)
    roots = [root.resolve() for root in finder.roots]
    left = [path for root in roots for path in unfinished_removals(root)] if args.runs else []
    for path in left if args.yes else ():
        finish_removal(path)
    if left and not args.yes:
        warn(f"{counted(len(left), 'removal')} broke off earlier, which --yes finishes.")
    try:
        entries = [entry for entry in finder.read() if entry.id or entry.status == UNREADABLE]
    except NoRuns:
        if not left:
            raise
        entries = []
    names: set[str] = set()
    # The runs below another come first, so that its folder can go with it.
    deepest_first = sorted(entries, key=lambda entry: str(entry.path), reverse=True)
    by_entry = {
        entry: _report(entry, choice, roots, args.yes, names)
        for entry in track(deepest_first, "removing" if args.yes else "measuring runs")
    }
    for glob in args.artifacts:
        if entries and not any(matches(name, [glob]) for name in names):
            known = listed(sorted(names), 5) or "none"
            warn(f"no artifact matches {glob!r}; the names are: {known}")
    reports = [by_entry[entry] for entry in entries]
    if args.json:
        viewing.print_json([_facts(report) for report in reports])
    else:
        terminal = Terminal()
        terminal.show(_removals(reports, args.yes) if any(choice) else _room(reports, terminal))
    return int(any(report.error for report in reports))


def _report(
    entry: Entry, choice: Choice, roots: Sequence[Path], delete: bool, names: set[str]
) -> _Report:
    """It adds the names of the run's artifacts to `names`."""
    report = _Report(str(entry.path), entry.name, entry.status)
    # A sweep's plan also leads to runs that its jobs stored elsewhere.
    if any(choice) and not any(map(Path(report.dir).resolve().is_relative_to, roots)):
        choice = Choice()
        report.remarks.append("it lies outside the folders that were named, so it stays")
    try:
        cleaning = Cleaning(entry, choice)
        names.update(cleaning.names)
        report.sizes, report.removals = cleaning.sizes(), cleaning.removals()
        report.remarks += cleaning.remarks
        if delete and report.removals:
            report.removals, report.remarks = clean(entry, choice)
            report.removed = True
    except (TelemetryError, OSError) as error:
        report.removals, report.error = [], str(error)
    return report


def _facts(report: _Report) -> dict[str, object]:
    removals = [removal._asdict() for removal in report.removals]
    return asdict(report) | {"size": sum(report.sizes.values()), "removals": removals}


def _room(reports: Sequence[_Report], terminal: Terminal) -> list[Text]:
    largest = sorted(reports, key=lambda report: -sum(report.sizes.values()))
    rows = [report.sizes for report in largest]
    rows.append({kind: sum(row[kind] for row in rows) for kind in KINDS})
    columns = [
        Column("run", [*(report.name for report in largest), "all"]),
        Column("status", [*(report.status for report in largest), ""], spare=2),
        Column("size", [byte_size(sum(row.values())) for row in rows], True),
        *(Column(kind, [byte_size(row[kind]) for row in rows], True) for kind in KINDS),
        Column("dir", [*(_shown(report.dir) for report in largest), ""], spare=1),
    ]
    errors = [line(f"{_shown(r.dir)}: {r.error}", "yellow") for r in reports if r.error]
    hint = "To list what can go, add --artifacts GLOB, --outputs or --runs."
    return [*terminal.table(columns), *errors, line(), line(hint)]


def _removals(reports: Sequence[_Report], deleted: bool) -> list[Text]:
    lines = []
    for report in (r for r in reports if r.removals or r.remarks or r.error):
        lines.append(line(f"{report.name} ({report.status}, in {_shown(report.dir)})", "bold"))
        for kind, name, size in report.removals[:_LISTED_FOR_A_RUN]:
            what = "the whole run" if kind == "run" else f"{kind} {name}"
            lines.append(line(f"  {byte_size(size):>9}  {what}"))
        if (more := len(report.removals) - _LISTED_FOR_A_RUN) > 0:
            lines.append(line(f"  and {more} more (--json lists them)", "dim"))
        lines += [line(f"  {remark}", "yellow") for remark in report.remarks]
        lines += [line(f"  failed: {report.error}", "red")] if report.error else []
    freed = byte_size(sum(removal.size for report in reports for removal in report.removals))
    runs = sum(bool(report.removals) for report in reports)
    if not runs:
        verdict = "Nothing was removed." if deleted else "There is nothing to remove."
    elif deleted:
        verdict = f"Freed {freed} in {counted(runs, 'run')}."
    else:
        verdict = f"This would free {freed} in {counted(runs, 'run')}. To delete it, add --yes."
    return [*lines, *[line()][: len(lines)], line(verdict)]


def _shown(folder: str) -> str:
    path, here = Path(folder), Path.cwd()
    return str(path.relative_to(here)) if path.is_relative_to(here) else folder
