"""Hearing of Ctrl-C, SIGTERM and the scheduler's warning, and changing nothing about what they do.

Programs act on which handler they find: Lightning sets up its requeue only if there is none, and
others call the one before theirs. So while a run is open, every handler gets a stand-in that tells
us first, and `signal.signal` and `signal.getsignal` show the program only its own.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from burn_telemetry._process import native, patches

# How long the main thread may stay in native code before another thread acts on a fatal signal.
_STUCK_AFTER = 1.0


def watched() -> set[int]:
    """Ctrl-C, SIGTERM and the warnings of schedulers. submitit lets the user choose its own."""
    submitit = getattr(sys.modules.get("submitit"), "JobEnvironment", None)
    chosen = getattr(submitit, "USR_SIG", None) or os.environ.get("SUBMITIT_PREEMPT_SIGNAL")
    names = {"INT", "TERM", "USR1", "USR2", "XCPU", chosen} - {"KILL", "STOP"}
    return {int(number) for name in names if (number := getattr(signal, f"SIG{name}", None))}


class SignalWatch:
    """Reports each signal to `on_signal`, on the main thread, just before its handler runs.

    `on_arrival` hears of those that the main thread is too busy for. `on_fatal` runs before one
    ends the process, which happens after `grace()` seconds whether or not it has returned.
    """

    def __init__(
        self,
        on_signal: Callable[[int], None],
        on_arrival: Callable[[int], None],
        on_fatal: Callable[[int], None],
        grace: Callable[[], float],
    ) -> None:
        self._on_signal = on_signal
        self._on_arrival = on_arrival
        self._on_fatal = on_fatal
        self._grace = grace
        self._set, self._get = patches.raw_signal.signal, patches.raw_signal.getsignal
        self._unpatch: patches.Undo | None = None
        #: Empty while no run is open.
        self._watched: set[int] = set()
        #: The user's `faulthandler.register(chain=True)`, whose turn comes after the close.
        self._dumps: dict[int, native.Action] = {}
        self._wakeup: native.Mailbox | None = None
        self._trap: native.Trap | None = None
        self._pending: dict[int, float] = {}
        self._handled_at = -_STUCK_AFTER
        self._dying: list[threading.Thread] = []
        self._masks: dict[int, Any] = {}

    def install(self) -> None:
        self._watched |= watched()
        if self._unpatch is None:
            self._unpatch = patches.hook_signal_functions(self._signal, self._getsignal)
        if not _on_main_thread():
            if os.name == "posix" and native.handler_address(signal.SIGTERM) is None:
                self._trap = native.Trap()
            return
        self._release_trap()
        for number in self._watched:
            handler = self._get(number)
            if callable(handler) and not isinstance(handler, _StandIn):
                with native.kept(number):
                    self._signal(number, handler)
            elif handler == signal.SIG_DFL and native.handler_address(number) is None:
                self._signal(number, handler)
            elif handler == signal.SIG_DFL and (action := native.Action(number)).is_chained_dump():
                self._signal(number, handler)
                self._dumps[number] = action
        if self._wakeup is None:
            self._listen()

    def uninstall(self) -> None:
        """A stand-in that cannot be removed stays, and only passes its signal on."""
        numbers, self._watched = self._watched | watched(), set()
        self._pending.clear()
        self._release_trap()
        if _on_main_thread():
            for number in numbers:
                self._remove_stand_in(number)
            self._stop_listening()
        if self._unpatch and not any(isinstance(self._get(n), _StandIn) for n in numbers):
            self._unpatch()
            self._unpatch = None

    def poll(self, *, act: bool = True) -> None:
        """Finds signals whose handlers cannot run, and with `act` lets the fatal ones end us."""
        now, wakeup, trap = time.monotonic(), self._wakeup, self._trap
        for number in set(wakeup.take() if wakeup else b"").intersection(self._watched):
            self._on_arrival(number)
            self._pending.setdefault(number, now)
        if trap is not None and trap.sprung():
            (self._die if act else self._on_signal)(signal.SIGTERM)
        for number, since in list(self._pending.items()):
            handler = self._get(number)
            fatal = isinstance(handler, _StandIn) and not callable(handler.handler)
            if not fatal or self._handled_at > since - _STUCK_AFTER:
                self._pending.pop(number, None)
            elif act and now > since + _STUCK_AFTER:
                self._die(number)

    def hear(self, number: int, *, fatal: bool) -> None:
        self._handled_at = time.monotonic()
        if wakeup := self._wakeup:
            wakeup.take()
        self._on_signal(number)
        if fatal:
            if self._dying and number == signal.SIGINT:
                native.die_of(number, self._dumps.get(number))
            self._die(number)

    def await_death(self) -> None:
        """Keeps other threads from running on, into their closed runs, once a signal ends us."""
        if self._dying and self._dying[0] is not threading.current_thread():
            while True:
                time.sleep(1.0)

    def before_fork(self) -> None:
        """A child that got a signal before `uninstall` would lose it, and tell its parent of it."""
        if numbers := self._watched:
            self._masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def after_fork(self, *, child: bool) -> None:
        if child:
            self._dying = []
            self.uninstall()
        if (mask := self._masks.pop(threading.get_ident(), None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _signal(self, number: int, handler: Any) -> Any:
        if ours := number in self._watched and _on_main_thread():
            self._dumps.pop(number, None)
            if number == signal.SIGTERM:
                self._release_trap()
        if not ours or not (callable(handler) or handler == signal.SIG_DFL):
            return _own(self._set(number, handler))
        previous = self._set(number, stand_in := _StandIn(self, handler))
        if not callable(handler):
            stand_in.address = native.handler_address(number)
        return _own(previous)

    def _getsignal(self, number: int) -> Any:
        return _own(self._get(number))

    def _remove_stand_in(self, number: int) -> None:
        stand_in = self._get(number)
        if not isinstance(stand_in, _StandIn):
            return
        if native.handler_address(number) == stand_in.address:
            self._set(number, stand_in.handler)
            if dump := self._dumps.pop(number, None):
                dump.restore()
        # Native code has set a handler since. If that passes a fatal signal on, it does so to us.
        elif callable(stand_in.handler) or not native.Action(number).is_chained_dump():
            with native.kept(number):
                self._set(number, stand_in.handler)

    def _die(self, number: int) -> None:
        dump = self._dumps.get(number)
        first = not self._dying
        self._dying.append(threading.current_thread())
        if not first or self._dying[0] is not threading.current_thread():
            self.await_death()
            return
        try:
            # A disk that hangs, or a lock that the interrupted code holds, must not keep us alive.
            with contextlib.suppress(RuntimeError):  # no thread can start: the close is unbounded
                _thread.start_new_thread(_die_after, (self._grace(), number, dump))
            self._on_fatal(number)
        finally:
            native.die_of(number, dump)

    def _release_trap(self) -> None:
        trap, self._trap = self._trap, None
        if trap is not None:
            trap.release()

    def _listen(self) -> None:
        try:
            ours = native.Mailbox()
        except OSError:  # no descriptor is left, so a signal has to wait for the main thread
            return
        theirs = signal.set_wakeup_fd(ours.descriptor, warn_on_full_buffer=False)
        if theirs == -1:
            self._wakeup = ours
        else:  # an event loop needs it
            signal.set_wakeup_fd(theirs)
            ours.close()

    def _stop_listening(self) -> None:
        ours, self._wakeup = self._wakeup, None
        if ours is not None:
            current = signal.set_wakeup_fd(-1)
            if current != ours.descriptor:
                with contextlib.suppress(OSError, ValueError):  # its owner has closed it
                    signal.set_wakeup_fd(current)
            ours.close()


class _StandIn:
    def __init__(self, watch: SignalWatch, handler: Any) -> None:
        self._watch = watch
        self.handler = handler
        #: Of Python's native handler, where that has replaced the default action for our sake.
        self.address: int | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._watch.hear(number, fatal=not callable(self.handler))
        if callable(self.handler):
            self.handler(number, frame)


def _own(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _StandIn) else handler


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _die_after(seconds: float, number: int, dump: native.Action | None) -> None:
    time.sleep(min(seconds, threading.TIMEOUT_MAX / 2))
    native.die_of(number, dump)
