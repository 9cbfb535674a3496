"""The rankings and the table of runs, in the form that the page reads. See `types.d.ts`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from burn_telemetry._capture.kinds.kind import clipped
from burn_telemetry._compare.criterion import metric_names
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.keys import differences, is_about_logging, is_seed, rounded, text_of
from burn_telemetry._compare.leaderboard import ranked_columns, remarks_on, score_title
from burn_telemetry._compare.ranking import Group, Ranking
from burn_telemetry._compare.short_names import names_of_groups, short_keys
from burn_telemetry._compare.standing import Standing
from burn_telemetry._compare.verdict import verdict_of
from burn_telemetry._compare.wording import format_of
from burn_telemetry._model.formatting import clock, number
from burn_telemetry._report.trouble import status_of

_KEYS_SHOWN, _MOST_KEYS, _MOST_METRICS = 12, 200, 100
_LONGEST_CELL = 1000

Cell = tuple[Any, str]
#: What names each run in the page's address.
Keys = Mapping[Entry, str]


def keys_of(entries: Sequence[Entry]) -> Keys:
    """They stay the same as the sweep goes on: a job's first run has the key that the job had."""
    keys: dict[Entry, str] = {}
    taken = set()
    for entry in sorted(entries, key=lambda entry: entry.started or math.inf):
        job = entry.sweep and f"{entry.sweep.id} {entry.sweep.job}"
        choices = (job, entry.id, f"{entry.id or job} {entry.where}", f"{job} {len(keys)}")
        keys[entry] = next(key for key in choices if key and key not in taken)
        taken.add(keys[entry])
    return keys


def rankings(given: Ranking, keys: Keys, labels: Mapping[Entry, str]) -> list[dict[str, Any]]:
    """Run by run, as it was asked for, and over each key, so that a reader can choose.

    All are worked out here, by the code of `compare`. The page averages no score.
    """
    # `--over` reads a key as part of an override, and so cannot name one with these signs.
    named = [key for key in given.keys if re.fullmatch(r"[^\s+~,=][^,=]*(?<!\s)", key)]
    offered = sorted(named, key=lambda key: not is_seed(key))[:_KEYS_SHOWN]
    found = []
    for over in dict.fromkeys(map(tuple, [[], given.over, *([key] for key in offered)])):
        if list(over) == given.over:
            found.append(given)
        elif given.criterion:
            ranking = given.averaged_over(over)
            settings = {text_of(ranking.shared(job)) for job in ranking.contenders}
            if not over or len(settings) < len(ranking.contenders) or ranking.of_children:
                found.append(ranking)
    return [_ranking(ranking, keys, labels) for ranking in found]


def _ranking(ranking: Ranking, keys: Keys, of_runs: Mapping[Entry, str]) -> dict[str, Any]:
    verdict, groups = verdict_of(ranking), ranking.groups
    columns = [c for c in ranked_columns(ranking, None) if any(c.cells)] if groups else []
    settings = [column for column in columns if column.title in ranking.keys and not column.numeric]
    if len(settings) > 1:  # they would push the score and `n` out of view
        scores = [column for column in columns if column not in settings]
        sizes = [column for column in scores if column.title in ("n", "")]
        columns = [*scores[:2], *sizes, *settings, *(c for c in scores[2:] if c not in sizes)]
    titles = short_keys([column.title for column in settings])
    labels = names_of_groups([group.name for group in groups], [group.values for group in groups])
    label, _, name = verdict.outcome.partition(": ")
    lead = verdict.lead.replace(groups[1].name, labels[1], 1) if verdict.lead else ""
    if groups:
        name = name.replace(groups[0].name, labels[0], 1)
    elif ranking.jobs and len(ranking.jobs[0].runs) == 1:
        name = name.replace(ranking.jobs[0].name, of_runs[ranking.jobs[0].runs[0].entry], 1)
    return {
        "over": ", ".join(ranking.over),
        "heading": verdict.heading,
        "verdict": name
        and {"label": label, "name": name, "recipe": verdict.recipe, **_score(ranking)},
        "notices": list(filter(None, [lead, *remarks_on(ranking, verdict)])),
        "columns": [titles.get(column.title, column.title) or "flagged" for column in columns],
        "groups": [
            {
                "id": group.name,
                "name": labels[index],
                "members": [keys[member.entry] for member in group.members],
                "samples": _samples(group, keys),
                "cells": [column.cells[index] for column in columns],
            }
            for index, group in enumerate(groups)
        ],
    }


