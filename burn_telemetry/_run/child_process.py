"""A run in a child process, such as a DataLoader worker.

A journal has one writer, so the child writes a log of its own, which the run's process merges.
Closing the run is left to that process.
"""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from multiprocessing.util import Finalize
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.child_logs import ChildLog
from burn_telemetry._journal.held import HeldFolder
from burn_telemetry._journal.layout import Segment
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._read.state import ending_of
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.session import Session

_last_unpickled: tuple[object, ChildProcess] | None = None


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

    @classmethod
    def of(cls, parent: Session | ChildProcess) -> ChildProcess:
        if isinstance(parent, Session):
            parent.journal.child_logs.expected = True
        recorder = vars(parent).get("recorder")
        clock = (recorder.step, recorder.epoch) if recorder else vars(parent)["clock"]
        identity = parent.identity
        child = cls(
            identity, parent.segment, parent.settings, parent.redactor, clock, parent.destinations
        )
        if folder := vars(parent).get("folder"):
            child.folder = folder
        return child

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may end up in a file, so the settings lose the texts that were not redacted.
        settings = dataclasses.replace(self.settings, name=None, dir=None, project=None, tags=())
        identity = dataclasses.replace(self.identity, environment={}, dir=self.folder.path)
        return _unpickled, (identity, self.segment, settings, self.redactor, self.clock)

    @cached_property
    def folder(self) -> HeldFolder:
        folder = HeldFolder(self.identity.dir, self.identity.id)
        self._when_dropped(folder.release)
        return folder

    @cached_property
    def recorder(self) -> Recorder:
        folder, segment = self.folder, self.segment
        log = ChildLog(folder, segment)
        self._when_dropped(log.close)
        # Asked once the log exists, so that a run which closes later is sure to find it.
        if "time" in ending_of(folder.segment(segment.rank, segment.attempt)):
            log.refuse()
        recorder = Recorder(
            log, MediaStore(folder, background=False), self.redactor, self.settings.strict
        )
        recorder.clock.step, recorder.clock.epoch = self.clock
        # For the last values on a device. Unlike atexit, this also runs when a worker ends.
        Finalize(self, recorder.settle, (self.settings.close_timeout,), exitpriority=0)
        return recorder

    @cached_property
    def metering(self) -> Metering:
        return Metering(self.recorder, (), self.settings.metrics, in_child=True)

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage(self.folder, self.recorder, background=False)

    @cached_property
    def artifacts(self) -> Artifacts:
        return Artifacts(self.folder, self.segment, self.recorder, self.settings, self.lineage)

    def flush(self, timeout: float | None) -> bool:
        return self.recorder.settle(60.0 if timeout is None else timeout)

    def _when_dropped(self, close: Callable[[], object]) -> None:
        """Not in a process forked from this one, where its locks may be held for ever."""
        pid = os.getpid()
        weakref.finalize(self, lambda: os.getpid() == pid and close()).atexit = False


def _unpickled(identity: RunIdentity, segment: Segment, *rest: Any) -> ChildProcess:
    """A pool's worker gets the run anew with each task, and keeps one log for them all."""
    global _last_unpickled
    new, key = ChildProcess(identity, segment, *rest), (os.getpid(), identity.id, segment)
    if _last_unpickled is None or _last_unpickled[0] != key:
        _last_unpickled = key, new
    known = _last_unpickled[1]
    known.redactor, known.clock = new.redactor, new.clock
    if recorder := vars(known).get("recorder"):
        recorder.redactor = new.redactor
        recorder.clock.step, recorder.clock.epoch = new.clock
    return known
