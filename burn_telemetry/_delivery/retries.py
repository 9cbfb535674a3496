"""Repeating a destination's calls, with waits that another thread can end."""

from __future__ import annotations

import contextlib
import math
import queue
import random
import threading
import time
from collections.abc import Callable

from burn_telemetry._model.errors import DeliveryError

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_WAIT_AT_CLOSE = 0.1, 15.0, 1.0
# An error that is not about the network or the disk is a bug, and waiting will not mend it.
_TRIES_AT_CLOSE_FOR_A_BUG = 3


class GiveUp(Exception):
    """Ends a worker. What is undelivered stays in the journal."""


class Retries:
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self.closing = False
        self.abandoned = False
        # Unlike an Event, this queue is safe to use from a signal handler.
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wake(self) -> None:
        self._wakeups.put(None)

    def sleep(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):  # the time is up, or all wake-ups are taken
            if not self.abandoned:
                self._wakeups.get(timeout=min(seconds, threading.TIMEOUT_MAX))
            while True:
                self._wakeups.get_nowait()

    def repeat(self, call: Callable[[], object], passing: tuple[type[Exception], ...] = ()) -> None:
        """Until `call` works. Raises `GiveUp`, and errors of the kinds in `passing`."""
        wait, tries_at_close = _FIRST_WAIT, 0
        while not self.abandoned:
            try:
                call()
                return
            except BaseException as error:  # SystemExit too: it would end this thread unseen
                if isinstance(error, (GiveUp, *passing)):
                    raise
                if self.abandoned:
                    break
                self._on_error(error)
                steered = error if isinstance(error, DeliveryError) else DeliveryError("")
                if self.closing and not isinstance(error, DeliveryError | OSError):
                    tries_at_close += 1
                if steered.permanent or tries_at_close >= _TRIES_AT_CLOSE_FOR_A_BUG:
                    break
                self._back_off(wait, steered.retry_after or 0.0)
                wait = min(wait * 2, _LONGEST_WAIT)
        raise GiveUp

    def _back_off(self, wait: float, at_least: float) -> None:
        if at_least == math.inf:
            while not self.closing and not self.abandoned:
                self.sleep(_LONGEST_WAIT)
            raise GiveUp
        earliest = time.monotonic() + at_least
        if self.closing:
            wait = min(wait, _LONGEST_WAIT_AT_CLOSE)
        # Its own generator: a draw from the global one would change a seeded training.
        self.sleep(wait * random.SystemRandom().uniform(0.75, 1.25))
        while (left := earliest - time.monotonic()) > 0 and not self.abandoned:
            self.sleep(left)
