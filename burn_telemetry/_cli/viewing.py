"""What the reading commands share: their flags, JSON, watching, and output files."""

from __future__ import annotations

import argparse
import contextlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from rich.text import Text

from burn_telemetry._cli.watching import follow
from burn_telemetry._compare.discovery import Finder
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.ranking import Ranking, rank
from burn_telemetry._compare.statistics import STATS
from burn_telemetry._compare.terminal import Terminal, line
from burn_telemetry._journal import drafts
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._read.state import find_runs

_INTERVAL = 2.0


class View(NamedTuple):
    """One look at some runs. Only the form that is asked for gets made."""

    data: Callable[[], Any]
    lines: Callable[[Terminal], list[Text]]
    #: By the value of `--format`.
    forms: Mapping[str, Callable[[], str]] = MappingProxyType({})
    #: What `lines` says beside its table. With the other forms it goes to stderr.
    notes: Sequence[str] = ()


def add_folders(parser: argparse.ArgumentParser, *, urls: bool = True) -> None:
    parser.add_argument(
        "dirs",
        nargs="+",
        metavar="DIR",
        help="a sweep, a run or any folder above" + (", or its URL" if urls else ""),
    )
    add_where(parser)


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="FILTER",
        help="only the runs that meet it, such as 'lr>=1e-3', model=vit,resnet, status=failed or "
        "tag=baseline; if repeated, all must hold",
    )


def say_unused_settings(overrides: Iterable[str], *used: str) -> None:
    """For a command that composes `logger` and serves runs that are already stored."""
    for key in (override.lstrip("+~").partition("=")[0] for override in overrides):
        if key.startswith("telemetry.") and key not in used:
            warn(f"{key} changes no stored run: each keeps the settings that it ran with.")


def finder(args: argparse.Namespace) -> Finder:
    """For the flags of `add_folders`."""
    return Finder(*args.dirs, where=args.where, follows=getattr(args, "watch", False))


def run_folders(root: Path, where: Sequence[str]) -> list[Path]:
    """For a command that reads runs itself: those below `root` that meet `add_where`'s filters."""
    found = list(find_runs(root))
    if not where or not found:
        return found
    chosen = {entry.path for entry in Finder(root, where=where).read()}
    return [path for path in found if str(path.resolve()) in chosen]


def add_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        action="append",
        default=[],
        metavar="KEYS",
        help="the keys to show, such as 'lr,model.depth,min(val/loss),tag'",
    )


def with_columns(
    rows: list[dict[str, Any]], columns: Mapping[str, Sequence[Any]]
) -> list[dict[str, Any]]:
    for row, cells in zip(rows, zip(*columns.values(), strict=True), strict=False):
        row["columns"] = dict(zip(columns, cells, strict=True))
    return rows


def add_formats(parser: argparse.ArgumentParser) -> None:
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print strict JSON")
    forms.add_argument(
        "--format", choices=("markdown", "csv", "latex"), help="print the table like this"
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print strict JSON")


def add_watch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="keep updating until all has ended")
    parser.add_argument(
        "--interval",
        type=positive(float),
        metavar="SECONDS",
        help=f"the time between updates (default: {_INTERVAL:g})",
    )


def add_ranking(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="M",
        help="what to rank by; if repeated, the others are shown at the step that the first picks",
    )
    parser.add_argument("--goal", choices=("min", "max"), help="in place of the declared goal")
    parser.add_argument(
        "--by", choices=("best", "last"), help="the value that counts (default: best)"
    )
    parser.add_argument(
        "--at",
        metavar="BUDGET",
        help="rank every run by what it had reached at step=N, epoch=N, a counter such as "
        "token=1e9, elapsed=2h, or common, which is as far as all have got",
    )
    add_over(parser)
    parser.add_argument("--stat", choices=STATS, help="how to average (default: mean)")
    parser.add_argument(
        "--each",
        action="store_true",
        help="rank a job's children, and the seeds of a live sweep, one by one",
    )


def add_over(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--over",
        action="append",
        default=[],
        metavar="KEY",
        help="average the runs that differ only in this key, such as seed; may be repeated",
    )


