"""What a run does in the background, so that the training's thread does none of it."""

from __future__ import annotations

import contextlib

from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._model.records import Level
from burn_telemetry._process.periodic import Periodic, PeriodicTask
from burn_telemetry._read.summary import SummaryBuilder, store_summary, summarize
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.other_ranks import OtherRanks


class Upkeep:
    def __init__(
        self,
        journal: OpenJournal,
        ranks: OtherRanks,
        sampler: SystemSampler | None,
        sample_every: float | None,
    ) -> None:
        self._journal = journal
        self._sampler = sampler
        recorder = journal.recorder
        tasks: list[PeriodicTask] = [
            (0.25, recorder.poll),
            (0.25, journal.child_logs.collect),
            (1.0, recorder.media.compact),
            (2.0, journal.retry),
            (5.0, journal.warn_if_gone),
            (300.0, ranks.warn_if_alone),
        ]
        self._summary = None
        if not journal.segment.rank and journal.past is None and not journal.attached:
            self._summary = SummaryBuilder(journal.folder, journal.writer)
            tasks.append((5.0, self._summary.advance))
        if sample_every:
            tasks.append((sample_every, self._sample))
        self._thread = Periodic(tasks, "bt-upkeep")
        self.start = self._thread.start

    def stop(self, timeout: float, *, hurried: bool) -> None:
        """Unless `hurried`, it also does the work that only saves space or time later."""
        if not self._thread.stop(timeout):
            return
        journal, folder = self._journal, self._journal.folder
        if self._sampler is not None:
            self._sampler.close()
        if hurried or journal.writer.failing:
            return
        journal.recorder.media.compact()
        with contextlib.suppress(OSError):  # the summary is only a cache
            if self._summary is not None and not journal.writer.dropped:
                self._summary.advance()
                store_summary(folder, self._summary.summary)
            elif not journal.segment.rank and not journal.attached:
                store_summary(folder, summarize(folder, folder.segments()))

    def _sample(self) -> None:
        if self._sampler is not None:
            self._journal.recorder.note(self._sampler.sample(), Level.BATCH)
