"""A run in a child process, such as a DataLoader worker.

A journal has one writer, so the child writes a log of its own, which the run's process merges.
Closing the run is left to that process, which first asks each child for what it still holds.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import threading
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
from burn_telemetry._process.periodic import Periodic
from burn_telemetry._read.state import ending_of
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.session import Session

_ANSWER_WITHIN = 0.05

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
            parent.expect_children()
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
    def _log(self) -> ChildLog:
        folder, segment = self.folder, self.segment
        log = ChildLog(folder, segment)
        self._when_dropped(log.close)
        # Asked once the log exists, so that a run which closes later is sure to find it.
        ending = ending_of(folder.segment(segment.rank, segment.attempt))
        if "time" in ending and not ending.get("open"):
            log.refuse()
        return log

    @cached_property
    def recorder(self) -> Recorder:
        folder = self.folder
        media = MediaStore(folder, background=False)
        recorder = Recorder(self._log, media, self.redactor, self.settings.strict)
        recorder.clock.step, recorder.clock.epoch = self.clock
        self._held = _Held(self._log, recorder, self.settings.close_timeout)
        Finalize(self, self._held.store, exitpriority=0)  # unlike atexit, it runs as a worker ends
        return recorder

    @cached_property
    def metering(self) -> Metering:
        metrics, world_size = self.settings.metrics, self.identity.world_size
        metering = _ChildMetering(self.recorder, (), metrics, in_child=True, world_size=world_size)
        metering.log, self._held.metering = self._log, metering
        return metering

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


class _Held:
    """What a child has in memory only: meters, the totals of spans, and values on a device."""

    def __init__(self, log: ChildLog, recorder: Recorder, timeout: float) -> None:
        self.metering: Metering | None = None
        self._log, self._recorder, self._timeout = log, recorder, timeout
        self._watch = Periodic([(_ANSWER_WITHIN, self._look)], "bt-child")
        self._stored = threading.Lock()
        if log.offer():
            with contextlib.suppress(RuntimeError):  # no thread can start: the run waits in vain
                self._watch.start()

    def store(self) -> None:
        """When the child ends or its run closes, whichever comes first."""
        self._watch.stop(self._timeout)
        if self._stored.acquire(blocking=False):
            if self.metering is not None:
                self.metering.report_pending(False)
            self._recorder.settle(self._timeout)
            self._log.withdraw()

    def _look(self) -> None:
        if self._log.is_asked():
            self.store()
        else:
            self._recorder.poll()


class _ChildMetering(Metering):
    """Marks its log while a meter holds values, since a child can be ended without notice."""

    log: ChildLog

    def update(self, name: str, value: Any, n: Any) -> None:
        super().update(name, value, n)
        self.log.mark_meters(holding=True)

    def report(self, *args: Any) -> None:
        super().report(*args)
        self.log.mark_meters(holding=False)

    def end_epoch(self, *args: Any) -> None:
        super().end_epoch(*args)
        self.log.mark_meters(holding=bool(self.unreported()))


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
