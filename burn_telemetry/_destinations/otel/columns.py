"""Rows of numbers as columns, with each value as OTLP holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from burn_telemetry._model.values import Number
from burn_telemetry.records import Scalars, ScalarTable

#: The keys of NumberDataPoint's fields.
AS_DOUBLE, AS_INT = 0x21, 0x31
_EXACT_IN_A_DOUBLE = 2**53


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
        if isinstance(value := flat[at], int) and -(2**63) <= value < 2**63:
            tags[at], bits[at] = AS_INT, value
    return tags, bits
