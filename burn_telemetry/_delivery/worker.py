"""The thread that serves one destination, and moves its cursor."""

from __future__ import annotations

import contextlib
import copy
import math
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import cast

from burn_telemetry._delivery.batch_size import BatchSize
from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.cursor import Cursor, cut_short
from burn_telemetry._delivery.feed import Feed
from burn_telemetry._delivery.isolation import HelperLost, Isolated
from burn_telemetry._delivery.refusals import Refusal, add_refusal
from burn_telemetry._delivery.retries import GiveUp, Retries
from burn_telemetry._delivery.selection import Selection
from burn_telemetry._delivery.served_run import ServedRun
from burn_telemetry._destinations.base import Destination
from burn_telemetry._destinations.long_calls import thread_clock
from burn_telemetry._journal.held import NOWHERE
from burn_telemetry._journal.notes import add_note, read_notes
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import Problem, Record, length_of

_COMMIT_INTERVAL = 2.0
# Passing over records is progress only in a round that has taken this long. A quick one says
# nothing of the destination, and would start `close`'s wait for a mute one afresh.
_LONG_ROUND = 0.05

#: The part of the journal that a call carries, and the number of its records if there are any.
_Stretch = tuple[Bookmark, Bookmark, int | None]


class _Moved(Exception):
    """The run's folder is no longer where the destination was told."""


