"""Reading a rank's curves a window of steps at a time, in memory that stays flat."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from burn_telemetry._journal.blocks import LEVEL, SIDE, Array, Block, Cells, Part, Rows, exact
from burn_telemetry._journal.reader import Reader
from burn_telemetry._model.records import Level, Media, Scalars
from burn_telemetry._read.reach import names_by_rows
from burn_telemetry._read.rule import FIRST_STEP, LAST_STEP, Arrivals, Cut, Rule, arrivals_in
from burn_telemetry._read.stats import Stats, stats_of_block
from burn_telemetry._read.tally import Sources, Tally

# Each name costs some work in each window, so a window has room for at least so many points of it.
_POINTS_OF_A_NAME = 25
_CELLS_AT_ONCE = 1 << 14
_MOST_LONE_STEPS = 8

#: What was read for single steps: by names and step, and then by the span of a journal.
LoneSteps = dict[tuple[frozenset[str] | None, int], dict[tuple[int, int, int], list[Part]]]


class Window:
    """All points of some names in a range of steps, whether or not they are on their curves."""

    def __init__(self, parts: list[Part], rule: Rule, arrivals: Arrivals) -> None:
        blocks = [part.block for part in parts if part.block is not None]
        self._block = Block.joined(blocks) if blocks else None
        self._media = [pair for part in parts for pair in part.events]
        self._rule = rule
        self.arrivals = arrivals

    def curves(self, *other_rules: Rule) -> Iterator[tuple[list[str], Rows, Array | slice]]:
        """Groups of names that share their rows and their fate, also under `other_rules`.

        With each come those rows, and the places in them of the points on the curve.
        """
        for names, rows in names_by_rows(Part(0, self._block, self._media)):
            low, high = int(rows.step.min()), int(rows.step.max())
            cuts = [cut for rule in (self._rule, *other_rules) for cut in rule.cuts_in(low, high)]
            alike: dict[tuple[bool, ...], list[str]] = defaultdict(list)
            for name in names:
                alike[tuple([cut.is_for(name) for cut in cuts])].append(name)
            for group in alike.values():
                yield group, rows, self._rule.curve(group[0], rows, self.arrivals)

    def stats(self) -> dict[str, Stats]:
        block = self._on_curves()[0]
        names = [key.name for key in block.keys] if block else []
        return dict(zip(names, stats_of_block(block), strict=True)) if block else {}

    def records(self) -> Iterator[Scalars | Media]:
        """The points on the curves by step, with the numbers of one call together again."""
        block, media = self._on_curves()
        media.sort(key=lambda pair: (pair[1].step, pair[0]), reverse=True)
        for order, row in self._rows(block) if block else ():
            while media and (media[-1][1].step, media[-1][0]) < (row.step, order):
                yield media.pop()[1]
            yield row
        yield from (record for _, record in reversed(media))

    def _on_curves(self) -> tuple[Block | None, list[tuple[int, Media]]]:
        """The numbers, with each column in the order of its curve, and the other values."""
        block, media = self._block, dict(self._media)
        keys = block.keys if block else ()
        columns = {key.name: index for index, key in enumerate(keys) if not key.is_counter}
        kept_media, kept_columns, kept_cells, lengths = [], [], [], []
        for names, rows, curve in self.curves():
            orders = rows.order[curve]
            if block is None or names[0] not in columns:
                kept_media += [(order, media[order]) for order in orders.tolist()]
                continue
            own = [columns[name] for name in names]
            numbers = block.rows.order[block.rows_in(own[0])]
            if len(numbers) < len(rows.order):  # this name has other values too
                kept_media += [(order, media[order]) for order in orders.tolist() if order in media]
                orders = orders[np.isin(orders, numbers)]
            if len(orders):
                kept_cells.append((block.starts[own, None] + numbers.searchsorted(orders)).ravel())
                kept_columns += own
                lengths += [len(orders)] * len(own)
        if block is None or not kept_cells:
            return None, kept_media
        places, kept_keys = np.concatenate(kept_cells), [keys[index] for index in kept_columns]
        cells = Cells(*(array[places] for array in block.cells))
        return Block(block.rows, kept_keys, np.cumsum([0, *lengths]), cells), kept_media

    def _rows(self, kept: Block) -> Iterator[tuple[int, Scalars]]:
        """The rows of `kept` by step, each with its order."""
        rows, cells = kept.rows, kept.cells
        by_step = np.lexsort((cells.row, rows.step[cells.row]))
        names = np.array([key.name for key in kept.keys], object).repeat(np.diff(kept.starts))
        firsts = np.flatnonzero(np.diff(cells.row[by_step], prepend=-1))
        bounds = np.append(firsts, len(by_step))
        at_once = max(1, _CELLS_AT_ONCE * len(firsts) // len(by_step))
        for first in range(0, len(firsts), at_once):
            edges = bounds[first : first + at_once + 1]
            places = by_step[edges[0] : edges[-1]]
            named = tuple(names[places].tolist())
            values = tuple(exact(cells.bits[places], cells.types[places]))
            own, ends = cells.row[by_step[edges[:-1]]], (edges - edges[0]).tolist()
            clocks = (array.tolist() for array in rows.at(own))
            for order, step, epoch, time, flags, counters, start, end in zip(
                *clocks, self._counters(own), ends[:-1], ends[1:], strict=True
            ):
                level, part = Level(flags & LEVEL), slice(start, end)
                numbers = named[part], values[part]
                yield order, Scalars(step, epoch, time, level, counters, *numbers, flags & SIDE > 0)

    def _counters(self, rows: Array) -> list[dict[str, Any]]:
        found: list[dict[str, Any]] = [{} for _ in range(len(rows))]
        block = self._block
        for index, key in enumerate(block.keys if block else ()):
            if block and key.is_counter:
                row, bits, types = block.column(index)
                at = np.minimum(row.searchsorted(rows), len(row) - 1)
                given = np.flatnonzero(row[at] == rows)
                values = exact(bits[at[given]], types[at[given]])
                for place, value in zip(given.tolist(), values, strict=True):
                    found[place][key.name] = value
        return found


class Windows:
    """Reads ranges of steps from the journals, as far as `tally` has got in them."""

    def __init__(self, tally: Tally, sources: Sources, lone_steps: LoneSteps | None = None) -> None:
        self._lone_steps = {} if lone_steps is None else lone_steps
        self._tally = tally
        self._sources = sources
        self._readers: dict[int, Reader] = {}
        self._found_arrivals: dict[Cut, Mapping[int, int]] = {}

    def read(self, names: Collection[str] | None, low: int, high: int) -> Iterator[Window]:
        """The points of `names` from step `low` to `high`, in the order of their steps."""
        least = _POINTS_OF_A_NAME * len(self._tally.rule.reaches)
        for steps in self._tally.index.windows(low, high, least):
            yield self.at_once(names, *steps)

    def at_once(self, names: Collection[str] | None, low: int, high: int) -> Window:
        parts = self._parts(None if names is None else frozenset(names), low, high)
        return Window(list(parts), self._tally.rule, self._arrivals)

    def _parts(self, names: frozenset[str] | None, low: int, high: int) -> Iterator[Part]:
        # Every restart may log a baseline at step 0, and each would read all earlier journals.
        known = self._lone_steps.setdefault((names, low), {}) if low == high else None
        if len(self._lone_steps) > _MOST_LONE_STEPS:
            del self._lone_steps[min(self._lone_steps, key=lambda key: len(self._lone_steps[key]))]
        for attempt, start, end, _ in self._tally.index.holding(low, high):
            parts = self._read_span(attempt, start, end, names, low, high)
            if known is None:
                yield from parts
            else:
                if (attempt, start, end) not in known:
                    known[attempt, start, end] = list(parts)
                yield from known[attempt, start, end]

    def _read_span(
        self, attempt: int, start: int, end: int, names: frozenset[str] | None, low: int, high: int
    ) -> Iterator[Part]:
        if attempt not in self._readers:
            self._readers[attempt] = self._tally.reader(self._sources[attempt], attempt, start)
        reader = self._readers[attempt]
        reader.scanner.offset = start
        for _, block, events in reader.parts(attempt, end):
            media = [
                (order, record)
                for order, record in events
                if isinstance(record, Media)
                and low <= record.step <= high
                and (names is None or record.name in names)
            ]
            yield Part(attempt, block and block.within(names, low, high), media)

    def _arrivals(self, cut: Cut) -> Mapping[int, int]:
        if cut not in self._found_arrivals:
            parts = self._parts(frozenset([cut.leader or ""]), cut.low, cut.high)
            pieces = (rows for part in parts for _, rows in names_by_rows(part))
            self._found_arrivals[cut] = arrivals_in(pieces, cut)
        return self._found_arrivals[cut]


def settle(tally: Tally, sources: Sources) -> None:
    """Works out again the metrics of the names whose curves have changed."""
    stale, windows = tally.stale, Windows(tally, sources)
    # A curve whose steps go back is in the order logged, which no window of steps shows.
    unordered = stale & tally.rule.unordered
    ordered = windows.read(stale - unordered, FIRST_STEP, LAST_STEP) if stale - unordered else ()
    whole = [windows.at_once(unordered, FIRST_STEP, LAST_STEP)] if unordered else []
    found: dict[str, Stats] = {}
    for window in chain(whole, ordered):
        for name, new in window.stats().items():
            found[name] = found[name].then(new) if name in found else new
    for name in stale - found.keys():
        tally.metrics.pop(name, None)
    tally.metrics |= found
    tally.stale = set()
