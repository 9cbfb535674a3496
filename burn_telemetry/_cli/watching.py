"""The loop behind `--watch`."""

from __future__ import annotations

import time
from collections.abc import Callable

from burn_telemetry._compare.discovery import NoRuns
from burn_telemetry._compare.entry import Entry
from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._model.errors import TelemetryError


def follow(
    read: Callable[[bool], list[Entry]],
    update: Callable[[list[Entry]], None],
    waiting: Callable[[str], None],
    interval: float,
) -> list[Entry]:
    """Calls `update` until every job has ended, and returns the runs as they are then.

    `read` is told whether to keep its progress to itself. `waiting` hears why there is nothing
    to show yet.
    """
    first = was_over = True
    while True:
        started, over, entries = time.monotonic(), False, []
        try:
            entries = read(not first)
            over = not any(entry.is_pending for entry in entries)
            # Twice in a row, as a sweeper that plans as it goes rests between two jobs.
            if over and was_over:
                return entries
            update(entries)
        except TelemetryError as error:  # the first run or the metric may be yet to come
            may_pass = isinstance(error, NoRuns) or (isinstance(error, FetchError) and not first)
            if not entries and not may_pass:
                raise
            waiting(f"waiting: {error}")
        first, was_over = False, over
        # Never more than a fifth of a core: the training may need it.
        time.sleep(max(interval, 4 * (time.monotonic() - started)))
