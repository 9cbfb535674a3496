"""Streaming the file to a viewer as it grows. Nothing a viewer does can harm the file."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.rerun import rrd
from burn_telemetry._destinations.rerun.address import no_screen, silence
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import Once

_RETRY_AFTER, _MUTE_AFTER, _LONGEST_START = 1.0, 5.0, 60.0

# A viewer outlives its run. It is kept here to be reaped, and to be started only once a sweep.
_spawned: dict[str, subprocess.Popen[bytes]] = {}


class Viewer:
    """A viewer that comes back is sent the whole file. It drops the chunks it already has."""

    def __init__(self, run: RunInfo, url: str, spawn: bool, path: Path, application: str) -> None:
        self._run, self._url, self._spawn = run, url, spawn
        self._arguments = [str(os.getpid()), url, application, rrd.recording_id(run)]
        # Opened now, since closing the run puts another file in its place.
        self._file = path.open("rb", buffering=0)
        self._changed = threading.Condition()
        self._size = self._sent = self._failures = 0
        self._last = self._confirmed = self._stopped = False
        self._problem: str | None = None
        self._mute_at = math.inf
        self._relay: subprocess.Popen[bytes] | None = None
        self._once = Once()
        self._thread = threading.Thread(target=self._main, name=f"bt-{run.key}-viewer", daemon=True)
        self._thread.start()

    def offer(self, size: int, *, last: bool = False) -> None:
        with self._changed:
            self._size, self._last = size, last
            self._changed.notify_all()

    def wait(self) -> None:
        """Waits a little for a viewer that is taking what was offered."""
        end = time.monotonic() + _MUTE_AFTER
        self._wait(
            lambda: self._sent >= self._size or bool(self._problem) or time.monotonic() > end
        )

    def finish(self, size: int) -> None:
        """Sends the rest. Raises if the viewer does not take it, unless it is a window of ours."""
        # One failure may be of an earlier connection, to a viewer that has since come back.
        failures = self._failures + 2
        self.offer(size, last=True)
        self._wait(lambda: self._confirmed or self._failures >= failures or self._stopped)
        if not self._confirmed and not self._spawn:
            raise DeliveryError(f"{self._trouble()}; the .rrd file is complete", permanent=True)

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            if self._relay is not None:
                self._relay.kill()
            self._changed.notify_all()
        self._thread.join(_MUTE_AFTER)

    def _wait(self, done: Callable[[], bool]) -> None:
        with self._changed:
            while not done():
                if time.monotonic() > self._mute_at:
                    self._fail("it does not answer")
                    return
                if _MUTE_AFTER < self._mute_at - time.monotonic() < math.inf:
                    self._run.progress()  # a program of ours is starting
                self._changed.wait(0.2)

    def _trouble(self) -> str:
        return f"cannot reach the viewer at {self._url} ({self._problem})"

    def _fail(self, problem: str) -> None:
        self._problem = problem
        if not self._stopped:
            self._once.warn(
                "down",
                f"{self._run.key} {self._trouble()}. The .rrd file gets everything, and so does "
                "the viewer if it comes back.",
            )

    def _main(self) -> None:
        with self._file:
            if self._spawn:
                self._start_viewer()
            while not self._stopped and not self._confirmed:
                self._mute_at = time.monotonic() + _MUTE_AFTER  # a name lookup can hang too
                problem = silence(self._url)
                try:
                    if problem is None:
                        self._stream()
                except OSError as error:
                    problem = str(error)
                with self._changed:
                    self._sent, self._mute_at = 0, math.inf
                    if problem is not None:
                        self._failures += 1
                        self._fail(problem)
                    self._changed.notify_all()
                    if not self._stopped and not self._confirmed:
                        self._changed.wait(0.01 if self._last else _RETRY_AFTER)

    def _stream(self) -> None:
        with self._changed:
            if self._stopped:
                return
            self._relay = relay = _python(
                [str(Path(__file__).with_name("relay.py")), *self._arguments], subprocess.PIPE
            )
        try:
            self._exchange(relay, None, _LONGEST_START)
            while True:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._sent < self._size or self._last or self._stopped
                    )
                    size = self._size
                if self._sent >= size:
                    self._exchange(relay, b"")
                    self._confirmed = True
                    return
                for piece, end in rrd.pieces(self._file, self._sent, size):
                    self._exchange(relay, piece)
                    self._run.progress()
                    self._sent = end
                with self._changed:
                    self._sent, self._problem = size, None
                    self._changed.notify_all()
        finally:
            relay.kill()
            with contextlib.suppress(OSError), relay:
                pass

    def _exchange(
        self, relay: subprocess.Popen[bytes], piece: bytes | None, patience: float = _MUTE_AFTER
    ) -> None:
        assert relay.stdin is not None
        assert relay.stdout is not None
        self._mute_at = time.monotonic() + patience
        if piece is not None:
            # Not through the buffered file: its lock may be copied, held, into a forked child.
            rest = memoryview(len(piece).to_bytes(8, "little") + piece)
            while rest:
                rest = rest[os.write(relay.stdin.fileno(), rest) :]
        answer = os.read(relay.stdout.fileno(), 4096)
        if answer != b"\n":
            raise ConnectionError(answer.decode(errors="replace") or "the connection ended")
        self._mute_at = math.inf

    def _start_viewer(self) -> None:
        if self._run.rank or not silence(self._url):
            return
        if no_screen():
            self._once.warn("down", f"{self._run.key} cannot start a viewer: there is no screen.")
            return
        viewer = _spawned.get(self._url)
        if viewer is None or viewer.poll() is not None:
            port = str(urlsplit(self._url).port)
            command = ["-m", "rerun_cli", "--port", port, "--expect-data-soon"]
            try:
                viewer = _spawned[self._url] = _python(command, subprocess.DEVNULL)
            except OSError as error:
                self._once.warn("down", f"{self._run.key} cannot start a viewer: {error}")
                return
        self._mute_at = deadline = time.monotonic() + _LONGEST_START
        while silence(self._url) and not self._stopped and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = viewer.wait(0.1)
                self._once.warn("down", f"{self._run.key}'s viewer exited with code {code}.")
                return


def _python(arguments: list[str], pipes: int) -> subprocess.Popen[bytes]:
    """Starts Python on our import path, out of the reach of Ctrl-C."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=pipes,
        stdout=pipes,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
