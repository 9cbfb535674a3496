"""`burn-telemetry show`."""

from __future__ import annotations

import argparse
import itertools
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._cli.curves import draw
from burn_telemetry._compare.criterion import matching, metric_names
from burn_telemetry._compare.discovery import Entry, Finder, NoRuns, entry_of
from burn_telemetry._compare.frames import numbers_of
from burn_telemetry._compare.keys import is_about_logging, text_of
from burn_telemetry._compare.leaderboard import format_of
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.terminal import STATUS_STYLES, Column, Terminal, clock, line
from burn_telemetry._delivery.backlog import Delivery, deliveries
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.formatting import number
from burn_telemetry._read.load import read_columns
from burn_telemetry._read.state import RunState, find_runs, holds_run, read_state
from burn_telemetry._read.summary import summary_of

_CURVES = 4
_EMPTY: tuple[object, ...] = (None, "", [], {})
_PACKAGES = ("torch", "jax", "tensorflow", "lightning", "transformers", "numpy", "hydra-core")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="GLOB",
        help=f"the metrics to list and draw; may be repeated (default: draw {_CURVES})",
    )
    parser.add_argument("--rank", type=int, default=0, help="whose values to show (default: 0)")
    viewing.add_json(parser)
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    shown = _Shown(args)
    return viewing.present(args, shown.read, lambda _: shown.view())


def _run_folder(path: Path) -> Path:
    if holds_run(path):
        return path
    below = list(itertools.islice(find_runs(path), 2))
    if len(below) == 1:
        return below[0]
    if below:
        raise TelemetryError(f"{path} holds several runs: name one, such as {below[0]}")
    raise NoRuns(f"there is no run in {path}")


class _Shown:
    """The latest reading of one run."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._path = Finder(args.run).roots[0]

    def read(self, quiet: bool) -> list[Entry]:
        path, rank = _run_folder(self._path), self._args.rank
        self._state = state = read_state(path, rank)
        own = [segment for segment in state.segments if segment.rank == rank]
        self._columns, problems = read_columns(
            state.folder, track(own, "reading journals", quiet=quiet)
        )
        self._entry = entry_of(state, summary_of(self._columns, problems), str(path))
        return [self._entry]

    def view(self) -> viewing.View:
        names = matching(self._args.metric, metric_names([self._entry]))
        return viewing.View(
            lambda: self._data(names), lambda terminal: self._lines(names, terminal)
        )

    def _data(self, names: list[str]) -> dict[str, Any]:
        entry, info, summary = self._entry, self._state.info, self._entry.summary
        described = ("ended", "error", "project", "tags", "rank", "world_size", "config")
        metrics = {name: summary.metrics[name]._asdict() for name in names}
        for name, definition in summary.definitions.items():
            metrics.get(name, {}).update(unit=definition.unit, goal=definition.goal)
        return {
            **entry.facts(entry.sweep.values if entry.sweep else {}),
            **{name: getattr(info, name) for name in described},
            "params": summary.params,
            "environment": info.environment,
            "metrics": metrics,
            "media": self._media(),
            "artifacts": {name: str(path) for name, path in self._columns.artifacts.items()},
            "destinations": [
                {"key": d.cursor.key, "rank": d.cursor.rank, "complete": d.complete}
                | {"backlog_bytes": d.behind, "journal_bytes": d.total}
                | {"closed": d.cursor.closed, "refused": d.cursor.rejected}
                for d in deliveries(self._state)
            ],
        }

    def _media(self) -> dict[str, int]:
        """How many values there are of each name that is not a number."""
        names = (n for n in self._columns.names() if n not in self._entry.summary.metrics)
        return {name: len(self._columns.unresolved(name)) for name in names}

    def _lines(self, names: list[str], terminal: Terminal) -> list[Text]:
        entry, info = self._entry, self._state.info
        title = line(f"{entry.name}  ", "bold").append(entry.status, STATUS_STYLES[entry.status])
        facts = {
            "cause": entry.cause,
            "id": entry.id,
            "dir": entry.where,
            "project": info.project,
            "tags": ", ".join(info.tags),
            "sweep": entry.sweep and f"{entry.sweep.id}, job {entry.sweep.job}",
            "rank": info.world_size > 1 and f"{info.rank} of {info.world_size}",
            "started": viewing.local_time(info.started),
            "duration": clock(entry.duration),
            "steps": number(entry.steps),
            "overrides": shlex.join(entry.overrides),
        }
        drawn = [name for name in names if entry.summary.metrics[name].points > 1]
        curves = numbers_of(self._columns, drawn if self._args.metric else drawn[:_CURVES])
        error = entry.error.rstrip().expandtabs().split("\n") if entry.error else []
        artifacts, config = self._columns.artifacts.items(), flatten(info.config, ".")
        # What changes comes first, as a watched screen shows only the top.
        sections = [
            ("Damage", [line(problem, "yellow") for problem in entry.problems]),
            ("Error", [line(text) for text in error] if len(error) > 1 else []),
            ("Destinations", _destinations(self._state, terminal)),
            ("Metrics", terminal.table(_metrics(entry, names))),
            *(("", draw(series, terminal, format_of([entry], series.name))) for series in curves),
            ("Media", _pairs({name: f"{n} logged" for name, n in self._media().items()})),
            ("Artifacts", _pairs({name: str(path) for name, path in artifacts})),
            ("Config", _pairs({k: v for k, v in config.items() if not is_about_logging(k)})),
            ("Parameters", _pairs(entry.summary.params)),
            ("Logging", _pairs(_logging(config))),
            ("Environment", _pairs(_environment(info.environment))),
        ]
        lines = [title, *_pairs({key: value for key, value in facts.items() if value})]
        for heading, body in sections:
            if body:
                lines += [line(), *([line(heading, "bold underline")] if heading else []), *body]
        return lines


def _pairs(values: Mapping[str, Any]) -> list[Text]:
    """Not a table, which would cut a long value rather than let it wrap."""
    width = min(32, max(map(len, values), default=0))
    return [
        Text.assemble(line(f"{key:{width}}  ", "dim"), line(text_of(value)))
        for key, value in values.items()
    ]


def _logging(config: Mapping[str, Any]) -> dict[str, str]:
    """One line a node, with the options that are set: there are dozens."""
    nodes: dict[str, list[str]] = {}
    for key, value in config.items():
        if is_about_logging(key) and value not in _EMPTY:
            node, _, name = key.rpartition(".")
            nodes.setdefault(node or name, []).append(f"{name}={text_of(value)}")
    return {node: " ".join(options) for node, options in nodes.items()}


def _environment(environment: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is empty, and with hundreds of packages on one line."""
    facts = dict(environment)
    if isinstance(command := facts.get("command"), list):
        facts["command"] = shlex.join(map(str, command))
    if isinstance(packages := facts.get("packages"), dict):
        known = [f"{name} {packages[name]}" for name in _PACKAGES if name in packages]
        facts["packages"] = ", ".join([*known, f"{len(packages)} in all (--json lists them)"])
    return {k: v for k, v in flatten(facts, ".").items() if v not in _EMPTY}


