"""Fewer points for a drawing, with every spike still there."""

from __future__ import annotations

import numpy as np

from burn_telemetry._journal.blocks import Array

# A jump between neighbours counts as a spike at this many times the mean jump of its stretch.
_SPIKE = 8.0


def thin(values: Array, most: int) -> tuple[Array, Array]:
    """The indices of at most `most` points (16 or more), and which of them are evenly spaced.

    The curve is cut into stretches. Each keeps its first, lowest and highest point, and the room
    that is left goes to the sharpest spikes and to where the curve turns non-finite or recovers.
    A stretch's length is a power of two, so that curves of different lengths share their evenly
    spaced points, and a mean over seeds can be taken of logged values.
    """
    count = len(values)
    if count <= most:
        return np.arange(count), np.ones(count, bool)
    width = 1 << int(np.ceil(np.log2(count / (most // 4))))
    stretches = np.pad(values.astype(float), (0, -count % width), "edge").reshape(-1, width)
    finite = np.isfinite(stretches)
    lows = highs = stretches
    if not finite.all():
        lows, highs = np.where(finite, stretches, np.inf), np.where(finite, stretches, -np.inf)
    starts = np.arange(0, count, width)
    extremes = [starts + lows.argmin(axis=1), starts + highs.argmax(axis=1)]
    kept = np.unique(np.concatenate([starts, [count - 1], *extremes]).clip(max=count - 1))

    jumps = _sharpest_jumps(stretches, finite, count, (most - len(kept)) // 2)
    jumps = jumps[jumps < count]
    kept = np.union1d(kept, np.concatenate([jumps - 1, jumps]))
    return kept, (kept % width == 0) | (kept == count - 1)


def _sharpest_jumps(stretches: Array, finite: Array, count: int, most: int) -> Array:
    """The indices of the points that differ most, for their stretch, from the point before."""
    flat, is_finite = stretches.ravel(), finite.ravel()
    with np.errstate(all="ignore"):
        jumps = np.abs(np.diff(flat, prepend=flat[0])).reshape(stretches.shape)
        jumps[~np.isfinite(jumps)] = 0
        # The last stretch is padded with copies of its end, which would make its noise look sharp.
        lengths = np.minimum(
            stretches.shape[1], count - np.arange(0, flat.size, stretches.shape[1])
        )
        usual = jumps.sum(axis=1) / lengths
        found = np.flatnonzero(jumps > _SPIKE * usual[:, None])
        sharpness = jumps.ravel()[found] / usual[found // stretches.shape[1]]
    turns = np.flatnonzero(is_finite[1:] != is_finite[:-1]) + 1
    # The last turn is where a run diverged, and the first where its trouble began.
    turns = np.concatenate([turns[-1:], turns[: min(len(turns) - 1, most // 2)]])
    chosen: Array = np.concatenate([turns, found[np.argsort(-sharpness)]])[:most]
    return chosen
