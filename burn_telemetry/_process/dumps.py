"""Having all threads' stacks written where Python cannot run: at a crash, or with the GIL held."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import sys
import threading
import weakref
from typing import Any

from burn_telemetry._process import native

_FATAL = [
    getattr(signal, name)
    for name in ("SIGSEGV", "SIGFPE", "SIGABRT", "SIGBUS", "SIGILL")
    if hasattr(signal, name)
]
_CLOCK_MONOTONIC, _SIGEV_THREAD_ID = 1, 4


class Dumps:
    """Uses those of faulthandler's slots that are free, and gives way when the user takes one."""

    def __init__(self, descriptor: int) -> None:
        self._on_crash = self._on_timer = _nothing_held
        self._timer: ctypes.c_void_p | None = None
        self._lock = threading.RLock()
        self._addresses: dict[int, int | None] = {}
        # A runtime with a handler of its own, as a JVM has, uses these signals and lives on.
        if not faulthandler.is_enabled() and not any(map(native.handler_address, _FATAL)):
            faulthandler.enable(file := _DumpFile(descriptor))
            self._on_crash = weakref.ref(file)
            self._addresses = {number: native.handler_address(number) for number in _FATAL}
        # `dump_traceback_later` has one slot, and no way to ask whether it is taken. So a timer of
        # ours sends SIGURG, which is ignored by default.
        if _timers() is not None and native.handler_address(signal.SIGURG) is None:
            faulthandler.register(signal.SIGURG, file := _DumpFile(descriptor))
            self._on_timer = weakref.ref(file)
            self._addresses[signal.SIGURG] = native.handler_address(signal.SIGURG)
        _open.add(self)

    def postpone(self, seconds: float, thread: int) -> None:
        """Dumps unless this is called again within `seconds`. `thread` is a native id of ours."""
        with self._lock:
            if not self._on_timer() or not self._is_ours(signal.SIGURG):
                self._delete_timer()
                return
            if self._timer is None:
                # A `struct sigevent`. Only our thread is interrupted, and none of the program's.
                event = (ctypes.c_int * 16)(0, 0, signal.SIGURG, _SIGEV_THREAD_ID)
                event[4], timer = thread, ctypes.c_void_p()
                if _timers().timer_create(_CLOCK_MONOTONIC, event, ctypes.byref(timer)):
                    return
                self._timer = timer
            once = (ctypes.c_long * 4)(0, 0, round(min(seconds, 1e9)), 0)
            _timers().timer_settime(self._timer, 0, once, None)

    def close(self) -> None:
        _open.discard(self)
        with self._lock, contextlib.ExitStack() as stack:
            self._delete_timer()
            for number in self._addresses:
                if not self._is_ours(number):  # faulthandler would remove the later handler too
                    stack.enter_context(native.kept(number))
            if self._on_crash():
                faulthandler.disable()
            if self._on_timer():
                faulthandler.unregister(signal.SIGURG)

    def leave_to_parent(self) -> None:
        """A forked child's crash is not the rank's, and it has no timer."""
        self._timer, self._lock = None, threading.RLock()
        self.close()

    def _is_ours(self, number: int) -> bool:
        return native.handler_address(number) == self._addresses[number]

    def _delete_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            _timers().timer_delete(timer)


class _DumpFile:
    """Only faulthandler holds it, so it is gone once the user has taken the slot."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def fileno(self) -> int:
        return self._descriptor


def _nothing_held() -> Any:
    return None


@functools.cache
def _timers() -> Any:
    """The library of POSIX timers on 64-bit Linux; None elsewhere."""
    if sys.platform == "linux" and sys.maxsize > 1 << 32:
        for name in (None, "librt.so.1"):  # glibc has them built in since 2.34
            with contextlib.suppress(OSError):  # there is no such library
                if hasattr(library := ctypes.CDLL(name), "timer_create"):
                    return library
    return None


def _after_fork_in_child() -> None:
    for dumps in list(_open):
        dumps.leave_to_parent()


_open: set[Dumps] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
