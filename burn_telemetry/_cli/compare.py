"""`burn-telemetry compare`."""

from __future__ import annotations

import argparse
import os
from functools import partial
from pathlib import Path

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._compare.criterion import choose
from burn_telemetry._compare.discovery import Entry, Finder
from burn_telemetry._compare.keys import differences, text_of
from burn_telemetry._compare.leaderboard import render
from burn_telemetry._compare.ranking import Ranking
from burn_telemetry._compare.terminal import Column, Terminal, line
from burn_telemetry._model.errors import TelemetryError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    viewing.add_ranking(parser)
    parser.add_argument(
        "--top", type=viewing.positive(int), metavar="N", help="show only the first N lines"
    )
    parser.add_argument(
        "--diff",
        nargs="*",
        metavar="RUN",
        help="show how the configs of these runs differ, each given by name, folder or id; "
        "the best of the others fill up to two",
    )
    viewing.add_json(parser)
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    finder = Finder(*args.dirs)
    view = partial(_leaderboard if args.diff is None else _differences, args)
    return viewing.present(args, lambda quiet: finder.read(quiet=quiet), view)


def _ranking(args: argparse.Namespace, entries: list[Entry]) -> Ranking:
    return Ranking(entries, choose(entries, args.metric, args.goal, args.by), args.over)


def _leaderboard(args: argparse.Namespace, entries: list[Entry]) -> viewing.View:
    ranking = _ranking(args, entries)
    return viewing.View(lambda: ranking.facts()[: args.top], partial(render, ranking, top=args.top))


def _differences(args: argparse.Namespace, entries: list[Entry]) -> viewing.View:
    chosen = [_find(word, entries) for word in args.diff]
    if len(chosen) < 2:
        others = [entry for entry in entries if entry.state]
        if len(others) > 2:
            ranking = _ranking(args, entries)
            leaders = [group.members[0] for group in ranking.groups] or ranking.ranked
            others = [standing.entry for standing in leaders]
        chosen = [entry for entry in others if entry not in chosen][: 2 - len(chosen)] + chosen
    if len(chosen) < 2:
        raise TelemetryError("there are no two ranked runs to compare: name them after --diff")
    keys = differences(chosen)

    def data() -> object:
        return [
            entry.facts({key: entry.config[key] for key in keys if key in entry.config})
            for entry in chosen
        ]

    def lines(terminal: Terminal) -> list[Text]:
        twins = len({entry.name for entry in chosen}) < len(chosen)
        titles = [entry.where if twins else entry.name for entry in chosen]
        if not keys:
            return [line(f"The configs of {' and '.join(titles)} are the same.")]
        columns = [
            Column(title, [text_of(e.config[k]) if k in e.config else "(not set)" for k in keys])
            for title, e in zip(titles, chosen, strict=True)
        ]
        return terminal.table([Column("key", keys), *columns])

    return viewing.View(data, lines)


def _find(word: str, entries: list[Entry]) -> Entry:
    path = Path(os.path.expanduser(word)).resolve()
    found = [e for e in entries if e.where == str(Path(word))] or [
        e for e in entries if word in (e.name, e.id) or e.dir == path
    ]
    if not found:
        raise TelemetryError(f"no run has the name, folder or id {word!r}: `ls` lists them")
    if len(found) > 1:
        folders = ", ".join(entry.where for entry in found[:10])
        raise TelemetryError(f"several runs are called {word!r}: give one's folder ({folders})")
    if found[0].state is None:
        raise TelemetryError(f"{word!r} has no config: {found[0].cause}")
    return found[0]
