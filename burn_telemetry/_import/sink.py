"""What the reader of a format writes to: points go to a draft, and other facts are gathered."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from burn_telemetry._capture.entries import check_name
from burn_telemetry._capture.kinds import capture
from burn_telemetry._capture.kinds.kind import Capturing
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.routes import row_width
from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.frames import MALFORMED, Shape, seal
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.notices import SKIPPED
from burn_telemetry._model.records import Entry, Level, Media, Problem
from burn_telemetry._model.values import Number

_FRAMES_IN_A_WRITE, _LARGE_FRAME = 1024, 1 << 12
_MOST_SKIPS = 100


class Draft(Writer):
    """Frames that will be added to a journal. It writes in batches, and a full disk raises."""

    def __init__(self, path: Path, folder: RunFolder) -> None:
        path.unlink(missing_ok=True)
        super().__init__(path, folder=folder)
        self._waiting: list[bytes] = []

    def append(self, frames: bytes) -> None:
        self._waiting.append(frames)
        if len(self._waiting) >= _FRAMES_IN_A_WRITE or len(frames) > _LARGE_FRAME:
            self._flush()

    def finish(self) -> None:
        self._declare_again()
        self._flush()

    def _flush(self) -> None:
        super().append(b"".join(self._waiting))
        self._waiting.clear()

    def _fail(self, offset: int, error: OSError) -> NoReturn:
        raise error


@dataclass
class Description:
    """What a run's files say about it, other than its points."""

    config: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    project: str | None = None
    tags: tuple[str, ...] = ()
    note: str | None = None
    host: str = ""
    commit: str | None = None
    #: By attempt, its status and error. The key -1 is for whichever attempt is the last.
    endings: dict[int, tuple[str, str | None]] = field(default_factory=dict)


class Sink:
    """Takes one run's files, one after the other.

    While it `is_muted`, a reader is going over records that an earlier import has stored.
    `owners` says which format each name is taken from, as two loggers of one job repeat each other.
    """

    def __init__(self, folder: RunFolder, redactor: Redactor, owners: dict[str, str]) -> None:
        self.about = Description()
        self.is_muted = False
        self.points = 0
        self.attempt = self.epoch = self.last_step = 0
        #: The earliest and latest time in the present file.
        self.first_time, self.last_time = math.inf, -math.inf
        #: The latest time in the files before it.
        self.ended = 0.0
        #: Why values were left out, by their name.
        self.skipped: dict[str, str] = {}
        self._redactor, self._owners = redactor, owners
        self._media = MediaStore(folder, background=False)

    def begin(self, draft: Draft, form: str, attempt: int) -> None:
        self._draft, self._form, self.attempt = draft, form, attempt
        self.ended, self.epoch = max(self.ended, self.last_time), 0
        self.first_time, self.last_time = math.inf, -math.inf
        self._shapes: dict[str, Shape] = {}

    def configure(self, values: Mapping[str, Any]) -> None:
        self._redactor.config(values)  # so that texts from here on lose these secrets too
        self.about.config.update(values)

    def saw(self, time: float, step: int = 0) -> None:
        if 0 < time < math.inf:
            self.first_time, self.last_time = min(time, self.first_time), max(time, self.last_time)
        self.last_step = max(step, self.last_step)

    def scalar(self, name: str, value: float, step: int, time: float) -> None:
        """As `numbers`, and quicker for the one float that most of TensorBoard's events hold."""
        shape = self._shapes.get(name)
        if shape is None:
            if shape := self.numbers({name: value}, step, time):
                self._shapes[name] = shape
            return
        if time > self.last_time:
            self.last_time = time
        if step > self.last_step:
            self.last_step = step
        self.points += 1
        self._draft.append(seal(shape.row.pack(shape.prefix, step, self.epoch, time, value)))

    def numbers(
        self,
        values: Mapping[str, Number],
        step: int,
        time: float,
        level: Level = Level.BATCH,
        counters: Mapping[str, Number] | None = None,
        side: bool = False,
    ) -> Shape | None:
        self.saw(time, step)
        if self.is_muted:
            return None
        names, counters, shape = tuple(filter(self.takes, values)), counters or {}, None
        width = row_width(names)
        for start in range(0, len(names), width):
            part = names[start : start + width]
            row = [_storable(n) for n in (*map(values.__getitem__, part), *counters.values())]
            shape = self._draft.append_numbers(
                step, self.epoch, time, level, part, tuple(counters), row, side
            )
        self.points += len(names)
        return shape

    def value(
        self,
        name: str,
        make: Callable[[], Any],
        step: int,
        time: float,
        level: Level = Level.BATCH,
        counters: Mapping[str, Number] | None = None,
    ) -> None:
        """Stores what `make` gives, as `log` would. If that raises, the value is skipped."""
        self.saw(time, step)
        if self.is_muted or not self.takes(name):
            return
        call = Capturing(
            redact=partial(self._redactor.logged, name),
            redact_text=self._redactor.text,
            leave_out=lambda part, _, error: self.skip(f"{part} of {name}", reason_of(error)),
            advise=lambda kind, advice: None,
        )
        try:
            stored = capture(make(), call)
            self.write(Media(step, self.epoch, time, level, counters or {}, name, stored))
            self.points += 1
        except (*MALFORMED, ImportError) as error:
            self.skip(name, reason_of(error))

    def write(self, record: Entry) -> None:
        if not self.is_muted:
            self._draft.append(event_frame(record, self._media))

    def skip(self, name: str, why: str) -> None:
        if not self.is_muted and name not in self.skipped and len(self.skipped) < _MOST_SKIPS:
            self.skipped[name] = text = self._redactor.text(f"{SKIPPED}{name[:100]!r}: {why}")
            self.write(Problem(max(self.last_time, 0.0), text))

    def takes(self, name: str) -> bool:
        """Whether the name is fit for a curve, and no other logger of the job has given it."""
        if name not in self._owners:
            try:
                if check_name(name) != name:
                    raise ValueError("the name is not valid Unicode")
            except ValueError as error:
                self.skip(name, str(error))
                return False
        return self._owners.setdefault(name, self._form) == self._form


def _storable(number: Number) -> Number:
    if type(number) is float:
        return number
    if -(1 << 63) <= number < 1 << 64:
        return int(number)
    return float(str(number))  # which gives infinity where `float` of the integer would raise
