"""A run's points as columns, from which its curves are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from burn_telemetry._journal.blocks import (
    ATTEMPT_BITS,
    FLOAT,
    GOING_BACK,
    Array,
    Block,
    Part,
    Rows,
    array_of,
    exact,
    numbers,
    object_array,
    rows_of_media,
)
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.records import (
    Definition,
    End,
    Entry,
    Media,
    Resumed,
    Rollback,
    Scalars,
    Start,
)
from burn_telemetry._read.clocks import Clocks
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.rule import Cut, Rule, arrivals_in

_Kind = TypeVar("_Kind")
_NAN_BITS = np.float64(np.nan).view(np.uint64)


class Point(NamedTuple):
    """One value with its full time."""

    value: Any
    step: int
    epoch: int
    time: float
    counters: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Series:
    """The points of one name, as NumPy arrays. `series[-1]` is the latest point, with its time.

    Attributes:
        name: What it was logged as.
        value: It has dtype object unless all are numbers.
        step, epoch, time: When each point was logged.
        counters: An array for each counter. A point that was logged without it has the run's at its
            step, and NaN before the run first counted.
        attempt: The number of the attempt that logged each point; -1 for an attached job.
        elapsed: The run's running time in seconds, without the waits between its attempts.
    """

    name: str
    value: Array
    step: Array
    epoch: Array
    time: Array
    counters: Mapping[str, Array]
    attempt: Array = field(default_factory=lambda: np.empty(0, np.int64))
    elapsed: Array = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, index: int) -> Point:
        counters = {name: column.item(index) for name, column in self.counters.items()}
        clocks = (self.step.item(index), self.epoch.item(index), self.time.item(index))
        return Point(self.value.item(index), *clocks, counters)

    def __iter__(self) -> Iterator[Point]:
        return (self[index] for index in range(len(self)))


class Points(NamedTuple):
    """All points of one name in the order logged, whether or not they are on its curve."""

    rows: Rows
    value: Array
    counters: Mapping[str, Array]
    #: The places of the points on the curve.
    curve: Array | slice


class Columns:
    """Gathers the records of one rank. `resolve` turns what a `Media` holds into its value."""

    def __init__(self, resolve: Callable[[Any], Any] = lambda value: value) -> None:
        self.resolve = resolve
        self.rank = 0
        self.facts = Facts()
        self.media: dict[str, list[tuple[int, Media]]] = defaultdict(list)
        #: Names that this rank never logged, each with the columns of the rank that stands for it.
        self.borrowed: dict[str, Columns] = {}
        self._blocks: list[Block] = []
        #: By name its blocks, each with the name's column there and the counters' columns.
        self._numbers: dict[str, list[tuple[Block, int, dict[str, int]]]] = defaultdict(list)
        #: All parts, and how many of them the rule has taken.
        self._parts: list[Part] = []
        self._taken = 0
        self._attempts: set[int] = set()
        self._went_back = False
        self._in_order = True
        self._rule = Rule()
        self._found_arrivals: dict[Cut, Mapping[int, int]] = {}
        #: Decoded records of one journal that are not yet a part.
        self._waiting: list[tuple[int, Any]] = []
        self._attempt = self._count = 0
        self._clocks: tuple[object, Clocks] | None = None

    @property
    def params(self) -> dict[str, Any]:
        return self.facts.params()

    @property
    def definitions(self) -> dict[str, Definition]:
        found: dict[str, Definition] = {}
        for lender in dict.fromkeys(self.borrowed.values()):
            found |= {n: d for n, d in lender.definitions.items() if self.borrowed.get(n) is lender}
        return found | self.facts.definitions().by_name(self.logged_names())

    @property
    def blocks(self) -> list[Block]:
        self._settle()
        return self._blocks

    @property
    def parts(self) -> list[Part]:
        self._settle()
        return self._parts

    @property
    def clocks(self) -> Clocks:
        extent = len(self.blocks), len(self.facts.ordered(Start, End))
        if self._clocks is None or self._clocks[0] != extent:
            self._clocks = extent, Clocks(self.blocks, self.facts)
        return self._clocks[1]

    def events(self, kind: type[_Kind]) -> list[_Kind]:
        """The records of any kind other than numbers and media."""
        return self.facts.events(kind)

    def add_part(self, part: Part) -> None:
        self._settle()
        self._note_events(part.events)
        self._add_points(part)

    def extend(self, records: Sequence[Entry], attempt: int | None = None) -> None:
        """Adds the decoded records of `attempt`; by default, of the one that started last."""
        for record in records:
            if attempt is None and isinstance(record, Start | Resumed):
                self._attempt = record.attempt
            if isinstance(record, Start | Rollback):  # here, places count records and not bytes
                record = record._replace(attached=dict.fromkeys(record.attached, self._count + 1))
            self._count += 1
            journal = self._attempt if attempt is None else attempt
            if self._waiting and self._waiting[0][0] >> ATTEMPT_BITS != journal:
                self._settle()
            self._waiting.append(((journal << ATTEMPT_BITS) + self._count, record))
            if not isinstance(record, Scalars):
                self._note_events(self._waiting[-1:])
            if isinstance(record, GOING_BACK):
                self._settle()

    def snapshot(self) -> Columns:
        """A copy that later additions do not reach."""
        self._settle()
        frozen = Columns(self.resolve)
        frozen.rank = self.rank
        frozen.facts, frozen._rule, frozen._taken = (
            self.facts.copy(),
            self._rule.copy(),
            self._taken,
        )
        frozen._blocks, frozen._parts = list(self._blocks), list(self._parts)
        frozen._attempts, frozen._went_back = set(self._attempts), self._went_back
        frozen._in_order = self._in_order
        frozen._numbers.update({name: list(found) for name, found in self._numbers.items()})
        frozen.media.update({name: list(found) for name, found in self.media.items()})
        return frozen

    def borrowing(self, lenders: Mapping[str, Columns]) -> Columns:
        """A copy that also has the curves of these names, each from another rank's columns."""
        whole = self.snapshot()
        whole.borrowed = dict(lenders)
        whole.media.update(
            {n: lender.media[n] for n, lender in lenders.items() if n in lender.media}
        )
        return whole

    def logged_names(self) -> list[str]:
        """Every name, in the order of first use for numbers."""
        return list(dict.fromkeys([*self.number_names(), *self.media]))

    def number_names(self) -> list[str]:
        self._settle()
        borrowed = [name for name, lender in self.borrowed.items() if name in lender._numbers]
        return list(dict.fromkeys([*self._numbers, *borrowed]))

    def names(self, all: bool = False) -> list[str]:
        """The names that have a curve; with `all`, every name ever logged."""
        names = sorted(self.logged_names())
        return names if all else list(filter(self._has_curve, names))

    def rewinds(self) -> list[Cut]:
        rule = self._present_rule()
        return rule.rewinds() if rule else []

    def is_retraining(self) -> bool:
        rule = self._present_rule()
        return rule is not None and rule.is_retraining()

    def number_curve(self, name: str) -> tuple[Array, Rows]:
        """The numbers on the curve of `name`."""
        rows, values, _, keep = self.points(name)
        if values.dtype != object:
            return values[keep], rows.at(keep)
        places = np.arange(len(values))[keep]
        places = places[np.array([isinstance(v, int | float) for v in values[keep]], bool)]
        return values[places].astype(float), rows.at(places)

    def unresolved(self, name: str, all: bool = False) -> Series:
        """The series of `name`, with its media not yet read."""
        if name in self.borrowed:
            return self.borrowed[name].unresolved(name, all)
        points = self.points(name)
        keep = slice(None) if all else points.curve
        kept = points.rows.at(keep)
        attempt = kept.order >> ATTEMPT_BITS
        if max(self._attempts, default=0) >= ATTACHED:
            attempt[attempt >= ATTACHED] = -1
        counters = {counter: column[keep] for counter, column in points.counters.items()}
        counters, elapsed = self.clocks.counters(kept, counters), self.clocks.elapsed(kept)
        clocks = (kept.step.copy(), kept.epoch.astype(np.int64), kept.time.copy())
        return Series(name, points.value[keep], *clocks, counters, attempt, elapsed)

    def many(self, names: Iterable[str]) -> Iterator[Series]:
        """As `unresolved` for each. Names that are logged together share the arrays of clocks."""
        rule = self._present_rule()
        known: dict[object, tuple[Series, Array | slice]] = {}
        for name in names:
            found = self._numbers.get(name, ())
            # The parts of several journals may have been added out of their order.
            if name in self.media or name in self.borrowed or not found or not self._in_order:
                yield self.unresolved(name)
                continue
            columns = [block.column(index) for block, index, _ in found]
            places = [
                (id(each[0]), cells.row.tobytes())
                for each, cells in zip(found, columns, strict=True)
            ]
            key = (*places, *(cut.is_for(name) for cut in (rule.cuts() if rule else ())))
            if key not in known:
                known[key] = self.unresolved(name), self.points(name).curve
            series, curve = known[key]
            values = _joined([cells[1:] for cells in columns], [], True)
            yield replace(series, name=name, value=values[curve])

    def points(self, name: str) -> Points:
        if name in self.borrowed:
            return self.borrowed[name].points(name)
        self._settle()
        pieces = [_Piece.of(*found) for found in self._numbers.get(name, ())]
        media = self.media.get(name, [])
        parts = [piece.rows for piece in pieces]
        if media or not pieces:
            parts.append(rows_of_media(media))
        rows = Rows.joined(parts) if len(parts) > 1 else parts[0]
        value = _joined([piece.value for piece in pieces], [r.value for _, r in media], True)
        holders = [*(piece.counters for piece in pieces), *(r.counters for _, r in media)]
        counters = {
            counter: _joined(
                [piece.counters.get(counter) or _absent(len(piece.rows.step)) for piece in pieces],
                [record.counters.get(counter, np.nan) for _, record in media],
                False,
            )
            for counter in dict.fromkeys(counter for holder in holders for counter in holder)
        }
        if len(parts) > 1 and (rows.order[1:] < rows.order[:-1]).any():
            order = np.argsort(rows.order, kind="stable")
            rows, value = rows.at(order), value[order]
            counters = {counter: column[order] for counter, column in counters.items()}
        rule = self._present_rule()
        curve = rule.curve(name, rows, self._arrivals) if rule else slice(None)
        return Points(rows, value, counters, curve)

    def _has_curve(self, name: str) -> bool:
        if name in self.borrowed:
            return self.borrowed[name]._has_curve(name)
        rule = self._present_rule()
        cuts = [cut for cut in rule.cuts() if cut.is_for(name)] if rule else []
        if rule is None or not cuts:
            return True
        reach = rule.reaches.get(name)
        if reach and all(cut.low > reach.lowest for cut in cuts):
            return True
        return len(self.unresolved(name)) > 0

    def _present_rule(self) -> Rule | None:
        """None for a run of one journal that never went back, as all its points are on curves."""
        self._settle()
        if len(self._attempts) < 2 and not self._went_back:
            return None
        if self._taken < len(self._parts):
            if any(part.attempt < self._rule.attempt for part in self._parts[self._taken :]):
                self._rule, self._taken = Rule(), 0  # an earlier attempt's journal has grown
            for part in sorted(self._parts[self._taken :], key=lambda part: part.attempt):
                self._rule.add(part)
            self._taken, self._found_arrivals = len(self._parts), {}
        return self._rule

    def _arrivals(self, cut: Cut) -> Mapping[int, int]:
        if cut not in self._found_arrivals:
            self._found_arrivals[cut] = arrivals_in(self._rows_of(cut.leader or ""), cut)
        return self._found_arrivals[cut]

    def _rows_of(self, name: str) -> Iterator[Rows]:
        """When `name` was logged, in pieces and without its values."""
        for block, index, _ in self._numbers.get(name, ()):
            yield block.rows.at(block.rows_in(index))
        if name in self.media:
            yield rows_of_media(self.media[name])

    def _note_events(self, events: Iterable[tuple[int, Any]]) -> None:
        for order, record in events:
            if isinstance(record, Media):
                self.media[record.name].append((order, record))
            else:
                self.facts.add(order, record)
                self._went_back |= isinstance(record, GOING_BACK)

    def _add_points(self, part: Part) -> None:
        if part.block is not None:
            self._add_block(part.block)
        self._in_order &= not self._parts or self._parts[-1].attempt <= part.attempt
        self._parts.append(part)
        self._attempts.add(part.attempt)

    def _add_block(self, block: Block) -> None:
        self._blocks.append(block)
        counters = {key.name: index for index, key in enumerate(block.keys) if key.is_counter}
        for index, key in enumerate(block.keys):
            if not key.is_counter:
                self._numbers[key.name].append((block, index, counters))

    def _settle(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, []
            rows = [pair for pair in waiting if isinstance(pair[1], Scalars)]
            events = [pair for pair in waiting if not isinstance(pair[1], Scalars)]
            block = Block.of(rows) if rows else None
            self._add_points(Part(waiting[0][0] >> ATTEMPT_BITS, block, events))


class _Piece(NamedTuple):
    """One name in one block. Numbers are pairs of their bits and their types."""

    rows: Rows
    value: tuple[Array, Array]
    counters: dict[str, tuple[Array, Array]]

    @classmethod
    def of(cls, block: Block, index: int, counter_columns: dict[str, int]) -> _Piece:
        row, bits, types = block.column(index)
        rows = block.rows
        if len(row) < len(rows.step):
            rows = rows.at(row)
        counters = {}
        for name, column in counter_columns.items():
            cells = block.column(column)
            if len(cells.row) == len(block.rows.step):
                counters[name] = (cells.bits[row], cells.types[row])
                continue
            at = np.minimum(np.searchsorted(cells.row, row), len(cells.row) - 1)
            if (given := cells.row[at] == row).any():
                given_types = np.where(given, cells.types[at], np.uint8(FLOAT))
                counters[name] = (np.where(given, cells.bits[at], _NAN_BITS), given_types)
        return cls(rows, (bits, types), counters)


def _absent(count: int) -> tuple[Array, Array]:
    return np.full(count, _NAN_BITS), np.full(count, FLOAT, np.uint8)


def _joined(pieces: list[tuple[Array, Array]], more: list[Any], as_objects: bool) -> Array:
    """The numbers of `pieces`, and then `more`."""
    bits, types = map(np.concatenate, zip(*pieces or [_absent(0)], strict=True))
    if not more:
        return numbers(bits, types)
    return (object_array if as_objects else array_of)([*exact(bits, types), *more])