class Worker:
    """Delivers the journal to one destination. `patience` is how long silence counts as a stall.

    `on_error` reports a failure, and returns its cause without secrets.
    """

    def __init__(
        self,
        destination: Destination,
        run: ServedRun,
        sources: Mapping[int, JournalSource],
        cursor: Cursor,
        *,
        patience: float,
        on_change: Callable[[], None],
        on_error: Callable[[Worker, BaseException], str],
    ) -> None:
        self.key, self.run, self.cursor, self.destination = run.key, run, cursor, destination
        self.done = False
        #: Whether files that seem untouched are left unread when it opens, as `watch` wants.
        self.trusts_file_times = False
        self.error: BaseException | None = None
        self.progressed = time.monotonic()
        self.busy_since: float | None = None
        #: Whether a `flush` has worked.
        self.reached = False
        #: What it has taken. Until `open` returns it is unknown whether the cursor holds.
        self.delivered = Position(-1, 0)
        self.written = Position()
        #: How many rounds were asked for, and how many of those are complete.
        self.asked = self.answered = 0
        self._served = Isolated(destination) if destination.needs_own_process else destination
        self._selection = Selection(run.key, destination)
        self._sources = sources
        self._on_change, self._on_error = on_change, on_error
        self._batch_size = BatchSize(patience)
        self._retries = Retries(self._failed)
        self._status: str | None = None
        self._to_resend: list[Refusal] = []
        #: Where the journal could not be read. Starting again up to there is not progress.
        self._stuck_at: Position | None = None
        self._cpu_clock: Callable[[], float] = lambda: 0.0
        self._thread = threading.Thread(target=self._main, name=f"bt-{run.key}", daemon=True)
        run.on_progress = self._progress
        destination.before_open(run)

    def start(self, *, resend: bool = False) -> None:
        with contextlib.suppress(OSError):  # its thread tries again, and reports it
            self.written = self.cursor.load().position
            self._to_resend = list(self.cursor.refusals) if resend else []
            self.cursor.closed = None
            self.cursor.save()
            self._record_a_cut_journal()
        self._thread.start()

    def wake(self) -> int:
        """Asks for a round of delivery, and returns its number."""
        self.asked = number = self.asked + 1
        self._retries.wake()
        return number

    def finish(self, status: str) -> None:
        self._status, self._retries.closing = status, True
        self.wake()

    def abandon(self) -> None:
        self._retries.abandoned = True
        self.wake()
        if isinstance(self._served, Isolated):
            self._served.kill()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def cpu_seconds(self) -> float:
        """The processor time that serving the destination has taken so far. For any thread."""
        helper = self._served.cpu_seconds if isinstance(self._served, Isolated) else 0.0
        return self._cpu_clock() + helper

    def _record_a_cut_journal(self) -> None:
        """The cursor is the only evidence of it, and is about to move on to a later attempt."""
        segment, folder = self.cursor.cut_journal(), self.cursor.folder
        if segment and segment.attempt < max(self._sources):
            text = cut_short(segment)
            if not any(isinstance(n, Problem) and n.text == text for n in read_notes(folder)):
                add_note(folder, Problem(time.time(), text))
                warn_of_loss(f"{text}.")

    def _main(self) -> None:
        self._cpu_clock = thread_clock()
        try:
            while True:
                with contextlib.suppress(_Moved):  # it is opened again in the new place
                    return self._retries.repeat(self._serve, (_Moved,))
        except GiveUp:
            pass
        finally:
            if isinstance(self._served, Isolated):
                self._served.kill()
            self.done = True
            self._on_change()

    def _serve(self) -> None:
        """From `open` to `close`. After an error that a call cannot mend, it starts again."""
        self._call(self._open)
        feed = None
        try:
            start = Bookmark() if self.run.replay else self.cursor.bookmark
            feed = self._feed(start)
            self.run.on_records = feed.survivors
            self._commit(feed.bookmark)
            if (parts := self._resend()) is not None and feed.restater:
                feed.restater.distrust()
            status = self._follow(feed)
        except BaseException as error:
            if isinstance(error, OSError):
                self._stuck_at = self.written
            with contextlib.suppress(Exception):  # the failure that led here is the one reported
                known = None if feed is None or self._has_moved() else self._status
                self._served.close(known or "running")
            raise
        if start.position == Position() and status == "finished" and not self.run.rank:
            self._selection.warn_of_idle_globs()
        self.run.resending = parts
        end = feed.bookmark
        self._call(partial(self._served.close, status), (end, end, None))
        self.run.files_edited |= status != "running"  # it may have rewritten them as it ended
        self.cursor.commit(end, self.run, closed=status)
        if not self.cursor.saved:
            self.cursor.save()

    def _open(self) -> None:
        run, cursor = self.run, self.cursor.load()
        cursor.closed = None
        self._follow_folder()
        if run.dir == NOWHERE and cursor.outputs.within_run:
            raise DeliveryError("the run's folder is gone", retry_after=math.inf)
        cursor.update_outputs(cursor.folder)
        if path := cursor.outputs.written_by_a_copy():
            raise DeliveryError(
                f"another copy of this run has written more to {path}, so it is left alone. "
                "Remove it, or give this copy another place",
                retry_after=math.inf,
            )
        damaged = bool(cursor.outputs.damaged(quickly=self.trusts_file_times))
        run.state = {} if damaged else copy.deepcopy(cursor.state)
        run.replay, run.resending = damaged, None
        run.files, run.files_edited = cursor.outputs.sizes(), damaged
        self._served.open(run)
        cursor.outputs.take_over(run.files, run.dir)
        run.replay |= damaged
        if run.replay:
            run.files_edited, cursor.refusals, self._to_resend = True, [], []

    def _has_moved(self) -> bool:
        return not self.destination.ends_with_process and self.cursor.folder.path != self.run.dir

    def _follow_folder(self) -> None:
        old, new = self.run.dir, self.cursor.folder.path
        for name, value in option_values(self.destination).items():
            if old != new and isinstance(value, Path) and value.is_relative_to(old):
                setattr(self.destination, name, new / value.relative_to(old))
        self.run.dir = new

    def _feed(self, start: Bookmark, *, restates: bool = True) -> Feed:
        parts = (self.run, self.destination, self._selection, self._sources, self.cursor.folder)
        return Feed(*parts, start, restates=restates)

    def _follow(self, feed: Feed) -> str:
        """Delivers round after round, and returns the run's status once it has all."""
        while True:
            asked, status = self.asked, self._status  # once it is set, the journal is complete
            if self._has_moved():
                raise _Moved
            if status is not None and not self.run.rank:
                self.cursor.note_sizes()
            self._deliver(feed, last=status not in (None, "running"))
            self.answered = asked
            self._on_change()
            if status is not None:
                return status
            if self._retries.abandoned:
                raise GiveUp
            with contextlib.suppress(Exception):  # what matters fails again in the next `write`
                self._served.after_interval()
            due = time.monotonic() + self._served.interval
            # A wake-up may be left over from a request that this round has answered.
            while asked == self.asked and (left := due - time.monotonic()) > 0:
                self._retries.sleep(left)

    def _resend(self) -> str | None:
        """Writes again what was refused, and returns the parts that it was in."""
        parts = {refusal.part for refusal in self._to_resend}
        while self._to_resend:
            refusal = self._to_resend[0]
            self.run.resending = refusal.part
            self._deliver(self._feed(refusal.start, restates=False), until=refusal.end)
            self.cursor.refusals.remove(self._to_resend.pop(0))
            self._commit(self.cursor.bookmark)
        self.run.resending = None
        return ",".join(sorted(parts)) if parts else None

    def _deliver(self, feed: Feed, *, last: bool = False, until: Bookmark | None = None) -> None:
        flushed = start = feed.bookmark
        began = time.monotonic()
        flushed_at, unflushed = began, 0

        def flush(final: bool = False) -> None:
            if unflushed:
                self._call(self._served.flush, (flushed, start, unflushed))
                self.reached = self.cursor.took_any = True
            if until is None and (unflushed or final or start != self.cursor.bookmark):
                self._commit(start)

        feed.batcher.most = self._batch_size.size
        for records, end in feed.batches(
            last=last, awaited=self.asked > self.answered, until=until
        ):
            if records:
                count = sum(map(length_of, records))
                stretch = (start, end or feed.bookmark, count)
                took = self._call(
                    partial(self._served.write, cast("list[Record]", records)), stretch
                )
                self._batch_size.note(count, took)
                feed.batcher.most = self._batch_size.size
                unflushed += count
            if end is not None:
                start, self.written = end, end.position
                if time.monotonic() - flushed_at > _COMMIT_INTERVAL:
                    flush()
                    flushed, flushed_at, unflushed = end, time.monotonic(), 0
            if records or (end != flushed and time.monotonic() - began > _LONG_ROUND):
                self._progress()
        flush(final=last and bool(self.cursor.rank_sizes))  # a late rank waits to see those
        if not self.cursor.saved:
            self.cursor.save()

    def _commit(self, bookmark: Bookmark) -> None:
        self.cursor.commit(bookmark, self.run)
        self.delivered = self.written = bookmark.position
        self._on_change()

    def _call(self, call: Callable[[], None], stretch: _Stretch | None = None) -> float:
        """Repeats `call` until it works, and returns how long that try took.

        A call that carries a `stretch` may be refused for good.
        """
        took = 0.0

        def timed() -> None:
            nonlocal took
            if self.error and stretch and self._has_moved():
                raise _Moved
            self.busy_since = started = time.monotonic()
            try:
                call()
            except DeliveryError as error:
                if not (error.permanent and stretch and self._refused(error, *stretch)):
                    raise
            finally:
                self.busy_since, took = None, time.monotonic() - started

        self._retries.repeat(timed, (HelperLost, _Moved))
        self.error = self.cursor.trouble = None
        self._progress()
        return took

    def _refused(
        self, error: DeliveryError, start: Bookmark, end: Bookmark, of: int | None
    ) -> bool:
        if (count := of if error.rejected is None else error.rejected) is not None:
            refusal = Refusal(start, end, count, self._on_error(self, error), error.part)
            add_refusal(self.cursor.refusals, refusal, self._to_resend)
        return count is not None

    def _failed(self, error: BaseException) -> None:
        cause = self._on_error(self, error)
        self.error = error  # only now: a strict `flush` that sees it expects the report to be made
        if cause != self.cursor.trouble and self.cursor.loaded:
            self.cursor.trouble = cause
            self.cursor.save()
        self._on_change()

    def _progress(self) -> None:
        if self._stuck_at is None or self.written > self._stuck_at:
            self._stuck_at = None
            self.progressed = time.monotonic()
