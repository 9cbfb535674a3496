"""Putting the page together."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from burn_telemetry import __version__
from burn_telemetry._compare import leaderboard
from burn_telemetry._compare.criterion import matching, metric_names
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.planned import Unfinished
from burn_telemetry._compare.progress import track
from burn_telemetry._compare.ranking import Ranking
from burn_telemetry._compare.short_names import names_of_runs
from burn_telemetry._compare.standing import Standing
from burn_telemetry._compare.terminal import Terminal
from burn_telemetry._compare.wording import format_of, unit_of
from burn_telemetry._report import curves, trouble
from burn_telemetry._report.document import document
from burn_telemetry._report.gallery import gallery
from burn_telemetry._report.leaderboards import RunTable, keys_of, rankings
from burn_telemetry._report.readings import RunReading

# A table of ranks takes a whole read of each, so of healthy runs only the leading ones get one.
_LEADING_RUNS = 8
_LINES_WITHOUT_SCRIPT = 20
# NumPy and zlib do the reading without the GIL. Each reader holds one whole run in memory.
_READERS = min(os.cpu_count() or 1, 4)


class Page:
    """Rendered again, it reads only what is new. `patterns` are globs on the metrics to draw."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._patterns = patterns
        self._readings: dict[tuple[str | None, str | None], RunReading] = {}

    def render(
        self,
        ranking: Ranking,
        title: str,
        interval: float | None = None,
        unfinished: Sequence[Unfinished] = (),
    ) -> str:
        """With `interval`, an open page looks for a newer version of its file that often."""
        entries = ranking.entries
        keys = keys_of(entries)
        first = [criterion.metric for criterion in ranking.criteria]
        logged = sorted(metric_names(entries), key=lambda name: name not in first)
        wanted = matching(self._patterns, logged) if self._patterns else logged
        names = wanted if self._patterns else curves.affordable(entries, wanted)
        if self._read(entries, names):
            ranking = ranking.averaged_over(ranking.over)

        standings, table = [*ranking.ranked, *ranking.unranked, *ranking.holders], RunTable(ranking)
        left_out = (
            f"{len(names)} of {len(wanted)} metrics fit the file: choose others with --curves."
        )
        labels = names_of_runs(
            [each.entry for each in standings], [each.values for each in standings]
        )
        sweeps = {entry.sweep.id for entry in entries if entry.sweep}
        going = {
            e.sweep.id for e in entries if e.sweep and (e.status == "running" or e.more_to_come)
        }
        runs = [
            self._run(each, place, going)
            | {"id": keys[each.entry], "label": label, "cells": table.cells(each, label)}
            for place, (each, label) in enumerate(zip(standings, labels, strict=True))
        ]
        facts = {
            "title": title,
            "footer": f"burn-telemetry {__version__}, {time.strftime('%Y-%m-%d %H:%M %Z')}",
            "over": ", ".join(ranking.over),
            "rankings": rankings(
                ranking, keys, dict(zip((s.entry for s in standings), labels, strict=True))
            ),
            "columns": table.columns(),
            "runs": runs,
            "unfinished": [left._asdict() for left in unfinished if left.sweep in sweeps - going],
            "metrics": [_metric(entries, name) for name in names],
            "curveNotes": [left_out] if len(names) < len(wanted) else [],
        }
        stored = (standing.entry for standing in standings if standing.entry.state is not None)
        readings = {keys[entry]: self._readings[_place(entry)] for entry in stored}
        payload = {
            "stamp": str(time.time_ns()),
            "written": time.time(),
            "interval": interval,
            "facts": curves.packed(json.dumps(facts, allow_nan=False).encode()),
            "curves": {key: reading.curves for key, reading in readings.items()},
            **gallery({key: reading.reels for key, reading in readings.items()}),
        }
        lines = leaderboard.render(ranking, Terminal(), _LINES_WITHOUT_SCRIPT)
        return document(title, payload, (line.plain for line in lines))

    def _read(self, entries: Sequence[Entry], names: Sequence[str]) -> bool:
        """Returns whether it found damage that the entries did not know of."""
        most, found = curves.points_a_curve(entries, names), False
        stored = [(entry, entry.state) for entry in entries if entry.state is not None]
        readings = {_place(e): self._readings.get(_place(e)) or RunReading() for e, _ in stored}
        pool = ThreadPoolExecutor(_READERS)
        try:
            tasks = [
                (entry, pool.submit(readings[_place(entry)].refresh, entry, state, names, most))
                for entry, state in stored
            ]
            for entry, task in track(tasks, "drawing runs", quiet=bool(self._readings)):
                task.result()
                news = [p for p in readings[_place(entry)].problems if p not in entry.problems]
                entry.problems, found = [*entry.problems, *news], found or bool(news)
        finally:
            pool.shutdown(cancel_futures=True)
        self._readings = readings
        return found

    def _run(self, standing: Standing, place: int, going: Collection[str]) -> dict[str, Any]:
        """`going` are the sweeps whose jobs may still start."""
        entry = standing.entry
        reading = self._readings.get(_place(entry)) or RunReading()
        is_queued = entry.sweep is not None and entry.sweep.id in going
        is_troubled, diagnosis = trouble.is_troubled(entry, reading.alerts, is_queued), None
        if (state := entry.state) is not None:
            has_ranks = state.info.world_size > 1 and place < _LEADING_RUNS
            diagnosis = reading.diagnosis(state) if is_troubled or has_ranks else None
        cause = standing.cause if entry.ran_to_its_end or entry.status == "running" else None
        status = trouble.status_of(entry)
        cause = cause and cause.removeprefix(f"{status}: ")  # it stands beside the status
        return {
            "name": entry.name,
            "status": status,
            "rank": standing.rank,
            "flags": list(filter(None, [cause, *standing.flags])),
            "details": reading.details,
            "marks": reading.marks,
            "trouble": trouble.trouble_of(entry, diagnosis) if is_troubled else None,
            "tables": list(trouble.tables_of(entry, diagnosis, reading.alerts)),
        }


def _place(entry: Entry) -> tuple[str | None, str | None]:
    return entry.path, entry.id


def _metric(entries: Sequence[Entry], name: str) -> dict[str, Any]:
    unit = unit_of(entries, name)
    return {"name": name, "unit": unit, "percent": str(format_of(entries, name)).endswith("%")}
