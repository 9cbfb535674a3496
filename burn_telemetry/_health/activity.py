"""Keeping one rank's `Reading` up to date by looking at the training from another thread."""

from __future__ import annotations

import itertools
import math
import sys
import threading
import time
from collections.abc import Callable

from burn_telemetry._health import stacks
from burn_telemetry._health.black_box import Reading
from burn_telemetry._health.stalls import Pace
from burn_telemetry._process import memory_use
from burn_telemetry._process.prompts import is_interactive

#: The clock of each open run. A job whose child run trains is not idle.
_clocks: list[Callable[[], tuple[int, int]]] = []


class Activity:
    """`clock` gives the step and the epoch. It is made on the training's thread."""

    def __init__(
        self, clock: Callable[[], tuple[int, int]], host: str, stall_after: float | None
    ) -> None:
        if stall_after is None and (is_interactive() or "ipykernel" in sys.modules):
            stall_after = math.inf  # a prompt waits for its user
        self._clock = clock
        self._stall_after = stall_after
        self._started_at = clock()
        _clocks.append(clock)
        self._seen = self._read_clocks()
        self._times = (time.monotonic(), time.process_time())
        self._pace = Pace(self._times[0])
        self._stack: stacks.Stack = ()
        self._stalled = False
        self.reading = Reading(host=host, learned=stall_after is None, thread=threading.get_ident())

    def look(self) -> None:
        reading, (before, cpu_before) = self.reading, self._times
        self._times = now, cpu = time.monotonic(), time.process_time()
        self._note_steps(now)
        self._stack = stack = stacks.stack_of(reading.thread)
        if not stack:  # the thread that opened the run has ended
            reading.thread = threading.main_thread().ident or 0
        reading.waiting = stacks.is_waiting(stack)
        self._pace.look(
            stack, (cpu - cpu_before) / max(now - before, 1e-3), waiting=reading.waiting
        )
        if self._pace.has_stepped:
            reading.samples += 1
            reading.waiting_samples += reading.waiting
            reading.loading_samples += stacks.is_loading(stack)

    def read(self, *, note_steps: bool = True) -> Reading:
        reading, now = self.reading, time.monotonic()
        if note_steps:
            self._note_steps(now)
        reading.time, reading.idle = time.time(), self._pace.idle(now)
        reading.patience = self._stall_after or self._pace.patience()
        reading.stack = stacks.describe(reading.thread, self._stack) if self._stack else ""
        reading.memory, reading.memory_limit = memory_use.resident(), memory_use.limit()
        was_stalled, self._stalled = self._stalled, reading.idle > reading.patience
        if self._stalled and not was_stalled:
            reading.stacks = stacks.describe_all(reading.thread)
        return reading

    def close(self) -> None:
        _clocks.remove(self._clock)

    def _read_clocks(self) -> list[tuple[int, int]]:
        clocks = _clocks.copy()
        later = itertools.dropwhile(lambda clock: clock is not self._clock, clocks)
        return [clock() for clock in later] or self._seen

    def _note_steps(self, now: float) -> None:
        seen, self._seen = self._seen, self._read_clocks()
        if seen != self._seen:
            self._pace.step(now)
            if self._seen[0] != self._started_at or self.reading.step is not None:
                self.reading.step = max(self._seen[0][0], 0)
