"""`burn-telemetry compare`."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

from rich.text import Text

from burn_telemetry._cli import viewing
from burn_telemetry._compare import formats, latex, leaderboard
from burn_telemetry._compare.diff import cell_text, diff, source_diff
from burn_telemetry._compare.effects import effects_of
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.ranking import Ranking
from burn_telemetry._compare.statistics import ALPHA
from burn_telemetry._compare.tables import chosen_columns, leaderboard_table
from burn_telemetry._compare.terminal import Column, Terminal, line
from burn_telemetry._compare.verdict import Verdict, verdict_of
from burn_telemetry._compare.wording import counted
from burn_telemetry._journal.fetched import shown
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._remote.fetch.urls import Folder

_MOST_DIFF_LINES = 200
_RANKING_FLAGS = ("metric", "goal", "by", "at", "over", "stat", "each")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    viewing.add_folders(parser)
    viewing.add_ranking(parser)
    viewing.add_columns(parser)
    parser.add_argument(
        "--top", type=viewing.positive(int), metavar="N", help="show only the first N lines"
    )
    questions = parser.add_mutually_exclusive_group()
    questions.add_argument(
        "--effects",
        action="store_true",
        help="show which keys mattered: the mean at each value, and its share of the variation",
    )
    questions.add_argument(
        "--diff",
        nargs="*",
        action="extend",
        metavar="RUN",
        help="show how these runs differ in config, logging and code, each given by name, folder "
        "or id; the best of the others fill up to two",
    )
    viewing.add_formats(parser)
    viewing.add_watch(parser)


def run(args: argparse.Namespace) -> int:
    view = _effects if args.effects else _leaderboard if args.diff is None else _differences
    return viewing.present(args, viewing.finder(args).read, partial(view, args))


def _leaderboard(args: argparse.Namespace, entries: list[Entry]) -> viewing.View:
    ranking = viewing.ranking(args, entries)
    verdict = verdict_of(ranking)

    def data() -> object:
        rows = viewing.with_columns(ranking.facts(), chosen_columns(ranking, args.columns))
        if verdict.lead:
            within_noise = verdict.p is None or verdict.p >= ALPHA
            rows[0]["lead"] = {"text": verdict.lead, "p": verdict.p, "within_noise": within_noise}
        if ranking.ranked:
            rows[0] |= {"winner": verdict.winner, "recipe": verdict.recipe}
        return rows[: args.top]

    def lines(terminal: Terminal) -> list[Text]:
        if not entries:
            return [line("No run matches the filter.")]
        return leaderboard.render(ranking, terminal, args.top, args.columns)

    forms = {
        "csv": lambda: formats.csv_table(leaderboard_table(ranking, args.columns), args.top),
        "markdown": lambda: _markdown(args, ranking, verdict),
        "latex": lambda: _latex(args, ranking, verdict),
    }
    return viewing.View(data, lines, forms, verdict.notes)


def _latex(args: argparse.Namespace, ranking: Ranking, verdict: Verdict) -> str:
    if ranking.criterion is None:
        return latex.table(leaderboard.last_values(ranking.entries[: args.top]), [verdict.heading])
    comments = [f"{verdict.heading}.", verdict.lead]
    if ranking.groups and ranking.stat == "mean":
        comments.append("Each cell is the mean and the sample standard deviation.")
    comments += [f"Not ranked: {run.entry.name}: {run.cause}" for run in ranking.unranked[:20]]
    comments += leaderboard.remarks_on(ranking, verdict)
    return latex.leaderboard(ranking, args.top, args.columns, comments)


def _effects(args: argparse.Namespace, entries: list[Entry]) -> viewing.View:
    viewing.tell_unused(args, ["columns"], "on --effects")
    ranking = viewing.ranking(args, entries)
    verdict, found = verdict_of(ranking.averaged_over([])), effects_of(ranking)
    found = found._replace(effects=found.effects[: args.top])
    columns = leaderboard.effect_columns(ranking, found.effects)
    title = f"Which keys mattered, in {counted(len(ranking.jobs), 'ranked run')}"
    method = (
        "A share is the part of the scores' variance that lies between a key's values. The noise "
        "is the part between runs with the same settings. Any rest is due to keys in combination."
    )

    def lines(terminal: Terminal) -> list[Text]:
        notes = [line(note, "yellow") for note in found.notes]
        head = [line(title, "bold"), line(verdict.heading), line()]
        return [*head, *terminal.table(columns), line(), *notes, line(method, "dim")]

    forms = {
        "csv": lambda: formats.csv_table(found.table()),
        "markdown": lambda: formats.markdown(columns),
        "latex": lambda: latex.table(columns, [verdict.heading, method, *found.notes]),
    }
    return viewing.View(lambda: [each.facts() for each in found.effects], lines, forms, found.notes)


def _markdown(args: argparse.Namespace, ranking: Ranking, verdict: Verdict) -> str:
    parts = [formats.markdown_text(f"{verdict.heading}.")]
    if ranking.criterion is None:
        parts.append(formats.markdown(leaderboard.last_values(ranking.entries[: args.top])))
    elif ranking.ranked:
        parts.append(formats.markdown(leaderboard.ranked_columns(ranking, args.top, args.columns)))
    left_out = ranking.unranked[: args.top] if ranking.criterion else []
    texts = [f"Not ranked: {run.entry.name}: {run.cause}" for run in left_out]
    texts += [f"Flagged: {run.entry.name}: {flag}" for run in ranking.ranked for flag in run.flags]
    parts.append("\n".join(f"- {formats.markdown_text(text)}" for text in texts))
    parts += [formats.markdown_text(text) for text in (verdict.outcome, verdict.lead) if text]
    return "\n\n".join(filter(None, parts))


def _differences(args: argparse.Namespace, entries: list[Entry]) -> viewing.View:
    chosen, unused = [_find(word, entries) for word in args.diff], ["top", "columns"]
    others = [entry for entry in entries if entry.id]
    if len(chosen) < 2 < len(others):
        ranking = viewing.ranking(args, entries)
        leaders = [each.members[0] for each in ranking.groups or ranking.jobs]
        others = [standing.entry for standing in leaders]
    else:
        unused += _RANKING_FLAGS
    viewing.tell_unused(args, unused, "on this --diff")
    chosen = [e for e in others if e not in chosen][: max(0, 2 - len(chosen))] + chosen
    if len(chosen) < 2:
        raise TelemetryError("there are no two ranked runs to compare: name them after --diff")
    sections = diff(chosen)
    twins = len({entry.name for entry in chosen}) < len(chosen)
    titles = [entry.where if twins else entry.name for entry in chosen]

    def data() -> object:
        return [
            entry.facts(sections["config"][index] | _own_keys(entry, sections["logging"][index]))
            | {name: rows[index] for name, rows in sections.items() if name != "config"}
            for index, entry in enumerate(chosen)
        ]

    keys = [
        (name, key)
        for name, rows in sections.items()
        for key in dict.fromkeys(key for row in rows for key in row)
    ]
    columns = [Column("key", [f"{'package ' * (name == 'packages')}{key}" for name, key in keys])]
    for index, title in enumerate(titles):
        rows = [(sections[name][index], key) for name, key in keys]
        columns.append(Column(title, [cell_text(r[k]) if k in r else "(not set)" for r, k in rows]))

    def lines(terminal: Terminal) -> list[Text]:
        if not keys:
            return [line(f"The configs of {' and '.join(titles)} are the same.")]
        changed = source_diff(*chosen) if len(chosen) == 2 and any(sections["code"]) else []
        styles = {"+": "green", "-": "red", "@": "dim"}
        source = [line(text, styles.get(text[:1], "")) for text in changed[:_MOST_DIFF_LINES]]
        if len(changed) > len(source):
            source.append(line(f"and {len(changed) - len(source)} more lines", "dim"))
        return [*terminal.table(columns), *([line()] if source else []), *source]

    forms = {
        "csv": lambda: formats.csv_table({column.title: column.cells for column in columns}),
        "markdown": lambda: formats.markdown(columns),
        "latex": lambda: latex.table(columns),
    }
    return viewing.View(data, lines, forms)


def _own_keys(entry: Entry, values: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if key in entry.config}


def _find(word: str, entries: list[Entry]) -> Entry:
    path = Folder(word).path.resolve()
    found = [e for e in entries if e.where == str(Path(word))] or [
        e for e in entries if word in (e.name, e.id) or (e.dir and shown(e.dir) == shown(path))
    ]
    if not found:
        raise TelemetryError(f"no run has the name, folder or id {word!r}: `ls` lists them")
    if len(found) > 1:
        folders = ", ".join(entry.where for entry in found[:10])
        raise TelemetryError(f"several runs are called {word!r}: give one's folder ({folders})")
    if found[0].id is None:
        raise TelemetryError(f"{word!r} has no config: {found[0].cause}")
    return found[0]
