"""Streaming the file to a viewer as it grows. Nothing a viewer does can harm the file."""

from __future__ import annotations

import contextlib
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.rerun import rrd
from burn_telemetry._destinations.rerun.address import why_unreachable
from burn_telemetry._destinations.rerun.own_file import recording_id
from burn_telemetry._model.notices import Once
from burn_telemetry._process.channel import Channel
from burn_telemetry._process.supervisor import Subprocess, start_detached
from burn_telemetry._process.system import has_screen

_MUTE_AFTER, _LONGEST_START = 5.0, 60.0
# A mute viewer holds up the file, so it may take up a tenth of the time at most.
_PAUSE_FACTOR = 10

# A viewer outlives its run. It is kept here to be reaped, and to be started only once a sweep.
_windows: dict[str, subprocess.Popen[bytes]] = {}


class Viewer:
    """A viewer that comes back is sent the whole file. It drops the chunks it already has."""

    def __init__(self, run: RunInfo, url: str, spawn: bool, application: str) -> None:
        self._run, self._url, self._application = run, url, application
        self._relay: Subprocess | None = None
        self._sent, self._paused_until = 0, 0.0
        self._once = Once()
        if spawn and not run.rank and why_unreachable(url) and (problem := self._open_window()):
            self._once.warn("down", f"{run.key} cannot start a viewer: {problem}.")

    def send(self, path: Path, size: int, *, last: bool = False) -> str | None:
        """Sends what the viewer lacks of the file's first `size` bytes. Returns what went wrong."""
        started = time.monotonic()
        if started < self._paused_until and not last:
            return None
        was_connected = self._relay is not None
        problem = self._try(path, size, last)
        if problem is None:
            return None
        self.stop()
        if last and was_connected:  # another viewer may have taken its place
            return self.send(path, size, last=True)
        self._paused_until = started + _PAUSE_FACTOR * (time.monotonic() - started)
        problem = f"cannot reach the viewer at {self._url} ({problem})"
        self._once.warn(
            "down",
            f"{self._run.key} {problem}. The .rrd file gets everything, and so does the viewer if "
            "it comes back.",
        )
        return problem

    def stop(self) -> None:
        relay, self._relay, self._sent = self._relay, None, 0
        if relay is not None:
            relay.close()

    def _try(self, path: Path, size: int, last: bool) -> str | None:
        try:
            if self._relay is None:
                if problem := why_unreachable(self._url):
                    return problem
                self._relay = Subprocess(_relay, quiet=True)
                self._ask(_LONGEST_START, self._url, self._application, recording_id(self._run))
            for piece in rrd.pieces(path, self._sent, size) if size > self._sent else ():
                self._ask(_MUTE_AFTER, piece)
                self._run.progress()
            self._sent = size
            if last:
                self._ask(_MUTE_AFTER, b"")
        except TimeoutError:
            return "it does not answer"
        except (OSError, EOFError) as error:
            return str(error) or "the connection ended"
        return None

    def _ask(self, timeout: float, *message: object) -> None:
        assert self._relay is not None
        self._relay.channel.send(*message)
        (error,) = self._relay.channel.receive(timeout)
        if error:
            raise ConnectionError(error)

    def _open_window(self) -> str | None:
        if not has_screen():
            return "there is no screen"
        window = _windows.get(self._url)
        if window is None or window.poll() is not None:
            port = str(urlsplit(self._url).port)
            try:
                window = start_detached(["-m", "rerun_cli", "--port", port, "--expect-data-soon"])
            except OSError as error:
                return str(error)
            _windows[self._url] = window
        deadline = time.monotonic() + _LONGEST_START
        while why_unreachable(self._url) and time.monotonic() < deadline:
            self._run.progress()
            with contextlib.suppress(subprocess.TimeoutExpired):  # it is still starting
                return f"it exited with code {window.wait(0.1)}"
        return None


def _relay(channel: Channel) -> None:
    """In a process of its own, because only a kill frees the SDK from a peer that stays mute."""
    import rerun as rr

    url, application, recording = channel.receive()
    stream = rr.RecordingStream(application, recording_id=recording, send_properties=False)
    try:
        stream.connect_grpc(f"{url.rpartition('/')[0]}/proxy")  # every version knows this path
        channel.send(None)
        while piece := channel.receive()[0]:
            stream.log_file_from_contents("piece.rrd", piece)
            stream.flush()
            channel.send(None)
        stream.flush()
        stream.disconnect()  # returns once the viewer has confirmed
        channel.send(None)
    except (RuntimeError, ValueError) as error:
        channel.send(str(error))
