"""All that writes into one rank's black box. If the file cannot be made, nothing is recorded."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
import time

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._health.black_box import OUTPUT_AT, BlackBox, Reading
from burn_telemetry._health.last_lines import LogLines, OutputLines
from burn_telemetry._health.stalls import gil_timer
from burn_telemetry._journal.layout import Segment
from burn_telemetry._model.notices import warn
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.dumps import Dumps

# The streams are the process's, so of several open runs the first has them.
_streams = threading.Lock()
# How often the timer is put off within its own length, at most.
_POSTPONEMENTS = 20


class BlackBoxRecorder:
    def __init__(self, segment: Segment, redactor: Redactor, settings: Telemetry) -> None:
        self._redactor = redactor
        self._box: BlackBox | None = None
        self._dumps: Dumps | None = None
        self._tee = None
        self._timer = gil_timer(settings.stall_after)
        self._postpone_at = 0.0
        try:
            self._box = box = BlackBox(segment)
        except OSError:
            return  # the journal's writer reports a failing disk
        self._log = LogLines(box.descriptor, redactor)
        if settings.process_hooks:
            self._dumps = Dumps(box.descriptor)
        if settings.capture_output and _streams.acquire(blocking=False):
            from burn_telemetry._process.tee import Tee

            try:
                self._tee = Tee(OutputLines(box.descriptor, redactor))
            except (OSError, EOFError) as error:
                _streams.release()
                warn(f"capture_output is off, as its process did not start: {error!r}")

    def write(self, reading: Reading) -> None:
        if self._box is not None:
            self._box.write(reading)

    def take_dump(self, thread: int) -> str:
        """Shows that Python runs. Returns the stacks that were written while it did not."""
        if self._tee is not None and not self._tee.is_running():
            self._end_capture()  # or the program would block on a full pipe
            warn("capture_output has ended, as its process was killed.")
        now = time.monotonic()
        if (box := self._box) is None or self._dumps is None or now < self._postpone_at:
            return ""
        self._postpone_at = now + self._timer / _POSTPONEMENTS
        self._dumps.postpone(self._timer, thread)
        with contextlib.suppress(OSError):  # the journal's writer reports a failing disk
            return box.take_dump()
        return ""

    def close(self, reading: Reading | None) -> None:
        """Without a last `reading` the file stays open, for a thread that may yet write to it."""
        box, self._box = self._box, None
        if box is None:
            return
        self._log.close()
        if self._dumps is not None:
            self._dumps.close()
        self._end_capture()
        if reading is None:
            return
        output = ""
        with contextlib.suppress(OSError):  # as above
            output = self._redactor.text(box.text_at(OUTPUT_AT))  # it may know more secrets by now
        log = self._redactor.text(self._log.text)
        box.close(dataclasses.replace(reading, log=log, output=output))

    def _end_capture(self) -> None:
        tee, self._tee = self._tee, None
        if tee is not None:
            tee.close()
            _streams.release()
