"""Deliver what the destinations of stored runs have not yet taken."""

from __future__ import annotations

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

from burn_telemetry._cli import viewing
from burn_telemetry._delivery.sync.catch_up import Sync
from burn_telemetry._delivery.sync.twins import Twins
from burn_telemetry._model.errors import ConfigError, TelemetryError
from burn_telemetry._model.notices import printable
from burn_telemetry._model.progress import showing
from burn_telemetry._read.state import find_runs, read_state, walk
from burn_telemetry._read.sweep_plan import PLAN_FILE
from burn_telemetry._remote.fetch.urls import require_real_folder
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.syncing import upload_run, upload_sweep
from burn_telemetry._remote.urls import Refused, Unreachable

_CHOICE = re.compile(r"\+*logger=")
_REMOTE = re.compile(r"\+*telemetry\.remote=")
_CHANGE = re.compile(r"\+*logger\.[^.=]+\.[^=]+=")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It also delivers attached values and each run's true status, and repairs destinations' "
        "files. It skips console and memory, and gives up on a destination that fails for several "
        "runs in a row. A run remembers the address, project and entity that its job took from "
        "variables and from its working folder. To send it elsewhere, give an override, or set "
        "the variable and name the destination with logger=."
    )
    parser.add_argument("dir", metavar="DIR", type=Path, help="a run, or a folder of runs")
    parser.add_argument(
        "overrides",
        metavar="OVERRIDE",
        nargs="*",
        help="logger=... sends the runs to these destinations; logger.KEY.OPTION=... alone "
        "changes an option of a run's own; telemetry.remote=URL uploads the runs",
    )
    parser.add_argument(
        "--config-dir", type=Path, help="your app's config folder, for its own logger options"
    )
    parser.add_argument(
        "--trust",
        action="store_true",
        help="import the classes and use the addresses and paths that the runs name",
    )
    parser.add_argument(
        "--retry-refused", action="store_true", help="also send again what a backend refused"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=10.0,
        metavar="SECONDS",
        help="how long to wait on destinations that make no progress (default: 10)",
    )
    viewing.add_where(parser)


def run(args: argparse.Namespace) -> int:
    require_real_folder(args.dir, "sync")
    root = Path(os.path.expanduser(args.dir))
    if not root.is_dir():
        raise TelemetryError(f"there is no folder {root}")
    unlisted: list[OSError] = []
    every = list(find_runs(root, unlisted.append))
    if not every:
        readable = "that can be read " if unlisted else ""
        raise TelemetryError(f"there are no runs {readable}in {root}")
    paths = viewing.run_folders(root, args.where) if args.where else every
    if not paths:
        raise TelemetryError(f"none of the {len(every)} runs in {root} meets --where")
    urls = [line.partition("=")[2].strip("'\"") for line in args.overrides if _REMOTE.match(line)]
    args.overrides = [line for line in args.overrides if not _REMOTE.match(line)]
    store = Store(urls[-1]) if urls else None
    complete = all(isinstance(error, PermissionError) for error in unlisted)  # someone else's
    if store is None or args.overrides:
        complete &= _deliver(args, paths, every)
    if store is not None:
        complete &= _upload(store, root, paths)
    return 0 if complete else 1


def _upload(store: Store, root: Path, paths: list[Path]) -> bool:
    complete = True
    for number, path in enumerate(paths, 1):
        heading = f"[{number}/{len(paths)}]"
        try:
            state = read_state(path)
            with showing(partial("uploading {}".format, printable(state.info.name))):
                result = upload_run(store, state)
            print(printable(f"{heading} {state.info.name} ({state.status}): {result}"), flush=True)
        except (Refused, Unreachable):  # the other runs would fare no better
            raise
        except (TelemetryError, OSError) as error:
            complete = False
            print(printable(f"{heading} {path}: not uploaded"), flush=True)
            print(printable(f"    {error}"), file=sys.stderr, flush=True)
    for folder, _, files in walk(root):
        if PLAN_FILE in files:
            upload_sweep(store, folder.absolute())
    return complete


def _deliver(args: argparse.Namespace, paths: list[Path], every: list[Path]) -> bool:
    sync = Sync(
        trust=args.trust,
        patience=args.timeout,
        retry_refused=args.retry_refused,
        twins=Twins(every),
    )
    if args.trust or args.config_dir:
        sys.path.append(os.getcwd())  # where the training script found the user's own classes
    if any(map(_CHOICE.match, args.overrides)):
        from burn_telemetry._hydra.compose import compose_logging

        sync.chosen, _ = compose_logging(args.overrides, args.config_dir)
        viewing.say_unused_settings(args.overrides)
    else:
        sync.changes = _changes(args.overrides)

    complete = True
    for number, path in enumerate(paths, 1):
        done, lines = _serve(sync, path)
        complete &= done
        print(printable(f"[{number}/{len(paths)}] {lines[0]}"), flush=True)
        for line in lines[1:]:
            print(printable(f"    {line}"), file=sys.stderr, flush=True)
    if strangers := sorted(set(sync.changes) - sync.seen):
        raise ConfigError(
            f"no run has a destination {strangers[0]!r}: to add it, pass logger={strangers[0]}"
        )
    return complete


def _serve(sync: Sync, path: Path) -> tuple[bool, list[str]]:
    """Whether all went well, and a headline followed by the problems."""
    try:
        state, outcomes, twin = sync.catch_up(path)
    except (TelemetryError, OSError) as error:
        return False, [f"{path}: not delivered", str(error)]
    delivered, problems = [], []
    for key, rank, problem in outcomes:
        label = f"{key} (rank {rank})" if rank else key
        if problem is None:
            delivered.append(label)
        else:
            problems.append(f"{label}: {problem}")
    if delivered:
        result = f"delivered to {', '.join(delivered)}"
    elif problems:
        result = "not delivered"
    else:
        result = "still being written, so left alone" if state.live else "up to date"
    flags = [f"{path} is a twin of {twin.path}: both hold the run {state.info.id}"] if twin else []
    flags += [f"the run is damaged: {problem}" for problem in state.problems]
    return not problems, [f"{state.info.name} ({state.status}): {result}", *flags, *problems]


def _changes(overrides: list[str]) -> dict[str, dict[str, Any]]:
    """Only the user's own words are resolved: an interpolation in a run's folder stays text."""
    if not overrides:
        return {}
    from burn_telemetry._hydra.changes import parse_changes

    for override in overrides:
        if not _CHANGE.match(override):
            raise ConfigError(
                f"sync cannot use {override.partition('=')[0]!r}: pass logger=... or "
                "logger.KEY.OPTION=..., or telemetry.remote=URL"
            )
    changes: dict[str, dict[str, Any]] = parse_changes(overrides)["logger"]
    return changes
