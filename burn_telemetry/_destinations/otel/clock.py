"""Timestamps for data points.

Stores keep one sample a millisecond in a series, and a point finds its step by its timestamp. So a
row is stamped with the millisecond in which it was logged, or else with the next one in which no
series has a point and no other step is current. Only the order of rows matters, never how they are
batched, so a row that is sent again gets the same timestamp. But a row that reaches the journal
after something later has been sent is moved up to that, as stores refuse to go back.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._destinations.otel.columns import ScalarColumns

NANOSECONDS = 1_000_000
_LATEST = 2**62 // NANOSECONDS


def milliseconds(seconds: Any) -> NDArray[np.int64]:
    within = np.fmin(np.fmax(np.asarray(seconds, np.float64), 0.001), _LATEST / 1000)
    return (within * 1000).astype(np.int64)


class PointClock:
    """`state` is what `state()` gave after the rows before these."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.last = int(state.get("last", 0))
        #: The latest timestamp of anything that was sent, be it a row or not.
        self.newest = int(state.get("newest", self.last))
        # What the latest rows have in common, and the names they have used.
        self._moment: list[Any] = list(state.get("moment", ()))
        self._taken: set[str] = set(state.get("taken", ()))

    def state(self) -> dict[str, Any]:
        rows = {"last": self.last, "moment": self._moment, "taken": list(self._taken)}
        return {**rows, "newest": self.newest}

    def advance(self, stamp: int) -> None:
        """Notes that something with this timestamp is sent."""
        self.newest = max(self.newest, stamp)

    def stamp(self, rows: ScalarColumns) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
        """Each row's millisecond, and the rows that are the first to have theirs."""
        steps = rows.steps
        repeats = (np.flatnonzero(steps[1:] == steps[:-1]) + 1).tolist()
        gaps = np.ones(len(steps), np.int64)
        gaps[self._sharing(rows, repeats)] = 0
        least = np.cumsum(gaps)
        earliest = np.maximum(milliseconds(rows.times), self.newest)
        lead = np.maximum(earliest - least, self.last)
        stamps = least + np.maximum.accumulate(lead)
        first = np.flatnonzero(np.diff(stamps, prepend=self.last))
        self.last = int(stamps[-1])
        return stamps, first

    def _sharing(self, rows: ScalarColumns, repeats: list[int]) -> list[int]:
        """The rows that may have the timestamp of the row before. `repeats` have its step."""
        epochs, counters, names = rows.epochs.tolist(), rows.counters, rows.names
        sharing, taken, seen = [], self._taken, 0
        moment = [int(rows.steps[0]), epochs[0], counters[0]]
        if self._moment == moment and taken.isdisjoint(names[0]):
            sharing.append(0)
            taken.update(names[0])
        else:
            taken = set(names[0])
        for at in repeats:
            if seen != at - 1:
                taken = set(names[at - 1])
            same = epochs[at] == epochs[at - 1] and counters[at] == counters[at - 1]
            if same and taken.isdisjoint(names[at]):
                sharing.append(at)
                taken.update(names[at])
            else:
                taken = set(names[at])
            seen = at
        self._taken = taken if seen == len(names) - 1 else set(names[-1])
        self._moment = [int(rows.steps[-1]), epochs[-1], dict(counters[-1])]
        return sharing