def _samples(group: Group, keys: Keys) -> list[list[str]]:
    """The runs of each curve that goes into the group's band. A job's children make one curve."""
    jobs = [[keys[run.entry] for run in job.counted] for job in group.jobs]
    return [[key] for own in jobs for key in own] if group.of_children else jobs


def _score(ranking: Ranking) -> dict[str, str]:
    criterion = ranking.criteria[0]
    spec, measure = format_of(ranking.entries, criterion.metric), score_title(ranking, 0)
    if not ranking.groups:
        return {"measure": measure, "score": number(ranking.ranked[0].value, spec)}
    group = ranking.groups[0]
    size = f"{group.n} of {group.planned} runs" if group.n < group.planned else f"n={group.n}"
    parts = (group.value, group.std if ranking.stat == "mean" else None)
    score = " ± ".join(number(part, spec) for part in parts if part is not None)
    return {"measure": f"{measure}, {ranking.stat}", "score": f"{score} ({size})"}


class RunTable:
    """The columns that a reader can choose from, and each run's cells."""

    def __init__(self, ranking: Ranking) -> None:
        entries = ranking.entries
        configs = [entry.config for entry in entries]
        others = differences([entry for entry in entries if entry.config])
        others = [key for key in others if not is_about_logging(key, configs)]
        self._ranking = ranking
        self._keys = list(dict.fromkeys([*ranking.keys, *others]))[:_MOST_KEYS]
        self._specs = {n: format_of(entries, n) for n in metric_names(entries)[:_MOST_METRICS]}
        self._score_specs = [format_of(entries, each.metric) for each in ranking.criteria]

    def columns(self) -> list[dict[str, Any]]:
        fields = ("id", "title", "kind", "shown")
        specs = {f"value{index or ''}": spec for index, spec in enumerate(self._score_specs)}
        specs |= {f"last:{name}": spec for name, spec in self._specs.items()}
        units = {name: "%" for name, spec in specs.items() if str(spec).endswith("%")}
        units["duration"] = "s"
        return [
            dict(zip(fields, column, strict=True), unit=units.get(column[0]))
            for column in self._columns()
        ]

    def _columns(self) -> Iterator[tuple[str, str, str, bool]]:
        ranking = self._ranking
        yield "rank", "#", "fact", bool(ranking.ranked)
        yield "name", "run", "fact", True
        for index in range(len(ranking.criteria)):
            yield f"value{index or ''}", score_title(ranking, index), "score", True
        yield "status", "status", "fact", True
        shown = {*ranking.keys[:_KEYS_SHOWN], *filter(is_seed, ranking.keys)}
        for key, title in short_keys(self._keys).items():
            yield f"key:{key}", title, "key", key in shown
        for place, name in enumerate(self._specs):
            yield f"last:{name}", f"last {name}", "metric", place < (1 if ranking.criteria else 3)
        for name in ("steps", "duration", "tags", "note", "commit", "host", "folder"):
            yield name, name, "fact", name in ("steps", "duration")

    def cells(self, standing: Standing, label: str) -> dict[str, Cell]:
        entry = standing.entry
        texts = {"name": label, "status": status_of(entry), "tags": ", ".join(entry.tags)}
        texts |= {"note": entry.note or "", "commit": entry.code or "", "host": entry.host or ""}
        texts["folder"] = entry.where
        cells: dict[str, Cell] = {name: (text, text) for name, text in texts.items()}
        cells["rank"], cells["steps"] = _number(standing.rank), _number(entry.steps)
        cells["duration"] = entry.duration, clock(entry.duration)
        # An unranked run has no score here, so that its lucky point cannot sort to the top.
        scores: Sequence[Any] = [standing.value, *(s.value for s in standing.scores[1:])]
        for index, (value, spec) in enumerate(zip(scores, self._score_specs, strict=False)):
            cells[f"value{index or ''}"] = _number(value, spec)
        for name, spec in self._specs.items():
            if name in entry.values:
                cells[f"last:{name}"] = _number(entry.values[name][0], spec)
        settings = {**entry.config, **standing.values}
        for key, value in rounded({k: settings[k] for k in self._keys if k in settings}).items():
            cells[f"key:{key}"] = _setting(settings[key], clipped(text_of(value), _LONGEST_CELL))
        return {name: cell for name, cell in cells.items() if cell[1]}


def _number(value: float | None, spec: str | None = None) -> Cell:
    return _setting(value, number(value, spec))


def _setting(value: Any, text: str) -> Cell:
    """With what the page sorts and filters by: a finite number, null, or else the text."""
    is_number = type(value) in (int, float) and abs(value) < 1e308
    return (value if is_number or value is None else text), text
