"""What a job tells the user, and records, when its points take the place of earlier ones."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

from burn_telemetry._journal.layout import ATTACHED, RunFolder, Segment, sizes_of
from burn_telemetry._model.notices import warn
from burn_telemetry._model.records import StartedOver
from burn_telemetry._read.curves import Curves
from burn_telemetry._read.past import Past
from burn_telemetry._read.tally import sources_of
from burn_telemetry._run.recorder import Recorder


def other_journals(folder: RunFolder, segment: Segment, earlier: list[Segment]) -> dict[str, int]:
    """For `Start.attached`: which points were there before this job, with no need of a clock."""
    try:
        if segment.attempt < ATTACHED:
            return folder.attached_sizes() if earlier else {}
        return sizes_of(folder.segments(0)[-1:])
    except OSError:
        return {}  # which takes no point from a curve


class Redoing:
    """Watches the calls of a restart or an attached job.

    A start by hand with changed code that names no step is a start from 0. It counts from 0 at
    once. The earlier points leave only when it logs a name a second time or finishes, since a job
    that goes on from a checkpoint may log a few values before it names its first step.
    """

    def __init__(
        self,
        folder: RunFolder,
        segment: Segment,
        recorder: Recorder,
        past: Past | None,
        *,
        changed_code: bool,
    ) -> None:
        self._folder, self._segment, self._recorder = folder, segment, recorder
        self._highest = past.highest if past and not segment.rank else {}
        #: The names logged so far without a step, while it may be a start from 0.
        self._counted: set[str] = set()
        if past and segment.attempt < ATTACHED:
            recorder.clock.observers.append(self._note_redoing)
            if changed_code and past.highest:
                recorder.clock.watcher = self._watch_steps

    def dismiss(self) -> None:
        """The job has said itself where it goes on."""
        self._highest, self._counted = {}, set()
        self._recorder.clock.watcher = None

    def finish(self, status: str) -> None:
        """Call it just before the end record is written."""
        if self._counted and status == "finished":
            self._start_over()
        if self._segment.attempt >= ATTACHED:
            with contextlib.suppress(OSError):  # it is only a notice
                self._note_replaced_scores()

    def _watch_steps(self, step: int | None, names: Sequence[str]) -> None:
        clock = self._recorder.clock
        if step is not None:
            self._counted, clock.watcher = set(), None
        elif not self._counted.isdisjoint(names):
            self._start_over()
        elif names:
            if not self._counted:
                clock.resume(-1, 0, lambda step: 0)
            self._counted.update(names)

    def _start_over(self) -> None:
        self.dismiss()
        self._recorder.write(StartedOver(time.time()))
        if not self._segment.rank:
            warn(
                "the code has changed and this start names no step, so it counts from 0. The "
                "earlier attempts' points leave the curves, and stay readable with all=True. To go "
                "on from a checkpoint, pass step= or call run.rewind(step) first."
            )

    def _note_redoing(self, step: int, names: Sequence[str]) -> None:
        for name in () if self._counted else names:
            # A name that was only ever logged at step 0, such as a model's size, comes each time.
            last = self._highest.get(name)
            if last and step <= last:
                warn(
                    f"this restart is redoing steps: it logs {name!r} at step {step}, which had "
                    f"reached {last}. The earlier points of the steps that it does again leave the "
                    "curves, and stay readable with all=True. If training should have gone on from "
                    "a checkpoint, check that one was loaded."
                )
                self._highest = {}
                return

    def _note_replaced_scores(self) -> None:
        folder, attempt = self._folder.now(), self._segment.attempt
        sources = sources_of([*folder.segments(0), *folder.attached()])
        sources[attempt] = self._recorder.writer
        ends = {number: source.size() for number, source in sources.items()}
        curves = Curves(folder, 0, sources, {n: end for n, end in ends.items() if n != attempt})
        changes = curves.advance(ends)
        if changes:
            names = sorted({name for change in changes for name in change.names})
            listed = ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
            low, high = min(c.low for c in changes), max(c.high for c in changes)
            where = f"step {low}" if low == high else f"steps {low} to {high}"
            warn(
                f"this job's values of {listed} take the place of earlier ones at {where} in "
                f"{folder.path}. Those stay readable with all=True."
            )
