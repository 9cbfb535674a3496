"""`burn-telemetry show`."""

from __future__ import annotations

import argparse
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._cli.cleaning import removed_outputs
from burn_telemetry._cli.curves import draw
from burn_telemetry._compare.criterion import matching, metric_names
from burn_telemetry._compare.details import Details, RunReader
from burn_telemetry._compare.diff import logging_sources
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.frames import numbers_of
from burn_telemetry._compare.keys import is_about_logging, name_of, text_of
from burn_telemetry._compare.terminal import STATUS_STYLES, Column, Terminal, line
from burn_telemetry._compare.wording import format_of, last_step, listed
from burn_telemetry._delivery.backlog import Delivery, deliveries
from burn_telemetry._journal import fetched
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.formatting import byte_size, clock, local_time, number
from burn_telemetry._model.notices import damage_in
from burn_telemetry._read.state import RunState
from burn_telemetry._remote.fetch.urls import Folder

_CURVES = _SCORES = 4
_TEXTS, _TEXTS_ASKED_FOR, _TEXT_LINES = 3, 50, 10
_EMPTY: tuple[object, ...] = (None, "", [], {})
_PACKAGES = ("torch", "jax", "tensorflow", "lightning", "transformers", "numpy", "hydra-core")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder or URL")
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="GLOB",
        help=f"the metrics and texts to show; may be repeated (default: draw {_CURVES})",
    )
    parser.add_argument("--rank", type=int, default=0, help="whose values to show (default: 0)")
    viewing.add_json(parser)
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    folder = Folder(args.run)
    reader = RunReader(folder.path, args.rank)

    def read(quiet: bool) -> list[Entry]:
        folder.refresh(quiet=quiet)
        return reader.read(quiet)

    return viewing.present(args, read, lambda _: _view(reader.details, args.metric))


def _view(details: Details, patterns: Sequence[str]) -> viewing.View:
    names = matching(patterns, [*metric_names([details.entry]), *details.media])
    most = _TEXTS_ASKED_FOR if patterns else _TEXTS
    return viewing.View(
        lambda: details.facts(names, most),
        lambda terminal: _lines(details, names, bool(patterns), terminal),
    )


def _lines(details: Details, names: list[str], asked: bool, terminal: Terminal) -> list[Text]:
    entry, info = details.entry, details.state.info
    metrics = [name for name in names if name in entry.summary.metrics]
    drawn = [name for name in metrics if entry.summary.metrics[name].points > 1]
    curves = numbers_of(details.columns, drawn if asked else drawn[:_CURVES])
    error = entry.error.rstrip().expandtabs().split("\n") if entry.error else []
    config = flatten(info.config, ".")
    # The title has the name.
    config.pop("telemetry.name", None)
    logging = {key: value for key, value in config.items() if is_about_logging(key, [config])}
    damage = damage_in(entry.problems)
    # What changes comes first, as a watched screen shows only the top.
    sections = [
        ("Damage", [line(problem, "yellow") for problem in damage]),
        ("Skipped", [line(problem) for problem in entry.problems if problem not in damage]),
        ("Alerts", _alerts(details.alerts())),
        ("Error", [line(text) for text in error] if len(error) > 1 else []),
        ("Attempts", _attempts(details.attempts(), terminal)),
        ("Destinations", _destinations(details.state, terminal)),
        ("Metrics", terminal.table(_metrics(entry, metrics))),
        *(("", draw(series, terminal, format_of([entry], series.name))) for series in curves),
        ("Phases", terminal.table(_phases(details.spans()))),
        ("Text", list(_texts(details.texts(names, _TEXTS_ASKED_FOR if asked else _TEXTS)))),
        ("Media", _pairs({name: f"{count} logged" for name, count in details.media.items()})),
        ("Artifacts", _artifacts(details)),
        ("Inputs", list(_inputs(details.inputs()))),
        ("Config", _pairs({k: v for k, v in config.items() if k not in logging})),
        ("Parameters", _pairs(entry.summary.params)),
        ("Logging", _pairs(logging_sources(info) | _options(logging))),
        ("Environment", _pairs(_environment(info.environment))),
    ]
    title = line(f"{entry.name}  ", "bold").append(entry.status, STATUS_STYLES[entry.status])
    lines = [title, *_pairs({key: value for key, value in _header(details).items() if value})]
    for heading, body in sections:
        if body:
            lines += [line(), *([line(heading, "bold underline")] if heading else []), *body]
    return lines


