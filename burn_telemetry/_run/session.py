"""A run in the process that opened it: its parts, put together."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._destinations.base import Destination
from burn_telemetry._health.monitor import Monitor
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._journal.code import LateImports
from burn_telemetry._journal.layout import Segment
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.endings import Ending
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._run.artifacts import Artifacts
from burn_telemetry._run.earlier_attempts import EarlierAttempts
from burn_telemetry._run.journal import OpenJournal
from burn_telemetry._run.left_open import LeftOpen
from burn_telemetry._run.lineage import Lineage
from burn_telemetry._run.metering import Metering
from burn_telemetry._run.other_ranks import OtherRanks
from burn_telemetry._run.outcome import Outcome
from burn_telemetry._run.shutdown import Shutdown
from burn_telemetry._run.upkeep import Upkeep

if TYPE_CHECKING:
    from burn_telemetry._remote.fetch.workplace import Workplace
    from burn_telemetry._run.remote_start import RemoteStart


class Session:
    def __init__(
        self,
        identity: RunIdentity,
        role: str | None,
        segment: Segment,
        destinations: Mapping[str, Destination],
        settings: Telemetry,
        redactor: Redactor,
        signals: SignalWatch,
        sampler: SystemSampler | None,
        remote: RemoteStart | Workplace | None = None,
    ) -> None:
        self.identity = identity
        #: What the ranks that this process starts know it by, if they are to join it.
        self.role = role
        self.segment = segment
        self.settings = settings
        self.destinations = destinations
        self.redactor = redactor
        #: How often `run.child` was given each set of keywords.
        self.children: Counter[str] = Counter()

        served = {k: d for k, d in destinations.items() if not segment.rank or d.ranks == "all"}
        self._journal = journal = OpenJournal(identity, segment, served, redactor, settings)
        self.folder, self.recorder = journal.folder, journal.recorder
        #: Whether it only adds to another job's run.
        self.attached = journal.attached
        self._earlier = earlier = EarlierAttempts(journal, changed_code=identity.changed_code)
        self.lineage = Lineage(self.folder, self.recorder, background=True)
        self.metering = Metering(
            self.recorder, earlier.names, settings.metrics, world_size=identity.world_size
        )
        self.artifacts = Artifacts(self.folder, segment, self.recorder, settings, self.lineage)
        self.artifacts.take_over(earlier.facts())
        self.outcome = Outcome(journal)
        self.left_open = LeftOpen(journal, self.outcome)
        self._dispatcher = dispatcher = Dispatcher(
            served,
            identity,
            earlier.sources | {segment.attempt: journal.writer},
            patience=settings.close_timeout,
            redactor=redactor,
            on_failure=self.recorder.fail if settings.strict else None,
        )
        #: The upload to `telemetry.remote`.
        self.mirror = (
            remote.mirror(self.folder, segment, self.recorder.media.id) if remote else None
        )
        may_span_nodes = identity.world_size > 1 and not journal.attached
        ranks = OtherRanks(
            self.folder,
            segment,
            destinations,
            share_a_disk=remote is None,
            ask_bucket=self.mirror.statuses if self.mirror and may_span_nodes else None,
        )
        imports = LateImports(self.folder, identity.environment.get("code", {}), redactor)
        upkeep = Upkeep(
            journal, dispatcher, ranks, signals, sampler, settings, imports, self.left_open
        )
        monitor = None
        if not journal.attached:
            monitor = Monitor(
                identity, self.folder, segment, self.recorder, settings, dispatcher.stopped
            )
        self.shutdown = Shutdown(
            journal,
            earlier,
            self.metering,
            self.lineage,
            dispatcher,
            ranks,
            upkeep,
            monitor,
            self.mirror,
            settings,
        )
        dispatcher.start()
        upkeep.start()
        if monitor is not None:
            monitor.start()

    def flush(self, timeout: float | None) -> bool:
        started = time.monotonic()
        copied = self.recorder.settle(self.settings.close_timeout if timeout is None else timeout)
        self._journal.collect_children()
        left = None if timeout is None else timeout - (time.monotonic() - started)
        taken = self._dispatcher.flush(left) and copied
        if self.mirror is None:
            return taken
        left = None if timeout is None else timeout - (time.monotonic() - started)
        return self.mirror.flush(left) and taken

    def before_rewind(self) -> None:
        """What children have logged so far has to be in the journal, to be taken back too."""
        self._journal.collect_children()
        self._earlier.expect_redoing()

    def expect_children(self) -> None:
        self._journal.expect_children()

    def note_signal(self, number: int) -> None:
        self.outcome.note_signal(number)
        self.shutdown.note_signal(number)

    def note_arrival(self, number: int) -> None:
        """Of a signal that the main thread has not got to yet."""
        self._journal.show_signal(number)

    def begin_close(self, ending: Ending) -> None:
        stopping = ending.status in ("interrupted", "preempted") or self.outcome.signal_is_recent
        self.shutdown.begin(ending, hurried=stopping)
