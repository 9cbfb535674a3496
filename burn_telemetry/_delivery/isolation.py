"""Running a destination in a helper process, where its SDK cannot hold the training's GIL.

The worker keeps the cursor and the retries; only the four calls cross over. `helper.py` is the
other end. After any error but a `DeliveryError`, a new helper starts again from the cursor.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

from burn_telemetry._delivery.helper import SURVIVED
from burn_telemetry._delivery.served_run import ServedRun
from burn_telemetry._delivery.wire import Wire
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import logger
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import Record, Scalars

# The helper must find the same modules as this process, however they got on its path.
_BOOT = (
    "import os, sys; sys.path[:] = os.environ.pop('_BT_PATH').split(os.pathsep); "
    "from burn_telemetry._delivery.helper import main; main()"
)
_EXIT_WAIT = 1.0
_MOST_NOTICES = 1000

# Each job of a sweep has a new helper, which cannot know what the earlier ones have said.
_said: set[str] = set()


class HelperLost(RuntimeError):
    """The helper is gone, and with it whatever had been written but not flushed."""


class _Process:
    """One helper, which leads a process group of its own."""

    def __init__(self) -> None:
        self._ended = False
        # A killed SDK cannot remove its temporary files, so they all go in one folder.
        self._scratch = tempfile.mkdtemp(prefix="bt-")
        path = os.pathsep.join(map(str, sys.path))
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(os.rmdir, self._scratch)
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            with theirs:
                # Not `subprocess`: its start waits on a pipe that a fork at that moment would keep
                # open, and a DataLoader forks right after a run starts.
                self.pid = os.posix_spawn(
                    sys.executable,
                    [sys.executable, "-c", _BOOT, str(os.getpid()), self._scratch],
                    {**os.environ, "_BT_PATH": path, "TMPDIR": self._scratch},
                    file_actions=[
                        (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_RDWR, 0),
                    ],
                    setpgroup=0,
                    setsigmask=[getattr(signal, name) for name in SURVIVED],
                )
            on_failure.pop_all()
        self.wire = Wire(ours, self._is_there)

    def end(self) -> None:
        """Ends it and whatever it started. Safe from any thread."""
        if self._ended:
            return
        with contextlib.suppress(OSError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        self._ended = True
        shutil.rmtree(self._scratch, ignore_errors=True)

    def wait(self) -> None:
        deadline = time.monotonic() + _EXIT_WAIT
        while self._is_there() and time.monotonic() < deadline:
            time.sleep(0.002)

    def _is_there(self) -> bool:
        try:
            return not self._ended and not os.waitpid(self.pid, os.WNOHANG)[0]
        except ChildProcessError:
            return False


class Isolated:
    """Stands in for a destination that runs in a helper process."""

    def __init__(self, destination: Destination) -> None:
        self.interval = destination.interval
        self._destination = destination
        self._process: _Process | None = None
        self._killed = False
        self._known = b""
        self._refused_to_open = False

    def open(self, run: RunInfo) -> None:
        self._run, self._known = run, b""
        self._drop()
        self._process = _Process()
        kind, options = type(self._destination), option_values(self._destination)
        info = ServedRun.of(run)
        try:
            self._call("open", (kind, options, info))
        except BaseException:
            self._drop()  # it would idle until the next try
            self._refused_to_open = True
            raise
        self._refused_to_open = False

    def write(self, records: Sequence[Record]) -> None:
        # Plain tuples pickle several times faster than named ones.
        rows = [record[:] if type(record) is Scalars else record for record in records]
        self._call("write", ("write", [rows], self._news()))

    def flush(self) -> None:
        self._call("flush", ("flush", [], {}))

    def close(self, status: str) -> None:
        self._call("close", ("close", [status], self._news()))
        if self._process is not None:
            self._process.wait()  # ending by itself, it leaves no orphans to be reaped
        self._drop()

    def kill(self) -> None:
        """Ends the helper for good. Safe from any thread."""
        self._killed = True
        if (process := self._process) is not None:
            process.end()

    def __del__(self) -> None:
        # Only the socket: this also runs in forks, which must leave the helper alone.
        if self._process is not None:
            self._process.wire.close()

    def _drop(self) -> None:
        if (process := self._process) is not None:
            process.end()
            process.wire.close()
            self._process = None

    def _news(self) -> dict[str, Any]:
        """The parts of `RunInfo` that changed since the helper last heard."""
        names = ("definitions", "params", "error", "ended")
        news = {name: getattr(self._run, name) for name in names}
        known, self._known = self._known, pickle.dumps(news)
        return {} if known == self._known else news

    def _call(self, name: str, message: tuple[object, ...]) -> None:
        match self._exchange(message):
            case "done", state, replay:
                self._run.state, self._run.replay = state, replay
            case "refused", cause, steering:
                raise DeliveryError(cause, **steering)
            case reply:
                self._drop()
                raise HelperLost(reply[1] if reply else f"its helper process died during {name}")

    def _exchange(self, message: tuple[object, ...]) -> Any:
        if self._process is None or self._killed:
            return None
        wire = self._process.wire
        with contextlib.suppress(OSError, EOFError):
            wire.send(*message)
            while (reply := wire.receive())[0] in ("progress", "notice"):
                if reply[0] == "progress":
                    # Starting up only to fail again would keep `close` waiting for ever.
                    if not self._refused_to_open:
                        self._run.progress()
                elif reply[2] not in _said:
                    if len(_said) < _MOST_NOTICES:
                        _said.add(reply[2])
                    logger.log(reply[1], "%s", reply[2])
            return reply
        return None