def _header(details: Details) -> dict[str, Any]:
    entry, info = details.entry, details.state.info
    is_troubled = entry.diverged or entry.status not in ("finished", "running", "pruned")
    return {
        "cause": entry.cause,
        "more": is_troubled and f"burn-telemetry why {shlex.quote(entry.where)}",
        "id": entry.id,
        "dir": entry.where,
        "first name": entry.name != info.name and info.name,
        "project": info.project,
        "tags": ", ".join(entry.tags),
        "note": entry.note,
        "rankings": "excluded" if entry.excluded else entry.completed and "marked as completed",
        "sweep": entry.sweep and f"{entry.sweep.id}, job {entry.sweep.job}",
        "child": entry.parent and f"{name_of(entry.child)} of the run {entry.parent}",
        "rank": info.world_size > 1 and f"{info.rank} of {info.world_size}",
        "started": local_time(info.started),
        "duration": clock(entry.duration),
        "steps": number(entry.steps),
        "last step": last_step(entry),
        "objective": entry.objective,
        "result": ", ".join(map(number, entry.result)),
        "overrides": shlex.join([*entry.options, *entry.overrides]),
    }


def _pairs(values: Mapping[str, Any]) -> list[Text]:
    """Not a table, which would cut a long value rather than let it wrap."""
    width = min(32, max(map(len, values), default=0))
    return [
        Text.assemble(line(f"{key:{width}}  ", "dim"), line(text_of(value)))
        for key, value in values.items()
    ]


def _alerts(alerts: Sequence[Mapping[str, Any]]) -> list[Text]:
    lines = [line(f"{len(alerts) - 20} earlier ones (--json lists them)", "dim")][
        : len(alerts) > 20
    ]
    for alert in alerts[-20:]:
        at = "".join(f", {key} {alert[key]}" for key in ("step", "rank") if alert[key] is not None)
        lines.append(line(f"{alert['kind']}{at}: {alert['text']}", "yellow"))
    return lines


def _attempts(attempts: Sequence[Mapping[str, Any]], terminal: Terminal) -> list[Text]:
    def cells(key: str, text: Any = str) -> list[str]:
        return [text(each[key]) if each[key] else "" for each in attempts]

    columns = [
        Column("#", [str(each["number"]) for each in attempts], True),
        Column("status", cells("status")),
        Column("started", cells("started", local_time), spare=3),
        Column("host", cells("host")),
        Column("commit", cells("commit", lambda commit: commit[:10]), spare=1),
        Column("steps", cells("steps", lambda ends: f"{ends[0]} to {ends[1]}"), True),
        Column("overrides", cells("overrides", shlex.join), spare=2),
        Column("cause", cells("cause")),
    ]
    return terminal.table(columns) if len(attempts) > 1 else []


def _phases(spans: Mapping[str, Mapping[str, float]]) -> list[Column]:
    return [
        Column("name", list(spans)),
        Column("count", [number(span["count"]) for span in spans.values()], True),
        Column("seconds", [number(span["total"], digits=3) for span in spans.values()], True),
        Column("share", [number(span["share"], ".0%") for span in spans.values()], True),
    ]


def _texts(texts: Mapping[str, Sequence[Mapping[str, Any]]]) -> Iterator[Text]:
    for name, latest in texts.items():
        for each in latest:
            first, *rest = each["text"].rstrip().expandtabs().split("\n")
            yield Text.assemble(line(f"{name}, step {each['step']}  ", "dim"), line(first[:1000]))
            yield from (line(f"  {text[:1000]}") for text in rest[:_TEXT_LINES])
            if len(rest) > _TEXT_LINES:
                yield line(f"  and {len(rest) - _TEXT_LINES} more lines (--json has them)", "dim")


