"""Bringing the destinations of one stored run up to date."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._delivery.cursor import Cursor, damaged_cursors
from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._delivery.recipes import served_by
from burn_telemetry._delivery.refusals import describe_refusals
from burn_telemetry._delivery.secrets import options_redactor
from burn_telemetry._delivery.sync.exclusive import exclusive
from burn_telemetry._delivery.sync.from_recipes import (
    advice_on_secret,
    check_links,
    lost_secrets,
    rebuild,
    recall_for_chosen,
)
from burn_telemetry._delivery.sync.twins import Twin, Twins
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.child_logs import adopt_orphans
from burn_telemetry._journal.fetched import origin_of
from burn_telemetry._journal.layout import Segment
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.errors import ConfigError
from burn_telemetry._model.requirements import require_modules
from burn_telemetry._read.state import RunState, ending_of, identity_of_rank, read_state
from burn_telemetry._read.summary import store_summary

# Waiting out a dead backend for each of a thousand runs would take hours.
_FAILURES_IN_A_ROW = 3


class Outcome(NamedTuple):
    """A destination of one rank that needed something. Without a `problem` it is up to date."""

    key: str
    rank: int
    problem: str | None = None


class CaughtUp(NamedTuple):
    state: RunState
    outcomes: list[Outcome]
    #: Another folder with the same run.
    twin: Twin | None = None


@dataclass
class Sync:
    """One use of the command. It serves `chosen`, or without them each run's own destinations."""

    chosen: Mapping[str, Destination] | None = None
    #: New values for options of the runs' own destinations, by key.
    changes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    trust: bool = False
    patience: float = 10.0
    retry_refused: bool = False
    twins: Twins = field(default_factory=Twins)
    #: The keys of the destinations met so far.
    seen: set[str] = field(default_factory=set)
    _failures: Counter[str] = field(default_factory=Counter)

    def catch_up(self, path: Path, *, live: bool = False) -> CaughtUp:
        """Raises `TelemetryError` or `OSError` if the run as a whole cannot be served.

        With `live`, a run that is being written goes to those of `chosen` that it does not serve.
        That is asked again and again, so files that seem untouched are then not read for damage.
        """
        state = read_state(path)
        cursors = list(Cursor.stored(state.folder))
        self.seen.update(cursor.key for cursor in cursors)
        twin = self.twins.of(state, cursors)
        if state.live and not (live and self.chosen):
            return CaughtUp(state, [], twin)
        if not self.trust:
            check_links(state.folder)
        with exclusive(state.folder):
            for segment in [*state.segments, *state.folder.attached()]:
                if ending_of(segment)["status"] == "killed" and not origin_of(path):
                    adopt_orphans(state.folder, segment)
            outcomes = list(self._serve_ranks(read_state(path), twin, quickly=live))
            if not state.live and any(outcome.problem is None for outcome in outcomes):
                store_summary(state.folder)
        if self.chosen is None:
            known = {cursor.path for cursor in cursors}
            lost = [path for path in damaged_cursors(state.folder) if path not in known]
            advice = "it is damaged: name its destination again, as in logger=jsonl"
            outcomes += [Outcome(f"journal/cursors/{path.name}", 0, advice) for path in lost]
        return CaughtUp(state, outcomes, twin)

    def finish_rank_zero(self, state: RunState) -> list[Outcome]:
        """For a run whose rank 0 has ended, though others may live. Raises as `catch_up` does."""
        with exclusive(state.folder):
            return list(self._serve_ranks(state, None, only=0))

    def _serve_ranks(
        self, state: RunState, twin: Twin | None, *, only: int | None = None, quickly: bool = False
    ) -> Iterator[Outcome]:
        """What all ranks share is read once, so that the work grows linearly with their number."""
        journals: dict[int, list[Segment]] = defaultdict(list)
        for segment in state.segments:
            journals[segment.rank].append(segment)
        cursors: dict[int, dict[str, Cursor]] = defaultdict(dict)
        for cursor in Cursor.stored(state.folder):
            cursors[cursor.rank][cursor.key] = cursor
        for rank, own in journals.items():
            wanted = cursors[rank] if self.chosen is None else _for_rank(self.chosen, rank)
            if wanted and only in (None, rank):
                info = identity_of_rank(state, own) if rank else state.info
                of_rank = replace(state, info=info, segments=own)
                yield from self._serve(of_rank, cursors[rank], twin, quickly)

    def _serve(
        self, state: RunState, stored: Mapping[str, Cursor], twin: Twin | None, quickly: bool
    ) -> Iterator[Outcome]:
        """`state` has the identity and the journals of one rank."""
        info, own = state.info, state.segments
        busy = served_by(own[-1]) if state.live else ()
        behind: dict[str, Destination] = {}
        for key in stored if self.chosen is None else _for_rank(self.chosen, info.rank):
            try:
                needed = key not in busy and self._if_needed(key, state, stored.get(key), quickly)
                if needed:
                    self._check(state, *needed, twin)
                    behind[key] = needed[0]
            except (ConfigError, OSError) as error:
                yield Outcome(key, info.rank, str(error))
        sources = {segment.attempt: FileSource(segment.path) for segment in own}
        dispatcher = Dispatcher(
            behind, info, sources, patience=self.patience, redactor=options_redactor(behind)
        )
        for worker in dispatcher.workers:
            worker.reopener.trusts_file_times = quickly
        dispatcher.finish(state.status, state.error, state.ended)
        dispatcher.start(resend=self.retry_refused)
        short = dispatcher.close(advise=False)
        for worker in dispatcher.workers:
            key, problem = worker.key, _refused(worker.cursor)
            self._failures[key] = self._failures[key] + 1 if key in short else 0
            if key in short:
                problem = "; ".join(filter(None, [dispatcher.shortfall(worker), problem]))
                if self.chosen is None:
                    lost = lost_secrets(stored[key].recipe, self.changes.get(key, {}))
                    problem += "".join(f"; {advice_on_secret(stored[key].recipe, n)}" for n in lost)
            yield Outcome(key, info.rank, problem)

    def _if_needed(
        self, key: str, state: RunState, stored: Cursor | None, quickly: bool
    ) -> tuple[Destination, Cursor] | None:
        if self.chosen is not None:
            recipe = stored.recipe if stored else None
            destination = recall_for_chosen(self.chosen[key], recipe, state.folder.path, self.trust)
        else:
            assert stored is not None
            changes = self.changes.get(key, {})
            unsettled = changes or stored.progress.provisional
            if stored.recipe.transient or not (unsettled or self._lacks(stored, state, quickly)):
                return None
            destination = rebuild(stored.recipe, state.folder.path, changes, self.trust)
        redactor = options_redactor({key: destination})
        cursor = Cursor.of(state.folder, state.info.rank, key, destination, redactor).load()
        improves = cursor.progress.provisional and destination.needs_resync(cursor.progress.state)
        return (destination, cursor) if improves or self._lacks(cursor, state, quickly) else None

    def _lacks(self, cursor: Cursor, state: RunState, quickly: bool) -> bool:
        """Whether it needs more. Raises `ConfigError` if all it lacks is what it has refused."""
        if state.live or not cursor.has(state.segments[-1].attempt, state.status):
            return True
        if cursor.progress.outputs.damaged(quickly=quickly):
            return True
        if cursor.progress.refusals and not self.retry_refused:
            raise ConfigError(_refused(cursor))
        return bool(cursor.progress.refusals)

    def _check(
        self, state: RunState, destination: Destination, cursor: Cursor, twin: Twin | None
    ) -> None:
        key = cursor.key
        if (reached := cursor.progress.position.attempt) > state.segments[-1].attempt:
            name = state.folder.segment(cursor.rank, reached).label
            raise ConfigError(f"it was given {name}, which is missing: bring that back first")
        if twin and twin.leads and not _stays_within(state, destination, cursor):
            raise ConfigError(f"left to {twin.path}, whose output this copy would replace")
        if self._failures[key] >= _FAILURES_IN_A_ROW:
            raise ConfigError(f"not tried, as it failed for {_FAILURES_IN_A_ROW} runs in a row")
        require_modules(key, destination.requires, load=not destination.needs_own_process)


def _for_rank(destinations: Mapping[str, Destination], rank: int) -> list[str]:
    return [key for key, each in destinations.items() if not rank or each.ranks == "all"]


def _stays_within(state: RunState, destination: Destination, cursor: Cursor) -> bool:
    return cursor.progress.outputs.within_run and not destination.needs_trust(state.folder.path)


def _refused(cursor: Cursor) -> str | None:
    refused = describe_refusals(cursor.progress.refusals)
    return f"{refused}: to send them again, add --retry-refused" if refused else None
