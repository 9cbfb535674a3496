"""The leaderboard as text."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._compare.criterion import Criterion, likeliest, metric_names
from burn_telemetry._compare.discovery import Entry, Finder
from burn_telemetry._compare.keys import rounded, text_of
from burn_telemetry._compare.ranking import Ranking, Standing, mean_and_std
from burn_telemetry._compare.terminal import STATUS_STYLES, Column, Terminal, clock, line
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import number
from burn_telemetry._model.notices import logger, warn
from burn_telemetry._read.sweep_plan import read_plan

_AFTER_A_SWEEP = 20
_MOST_KEYS = 12


def print_leaderboard(sweep_dir: str | os.PathLike[str]) -> None:
    """Ends a multirun. It never raises, as the sweep's own outcome must stand."""
    try:
        entries, folder = Finder(sweep_dir).read(), Path(sweep_dir)
        if plan := read_plan(folder):  # a folder that is used again holds earlier sweeps too
            entries = [e for e in entries if e.sweep is None or e.sweep.id == plan.id]
        if not any(entry.dir for entry in entries):
            return
        terminal, ranking = Terminal(), Ranking(entries, likeliest(entries))
        if folder.is_relative_to(Path.cwd()):
            folder = folder.relative_to(Path.cwd())
        command = f"burn-telemetry compare {shlex.quote(str(folder))} --metric "
        command += shlex.quote(ranking.criterion.metric) if ranking.criterion else "NAME --goal min"
        lines = render(ranking, terminal, _AFTER_A_SWEEP)
        terminal.show([line(), *lines, line(f"More: {command}", "dim")])
    except TelemetryError:
        return  # no job opened a run
    except Exception as error:
        warn(f"the leaderboard cannot be shown: {error!r}")
        logger.debug("the leaderboard failed", exc_info=True)


def render(ranking: Ranking, terminal: Terminal, top: int | None = None) -> list[Text]:
    """`top` limits the ranked lines, and the others."""
    if ranking.criterion is None:
        lines = [
            line(f"{census(ranking.entries)}; no metric has a goal to rank by", "bold"),
            line(),
        ]
        lines += _limited(terminal.table(_last_values(ranking, top)), len(ranking.entries))
        return [*lines, *damage(ranking.entries), line()]
    lines = [
        line(heading(ranking.criterion, ranking.over), "bold"),
        line(census(ranking.entries)),
        line(),
    ]
    if ranking.ranked:
        columns = _groups(ranking, terminal, top) if ranking.over else _ranked(ranking, top)
        lines += _limited(terminal.table(columns), len(ranking.groups or ranking.ranked))
    else:
        lines.append(line("No run is ranked: none has finished with a value."))
    if ranking.unranked:
        table = terminal.table(_unranked(ranking, top))
        lines += [line(), line("Not ranked", "bold"), *_limited(table, len(ranking.unranked))]
    lines += damage(ranking.entries)
    if ranking.ranked:
        winner = ranking.groups[0].name if ranking.groups else ranking.ranked[0].entry.name
        lines += [line(), line(f"Winner: {winner}", "bold green")]
    if overrides := ranking.reproduction():
        lines.append(line(f"Reproduce with: {overrides}"))
        if REDACTED in overrides:
            lines.append(line(f"Secrets are not stored: put yours in place of {REDACTED}."))
    return lines


def heading(criterion: Criterion, over: Sequence[str] = ()) -> str:
    better = "lower" if criterion.goal == "min" else "higher"
    note = ", going by its name" if criterion.guessed else ""
    mean = f", mean over {', '.join(over)}" if over else ""
    return f"Ranked by {criterion.by} {criterion.metric} ({better} is better{note}){mean}"


def census(entries: Sequence[Entry]) -> str:
    counts = Counter(entry.status for entry in entries)
    parts = [f"{counts[status]} {status}" for status in STATUS_STYLES if counts[status]]
    return f"{len(entries)} run{'s' * (len(entries) != 1)}: {', '.join(parts)}"


def damage(entries: Iterable[Entry]) -> list[Text]:
    """One line for each run that was read in spite of damage."""
    lines = [
        line(f"Damaged: {entry.name} ({entry.where}): {'; '.join(entry.problems[:3])}", "yellow")
        for entry in entries
        if entry.problems and entry.state
    ]
    return [line(), *lines] if lines else []


def status_column(entries: Sequence[Entry]) -> Column:
    statuses = [entry.status for entry in entries]
    return Column("status", statuses, styles=[STATUS_STYLES.get(s, "") for s in statuses])


