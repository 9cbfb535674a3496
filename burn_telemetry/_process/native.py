"""Signal handlers below Python's: those of native code, and one that any thread can set."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import socket
import sys
from collections.abc import Iterator
from typing import NoReturn

# The prototypes are our own, since those of `ctypes.pythonapi` are shared with every library.
_get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)
_libc = functools.cache(lambda: ctypes.CDLL(None))
# Where `sa_flags` is in a 64-bit `struct sigaction`, and the value of SA_NODEFER.
_FLAGS_AT, _NO_DEFER = (12, 0x10) if sys.platform == "darwin" else (136, 0x40000000)


def handler_address(number: int) -> int | None:
    """What the kernel calls on the signal; None for the default action."""
    address: int | None = _get(number)
    return address


class Action:
    """What the kernel does on a signal at present, with its flags."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._address = handler_address(number)
        self._struct = ctypes.create_string_buffer(512)  # room for any platform's
        self._saved = os.name == "posix" and _libc().sigaction(number, None, self._struct) == 0

    def restore(self) -> None:
        if self._saved:
            _libc().sigaction(self._number, self._struct, None)

    def is_chained_dump(self) -> bool:
        """Whether `faulthandler.register(chain=True)` set it, which then passes the signal on."""
        # It offers no way to ask, but sets this flag only if it has to raise the signal again.
        flags = ctypes.c_int.from_buffer(self._struct, _FLAGS_AT).value
        return bool(flags & _NO_DEFER) and self._address == _faulthandler_address()


@contextlib.contextmanager
def kept(number: int) -> Iterator[None]:
    """Lets Python's handler be swapped, and leaves the kernel's as it is."""
    action = Action(number)
    try:
        yield
    finally:
        action.restore()


def die_of(number: int, action: Action | None = None) -> NoReturn:
    """Ends the process as the signal would have, from any thread, by way of a fatal `action`."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    if action is not None:
        action.restore()
        signal.raise_signal(number)
    _set(number, None)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is not ended by a default action


def _faulthandler_address() -> int | None:
    spare = signal.SIGVTALRM
    if handler_address(spare) is not None:
        return None
    faulthandler.register(spare, 2)
    address = handler_address(spare)
    faulthandler.unregister(spare)
    return address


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
        except OSError:  # it is empty, or another thread has just closed it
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
