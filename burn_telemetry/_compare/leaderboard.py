"""The leaderboard as text."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from burn_telemetry._compare.criterion import CHOSEN, metric_names
from burn_telemetry._compare.discovery import Finder, NoRuns
from burn_telemetry._compare.effects import Effect
from burn_telemetry._compare.entry import Entry, grouped
from burn_telemetry._compare.fields import Bytes
from burn_telemetry._compare.keys import is_seed, rounded, text_of
from burn_telemetry._compare.ranking import Ranking, rank
from burn_telemetry._compare.standing import Standing
from burn_telemetry._compare.tables import chosen_columns
from burn_telemetry._compare.terminal import STATUS_STYLES, Column, Terminal, line
from burn_telemetry._compare.verdict import Verdict, verdict_of
from burn_telemetry._compare.wording import census, counted, format_of
from burn_telemetry._journal import fetched
from burn_telemetry._model.formatting import byte_size, clock, number
from burn_telemetry._model.notices import logger, warn
from burn_telemetry._read.sweep_plan import read_plan
from burn_telemetry._remote.fetch.urls import Folder

_AFTER_A_SWEEP = 20
_MOST_KEYS = 12
_MOST_FLAGS = 20


def print_leaderboard(sweep_dir: str | os.PathLike[str]) -> None:
    """Ends a multirun with its own jobs. It never raises, as the sweep's outcome must stand."""
    try:
        given = Folder(sweep_dir)
        folder = given.refresh() if given.is_remote else given.path
        plan = read_plan(folder)
        found = Finder(folder, indexed=False).read() if folder.is_dir() else []
        entries = _own_jobs(found, plan.id) if plan else found
        if not any(entry.id for entry in entries):
            return
        terminal, ranking = Terminal(), rank(entries, guess=True)
        notes = []
        if others := sum(bool(e.id) for e in found) - sum(bool(e.id) for e in entries):
            earlier = "earlier trials" if plan and plan.directions else "other launches"
            notes.append(f"Not counted: {counted(others, 'run')} of {earlier} in this folder.")
        if plan and plan.stored_study:
            notes.append("The stored study may also hold earlier trials from other folders.")
        lines = [line(), *render(ranking, terminal, _AFTER_A_SWEEP, notes=notes)]
        terminal.show([*lines, line(f"More: {_compare_command(folder, ranking)}", "dim")])
    except NoRuns:
        return
    except Exception as error:
        warn(f"the leaderboard cannot be shown: {error!r}")
        logger.debug("the leaderboard failed", exc_info=True)


def _own_jobs(entries: Sequence[Entry], sweep: str) -> list[Entry]:
    """The latest start of each job: a sweep that is launched again keeps its id."""
    own = [entry for entry in entries if entry.sweep and entry.sweep.id == sweep]
    latest = []
    for runs in grouped(own, lambda entry: entry.sweep and entry.sweep.job):
        starts = grouped((run for run in runs if run.id), lambda run: run.parent or run.id)
        latest += max(starts, key=lambda start: start[0].started or 0, default=[])
        latest += [run for run in runs if not run.id]
    return latest


def _compare_command(folder: Path, ranking: Ranking) -> str:
    if folder.is_relative_to(Path.cwd()) and not fetched.origin_of(folder):
        folder = folder.relative_to(Path.cwd())
    words = ["--metric", "NAME", "--goal", "min"]
    if criterion := ranking.criterion:
        words = [] if criterion.source == "sweeper" else ["--metric", criterion.metric]
    if seeds := ",".join(filter(is_seed, ranking.keys)):
        words += ["--over", seeds]
    return shlex.join(["burn-telemetry", "compare", fetched.shown(folder), *words])


