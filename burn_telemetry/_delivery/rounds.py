"""A round of delivery: writing a feed's batches, flushing them, and moving the cursor."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import cast

from burn_telemetry._delivery.batcher import BatchSize
from burn_telemetry._delivery.bookmark import Bookmark
from burn_telemetry._delivery.calls import Calls
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.feed import Feed
from burn_telemetry._delivery.isolation import Isolated
from burn_telemetry._delivery.refusals import Refusal, add_refusal
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.records import Record, length_of

_COMMIT_INTERVAL = 2.0
# Passing over records is progress only in a round that has taken this long. A quick one says
# nothing of the destination, and would start `close`'s wait for a mute one afresh.
_LONG_ROUND = 0.05


class Rounds:
    """Gives an open destination its records. `patience` is how long silence counts as a stall."""

    def __init__(
        self,
        served: Destination | Isolated,
        run: RunInfo,
        cursor: Cursor,
        calls: Calls,
        patience: float,
    ) -> None:
        #: The refusals whose records are still to be written again.
        self.to_resend: list[Refusal] = []
        self._served, self._run, self._cursor, self._calls = served, run, cursor, calls
        self._batch_size = BatchSize(patience)

    def deliver(
        self,
        feed: Feed,
        *,
        last: bool = False,
        awaited: bool = False,
        until: Bookmark | None = None,
    ) -> None:
        """Takes the arguments of `Feed.batches`. With `until`, the cursor stays where it is."""
        pulse, progress = self._calls.pulse, self._cursor.progress
        flushed = start = feed.bookmark
        began = time.monotonic()
        flushed_at, unflushed = began, 0

        def flush(*, must_commit: bool = False) -> None:
            if unflushed:
                self._call(self._served.flush, flushed, start, unflushed)
                pulse.reached = progress.took_any = True
            if until is None and (unflushed or must_commit or start != progress.bookmark):
                self.commit(start)

        feed.batcher.most = self._batch_size.size
        for records, end in feed.batches(last=last, awaited=awaited, until=until):
            if records:
                count = sum(map(length_of, records))
                write = partial(self._served.write, cast("list[Record]", records))
                self._batch_size.note(count, self._call(write, start, end or feed.bookmark, count))
                feed.batcher.most = self._batch_size.size
                unflushed += count
            if end is not None:
                start, pulse.written = end, end.position
                if time.monotonic() - flushed_at > _COMMIT_INTERVAL:
                    flush()
                    flushed, flushed_at, unflushed = end, time.monotonic(), 0
            if records or (end != flushed and time.monotonic() - began > _LONG_ROUND):
                pulse.note_progress()
        # A rank that ends at about this time waits to see its size in the cursor.
        flush(must_commit=last and bool(progress.rank_sizes))
        if not self._cursor.saved:
            self._cursor.save()

    def resend(self, feed_from: Callable[[Bookmark], Feed]) -> str | None:
        """Writes again what was refused, and returns the parts that it was in."""
        parts, progress = {refusal.part for refusal in self.to_resend}, self._cursor.progress
        while self.to_resend:
            refusal = self.to_resend[0]
            self._run.resending = refusal.part
            self.deliver(feed_from(refusal.start), until=refusal.end)
            progress.refusals.remove(self.to_resend.pop(0))
            self.commit(progress.bookmark)
        self._run.resending = None
        return ",".join(sorted(parts)) if parts else None

    def commit(self, bookmark: Bookmark) -> None:
        pulse = self._calls.pulse
        self._cursor.commit(bookmark, self._run)
        pulse.delivered = pulse.written = bookmark.position
        pulse.notify()

    def close(self, status: str, end: Bookmark) -> None:
        self._call(partial(self._served.close, status), end, end, None)
        self._run.files_edited |= status != "running"  # it may have rewritten them as it ended
        self._cursor.commit(end, self._run, closed=status)
        if not self._cursor.saved:
            self._cursor.save()

    def _call(
        self, call: Callable[[], None], start: Bookmark, end: Bookmark, count: int | None
    ) -> float:
        """For a call that carries the `count` records from `start` to `end`, if any."""

        def store_refusal(error: DeliveryError) -> bool:
            refused = count if error.rejected is None else error.rejected
            if refused is not None:
                refusal = Refusal(start, end, refused, self._calls.report(error), error.part)
                add_refusal(self._cursor.progress.refusals, refusal, self.to_resend)
            return refused is not None

        return self._calls.make(call, store_refusal)
