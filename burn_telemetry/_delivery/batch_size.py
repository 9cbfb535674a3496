"""How many records a destination is given at a time."""

from __future__ import annotations

_SMALL, _LARGEST, _FASTEST_GROWTH = 2, 8192, 8


class BatchSize:
    """Keeps each batch well within `patience`, so that a slow destination is seen to make progress.

    Only the time that grows with the batch counts against it. A distant server takes as long for
    one record as for a thousand, and would never catch up on small batches.
    """

    def __init__(self, patience: float) -> None:
        self.size = _SMALL
        self._patience = max(patience, 0.1)
        self._latency = 0.0

    def note(self, count: int, took: float) -> None:
        if count <= _SMALL:
            self._latency = took
        limit = max(self._patience, 2 * self._latency)
        growth = min(
            _FASTEST_GROWTH,
            0.7 * limit / max(took, 1e-6),  # fits even if there was no latency in it
            0.4 * (limit - self._latency) / max(took - self._latency, 1e-6),
        )
        size = int(count * growth) if growth < 1 else max(self.size, round(count * growth))
        self.size = min(max(size, _SMALL), _LARGEST)