def render(
    ranking: Ranking,
    terminal: Terminal,
    top: int | None = None,
    columns: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> list[Text]:
    """`top` limits the ranked lines, and the others."""
    verdict, entries = verdict_of(ranking), ranking.entries
    verdict.notes.extend(notes)
    if ranking.criterion is None:
        title = line(f"{census(entries)}; no metric has a goal to rank by", "bold")
        table = _limited(terminal.table(last_values(entries[:top])), len(entries))
        return [title, line(), *table, *damage(entries), line(), *map(line, verdict.notes)]
    lines = [line(verdict.heading, "bold"), line(census(entries)), line()]
    if ranking.ranked:
        table = terminal.table(ranked_columns(ranking, top, columns, terminal.unicode))
        lines += _limited(table, len(ranking.groups or ranking.ranked))
    else:
        end = f"got to {ranking.budget}" if ranking.budget else "finished"
        lines.append(line(f"No run is ranked: none has {end} with a value."))
    for heading, is_short in (
        (f"Not ranked, as short of {ranking.budget}", True),
        ("Not ranked", False),
    ):
        if runs := [run for run in ranking.unranked if run.is_short == is_short]:
            table = terminal.table(_unranked_columns(ranking, runs[:top]))
            lines += [line(), line(heading, "bold"), *_limited(table, len(runs))]
    lines += damage(entries)
    if remarks := remarks_on(ranking, verdict):
        lines += [line(), *(line(text, "yellow") for text in remarks)]
    if verdict.outcome:
        lines += [line(), line(verdict.outcome, "bold green" if verdict.winner else "bold")]
    recipe = verdict.recipe and f"Reproduce with: {verdict.recipe}"
    return lines + [line(text) for text in (verdict.lead, recipe) if text]


def remarks_on(ranking: Ranking, verdict: Verdict) -> list[str]:
    """The flags of ranked runs, apart from damage, and the notes."""
    flags = [
        f"Flagged: {run.entry.name}: {flag}"
        for run in ranking.ranked
        for flag in run.flags
        if flag.removeprefix("damaged: ") not in run.entry.all_problems
    ]
    if len(flags) > _MOST_FLAGS:
        flags[_MOST_FLAGS:] = [f"and {len(flags) - _MOST_FLAGS} more flags, which --json lists"]
    return flags + verdict.notes


def effect_columns(ranking: Ranking, effects: Sequence[Effect]) -> list[Column]:
    """A row for each value of each key."""
    spec, rows = _spec(ranking, 0), []
    for effect in effects:
        head = [effect.key + " (noise)" * effect.is_noise, f"{effect.share:.0%}"]
        for level in () if effect.is_noise else effect.values:
            value = text_of(rounded({"": level.value})[""])
            rows.append([*head, value, number(level.mean, spec), str(level.n)])
            head = ["", ""]
        rows += [[*head, "", "", ""]] * effect.is_noise
    titles = ("key", "share", "value", f"mean {score_title(ranking, 0)}", "n")
    return [
        Column(title, [row[index] for row in rows], index not in (0, 2))
        for index, title in enumerate(titles)
    ]


def damage(entries: Iterable[Entry]) -> list[Text]:
    """One line for each run that was read in spite of damage."""
    lines = [
        line(f"Damaged: {e.name} ({e.where}): {'; '.join(e.damage[:3])}", "yellow")
        for e in entries
        if e.id and e.damage
    ]
    return [line(), *lines] if lines else []


def status_column(entries: Sequence[Entry]) -> Column:
    statuses = [entry.status for entry in entries]
    styles = ["red" if e.diverged else STATUS_STYLES.get(e.status, "") for e in entries]
    return Column("status", statuses, styles=styles)


def length_columns(entries: Sequence[Entry]) -> list[Column]:
    return [
        Column("steps", [number(entry.steps) for entry in entries], True, spare=3),
        Column("duration", [clock(entry.duration) for entry in entries], True, spare=4),
    ]


def value_columns(table: Mapping[str, Sequence[Any]]) -> list[Column]:
    def cell(value: Any) -> str:
        if isinstance(value, Bytes):
            return byte_size(value)
        if isinstance(value, float):
            return number(value, digits=6)
        return "" if value is None else text_of(value)

    return [Column(key, list(map(cell, values)), always=True) for key, values in table.items()]


def ranked_columns(
    ranking: Ranking, top: int | None, columns: Sequence[str] = (), unicode: bool = True
) -> list[Column]:
    """`columns` take the place of the keys in which the runs differ."""
    keys = setting_columns(ranking, top, columns)
    if ranking.groups:
        ranks = Column("#", [str(group.rank) for group in ranking.groups[:top]], True)
        return [ranks, *keys, *_group_columns(ranking, top, "±" if unicode else "+-")]
    runs = ranking.ranked[:top]
    entries = [run.entry for run in runs]
    # A sweep's names only repeat its swept keys.
    repeats = bool(ranking.keys) and not columns and all(entry.sweep for entry in entries)
    averaged, spec = any(len(job.counted) > 1 for job in ranking.jobs), _spec(ranking, 0)
    return [
        Column("#", [f"{run.rank}{'!' * bool(run.flags)}" for run in runs], True),
        Column("run", [entry.name for entry in entries], spare=6 * repeats),
        *keys,
        Column(f"job's {ranking.stat}", [number(r.value, spec) * averaged for r in runs], True),
        *_score_columns(ranking, runs),
        *(
            Column(
                score_title(ranking, index),
                [number(run.scores[index].value, _spec(ranking, index)) for run in runs],
                True,
                always=True,
            )
            for index in range(1, len(ranking.criteria))
        ),
        *([status_column(entries)] if ranking.budget else []),
        *length_columns(entries),
        Column("dir", [entry.where for entry in entries], spare=2),
    ]


def setting_columns(
    ranking: Ranking, top: int | None, columns: Sequence[str], *, of_jobs: bool = False
) -> list[Column]:
    """What tells the ranked groups apart, or else the runs, or `of_jobs` the jobs."""
    lines = ranking.groups[:top] or (ranking.jobs if of_jobs else ranking.ranked)[:top]
    rows: Sequence[int] = range(len(lines))
    if of_jobs and not ranking.groups:
        place = {run: row for row, run in enumerate(ranking.ranked)}
        rows = [place[job.members[0]] for job in ranking.jobs[:top]]
    chosen = chosen_columns(ranking, columns)
    table = {key: [cells[row] for row in rows] for key, cells in chosen.items()}
    return value_columns(table) or _key_columns(ranking.keys, [line.values for line in lines])


def score_title(ranking: Ranking, index: int) -> str:
    """Such as `best val/acc`, or for a further metric `test/acc at best` or `final test/acc`."""
    criterion = ranking.criteria[index]
    if criterion.by == CHOSEN:
        name, by = criterion.metric, ranking.criteria[0].by
        shown = [run for run in ranking.ranked if run.scores[index].step is not None]
        # A value that was logged once, at the end, is shown whichever step was picked.
        if all(run.scores[index].step == run.score.step for run in shown):
            return f"{name} at {by}"
        is_once = all(run.entry.summary.metrics[name].points == 1 for run in shown)
        return f"final {name}" if is_once else f"{name} at {by} or final"
    return f"{criterion.by} {criterion.metric}" if criterion.returned is None else criterion.metric


def _unranked_columns(ranking: Ranking, runs: Sequence[Standing]) -> list[Column]:
    entries, scores = [run.entry for run in runs], _score_columns(ranking, runs)
    return [
        status_column(entries),
        Column("run", [entry.name for entry in entries]),
        *(column._replace(spare=spare) for column, spare in zip(scores[::2], (5, 2), strict=False)),
        *length_columns(entries),
        Column("dir", [entry.where for entry in entries], spare=1),
        Column("cause", [run.cause or "" for run in runs]),
    ]


def last_values(entries: Sequence[Entry]) -> list[Column]:
    metrics = []
    for index, name in enumerate(metric_names(entries)[:4]):
        spec = format_of(entries, name)
        cells = [number(entry.values.get(name, [None])[0], spec) for entry in entries]
        metrics.append(Column(f"last {name}", cells, True, spare=index))
    return [
        status_column(entries),
        Column("run", [entry.name for entry in entries]),
        Column("result", [", ".join(map(number, entry.result)) for entry in entries], True),
        *metrics,
        *length_columns(entries),
        Column("dir", [entry.where for entry in entries], spare=2),
        Column("cause", [entry.cause or "" for entry in entries]),
    ]


def _spec(ranking: Ranking, index: int) -> str | None:
    return format_of(ranking.entries, ranking.criteria[index].metric)


def _limited(table: list[Text], total: int) -> list[Text]:
    hidden = total - (len(table) - 1)
    return [*table, line(f"and {hidden} more", "dim")] if hidden > 0 else table


def _key_columns(keys: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    rows = [rounded(row) for row in rows]
    return [
        Column(key, [text_of(row[key]) if key in row else "" for row in rows], spare=int(index > 2))
        for index, key in enumerate(keys[:_MOST_KEYS])
    ]


def _score_columns(ranking: Ranking, runs: Sequence[Standing]) -> list[Column]:
    criterion, spec = ranking.criteria[0], _spec(ranking, 0)
    if criterion.returned is not None:
        return [Column(criterion.metric, [number(run.last, spec) for run in runs], True)]
    return [
        Column("best", [number(run.best, spec) for run in runs], True, int(criterion.by != "best")),
        Column("at step", [number(run.best_step) for run in runs], True, spare=5),
        Column("last", [number(run.last, spec) for run in runs], True, int(criterion.by != "last")),
    ]


def _group_columns(ranking: Ranking, top: int | None, sign: str) -> list[Column]:
    groups, first, stat = ranking.groups[:top], ranking.criteria[0], ranking.stat

    def spread(title: str, index: int, field: str = "value", spare: int = 0) -> Column:
        spec, found = _spec(ranking, index), [group.estimate(index, field) for group in groups]
        pairs: list[tuple[float | None, float | None]] = [
            (each.value, each.std if stat == "mean" else None) for each in found
        ]
        pairs = [(None, None) if math.isnan(pair[0] or 0) else pair for pair in pairs]
        cells = [f" {sign} ".join(number(v, spec) for v in p if v is not None) for p in pairs]
        return Column(
            f"{title} ({f'mean {sign} std' if stat == 'mean' else stat})", cells, True, spare
        )

    def interval(index: int) -> Column:
        spec, ends = _spec(ranking, index), [group.estimate(index).ci for group in groups]
        cells = [" to ".join(number(end, spec, digits=4) for end in ci or ()) for ci in ends]
        return Column("95% interval", cells, True, spare=1)

    columns = [spread(first.by if first.returned is None else first.metric, 0), interval(0)]
    if len(ranking.criteria) == 1 and first.returned is None:
        other = "best" if first.by == "last" else "last"
        columns.append(spread(other, 0, other, spare=2))
    for index in range(1, len(ranking.criteria)):
        columns += [spread(score_title(ranking, index), index), interval(index)]
    members = [[member.entry for member in group.members] for group in groups]
    steps = [round(sum(e.steps or 0 for e in entries) / len(entries)) for entries in members]
    seconds = [sum(e.duration or 0 for e in entries) / len(entries) for entries in members]
    return [
        *columns,
        Column("n", [group.size for group in groups], True),
        Column("steps", [str(count) for count in steps], True, spare=3),
        Column("duration", [clock(each) for each in seconds], True, spare=4),
        Column("", ["!" * bool(group.flags) for group in groups]),
    ]
