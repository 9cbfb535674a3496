"""Sending parts of files as data objects, through any outage."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO, TypeVar
from zlib import crc32

from burn_telemetry._remote.heads import DATA, LARGEST_OBJECT, Piece, in_run
from burn_telemetry._remote.urls import Refused, Unreachable

if TYPE_CHECKING:
    from burn_telemetry._remote.store import Store

_T = TypeVar("_T")
_SMALLEST_LIMIT = 1 << 20
# Objects are sized to take about this many seconds, so that a close can see that bytes move.
_PACE = 2.0
_LONGEST_PAUSE = 15.0


class Line:
    """The way to one run in a store, for all threads of an upload."""

    def __init__(self, store: Store, run: str) -> None:
        self.store = store
        self.run = run
        #: Counts the calls that the store has answered.
        self.progress = 0
        #: Why the latest call failed, unless one has worked since.
        self.trouble: str | None = None
        #: Once set, a failed call is tried again at once.
        self.urgent = threading.Event()
        #: Whether a failure is raised, and not waited out.
        self.gives_up = False

    def patiently(self, call: Callable[[], _T]) -> _T:
        """A refusal may pass too, as when a login is renewed."""
        pause = 0.2
        while True:
            try:
                result = call()
            except (Unreachable, Refused) as error:
                if self.gives_up and (pause > 1 or isinstance(error, Refused)):
                    raise
                self.trouble = str(error)
                if self.urgent.wait(pause):
                    time.sleep(0.2)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self.progress, self.trouble = self.progress + 1, None
                return result

    def put(self, name: str, data: bytes) -> None:
        self.patiently(lambda: self.store.write(in_run(self.run, DATA, name), data))


class Packer:
    """Fills one object after another. The pieces that it returns count only after `flush`."""

    def __init__(self, line: Line, prefix: str, after_each: Callable[[], object]) -> None:
        self._line = line
        self._prefix = prefix
        self._after_each = after_each
        self._number = 0
        self._limit = 4 * _SMALLEST_LIMIT
        self._parts: list[bytes] = []
        self._size = 0
        self.sent_bytes = 0
        self._sent: set[str] = set()

    def add(self, file: BinaryIO, start: int, end: int) -> tuple[Piece, ...]:
        """Fewer bytes are taken if the file ends sooner."""
        pieces = []
        file.seek(start)
        while start < end and (data := file.read(min(end - start, self._limit - self._size))):
            pieces.append(Piece(self._name, self._size, len(data), crc32(data)))
            self._parts.append(data)
            self._size, start = self._size + len(data), start + len(data)
            del data  # or it would stay in memory beside the next
            if self._size >= self._limit:
                self.flush()
        return tuple(pieces)

    def flush(self) -> None:
        if not self._size:
            return
        data, started = b"".join(self._parts), time.monotonic()
        self._parts, self._size = [], 0
        self._line.put(self._name, data)
        self._sent.add(self._name)
        self._number, self.sent_bytes = self._number + 1, self.sent_bytes + len(data)
        seconds = time.monotonic() - started
        if seconds > 2 * _PACE:
            self._limit = max(self._limit // 4, _SMALLEST_LIMIT)
        elif seconds < _PACE / 2 and len(data) == self._limit:
            self._limit = min(2 * self._limit, LARGEST_OBJECT)
        self._after_each()

    def take_sent(self) -> set[str]:
        """The names of the objects sent since the last call."""
        sent, self._sent = self._sent, set()
        return sent

    @property
    def _name(self) -> str:
        return f"{self._prefix}{self._number}"
