"""From a `log` call to the journal: by the quickest path that fits the call."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from zlib import crc32

from burn_telemetry._capture.call import MAX_COUNTERS, Call
from burn_telemetry._capture.clock import Clock, Moment, StepReader
from burn_telemetry._capture.devices import Backlog, Transfer
from burn_telemetry._capture.entries import are_plain_names
from burn_telemetry._capture.failures import Failures
from burn_telemetry._capture.nesting import MAX_ENTRIES, reason_of
from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.routes import as_dict, plain_numbers, route_for, row_width
from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.frames import CHECKSUM, Shape
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.records import (
    Entry,
    Level,
    Media,
    Params,
    Plan,
    Problem,
    Rollback,
)
from burn_telemetry._model.values import Archetype, Number
from burn_telemetry._run.spans import Spans

_MOST_ROUTES = 4096
# After so many rows without a shape, looking for a route first costs more than it saves.
_LOOSE_STREAK = 8
_LEVELS: dict[object, Level] = {
    key: level for level in Level for key in (level, level.name.lower())
}
_PLAIN = frozenset((int, float))
_checksum = CHECKSUM.pack
_now = time.time


class Recorder:
    """Keeps the run's clock and writes its records, in order, from any thread."""

    def __init__(self, writer: Writer, media: MediaStore, redactor: Redactor, strict: bool) -> None:
        self.writer = writer
        self.media = media
        self.lock = writer.lock
        self.redactor = redactor
        self.closed = False
        self.clock = Clock(in_order=not writer.side)
        self.resume = self.clock.resume
        #: What `run.expect` said last.
        self.plan: Plan | None = None
        self.spans = Spans(
            self._write_if_open, lambda: max(self.clock.step, 0), redactor.text, writer.side
        )
        self.on_rewind: Callable[[Rollback], None] | None = None
        #: Called as the run closes, while it still takes records.
        self.on_close: list[Callable[[], None]] = []
        #: How to store a call like one seen before. The key is its level and names, and its types
        #: unless all are floats. The route is what packs the row, the row's first bytes, what reads
        #: its tensors, and the step of the latest such call.
        self._routes: dict[object, list[Any]] = {}
        self._loose_streak = 0
        self._backlog = Backlog(self.lock)
        self.wait_for_devices = self._backlog.settle
        self.failures = failures = Failures(
            redactor, strict, self._routes.clear, self._store_problem
        )
        self.skip = failures.skip
        self.fail, self.raise_failure = failures.fail, failures.raise_failure
        self.read_clock = StepReader(failures.refuse_clock).read

    @property
    def step(self) -> int:
        return self.clock.step

    @property
    def epoch(self) -> int:
        return self.clock.epoch

    def log(
        self, data: Any, step: Any, epoch: Any, level: Any, counters: Any, static: bool = False
    ) -> None:
        if (step is not None and type(step) is not int) or (
            epoch is not None and type(epoch) is not int
        ):
            step, epoch, counters = self.read_clock(step, epoch, counters)
        if not isinstance(data, dict) or (counters is not None and not isinstance(counters, dict)):
            # The quick paths iterate over keys, which not every mapping does.
            dicts = as_dict(data), None if counters is None else as_dict(counters)
            if dicts[0] is None or (dicts[1] is None and counters is not None):
                self._log_carefully(data, step, epoch, level, counters, static)
                return
            data, counters = dicts
        # The fast path, for names and types seen before. Anything unusual has no route or raises
        # here, and goes on to a slower path. Code that must see every call empties `_routes`.
        with self.lock:
            clock = self.clock
            at = clock.step + 1 if step is None else step
            during = clock.epoch if epoch is None else epoch
            if self._loose_streak > _LOOSE_STREAK and not static:
                if self._log_numbers(data, at, during, level, counters):
                    return
                self._loose_streak = 0
            try:
                values = data.values()
                if counters is None:
                    # After a training step the caches are cold, and this loop beats `map` by far.
                    for value in values:
                        if type(value) is not float:
                            key = (level, *data, *map(type, values))
                            break
                    else:
                        key = (level, *data)
                else:
                    values = (*values, *counters.values())
                    key = (level, *data, None, *counters, *map(type, values))
                route = self._routes.get(key)
                if route is not None:
                    pack, prefix, unwrap, last = route
                    row = pack(prefix, at, during, _now(), *(unwrap(values) if unwrap else values))
            except Exception:
                pass
            else:
                if static:
                    pass
                elif route is None:
                    if self._log_numbers(data, at, during, level, counters):
                        return
                elif at >= last:
                    clock.step = route[3] = at
                    clock.epoch = during
                    self.writer.append(row + _checksum(crc32(row)))
                    return
                else:
                    clock.reached.update(dict.fromkeys(data, last))
        self._log_carefully(data, step, epoch, level, counters, static)

    def _log_numbers(
        self, data: Any, at: int, during: int, level: Any, counters: Any, given: Any = None
    ) -> bool:
        """Stores a call that holds only ordinary numbers, in any combination and nesting.

        `given` is the caller's mapping, if `data` has been made from it.
        """
        clock, writer = self.clock, self.writer
        if self._is_watched():
            return False
        try:
            names, values, clocks = tuple(data), tuple(data.values()), ()
            if counters is not None:
                clocks, values = tuple(counters), (*values, *counters.values())
            if len(names) > min(row_width(names), MAX_ENTRIES) or len(clocks) > MAX_COUNTERS:
                return False
            if not writer.names.issuperset(names + clocks):
                if not (are_plain_names(names + clocks) and _PLAIN.issuperset(map(type, values))):
                    raise KeyError
                clock.meet(names, at)
            if at < clock.reached[names[0]]:
                return False
            shape = writer.append_numbers(at, during, _now(), _LEVELS[level], names, clocks, values)
        except KeyError:  # a value of another type
            flat = plain_numbers(data) if given is None else None
            return bool(flat) and self._log_numbers(flat, at, during, level, counters, data)
        except Exception:  # nothing is stored, and the careful path says what is wrong
            return False
        clock.step = clock.reached[names[0]] = at
        clock.epoch = during
        if shape is None:
            self._loose_streak += 1
        else:
            self._loose_streak = 0
            self._learn(shape, data if given is None else given, level, counters)
        return True

    def _log_carefully(
        self, data: Any, step: Any, epoch: Any, level: Any, counters: Any, static: bool
    ) -> None:
        self.check_open()
        known_level = Level(level)
        step, epoch, counters = self.read_clock(step, epoch, counters)
        call = Call(data, counters, self.redactor, self.failures)
        with self.lock:
            self.check_open()
            if static:
                self.clock.meet(call.names)
                self._store_later(self.clock.here(known_level, step, epoch), call, static=True)
            else:
                moment = self.clock.advance(step, epoch, known_level, call.names)
                if call.transfer or self._backlog:
                    self._store_later(moment, call)
                elif shape := self.store(moment, *call.result(moment.step)):
                    self._learn(shape, data, level, counters)
        self.raise_failure()

    def note(
        self,
        values: Mapping[str, Any],
        level: Level,
        step: int | None = None,
        epoch: int | None = None,
        counters: Mapping[str, Any] | None = None,
    ) -> None:
        """Logs without moving the clock: at the present step, or at one of some other clock.

        A closed run ignores it.
        """
        call = Call(values, counters, self.redactor, self.failures)
        with self.lock:
            if not self.closed:
                self.clock.meet(call.names)
                moment = self.clock.here(level, step, epoch)
                self._store_later(moment, call, side=step is not None)

    def log_params(self, mapping: Any) -> None:
        self.check_open()
        data = plain(mapping, self.skip)
        if isinstance(data, dict):
            self._write_params(list(flatten(self.redactor.config(data)).items()))
        else:
            self.skip("the parameters", mapping, "log_params takes a mapping")
        self.raise_failure()

    def _write_params(self, pairs: list[tuple[str, Any]]) -> None:
        """What is too large for one record is split."""
        try:
            self.write(Params(_now(), dict(pairs)))
        except (ValueError, MemoryError) as error:
            if len(pairs) == 1:
                self.skip(*pairs[0], reason_of(error))
            elif pairs:
                self._write_params(pairs[: len(pairs) // 2])
                self._write_params(pairs[len(pairs) // 2 :])

    def rewind(self, record: Rollback) -> None:
        """Writes the record. If it is for all names, the clock and the meters go back too."""
        with self.lock:
            self.write(record)
            self._routes.clear()
            self.clock.rewind(record.step if record.names is None else None)
            if self.on_rewind:
                self.submit(partial(self.on_rewind, record))

    def store(
        self,
        moment: Moment,
        values: Mapping[str, Any],
        counters: Mapping[str, Number],
        side: bool = False,
        static: bool = False,
    ) -> Shape | None:
        """Writes captured values now, and returns the shape of the numbers if they have one."""
        numbers = {n: v for n, v in values.items() if type(v) is float or type(v) is int}
        names, cells, shape = tuple(numbers), tuple(numbers.values()), None
        width = row_width(names)
        for start in range(0, len(names), width):
            part = slice(start, start + width)
            row = (*cells[part], *counters.values())
            shape = self.writer.append_numbers(*moment, names[part], tuple(counters), row, side)
        if len(numbers) < len(values):
            side = not static and (side or self.writer.side)
            for name, value in values.items():
                if name not in numbers:
                    if static and isinstance(value, Archetype):
                        value = dataclasses.replace(value, static=True)
                    self._store_media(Media(*moment, counters, name, value, side, static))
        return shape

    def write(self, record: Entry) -> None:
        """Appends a record that is not a logged value, without its secrets."""
        frame = event_frame(self.redactor.record(record), self.media)
        with self.lock:
            self.check_open()
            self.submit(lambda: self.writer.append(frame))

    def submit(self, action: Callable[[], object], transfer: Transfer | None = None) -> None:
        """Does `action` after `transfer` and all earlier actions. The caller holds the lock."""
        if transfer or self._backlog:
            self._routes.clear()
            self._backlog.append((transfer, action))
            self._backlog.poll()
        else:
            action()

    def poll(self) -> None:
        """Stores what has become due. It calls no device from a thread that did not log to it."""
        self.spans.flush(only_if_due=True)
        if self._backlog:
            self._backlog.catch_up()

    def settle(self, timeout: float, *, give_up: bool = False) -> bool:
        """Stores all that is waiting; returns whether the devices delivered in time."""
        self.spans.flush()
        return self._backlog.settle(timeout, give_up=give_up)

    def note_signal(self) -> None:
        self.clock.steps_since_signal = set()
        self._routes.clear()

    def check_open(self) -> None:
        if self.closed:
            raise TelemetryError("the run is closed: log before it ends, or start a new run")

    def close(self) -> None:
        while self.on_close:
            self.on_close.pop()()
        self.closed = True
        self._routes.clear()

    def _is_watched(self) -> bool:
        """Whether every call has to take the careful path."""
        waiting = self._backlog or self.failures.waiting
        return bool(waiting or self.closed or self.clock.needs_every_call)

    def _write_if_open(self, record: Entry) -> None:
        with self.lock:
            if not self.closed:
                self.write(record)

    def _store_later(
        self, moment: Moment, call: Call, *, side: bool = False, static: bool = False
    ) -> None:
        if call.transfer or self._backlog:
            call.detach()
        self.submit(
            lambda: self.store(moment, *call.result(moment.step), side, static), call.transfer
        )

    def _store_media(self, record: Media) -> None:
        name, value = record.name, record.value
        try:
            self.writer.append(event_frame(record, self.media))
        except (ValueError, MemoryError) as error:
            self.skip(name, value, reason_of(error))
        except OSError as error:
            self.failures.lose_to_disk(name, value, record.step, error)

    def _store_problem(self, text: str, dropped: int) -> None:
        """It does not wait for the devices, so that a kill does not lose it."""
        with self.lock:
            if not self.closed:
                self.writer.append(event_frame(Problem(_now(), self.redactor.text(text), dropped)))

    def _learn(self, shape: Shape, data: Any, level: Any, counters: Any) -> None:
        """Lets later calls like this one take the fast path."""
        if not self._is_watched() and (found := route_for(shape, data, level, counters)):
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            self._routes[found[0]] = [shape.row.pack, shape.prefix, found[1], self.clock.step]
