"""Opening a destination where its cursor left off, whatever has happened to the folder since."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from pathlib import Path

from burn_telemetry._delivery.cursor import Cursor, cut_short
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._journal.held import NOWHERE
from burn_telemetry._journal.notes import add_note, read_notes
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import warn_of_loss
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import Problem


class Moved(Exception):
    """The run's folder is no longer where the destination was told."""


class Reopener:
    def __init__(self, destination: Destination, run: RunInfo, cursor: Cursor) -> None:
        #: Whether files that seem untouched are left unread, as `watch` wants.
        self.trusts_file_times = False
        self._destination, self._run, self._cursor = destination, run, cursor

    def open(self, open_destination: Callable[[RunInfo], None]) -> None:
        """Afterwards `run.replay` says whether it needs the run from its start."""
        run, cursor = self._run, self._cursor.load()
        progress, outputs = cursor.progress, cursor.progress.outputs
        progress.closed = None
        self._follow_folder()
        if run.dir == NOWHERE and outputs.within_run:
            raise DeliveryError("the run's folder is gone", retry_after=math.inf)
        outputs.update(cursor.folder.path)
        if path := outputs.written_by_a_copy():
            raise DeliveryError(
                f"another copy of this run has written more to {path}, so it is left alone. "
                "Remove it, or give this copy another place",
                retry_after=math.inf,
            )
        damaged = bool(outputs.damaged(quickly=self.trusts_file_times))
        run.state = {} if damaged else copy.deepcopy(progress.state)
        run.replay, run.resending = damaged, None
        run.files, run.files_edited = outputs.sizes(), damaged
        open_destination(run)
        outputs.take_over(run.files, run.dir)
        run.replay |= damaged
        if run.replay:
            run.files_edited, progress.refusals = True, []

    def has_moved(self) -> bool:
        return not self._destination.ends_with_process and self._cursor.folder.path != self._run.dir

    def record_a_cut_journal(self, last_attempt: int) -> None:
        """The cursor is the only evidence of it, and is about to move on to a later attempt."""
        segment, folder = self._cursor.cut_journal(), self._cursor.folder
        if segment and segment.attempt < last_attempt:
            text = cut_short(segment)
            if not any(isinstance(n, Problem) and n.text == text for n in read_notes(folder)):
                add_note(folder, Problem(time.time(), text))
                warn_of_loss(f"{text}.")

    def _follow_folder(self) -> None:
        old, new = self._run.dir, self._cursor.folder.path
        for name, value in option_values(self._destination).items():
            if old != new and isinstance(value, Path) and value.is_relative_to(old):
                setattr(self._destination, name, new / value.relative_to(old))
        self._run.dir = new
