"""How a job goes on after its run has closed, which is stored beside the run for `ls` and `why`.

The run's own status stays as it is. A process runs one job at a time, and only that job's latest
run is marked.
"""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from burn_telemetry._journal.files import write_json
from burn_telemetry._model.notices import last_words
from burn_telemetry._process.endings import ending_for
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL, write_heartbeat
from burn_telemetry._process.periodic import Periodic
from burn_telemetry._process.prompts import ShownErrors, is_interactive
from burn_telemetry._read.state import job_file
from burn_telemetry._run.session import Session

if TYPE_CHECKING:
    from burn_telemetry._run.run import Run

_LONGEST_ERROR = 2000


class _Mark:
    """With `pulse` the file is there while the job runs, so that one which dies leaves it."""

    def __init__(self, session: Session, *, pulse: bool) -> None:
        self.pid, self.pulse, self.shown = os.getpid(), pulse, ShownErrors()
        self._folder, self._attempt = session.folder, session.segment.attempt
        self._redactor = session.redactor
        self._lock = threading.RLock()
        self._beating = None
        if pulse:
            self._beating = Periodic([(HEARTBEAT_INTERVAL, self._beat)], "bt-job")
            self._beat()
            self._beating.start()

    def end(self, error: BaseException | None, fatal: int | None) -> None:
        with self._lock:
            beating, self._beating = self._beating, None
        if beating is not None:
            beating.stop(0.0)
        status, trace = ending_for(error, fatal)
        with contextlib.suppress(OSError):  # the job's own output still has its error
            if self._folder.locate() is None:
                return
            path = job_file(self._folder, self._attempt)
            if status not in ("finished", "pruned"):
                cause = trace and last_words(self._redactor.text(trace))[:_LONGEST_ERROR]
                write_json(path, {"status": status, "error": cause})
            elif self.pulse:
                path.unlink()

    def _beat(self) -> None:
        with self._lock:
            if self._beating is not None:
                write_heartbeat(job_file(self._folder, self._attempt))


_mark: _Mark | None = None


def follow_job(session: Session) -> None:
    """For a job whose end will be told to `end_job`, as Hydra's is."""
    end_job(None)
    _set(session, pulse=True)


def end_job(error: BaseException | None, fatal: int | None = None) -> None:
    """By `error`, or by a `fatal` signal."""
    global _mark
    mark, _mark = _own_mark(), None
    if mark is not None:
        mark.end(error, fatal)


def keep_uploading(run: Run, job_note: Path | None) -> None:
    """Has `run` upload what its job adds after the close. `finish_uploading` must follow."""
    if isinstance(run._session, Session) and (mirror := run._session.mirror):
        mirror.stays = True
        if job_note is not None:
            mirror.follow_note(job_note)


def finish_uploading(run: Run) -> None:
    if isinstance(run._session, Session) and (mirror := run._session.mirror):
        mirror.leave()


def note_closed(session: Session) -> None:
    """A plain script is a job too, which an uncaught exception ends."""
    mark = _own_mark()
    if mark is None or not mark.pulse:
        _set(session, pulse=False)


def at_exit() -> None:
    mark = _own_mark()
    if mark is not None and not is_interactive() and (error := mark.shown.take()) is not None:
        end_job(error)


def _set(session: Session, *, pulse: bool) -> None:
    global _mark
    speaks_for_run = not (session.segment.rank or session.attached)
    _mark = _Mark(session, pulse=pulse) if speaks_for_run else None


def _own_mark() -> _Mark | None:
    """A forked child has its parent's."""
    return _mark if _mark is not None and _mark.pid == os.getpid() else None
