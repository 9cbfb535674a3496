"""Copying what is written to descriptors 1 and 2, native output included.

A process of its own passes the bytes on. A thread could not while the GIL is held, and would lose
the last words of a crash. It lives as long as anything writes to it, so it is no `Subprocess`.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from typing import Protocol

from burn_telemetry._process.channel import Channel
from burn_telemetry._process.signals import watched
from burn_telemetry._process.supervisor import start_detached

_PAUSE = 0.05
_START_TIMEOUT, _DRAIN_TIMEOUT = 60.0, 2.0
_CHUNK = 1 << 16
# A full pipe or terminal is empty after this many reads.
_READS_TO_DRAIN = 32

# Copiers that children of the program still write to. They are reaped when the next one ends.
_lingering: list[subprocess.Popen[bytes]] = []


class Listener(Protocol):
    """It is pickled to the copier, which inherits `descriptor`."""

    descriptor: int

    def feed(self, stream: int, data: bytes) -> None: ...
    def store(self) -> None: ...


class Tee:
    """A terminal stays a terminal. Raises `OSError` or `EOFError` if it cannot start."""

    def __init__(self, listener: Listener) -> None:
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as after:
            self._originals, self._routes = {}, {}
            inlets: dict[int, int] = {}
            for stream in (1, 2):
                self._originals[stream] = original = os.dup(stream)
                on_failure.callback(os.close, original)
                if stream == 2 and os.path.sameopenfile(1, 2):  # one channel keeps them in order
                    inlets[2] = inlets[1]
                    continue
                outlet, inlets[stream] = _terminal_like(stream) if os.isatty(stream) else os.pipe()
                on_failure.callback(os.close, outlet)
                after.callback(os.close, inlets[stream])
                self._routes[outlet] = original
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            with theirs:
                passed = [theirs.fileno(), listener.descriptor, *self._routes]
                code = f"from {__name__} import copy; copy({theirs.fileno()})"
                self._copier = start_detached(["-c", code], [*passed, *self._routes.values()])
            on_failure.callback(self._copier.kill)
            self._channel = Channel(ours, self.is_running)
            self._channel.send(self._routes, listener, watched())
            self._channel.receive(_START_TIMEOUT)
            self._inlets = {stream: os.fstat(inlet) for stream, inlet in inlets.items()}
            for stream, inlet in inlets.items():
                os.dup2(inlet, stream)
            on_failure.pop_all()

    def is_running(self) -> bool:
        return self._copier.poll() is None

    def close(self) -> None:
        """Puts the streams back, after what was written so far has been passed on."""
        _flush_streams()
        for stream, original in self._originals.items():
            with contextlib.suppress(OSError):  # the program has closed it
                if os.path.samestat(os.fstat(stream), self._inlets[stream]):
                    os.dup2(original, stream)
        try:
            self._channel.send("drain")
            self._channel.receive(_DRAIN_TIMEOUT)
        except EOFError:  # the copier was killed
            _drain(dict(self._routes), None)
        except TimeoutError:
            pass  # whoever reads our output is slow, and the copier goes on by itself
        self._channel.close()
        for descriptor in (*self._routes, *self._originals.values()):
            os.close(descriptor)
        with contextlib.suppress(subprocess.TimeoutExpired):  # it is kept for later
            self._copier.wait(_PAUSE)
        _lingering[:] = [copier for copier in (*_lingering, self._copier) if copier.poll() is None]


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        # It is closed or None, or a signal has interrupted a write to it.
        with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
            stream.flush()


def copy(control: int) -> None:
    """The copier's program. `routes` maps each descriptor that it reads to the one it writes."""
    channel = Channel(socket.socket(fileno=control))
    routes, listener, survived = channel.receive()
    for number in (signal.SIGHUP, *survived):
        signal.signal(number, signal.SIG_IGN)
    channel.send("ready")
    while not select.select([control, *routes], [], [], 10 * _PAUSE)[0].count(control):
        for _ in range(_READS_TO_DRAIN):
            if not _pass_on(routes, listener, _PAUSE / _READS_TO_DRAIN):
                break
        listener.store()
    _drain(routes, listener)
    listener.store()
    with contextlib.suppress(EOFError):  # the program has died, and did not ask
        channel.send("drained")
    while routes:
        _pass_on(routes, None, None)
    os._exit(0)


def _drain(routes: dict[int, int], listener: Listener | None) -> None:
    for _ in range(_READS_TO_DRAIN):
        if not _pass_on(routes, listener, 0.0):
            return


def _pass_on(routes: dict[int, int], listener: Listener | None, timeout: float | None) -> bool:
    """Whether there was anything to read."""
    for outlet, original in routes.items():
        if os.isatty(original):
            _copy_size(original, outlet)
    ready = select.select(routes, [], [], timeout)[0]
    for outlet in ready:
        try:
            data = rest = os.read(outlet, _CHUNK)
        except OSError:  # how a terminal says that its last writer has gone
            data = rest = b""
        if not data:
            del routes[outlet]
        with contextlib.suppress(OSError):  # its reader has gone, as after `| head`
            while rest:
                select.select([], [routes[outlet]], [])
                rest = rest[os.write(routes[outlet], rest) :]
        if listener is not None:
            listener.feed(outlet, data)
    return bool(ready)


def _terminal_like(stream: int) -> tuple[int, int]:
    import termios

    outlet, inlet = os.openpty()
    settings = termios.tcgetattr(stream)
    settings[1] &= ~termios.OPOST  # the real terminal translates newlines
    termios.tcsetattr(inlet, termios.TCSANOW, settings)
    _copy_size(stream, outlet)
    return outlet, inlet


def _copy_size(source: int, target: int) -> None:
    import fcntl
    import termios

    with contextlib.suppress(OSError):  # the terminal has hung up
        fcntl.ioctl(target, termios.TIOCSWINSZ, fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(8)))