def ranking(args: argparse.Namespace, entries: Sequence[Entry], *, guess: bool = False) -> Ranking:
    """For the flags of `add_ranking`. With `guess`, an open choice of metric is no error."""
    options = {name: getattr(args, name) for name in ("goal", "by", "at", "over", "stat", "each")}
    found = rank(entries, args.metric, guess=guess, **options)
    if entries and found.criterion is None:
        tell_unused(args, ["at"], "without a metric to rank by")
    if not found.over and not found.child_keys:
        tell_unused(args, ["stat"], "without --over")
    if found.criterion and found.criterion.returned is not None and len(found.criteria) == 1:
        tell_unused(args, ["by"], "on what a job returned")
    if not found.is_provisional and not any(entry.child for entry in entries):
        tell_unused(args, ["each"], "as no job has children")
    return found


def tell(args: argparse.Namespace, text: str) -> None:
    """On stderr, and once however long the command watches."""
    vars(args).setdefault("told", Once()).warn(text, text)


def tell_unused(args: argparse.Namespace, names: Iterable[str], why: str) -> None:
    for name in names:
        if getattr(args, name):
            tell(args, f"--{name} has no effect {why}")


def interval(args: argparse.Namespace) -> float:
    return float(args.interval or _INTERVAL)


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
    print(_json_text(data), flush=True)


def _json_text(data: Any) -> str:
    try:
        return json.dumps(data, allow_nan=False)
    except ValueError:  # going through all of it first would take longer than the dump
        return json.dumps(strict(data), allow_nan=False)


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
    """Shows `view` once, or with `--watch` until nothing is left to happen."""
    terminal = Terminal()
    is_text = not args.json and not getattr(args, "format", None)
    in_place = is_text and terminal.console.is_terminal and not terminal.console.is_dumb_terminal
    printed: str | list[Text] | None = None
    live = None

    def show(form: str | list[Text]) -> None:
        nonlocal printed, live
        if in_place and not isinstance(form, str):
            from rich.live import Live

            live = live or stack.enter_context(
                Live(console=terminal.console, auto_refresh=False, transient=True)
            )
            live.update(Text("\n").join(form), refresh=True)
        elif form != printed:
            _print(form if isinstance(form, str) else [*form, line()], terminal)
            printed = form

    with contextlib.ExitStack() as stack:
        entries = read_or_watch(
            args,
            read,
            lambda entries: show(_form(args, view(entries), terminal)),
            lambda why: show("[]" if args.json else [line(why, "dim")]),
        )
    if (form := _form(args, view(entries), terminal)) != printed:
        _print(form, terminal)
    fail_if_too_new(entries)
    return 0


def read_or_watch(
    args: argparse.Namespace,
    read: Callable[[bool], list[Entry]],
    update: Callable[[list[Entry]], None],
    waiting: Callable[[str], None],
) -> list[Entry]:
    """For the flags of `add_watch`."""
    if args.watch:
        return follow(read, update, waiting, interval(args))
    tell_unused(args, ["interval"], "without --watch")
    return read(False)


def _form(args: argparse.Namespace, view: View, terminal: Terminal) -> str | list[Text]:
    name = "json" if args.json else getattr(args, "format", None)
    if name is None:
        return view.lines(terminal)
    for note in view.notes:
        tell(args, note)
    return _json_text(view.data()) if args.json else view.forms[name]()


def _print(form: str | list[Text], terminal: Terminal) -> None:
    print(form, flush=True) if isinstance(form, str) else terminal.show(form)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once it is whole."""
    if path.is_dir():
        raise TelemetryError(f"cannot write {path}: it is a folder")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with drafts.replacing(path) as draft:
            draft.touch()
            yield draft
    except OSError as error:
        raise TelemetryError(f"cannot write {path}: {error.strerror or error}") from None


def tell_written(
    args: argparse.Namespace, path: Path, counts: Mapping[str, int], size: int | None = None
) -> None:
    size = path.stat().st_size if size is None else size
    if args.json:
        print_json({"path": str(path.absolute()), "bytes": size, **counts})
    else:
        parts = [f"{count:,} {name[:-1] if count == 1 else name}" for name, count in counts.items()]
        Terminal().show([line(f"Wrote {path}: {', '.join(parts)}, {byte_size(size)}")])
