"""The logs of a run's child processes, and their way into its journal.

A journal has one writer, so each child writes a log of its own in the inbox. The run's process
copies the frames over as they are; after a kill, a reader, a restart or `sync` does.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from pathlib import Path
from zlib import crc32

from burn_telemetry._journal.events import event_frame
from burn_telemetry._journal.files import is_folder
from burn_telemetry._journal.frames import (
    CHECKSUM,
    KIND_AT,
    MALFORMED,
    ROW,
    ROW_PREFIX,
    SHAPE,
    Shape,
    seal,
)
from burn_telemetry._journal.layout import RunFolder, Segment, names_in
from burn_telemetry._journal.notes import add_note
from burn_telemetry._journal.retrying import retried
from burn_telemetry._journal.scan import FileSource, Scanner
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._model.records import Problem
from burn_telemetry._process.heartbeat import birth, machine

# Copying this much takes a few microseconds, which is all that `log` may have to wait.
_CHUNK = 32 << 10
_DONE = -1
# Empty files beside a child's log. A closing run renames the offer, and the child removes it once
# it has stored what it held in memory. The last is there while the child's meters hold values.
_OFFER, _ASKED, _METERS = ".offer", ".asked", ".meters"
_ANSWER_TIMEOUT = 2.0


class ChildLog(Writer):
    """A child has no thread for retries and may end without notice, so each append does it all."""

    def __init__(self, folder: RunFolder, parent: Segment) -> None:
        name = f"{parent.path.stem}.{_here()}.{os.getpid()}.{os.urandom(4).hex()}.journal"
        self._last_path = folder.inbox / name
        self._marked = False
        self._refused = False
        self._holds_meters = False
        self._run_folder = folder
        super().__init__(self._last_path, side=True, folder=folder)

    def refuse(self) -> None:
        """For a run that has ended."""
        with contextlib.suppress(OSError):  # an empty log does no harm
            self.path.unlink()

    def offer(self) -> bool:
        """Has the run ask this child for what it holds before it closes. False if it cannot."""
        with contextlib.suppress(OSError):  # the log's own trouble is reported
            if not _is_gone(self.path):
                self.path.with_suffix(_OFFER).touch()
                return True
        return False

    def is_asked(self) -> bool:
        return _is_gone(self.path.with_suffix(_OFFER))

    def withdraw(self) -> None:
        """Says that the child holds nothing any more."""
        self.mark_meters(holding=False)
        for suffix in (_OFFER, _ASKED):
            with contextlib.suppress(OSError):  # only one of them is there
                self.path.with_suffix(suffix).unlink()

    def mark_meters(self, *, holding: bool) -> None:
        if holding != self._holds_meters:
            self._holds_meters = holding
            with contextlib.suppress(OSError):  # as above
                marker = self.path.with_suffix(_METERS)
                marker.touch() if holding else marker.unlink()
            if holding:
                self._check_run_is_open()

    def append(self, frames: bytes) -> None:
        if self._refused:
            return
        super().append(frames)
        if self.failing:
            self.retry()
        if self.failing != self._marked:
            with contextlib.suppress(OSError):  # the next append tries again
                marker = self.path.with_suffix(".failing")
                marker.touch() if self.failing else marker.unlink()
                self._marked = self.failing
        self._check_run_is_open()

    def _check_run_is_open(self) -> None:
        if not (self.failing or self._refused) and _is_gone(self._last_path):
            self._last_path = self.path  # the folder may only have moved
            if _is_gone(self._last_path):
                self._refused = True
                warn_of_loss(
                    f"process {os.getpid()} logs to a run that is closed, and that is not stored. "
                    "Join child processes before the run closes, or let them use bt.attach."
                )
                text = f"child process {os.getpid()} logged after the run had closed: that is lost"
                with contextlib.suppress(OSError):  # the run's folder has gone
                    if not _is_gone(self._run_folder.identity):
                        add_note(self._run_folder, Problem(time.time(), text))


class Merger:
    """Copies the logs of children into `writer`. Any thread or signal handler may call it."""

    def __init__(self, folder: RunFolder, segment: Segment, writer: Writer) -> None:
        #: Set once the run has been forked or pickled.
        self.expected = False
        self._folder = folder
        self._segment = segment
        self._writer = writer
        #: How much of each child's log is copied.
        self._offsets: dict[str, int] = {}
        self._closed = False

    def collect(self) -> None:
        with contextlib.suppress(OSError):  # the logs stay for the next time
            for path in _inbox(self._folder, self._segment, ".journal") if self.expected else ():
                complete = _writer_is_gone(path)
                with contextlib.suppress(OSError):  # this one stays, or another thread had it
                    self._copy(path, complete)

    def close(self, timeout: float) -> None:
        """Takes the rest. A child that logs later finds its file gone, and says so."""
        with contextlib.suppress(OSError):  # what a child then keeps is reported below
            self._ask_children(min(timeout, _ANSWER_TIMEOUT))
        try:
            retried(self._empty_inbox)
        except OSError as error:
            if self.expected:
                self._report(f"destinations lack what children logged last: {error}")
        self._closed = True

    def _empty_inbox(self) -> None:
        for path in _inbox(self._folder, self._segment, ".journal"):
            with contextlib.suppress(FileNotFoundError):  # another thread had it
                self._copy(path.rename(path.with_suffix(".last.journal")), complete=True)
        for marker in _inbox(self._folder, self._segment, ".failing"):
            self._report(f"{_child(marker)} could not write its log: records are missing")
            marker.unlink()
        for marker in _inbox(self._folder, self._segment, _METERS):
            self._report(f"{_child(marker)} never reported what it last fed its meters")
            marker.unlink(missing_ok=True)
        for rest in _inbox(self._folder, self._segment, (".draft", _OFFER, _ASKED)):
            remove(rest)

    def _ask_children(self, timeout: float) -> None:
        deadline, asked = time.monotonic() + timeout, []
        for offer in _inbox(self._folder, self._segment, _OFFER) if self.expected else ():
            with contextlib.suppress(FileNotFoundError):  # that child has just ended
                asked.append(offer.rename(offer.with_suffix(_ASKED)))
        while asked and time.monotonic() < deadline:
            time.sleep(0.01)
            asked = [path for path in asked if not (_is_gone(path) or _writer_is_gone(path))]

    def _copy(self, path: Path, complete: bool) -> None:
        key, source = _key(path), FileSource(path)
        end = source.size()
        while 0 <= (start := self._offsets.get(key, 0)) < end and not self._closed:
            scanner = Scanner(source, start)
            found = scanner.scan(most_bytes=_CHUNK)
            if found is None:
                break
            with self._writer.lock:
                if self._offsets.get(key, 0) == start and not self._closed:
                    self._writer.append(found.data[: found.end])
                    self._offsets[key] = scanner.offset
                    if scanner.damaged:
                        self._report(f"a part of the log of {_child(path)} is missing or damaged")
        if complete and not self._closed:
            self._offsets[key] = _DONE
            path.unlink()

    def _report(self, text: str) -> None:
        with self._writer.lock:
            self._writer.append(event_frame(Problem(time.time(), text)))


def orphans(folder: RunFolder, segment: Segment) -> list[bytes]:
    """What children logged and a killed run had not copied, as frames to continue its journal."""
    logs = [_frames(path) for path in _inbox(folder, segment, ".journal")]
    missing = {_content(frame) for frames in logs for frame in frames}
    for frames in Scanner(FileSource(segment.path)) if missing else ():
        missing.difference_update(map(_content, frames))
    rest = []
    for frames in logs if missing else ():
        prefixes = {}
        for frame in frames:
            if own := _shape(frame):
                # In format 1 every log numbered its shapes from 1.
                shape = Shape(None, own.names, own.counters, own.types, own.level, own.side)
                prefixes[own.prefix] = shape.prefix
                rest.append(shape.declaration())
            elif (content := _content(frame)) in missing:
                if frame[KIND_AT] != ROW:
                    rest.append(frame)
                elif prefix := prefixes.get(frame[:ROW_PREFIX]):
                    rest.append(seal(prefix + content))
    return rest


def adopt_orphans(folder: RunFolder, segment: Segment) -> None:
    """Moves them into a journal whose writer was killed, and removes its half-copied artifacts."""

    def adopt() -> None:
        if rest := orphans(folder, segment):
            scanner = Scanner(FileSource(segment.path))
            for _ in scanner:
                pass
            if not scanner.tail_is_damaged():
                os.truncate(segment.path, scanner.offset)
            with segment.path.open("ab") as file:
                file.writelines(rest)
        for path in _inbox(folder, segment):
            remove(path)

    with contextlib.suppress(OSError):  # it may be repeated, and readers still find them
        retried(adopt)


def new_draft(folder: RunFolder, segment: Segment) -> Path:
    """Where to make a file or folder that goes if its process ends first."""
    (inbox := folder.inbox).mkdir(exist_ok=True)
    return inbox / f"{segment.path.stem}.{os.urandom(6).hex()}.draft"


def remove(path: Path) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _inbox(folder: RunFolder, segment: Segment, suffix: str | tuple[str, ...] = "") -> list[Path]:
    inbox, start = folder.inbox, f"{segment.path.stem}."
    return [
        inbox / n for n in sorted(names_in(inbox)) if n.startswith(start) and n.endswith(suffix)
    ]


def _here() -> str:
    return f"{crc32(machine().encode()):08x}"


def _key(path: Path) -> str:
    return ".".join(path.name.split(".")[1:4])


def _child(path: Path) -> str:
    return f"child process {path.name.split('.')[2]}"


def _writer_is_gone(path: Path) -> bool:
    """A pickled run may have gone to a machine that we cannot ask."""
    _, where, pid, *_ = path.name.split(".")
    return where == _here() and birth(int(pid)) is None


def _is_gone(path: Path) -> bool:
    try:
        os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _frames(path: Path) -> list[bytes]:
    try:
        return [frame for frames in Scanner(FileSource(path)) for frame in frames]
    except FileNotFoundError:  # a live run has just finished with it
        return []


def _content(frame: bytes) -> bytes:
    """What stays the same when a frame is copied. The time in it makes it unique."""
    return frame[ROW_PREFIX : -CHECKSUM.size] if frame[KIND_AT] == ROW else frame


def _shape(frame: bytes) -> Shape | None:
    try:
        return Shape.parse(frame) if frame[KIND_AT] == SHAPE else None
    except MALFORMED:
        return None
