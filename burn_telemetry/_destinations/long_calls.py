"""Telling a destination's call that is busy from one that hangs."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from burn_telemetry._destinations.base import RunInfo

_INTERVAL = 0.25
# Far above what idle threads use in one interval.
_BUSY_SECONDS = 0.02


@contextlib.contextmanager
def while_changing(run: RunInfo, measure: Callable[[], object]) -> Iterator[None]:
    """Reports progress whenever `measure` gives something new."""
    over = threading.Event()

    def watch() -> None:
        last = None
        with contextlib.suppress(Exception):  # the call itself will say what went wrong
            while not over.wait(_INTERVAL):
                now = measure()
                if now != last:
                    last = now
                    run.progress()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def while_computing(run: RunInfo) -> contextlib.AbstractContextManager[None]:
    """For a helper process's work that is sure to end, such as importing, hashing and encoding."""
    return while_changing(run, lambda: time.process_time() // _BUSY_SECONDS)
