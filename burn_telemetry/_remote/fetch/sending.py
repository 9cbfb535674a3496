"""Adding an attached job's files to a plain run folder on another disk, as they grow."""

from __future__ import annotations

import contextlib
import os
import posixpath
import queue
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._model.notices import Once
from burn_telemetry._remote.fetch.places import Disk, draft_beside
from burn_telemetry._remote.scanning import heartbeat_text

#: A file's inode, size and time, by its path in the run's folder.
Stamps = dict[str, list[int]]

_PAUSE = 0.2
_PIECE = 4 << 20
#: What is sent, in this order. Each kind refers only to files of the kinds before it.
_KINDS = [
    re.compile(r"journal/media/[^.].*(?<!\.index)"),
    re.compile(r"journal/media/[^.].*\.index"),
    re.compile(r"artifacts/.*", re.DOTALL),
    re.compile(r"journal/artifacts/[^.].*\.jsonl"),
    re.compile(r"journal/attached/\d+\.journal"),
    re.compile(r"journal/attached/\d+\.alive"),
]
_GROWING = re.compile(r"journal/.*\.(journal|jsonl|pack|raw|shrunk)")


class Sender:
    """Sends the files in `folder` that differ from `sent` to the run's folder `run` on `disk`.

    `on_sent` is told of `sent` whenever that changes.
    """

    def __init__(
        self, disk: Disk, folder: Path, run: str, sent: Stamps, on_sent: Callable[[Stamps], object]
    ) -> None:
        self._disk = disk
        self._folder = folder
        self._run = run
        self._sent = dict(sent)
        self._on_sent = on_sent
        # Unlike an `Event`, it is safe to use from a signal handler.
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        #: How many rounds have begun, the last that was whole, and the last that failed.
        self._begun = self._whole = self._failed = 0
        self._moved_at = 0.0
        self._is_closed = False

    def start(self, interval: float) -> None:
        threading.Thread(target=self._work, args=(interval,), name="bt-send", daemon=True).start()

    def wait(self, patience: float, deadline: Callable[[], float]) -> bool:
        """Whether all that is stored by now has been sent. It waits for as long as bytes move."""
        wanted, started = self._begun + 1, time.monotonic()
        while self._whole < wanted and not self._is_closed:
            if time.monotonic() > min(max(started, self._moved_at) + patience, deadline()):
                break
            if self._wakes.empty() and self._begun in (self._whole, self._failed):
                self._wakes.put(None)
            time.sleep(0.01)
        return self._whole >= wanted

    def stop(self) -> None:
        self._is_closed = True
        self._wakes.put(None)

    def send(self) -> None:
        """One round. It raises `FetchError` or `OSError`, and may then be made again."""
        # The records are measured first, so that all the files they refer to are found after them.
        first = stamps_in(self._folder)
        records = {n: s for n, s in first.items() if n.endswith((".journal", ".jsonl"))}
        now = stamps_in(self._folder) | records
        gone = [n for n in self._sent if n not in now and any(k.fullmatch(n) for k in _KINDS)]
        # An artifact that is being replaced is away for a moment.
        if any((self._folder / "journal/artifacts").glob("*.replaced")):
            gone = [name for name in gone if not name.startswith("artifacts/")]
        for name in [name for name in gone if name.startswith("artifacts/")]:
            self._remove(name)
        for kind in _KINDS:
            for name in [n for n in now if kind.fullmatch(n) and now[n] != self._sent.get(n)]:
                self._send_file(name, now[name])
        for name in [name for name in gone if name in self._sent]:
            self._remove(name)

    def _work(self, interval: float) -> None:
        once = Once()
        while not self._is_closed:
            self._begun += 1
            try:
                self.send()
                self._whole = self._begun
            except (FetchError, OSError) as error:
                if not isinstance(error, FileNotFoundError):  # the job has just replaced a file
                    once.warn("sending", f"{error}; it will be tried again.")
                time.sleep(_PAUSE)
                self._failed = self._begun
            with contextlib.suppress(queue.Empty):
                self._wakes.get(timeout=interval)

    def _send_file(self, name: str, stamp: list[int]) -> None:
        path, target = self._folder / name, posixpath.join(self._run, name)
        if path.is_symlink():
            self._disk.link(draft := draft_beside(target), os.readlink(path))
            self._disk.rename(draft, target)
        elif name.endswith(".alive"):
            if text := heartbeat_text(path.read_bytes()):
                self._disk.put(target, text.encode())
        elif _GROWING.fullmatch(name):
            self._write(path, target, min(self._sent.get(name, [0, 0])[1], stamp[1]), stamp[1])
        else:
            self._write(path, draft := draft_beside(target), 0, stamp[1])
            self._disk.rename(draft, target)
        self._sent[name] = stamp
        self._on_sent(self._sent)

    def _write(self, path: Path, target: str, start: int, end: int) -> None:
        with path.open("rb") as file:
            file.seek(start)
            for offset in range(start, end, _PIECE) or [start]:
                self._disk.write(target, offset, file.read(min(_PIECE, end - offset)))
                self._moved_at = time.monotonic()

    def _remove(self, name: str) -> None:
        self._disk.remove(posixpath.join(self._run, name))
        del self._sent[name]
        self._on_sent(self._sent)


def stamps_in(folder: Path) -> Stamps:
    """Of each file and link below it."""
    stamps = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*files, *folders)):
            with contextlib.suppress(FileNotFoundError):  # the job has just removed it
                if path.is_symlink() or not path.is_dir():
                    facts = path.lstat()
                    name = path.relative_to(folder).as_posix()
                    stamps[name] = [facts.st_ino, facts.st_size, facts.st_mtime_ns]
    return stamps
