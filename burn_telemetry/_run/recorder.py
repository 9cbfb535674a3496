"""From a `log` call to the journal: the clock, the fast path, and values still on a device."""

from __future__ import annotations

import copy
import operator
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from burn_telemetry._capture.entries import check_name, entries
from burn_telemetry._capture.media import capture_media
from burn_telemetry._capture.numbers import as_number, is_torch_tensor, whole_number
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.frames import CHECKSUM, Shape
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once
from burn_telemetry._model.records import Level, Media, Record, Rewind
from burn_telemetry._model.values import Number, Value
from burn_telemetry._run.resume import Past

_MOST_ROUTES = 4096
_checksum = CHECKSUM.pack
_now = time.time
_on_cpu = operator.attrgetter("is_cpu")

#: How to pack a call seen before: the packer, the row's prefix, and what unwraps its tensors.
_Route = tuple[Callable[..., bytes], bytes, Callable[[Any], Any] | None]


class Moment(NamedTuple):
    step: int
    epoch: int
    time: float
    level: Level


class Recorder:
    """Keeps the run's clock and writes its records, in order, from any thread."""

    def __init__(
        self, writer: Writer, media: MediaStore, redactor: Redactor, strict: bool, past: Past | None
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
        self._waiting: deque[tuple[Transfer, Callable[[], None]]] = deque()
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
        if not isinstance(data, Mapping):
            raise TypeError(
                f"log takes a mapping, as in run.log({{'loss': loss}}), not {type(data).__name__}"
            )
        if not isinstance(counters, Mapping | None):
            raise TypeError(f"counters must be a mapping, not {type(counters).__name__}")
        transfer = Transfer()
        values = entries(data, self.skip)
        later = set()
        for name, value in list(values.items()):
            if type(value) is not float:
                values[name] = self._guarded(name, transfer.to_host, value)
                if values[name] is None and value is not None:
                    del values[name]
                elif values[name] is not value:
                    later.add(name)
        clocks = {check_name(n): transfer.number(v) for n, v in (counters or {}).items()}
        transfer.mark()
        captured = {n: v if n in later else self._capture(n, v) for n, v in values.items()}
        with self.lock:
            self.check_open()
            moment = self.advance(step, epoch, Level(level), list(values))
            if transfer or self._waiting:
                # What is on the host may change before the device has caught up.
                captured = {n: v if n in later else copy.deepcopy(v) for n, v in captured.items()}

            def store() -> None:
                ready = {n: self._capture(n, v) if n in later else v for n, v in captured.items()}
                shape = self.store(moment, ready, clocks)
                if shape and not later and not self._waiting:
                    self._learn(shape, data, level, counters)

            self.submit(transfer, store)
        self.raise_failure()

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
        clocks: dict[str, Number] = {}
        for name, value in counters.items():
            if (number := self._guarded(name, _counter, value)) is not None:
                clocks[name] = number
        numbers = {n: v for n, v in values.items() if type(v) is float or type(v) is int}
        shape = None
        if numbers:
            row = (*numbers.values(), *clocks.values())
            shape = self.writer.shape(tuple(numbers), tuple(clocks), row, moment.level)
            if self._generation != self.writer.generation:
                self._generation = self.writer.generation
                self._routes.clear()
            self.writer.append_row(shape, *moment[:3], row)
        if len(numbers) < len(values):
            for name, value in values.items():
                if name not in numbers and value is not None:
                    try:
                        self._append(event_frame(Media(*moment, clocks, name, value), self.media))
                    except (OSError, ValueError) as error:
                        self.skip(name, value, str(error))
        return shape

    def write(self, record: Record) -> None:
        """Appends a record that is not a logged value."""
        frame = event_frame(record, self.media)
        with self.lock:
            self.check_open()
            self.submit(Transfer(), lambda: self._append(frame))

    def submit(self, transfer: Transfer, action: Callable[[], None]) -> None:
        """Does `action` after `transfer` and all earlier actions. The caller holds the lock."""
        if transfer or self._waiting:
            self._routes.clear()
            self._waiting.append((transfer, action))
            self.poll()
        else:
            action()

    def poll(self) -> bool:
        """Stores what the devices have finished copying; returns whether nothing is left."""
        with self.lock:
            while self._waiting:
                try:
                    if not self._waiting[0][0].ready():
                        return False
                except RuntimeError as error:
                    self._once.warn("device", f"values on a failed device are lost: {error}")
                    self._waiting.popleft()
                else:
                    self._waiting.popleft()[1]()
            return True

    def settle(self, timeout: float, *, give_up: bool = False) -> bool:
        """Waits for the devices. With `give_up`, what comes after a stuck copy is stored anyway."""
        deadline = time.monotonic() + timeout
        while not self.poll():
            if time.monotonic() < deadline:
                time.sleep(0.001)  # an event can be waited for only without a time limit
            elif not give_up:
                return False
            else:
                with self.lock:
                    self._waiting.popleft()
                self._once.warn("stuck", "values on a device that does not answer are lost.")
        return True

    def skip(self, name: str, value: Any, reason: str) -> None:
        message = self.redactor.text(f"cannot log {name!r} ({type(value).__name__}): {reason}")
        if self._strict:
            self.fail(TelemetryError(message))
        else:
            self._once.warn(name, f"{message}. It is skipped.")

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

    def _guarded(self, name: str, convert: Callable[[Any], Any], value: Any) -> Any:
        try:
            return convert(value)
        except Exception as error:
            self.skip(name, value, str(error))
            return None

    def _capture(self, name: str, value: Any) -> Number | Value | None:
        if type(value) is float:
            return value
        captured = self._guarded(name, _stored_form, value)
        hidden: Number | Value | None = self.redactor.logged(name, captured)
        return hidden

    def _learn(self, shape: Shape, data: Any, level: Any, counters: Any) -> None:
        """Lets later calls like this one take the fast path."""
        watched = self._failure or self.steps_since_signal is not None or self.closed
        if watched or shape.names != tuple(data) or shape.counters != tuple(counters or ()):
            return
        values = (*data.values(), *(counters or {}).values())
        tensors = [is_torch_tensor(value) for value in values]
        for value, tensor, code in zip(values, tensors, shape.types, strict=True):
            exact = float | np.floating if code == "d" else int | np.integer
            if not (tensor or isinstance(value, exact)):
                return
        if len(self._routes) >= _MOST_ROUTES:
            self._routes.clear()
        names = (*data,) if counters is None else (*data, None, *counters)
        key = (level, *names, *map(type, values))
        unwrap = _unwrapper(values, tensors, shape.types)
        self._routes[key] = (shape.row.pack, shape.prefix, unwrap)


def _stored_form(value: Any) -> Number | Value:
    number = as_number(value)
    return capture_media(value) if number is None else number


def _counter(value: Any) -> Number:
    number = as_number(value)
    if number is None:
        raise TypeError("a counter must be a number")
    return number


def _unwrapper(
    values: Sequence[Any], tensors: list[bool], types: str
) -> Callable[[Any], Any] | None:
    """What reads the tensors among such values. It leaves a device's alone, so packing fails."""
    if not any(tensors):
        return None
    item = type(values[tensors.index(True)]).item
    # It returns a float as it is and refuses an int, which packing would round.
    only_float = float.conjugate
    if all(tensors) and set(types) == {"d"}:
        return lambda row: map(only_float, map(item, row)) if all(map(_on_cpu, row)) else ()
    checks: list[Any] = [
        (only_float if code == "d" else operator.index) if tensor else None
        for tensor, code in zip(tensors, types, strict=True)
    ]
    return lambda row: [
        value if check is None else check(item(value)) if value.is_cpu else None
        for value, check in zip(row, checks, strict=True)
    ]
