"""From a `log` call to the journal: the clock, and the order of records."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from zlib import crc32

from burn_telemetry._capture.backlog import Backlog
from burn_telemetry._capture.call import Call
from burn_telemetry._capture.numbers import whole_number
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._capture.unwrapping import Unwrap, is_repeatable, unwrapper
from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.frames import CHECKSUM, Shape
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Level, Media, Record, Rewind
from burn_telemetry._run.resume import Past

_MOST_ROUTES = 4096
_checksum = CHECKSUM.pack
_now = time.time

#: How to pack a call seen before: the packer, the row's prefix, and what unwraps its tensors.
_Route = tuple[Callable[..., bytes], bytes, Unwrap | None]


class Moment(NamedTuple):
    step: int
    epoch: int
    time: float
    level: Level


class Recorder:
    """Keeps the run's clock and writes its records, in order, from any thread."""

    def __init__(
        self,
        writer: Writer,
        media: MediaStore,
        redactor: Redactor,
        strict: bool,
        past: Past | None = None,
    ) -> None:
        self.writer = writer
        self.media = media
        self.lock = writer.lock
        self.redactor = redactor
        self.step, self.epoch = (past.step, past.epoch) if past else (-1, 0)
        self.closed = False
        #: The steps logged since a signal, up to as many as show that the program went on.
        self.steps_since_signal: set[int] | None = None
        self._strict = strict
        self._past = past
        self._append = writer.append
        self._routes: dict[object, _Route] = {}
        self._generation = writer.generation
        self._backlog = Backlog(self.lock)
        self.poll, self.settle = self._backlog.poll, self._backlog.settle
        self._failure: Exception | None = None
        self._once = Once()

    def log(self, data: Any, step: Any, epoch: Any, level: Any, counters: Any) -> None:
        # The fast path, for names and types seen before. Anything unusual misses or raises here,
        # and whatever needs to see every call empties `_routes`.
        with self.lock:
            try:
                values = data.values()
                if counters is None:
                    key = (level, *data, *map(type, values))
                else:
                    values = (*values, *counters.values())
                    key = (level, *data, None, *counters, *map(type, values))
                pack, prefix, unwrap = self._routes[key]
                at = self.step + 1 if step is None else step
                during = self.epoch if epoch is None else epoch
                if type(at) is not int or type(during) is not int:
                    at, during = whole_number("step", at), whole_number("epoch", during)
                row = pack(prefix, at, during, _now(), *(unwrap(values) if unwrap else values))
            except Exception:
                pass
            else:
                self.step, self.epoch = at, during
                self._append(row + _checksum(crc32(row)))
                return
        self._log_carefully(data, step, epoch, level, counters)

    def _log_carefully(self, data: Any, step: Any, epoch: Any, level: Any, counters: Any) -> None:
        self.check_open()
        call = Call(data, counters, self.redactor, self.skip)
        with self.lock:
            self.check_open()
            moment = self.advance(step, epoch, Level(level), call.names)
            if call.transfer or self._backlog:
                self._store_later(moment, call)
            elif shape := self.store(moment, *call.result()):
                self._learn(shape, data, level, counters)
        self.raise_failure()

    def note(self, values: Mapping[str, Any], level: Level) -> None:
        """Logs at the present step without moving the clock. A closed run ignores it."""
        call = Call(values, None, self.redactor, self.skip)
        with self.lock:
            if not self.closed:
                self._store_later(self.here(level), call)

    def _store_later(self, moment: Moment, call: Call) -> None:
        call.detach()
        self.submit(lambda: self.store(moment, *call.result()), call.transfer)

    def advance(self, step: Any, epoch: Any, level: Level, names: list[str]) -> Moment:
        """Moves the clock for a call that logs `names`. The caller holds the lock."""
        at = self.step + 1 if step is None else whole_number("step", step)
        during = self.epoch if epoch is None else whole_number("epoch", epoch, 32)
        if self.note_resumption(at, names) and epoch is None:
            during = self.epoch
        if self.steps_since_signal is not None and at != self.step:
            self.steps_since_signal.add(at)
            if len(self.steps_since_signal) > 1:
                self.steps_since_signal = None
        self.step, self.epoch = at, during
        return Moment(at, during, _now(), level)

    def note_resumption(self, step: int, names: list[str]) -> bool:
        """Marks the point where a resumed run turns out to have gone back to a checkpoint."""
        past = self._past
        if past is None or not past.shows_progress(names):
            return False
        self._past = None
        if not past.redoes(step):
            return False
        self.write(Rewind(_now(), step))
        self.epoch = past.epoch_at(step)
        return True

    def here(self, level: Level) -> Moment:
        """The present moment, without moving the clock."""
        return Moment(max(self.step, 0), self.epoch, _now(), level)

    def store(
        self, moment: Moment, values: Mapping[str, Any], counters: Mapping[str, Any]
    ) -> Shape | None:
        """Writes captured values now, and returns the shape of the numbers among them."""
        numbers = {n: v for n, v in values.items() if type(v) is float or type(v) is int}
        shape = None
        if numbers:
            row = (*numbers.values(), *counters.values())
            shape = self.writer.shape(tuple(numbers), tuple(counters), row, moment.level)
            if self._generation != self.writer.generation:
                self._generation = self.writer.generation
                self._routes.clear()
            self.writer.append_row(shape, *moment[:3], row)
        if len(numbers) < len(values):
            for name, value in values.items():
                if name not in numbers:
                    try:
                        self._append(event_frame(Media(*moment, counters, name, value), self.media))
                    except (OSError, ValueError) as error:
                        self.skip(name, value, str(error))
        return shape

    def write(self, record: Record) -> None:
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

    def skip(self, name: str, value: Any, reason: str) -> None:
        message = self.redactor.text(f"cannot log {name!r} ({type(value).__name__}): {reason}")
        if self._strict:
            self.fail(TelemetryError(message))
        else:
            self._once.warn(name, f"{message}. It is skipped.", loss=True)

    def was_skipped(self, name: str) -> bool:
        return name in self._once

    def fail(self, error: Exception) -> None:
        """Has the next call raise `error`, once it has stored what it was given."""
        self._failure = self._failure or error
        self._routes.clear()

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def note_signal(self) -> None:
        self.steps_since_signal = set()
        self._routes.clear()

    def check_open(self) -> None:
        if self.closed:
            raise TelemetryError("the run is closed: log before it ends, or start a new run")

    def close(self) -> None:
        self.closed = True
        self._routes.clear()

    def _learn(self, shape: Shape, data: Any, level: Any, counters: Any) -> None:
        """Lets later calls like this one take the fast path."""
        watched = self._failure or self.steps_since_signal is not None or self.closed
        if watched or shape.names != tuple(data) or shape.counters != tuple(counters or ()):
            return
        values = (*data.values(), *(counters or {}).values())
        if not is_repeatable(values, shape.types):
            return
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        names = (*data,) if counters is None else (*data, None, *counters)
        key = (level, *names, *map(type, values))
        self._routes[key] = (shape.row.pack, shape.prefix, unwrapper(values, shape.types))