def _artifacts(details: Details) -> list[Text]:
    entry = details.entry

    def weight(name: str) -> tuple[bool, int]:
        """What runs are ranked by comes first, and then what is logged rarely, as scores are."""
        definition, stats = entry.summary.definitions.get(name), entry.summary.metrics.get(name)
        has_goal = name == entry.objective or bool(definition and definition.goal)
        return not has_goal, stats.points if stats else 0

    def scores(values: Mapping[str, Any]) -> str:
        names = sorted((name for name in values if not name.startswith("system/")), key=weight)
        shown = names[:_SCORES]
        return " ".join(f"{n}={number(values[n], format_of([entry], n))}" for n in shown)

    return _pairs({n: _artifact(a, scores(a["scores"])) for n, a in details.artifacts.items()})


def _artifact(facts: Mapping[str, Any], scores: str) -> str:
    parts: list[Any] = [
        "missing" * facts["missing"],
        facts["alias_of"] and f"is {facts['alias_of']}",
        facts["step"] is not None and f"step {facts['step']}" + " (rewound)" * facts["abandoned"],
        scores,
        facts["size"] is not None and byte_size(facts["size"]),
        _digest(facts["digest"]),
        name_of(facts["metadata"] or {}),
        f"by reference: {facts['reference']}" if facts["reference"] else facts["path"],
    ]
    return "  ".join(filter(None, parts))


def _digest(digest: str | None) -> str:
    return f"digest {digest.rpartition(':')[2][:12]}" if digest else ""


def _inputs(inputs: Sequence[Mapping[str, Any]], indent: str = "") -> Iterator[Text]:
    for used in inputs:
        what = used["path"]
        name = used["name"] or os.path.basename(what)
        if used["run"]:
            what = f"{name} of {used['run']} ({used['run_id']}, in {used['dir']})"
        elif used["run_id"]:
            what = f"{name} of the run {used['run_id']}, which is no longer at {what}"
        yield line(f"{indent}{what}  {_digest(used['digest'])}".rstrip())
        yield from _inputs(used["inputs"], f"  {indent or 'from '}")


def _options(logging: Mapping[str, Any]) -> dict[str, str]:
    """One line a node, with the options that are set: there are dozens."""
    nodes: dict[str, list[str]] = {}
    for key, value in logging.items():
        if value not in _EMPTY:
            node, _, name = key.rpartition(".")
            nodes.setdefault(node or name, []).append(f"{name}={text_of(value)}")
    return {node: " ".join(options) for node, options in nodes.items()}


def _environment(environment: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is empty, and with hundreds of packages on one line."""
    facts = dict(environment)
    if isinstance(code := facts.get("code"), dict):
        facts["code"] = {key: value for key, value in code.items() if key != "imported"}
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


def _in_short(delivery: Delivery, live: bool) -> str:
    if delivery.cursor.progress.refusals:
        return "refused records"
    if delivery.cursor.progress.trouble and not delivery.complete:
        return "failing" if live else "behind"
    return delivery.describe(live)


def _destinations(state: RunState, terminal: Terminal) -> list[Text]:
    found = deliveries(state)
    taken = [f"{100 * (d.total - d.behind) // d.total if d.total else 0}%" for d in found]
    columns = [
        Column("name", [d.cursor.key for d in found]),
        Column("rank", [str(d.cursor.rank) * (state.info.world_size > 1) for d in found], True),
        Column(
            "taken",
            [share * d.is_known for share, d in zip(taken, found, strict=True)],
            True,
            spare=1,
        ),
        Column("backlog", [byte_size(d.behind) * d.is_known for d in found], True),
        Column("state", [_in_short(d, state.live) for d in found]),
    ]
    lines = terminal.table(columns)
    if removed := removed_outputs(state):
        lines.append(line(f"clean removed {listed(removed, 3)}; sync writes them again", "dim"))
    for each in found:  # not in the table, which would cut a backend's reason
        if (words := each.describe(state.live)) != _in_short(each, state.live):
            lines.append(line(f"{each.cursor.key}: {words}", "yellow"))
    is_here = not fetched.origin_of(state.folder.path)
    if (
        is_here
        and not state.live
        and not all(d.complete or d.cursor.recipe.transient for d in found)
    ):
        again = " --retry-refused" * any(d.cursor.progress.refusals for d in found)
        command = f"burn-telemetry sync {shlex.quote(str(state.folder.path))}{again}"
        lines.append(line(f"To deliver the rest: {command}", "yellow"))
    return lines
