"""What a run does in the background, so that the training's thread does none of it."""

from __future__ import annotations

from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._journal.code import LateImports
from burn_telemetry._model.records import Level
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL
from burn_telemetry._process.periodic import Periodic, PeriodicTask
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._read.summary import SummaryKeeper
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.left_open import LeftOpen
from burn_telemetry._run.other_ranks import OtherRanks


class Upkeep:
    def __init__(
        self,
        journal: OpenJournal,
        dispatcher: Dispatcher,
        ranks: OtherRanks,
        signals: SignalWatch,
        sampler: SystemSampler | None,
        settings: Telemetry,
        imports: LateImports,
        left_open: LeftOpen,
    ) -> None:
        self._journal = journal
        self._sampler = sampler
        self._imports = imports
        recorder = journal.recorder
        tasks: list[PeriodicTask] = [
            (0.25, recorder.poll),
            (0.25, left_open.poll),
            (0.25, journal.collect_children),
            (1.0, recorder.media.compact),
            (1.0, imports.save),
            (2.0, journal.retry),
            (5.0, journal.warn_if_gone),
            (300.0, ranks.warn_if_alone),
        ]
        self._summary = None
        if not journal.attached:
            self._summary = SummaryKeeper(journal.folder, journal.segment, journal.writer)
            tasks.append((0.25, self._summary.advance))
        if sampler is not None and (every := settings.system_metrics):
            tasks.append((every, lambda: recorder.note(sampler.sample(), Level.BATCH)))
        self._work = Periodic(tasks, "bt-upkeep")
        # On a thread of their own, so that a slow disk cannot delay these.
        urgent: list[PeriodicTask] = [
            (0.25, signals.poll),
            (HEARTBEAT_INTERVAL, journal.beat),
            (5.0, dispatcher.watch),
        ]
        self._watch = Periodic(urgent, "bt-watch")

    def start(self) -> None:
        self._watch.start()
        self._work.start()

    def finish(self, timeout: float, *, hurried: bool) -> None:
        """Unless `hurried`, it also does the work that only saves space or time later."""
        if not self._work.stop(timeout):
            return
        self._imports.save()
        if self._sampler is not None:
            self._sampler.close()
        if not (hurried or self._journal.writer.failing):
            self._journal.recorder.media.compact()
            if self._summary is not None:
                self._summary.finish()

    def stop_watching(self) -> None:
        self._watch.stop(1.0)
