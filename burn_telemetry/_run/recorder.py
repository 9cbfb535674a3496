"""From a `log` call to the journal: the clock, and the order of records."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from burn_telemetry._capture.backlog import Backlog
from burn_telemetry._capture.call import Call
from burn_telemetry._capture.clock import LARGEST, ClockReader
from burn_telemetry._capture.failures import Failures
from burn_telemetry._capture.images import darkness
from burn_telemetry._capture.plain import plain
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._capture.unwrapping import is_repeatable, unwrapper
from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.frames import CHECKSUM, Shape
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.flatten import flatten
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import (
    Entry,
    Level,
    Media,
    Params,
    Problem,
    Rewind,
    SideMedia,
    StaticMedia,
)
from burn_telemetry._model.values import Archetype, Image, Number

_MOST_ROUTES = 4096
# With the longest names and the most counters, the names of such a row still fit in one frame.
_WIDEST_ROW = 4096
_LEVELS: dict[object, Level] = {
    key: level for level in Level for key in (level, level.name.lower())
}
_NO_STEP = -LARGEST["step"]
_checksum = CHECKSUM.pack
_now = time.time


class Moment(NamedTuple):
    step: int
    epoch: int
    time: float
    level: Level


class Recorder:
    """Keeps the run's clock and writes its records, in order, from any thread."""

    def __init__(
        self, writer: Writer, media: MediaStore, redactor: Redactor, strict: bool, past: Any = None
    ) -> None:
        self.writer = writer
        self.media = media
        self.lock = writer.lock
        self.redactor = redactor
        self.step, self.epoch = (past.step, past.epoch) if past else (-1, 0)
        self.closed = False
        #: The steps logged since a signal, up to as many as show that the program went on.
        self.steps_since_signal: set[int] | None = None
        #: Told the step and the names of a call that has a new name or goes back, before the call
        #: takes its epoch.
        self.observers: list[Callable[[int, Sequence[str]], None]] = []
        #: Told each name before its first value is stored.
        self.on_new_name: Callable[[str], None] | None = None
        #: Each name so far, with a step that it has reached. The quick paths skip the update.
        self.reached: dict[str, int] = {}
        self._past = past
        self._append = writer.append
        #: By a call's level, names and types: its packer, its prefix, what unwraps its tensors,
        #: and its last step.
        self._routes: dict[object, list[Any]] = {}
        self._backlog = Backlog(self.lock)
        self.poll, self.settle = self._backlog.poll, self._backlog.settle
        self._failures = failures = Failures(redactor, strict, self._routes.clear)
        self.skip, self.was_skipped = failures.skip, failures.was_skipped
        self.fail, self.raise_failure = failures.fail, failures.raise_failure
        self.read_clock = ClockReader(failures.refuse_clock).read
        self._once = Once()

    def log(
        self, data: Any, step: Any, epoch: Any, level: Any, counters: Any, static: bool = False
    ) -> None:
        if (step is not None and type(step) is not int) or (
            epoch is not None and type(epoch) is not int
        ):
            step, epoch, counters = self.read_clock(step, epoch, counters)
        # The fast path, for names and types seen before. Anything unusual misses or raises here,
        # and whatever needs to see every call empties `_routes`.
        with self.lock:
            at = self.step + 1 if step is None else step
            during = self.epoch if epoch is None else epoch
            try:
                values = data.values()
                if counters is None:
                    key = (level, *data, *map(type, values))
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
                    if self._log_plain_numbers(data, at, during, level, counters):
                        return
                elif at >= last:
                    self.step = route[3] = at
                    self.epoch = during
                    self._append(row + _checksum(crc32(row)))
                    return
                else:
                    self.reached.update(dict.fromkeys(data, last))
        self._log_carefully(data, step, epoch, level, counters, static)

    def _log_plain_numbers(
        self, data: Any, at: int, during: int, level: Any, counters: Any
    ) -> bool:
        """Stores a call of known names with Python's own numbers, in any combination."""
        reached = self.reached
        try:
            names, values, clocks = tuple(data), tuple(data.values()), ()
            if counters is not None:
                clocks, values = tuple(counters), (*values, *counters.values())
            if (
                self._is_watched()
                or len(values) > _WIDEST_ROW
                or not (data.keys() <= reached.keys() and self.writer.names.issuperset(clocks))
                or at < reached[names[0]]
            ):
                return False
            shape = self.writer.append_numbers(
                at, during, _now(), _LEVELS[level], names, clocks, values
            )
        except Exception:  # nothing is stored, and the careful path says what is wrong
            return False
        self.step = reached[names[0]] = at
        self.epoch = during
        if shape:
            self._learn(shape, data, level, counters)
        return True

    def _log_carefully(
        self, data: Any, step: Any, epoch: Any, level: Any, counters: Any, static: bool
    ) -> None:
        self.check_open()
        known_level = Level(level)
        step, epoch, counters = self.read_clock(step, epoch, counters)
        call = Call(data, counters, self.redactor, self.skip)
        with self.lock:
            self.check_open()
            if static:
                self._store_later(self._beside(step, epoch, known_level, call), call, StaticMedia)
            else:
                moment = self.advance(step, epoch, known_level, call.names)
                if call.transfer or self._backlog:
                    self._store_later(moment, call, Media)
                elif shape := self.store(moment, *call.result()):
                    self._learn(shape, data, level, counters)
        self.raise_failure()

    def note(
        self,
        values: Mapping[str, Any],
        level: Level,
        step: int | None = None,
        epoch: int | None = None,
    ) -> None:
        """Logs without moving the clock: at the present step, or at one of some other clock.

        A closed run ignores it.
        """
        call = Call(values, None, self.redactor, self.skip)
        with self.lock:
            if not self.closed:
                moment = self._beside(step, epoch, level, call)
                self._store_later(moment, call, Media if step is None else SideMedia)

    def log_params(self, mapping: Any) -> None:
        self.check_open()
        data = plain(mapping, self.skip)
        if isinstance(data, dict):
            self._write_params(list(flatten(self.redactor.config(data)).items()))
        else:
            self.skip("the parameters", mapping, "log_params takes a mapping")
        self.raise_failure()

    def advance(
        self, step: int | None, epoch: int | None, level: Level, names: list[str]
    ) -> Moment:
        """Moves the clock for a call that logs `names`. The caller holds the lock."""
        at = min(self.step + 1, LARGEST["step"]) if step is None else step
        self.note_resumption(at, names)
        behind = [name for name in names if at < self.reached.get(name, at)]
        if behind and not self.writer._side:
            self._once.warn(
                "back",
                f"the steps of {behind[0]!r} went back from {self.reached[behind[0]]} to {at}, and "
                "its curve now holds both stretches. After a rollback, call run.rewind(step). "
                "For a separate training, such as a fold, use run.child(fold=1).",
            )
        if self._meet(names) or behind:
            for observe in self.observers:
                observe(at, names)
        self.reached.update(dict.fromkeys(names, at))
        if self.steps_since_signal is not None and at != self.step:
            self.steps_since_signal.add(at)
            if len(self.steps_since_signal) > 1:
                self.steps_since_signal = None
        self.step, self.epoch = at, self.epoch if epoch is None else epoch
        return Moment(at, self.epoch, _now(), level)

    def note_resumption(self, step: int, names: list[str]) -> None:
        """Marks the point where a resumed run turns out to have gone back to a checkpoint."""
        past = self._past
        if past is not None and past.shows_progress(names):
            self._past = None
            if past.redoes(step):
                self.write(Rewind(_now(), step))
                self.epoch = past.epoch_at(step)

    def rewind(self, record: Entry) -> None:
        """Writes the record of a rollback, after which steps may go back."""
        with self.lock:
            self.write(record)
            self._routes.clear()
            self.reached = dict.fromkeys(self.reached, _NO_STEP)

    def here(self, level: Level) -> Moment:
        """The present moment, without moving the clock."""
        return Moment(max(self.step, 0), self.epoch, _now(), level)

    def store(
        self,
        moment: Moment,
        values: Mapping[str, Any],
        counters: Mapping[str, Number],
        kind: type[Media] = Media,
    ) -> Shape | None:
        """Writes captured values now, and returns the shape of the numbers if they have one."""
        numbers = {n: v for n, v in values.items() if type(v) is float or type(v) is int}
        names, cells, shape = tuple(numbers), tuple(numbers.values()), None
        for start in range(0, len(names), _WIDEST_ROW):
            part = slice(start, start + _WIDEST_ROW)
            row = (*cells[part], *counters.values())
            shape = self.writer.append_numbers(
                *moment, names[part], tuple(counters), row, kind is SideMedia
            )
        if len(numbers) < len(values):
            kind = SideMedia if kind is Media and self.writer._side else kind
            for name, value in values.items():
                if name not in numbers:
                    if kind is StaticMedia and isinstance(value, Archetype):
                        value = dataclasses.replace(value, static=True)
                    self._store_media(kind(*moment, counters, name, value))
        return shape

    def write(self, record: Entry) -> None:
        """Appends a record that is not a logged value."""
        frame = event_frame(record, self.media)
        with self.lock:
            self.check_open()
            self.submit(lambda: self._append(frame))

    def submit(self, action: Callable[[], object], transfer: Transfer | None = None) -> None:
        """Does `action` after `transfer` and all earlier actions. The caller holds the lock."""
        if transfer or self._backlog:
            self._routes.clear()
            self._backlog.append((transfer, action))
            self.poll()
        else:
            action()

    def note_signal(self) -> None:
        self.steps_since_signal = set()
        self._routes.clear()

    def check_open(self) -> None:
        if self.closed:
            raise TelemetryError("the run is closed: log before it ends, or start a new run")

    def close(self) -> None:
        self.closed = True
        self._routes.clear()

    def _is_watched(self) -> bool:
        """Whether every call has to take the careful path."""
        waiting = self._backlog or self._failures.waiting
        return bool(waiting or self.closed or self.steps_since_signal is not None)

    def _meet(self, names: Collection[str]) -> bool:
        """Returns whether any of the names is new."""
        new = [name for name in names if name not in self.reached]
        for name in new:
            self.reached[name] = _NO_STEP
            if self.on_new_name:
                self.on_new_name(name)
        return bool(new)

    def _beside(self, step: int | None, epoch: int | None, level: Level, call: Call) -> Moment:
        self._meet(call.names)
        given = {"step": step, "epoch": epoch}
        return self.here(level)._replace(**{k: v for k, v in given.items() if v is not None})

    def _store_later(self, moment: Moment, call: Call, kind: type[Media]) -> None:
        if call.transfer or self._backlog:
            call.detach()
        self.submit(lambda: self.store(moment, *call.result(), kind), call.transfer)

    def _store_media(self, record: Media) -> None:
        name, value = record.name, record.value
        if (
            isinstance(value, Image)
            and ("dark", name) not in self._once
            and (why := darkness(value))
        ):
            self._once.warn(("dark", name), f"the image {name!r} {why}.")
        try:
            self._append(event_frame(record, self.media))
        except ValueError as error:
            self.skip(name, value, str(error))
        except OSError as error:
            self.skip(name, value, str(error))
            text = f"{name!r} at step {record.step} is not stored: {error.strerror}"
            self._append(event_frame(Problem(_now(), self.redactor.text(text), dropped=1)))

    def _write_params(self, pairs: list[tuple[str, Any]]) -> None:
        try:
            self.write(Params(_now(), dict(pairs)))
        except ValueError as error:  # too large for one frame
            if len(pairs) == 1:
                self.skip(*pairs[0], str(error))
            else:
                self._write_params(pairs[: len(pairs) // 2])
                self._write_params(pairs[len(pairs) // 2 :])

    def _learn(self, shape: Shape, data: Any, level: Any, counters: Any) -> None:
        """Lets later calls like this one take the fast path."""
        try:
            values = (*data.values(), *(() if counters is None else counters.values()))
            names = (*data,) if counters is None else (*data, None, *counters)
        except Exception:  # they are no mappings, which has been said
            return
        expected = shape.names if counters is None else (*shape.names, None, *shape.counters)
        exact = all(isinstance(name, str | None) for name in names)
        if self._is_watched() or not (
            exact and names == expected and is_repeatable(values, shape.types)
        ):
            return
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        route = [shape.row.pack, shape.prefix, unwrapper(values, shape.types), self.step]
        self._routes[(level, *names, *map(type, values))] = route
