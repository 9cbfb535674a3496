"""`burn-telemetry reproduce`."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._compare.discovery import existing_folder, one_run
from burn_telemetry._compare.rebuild import Rebuilt, rebuild
from burn_telemetry._compare.terminal import Column, Terminal, line
from burn_telemetry._compare.wording import counted, listed
from burn_telemetry._read.state import read_state


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="a new folder for the code"
    )
    parser.add_argument(
        "--repo", metavar="DIR", help="a clone with the run's commit, if the run's own has moved"
    )
    viewing.add_json(parser)


def run(args: argparse.Namespace) -> int:
    state = read_state(one_run(existing_folder(args.run)))
    repository = args.repo and existing_folder(args.repo)
    rebuilt = rebuild(state, Path(os.path.expanduser(args.output)), repository)
    if args.json:
        viewing.print_json(rebuilt._asdict() | {"command": rebuilt.command})
    else:
        terminal = Terminal()
        terminal.show(_lines(rebuilt, terminal))
    return 0


def _lines(rebuilt: Rebuilt, terminal: Terminal) -> list[Text]:
    changes = f", with {counted(len(rebuilt.restored), 'uncommitted file')}: "
    changes = changes + listed(rebuilt.restored, 10) if rebuilt.restored else ""
    lines = [line(f"Rebuilt commit {rebuilt.commit[:10]} in {rebuilt.folder}{changes}")]
    if rebuilt.linked:
        lines.append(line(f"Inputs are links to the originals: {listed(rebuilt.linked, 10)}"))
    if rebuilt.not_restored:
        lines += [line(), line("Not restored", "bold")]
        lines += [line(text, "yellow") for text in rebuilt.not_restored]
    if packages := rebuilt.packages:
        versions = [
            Column(title, [each[key] or "not installed" for each in packages.values()])
            for key, title in (("run", "in the run"), ("here", "here"))
        ]
        table = terminal.table([Column("package", list(packages)), *versions])
        lines += [line(), line("Packages that differ", "bold"), *table]
    else:
        lines += [line(), line("The installed packages are the run's.")]
    return [*lines, line(), line("Nothing was run. To run it:", "bold"), line(rebuilt.command)]
