"""Telling whether a writer is still there, without locks."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HEARTBEAT_INTERVAL = 10.0
# A writer on another machine counts as gone after this long without a heartbeat.
HEARTBEAT_TIMEOUT = 90.0
_FILE_SIZE = 2048
# A death this long after a signal has some other cause.
_SIGNAL_KEPT_FOR = 600.0


@functools.cache
def machine() -> str:
    """Equal for two processes exactly when they can see each other's process ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return platform.node()


def birth(pid: int) -> str | None:
    """A mark that tells a live process from a later one with its id; None if there is none."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state in b"ZX" else fields[18].decode()
    except (OSError, ValueError):
        pass  # there is no such process, or no /proc
    if os.name != "posix":
        return ""  # on Windows, signal 0 is not a question
    try:
        os.kill(pid, 0)
    except PermissionError:
        pass  # it is there, and another user's
    except (OSError, OverflowError):
        return None
    return ""


def this_process() -> dict[str, Any]:
    pid = os.getpid()
    # In whole seconds, so that the file keeps its length and a torn read of it is still JSON.
    return {"machine": machine(), "pid": pid, "birth": birth(pid), "pulse": time.time() // 1}


def is_local(process: dict[str, Any]) -> bool:
    """Whether `is_alive` knows, instead of judging by the age of a heartbeat."""
    pid = process.get("pid")
    return process.get("machine") == machine() and isinstance(pid, int) and pid > 0


def is_alive(process: dict[str, Any]) -> bool:
    if is_local(process):
        mark = birth(process["pid"])
        return mark is not None and mark in ("", process.get("birth"))
    heartbeat = process.get("pulse")
    return isinstance(heartbeat, float) and time.time() - heartbeat < HEARTBEAT_TIMEOUT


def write_heartbeat(path: Path, **facts: Any) -> None:
    """Rewrites the file in place at a fixed size, which works on a full disk too."""
    text = json.dumps(this_process() | facts).ljust(_FILE_SIZE)
    with contextlib.suppress(OSError):  # the journal's writer reports a failing disk
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "w") as file:
            file.write(text)


class Heartbeat:
    """A writer's sign of life, with what a reader should know if it dies.

    `path` is asked at each use, as the run's folder may be moved.
    """

    def __init__(self, path: Path | Callable[[], Path]) -> None:
        self._path = path if callable(path) else lambda: path
        self._signal: tuple[str | None, float] = (None, 0.0)
        self._end: dict[str, Any] | None = None
        self._stopped = False
        self.beat()

    def beat(self) -> None:
        name, until = self._signal
        if not self._stopped:
            write_heartbeat(
                self._path(), end=self._end, signal=name if time.time() < until else None
            )

    def note_signal(self, name: str) -> None:
        self._signal = (name, time.time() + _SIGNAL_KEPT_FOR)
        self.beat()

    def note_end(self, end: dict[str, Any]) -> None:
        """Takes the end record when the journal cannot."""
        self._end = {**end, "error": end["error"] and end["error"][-120:]}
        self.beat()

    def stop(self) -> None:
        self._stopped = True
        if self._end is not None:
            write_heartbeat(self._path(), end=self._end, pid=None, pulse=None)
        else:
            with contextlib.suppress(OSError):  # a file that stays names a process that is gone
                self._path().unlink()
