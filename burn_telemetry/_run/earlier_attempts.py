"""What a rank takes over from its earlier attempts, or an attached job from its run."""

from __future__ import annotations

from pathlib import Path

from burn_telemetry._journal.child_logs import adopt_orphans
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.layout import Segment, names_in
from burn_telemetry._journal.retrying import retried
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._process.heartbeat import is_local
from burn_telemetry._read.facts import Facts
from burn_telemetry._read.past import Past
from burn_telemetry._read.state import ending_of
from burn_telemetry._read.summary import summarize
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.redoing import Redoing


class EarlierAttempts:
    """Reads them, and sets the clock of `journal` to go on from them."""

    def __init__(self, journal: OpenJournal, *, changed_code: bool) -> None:
        folder, earlier, recorder = journal.folder, journal.earlier, journal.recorder
        self._folder, self._attached = folder, journal.attached
        if not self._attached and _may_hold_files(folder.inbox):
            for ended in filter(_died_open, earlier):
                adopt_orphans(folder, ended)
        #: Their journals, by attempt.
        self.sources: dict[int, JournalSource] = {s.attempt: FileSource(s.path) for s in earlier}
        self._past = past = Past(folder, earlier) if earlier else None
        #: The names that they logged.
        self.names = past.names if past else set()
        self._redoing = Redoing(folder, journal.segment, recorder, past, changed_code=changed_code)
        if past and self._attached:  # its first point is at the run's last step
            recorder.resume(max(past.step, 0) - 1, past.epoch, past.epoch_at)
        elif past:
            recorder.resume(past.step, past.epoch, past.epoch_at)

    def facts(self) -> Facts:
        """Their records other than points."""
        if self._attached:
            return retried(lambda: summarize(self._folder, self._folder.segments(), 0)).facts
        return self._past.facts if self._past else Facts()

    def expect_redoing(self) -> None:
        """After `run.rewind`, steps that are done again are no surprise."""
        self._redoing.dismiss()

    def before_end(self, status: str) -> None:
        self._redoing.finish(status)


def _may_hold_files(folder: Path) -> bool:
    try:
        return bool(names_in(folder))
    except OSError:
        return True


def _died_open(segment: Segment) -> bool:
    """After a requeue, the heartbeat of a writer on another node may not have run out yet."""
    if "time" in (ending := ending_of(segment)) and not ending.get("open"):
        return False
    return not ending["live"] or not is_local(read_json(segment.heartbeat) or {})
