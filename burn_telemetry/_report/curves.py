"""Curves for the page: thinned to fit its size, and packed for the browser."""

from __future__ import annotations

import base64
import bisect
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from burn_telemetry._compare.discovery import Entry
from burn_telemetry._compare.thinning import thin
from burn_telemetry._journal.blocks import Array
from burn_telemetry._read.columns import Series

_BUDGET = 3_600_000
# What a point of pure noise takes in the page, and what each counter adds.
_POINT_BYTES, _COUNTER_BYTES = 14, 4
_FEWEST_POINTS, _MOST_POINTS = 100, 2000
_FEWEST_METRICS, _MOST_METRICS = 4, 60


def affordable(entries: Sequence[Entry], names: Sequence[str]) -> list[str]:
    """As many of `names` as can be drawn in fair detail."""
    counts = range(_FEWEST_METRICS, _MOST_METRICS)
    fit = bisect.bisect(counts, _BUDGET, key=lambda n: _size(entries, names[:n], _FEWEST_POINTS))
    return list(names[: _FEWEST_METRICS + max(0, fit - 1)])


def points_a_curve(entries: Sequence[Entry], names: Sequence[str]) -> int:
    limits = range(_FEWEST_POINTS, _MOST_POINTS + 1, 20)
    fit = bisect.bisect(limits, _BUDGET, key=lambda most: _size(entries, names, most))
    return limits[max(0, fit - 1)]


def _size(entries: Sequence[Entry], names: Sequence[str], most: int) -> int:
    return sum(
        min(most, stats.points) * (_POINT_BYTES + _COUNTER_BYTES * len(entry.summary.counters))
        for entry in entries
        for stats in filter(None, map(entry.summary.metrics.get, names))
    )


def pack(every: Iterable[Series], started: float, most: int) -> dict[str, Any]:
    """One run's curves: `layout` says which columns follow each other in `bytes`."""
    layout, columns = [], [np.empty(0)]
    for series in every:
        kept, mean = thin(series.value, most)
        fields = {
            "step": series.step[kept],
            "epoch": series.epoch[kept],
            "time": _rounded(series.time[kept] - started),
            "value": _rounded(series.value[kept]),
            **({"mean": _rounded(mean)} if len(kept) < len(series) else {}),
            **{f"counter:{name}": _rounded(c[kept]) for name, c in series.counters.items()},
        }
        layout.append({"name": series.name, "length": len(kept), "fields": list(fields)})
        columns += [column.astype(float) for column in fields.values()]
    # All first bytes, then all second bytes and so on, which compresses far better.
    planes = np.concatenate(columns).astype("<f8").view(np.uint8).reshape(-1, 8).T
    return {"layout": layout, "bytes": base64.b64encode(zlib.compress(planes.tobytes())).decode()}


def _rounded(values: Array) -> Array:
    """To six digits, over the whole range of float64. The rest would not compress."""
    fraction, exponent = np.frexp(values.astype(float))
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(np.round(fraction * 2**21) / 2**21, exponent))
