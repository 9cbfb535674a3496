"""Choosing the subcommand, and turning its end into an exit code.

A subcommand is a module here with `add_arguments(parser)` and `run(args) -> int`. It reports wrong
usage with `args.parser.error(...)` and a failure by raising `TelemetryError`.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from burn_telemetry import __version__
from burn_telemetry._journal.fetched import shown
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import printable, warn
from burn_telemetry._process import system

PROGRAM = "burn-telemetry"
COMMANDS = {
    "ls": "list every run below a folder",
    "show": "one run: status, error, config, curves, and what each destination has taken",
    "why": "what happened to a run: the first cause, its rank, and the evidence",
    "compare": "rank the runs below a folder by a metric",
    "edit": "tag, annotate, rename or exclude runs",
    "reproduce": "rebuild a run's code in a new folder, and print its command",
    "report": "write one self-contained HTML page about the runs below a folder",
    "plot": "draw a metric's curves, averaged over seeds, as a figure for a paper",
    "export": "write every point to a CSV or Parquet file",
    "import": "turn TensorBoard folders, W&B run folders and Lightning's CSV logs into runs",
    "sync": "deliver what destinations have not yet taken, or send stored runs to new ones",
    "watch": "notice killed and stalled runs from outside their jobs, alert, and deliver",
    "verify": "read every journal, artifact and destination's file, and list the damage",
    "clean": "show what takes the room, and remove artifacts, outputs or whole runs",
    "check": "try a logging config before a launch",
    "schema": "print a JSON Schema for an editor's completion and checks",
}


class _StoreLast(argparse.Action):
    """As argparse's default action, but it says so when a flag overrules an earlier one."""

    _given: object = None

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: object,
        flag: str | None = None,
    ) -> None:
        if flag and self._given not in (None, value):
            warn(f"{flag} is given more than once: {value} is used, not {self._given}")
        self._given = value
        setattr(namespace, self.dest, value)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Thousands of runs make many objects and no cycles, which the default would look for often.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain about the pipe again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return system.BROKEN_PIPE_EXIT
    except (TelemetryError, OSError) as error:
        line = " ".join(part.strip() for part in str(error).split("\n") if part.strip())
        print(f"{PROGRAM}: {printable(shown(line))}", file=sys.stderr)
        return 1
    finally:
        gc.set_threshold(*thresholds)
    return code


def _dispatch(argv: list[str]) -> int:
    overview = argparse.ArgumentParser(
        prog=PROGRAM, description="Read, compare and deliver stored training runs."
    )
    overview.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = overview.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, job in COMMANDS.items():
        commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")
    name = overview.parse_args(argv[:1]).command
    # Only the chosen command is imported, so `ls` never pays for Hydra or an SDK.
    module = importlib.import_module(f"{__package__}.{name}")
    parser = commands.choices[name]
    parser.register("action", None, _StoreLast)
    module.add_arguments(parser)
    # Intermixed, so that a flag may stand between two overrides.
    args = parser.parse_intermixed_args(argv[1:], argparse.Namespace(parser=parser))
    code: int = module.run(args)
    return code
