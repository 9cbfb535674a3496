"""Numbers and timelines as the columns that `send_columns` takes."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import rerun as rr
from numpy.typing import NDArray

from burn_telemetry._destinations.encoding import utf8
from burn_telemetry.records import Media, Scalars, ScalarTable

STEP, WALL_TIME, VIDEO_TIME = "step", "wall_time", "video_time"
_TAKEN = (STEP, "epoch", WALL_TIME, VIDEO_TIME, "log_time", "log_tick")
# Rerun keeps the ends of int64 for itself.
_FARTHEST = 2**63 - 1024
_SCALARS = rr.Scalars([0.0]).as_component_batches()[0].component_descriptor()

Clocks = dict[str, NDArray[np.int64]]


class ReadyComponent(NamedTuple):
    """A component of ready Arrow data, which spares most of the cost of a small chunk."""

    descriptor: Any
    array: Any

    def component_descriptor(self) -> Any:
        return self.descriptor

    def as_arrow_array(self) -> Any:
        return self.array


class _Block(NamedTuple):
    order: NDArray[np.int64]
    clocks: Clocks
    #: One row for each name.
    values: NDArray[np.float64]


class Numbers:
    """Gathers rows over several batches, since the cost of a chunk hardly depends on its length."""

    def __init__(self) -> None:
        self.points = 0
        self._rows = 0
        self._blocks: dict[tuple[tuple[str, ...], ...], list[_Block]] = defaultdict(list)

    def add(self, records: Sequence[Scalars | ScalarTable]) -> None:
        for kind, group in groupby(records, type):
            if kind is ScalarTable:
                for table in cast("Iterator[ScalarTable]", group):
                    self._add_table(table)
            else:
                self._add_rows(cast("list[Scalars]", list(group)))

    def _add_table(self, table: ScalarTable) -> None:
        order = np.arange(self._rows, self._rows + len(table.steps))
        block = _Block(order, clocks_of(table), table.values.T)
        self._blocks[table.names, tuple(table.counters)].append(block)
        self.points += table.values.size
        self._rows += len(order)

    def _add_rows(self, rows: Sequence[Scalars]) -> None:
        groups: dict[tuple[tuple[str, ...], ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            groups[row.names, tuple(row.counters)].append(index)
        for shape, indices in groups.items():
            chosen = rows if len(groups) == 1 else [rows[index] for index in indices]
            count = len(chosen) * len(shape[0])
            values = np.fromiter(chain.from_iterable([r.values for r in chosen]), float, count)
            order = np.array(indices) + self._rows
            block = _Block(order, clocks(chosen), values.reshape(len(chosen), -1).T)
            self._blocks[shape].append(block)
            self.points += count
        self._rows += len(rows)

    def has_counter(self, name: str) -> bool:
        return any(name in counters for _, counters in self._blocks)

    def series(self) -> Iterator[tuple[str, list[Any], list[Any]]]:
        """Each name's timelines and values, in the order they were logged."""
        sources: dict[Any, list[tuple[_Block, list[Any], int]]] = defaultdict(list)
        for (names, counters), blocks in self._blocks.items():
            block = _join(blocks)
            times = timelines(block.clocks)
            for index, name in enumerate(names):
                sources[name, counters].append((block, times, index))
        one_each = functools.cache(lambda count: pa.array(np.arange(count + 1, dtype=np.int32)))
        for (name, _), found in sources.items():
            block, times, index = found[0]
            if len(found) > 1:
                block = _join([b._replace(values=b.values[i : i + 1]) for b, _, i in found])
                times, index = timelines(block.clocks), 0
            values = pa.array(np.ascontiguousarray(block.values[index]))
            values = pa.ListArray.from_arrays(one_each(len(values)), values)
            yield name, times, [ReadyComponent(_SCALARS, values)]


def _join(blocks: list[_Block]) -> _Block:
    if len(blocks) == 1:
        return blocks[0]
    order = np.concatenate([block.order for block in blocks])
    rank = np.argsort(order, kind="stable")
    return _Block(
        order[rank],
        {n: np.concatenate([b.clocks[n] for b in blocks])[rank] for n in blocks[0].clocks},
        np.concatenate([block.values for block in blocks], axis=1).take(rank, axis=1),
    )


def clocks(rows: Sequence[Scalars | Media]) -> Clocks:
    """The timelines of rows that have the same counters."""
    steps, epochs, times, _, counters, *_ = zip(*rows, strict=True)
    return _clocks(steps, epochs, times, {n: [row[n] for row in counters] for n in counters[0]})


def clocks_of(record: Scalars | ScalarTable) -> Clocks:
    if isinstance(record, ScalarTable):
        return _clocks(record.steps, record.epochs, record.times, record.counters)
    return clocks([record])


def _clocks(steps: Any, epochs: Any, times: Any, counters: Mapping[str, Any]) -> Clocks:
    wall_time = (np.array(times) * 1e9).astype(np.int64)
    found = {STEP: _whole(steps), "epoch": _whole(epochs), WALL_TIME: wall_time}
    for name, ticks in counters.items():
        found[f"counter/{name}" if name in _TAKEN else utf8(name)] = _whole(ticks)
    return found


def _whole(numbers: Sequence[Any]) -> NDArray[np.int64]:
    array = np.array(numbers)
    if array.dtype != np.int64:
        array = np.nan_to_num(array.astype(float)).clip(-_FARTHEST, _FARTHEST).round()
    return np.maximum(array.astype(np.int64), -_FARTHEST)


def timelines(found: Clocks) -> list[Any]:
    return [
        rr.TimeColumn(name, timestamp=ticks.view("datetime64[ns]"))
        if name == WALL_TIME
        else rr.TimeColumn(name, sequence=ticks)
        for name, ticks in found.items()
    ]


def one_row(batches: Iterable[Any]) -> list[ReadyComponent]:
    columns = []
    for batch in batches:
        array = batch.as_arrow_array()
        offsets = np.array([0, len(array)], np.int32)
        columns.append(
            ReadyComponent(batch.component_descriptor(), pa.ListArray.from_arrays(offsets, array))
        )
    return columns
