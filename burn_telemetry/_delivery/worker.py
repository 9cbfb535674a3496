"""The thread that serves one destination: batches, retries and its cursor."""

from __future__ import annotations

import contextlib
import copy
import math
import queue
import random
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial

from burn_telemetry._delivery.batch_size import BatchSize
from burn_telemetry._delivery.cursor import Cursor, Position
from burn_telemetry._delivery.feed import Feed, Selection
from burn_telemetry._delivery.isolation import HelperLost, Isolated
from burn_telemetry._delivery.served_run import ServedRun
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.scan import JournalSource
from burn_telemetry._model.errors import DeliveryError

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_WAIT_AT_CLOSE = 0.1, 15.0, 1.0
_COMMIT_INTERVAL = 2.0
# An error that is not about the network or the disk is a bug, and waiting will not mend it.
_TRIES_AT_CLOSE_FOR_A_BUG = 3


class _GiveUp(Exception):
    pass


class Worker:
    """Delivers the journal to one destination. `patience` is how long silence counts as a stall."""

    def __init__(
        self,
        destination: Destination,
        run: ServedRun,
        sources: Mapping[int, JournalSource],
        cursor: Cursor,
        *,
        patience: float,
        on_change: Callable[[], None],
        on_error: Callable[[Worker, BaseException], None],
    ) -> None:
        self.key = run.key
        self.run = run
        self.cursor = cursor
        self.done = False
        self.error: BaseException | None = None
        self.progressed = time.monotonic()
        self.busy_since: float | None = None
        #: What it has taken. Until `open` returns it is unknown whether the cursor holds.
        self.delivered = Position(-1, 0)
        self.written = cursor.position
        self._selection = Selection(run.key, destination)
        self._destination = Isolated(destination) if destination.needs_own_process else destination
        self._sources = sources
        self._on_change = on_change
        self._on_error = on_error
        self._batch_size = BatchSize(patience)
        self._status: str | None = None
        self._abandoned = False
        self._asked = False
        #: Where the journal could not be read. Starting again up to there is not progress.
        self._stuck_at: Position | None = None
        # Unlike an Event, this queue is safe to use from a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._main, name=f"bt-{run.key}", daemon=True)
        run.on_progress = self._progress
        destination.before_open(run)

    def start(self) -> None:
        self.cursor.commit(self.cursor.position, self.cursor.state)
        self._thread.start()

    def wake(self) -> None:
        self._asked = True
        self._wakeups.put(None)

    def finish(self, status: str) -> None:
        self._status = status
        self.wake()

    def abandon(self) -> None:
        self._abandoned = True
        self.wake()
        if isinstance(self._destination, Isolated):
            self._destination.kill()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _main(self) -> None:
        try:
            self._retrying(self._serve, restarts=True)
        except _GiveUp:
            pass
        finally:
            if isinstance(self._destination, Isolated):
                self._destination.kill()
            self.done = True
            self._on_change()

    def _serve(self) -> None:
        run, destination = self.run, self._destination
        self._retrying(self._open)
        try:
            start = Position() if run.replay else self.cursor.position
            feed = Feed(run, self._sources, self._selection, start)
            self._commit(feed)
            while True:
                self._asked = False
                status = self._status  # read first: once it is set, the journal is complete
                self._drain(feed)
                if status is not None:
                    break
                if self._abandoned:
                    raise _GiveUp
                # A back-off may have used up the wake-up that announced the end or a flush.
                if self._status is None and not self._asked:
                    self._sleep(destination.interval)
        except BaseException as error:
            if isinstance(error, OSError):
                self._stuck_at = self.written
            self._let_go()
            raise
        self._retrying(partial(destination.close, status))
        self.cursor.commit(feed.position, run.state, closed=status)

    def _open(self) -> None:
        self.run.state, self.run.replay = copy.deepcopy(self.cursor.state), False
        self._destination.open(self.run)

    def _let_go(self) -> None:
        """Frees what a failed destination holds, and still gives it the status if there is one."""
        with contextlib.suppress(Exception):  # the failure that led here is the one reported
            self._destination.close(self._status or "running")

    def _drain(self, feed: Feed) -> None:
        committed = time.monotonic()
        unflushed = False
        attempt = max(self._sources)
        end = Position(attempt, self._sources[attempt].size())
        while feed.position < end and (records := feed.read(self._batch_size.size)) is not None:
            if records:
                took = self._retrying(partial(self._destination.write, records), len(records))
                self._batch_size.note(len(records), took)
                unflushed = True
            self.written = feed.position
            self._progress()
            if unflushed and feed.at_boundary and time.monotonic() - committed > _COMMIT_INTERVAL:
                self._retrying(self._destination.flush, 0)
                self._commit(feed)
                committed, unflushed = time.monotonic(), False
        if unflushed:
            self._retrying(self._destination.flush, 0)
        if feed.position != self.delivered:
            self._commit(feed)

    def _commit(self, feed: Feed) -> None:
        self.cursor.commit(feed.position, self.run.state)
        self.delivered = self.written = feed.position
        self._on_change()

    def _retrying(
        self, call: Callable[[], None], records: int | None = None, *, restarts: bool = False
    ) -> float:
        """Repeats `call` until it works, and returns how long that try took.

        A call that carries `records` may be refused for good. Only the call that `restarts` from
        the cursor can mend the loss of a helper process.
        """
        wait, tries_at_close = _FIRST_WAIT, 0
        while not self._abandoned:
            started = time.monotonic()
            self.busy_since = None if restarts else started
            try:
                call()
            except _GiveUp:
                raise
            except BaseException as error:  # SystemExit too: it would end this thread unseen
                if isinstance(error, HelperLost) and not restarts:
                    raise
                if self._abandoned:
                    break
                self.busy_since, self.error = None, error
                self._on_error(self, error)
                steered = error if isinstance(error, DeliveryError) else DeliveryError("")
                if steered.permanent and records is not None:
                    self.cursor.rejected += (
                        records if steered.rejected is None else steered.rejected
                    )
                    return time.monotonic() - started
                if self._status is not None and not isinstance(error, DeliveryError | OSError):
                    tries_at_close += 1
                if steered.permanent or tries_at_close >= _TRIES_AT_CLOSE_FOR_A_BUG:
                    break
                self._back_off(wait, steered.retry_after or 0.0)
                wait = min(wait * 2, _LONGEST_WAIT)
            else:
                if not restarts:
                    self.error = None
                self._progress()
                return time.monotonic() - started
            finally:
                self.busy_since = None
        raise _GiveUp

    def _back_off(self, wait: float, at_least: float) -> None:
        if at_least == math.inf:
            while self._status is None and not self._abandoned:
                self._sleep(_LONGEST_WAIT)
            raise _GiveUp
        earliest = time.monotonic() + at_least
        if self._status is not None:
            wait = min(wait, _LONGEST_WAIT_AT_CLOSE)
        # Its own generator: a draw from the global one would change a seeded training.
        self._sleep(wait * random.SystemRandom().uniform(0.75, 1.25))
        while (left := earliest - time.monotonic()) > 0 and not self._abandoned:
            self._sleep(left)

    def _sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):  # the time is up, or all wake-ups are taken
            if not self._abandoned:
                self._wakeups.get(timeout=min(seconds, threading.TIMEOUT_MAX))
            while True:
                self._wakeups.get_nowait()

    def _progress(self) -> None:
        if self._stuck_at is None or self.written > self._stuck_at:
            self._stuck_at = None
            self.progressed = time.monotonic()
