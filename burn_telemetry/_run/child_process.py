"""A run in a child process, such as a DataLoader worker.

A journal has one writer, so the child writes a log of its own, which the run's process merges.
Closing the run is left to that process.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.child_logs import new_log
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.session import Session


@dataclasses.dataclass(eq=False)
class ChildProcess:
    """Its parts are made on first use, as most children never log."""

    identity: RunIdentity
    segment: Segment
    settings: Telemetry
    redactor: Redactor
    #: The step and epoch that the parent had reached.
    clock: tuple[int, int]
    #: For `run.child`. None after pickling, as their options may hold secrets.
    destinations: Mapping[str, Destination] | None = None
    children: Counter[str] = dataclasses.field(default_factory=Counter)

    _signal = None

    @classmethod
    def of(cls, parent: Session | ChildProcess) -> ChildProcess:
        if isinstance(parent, ChildProcess):
            recorder = vars(parent).get("recorder")
            clock = (recorder.step, recorder.epoch) if recorder else parent.clock
            return dataclasses.replace(parent, clock=clock)
        parent.journal.child_logs.expected = True
        segment, clock = parent.journal.segment, (parent.recorder.step, parent.recorder.epoch)
        return cls(
            parent.identity, segment, parent.settings, parent.redactor, clock, parent.destinations
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may end up in a file, so the settings lose the texts that were not redacted.
        settings = dataclasses.replace(self.settings, name=None, dir=None, project=None, tags=())
        identity = dataclasses.replace(self.identity, environment={})
        return ChildProcess, (identity, self.segment, settings, Redactor(), self.clock)

    @cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.identity.dir)

    @cached_property
    def recorder(self) -> Recorder:
        writer, media = Writer(new_log(self.folder, self.segment)), MediaStore(self.folder.media)
        recorder = Recorder(writer, media, self.redactor, self.settings.strict)
        recorder.step, recorder.epoch = self.clock
        return recorder

    @cached_property
    def metering(self) -> Metering:
        return Metering(self.recorder, set())

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts(self.folder, self.recorder, ())

    def flush(self, timeout: float | None) -> bool:
        return self.recorder.settle(60.0 if timeout is None else timeout)