def _metrics(entry: Entry, names: list[str]) -> list[Column]:
    stats = [entry.summary.metrics[name] for name in names]
    specs = [format_of([entry], name) for name in names]
    definitions = [entry.summary.definitions.get(name) for name in names]

    def values(field: str, spare: int) -> Column:
        cells = [number(getattr(s, field), spec) for s, spec in zip(stats, specs, strict=True)]
        return Column(field, cells, True, spare)

    return [
        Column("name", names),
        values("last", 0),
        values("min", 1),
        values("max", 1),
        Column("unit", [str((d and d.unit) or "") for d in definitions], spare=2),
        Column("goal", [str((d and d.goal) or "") for d in definitions], spare=3),
        Column("points", [str(s.points) for s in stats], True, spare=4),
        Column("last step", [str(s.last_step) for s in stats], True, spare=5),
    ]


def _destinations(state: RunState, terminal: Terminal) -> list[Text]:
    found = deliveries(state)
    taken = [100 * (d.total - d.behind) // d.total if d.total else 0 for d in found]
    columns = [
        Column("name", [d.cursor.key for d in found]),
        Column("rank", [str(d.cursor.rank) * (state.info.world_size > 1) for d in found], True),
        Column("taken", [f"{share}%" for share in taken], True, spare=1),
        Column("backlog", [viewing.byte_size(d.behind) for d in found], True),
        Column("state", [_delivery_state(d, state.live) for d in found]),
    ]
    lines = terminal.table(columns)
    if not state.live and not all(d.complete or d.cursor.transient for d in found):
        command = f"burn-telemetry sync {shlex.quote(str(state.folder.path))}"
        lines.append(line(f"To deliver the rest: {command}", "yellow"))
    return lines


def _delivery_state(delivery: Delivery, live: bool) -> str:
    refused = f", refused {delivery.cursor.rejected} records" if delivery.cursor.rejected else ""
    if delivery.complete or live:
        return ("complete" if delivery.complete else "delivering") + refused
    if delivery.cursor.transient:
        return "ended with its process"
    return ("behind" if delivery.behind else "lacks the final status") + refused
