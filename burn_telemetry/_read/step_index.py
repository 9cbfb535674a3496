"""Where in a rank's journals each step is, so that a range of steps is read without the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import Array, Part
from burn_telemetry._model.records import Media

# A span grows to this many bytes, or to this part of its offset, which keeps the index small.
_SPAN_BYTES, _SPAN_SHARE = 256 << 10, 128
# A span may hold far-apart steps, such as a baseline at step 0 and then training from 5,000.
_MOST_RANGES = 4
# A window holds about this many points, or this part of all, so that no span is read often.
_WINDOW_POINTS, _WINDOW_SHARE = 150_000, 256
# A value that is not a number takes the memory of about so many that are.
_MEDIA_WEIGHT = 50


class Span(NamedTuple):
    """Some bytes of a journal, and `[lowest step, highest step, points]` for the points in them."""

    attempt: int
    start: int
    end: int
    ranges: list[list[int]]


class StepIndex:
    def __init__(self, stored: list[list[Any]] | None = None) -> None:
        self.spans = [Span(*fields) for fields in stored or ()]

    def add(self, parts: list[Part], start: int, end: int) -> None:
        """`parts` are all that one journal holds from byte `start` to `end`."""
        attempt = parts[0].attempt
        ranges = [found for part in parts for found in _ranges_in(part)]
        last = self.spans[-1] if self.spans else None
        follows = last is not None and (last.attempt, last.end) == (attempt, start)
        if last and follows and end - last.start <= max(_SPAN_BYTES, last.start // _SPAN_SHARE):
            start, ranges = last.start, last.ranges + ranges
            self.spans.pop()
        if ranges:
            ranges = _few(*np.array(sorted(ranges), np.int64).T)
        self.spans.append(Span(attempt, start, end, ranges))

    def holding(self, low: int, high: int) -> list[Span]:
        """The spans that may have a point from step `low` to `high`, in the order logged."""
        return sorted(s for s in self.spans if any(a <= high and low <= b for a, b, _ in s.ranges))

    def windows(self, low: int, high: int, least: int = 0) -> Iterator[tuple[int, int]]:
        """Cuts the steps from `low` to `high` into ranges whose points fit into little memory.

        A range has room for at `least` so many points.
        """
        ranges = [r for span in self.spans for r in span.ranges if r[0] <= high and low <= r[1]]
        if not ranges:
            return
        lows, highs, points = np.array(ranges, np.float64).T
        room = max(_WINDOW_POINTS, least, points.sum() / _WINDOW_SHARE)
        low, high = max(low, min(r[0] for r in ranges)), min(high, max(r[1] for r in ranges))

        def points_up_to(step: int) -> float:
            return float(points @ ((float(step) - lows + 1) / (highs - lows + 1)).clip(0, 1))

        while low <= high:
            most, fits, too_far = points_up_to(low - 1) + room, low, high + 1
            if points_up_to(high) <= most:
                fits = high
            while too_far - fits > 1:
                middle = (fits + too_far) // 2
                fits, too_far = (
                    (middle, too_far) if points_up_to(middle) <= most else (fits, middle)
                )
            yield low, fits
            low = fits + 1


def _ranges_in(part: Part) -> list[list[int]]:
    media = np.array([r.step for _, r in part.events if isinstance(r, Media)], np.int64)
    steps, points = media, np.full(len(media), _MEDIA_WEIGHT)
    if part.block is not None:
        steps = np.concatenate([part.block.rows.step, media])
        # A row's own clocks weigh as two numbers.
        points = np.concatenate([part.block.widths() + 2, points])
    if not len(steps):
        return []
    if (steps[1:] < steps[:-1]).any():
        by_step = np.argsort(steps, kind="stable")
        steps, points = steps[by_step], points[by_step]
    return _few(steps, steps, points)


def _few(lows: Array, highs: Array, points: Array) -> list[list[int]]:
    """Joins ranges that are sorted by their lowest steps, leaving only the widest gaps open."""
    highs = np.maximum.accumulate(highs)
    gaps = lows[1:].astype(np.float64) - highs[:-1]
    wide = np.flatnonzero(gaps > 1)
    breaks = np.sort(wide[np.argsort(gaps[wide])[1 - _MOST_RANGES :]])
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
    joined = np.stack([lows[firsts], highs[lasts], np.add.reduceat(points, firsts)], axis=1)
    ranges: list[list[int]] = joined.tolist()
    return ranges
