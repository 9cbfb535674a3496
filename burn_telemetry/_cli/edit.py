"""`burn-telemetry edit`."""

from __future__ import annotations

import argparse

from burn_telemetry._cli import viewing
from burn_telemetry._compare.labels import edit
from burn_telemetry._compare.terminal import Terminal, line
from burn_telemetry._compare.wording import counted, listed
from burn_telemetry._model.notices import warn

_CHANGES = ("tag", "untag", "note", "name", "exclude", "completed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    for flag, effect in (("--tag", "add"), ("--untag", "remove")):
        text = f"{effect} a tag; may be repeated"
        parser.add_argument(flag, action="append", default=[], metavar="T", help=text)
    parser.add_argument("--note", metavar="TEXT", help="set the note; '' removes it")
    parser.add_argument("--name", help="a new name for one run; '' brings back the first")
    ranked = parser.add_mutually_exclusive_group()
    ranked.add_argument(
        "--exclude", action="store_const", const=True, help="leave it out of rankings"
    )
    ranked.add_argument(
        "--include", dest="exclude", action="store_const", const=False, help="undo --exclude"
    )
    parser.add_argument(
        "--completed",
        action=argparse.BooleanOptionalAction,
        help="rank a preempted or interrupted run whose training was complete",
    )
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    changes = {name: getattr(args, name) for name in _CHANGES}
    if all(value in (None, []) for value in changes.values()):
        args.parser.error(
            "say what to change: --tag, --untag, --note, --name, --exclude, --include"
        )
    finder = viewing.finder(args)
    entries = finder.read()
    if not args.where:  # a run's folder means that run, without the others stored below it
        roots = {str(root.resolve()) for root in finder.roots}
        named = [entry for entry in entries if entry.path in roots]
        entries = named if len(named) == len(roots) else entries
    tags = {tag for entry in entries for tag in entry.tags}
    edited = edit(entries, **changes)
    for tag in args.untag:
        if tag not in tags:
            warn(f"no run had the tag {tag!r}")
    if args.json:
        viewing.print_json([entry.facts(entry.swept) for entry in edited])
    else:
        names = listed([entry.name for entry in edited], 5)
        Terminal().show([line(f"Edited {counted(len(edited), 'run')}: {names}")])
    return 0
