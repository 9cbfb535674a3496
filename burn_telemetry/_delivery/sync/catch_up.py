"""Bringing the destinations of one stored run up to date."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._delivery.secrets import redactor_for
from burn_telemetry._delivery.sync.exclusive import exclusive
from burn_telemetry._delivery.sync.rebuild import (
    advice_on_secret,
    check_links,
    lost_secrets,
    rebuild,
)
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.child_logs import adopt_orphans
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._read.state import RunState, ending_of, read_state
from burn_telemetry._read.summary import store_summary, summarize

# Waiting out a dead backend for each of a thousand runs would take hours.
_FAILURES_IN_A_ROW = 3


class Outcome(NamedTuple):
    """A destination of one rank that was behind. Without a `problem` it is now up to date."""

    key: str
    rank: int
    problem: str | None = None


@dataclass
class Sync:
    """One use of the command. It serves `chosen`, or without them each run's own destinations."""

    chosen: Mapping[str, Destination] | None = None
    #: New values for options of the runs' own destinations, by key.
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    trust: bool = False
    patience: float = 10.0
    #: The keys of the destinations met so far.
    seen: set[str] = field(default_factory=set)
    _failures: Counter[str] = field(default_factory=Counter)

    def catch_up(self, path: Path) -> tuple[RunState, list[Outcome]]:
        """Raises `TelemetryError` if the run as a whole cannot be served."""
        state = read_state(path)
        self.seen.update(cursor.key for cursor in Cursor.stored(state.folder))
        if state.live:
            return state, []
        if not self.trust:
            check_links(state.folder)
        with exclusive(state.folder):
            for segment in state.segments:
                if ending_of(segment)["status"] == "killed":
                    adopt_orphans(state.folder, segment)
            ranks = dict.fromkeys(segment.rank for segment in state.segments)
            outcomes = [o for rank in ranks for o in self._serve(read_state(path, rank))]
            if outcomes:
                store_summary(state.folder, summarize(state.folder, state.segments))
        return state, outcomes

    def _serve(self, state: RunState) -> Iterator[Outcome]:
        info = state.info
        stored = {c.key: c for c in Cursor.stored(state.folder) if c.rank == info.rank}
        sources: dict[int, JournalSource] = {
            s.attempt: FileSource(s.path) for s in state.segments if s.rank == info.rank
        }
        behind: dict[str, Destination] = {}
        for key in stored if self.chosen is None else self.chosen:
            try:
                if destination := self._if_behind(key, state, stored, max(sources)):
                    behind[key] = destination
            except ConfigError as error:
                yield Outcome(key, info.rank, str(error))
        dispatcher = Dispatcher(
            behind, info, sources, patience=self.patience, redactor=redactor_for(behind)
        )
        dispatcher.finish(state.status, state.error, state.ended)
        dispatcher.start()
        short = dispatcher.close(advise=False)
        for worker in dispatcher.workers:
            key, problem = worker.key, None
            self._failures[key] = self._failures[key] + 1 if key in short else 0
            if key in short:
                problem = dispatcher.shortfall(worker)
                if self.chosen is None:
                    lost = lost_secrets(stored[key], self.changes.get(key, {}))
                    problem += "".join(f"; {advice_on_secret(stored[key], n)}" for n in lost)
            yield Outcome(key, info.rank, problem)

    def _if_behind(
        self, key: str, state: RunState, stored: Mapping[str, Cursor], attempt: int
    ) -> Destination | None:
        if self.chosen is not None:
            if state.info.rank and self.chosen[key].ranks != "all":
                return None
            destination = dataclasses.replace(self.chosen[key])
        else:
            cursor, changes = stored[key], self.changes.get(key, {})
            settled = cursor.has(attempt, state.status) and not cursor.provisional
            if cursor.transient or (settled and not changes):
                return None
            destination = rebuild(cursor, state.folder.path, changes, self.trust)
        redactor = redactor_for({key: destination})
        cursor = Cursor.of(state.folder, state.info.rank, key, destination, redactor)
        improves = cursor.provisional and destination.needs_resync(cursor.state)
        if cursor.has(attempt, state.status) and not improves:
            return None
        if self._failures[key] >= _FAILURES_IN_A_ROW:
            raise ConfigError(f"not tried, as it failed for {_FAILURES_IN_A_ROW} runs in a row")
        require_modules(key, destination.requires, load=not destination.needs_own_process)
        return destination
