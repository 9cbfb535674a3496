"""Every point knows every clock: the run's counters at its step, and the run's running time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from burn_telemetry._journal.blocks import ATTEMPT_BITS, Array, Block, Rows, numbers
from burn_telemetry._journal.layout import ATTACHED
from burn_telemetry._model.records import End, Start
from burn_telemetry._read.facts import Facts

# These only refine the step or epoch of their own call, and say nothing about other points.
_OF_ONE_CALL = ("exact_step", "exact_epoch")
#: The counter that gives the trainer's step for a point whose own step is on another clock.
TRAINER_STEP = "trainer_step"


class Clocks:
    """The clocks of one run, as its rows show them. Each is worked out when it is first needed."""

    def __init__(self, blocks: Sequence[Block], facts: Facts) -> None:
        self._blocks = blocks
        self._facts = facts
        self._by_step: dict[str, _ByStep] = {}

    def counters(self, rows: Rows, given: Mapping[str, Array]) -> dict[str, Array]:
        """The counters of some points. One that was not `given` is the run's at the point's step.

        That is its latest value up to that step, and NaN before the run first counted. A point
        whose step is on another clock is placed by its `trainer_step`.
        """
        filled, steps = dict(given), rows.step
        if TRAINER_STEP in given:
            theirs = given[TRAINER_STEP]
            steps = np.where(theirs == theirs, theirs, steps).astype(steps.dtype)
        for name in self._counter_columns:
            own = given.get(name)
            missing = np.ones(len(rows.step), bool) if own is None else own != own
            if missing.any():
                attempts = rows.order[missing] >> ATTEMPT_BITS
                found = self._count(name, steps[missing], attempts)
                if own is None:
                    filled[name] = found
                else:
                    filled[name] = own.copy()
                    filled[name][missing] = found
        return filled

    def elapsed(self, rows: Rows) -> Array:
        """The seconds that the run had been running at each of `rows`, which are in any order.

        The point of an attached job gets the time at which the run was at its step.
        """
        elapsed = rows.time.copy()
        for attempt, own in _attempts_in(rows.order):
            if attempt < ATTACHED:
                elapsed[own] -= self._origin(attempt, rows.time[own])
            else:
                elapsed[own] = self.at_steps("elapsed", rows.step[own])
        elapsed[elapsed < 0] = 0  # the wall clock was set back
        return elapsed

    def running_time(self) -> float:
        """Seconds in all attempts so far, each up to its end or else its last number."""
        return sum(self._length(attempt) for attempt in self._starts)

    def at_steps(self, clock: str, steps: Array) -> Array:
        """Where the run's `epoch`, `elapsed` or a counter stood at each of `steps`."""
        if clock not in ("epoch", "elapsed"):
            return self._count(clock, steps)
        # A counter may be called "epoch" too, so these two are kept under names that none can have.
        if (key := f"\0{clock}") not in self._by_step:
            own = (_own(_by_trainer(block)) for block in self._blocks)
            self._by_step[key] = _ByStep(
                (rows.order, rows.step, rows.epoch if clock == "epoch" else self.elapsed(rows))
                for rows in own
            )
        return self._by_step[key].at(steps)

    @cached_property
    def _counter_columns(self) -> dict[str, list[tuple[Block, int]]]:
        found = defaultdict(list)
        for block in self._blocks:
            for index, key in enumerate(block.keys):
                if key.is_counter and key.name not in _OF_ONE_CALL:
                    found[key.name].append((block, index))
        return dict(found)

    def _count(self, name: str, steps: Array, attempts: Array | None = None) -> Array:
        if name == TRAINER_STEP and name in self._counter_columns:
            return steps.copy()
        return self._counter(name).at(steps, attempts)

    def _counter(self, name: str) -> _ByStep:
        if name not in self._by_step:
            readings = []
            for block, index in self._counter_columns.get(name, ()):
                row, bits, types = block.column(index)
                readings.append((block.rows.order[row], block.rows.step[row], numbers(bits, types)))
            self._by_step[name] = _ByStep(readings)
        return self._by_step[name]

    @cached_property
    def _starts(self) -> dict[int, float]:
        starts = {order >> ATTEMPT_BITS: start.time for order, start in self._facts.ordered(Start)}
        return {attempt: time for attempt, time in starts.items() if attempt < ATTACHED}

    @cached_property
    def _ends(self) -> dict[int, float]:
        ends = {order >> ATTEMPT_BITS: end.time for order, end in self._facts.ordered(End)}
        ends_of_killed: dict[int, float] = {}
        for block in () if ends.keys() >= self._starts.keys() else self._blocks:
            for attempt, own in _attempts_in(block.rows.order):
                latest = float(block.rows.time[own].max())
                ends_of_killed[attempt] = max(latest, ends_of_killed.get(attempt, latest))
        return ends_of_killed | ends

    def _length(self, attempt: int) -> float:
        start = self._starts[attempt]
        return max(0.0, self._ends.get(attempt, start) - start)

    def _origin(self, attempt: int, times: Array) -> float:
        """When the run would have begun, had it gone on without a break up to this attempt."""
        before = sum(self._length(earlier) for earlier in self._starts if earlier < attempt)
        # Damage may have taken the record of the start.
        return (self._starts[attempt] if attempt in self._starts else float(times.min())) - before


