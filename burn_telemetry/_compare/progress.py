"""Progress on stderr, for work that turns out to be long."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Collection, Iterator
from typing import TypeVar

T = TypeVar("T")

_SILENCE = 1.0
_TERMINAL_INTERVAL = 0.2
_LOG_INTERVAL = 5.0


def track(items: Collection[T], label: str, *, quiet: bool = False) -> Iterator[T]:
    """Yields `items`. A thread prints the progress, so one long item does not look like a hang."""
    if quiet:
        yield from items
        return
    done, over = 0, threading.Event()

    def tell() -> None:
        terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        seconds, wait = 0.0, _SILENCE
        # stderr may be closed, and then nobody misses the progress.
        with contextlib.suppress(OSError, ValueError):
            while not over.wait(wait):
                seconds += wait
                wait = _TERMINAL_INTERVAL if terminal else _LOG_INTERVAL
                line = f"{label}: {done} of {len(items)} ({seconds:.0f} s)"
                print(line, end="\x1b[K\r" if terminal else "\n", file=sys.stderr, flush=True)
            if terminal and seconds:
                print(end="\x1b[K", file=sys.stderr, flush=True)

    thread = threading.Thread(target=tell, name="bt-progress", daemon=True)
    thread.start()
    try:
        for item in items:
            yield item
            done += 1
    finally:
        over.set()
        thread.join(1.0)
