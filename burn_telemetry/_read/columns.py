"""A run's points as columns, and the rule by which a resumed run replaces earlier ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from burn_telemetry._journal.blocks import Array, Block
from burn_telemetry._model.records import (
    Alias,
    Artifact,
    Definition,
    Media,
    Params,
    Record,
    Resumed,
    Rewind,
    Scalars,
)


class Point(NamedTuple):
    """One value with its full time."""

    value: Any
    step: int
    epoch: int
    time: float
    counters: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Series:
    """All values of one name in the order they were logged; `series[-1]` is the most recent.

    `value` has dtype object unless all are numbers. A counter is NaN where it was not given.
    """

    name: str
    value: Array
    step: Array
    epoch: Array
    time: Array
    counters: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, index: int) -> Point:
        counters = {name: column.item(index) for name, column in self.counters.items()}
        clocks = (self.step.item(index), self.epoch.item(index), self.time.item(index))
        return Point(self.value.item(index), *clocks, counters)

    def __iter__(self) -> Iterator[Point]:
        return (self[index] for index in range(len(self)))


class Columns:
    """Gathers records and blocks. `resolve` turns what a `Media` holds into its value."""

    def __init__(self, resolve: Callable[[Any], Any] = lambda value: value) -> None:
        self.resolve = resolve
        self.params: dict[str, Any] = {}
        self.definitions: dict[str, Definition] = {}
        self.artifacts: dict[str, Path] = {}
        self.count = 0
        self._blocks: dict[str, list[Block]] = defaultdict(list)
        self._rows: dict[object, list[tuple[int, Scalars | Media]]] = defaultdict(list)
        #: For each resume, where it is in the order and the step it went back to.
        self._resumes: list[tuple[int, int | None]] = []

    def add_block(self, block: Block) -> None:
        for name in block.values:
            self._blocks[name].append(block)

    def add(self, order: int, record: Record) -> None:
        if isinstance(record, Scalars):
            self._rows[record.names, tuple(record.counters)].append((order, record))
        elif isinstance(record, Media):
            self._rows[record.name, tuple(record.counters)].append((order, record))
        elif isinstance(record, Params):
            self.params.update(record.values)
        elif isinstance(record, Definition):
            self.definitions[record.name] = record
        elif isinstance(record, Artifact):
            self.artifacts[record.name] = record.path
        elif isinstance(record, Alias) and self.artifacts:
            # It may stand for a file within an artifact, which has no record of its own.
            name, path = next(iter(self.artifacts.items()))
            self.artifacts[record.name] = path.parents[name.count("/")] / record.name
        elif isinstance(record, Resumed):
            self._resumes.append((order, None))
        elif isinstance(record, Rewind) and self._resumes:
            self._resumes[-1] = (self._resumes[-1][0], record.step)

    def extend(self, records: Sequence[Record]) -> None:
        for order, record in enumerate(records, self.count):
            self.add(order, record)
        self.count += len(records)

    def snapshot(self) -> Columns:
        """A copy that later additions do not reach."""
        self._settle()
        copy = Columns(self.resolve)
        copy.params, copy.definitions = dict(self.params), dict(self.definitions)
        copy.artifacts, copy._resumes = dict(self.artifacts), list(self._resumes)
        copy._blocks.update({name: list(blocks) for name, blocks in self._blocks.items()})
        return copy

    def names(self) -> list[str]:
        self._settle()
        return sorted(n for n in self._blocks if not self._resumes or len(self.unresolved(n)))

    def unresolved(self, name: str) -> Series:
        """The series of `name`, with its media not yet read."""
        self._settle()
        blocks = self._blocks.get(name) or [_block_of_nothing(name)]
        order = np.concatenate([block.order for block in blocks])
        step = np.concatenate([block.step for block in blocks])
        keep = np.argsort(order, kind="stable")
        if self._resumes:
            keep = keep[self._as_one_curve(order[keep], step[keep])]
        counters = {
            counter: _join([b.counters.get(counter, np.full(len(b.step), np.nan)) for b in blocks])
            for counter in dict.fromkeys(key for block in blocks for key in block.counters)
        }
        return Series(
            name,
            value=_join([block.values[name] for block in blocks])[keep],
            step=step[keep],
            epoch=np.concatenate([block.epoch for block in blocks], dtype=np.int64)[keep],
            time=np.concatenate([block.time for block in blocks])[keep],
            counters={counter: column[keep] for counter, column in counters.items()},
        )

    def _as_one_curve(self, order: Array, step: Array) -> Array:
        """The places of the points that no resume has rewound past or logged again."""
        valid = np.ones(len(order), bool)
        attempt = np.zeros(len(order), int)
        for resumed_at, rewound_to in self._resumes:
            split = int(np.searchsorted(order, resumed_at))
            attempt[split:] += 1
            valid[:split] &= ~np.isin(step[:split], step[split:])
            if rewound_to is not None:
                valid[:split] &= step[:split] < rewound_to
        kept = np.flatnonzero(valid)
        # A point that a restart logs anew, such as a baseline, goes where the old one was.
        falls = step[kept[1:]] < step[kept[:-1]]
        if falls.any() and np.diff(attempt[kept])[falls].all():
            return kept[np.argsort(step[kept], kind="stable")]
        return kept

    def _settle(self) -> None:
        for rows in self._rows.values():
            self.add_block(_block_of(rows))
        self._rows.clear()


def _block_of(rows: list[tuple[int, Scalars | Media]]) -> Block:
    order, records = zip(*rows, strict=True)
    step, epoch, time, _, counters, _, values = zip(*records, strict=True)
    first = records[0]
    if isinstance(first, Media):
        columns = {first.name: object_array(values)}
    else:
        columns = dict(zip(first.names, map(_numbers, zip(*values, strict=True)), strict=True))
    clocks = {name: _numbers([row[name] for row in counters]) for name in first.counters}
    return Block(np.array(order), np.array(step), np.array(epoch), np.array(time), clocks, columns)


def _block_of_nothing(name: str) -> Block:
    whole, real = np.empty(0, np.int64), np.empty(0)
    return Block(whole, whole, whole, real, {}, {name: real})


def object_array(items: Sequence[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def _numbers(items: Sequence[Any]) -> Array:
    """The items in one numeric dtype if that changes none of them, else as objects."""
    array = np.array(items)
    if array.dtype.kind == "f" and any(type(v) is int and float(v) != v for v in items):
        unsigned = all(type(v) is int and v >= 0 for v in items)
        return np.array(items, np.uint64) if unsigned else object_array(items)
    return array


def _join(columns: list[Array]) -> Array:
    dtypes = {column.dtype for column in columns}
    if len(dtypes) == 1 or np.dtype(object) in dtypes:
        return np.concatenate(columns)
    return _numbers([item for column in columns for item in column.tolist()])
