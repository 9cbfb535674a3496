"""What the reading commands share: their flags, JSON, watching, and output files."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

from burn_telemetry._compare.discovery import Entry, NoRuns
from burn_telemetry._compare.terminal import Terminal, line
from burn_telemetry._model.errors import TelemetryError

_INTERVAL = 2.0


class View(NamedTuple):
    """One look at some runs. Only the form that is asked for gets made."""

    data: Callable[[], Any]
    lines: Callable[[Terminal], list[Text]]


def add_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dirs", nargs="+", metavar="DIR", help="a sweep, a run, or any folder above them"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def add_watch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="keep updating until all has ended")
    parser.add_argument(
        "--interval",
        type=positive(float),
        default=_INTERVAL,
        metavar="SECONDS",
        help=f"the time between updates (default: {_INTERVAL:g})",
    )


def add_ranking(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", metavar="M", help="what to rank by")
    parser.add_argument("--goal", choices=("min", "max"), help="in place of the declared goal")
    parser.add_argument(
        "--by",
        choices=("best", "last"),
        default="best",
        help="the value that counts (default: best)",
    )
    parser.add_argument(
        "--over",
        action="append",
        default=[],
        metavar="KEY",
        help="average the runs that differ only in this key, such as seed; may be repeated",
    )


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        with contextlib.suppress(ValueError):  # not a number, which gets the message below
            if 0 < (value := kind(text)) < 1e9:
                return value
        number = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"must be a {number} above 0, not {text!r}")

    return positive_number


def strict(data: Any) -> Any:
    """`data` with null for NaN and the infinities, which JSON does not have."""
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    if isinstance(data, dict):
        return {key: strict(value) for key, value in data.items()}
    return [strict(item) for item in data] if isinstance(data, list | tuple) else data


def print_json(data: Any) -> None:
    print(json.dumps(strict(data), allow_nan=False), flush=True)


def fail_if_too_new(entries: Iterable[Entry]) -> None:
    """Called after the answer is printed, as a run that cannot be read might change it."""
    for entry in entries:
        if entry.too_new:
            raise TelemetryError(entry.problems[0])


def present(
    args: argparse.Namespace,
    read: Callable[[bool], list[Entry]],
    view: Callable[[list[Entry]], View],
) -> int:
    """Shows `view` once, or with `--watch` until nothing is left to happen.

    `read` is told whether to keep its progress to itself.
    """
    terminal = Terminal()
    entries, shown = _watch(args, read, view, terminal) if args.watch else (read(False), None)
    final = view(entries)
    if shown is None or shown != _form(args, final, terminal):
        print_json(final.data()) if args.json else terminal.show(final.lines(terminal))
    fail_if_too_new(entries)
    return 0


def _form(args: argparse.Namespace, view: View, terminal: Terminal) -> Any:
    return strict(view.data()) if args.json else view.lines(terminal)


def _watch(
    args: argparse.Namespace,
    read: Callable[[bool], list[Entry]],
    view: Callable[[list[Entry]], View],
    terminal: Terminal,
) -> tuple[list[Entry], Any]:
    """Returns the runs as they ended, and what stays printed."""
    from rich.live import Live

    in_place = (
        terminal.console.is_terminal and not terminal.console.is_dumb_terminal and not args.json
    )
    shown: Any = None
    first = was_over = True
    with contextlib.ExitStack() as stack:
        live = None
        while True:
            started, over, entries = time.monotonic(), False, []
            try:
                entries = read(not first)
                over = not any(map(_is_pending, entries))
                # Twice in a row, as a sweeper that plans as it goes rests between two jobs.
                if over and was_over:
                    return entries, None if in_place else shown
                form = _form(args, view(entries), terminal)
            except TelemetryError as error:  # the first run or the metric may be yet to come
                if not entries and not isinstance(error, NoRuns):
                    raise
                form = [] if args.json else [line(f"waiting: {error}", "dim")]
            if in_place:
                live = live or stack.enter_context(
                    Live(console=terminal.console, auto_refresh=False, transient=True)
                )
                live.update(Text("\n").join(form), refresh=True)
            elif form != shown:
                print_json(form) if args.json else terminal.show([*form, line()])
            shown, first, was_over = form, False, over
            # Never more than a fifth of a core: the training may need it.
            time.sleep(max(args.interval, 4 * (time.monotonic() - started)))


def _is_pending(entry: Entry) -> bool:
    return entry.status == "not_started" or (entry.state is not None and entry.state.live)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    if path.is_dir():
        raise TelemetryError(f"cannot write {path}: it is a folder")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        yield draft
        os.replace(draft, path)
    except OSError as error:
        raise TelemetryError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):  # it has been renamed, or could not be made
            draft.unlink()


def tell_written(args: argparse.Namespace, path: Path, counts: Mapping[str, int]) -> None:
    size = path.stat().st_size
    if args.json:
        print_json({"path": str(path.absolute()), "bytes": size, **counts})
    else:
        parts = [f"{count:,} {name[:-1] if count == 1 else name}" for name, count in counts.items()]
        Terminal().show([line(f"Wrote {path}: {', '.join(parts)}, {byte_size(size)}")])


def byte_size(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:,.1f} MB"


def local_time(seconds: float | None) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else ""
    except (OverflowError, OSError, ValueError):
        return ""
