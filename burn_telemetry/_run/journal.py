"""The journal of one rank in one attempt, from its start record to its end record."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._journal.child_logs import adopt_orphans
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.frames import EVENT, FORMAT_VERSION, json_frame
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._process.endings import Ending
from burn_telemetry._process.heartbeat import Heartbeat, is_local
from burn_telemetry._read.state import END_WINDOW, ending_of
from burn_telemetry._run.child_logs import Merger
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.resume import Past

# As JSON a character takes up to 12 bytes.
_LONGEST_ERROR = END_WINDOW // 12 - 100


class OpenJournal:
    def __init__(
        self, identity: RunIdentity, segment: Segment, redactor: Redactor, strict: bool
    ) -> None:
        self.folder = folder = RunFolder(identity.dir)
        self.segment = segment
        #: The end record, once it is written.
        self.ending: dict[str, Any] | None = None
        self.heartbeat = Heartbeat(segment.heartbeat)
        earlier = [s for s in folder.segments(segment.rank) if s.attempt < segment.attempt]
        for ended in filter(_died_open, earlier):
            adopt_orphans(folder, ended)
        self.writer = writer = Writer(segment.path)
        writer.append(_start_frame(identity, segment))
        self.past = Past(folder, earlier) if earlier else None
        self.recorder = Recorder(writer, MediaStore(folder.media), redactor, strict, self.past)
        self.child_logs = Merger(folder, segment, self.recorder)
        #: This rank's journals by attempt.
        self.sources: dict[int, JournalSource] = {s.attempt: FileSource(s.path) for s in earlier}
        self.sources[segment.attempt] = writer

    def end(self, ending: Ending, timeout: float) -> None:
        """Waits up to `timeout` for values that are still on a device. Only one call counts."""
        if self.ending is None:
            try:
                self.recorder.settle(timeout, give_up=True)
                self.child_logs.close()
            finally:
                self._write_end(ending)

    def _write_end(self, ending: Ending) -> None:
        recorder, writer = self.recorder, self.writer
        error = ending.error and _shorten(recorder.redactor.text(ending.error))
        with recorder.lock:
            if self.ending is not None:
                return
            end = {"type": "end", "time": time.time(), "status": ending.status, "error": error}
            recorder.close()
            writer.repeat_shapes()
            writer.append(json_frame(EVENT, end))
            self.ending = end
            lost = writer.close()
        if writer.failing:
            self.heartbeat.note_end(end)
        if lost:
            warn_of_loss(
                f"{lost} records were dropped from the journal, as the disk did not take them."
            )


def _died_open(segment: Segment) -> bool:
    """After a requeue, the heartbeat of a writer on another node may not have run out yet."""
    status = ending_of(segment)["status"]
    return status == "killed" or (
        status == "running" and not is_local(read_json(segment.heartbeat) or {})
    )


def _start_frame(info: RunIdentity, segment: Segment) -> bytes:
    names = [f.name for f in dataclasses.fields(RunIdentity) if f.name not in ("dir", "sweep")]
    start = {
        "type": "start",
        "format": FORMAT_VERSION,
        "time": time.time(),
        "rank": segment.rank,
        "attempt": segment.attempt,
        "world_size": info.world_size,
        "device": info.device,
        "sweep": info.sweep and info.sweep._asdict(),
    }
    return json_frame(EVENT, start | {name: getattr(info, name) for name in names})


def _shorten(error: str) -> str:
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]}\n[...]\n{error[-half:]}"
