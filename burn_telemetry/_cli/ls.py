"""`burn-telemetry ls`."""

from __future__ import annotations

import argparse

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._compare.discovery import Entry, Finder
from burn_telemetry._compare.keys import values_of, varied_keys
from burn_telemetry._compare.leaderboard import census, damage, length_columns, status_column
from burn_telemetry._compare.terminal import Column, Terminal, line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    viewing.add_json(parser)
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    finder = Finder(*args.dirs)
    return viewing.present(args, lambda quiet: finder.read(quiet=quiet), _view)


def _view(entries: list[Entry]) -> viewing.View:
    def data() -> object:
        keys = varied_keys(entries)
        return [entry.facts(values_of(entry, keys)) for entry in entries]

    def lines(terminal: Terminal) -> list[Text]:
        started = [viewing.local_time(e.state.info.started) if e.state else "" for e in entries]
        columns = [
            Column("run", [entry.name for entry in entries]),
            status_column(entries),
            *length_columns(entries),
            Column("started", started, spare=5),
            Column("dir", [entry.where for entry in entries], spare=1),
            Column("cause", [entry.cause or "" for entry in entries], spare=2),
        ]
        return [*terminal.table(columns), *damage(entries), line(), line(census(entries))]

    return viewing.View(data, lines)
