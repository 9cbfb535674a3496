"""Everything about one run, as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from burn_telemetry._compare.discovery import one_run
from burn_telemetry._compare.entry import STATUSES, Entry
from burn_telemetry._compare.lineage import lineage
from burn_telemetry._compare.progress import track
from burn_telemetry._delivery.backlog import Delivery, deliveries
from burn_telemetry._journal import unfetched
from burn_telemetry._journal.fetched import shown
from burn_telemetry._journal.ledger import Stored
from burn_telemetry._model.notices import last_words
from burn_telemetry._model.records import Rollback
from burn_telemetry._model.values import Number
from burn_telemetry._read.attempts import attempts_of
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import History
from burn_telemetry._read.journals import ColumnsFollower
from burn_telemetry._read.state import RunState, read_state
from burn_telemetry._read.summary import Follower, summary_of

_FACTS = ("digest", "size", "metadata", "reference", "abandoned")


class RunReader:
    """Reads a run, or a rank other than 0, again and again, each time only what is new."""

    #: The latest reading.
    details: Details

    def __init__(self, path: Path, rank: int) -> None:
        self._path = path
        self._rank = rank
        self._followers: dict[tuple[Path, str], tuple[ColumnsFollower, Follower]] = {}

    def read(self, quiet: bool) -> list[Entry]:
        path = one_run(self._path)
        state = read_state(path, self._rank)
        own = [segment for segment in state.segments if self._rank in (0, segment.rank)]
        is_first = (key := (path, state.info.id)) not in self._followers
        if is_first:
            self._followers = {
                key: (ColumnsFollower(state.folder), Follower(state.folder, self._rank or None))
            }
        points, summaries = self._followers[key]
        ((columns, problems),) = map(points.read, track([own], "reading the run", quiet=quiet))
        summary = summary_of(columns, []) if is_first else summaries.summary(own)
        summary.problems = problems
        entry = Entry.of(state, summary, shown(path))
        self.details = Details(entry, state, columns)
        return [entry]


class Details:
    def __init__(self, entry: Entry, state: RunState, columns: Columns) -> None:
        self.entry = entry
        self.state = state
        self.columns = columns

    def facts(self, names: Sequence[str], most_texts: int) -> dict[str, Any]:
        entry, state, info, summary = self.entry, self.state, self.state.info, self.entry.summary
        metrics = {n: summary.metrics[n]._asdict() for n in names if n in summary.metrics}
        for name, definition in summary.definitions.items():
            metrics.get(name, {}).update(unit=definition.unit, goal=definition.goal)
        described = ("project", "rank", "world_size", "config", "choices", "logging", "objective")
        return {
            **entry.facts(entry.swept),
            **{name: getattr(info, name) for name in described},
            "ended": state.ended,
            "error": state.error,
            "attempts": self.attempts(),
            "alerts": self.alerts(),
            "params": summary.params,
            "environment": info.environment,
            "metrics": metrics,
            "spans": self.spans(),
            "text": self.texts(names, most_texts),
            "media": self.media,
            "artifacts": {name: each["path"] for name, each in self.artifacts.items()},
            "artifact_facts": self.artifacts,
            "inputs": self.inputs(),
            "destinations": [_delivery(each, state.live) for each in deliveries(state)],
        }

    @cached_property
    def media(self) -> dict[str, int]:
        """How many values there are of each name that is not a number."""
        names = (name for name in sorted(self.columns.media) if name not in self.entry.values)
        return {name: count for name in names if (count := len(self.columns.unresolved(name)))}

    def texts(self, names: Sequence[str], most: int) -> dict[str, list[dict[str, Any]]]:
        """The latest texts under each of `names` that has any."""
        found = {}
        for name in (name for name in names if name in self.media):
            series = self.columns.unresolved(name)
            points = (series[index] for index in range(len(series))[-most:])
            values = ((point.step, self.columns.resolve(point.value)) for point in points)
            # One value tells the kind, so that no video is decoded more than once.
            if isinstance(self.columns.resolve(series[-1].value), str):
                found[name] = [{"step": s, "text": str(v)} for s, v in values if isinstance(v, str)]
        return found

    def attempts(self) -> list[dict[str, Any]]:
        steps = self.entry.summary.attempt_steps
        return [
            attempt._asdict()
            | {"steps": steps.get(attempt.number)}
            | {
                "cause": last_words(attempt.error)
                if attempt.error
                else STATUSES.get(attempt.status)
            }
            for attempt in attempts_of(self.state)
        ]

    def alerts(self) -> list[dict[str, Any]]:
        """Those of every rank, and of a watchdog."""
        state = self.state
        return [
            alert._asdict()
            for alert in History(state.info, state.status, self.columns, _state=state).alerts
        ]

    def spans(self) -> dict[str, dict[str, float]]:
        return {name: span._asdict() for name, span in self.columns.facts.spans().items()}

    @cached_property
    def artifacts(self) -> dict[str, dict[str, Any]]:
        """Those of all ranks, each with its step and the scores that were logged there."""
        ledger = self.columns.facts.ledger(self.state.folder, self.state.info.rank)
        items = [ledger.content(item) for item in ledger.items.values()]
        scores = self._scores_at([item for item in items if item.has_step])
        found = {}
        for item in items:
            path = ledger.path(item)
            found[item.name] = {
                "path": shown(path),
                **_picked(item, *_FACTS),
                "step": item.step if item.has_step else None,
                "scores": scores.get(item, {}),
                "rank": item.author.rank,
                "alias_of": item.target if item.is_alias else None,
                "missing": not (item.reference or unfetched.exists(path)),
            }
        return found

    def _scores_at(self, items: Sequence[Stored]) -> dict[Stored, dict[str, Number]]:
        """Where steps were trained twice, each checkpoint gets the scores of its own weights."""
        scores: dict[Stored, dict[str, Number]] = {item: {} for item in items}
        at_step: dict[int, list[Stored]] = {}
        for item in items:
            at_step.setdefault(item.step or 0, []).append(item)
        rewinds = self.columns.events(Rollback)
        steps = list(at_step)
        for name in self.columns.number_names() if items else ():
            series, curve = self.columns.unresolved(name, all=True), self.columns.unresolved(name)
            on_curve = set(curve.time[np.isin(curve.step, steps)].tolist())
            for index in np.flatnonzero(np.isin(series.step, steps)).tolist():
                point, attempt = series[index], series.attempt.item(index)
                for item in at_step[point.step] if isinstance(point.value, int | float) else ():
                    counts = attempt == item.author.attempt or point.time in on_curve
                    if counts and _is_score_of(item, point.time, attempt, rewinds):
                        scores[item][name] = point.value
        return scores

    def inputs(self) -> list[dict[str, Any]]:
        return lineage(self.state, self.columns.facts.inputs())


def _is_score_of(item: Stored, time: float, attempt: int, rewinds: Sequence[Rollback]) -> bool:
    """For a point at the item's step. `attempt` is -1 if an attached job logged it."""
    if attempt > item.author.attempt or (attempt < 0 and item.abandoned):
        return False
    first, last = sorted((time, item.time))
    return not any(first < r.time < last and r.step <= (item.step or 0) for r in rewinds)


def _delivery(delivery: Delivery, live: bool) -> dict[str, Any]:
    cursor, progress = delivery.cursor, delivery.cursor.progress
    return {
        "key": cursor.key,
        "rank": cursor.rank,
        "complete": delivery.complete if delivery.is_known else None,
        "backlog_bytes": delivery.behind if delivery.is_known else None,
        "journal_bytes": delivery.total,
        "closed": progress.closed,
        "state": delivery.describe(live),
        "trouble": progress.trouble,
        "refused": progress.rejected,
        "refusals": [_picked(each, "count", "reason", "part") for each in progress.refusals],
    }


def _picked(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name, None) for name in names}
