"""The journal of one rank in one attempt, from its start record to its end record."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Callable, Mapping

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.recipes import describe
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.child_logs import Merger
from burn_telemetry._journal.events import start_frame
from burn_telemetry._journal.held import HeldFolder
from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, sizes_of
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.retrying import retried
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import Once, warn_of_loss
from burn_telemetry._model.records import End
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.endings import Ending
from burn_telemetry._process.heartbeat import Heartbeat
from burn_telemetry._read.state import END_WINDOW
from burn_telemetry._run.attempts import store_identity
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.redoing import other_journals

# As JSON a character takes up to 12 bytes.
_LONGEST_ERROR = END_WINDOW // 12 - 100


class OpenJournal:
    def __init__(
        self,
        identity: RunIdentity,
        segment: Segment,
        served: Mapping[str, Destination],
        redactor: Redactor,
        settings: Telemetry,
    ) -> None:
        self.folder = folder = HeldFolder(identity.dir, identity.id)
        self.segment = segment
        self.attached = segment.attempt >= ATTACHED
        #: The end record, once it is written.
        self.ending: End | None = None
        self._identity = identity
        self._identified = os.path.exists(folder.identity)
        self._once = Once()
        self._heartbeat = Heartbeat(lambda: self._own().heartbeat)
        #: This rank's journals from before this one.
        self.earlier = earlier = [
            s for s in segments_of(folder, *segment[:2]) if s.attempt < segment.attempt
        ]
        described = describe(served, folder, redactor)
        self.writer = writer = Writer(self._own().path, side=self.attached, folder=folder)
        more = {"redact": settings.redact, "attached": other_journals(folder, segment, earlier)}
        more["earlier"] = _sizes(earlier)
        writer.append(start_frame(identity, segment.attempt, destinations=described, **more))
        self.recorder = Recorder(writer, MediaStore(folder), redactor, settings.strict)
        self._child_logs = Merger(folder, segment, writer)

    def beat(self) -> None:
        """Shows readers that the journal is still being written."""
        self._heartbeat.beat()

    def show_signal(self, number: int) -> None:
        """Leaves word of a signal for readers, in case the process dies before it is handled."""
        self._heartbeat.note_signal(signal.Signals(number).name)

    def show_break(self, ending: Ending | None) -> None:
        """Gives readers an ending while the journal stays open. None takes it back."""
        status, error = ending or (None, None)
        self._heartbeat.note_break(status, error and self.recorder.redactor.text(error))

    def expect_children(self) -> None:
        self._child_logs.expected = True

    def collect_children(self) -> None:
        """Copies in what child processes have logged."""
        self._child_logs.collect()

    def release(self) -> None:
        """Shows that this process has left the run."""
        self._heartbeat.stop()
        self.folder.release()

    def _own(self) -> Segment:
        return self.folder.segment(self.segment.rank, self.segment.attempt)

    def retry(self) -> None:
        """Stores what the disk has refused so far."""
        self.writer.retry()
        if not self._identified:
            with contextlib.suppress(OSError):  # until the next time
                store_identity(self.folder, self._identity)
                self._identified = True

    def warn_if_gone(self) -> None:
        if self.folder.locate() is None:
            self._once.warn(
                "gone",
                f"the run's folder {self._identity.dir} was deleted or replaced, so nothing more "
                "is stored there. Training goes on.",
                loss=True,
            )

    def end(self, ending: Ending, timeout: float, before_end: Callable[[str], None]) -> None:
        """Waits up to `timeout` for values that are still on a device. Only one call counts.

        `before_end` is given the status once all points are stored, and may add a last record.
        """
        if self.ending is None:
            try:
                self.recorder.settle(timeout, give_up=True)
                self._child_logs.close(timeout)
                before_end(ending.status)
                self.retry()
            finally:
                self._write_end(ending)
            self.warn_if_gone()

    def _write_end(self, ending: Ending) -> None:
        recorder, writer = self.recorder, self.writer
        error = ending.error and _shorten(recorder.redactor.text(ending.error))
        with recorder.lock:
            if self.ending is not None:
                return
            recorder.close()
            lost = writer.close(end := End(time.time(), ending.status, error))
            self.ending = end
        if writer.unstored_end:
            self._heartbeat.note_end(writer.unstored_end)
        if lost and self.segment.rank and not os.path.exists(writer.path):
            with contextlib.suppress(OSError):  # then rank zero cannot store its end either
                writer.path.with_suffix(".unmade").mkdir()  # which needs no descriptor
        if lost:
            warn_of_loss(
                f"{lost} records were dropped from the journal, as the disk did not take them."
            )


def segments_of(folder: RunFolder, rank: int, attempt: int) -> list[Segment]:
    """A rank's journals. If they cannot be listed, those that should be there before `attempt`."""
    try:
        return retried(folder.segments, rank)
    except OSError:
        return [folder.segment(rank, number) for number in range(attempt % ATTACHED)]


def _sizes(segments: list[Segment]) -> dict[str, int]:
    """By which readers know a journal that has been cut short since."""
    try:
        return sizes_of(segments)
    except OSError:
        return {}


def _shorten(error: str) -> str:
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]}\n[...]\n{error[-half:]}"
