"""The thread that does a run's periodic work, so that the training's thread does none."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence

from burn_telemetry._model.notices import Once

PeriodicTask = tuple[float, Callable[[], object]]


class Periodic:
    """Calls each task at its interval in seconds."""

    def __init__(self, tasks: Sequence[PeriodicTask], name: str) -> None:
        self._tasks = tasks
        # Held until `stop`. Unlike an `Event`, it is safe to use from a signal handler.
        self._running = threading.Lock()
        self._running.acquire()
        self._thread = threading.Thread(target=self._main, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def native_id(self) -> int:
        return self._thread.native_id or 0

    def stop(self, timeout: float) -> bool:
        """Whether the tasks have ended."""
        with contextlib.suppress(RuntimeError):  # it has been told already
            self._running.release()
        if self._thread.is_alive() and threading.current_thread() is not self._thread:
            self._thread.join(min(timeout, threading.TIMEOUT_MAX / 2))
        return not self._thread.is_alive()

    def _main(self) -> None:
        once = Once()
        due = [time.monotonic() + interval for interval, _ in self._tasks]
        while not self._running.acquire(timeout=max(0.0, min(due) - time.monotonic())):
            for index, (interval, task) in enumerate(self._tasks):
                if due[index] <= time.monotonic() + interval / 10:
                    try:
                        task()
                    except Exception as error:
                        once.warn(index, f"background work failed: {error!r}")
                    due[index] = time.monotonic() + interval
