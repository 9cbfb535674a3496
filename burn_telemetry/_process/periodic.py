"""The thread that does a run's chores, so that the training's thread does none."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Sequence

from burn_telemetry._model.notices import Once

PeriodicTask = tuple[float, Callable[[], object]]


class Periodic:
    """Calls each chore at its interval in seconds."""

    def __init__(self, chores: Sequence[PeriodicTask], name: str) -> None:
        self._chores = chores
        self._stop: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._main, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout: float) -> bool:
        """Whether the chores have ended."""
        self._stop.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join(min(timeout, threading.TIMEOUT_MAX / 2))
        return not self._thread.is_alive()

    def _main(self) -> None:
        once = Once()
        due = [time.monotonic() + interval for interval, _ in self._chores]
        while True:
            with contextlib.suppress(queue.Empty):
                return self._stop.get(timeout=max(0.0, min(due) - time.monotonic()))
            for index, (interval, chore) in enumerate(self._chores):
                if due[index] <= time.monotonic() + interval / 10:
                    try:
                        chore()
                    except Exception as error:
                        once.warn(index, f"background work failed: {error!r}")
                    due[index] = time.monotonic() + interval
