"""The thread that serves one destination, from `open` to `close`."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial

from burn_telemetry._delivery.bookmark import Bookmark, Position
from burn_telemetry._delivery.calls import Calls, Pulse
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.feed import Feed
from burn_telemetry._delivery.isolation import Isolated
from burn_telemetry._delivery.reopening import Moved, Reopener
from burn_telemetry._delivery.retries import GiveUp
from burn_telemetry._delivery.rounds import Rounds
from burn_telemetry._delivery.selection import Selection
from burn_telemetry._delivery.served_run import ServedRun
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._process.system import thread_clock


class Worker:
    """Decides when one destination is opened, given a round of records, and closed.

    Args:
        sources: The journals of its rank, by attempt.
        patience: How long silence counts as a stall.
        on_change: Called when someone who waits should look again.
        on_error: Reports a failure, and returns its cause without secrets.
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
        self.pulse = Pulse(on_change)
        self.reopener = Reopener(destination, run, cursor)
        self.done = False
        #: How many rounds were asked for, and how many of those are complete.
        self.asked = self.answered = 0
        self._sources = sources
        self._served = Isolated(destination) if destination.needs_own_process else destination
        self._calls = Calls(cursor, self.reopener, self.pulse, partial(on_error, self))
        self._rounds = Rounds(self._served, run, cursor, self._calls, patience)
        self._status: str | None = None
        self._cpu_clock: Callable[[], float] = lambda: 0.0
        self._thread = threading.Thread(target=self._main, name=f"bt-{run.key}", daemon=True)
        run.on_progress = self.pulse.note_progress
        destination.before_open(run)

    def start(self, *, resend: bool = False) -> None:
        with contextlib.suppress(OSError):  # its thread tries again, and reports it
            progress = self.cursor.load().progress
            self.pulse.written, progress.closed = progress.position, None
            self._rounds.to_resend = list(progress.refusals) if resend else []
            self.cursor.save()
            self.reopener.record_a_cut_journal(max(self._sources))
        self._thread.start()

    def wake(self) -> int:
        """Asks for a round of delivery, and returns its number."""
        self.asked = number = self.asked + 1
        self._calls.retries.wake()
        return number

    def finish(self, status: str) -> None:
        self._status, self._calls.retries.closing = status, True
        self.wake()

    def abandon(self) -> None:
        self._calls.retries.abandoned = True
        self.wake()
        if isinstance(self._served, Isolated):
            self._served.kill()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def cpu_seconds(self) -> float:
        """The processor time that serving the destination has taken so far. For any thread."""
        helper = self._served.cpu_seconds if isinstance(self._served, Isolated) else 0.0
        return self._cpu_clock() + helper

    def _main(self) -> None:
        self._cpu_clock = thread_clock()
        try:
            serve = partial(self._serve, Selection(self.key, self.destination))
            while True:
                with contextlib.suppress(Moved):  # it is opened again in the new place
                    return self._calls.retries.repeat(serve, (Moved,))
        except GiveUp:
            pass
        finally:
            if isinstance(self._served, Isolated):
                self._served.kill()
            self.done = True
            self.pulse.notify()

    def _serve(self, selection: Selection) -> None:
        """From `open` to `close`. After an error that a call cannot mend, it starts again."""
        run, rounds, feed = self.run, self._rounds, None
        self._calls.make(partial(self.reopener.open, self._served.open))
        start = self.cursor.progress.bookmark
        if run.replay:
            start, rounds.to_resend = Bookmark(), []
        feed_from = partial(
            Feed, run, self.destination, selection, self._sources, self.cursor.folder
        )
        try:
            feed = feed_from(start)
            run.on_records = feed.survivors
            rounds.commit(feed.bookmark)
            resent_parts = rounds.resend(partial(feed_from, restates=False))
            if resent_parts is not None and feed.restater:
                feed.restater.distrust()
            status = self._follow(feed)
        except BaseException as error:
            if isinstance(error, OSError):
                self.pulse.stuck_at = self.pulse.written
            with contextlib.suppress(Exception):  # the failure that led here is the one reported
                known = None if feed is None or self.reopener.has_moved() else self._status
                self._served.close(known or "running")
            raise
        if start.position == Position() and status == "finished" and not run.rank:
            selection.warn_of_idle_globs()
        run.resending = resent_parts
        rounds.close(status, feed.bookmark)

    def _follow(self, feed: Feed) -> str:
        """Delivers round after round, and returns the run's status once it has all."""
        retries = self._calls.retries
        while True:
            asked, status = self.asked, self._status  # once it is set, the journal is complete
            if self.reopener.has_moved():
                raise Moved
            if status is not None and not self.run.rank:
                self.cursor.note_sizes()
            last = status not in (None, "running")
            self._rounds.deliver(feed, last=last, awaited=asked > self.answered)
            self.answered = asked
            self.pulse.notify()
            if status is not None:
                return status
            if retries.abandoned:
                raise GiveUp
            with contextlib.suppress(Exception):  # what matters fails again in the next `write`
                self._served.after_interval()
            due = time.monotonic() + self._served.interval
            # A wake-up may be left over from a request that this round has answered.
            while asked == self.asked and (left := due - time.monotonic()) > 0:
                retries.sleep(left)
