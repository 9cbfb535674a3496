"""When an upload's rounds are made: on a timer, after a checkpoint, and when the run asks."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from burn_telemetry._remote import sweeps
from burn_telemetry._remote.meeting import Host
from burn_telemetry._remote.uploading import Replaced, Upload

_TICK = 1.0
_RETRY = 0.1
# Artifacts go up once an interval on average, and up to this many times more without a pause.
_BURST = 8


class Wish(NamedTuple):
    """What the run wants. With each new `number`, it wants all that it has stored by then."""

    folder: Path
    number: int = 0
    #: How its journal has ended, and whether its destinations have closed too.
    status: str | None = None
    closed: bool = False
    #: Whether it is the last wish, and whether a signal leaves little time.
    leaving: bool = False
    hurried: bool = False
    #: The note of its job in a sweep.
    job_note: Path | None = None


class Report(NamedTuple):
    #: The latest wishes for which the journal, and everything, is in the store.
    journal_done: int = -1
    done: int = -1
    #: Grows while bytes move.
    progress: int = 0
    trouble: str | None = None
    #: When the latest round that is in the store began.
    uploaded_at: float | None = None
    #: The artifacts' files that are on their way, with their sizes.
    left: tuple[tuple[str, int], ...] = ()
    replaced: bool = False


class Rounds:
    """`pointers` are keys to write, and `on_first` is called once the store has the run."""

    def __init__(
        self,
        upload: Upload,
        interval: float,
        pointers: dict[str, Any],
        host: Host | None,
        on_first: Callable[[], object],
    ) -> None:
        self._upload = upload
        self._interval = interval
        self._unwritten = dict(pointers)
        self._host = host
        self._on_first = on_first
        self._wish = Wish(upload.folder)
        self._report = Report()
        self._job_note: object = None
        #: The wish that the artifacts have met, and whether this process was their keeper then.
        self._artifacts_done = (-1, False)
        self._troubles: dict[str, str] = {}
        self._wake, self._wake_artifacts = threading.Event(), threading.Event()
        for work in (self._make_rounds, self._send_artifacts):
            threading.Thread(target=work, daemon=True).start()

    def report(self, wish: Wish) -> Report:
        upload, line = self._upload, self._upload.line
        if wish != self._wish:
            upload.folder = wish.folder
            if wish.leaving:
                upload.begin_leaving()
            self._wish = wish
            self._wake.set()
            self._wake_artifacts.set()
        (line.urgent.set if wish.number > max(self._report.done, 0) else line.urgent.clear)()
        left = tuple(upload.snapshots.left.items()) if upload.snapshots else ()
        trouble = line.trouble or next(iter(self._troubles.copy().values()), None)
        return self._report._replace(progress=line.progress, trouble=trouble, left=left)

    def _make_rounds(self) -> None:
        upload, due = self._upload, 0.0
        while not self._report.replaced:
            self._wake.clear()
            wish, report = self._wish, self._report
            artifacts_done = self._artifacts_done
            is_whole = artifacts_done == (wish.number, upload.snapshots is not None)
            is_wanted = wish.number > (report.done if is_whole else report.journal_done)
            with self._noting_trouble("journal"):
                if is_wanted or upload.has_new_artifacts or time.monotonic() >= due:
                    due = time.monotonic() + self._interval
                    self._round(wish, artifacts_done if is_whole else None)
                else:
                    upload.pulse()
            if wish.leaving and self._report.done == wish.number:
                return
            is_waited_for = wish.number > self._report.done
            self._wake.wait(_RETRY if is_waited_for else min(_TICK, due - time.monotonic()))

    def _round(self, wish: Wish, artifacts_done: tuple[int, bool] | None) -> None:
        upload, line, started = self._upload, self._upload.line, time.time()
        must_wait = wish.leaving and upload.keeper_is_leaving()
        join = wish.closed and not wish.hurried
        upload.round(wish.status, last=wish.closed, join=join)
        if self._report.uploaded_at is None:
            self._on_first()
        self._report = self._report._replace(journal_done=wish.number, uploaded_at=started)
        is_done = artifacts_done == (wish.number, upload.snapshots is not None) and not must_wait
        note = wish.job_note and sweeps.note_for_store(wish.job_note, line.store.url)
        # A job that reads as finished is skipped, so it does only once its checkpoints are there.
        if note and note != self._job_note and (is_done or not wish.leaving):
            self._unwritten[note[0]], self._job_note = note[1], note
        for key in list(self._unwritten):
            line.patiently(partial(line.store.write_json, key, self._unwritten.pop(key)))
        if must_wait:
            line.progress += 1  # the keeper has deadlines of its own
        if is_done:
            if wish.leaving:
                upload.leave()
                if self._host is not None:
                    self._host.leave(line)
            self._report = self._report._replace(done=wish.number)

    def _send_artifacts(self) -> None:
        upload, rests_until = self._upload, -math.inf
        while not self._report.replaced:
            self._wake_artifacts.clear()
            wish, before = self._wish, upload.line.progress
            state = (wish.number, upload.snapshots is not None)
            if state != self._artifacts_done or time.monotonic() >= rests_until:
                with self._noting_trouble("artifacts"):
                    started = time.monotonic()
                    is_whole = upload.upload_artifacts(settled=wish.status is not None)
                    if upload.has_new_artifacts and upload.line.progress > before:
                        saved_up = started - _BURST * self._interval
                        rests_until = max(rests_until, saved_up) + self._interval
                    if is_whole and (state != self._artifacts_done or upload.has_new_artifacts):
                        self._artifacts_done = state
                        self._wake.set()
            is_waited_for = wish.number > self._report.done
            self._wake_artifacts.wait(_RETRY if is_waited_for else min(_TICK, self._interval))

    @contextlib.contextmanager
    def _noting_trouble(self, part: str) -> Iterator[None]:
        """A failing disk may recover, so the work is tried again."""
        try:
            yield
            self._troubles.pop(part, None)
        except Replaced:
            self._report = self._report._replace(replaced=True)
        except Exception as error:
            self._troubles[part] = f"{type(error).__name__}: {error}"
            time.sleep(_TICK)
