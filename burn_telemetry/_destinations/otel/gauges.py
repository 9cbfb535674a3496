"""Rows of numbers as OTLP gauges.

A data point with a time and a value is always 20 bytes of protobuf, so NumPy lays them out in
bulk. Building a message object for each would hold the training's GIL several times as long.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._destinations.otel.clock import NANOSECONDS
from burn_telemetry._destinations.otel.columns import (
    AS_DOUBLE,
    AS_INT,
    ScalarColumns,
    tags_and_bits,
)
from burn_telemetry._destinations.otel.names import EPOCH, STEP
from burn_telemetry._destinations.otel.wire import head

# Gauge.data_points of 18 bytes, NumberDataPoint.time_unix_nano, then as_double or as_int.
_POINT = np.dtype([("start", "S3"), ("time", "<i8"), ("tag", "u1"), ("bits", "<i8")])
_START = b"\x0a\x12\x19"
_METRICS_FIELD, _GAUGE_FIELD = 2, 5
_MOST_REMEMBERED = 1 << 20

#: The serialised `Metric`, less its data, for a name in OTLP and the name that was logged.
Describe = Callable[[str, str | None], bytes]


class _GaugeColumns(NamedTuple):
    series: NDArray[np.int32]
    stamps: NDArray[np.int64]
    tags: NDArray[np.uint8]
    bits: NDArray[np.int64]


class GaugePoints:
    """The data points of one batch, of which any can be chosen by number and encoded."""

    def __init__(
        self, parts: Sequence[_GaugeColumns], descriptions: Sequence[bytes], logged: Sequence[str]
    ) -> None:
        self._columns = _GaugeColumns(*map(np.concatenate, zip(*parts, strict=True)))
        self._descriptions, self._logged = descriptions, logged
        self.stamps = self._columns.stamps

    def first_non_finite(self) -> list[tuple[str, int]]:
        """Each logged name that has a NaN or an infinity, with the timestamp of its first."""
        series, stamps, tags, bits = self._columns
        found = np.flatnonzero((tags == AS_DOUBLE) & ~np.isfinite(bits.view(np.float64)))
        first = found[np.unique(series[found], return_index=True)[1]]
        return [(self._logged[series[at]], int(stamps[at])) for at in first]

    def encode(self, chosen: NDArray[np.intp]) -> bytes:
        """The `metrics` fields of a `ScopeMetrics`."""
        columns = self._columns
        series = columns.series[chosen]
        # NumPy sorts 16-bit keys in linear time.
        keys = series.astype(np.uint16) if len(self._descriptions) <= 1 << 16 else series
        by_series = np.argsort(keys, kind="stable")
        chosen, series = chosen[by_series], series[by_series]
        points = np.empty(len(chosen), _POINT)
        points["start"] = _START
        points["time"] = columns.stamps[chosen] * NANOSECONDS
        points["tag"] = columns.tags[chosen]
        points["bits"] = columns.bits[chosen]
        data = points.view(np.uint8).data

        starts = [0, *(np.flatnonzero(series[1:] != series[:-1]) + 1).tolist()]
        offsets = [*(start * _POINT.itemsize for start in starts), len(data)]
        pieces: list[bytes | memoryview] = []
        for number, start, end in zip(series[starts].tolist(), offsets, offsets[1:], strict=False):
            description, gauge = self._descriptions[number], head(_GAUGE_FIELD, end - start)
            size = len(description) + len(gauge) + end - start
            pieces += (head(_METRICS_FIELD, size), description, gauge, data[start:end])
        return b"".join(pieces)


class Gauges:
    """Numbers the series of one run, and turns its rows into points."""

    def __init__(self, describe: Describe, name_of: Callable[[str, bool], str]) -> None:
        self._describe, self._name_of = describe, name_of
        self.forget()

    def forget(self) -> None:
        self._logged = [STEP, EPOCH]
        self._numbers: dict[str, int] = {}
        self._descriptions = [self._describe(STEP, None), self._describe(EPOCH, None)]
        self._metrics: dict[tuple[str, ...], bytes] = {}
        self._counters: dict[tuple[str, ...], bytes] = {}
        self._remembered = 0

    def points(
        self, rows: ScalarColumns, stamps: NDArray[np.int64], first: NDArray[np.intp]
    ) -> GaugePoints:
        """The rows' values; and their step, epoch and counters at the `first` of each stamp."""
        if self._remembered > _MOST_REMEMBERED:
            self.forget()
        parts = []
        for number, clock in enumerate((rows.steps, rows.epochs)):
            series, tags = np.full(len(first), number, np.int32), np.full(len(first), AS_INT, "u1")
            parts.append(_GaugeColumns(series, stamps[first], tags, clock[first]))
        if any(rows.counters):
            counters = [rows.counters[at] for at in first.tolist()]
            names = list(map(tuple, counters))
            series, at = self._number(names, self._counters), _repeated(stamps[first], names)
            values = tags_and_bits([(*each.values(),) for each in counters])
            parts.append(_GaugeColumns(series, at, *values))
        series, at = self._number(rows.names, self._metrics), _repeated(stamps, rows.names)
        parts.append(_GaugeColumns(series, at, rows.tags, rows.bits))
        return GaugePoints(parts, self._descriptions, self._logged)

    def _number(
        self, rows: Sequence[tuple[str, ...]], known: dict[tuple[str, ...], bytes]
    ) -> NDArray[np.int32]:
        """The series of every name in `rows`, end to end."""
        if _are_alike(rows):
            return np.tile(self._number(rows[:1], known), len(rows))
        try:
            return np.frombuffer(b"".join(map(known.__getitem__, rows)), np.int32)
        except KeyError:
            for names in rows:
                if names not in known:
                    numbers = [self._series(name, known is self._counters) for name in names]
                    known[names] = np.array(numbers, np.int32).tobytes()
                    self._remembered += len(names) + 16
            return self._number(rows, known)

    def _series(self, logged: str, counter: bool) -> int:
        name = self._name_of(logged, counter)
        if name not in self._numbers:
            self._numbers[name] = len(self._descriptions)
            self._logged.append(logged)
            self._descriptions.append(self._describe(name, None if counter else logged))
        return self._numbers[name]


def _are_alike(rows: Sequence[tuple[str, ...]]) -> bool:
    """Comparing a table's names with themselves costs far less than hashing them."""
    return len(rows) > 1 and rows.count(rows[0]) == len(rows)


def _repeated(stamps: NDArray[np.int64], rows: Sequence[tuple[str, ...]]) -> NDArray[np.int64]:
    if _are_alike(rows):
        return np.repeat(stamps, len(rows[0]))
    return np.repeat(stamps, np.fromiter(map(len, rows), np.intp, len(rows)))
