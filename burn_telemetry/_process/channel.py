"""Messages between a process and its `Subprocess`: pickles on a private socket."""

from __future__ import annotations

import math
import pickle
import socket
import struct
import threading
import time
from collections.abc import Callable
from typing import Any

_LENGTH = struct.Struct("<Q")
# A program that restored SIGPIPE's default would die of a write to a dead subprocess.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)
_CHECK_INTERVAL = 0.25


class Channel:
    """Raises `EOFError` once the other end is gone. Any thread may send; one may receive.

    A fork may hold the other end open, so a long wait also asks `is_running`.
    """

    def __init__(self, end: socket.socket, is_running: Callable[[], bool] | None = None) -> None:
        end.settimeout(_CHECK_INTERVAL if is_running else None)
        self._end = end
        self._is_running = is_running
        self._sending = threading.Lock()

    def send(self, *message: object) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            for part in (_LENGTH.pack(len(data)), data):
                self._move(lambda rest: self._end.send(rest, _NO_SIGNAL), memoryview(part))

    def receive(self, timeout: float = math.inf) -> Any:
        """The next message, as a tuple. A `TimeoutError` leaves the channel of no further use."""
        deadline = time.monotonic() + timeout
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size, deadline))
        return pickle.loads(self._read(length, deadline))

    def close(self) -> None:
        self._end.close()

    def _read(self, length: int, deadline: float) -> bytearray:
        data = bytearray(length)
        self._move(self._end.recv_into, memoryview(data), deadline)
        return data

    def _move(
        self, some: Callable[[memoryview], int], rest: memoryview, deadline: float = math.inf
    ) -> None:
        while rest:
            try:
                moved = some(rest)
            except TimeoutError:
                if self._is_running is None or not self._is_running():
                    raise EOFError from None
                if time.monotonic() >= deadline:
                    raise
                continue
            except OSError as error:
                raise EOFError from error
            if not moved:
                raise EOFError
            rest = rest[moved:]
