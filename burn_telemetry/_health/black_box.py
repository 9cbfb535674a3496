"""What one rank leaves behind however it dies: a file beside its journal, rewritten in place.

It has three parts of fixed size, padded with zeros: a `Reading` as JSON, the last lines of
`logging`, and the end of stdout and stderr. faulthandler writes after them. A close shrinks the
file to one `Reading` that holds the rest.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import typing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from burn_telemetry._journal import fetched
from burn_telemetry._journal.layout import Segment
from burn_telemetry._process import system

READING_SIZE, TEXT_SIZE = 64 << 10, 16 << 10
LOG_AT, OUTPUT_AT = READING_SIZE, READING_SIZE + TEXT_SIZE
_DUMP_AT = OUTPUT_AT + TEXT_SIZE
_LARGEST = 1 << 20
_READ_TRIES = 3
_FATAL = re.compile(r"^.*?(?:Fatal Python error|Windows fatal exception): (.*)$", re.MULTILINE)
_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Illegal instruction": "SIGILL",
    "access violation": "SIGSEGV",
    "stack overflow": "SIGSEGV",
}


@dataclass
class Reading:
    """The state of a rank at `time`."""

    time: float = 0.0
    host: str = ""
    closed: bool = False
    #: None until it has logged a step.
    step: int | None = None
    #: Seconds since the last step, or since the start; and how many count as a stall.
    idle: float = 0.0
    patience: float = float("inf")
    #: Whether `patience` is learned, as opposed to the user's `stall_after`.
    learned: bool = True
    #: The training's thread: its id, and its stack. `stacks` are all threads' at the last stall.
    thread: int = 0
    stack: str = ""
    stacks: str = ""
    #: Whether that thread is in a call that waits for other ranks or for a device.
    waiting: bool = False
    #: How often the thread was looked at, and how often it was waiting, or loading data.
    samples: int = 0
    waiting_samples: int = 0
    loading_samples: int = 0
    #: In bytes.
    memory: int | None = None
    memory_limit: int | None = None
    #: The fields of its latest alerts, for the rank that delivers.
    alerts: list[Any] = field(default_factory=list)
    #: These come from the other parts of the file.
    log: str = ""
    output: str = ""
    dump: str = ""

    @property
    def signal(self) -> str | None:
        """The signal of a crash. Where faulthandler is the user's, stderr may tell."""
        causes = _FATAL.findall(self.dump) or _FATAL.findall(self.output)
        return _SIGNALS.get(causes[-1].strip()) if causes else None

    @property
    def holds_gil(self) -> bool:
        """Whether Python has not run since the timer wrote the stacks."""
        return bool(self.dump) and not _FATAL.search(self.dump)


_TYPES = {
    name: typing.get_origin(hint) if typing.get_origin(hint) is list else hint
    for name, hint in typing.get_type_hints(Reading).items()
}


def path_of(segment: Segment) -> Path:
    return segment.path.with_suffix(".blackbox")


def read(segment: Segment) -> Reading | None:
    """None if there is none, as in an older run, or it is damaged."""
    for _ in range(_READ_TRIES):  # a read can fall into the middle of a write
        try:
            with fetched.open_file(path_of(segment)) as file:
                reading = _parse(file.read(_LARGEST))
        except OSError:
            return None
        except (ValueError, AttributeError, RecursionError):
            continue
        origin = fetched.origin_of(segment.path)
        if origin and not reading.closed:  # the wait for its next upload is no stall
            reading.time += origin.lag(segment.path.parent.parent, segment.rank)
        return reading
    return None


def write_text(descriptor: int, offset: int, text: str) -> None:
    data = text.encode(errors="replace").replace(b"\0", b" ")
    if len(data) > TEXT_SIZE:
        cut = data[-TEXT_SIZE:]
        data = cut.partition(b"\n")[2] or cut
    _write(descriptor, offset, (data + b"\0")[:TEXT_SIZE])


class BlackBox:
    """The writer's side. Raises `OSError` if the file cannot be made."""

    def __init__(self, segment: Segment) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
        self.descriptor = system.open_descriptor(path_of(segment), flags)
        os.lseek(self.descriptor, _DUMP_AT, os.SEEK_SET)

    def write(self, reading: Reading) -> None:
        data = json.dumps(vars(reading)).encode()
        if len(data) >= READING_SIZE:
            brief = dataclasses.replace(reading, stack="", stacks="", alerts=reading.alerts[-1:])
            data = json.dumps(vars(brief)).encode()
        _write(self.descriptor, 0, data + b"\0")
        with contextlib.suppress(OSError):  # out of descriptors: other nodes see it later
            os.close(os.dup(self.descriptor))  # NFS sends a file's writes when it is closed

    def take_dump(self) -> str:
        """The stacks that were written while the GIL was held, if any."""
        if (end := os.lseek(self.descriptor, 0, os.SEEK_CUR)) == _DUMP_AT:
            return ""
        dump = _text(system.read_at(self.descriptor, end - _DUMP_AT, _DUMP_AT))
        os.ftruncate(self.descriptor, _DUMP_AT)
        os.lseek(self.descriptor, _DUMP_AT, os.SEEK_SET)
        # Windows also reports exceptions that native code goes on to handle.
        return "" if dump.startswith("Windows fatal exception") else dump

    def text_at(self, offset: int) -> str:
        return _text(system.read_at(self.descriptor, TEXT_SIZE, offset))

    def close(self, reading: Reading) -> None:
        data = json.dumps(vars(reading) | {"closed": True}).encode() + b"\0"
        with contextlib.suppress(OSError):  # the journal's writer reports a failing disk
            try:
                os.ftruncate(self.descriptor, system.write_at(self.descriptor, data, 0))
            finally:
                os.close(self.descriptor)


def _write(descriptor: int, offset: int, data: bytes) -> None:
    with contextlib.suppress(OSError):  # the journal's writer reports a failing disk
        system.write_at(descriptor, data, offset)


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


def _parse(data: bytes) -> Reading:
    stored = json.loads(_text(data))
    reading = Reading(**{k: v for k, v in stored.items() if isinstance(v, _TYPES.get(k, ()))})
    if not reading.closed:
        reading.log = _text(data[LOG_AT:OUTPUT_AT])
        reading.output = _text(data[OUTPUT_AT:_DUMP_AT])
        reading.dump = _text(data[_DUMP_AT:])
    return reading
