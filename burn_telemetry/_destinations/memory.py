"""Keeps everything in this process, as a `History`."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._read.columns import Columns
from burn_telemetry._read.history import History
from burn_telemetry.records import Archetype, Record


@dataclass(kw_only=True)
class Memory(Destination):
    """Keeps the run in memory, for tests and notebooks. Read it through `history`."""

    # It applies the rule of `bt.load` itself, to every kind of record.
    also_takes = ("all", Archetype)
    follows_rewinds = False
    ends_with_process = True
    trial_options: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()
        self._run: RunInfo | None = None
        #: By the rank that they came from; None is the run's own.
        self._columns: dict[int | None, Columns] = {None: Columns()}
        self._status = "running"

    @property
    def history(self) -> History:
        """All that has been logged so far."""
        run = self._run
        if run is None:
            raise TelemetryError("this Memory has no history yet: pass it to bt.Run first")
        if self._status == "running":
            run.wait_for_delivery()
        with self._lock:
            return History(run, self._status, self._snapshot(), error=run.error)

    def before_open(self, run: RunInfo) -> None:
        self._run, self._columns, self._status = run, {None: Columns()}, "running"

    def open(self, run: RunInfo) -> None:
        self.before_open(run)
        run.replay = True

    def write(self, records: Sequence[Record]) -> None:
        job, rank = (self._run.attached_job, self._run.from_rank) if self._run else (None, None)
        with self._lock:
            columns = self._columns.setdefault(rank, Columns())
            columns.rank = rank or columns.rank
            columns.extend(records, None if job is None else ATTACHED + job)

    def close(self, status: str) -> None:
        self._status = status

    def _snapshot(self) -> Columns:
        """With each name that the run's own rank lacks from the lowest rank that has it."""
        own, lenders = self._columns[None].snapshot(), dict[str, Columns]()
        for rank in sorted(filter(None, self._columns), reverse=True):
            other = self._columns[rank].snapshot()
            lenders |= dict.fromkeys(set(other.logged_names()) - set(own.logged_names()), other)
        return own.borrowing(lenders)
