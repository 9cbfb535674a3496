"""A run in a child process, such as a DataLoader worker.

A journal has one writer, so the child writes a log of its own, which the run's process merges.
Closing the run is left to that process.
"""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.child_logs import new_log
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.session import Session


@dataclasses.dataclass
class ChildProcess:
    """Its parts are made on first use, as most children never log."""

    identity: RunIdentity
    segment: Segment
    redactor: Redactor
    strict: bool
    #: The step and epoch that the parent had reached.
    clock: tuple[int, int]

    _signal = None

    @classmethod
    def of(cls, parent: Session | ChildProcess) -> ChildProcess:
        if isinstance(parent, ChildProcess):
            recorder = vars(parent).get("recorder")
            clock = (recorder.step, recorder.epoch) if recorder else parent.clock
            return dataclasses.replace(parent, clock=clock)
        recorder, segment = parent.recorder, parent.journal.segment
        clock = (recorder.step, recorder.epoch)
        return cls(parent.identity, segment, recorder.redactor, parent.settings.strict, clock)

    def __reduce__(self) -> tuple[Any, ...]:
        # The redactor stays behind: it holds the secrets, and a pickle may end up in a file.
        return ChildProcess, (self.identity, self.segment, Redactor(), self.strict, self.clock)

    @cached_property
    def recorder(self) -> Recorder:
        folder = RunFolder(self.identity.dir)
        writer = Writer(new_log(folder, self.segment))
        recorder = Recorder(writer, MediaStore(folder.media), self.redactor, self.strict, None)
        recorder.step, recorder.epoch = self.clock
        return recorder

    @cached_property
    def metering(self) -> Metering:
        return Metering(self.recorder, set())

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts(RunFolder(self.identity.dir), self.recorder, ())

    def flush(self, timeout: float | None) -> bool:
        return self.recorder.settle(60.0 if timeout is None else timeout)
