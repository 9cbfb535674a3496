"""`burn-telemetry ls`."""

from __future__ import annotations

import argparse
from functools import partial

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._compare import formats, latex
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.fields import field_columns, sorted_by
from burn_telemetry._compare.keys import values_of, varied_keys
from burn_telemetry._compare.leaderboard import damage, length_columns, status_column, value_columns
from burn_telemetry._compare.terminal import Column, Terminal, line
from burn_telemetry._compare.wording import census, counted, last_step
from burn_telemetry._model.formatting import local_time

_CSV = ("name", "status", "steps", "duration", "date", "dir", "tag", "note")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    viewing.add_columns(parser)
    parser.add_argument(
        "--sort", action="append", default=[], metavar="KEYS", help="order the runs by these keys"
    )
    parser.add_argument("--reverse", action="store_true", help="from the greatest to the least")
    viewing.add_formats(parser)
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    finder = viewing.finder(args)
    return viewing.present(args, finder.read, partial(_view, args, finder))


def _view(args: argparse.Namespace, finder: Finder, found: list[Entry]) -> viewing.View:
    entries = sorted_by(found, args.sort, args.reverse)
    chosen = field_columns(entries, args.columns)
    sweeps = {entry.sweep.id for entry in entries if entry.sweep}
    unfinished = {left.sweep: left for left in finder.unfinished if left.sweep in sweeps}

    def data() -> object:
        keys = varied_keys(entries)
        rows = [entry.facts(values_of(entry, keys)) for entry in entries]
        for row in rows:
            left = unfinished.get(row["sweep"]) if row["status"] != "finished" else None
            row["finish_with"] = left and left.command
        return viewing.with_columns(rows, chosen)

    def columns() -> list[Column]:
        first = [Column("run", [entry.name for entry in entries]), status_column(entries)]
        if chosen:
            return first + value_columns({k: v for k, v in chosen.items() if k != "status"})
        return [
            *first,
            *length_columns(entries),
            Column("last step", [last_step(entry) for entry in entries]),
            Column("started", [local_time(entry.started) for entry in entries], spare=5),
            Column("dir", [entry.where for entry in entries], spare=1),
            Column("tags", [", ".join(entry.tags) for entry in entries], spare=3),
            Column("cause", [_remark(entry) for entry in entries], spare=2),
            Column("note", [entry.note or "" for entry in entries], spare=4),
        ]

    def lines(terminal: Terminal) -> list[Text]:
        lines = [*terminal.table(columns()), *damage(entries), line(), line(census(entries))]
        for left in unfinished.values():
            lines.append(line(f"To run the {counted(left.jobs, 'job')} left: {left.command}"))
        return lines

    def csv() -> str:
        names = _CSV[:2] if chosen else _CSV
        own = field_columns(entries, [f"run.{name}" for name in names])
        table = {name: own.get(f"run.{name}", []) for name in names}
        rest = chosen or {"cause": [entry.cause for entry in entries]}
        return formats.csv_table(table | rest)

    forms = {
        "csv": csv,
        "markdown": lambda: formats.markdown(columns()),
        "latex": lambda: latex.table(columns()),
    }
    return viewing.View(data, lines, forms)


def _remark(entry: Entry) -> str:
    return "; ".join(filter(None, (entry.cause, "excluded" * entry.excluded)))
