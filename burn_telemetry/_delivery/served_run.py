"""A `RunInfo` that is connected to the worker which serves its destination."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.records import Record


@dataclass(kw_only=True)
class ServedRun(RunInfo):
    on_progress: Callable[[], object] = object
    on_wait: Callable[[], object] = object
    on_records: Callable[[], Iterable[Any]] = tuple

    @classmethod
    def of(cls, run: RunIdentity, **changes: Any) -> ServedRun:
        """A copy of `run` that is not connected to any worker."""
        kind = RunInfo if isinstance(run, RunInfo) else RunIdentity
        return cls(**{f.name: getattr(run, f.name) for f in fields(kind)} | changes)

    def progress(self) -> None:
        self.on_progress()

    def wait_for_delivery(self) -> None:
        self.on_wait()

    def records(self) -> Iterator[Sequence[Record]]:
        return iter(self.on_records())
