"""Turning raw values into a stored histogram."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from burn_telemetry._model.values import Histogram

# A large model's weights are binned a piece at a time, so that their float64 copy stays small.
_PIECE = 1 << 18


def bin_values(values: Any, bins: int = 64) -> Histogram:
    """The stored form of a histogram of a NumPy array. No numeric array makes it raise."""
    import numpy as np

    flat = np.asarray(values).ravel(order="K")

    def finite_pieces() -> Iterator[Any]:
        for start in range(0, flat.size, _PIECE):
            piece = flat[start : start + _PIECE].astype(np.float64)
            piece = piece[np.isfinite(piece)]
            if piece.size:
                yield piece

    with np.errstate(all="ignore"):
        low, high = math.inf, -math.inf
        for piece in finite_pieces():
            low, high = min(low, float(piece.min())), max(high, float(piece.max()))
        if low > high:
            return Histogram(bins=bins, non_finite=flat.size)
        # Mixing the ends cannot overflow, as `high - low` can; close ends give fewer bins.
        share = np.linspace(0.0, 1.0, bins + 1)
        edges = np.unique(np.clip(low * (1 - share) + high * share, low, high))
        if edges.size == 1:
            edges = np.array([low, high])
        counts, total, squares = np.zeros(edges.size - 1, np.int64), 0.0, 0.0
        for piece in finite_pieces():
            counts += np.histogram(piece, edges)[0]
            total += float(piece.sum())
            squares += float(np.square(piece).sum())
    return Histogram(
        bins=bins,
        counts=tuple(counts.tolist()),
        edges=tuple(edges.tolist()),
        sum=total,
        sum_squares=squares,
        non_finite=flat.size - int(counts.sum()),
    )
