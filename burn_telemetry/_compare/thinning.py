"""Fewer points for a drawing, with every spike still there."""

from __future__ import annotations

import numpy as np

from burn_telemetry._journal.blocks import Array


def thin(values: Array, most: int) -> tuple[Array, Array]:
    """The indices of at most `most` points (6 or more), and the mean of the stretch around each.

    They are the first, the last, and each stretch's lowest and highest. If any value is not
    finite, one such is kept for each stretch that has one, so that the gap shows.
    """
    values = values.astype(float)
    count = len(values)
    if count <= most:
        return np.arange(count), values
    finite = np.isfinite(values)
    width = -(-count // ((most - 2) // (2 if finite.all() else 3)))

    def stretches(array: Array, filler: float) -> Array:
        return np.pad(array, (0, -count % width), constant_values=filler).reshape(-1, width)

    picks = [
        stretches(np.where(finite, values, np.inf), np.inf).argmin(axis=1),
        stretches(np.where(finite, values, -np.inf), -np.inf).argmax(axis=1),
    ]
    starts = np.arange(0, count, width)
    gaps = stretches(~finite, False)
    kept = [[0, count - 1], *(starts + pick for pick in picks)]
    kept.append((starts + gaps.argmax(axis=1))[gaps.any(axis=1)])
    indices = np.unique(np.concatenate(kept))
    shares = stretches(np.where(finite, values, 0) / width, 0).sum(axis=1)
    with np.errstate(all="ignore"):
        means = shares * (width / stretches(finite, False).sum(axis=1))
    return indices, means[indices // width]
