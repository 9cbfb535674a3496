"""Curves for the page: how many fit its size, and their packed form."""

from __future__ import annotations

import base64
import bisect
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from burn_telemetry._compare.bands import along_clock, on_grid
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.thinning import thin
from burn_telemetry._journal.blocks import Array
from burn_telemetry._read.columns import Series

_BUDGET = 7_000_000
# In the page: what a point of pure noise takes, what each counter adds, and what a curve adds.
_POINT_BYTES, _COUNTER_BYTES, _CURVE_BYTES = 13, 5, 120
# What the samples of a thinned curve add along one clock: for each kept point, and for their ends.
_SAMPLE_BYTES, _ENDS_BYTES = 2, 40
# The choices are few, so that a growing sweep seldom has to thin its finished runs again.
_POINTS_A_CURVE = (40, 64, 100, 160, 260, 400, 530, 800, 1100, 2200, 4400)
# More in one chart would make zooming slow.
_POINTS_A_CHART = 100_000


def affordable(entries: Sequence[Entry], names: Sequence[str]) -> list[str]:
    """As many of `names` as fit the page at the least detail, and at least one."""
    sizes = np.cumsum([_size(entries, [name], _POINTS_A_CURVE[0]) for name in names])
    return list(names[: max(1, bisect.bisect(sizes, _BUDGET))])


def points_a_curve(entries: Sequence[Entry], names: Sequence[str]) -> int:
    choices = [most for most in _POINTS_A_CURVE if most * len(entries) <= _POINTS_A_CHART]
    fitting = bisect.bisect(choices, _BUDGET, key=lambda most: _size(entries, names, most))
    return _POINTS_A_CURVE[max(0, fitting - 1)]


def _size(entries: Sequence[Entry], names: Sequence[str], most: int) -> int:
    # The clocks are steps, seconds and counters. The samples along epochs are mostly few.
    samples = most * _SAMPLE_BYTES + _ENDS_BYTES
    return sum(
        min(most, stats.points) * (_POINT_BYTES + _COUNTER_BYTES * len(entry.summary.counters))
        + (stats.points > most) * samples * (2 + len(entry.summary.counters))
        + _CURVE_BYTES
        for entry in entries
        for stats in filter(None, map(entry.summary.metrics.get, names))
    )


def pack(every: Iterable[Series], most: int) -> dict[str, Any]:
    """One run's curves: `layout` says which float64 columns follow each other in `bytes`."""
    layout, columns = [], [np.empty(0)]
    for series in every:
        kept, regular = thin(series.value, most)
        fields = {
            # As differences these compress better; `unpack.js` adds them up again.
            "step": np.diff(series.step[kept].astype(float), prepend=0),
            "epoch": np.diff(series.epoch[kept], prepend=0),
            "milliseconds": np.diff(np.round(1000 * series.elapsed[kept]), prepend=0),
            "value": series.value[kept],
            "regular": regular,
            **{f"counter:{name}": column[kept] for name, column in series.counters.items()},
        }
        sizes = {"length": len(kept), "total": len(series)}
        layout.append({"name": series.name, **sizes, "fields": list(fields)})
        columns += [column.astype(float) for column in fields.values()]
        if len(kept) < len(series):
            for x in (series.step, series.epoch, series.elapsed, *series.counters.values()):
                columns += _samples(x, series.value, most // 4)
    # All first bytes, then all second bytes and so on, which compresses far better.
    planes = np.concatenate(columns).astype("<f8").view(np.uint8).reshape(-1, 8).T
    return {"layout": layout, "bytes": packed(planes.tobytes())}


def _samples(clock: Array, values: Array, most: int) -> Iterator[Array]:
    """What bands need of a thinned curve along one clock. See `Samples` in `types.d.ts`."""
    own, value = along_clock(clock.astype(float), values)
    is_whole = len(own) <= most
    x, value = (own, value) if is_whole else on_grid(own, value, most)
    yield np.array([len(x), is_whole, len(own) == len(clock)], float)
    yield from (x, value, own[np.searchsorted(own, x)] == x)


def packed(data: bytes) -> str:
    """What `inflate` in `unpack.js` undoes."""
    return base64.b64encode(zlib.compress(data, 4)).decode()
