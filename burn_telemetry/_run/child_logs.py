"""Logging from the run's child processes, such as DataLoader workers.

A journal has one writer, so a child writes its own in the inbox and the run's process copies it.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from zlib import crc32

from burn_telemetry._journal.frames import EVENT, KIND_AT
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.reader import Reader
from burn_telemetry._journal.scan import FileSource
from burn_telemetry._model.records import Scalars
from burn_telemetry._process.heartbeat import birth, machine
from burn_telemetry._run.recorder import Moment, Recorder


def new_log(folder: RunFolder, host: Segment) -> Path:
    writer = f"{_here()}.{os.getpid()}"
    return folder.inbox / f"{host.path.stem}.{writer}.{os.urandom(4).hex()}.journal"


def _here() -> str:
    return f"{crc32(machine().encode()):08x}"


def _is_complete(path: Path) -> bool:
    """Whether its writer is gone. A pickled run may have gone to a machine that we cannot ask."""
    _, where, pid, *_ = path.name.split(".")
    return where == _here() and birth(int(pid)) is None


class Merger:
    def __init__(self, folder: RunFolder, host: Segment, recorder: Recorder) -> None:
        #: Set once the run has been forked or pickled.
        self.expected = False
        self._folder = folder
        self._pattern = f"{host.path.stem}.*.*.*.journal"
        self._recorder = recorder
        self._readers: dict[Path, Reader] = {}

    def collect(self, *, last: bool = False) -> None:
        if not self.expected:
            return
        with contextlib.suppress(OSError):
            for path in sorted(self._folder.inbox.glob(self._pattern)):
                gone = last or _is_complete(path)
                with self._recorder.lock:
                    if self._recorder.closed or not path.exists():
                        continue
                    reader = self._readers.setdefault(path, Reader(self._folder, FileSource(path)))
                    for frames in reader.scanner:
                        self._copy(reader, frames)
                    if gone:
                        path.unlink()
                        del self._readers[path]

    def close(self) -> None:
        self.collect(last=True)

    def _copy(self, reader: Reader, frames: list[bytes]) -> None:
        recorder = self._recorder
        for frame in frames:
            if frame[KIND_AT] == EVENT:
                recorder.writer.append(frame)
                continue
            for row in reader.records([frame]):
                if isinstance(row, Scalars):
                    recorder.note_resumption(row.step, list(row.names))
                    values = dict(zip(row.names, row.values, strict=True))
                    recorder.store(Moment(*row[:4]), values, row.counters)
