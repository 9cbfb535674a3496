"""What became of a run whose code may have broken off where no `with` block saw it."""

from __future__ import annotations

import sys
import traceback

from burn_telemetry._process.endings import Ending
from burn_telemetry._process.prompts import ShownErrors, is_interactive
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.outcome import Outcome

_POOLS = ("concurrent.futures.", "multiprocessing.pool")
#: The ways into `bt.Run` of the runs that the program has closed, as files and lines.
_closed_from: set[tuple[tuple[str, int], ...]] = set()


class LeftOpen:
    """Follows the errors that something else catches. It is made where the run is opened.

    A notebook cell that breaks off fails the run that it used. The run stays open, since the user
    may run the cell again and go on. Until then readers see the error, and a close keeps it.
    """

    def __init__(self, journal: OpenJournal, outcome: Outcome) -> None:
        self._journal, self._outcome, self._clock = journal, outcome, journal.recorder.clock
        # Only code is kept: a frame would keep its locals, and so the model, in memory.
        stack = list(traceback.walk_stack(sys._getframe()))
        self._way_in = tuple((frame.f_code.co_filename, line) for frame, line in stack)
        modules = (str(frame.f_globals.get("__name__")) for frame, _ in stack)
        self._in_pool = any(module.startswith(_POOLS) for module in modules)
        self._top_level = next((f.f_code for f, _ in stack if f.f_code.co_name == "<module>"), None)
        self._shown = ShownErrors()
        self._unexplained_error = False
        self._at_opening = self._position()
        #: Where the run was when the last cell ended. None during the cell that opened it.
        self._after_last_cell: tuple[int, int] | None = None
        self._broken: Ending | None = None
        self._broke_in_first_cell = False

    def after_cell(self, error: BaseException | None) -> None:
        self.poll()
        before, self._after_last_cell = self._after_last_cell, self._position()
        # A cell that has not logged to a run under way has nothing to do with it.
        if error is None or before == self._position() != self._at_opening:
            return
        ending = self._outcome.ending(error)
        if ending.status != "finished":
            self._broken = ending
            self._broke_in_first_cell |= before is None
            self._journal.show_break(ending)

    def look_at_prompt(self) -> None:
        """For Python's own prompt, which does not say when a statement has ended."""
        error = self._shown.take() if is_interactive() else None
        if error is not None:
            frames = traceback.walk_tb(error.__traceback__)
            if any(frame.f_code is self._top_level for frame, _ in frames):
                self.after_cell(error)
            else:
                self._unexplained_error = True

    def poll(self) -> None:
        """Forgets a cell's error once the run has gone on."""
        if self._broken is not None and self._position() != self._after_last_cell:
            self._broken, self._broke_in_first_cell = None, False
            self._journal.show_break(None)

    @property
    def broken(self) -> Ending | None:
        self.poll()
        return self._broken

    @property
    def is_abandoned(self) -> bool:
        """Whether the cell that opened the run broke off: running it again opens another."""
        return self.broken is not None and self._broke_in_first_cell

    def note_closed(self) -> None:
        _closed_from.add(self._way_in)

    def doubt(self) -> Ending | None:
        """At the program's orderly end, why the run may not have come to its own."""
        if self._way_in in _closed_from:
            why = "although the same code closed its other runs"
        elif self._in_pool:
            why = "by a task of a pool, which hides what its tasks raise"
        elif self._unexplained_error:
            why = "at a prompt that has shown an error since"
        else:
            return None
        complete = self._outcome.plan_is_reached()
        return None if complete else Ending("unknown", f"it was left open {why}")

    def _position(self) -> tuple[int, int]:
        return self._clock.step, self._clock.epoch
