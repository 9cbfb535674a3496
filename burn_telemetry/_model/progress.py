"""Progress on stderr, for work that turns out to be long."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator

from burn_telemetry._model.notices import printable

_SILENCE = 1.0
_TERMINAL_INTERVAL = 0.2
_LOG_INTERVAL = 5.0


@contextlib.contextmanager
def showing(progress: Callable[[], str], *, quiet: bool = False) -> Iterator[None]:
    """Prints `progress()` now and then. A thread does that, so a long wait looks like no hang."""
    if quiet:
        yield
        return
    over = threading.Event()

    def tell() -> None:
        terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        seconds, wait = 0.0, _SILENCE
        # stderr may be closed, and then nobody misses the progress.
        with contextlib.suppress(OSError, ValueError):
            while not over.wait(wait):
                seconds += wait
                wait = _TERMINAL_INTERVAL if terminal else _LOG_INTERVAL
                line = f"{printable(progress())} ({seconds:.0f} s)"
                print(line, end="\x1b[K\r" if terminal else "\n", file=sys.stderr, flush=True)
            if terminal and seconds:
                print(end="\x1b[K", file=sys.stderr, flush=True)

    thread = threading.Thread(target=tell, name="bt-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(1.0)
