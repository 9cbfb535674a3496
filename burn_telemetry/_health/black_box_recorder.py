"""All that writes into one rank's black box. If the file cannot be made, nothing is recorded."""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import logging
import os
import re
import sys
import threading
import time
import traceback
from collections import deque

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._health.black_box import (
    LOG_AT,
    OUTPUT_AT,
    TEXT_SIZE,
    BlackBox,
    Reading,
    write_text,
)
from burn_telemetry._health.stalls import gil_timer
from burn_telemetry._journal.layout import Segment
from burn_telemetry._model.notices import warn
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process import patches, system
from burn_telemetry._process.dumps import Dumps

# The streams are the process's, so of several open runs the first has them.
_streams = threading.Lock()
# How often the timer is put off within its own length, at most.
_POSTPONEMENTS = 20
_LONGEST_MESSAGE = 2000
# Secrets are looked for this far beyond a cut, so that the cut leaves no start of one.
_MARGIN = 8000
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[0-~])?")
# What is drawn between saving and restoring the cursor, as the console's panel is.
_PANEL = re.compile(r"(?:\x1bD){0,99}(?:\x1b\[\d+A)?\x1b7(?:(?!\x1b[78]).)*\x1b8", re.DOTALL)
_MOVE = re.compile(r"(\r\n|\n|\r|\x1b\[A)")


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
        if settings.capture_output and not system.CAN_COPY_OUTPUT:
            warn("capture_output does not work on Windows: `why` will show only `logging`'s lines.")
        elif settings.capture_output and _streams.acquire(blocking=False):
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


class LogLines:
    """Stores each message from INFO up that a handler has shown, before its call returns."""

    def __init__(self, descriptor: int, redactor: Redactor) -> None:
        self.text = ""
        self._descriptor = descriptor
        self._redactor = redactor
        self._pid: int | None = os.getpid()
        self._lock = threading.RLock()
        #: The latest messages, each of which comes once for every handler.
        self._seen: deque[tuple[object, ...]] = deque(maxlen=32)
        self._unhook = patches.hook_log_handlers(self._add)

    def close(self) -> None:
        self._pid = None
        self._unhook()
        if self._lock.acquire(timeout=1.0):  # a write must not outlast the descriptor
            self._lock.release()

    def _add(self, handler: logging.Handler, record: logging.LogRecord) -> None:
        if self._pid != os.getpid() or (record.levelno or 0) < logging.INFO or _passes_on(handler):
            return
        with self._lock:
            if (key := (record.created, record.thread, record.name, record.lineno)) in self._seen:
                return
            self._seen.append(key)
        try:
            message = _as_shown(handler, record)
        except Exception:
            return  # `logging` reports a message that cannot be formatted
        message = self._redactor.text(message[: _LONGEST_MESSAGE + _MARGIN])[:_LONGEST_MESSAGE]
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        with self._lock:
            text = f"{self.text}{clock} {record.levelname} {record.name}: {message.rstrip()}\n"
            self.text = text = _last_lines(text, TEXT_SIZE)
            if self._pid is not None:
                write_text(self._descriptor, LOG_AT, text)


def _passes_on(handler: logging.Handler) -> bool:
    """Whether it only hands records to other handlers, whose filters are still to come."""
    module = sys.modules.get("logging.handlers")
    return module is not None and isinstance(handler, module.QueueHandler | module.MemoryHandler)


def _as_shown(handler: logging.Handler, record: logging.LogRecord) -> str:
    """The message and its exception, or the handler's whole line if its formatter changed those."""
    shown, parts = handler.format(record), [record.getMessage()]
    if record.exc_info and record.exc_info[1]:
        parts.append("".join(traceback.format_exception_only(record.exc_info[1])).rstrip())
    return "\n".join(parts) if all(part in shown for part in parts) else _ESCAPE.sub("", shown)


class OutputLines:
    """Keeps what a terminal would be left showing: a progress bar is one line."""

    def __init__(self, descriptor: int, redactor: Redactor) -> None:
        self.descriptor = descriptor
        self._redactor = redactor
        self._lines: list[str] = []
        self._open_lines: dict[int, _OpenLine] = {}
        self._unread: list[tuple[int, bytes]] = []

    def feed(self, stream: int, data: bytes) -> None:
        self._unread.append((stream, data))

    def store(self) -> None:
        if not self._unread:
            return
        # Of a flood only the end will be kept, so the rest is not worth slowing the program for.
        chunks, size = [], 0
        while self._unread and size < 4 * TEXT_SIZE:
            chunks.append(self._unread.pop())
            size += len(chunks[-1][1])
        if self._unread:
            self._unread, self._lines, self._open_lines = [], [], {}
        for stream, data in reversed(chunks):
            self._open_lines.setdefault(stream, _OpenLine()).add(data, self._lines)
        whole = _last_lines("".join(f"{line}\n" for line in self._lines), TEXT_SIZE + _MARGIN)
        self._lines = whole.split("\n")[:-1]
        begun = "\n".join(line.text for line in self._open_lines.values() if line.text.strip())
        write_text(self.descriptor, OUTPUT_AT, self._redactor.text(whole + begun))


class _OpenLine:
    """The line that one stream is writing."""

    def __init__(self) -> None:
        self.text = ""
        self._returned = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes, lines: list[str]) -> None:
        for piece in _MOVE.split(_PANEL.sub("", self._decoder.decode(data))):
            if piece in ("\n", "\r\n"):
                lines.append(self.text)
                self.text = ""
            elif piece == "\r":
                self._returned = True
            elif piece == "\x1b[A":  # from an inner bar, back up to the outer one
                self.text = lines.pop() if lines else ""
            elif shown := _ESCAPE.sub("", piece):
                self.text = (("" if self._returned else self.text) + shown)[-TEXT_SIZE - _MARGIN :]
                self._returned = False


def _last_lines(text: str, size: int) -> str:
    if len(text) <= size:
        return text
    return text[-size:].partition("\n")[2] or text[-size:]