class _ByStep:
    """The readings of one clock in each attempt, given as arrays of orders, steps and values."""

    def __init__(self, readings: Iterable[tuple[Array, Array, Array]]) -> None:
        pieces = defaultdict(list)
        for order, step, value in readings:
            for attempt, own in _attempts_in(order):
                pieces[attempt].append((step[own], value[own]))
        self._attempts: dict[int, tuple[Array, Array]] = {}
        for attempt in sorted(pieces):
            step, value = map(np.concatenate, zip(*pieces[attempt], strict=True))
            if (step[1:] < step[:-1]).any():
                by_step = np.argsort(step, kind="stable")
                step, value = step[by_step], value[by_step]
            self._attempts[attempt] = step, value

    def at(self, steps: Array, attempts: Array | None = None) -> Array:
        """The last reading up to each step: of the point's own attempt, or else of an earlier one.

        A restart may count otherwise, as with another batch size, so its own readings go first.
        """
        attempts = np.full(len(steps), ATTACHED) if attempts is None else attempts
        kinds = [value.dtype for _, value in self._attempts.values()]
        values = np.zeros(len(steps), np.result_type(*kinds) if kinds else float)
        none = np.iinfo(np.int64).min
        read_at = np.full(len(steps), none)
        for attempt, (step, value) in self._attempts.items():
            place = np.searchsorted(step, steps, "right") - 1
            is_nearer = (attempts > attempt) & (attempt < ATTACHED) & (step[place] >= read_at)
            taken = (place >= 0) & (is_nearer | (attempts == attempt))
            values[taken], read_at[taken] = value[place[taken]], step[place[taken]]
        unknown = read_at == none
        return np.where(unknown, np.nan, values) if unknown.any() else values


def _attempts_in(order: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each attempt among some rows, with what picks its rows."""
    if not len(order):
        return
    first, last = int(order.min()) >> ATTEMPT_BITS, int(order.max()) >> ATTEMPT_BITS
    if first == last:
        yield first, slice(None)
        return
    attempts = order >> ATTEMPT_BITS
    for attempt in np.unique(attempts).tolist():
        yield attempt, attempts == attempt


def _by_trainer(block: Block) -> Rows:
    """Its rows, each at the trainer's step."""
    for index, key in enumerate(block.keys):
        if key.is_counter and key.name == TRAINER_STEP:
            row, bits, types = block.column(index)
            theirs, steps = numbers(bits, types), block.rows.step.copy()
            steps[row] = np.where(theirs == theirs, theirs, steps[row])
            return block.rows._replace(step=steps)
    return block.rows


def _own(rows: Rows) -> Rows:
    """Without the rows of attached jobs."""
    is_own = rows.order >> ATTEMPT_BITS < ATTACHED
    return rows if is_own.all() else Rows(*(array[is_own] for array in rows))
