"""Telling whether a writer is still there, without locks."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from burn_telemetry._model.notices import last_words

HEARTBEAT_INTERVAL = 10.0
# A writer on another machine counts as gone after this long without a heartbeat.
HEARTBEAT_TIMEOUT = 90.0
#: Set in the cached copy of a heartbeat, which must not age while the rest of the run is fetched.
ALIVE_WHEN_FETCHED = "alive_when_fetched"
_FILE_SIZE = 4096
# As JSON a character takes up to 12 bytes.
_LONGEST_ERROR = 120
# A death this long after a signal has some other cause.
_SIGNAL_KEPT_FOR = 600.0

#: By process id, as a fork inherits it.
_own_births: dict[int, str | None] = {}


@functools.cache
def machine() -> str:
    """Equal for two processes exactly when they can see each other's process ids."""
    if sys.platform != "linux":
        return platform.node()
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return platform.node()


def birth(pid: int) -> str | None:
    """A mark that tells a live process from a later one with its id; None if there is none."""
    import psutil  # not at the top, where every Hydra app that imports us would pay for it

    try:
        # Linux gives a start as the time since the boot, which moves when the clock is set.
        since = psutil.boot_time() if psutil.LINUX else 0.0
        process = psutil.Process(pid)
        if process.status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
            return None
        return str(round((process.create_time() - since) * 100))
    except (psutil.NoSuchProcess, OverflowError, ValueError):
        return None
    except (psutil.AccessDenied, OSError):
        return ""  # there may be one, and it cannot be asked


def this_process() -> dict[str, Any]:
    pid = os.getpid()
    mark = _own_births[pid] = _own_births.get(pid) or birth(pid)
    # In whole seconds, so that the file keeps its length and a torn read of it is still JSON.
    return {"machine": machine(), "pid": pid, "birth": mark, "pulse": time.time() // 1}


def is_local(process: dict[str, Any]) -> bool:
    """Whether `is_alive` knows, instead of judging by the age of a heartbeat."""
    pid = process.get("pid")
    return process.get("machine") == machine() and isinstance(pid, int) and pid > 0


def is_alive(process: dict[str, Any]) -> bool:
    if process.get(ALIVE_WHEN_FETCHED) is True:
        return True
    if is_local(process):
        mark = birth(process["pid"])
        stored = process.get("birth")
        return mark is not None and (mark == stored or "" in (mark, stored))
    heartbeat = process.get("pulse")
    return isinstance(heartbeat, float) and time.time() - heartbeat < HEARTBEAT_TIMEOUT


def last_seen(process: dict[str, Any]) -> str:
    """In words, for a process that cannot be asked whether it is still there."""
    with contextlib.suppress(KeyError, OverflowError, OSError, TypeError, ValueError):  # damage
        when = time.localtime(float(process["pulse"]))
        return time.strftime("last seen at %Y-%m-%d %H:%M:%S %Z", when)
    return "last seen at an unknown time"


def is_copy(path: Path, heartbeat: dict[str, Any]) -> bool:
    """Whether the `heartbeat` read from `path` was written to another file."""
    with contextlib.suppress(OSError):  # its writer has just removed it
        return heartbeat.get("inode") not in (None, os.stat(path).st_ino)
    return False


def was_copied_alive(path: Path, heartbeat: dict[str, Any]) -> bool:
    """For a copy: whether its writer, as far as can be told, was still there when it was made."""
    with contextlib.suppress(OSError):  # nothing shows that it was
        if is_local(heartbeat):  # the original is at hand, and shows whether it went on
            original = Path(str(heartbeat.get("path")))
            sizes = [each.with_suffix(".journal").stat().st_size for each in (path, original)]
            return sizes[0] < sizes[1]
        # A copy that keeps the times of files shows how long this one had been silent.
        status = os.stat(path)
        return status.st_ctime - status.st_mtime < HEARTBEAT_TIMEOUT
    return False


def write_heartbeat(path: Path, **facts: Any) -> None:
    """Rewrites the file in place at a fixed size, which works on a full disk too."""
    facts = this_process() | {"path": str(path)} | facts
    with contextlib.suppress(OSError):  # the journal's writer reports a failing disk
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "w") as file:
            facts["inode"] = os.fstat(descriptor).st_ino  # which all clients of NFS see alike
            file.write(json.dumps(facts).ljust(_FILE_SIZE))


class Heartbeat:
    """A writer's sign of life, with what a reader should know if it dies.

    `path` is asked at each use, as the run's folder may be moved.
    """

    def __init__(self, path: Path | Callable[[], Path]) -> None:
        self._path = path if callable(path) else lambda: path
        self._signal: tuple[str | None, float] = (None, 0.0)
        self._end: dict[str, Any] | None = None
        self._break: dict[str, Any] | None = None
        self._stopped = False
        self.beat()

    def beat(self) -> None:
        name, until = self._signal
        if not self._stopped:
            signal = name if time.time() < until else None
            write_heartbeat(self._path(), end=self._end, broke_off=self._break, signal=signal)

    def note_signal(self, name: str) -> None:
        self._signal = (name, time.time() + _SIGNAL_KEPT_FOR)
        self.beat()

    def note_break(self, status: str | None, error: str | None) -> None:
        """Gives the run a `status` while its journal stays open. None takes that back."""
        brief = error and last_words(error)[:_LONGEST_ERROR]
        self._break = {"status": status, "error": brief, "time": time.time()} if status else None
        self.beat()

    def note_end(self, end: dict[str, Any]) -> None:
        """Takes the end record when the journal cannot."""
        self._end = {**end, "error": end["error"] and end["error"][-_LONGEST_ERROR:]}
        self.beat()

    def stop(self) -> None:
        self._stopped = True
        if self._end is not None:
            write_heartbeat(self._path(), end=self._end, pid=None, pulse=None)
        else:
            with contextlib.suppress(OSError):  # a file that stays names a process that is gone
                self._path().unlink()