def length_columns(entries: Sequence[Entry]) -> list[Column]:
    return [
        Column("steps", [number(entry.steps) for entry in entries], True, spare=3),
        Column("duration", [clock(entry.duration) for entry in entries], True, spare=4),
    ]


def format_of(entries: Iterable[Entry], metric: str) -> str | None:
    definitions = (entry.summary.definitions.get(metric) for entry in entries)
    return next((d.format for d in definitions if d and d.format), None)


def _spec(ranking: Ranking) -> str | None:
    return format_of(ranking.entries, ranking.criterion.metric) if ranking.criterion else None


def _limited(table: list[Text], total: int) -> list[Text]:
    hidden = total - (len(table) - 1)
    return [*table, line(f"and {hidden} more", "dim")] if hidden > 0 else table


def _key_columns(keys: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    rows = [rounded(row) for row in rows]
    return [
        Column(key, [text_of(row[key]) if key in row else "" for row in rows], spare=int(index > 2))
        for index, key in enumerate(keys[:_MOST_KEYS])
    ]


def _score_columns(ranking: Ranking, standings: Sequence[Standing]) -> list[Column]:
    spec, by = _spec(ranking), ranking.criterion and ranking.criterion.by
    return [
        Column("best", [number(s.best, spec) for s in standings], True, int(by != "best")),
        Column("at step", [number(s.best_step) for s in standings], True, spare=5),
        Column("last", [number(s.last, spec) for s in standings], True, int(by != "last")),
    ]


def _ranked(ranking: Ranking, top: int | None) -> list[Column]:
    standings = ranking.ranked[:top]
    entries = [standing.entry for standing in standings]
    # A sweep's names only repeat its swept keys.
    repeats = bool(ranking.keys) and all(entry.sweep for entry in entries)
    return [
        Column("#", [str(standing.rank) for standing in standings], True),
        Column("run", [entry.name for entry in entries], spare=6 * repeats),
        *_key_columns(ranking.keys, [standing.values for standing in standings]),
        *_score_columns(ranking, standings),
        *length_columns(entries),
        Column("dir", [entry.where for entry in entries], spare=2),
    ]


def _groups(ranking: Ranking, terminal: Terminal, top: int | None) -> list[Column]:
    groups, spec = ranking.groups[:top], _spec(ranking)
    sign = "±" if terminal.unicode else "+-"

    def spread(kind: str) -> Column:
        pairs = [mean_and_std([getattr(m, kind) for m in group.members]) for group in groups]
        cells = [f" {sign} ".join(number(v, spec) for v in p if v is not None) for p in pairs]
        counts = ranking.criterion is not None and ranking.criterion.by == kind
        return Column(f"{kind} (mean {sign} std)", cells, True, spare=0 if counts else 2)

    sizes = [(len(group.members), group.planned) for group in groups]
    members = [[member.entry for member in group.members] for group in groups]
    steps = [round(sum(e.steps or 0 for e in entries) / len(entries)) for entries in members]
    seconds = [sum(e.duration or 0 for e in entries) / len(entries) for entries in members]
    return [
        Column("#", [str(group.rank) for group in groups], True),
        *_key_columns(ranking.keys, [group.values for group in groups]),
        spread("best"),
        spread("last"),
        Column("n", [f"{n} of {all_}" if n < all_ else str(n) for n, all_ in sizes], True),
        Column("steps", [str(count) for count in steps], True, spare=3),
        Column("duration", [clock(each) for each in seconds], True, spare=4),
    ]


def _unranked(ranking: Ranking, top: int | None) -> list[Column]:
    standings = ranking.unranked[:top]
    entries = [standing.entry for standing in standings]
    best, _, last = _score_columns(ranking, standings)
    return [
        status_column(entries),
        Column("run", [entry.name for entry in entries]),
        best._replace(spare=5),
        last._replace(spare=2),
        *length_columns(entries),
        Column("dir", [entry.where for entry in entries], spare=1),
        Column("cause", [standing.cause or "" for standing in standings]),
    ]


def _last_values(ranking: Ranking, top: int | None) -> list[Column]:
    entries = ranking.entries[:top]
    metrics = []
    for index, name in enumerate(metric_names(entries)[:4]):
        spec, stats = format_of(entries, name), [e.summary.metrics.get(name) for e in entries]
        cells = [number(each and each.last, spec) for each in stats]
        metrics.append(Column(f"last {name}", cells, True, spare=index))
    return [
        status_column(entries),
        Column("run", [entry.name for entry in entries]),
        *metrics,
        *length_columns(entries),
        Column("dir", [entry.where for entry in entries], spare=2),
        Column("cause", [entry.cause or "" for entry in entries]),
    ]
