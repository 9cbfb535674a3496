"""Rows of numbers as the points of OTLP gauges, each with a timestamp.

Stores keep one sample a millisecond in a series, and a point finds its step by its timestamp. So a
row is stamped with the millisecond in which it was logged, or else with the next one in which no
series has a point and no other step is current. Only the order of rows matters, never how they are
batched, so a row that is sent again gets the same timestamp. But a row that reaches the journal
after something later has been sent is moved up to that, as stores refuse to go back.

A data point with a time and a value is always 20 bytes of protobuf, so NumPy lays them out in
bulk. Building a message object for each would hold the training's GIL several times as long.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._destinations.otel.metric_names import EPOCH, STEP
from burn_telemetry._destinations.otel.wire import head
from burn_telemetry._model.values import Number
from burn_telemetry.records import Scalars, ScalarTable

#: The keys of NumberDataPoint's fields.
AS_DOUBLE, AS_INT = 0x21, 0x31
_EXACT_IN_A_DOUBLE = 2**53

NANOSECONDS = 1_000_000
_LATEST = 2**62 // NANOSECONDS

# Gauge.data_points of 18 bytes, NumberDataPoint.time_unix_nano, then as_double or as_int.
_POINT = np.dtype([("start", "S3"), ("time", "<i8"), ("tag", "u1"), ("bits", "<i8")])
_START = b"\x0a\x12\x19"
_METRICS_FIELD, _GAUGE_FIELD = 2, 5
_MOST_REMEMBERED = 1 << 20

#: The serialised `Metric`, less its data, for a name in OTLP and the name that was logged.
Describe = Callable[[str, str | None], bytes]


class ScalarColumns(NamedTuple):
    """One item for each row; `tags` and `bits` have one for each value."""

    steps: NDArray[np.int64]
    epochs: NDArray[np.int64]
    times: NDArray[np.float64]
    tags: NDArray[np.uint8]
    bits: NDArray[np.int64]
    counters: list[Mapping[str, Number]]
    names: list[tuple[str, ...]]

    @classmethod
    def of(cls, records: Sequence[Scalars | ScalarTable]) -> ScalarColumns:
        parts: list[ScalarColumns] = []
        groups: Any = groupby(records, lambda record: type(record) is ScalarTable)
        for is_table, group in groups:
            parts += map(_of_table, group) if is_table else [_of_rows(group)]
        if len(parts) == 1:
            return parts[0]
        *arrays, counters, names = zip(*parts, strict=True)
        joined: list[Any] = [*map(np.concatenate, arrays), [*chain(*counters)], [*chain(*names)]]
        return cls(*joined)


def _of_table(table: ScalarTable) -> ScalarColumns:
    bits, count = table.values.ravel().view(np.int64), len(table.steps)
    tags = np.full(len(bits), AS_DOUBLE, np.uint8)
    counters: list[Mapping[str, Number]] = [{}] * count
    for name, ticks in table.counters.items():
        counters = [{**row, name: tick} for row, tick in zip(counters, ticks.tolist(), strict=True)]
    return ScalarColumns(*table[:3], tags, bits, counters, [table.names] * count)


def _of_rows(rows: Sequence[Scalars]) -> ScalarColumns:
    # `zip(*rows)` would keep an iterator for each alive, and so wake the garbage collector.
    fields: list[Any] = list(chain.from_iterable(rows))
    width = len(Scalars._fields)
    steps, epochs, times, _, counters, names, values = (fields[at::width] for at in range(7))
    clocks = np.array(steps, np.int64), np.array(epochs, np.int64), np.array(times, np.float64)
    return ScalarColumns(*clocks, *tags_and_bits(values), counters, names)


def tags_and_bits(
    rows: Sequence[tuple[Number, ...]],
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """A series keeps one type, as some stores demand, unless that would change a value."""
    values = np.fromiter(chain.from_iterable(rows), np.float64, sum(map(len, rows)))
    tags = np.full(len(values), AS_DOUBLE, np.uint8)
    large = np.flatnonzero(np.abs(values) >= _EXACT_IN_A_DOUBLE).tolist()
    bits = values.view(np.int64)
    flat = list(chain.from_iterable(rows)) if large else []
    for at in large:
        value = flat[at]
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            tags[at], bits[at] = AS_INT, value
    return tags, bits


def milliseconds(seconds: Any) -> NDArray[np.int64]:
    within = np.fmin(np.fmax(np.asarray(seconds, np.float64), 0.001), _LATEST / 1000)
    return (within * 1000).astype(np.int64)


class PointClock:
    """Gives rows their timestamps. `state` is what `state()` gave after the rows before these."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.last = int(state.get("last", 0))
        #: The latest timestamp of anything that was sent, be it a row or not.
        self.newest = int(state.get("newest", self.last))
        # The step, epoch and counters of the rows that have the timestamp `last`, and their names.
        # A further row may share that timestamp if it has the same clocks and other names.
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
        # A row lies `gaps` after the one before it, or at its own time if that is later.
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
