"""The rankings and the table of runs, in the form that the page reads. See `types.d.ts`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from burn_telemetry._capture.kinds.kind import clipped
from burn_telemetry._compare.criterion import metric_names
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.keys import differences, is_about_logging, rounded, text_of
from burn_telemetry._compare.leaderboard import ranked_columns, remarks_on, score_title
from burn_telemetry._compare.ranking import Group, Ranking
from burn_telemetry._compare.standing import Standing
from burn_telemetry._compare.verdict import verdict_of
from burn_telemetry._compare.wording import format_of
from burn_telemetry._model.formatting import clock, number

_KEYS_SHOWN, _MOST_KEYS, _MOST_METRICS = 12, 200, 100
_LONGEST_CELL = 1000

Cell = tuple[Any, str]


def key_of(entry: Entry) -> str:
    """What names a run in the page's address. It stays the same as the sweep goes on."""
    if entry.id:
        return f"{entry.id} {entry.where}" if entry.copies else entry.id
    return f"{entry.sweep.id} {entry.sweep.job}" if entry.sweep else entry.where


def rankings(given: Ranking) -> list[dict[str, Any]]:
    """Run by run, as it was asked for, and over each key, so that a reader can choose.

    All are worked out here, by the code of `compare`. The page averages no score.
    """
    # `--over` reads a key as part of an override, and so cannot name one with these signs.
    keys = [key for key in given.keys[:_KEYS_SHOWN] if re.fullmatch(r"[^\s+~,=][^,=]*(?<!\s)", key)]
    choices = [[], given.over, *([key] for key in keys)]
    found = []
    for over in dict.fromkeys(map(tuple, choices if given.ranked else [given.over])):
        if list(over) == given.over:
            found.append(given)
            continue
        ranking = given.averaged_over(over)
        if not over or any(group.planned > 1 for group in ranking.groups):
            found.append(ranking)
    return list(map(_ranking, found))


def _ranking(ranking: Ranking) -> dict[str, Any]:
    verdict = verdict_of(ranking)
    columns = [c for c in ranked_columns(ranking, None) if any(c.cells)] if ranking.groups else []
    groups = [
        {
            "name": group.name,
            "members": [key_of(member.entry) for member in group.members],
            "samples": _samples(group),
            "cells": [column.cells[index] for column in columns],
        }
        for index, group in enumerate(ranking.groups)
    ]
    label, _, name = verdict.outcome.partition(": ")
    return {
        "over": ", ".join(ranking.over),
        "heading": verdict.heading,
        "verdict": name
        and {"label": label, "name": name, "recipe": verdict.recipe, **_score(ranking)},
        "notices": list(filter(None, [verdict.lead, *remarks_on(ranking, verdict)])),
        "columns": [column.title or "flagged" for column in columns],
        "groups": groups,
    }


def _samples(group: Group) -> list[list[str]]:
    """The runs of each curve that goes into the group's band. A job's children make one curve."""
    jobs = [[key_of(run.entry) for run in job.counted] for job in group.jobs]
    return [[key] for keys in jobs for key in keys] if group.of_children else jobs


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
        return [dict(zip(fields, column, strict=True)) for column in self._columns()]

    def _columns(self) -> Iterator[tuple[str, str, str, bool]]:
        ranking = self._ranking
        yield "rank", "#", "fact", bool(ranking.ranked)
        yield "name", "run", "fact", True
        for index in range(len(ranking.criteria)):
            yield f"value{index or ''}", score_title(ranking, index), "score", True
        yield "status", "status", "fact", True
        for key in self._keys:
            yield f"key:{key}", key, "key", key in ranking.keys[:_KEYS_SHOWN]
        for place, name in enumerate(self._specs):
            yield f"last:{name}", f"last {name}", "metric", place < (1 if ranking.criteria else 3)
        for name in ("steps", "duration", "tags", "note", "commit", "host", "folder"):
            yield name, name, "fact", name in ("steps", "duration")

    def cells(self, standing: Standing) -> dict[str, Cell]:
        entry = standing.entry
        texts = {"name": entry.name, "status": entry.status, "tags": ", ".join(entry.tags)}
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
