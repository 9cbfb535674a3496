"""Signal handlers below Python's: those of native code, and one that any thread can set."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import socket
from collections.abc import Iterator
from typing import NoReturn

# The prototypes are our own, since those of `ctypes.pythonapi` are shared with every library.
_get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_libc = functools.cache(lambda: ctypes.CDLL(None))


def handler_address(number: int) -> int | None:
    """What the kernel calls on the signal; None for the default action."""
    address: int | None = _get(number)
    return address


@contextlib.contextmanager
def kept(number: int) -> Iterator[None]:
    """Lets Python's handler be swapped, and leaves the kernel's as it is, with its flags."""
    action = ctypes.create_string_buffer(512)  # room for any platform's `struct sigaction`
    saved = os.name == "posix" and _libc().sigaction(number, None, action) == 0
    try:
        yield
    finally:
        if saved:
            _libc().sigaction(number, action, None)


def die_of(number: int) -> NoReturn:
    """Ends the process as the signal would have, from any thread."""
    _set(number, None)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is not ended by a default action


class Mailbox:
    """A descriptor for a native handler to write to."""

    def __init__(self) -> None:
        self._ends = socket.socketpair()
        for end in self._ends:
            end.setblocking(False)
        self.descriptor = self._ends[1].fileno()

    def take(self) -> bytes:
        try:
            return self._ends[0].recv(1 << 16)
        except OSError:
            return b""

    def close(self) -> None:
        for end in self._ends:
            end.close()


class Trap:
    """Holds SIGTERM back. Off the main thread, only faulthandler can set a handler."""

    def __init__(self) -> None:
        self._mailbox = Mailbox()
        self._sprung = False
        self._owner = os.getpid()
        faulthandler.register(signal.SIGTERM, self._mailbox.descriptor, all_threads=False)

    def sprung(self) -> bool:
        if self._mailbox.take():
            self._sprung = True
        return self._sprung

    def release(self) -> None:
        """A SIGTERM that was held back ends the process now."""
        faulthandler.unregister(signal.SIGTERM)
        if os.getpid() == self._owner and self.sprung():
            die_of(signal.SIGTERM)
        self._mailbox.close()
