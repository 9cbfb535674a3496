"""Spans for a training loop that is seen only through hooks."""

from __future__ import annotations

import time

from burn_telemetry._run import internal
from burn_telemetry._run.run import Run
from burn_telemetry._run.spans import OpenSpan, Spans, innermost


class Phases:
    def __init__(self, run: Run) -> None:
        self._spans: Spans = internal.recorder_of(run).spans
        self._open: list[OpenSpan] = []
        self._idle_since = time.perf_counter()

    def begin(self, name: str) -> None:
        """Begins a span inside those that are open."""
        self._open.append(span := self._spans.span(name))
        span.__enter__()

    def switch(self, name: str) -> None:
        """Ends the phase inside the outermost span, and begins the next."""
        if self._open:
            self._end_from(1)
            self.begin(name)

    def end(self) -> None:
        self._end_from(0)
        self._idle_since = time.perf_counter()

    def ended(self, name: str) -> None:
        """Makes a span of the time since the last `end`, for a phase with no hook at its start."""
        if not self._open:
            span = self._spans.span(name)
            span.begin(innermost.get())
            span.end(time.perf_counter() - self._idle_since)
        self.end()

    def _end_from(self, depth: int) -> None:
        while len(self._open) > depth:
            self._open.pop().__exit__(None, None, None)
