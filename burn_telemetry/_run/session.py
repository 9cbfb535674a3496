"""One process's time as the writer of a run: from the start record to the last delivery."""

from __future__ import annotations

import contextlib
import math
import shlex
import signal
import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.dispatcher import Dispatcher
from burn_telemetry._destinations.base import Destination
from burn_telemetry._health.system_metrics import SystemSampler
from burn_telemetry._journal.child_logs import adopt_orphans
from burn_telemetry._journal.files import read_json
from burn_telemetry._journal.frames import EVENT, FORMAT_VERSION, json_frame
from burn_telemetry._journal.layout import RunFolder, Segment
from burn_telemetry._journal.media import MediaStore
from burn_telemetry._journal.scan import FileSource, JournalSource
from burn_telemetry._journal.writer import Writer
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._model.records import Level
from burn_telemetry._model.settings import Telemetry
from burn_telemetry._process.endings import Ending, ending_for
from burn_telemetry._process.heartbeat import HEARTBEAT_INTERVAL, Heartbeat, is_local
from burn_telemetry._process.periodic import Periodic, PeriodicTask
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._read.state import END_WINDOW, ending_of, latest, overall
from burn_telemetry._read.summary import SummaryBuilder, store_summary, summarize
from burn_telemetry._run.child_logs import Inbox
from burn_telemetry._run.recorder import Recorder
from burn_telemetry._run.resume import Past

# As JSON a character takes up to 12 bytes.
_LONGEST_ERROR = END_WINDOW // 12 - 100
# How long a rank that has finished waits to hear how the others end.
_RANKS_TIMEOUT = 2.0


class Session:
    def __init__(
        self,
        info: RunIdentity,
        segment: Segment,
        destinations: Mapping[str, Destination],
        settings: Telemetry,
        redactor: Redactor,
        signals: SignalWatch,
        sampler: SystemSampler | None,
    ) -> None:
        self._folder = folder = RunFolder(info.dir)
        self._segment = segment
        self._settings = settings
        self.close_timeout = settings.close_timeout
        self._signals = signals
        self._sampler = sampler
        self._signal: int | None = None
        self._deadline = math.inf
        self._ending: Ending | None = None
        self._handed_over = False
        self._closed = False
        self._once = Once()

        earlier = [s for s in folder.segments(segment.rank) if s.attempt < segment.attempt]
        self._heartbeat = Heartbeat(segment.heartbeat)
        for ended in filter(_died_open, earlier):
            adopt_orphans(folder, ended)
        self._writer = writer = Writer(segment.path)
        writer.append(_start_frame(info, segment))
        self.past = Past(folder, earlier) if earlier else None
        self.recorder = Recorder(
            writer, MediaStore(folder.media), redactor, settings.strict, self.past
        )
        self.inbox = Inbox(folder, segment, self.recorder)
        self._summary_builder = (
            SummaryBuilder(folder, writer) if not segment.rank and not earlier else None
        )

        sources: dict[int, JournalSource] = {s.attempt: FileSource(s.path) for s in earlier}
        self.dispatcher = Dispatcher(
            {k: d for k, d in destinations.items() if not segment.rank or d.ranks == "all"},
            info,
            sources | {segment.attempt: writer},
            patience=settings.close_timeout,
            redactor=redactor,
            on_failure=self.recorder.fail if settings.strict else None,
        )
        # Two threads, so that a slow disk cannot delay a pulse or the answer to a signal.
        self._watchman = Periodic(
            [
                (0.25, signals.poll),
                (HEARTBEAT_INTERVAL, self._heartbeat.beat),
                (5.0, self.dispatcher.watch),
            ],
            "bt-watch",
        )
        self._keeper = Periodic(self._chores(), "bt-chores")

    def start(self) -> None:
        self.dispatcher.start()
        self._watchman.start()
        self._keeper.start()

    def flush(self, timeout: float | None) -> bool:
        started = time.monotonic()
        copied = self.recorder.settle(self.close_timeout if timeout is None else timeout)
        self.inbox.collect()
        left = None if timeout is None else timeout - (time.monotonic() - started)
        with self._unlocked():
            return self.dispatcher.flush(left) and copied

    def note_signal(self, number: int) -> None:
        self._signal = number
        self.recorder.note_signal()
        self.note_arrival(number)
        if self._ending is not None:  # in the middle of the close
            again = number == signal.SIGINT and self._deadline != math.inf
            self._close_within(0.0 if again else self.close_timeout)

    def note_arrival(self, number: int) -> None:
        self._heartbeat.note_signal(signal.Signals(number).name)

    def ending_for(self, error: BaseException | None) -> Ending:
        self._signals.poll(act=False)
        went_on = self.recorder.steps_since_signal is None
        return ending_for(error, None if went_on else self._signal)

    def begin_closing(self, ending: Ending) -> None:
        """Ends the journal. A signal handler may call this again, at any point of a close."""
        timeout, recorder = self.close_timeout, self.recorder
        if ending.status in ("interrupted", "preempted") or recorder.steps_since_signal is not None:
            self._close_within(timeout)
        if self._ending is None:
            try:
                recorder.settle(min(timeout, self._left() / 2), give_up=True)
                self.inbox.collect(last=True)
            finally:
                self._end_journal(ending)
        if not self._handed_over and self._ending is not None:
            endings = self._other_ranks(wait=self._ending.status == "finished")
            self._check_rank_zero(endings, self._ending)
            endings[self._segment.rank] = {**self._ending._asdict(), "time": self._ended}
            self.dispatcher.finish(*overall(endings), self._ended)
            self._handed_over = True

    def finish_closing(self) -> None:
        """Waits for the destinations. Raises in strict mode if one of them failed."""
        if self._closed:
            return
        with self._unlocked():
            short = self._await_workers()
        if short and self._settings.strict:
            self.recorder.fail(DeliveryError(f"not everything reached {', '.join(short)}"))

    def _close_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self.dispatcher.cut_short(self._deadline)

    def _await_workers(self) -> list[str]:
        try:
            if self._keeper.stop(min(self._left() / 4, self.close_timeout)):
                self._tidy()
        except BaseException:
            self._close_within(0.0)  # a second Ctrl-C
            raise
        finally:
            try:
                short = self.dispatcher.close()
            finally:
                self._closed = True
                self._watchman.stop(1.0)
                self._heartbeat.stop()
        return short

    @contextlib.contextmanager
    def _unlocked(self) -> Iterator[None]:
        """A signal handler runs in the middle of `log`, whose lock the workers need for reading."""
        lock, held = self.recorder.lock, 0
        with contextlib.suppress(RuntimeError):  # raised when this thread does not hold it
            while True:
                lock.release()
                held += 1
        try:
            yield
        finally:
            for _ in range(held):
                lock.acquire()

    def _other_ranks(self, *, wait: bool) -> dict[int, dict[str, Any]]:
        """The endings of the ranks that have ended, by rank."""
        own = self._segment
        # With `ranks: all`, only rank zero waits: the others would read every journal for long.
        patience = _RANKS_TIMEOUT if wait and not own.rank and self.dispatcher.workers else 0.0
        deadline = time.monotonic() + min(patience, self.close_timeout)
        running = [s for s in latest(self._folder.segments()) if s.attempt >= own.attempt]
        if own.rank and not self.dispatcher.workers:
            running = [segment for segment in running if not segment.rank]
        ended: dict[int, dict[str, Any]] = {own.rank: {}}
        while running := [segment for segment in running if segment.rank not in ended]:
            endings = {segment.rank: ending_of(segment) for segment in running}
            ended |= {rank: end for rank, end in endings.items() if end["status"] != "running"}
            if time.monotonic() >= min(deadline, self._deadline):
                break
            time.sleep(0.02)
        return ended

    def _check_rank_zero(self, endings: Mapping[int, Mapping[str, Any]], own: Ending) -> None:
        if own.status == "finished":
            self._miss_rank_zero()
        elif endings.get(0, {}).get("status") == "finished":
            warn(
                f"rank {self._segment.rank} has {own.status} as its status, but rank 0 has already "
                "finished. To give the destinations the true status, run: "
                f"burn-telemetry sync {shlex.quote(str(self._folder.path))}"
            )

    def _miss_rank_zero(self) -> None:
        if self._segment.rank and not self._folder.segments(0):
            self._once.warn(
                "alone",
                f"this process is rank {self._segment.rank}, but no rank 0 has joined its run yet, "
                "and only rank 0 delivers by default. The ranks of a job need the same config and "
                "working folder. For independent jobs, start each with RANK=0 WORLD_SIZE=1.",
            )

    def _left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def _end_journal(self, ending: Ending) -> None:
        recorder, writer = self.recorder, self._writer
        error = ending.error and _shorten(recorder.redactor.text(ending.error))
        with recorder.lock:
            if self._ending is not None:
                return
            self._ended = time.time()
            end = {"type": "end", "time": self._ended, "status": ending.status, "error": error}
            recorder.close()
            writer.repeat_shapes()
            writer.append(json_frame(EVENT, end))
            self._ending = Ending(ending.status, error)
            lost = writer.close()
        if writer.failing:
            self._heartbeat.note_end(end)
        if lost:
            warn(f"{lost} records were dropped from the journal, as the disk did not take them.")

    def _chores(self) -> list[PeriodicTask]:
        chores: list[PeriodicTask] = [
            (0.25, self.recorder.poll),
            (0.25, self.inbox.collect),
            (1.0, self.recorder.media.compact),
            (2.0, self._writer.retry),
            (300.0, self._miss_rank_zero),
        ]
        if self._summary_builder is not None:
            chores.append((5.0, self._summary_builder.advance))
        if self._sampler is not None and self._settings.system_metrics:
            chores.append((self._settings.system_metrics, partial(self._sample, self._sampler)))
        return chores

    def _sample(self, sampler: SystemSampler) -> None:
        values, recorder = sampler.sample(), self.recorder
        with recorder.lock:
            if not recorder.closed:
                recorder.store(recorder.here(Level.BATCH), values, {})

    def _tidy(self) -> None:
        """Work that only saves space or time later, and so is skipped when time is short."""
        if self._sampler is not None:
            self._sampler.close()
        if self._deadline != math.inf or self._writer.failing:
            return
        self.recorder.media.compact()
        with contextlib.suppress(OSError):
            if self._summary_builder is not None and not self._writer.dropped:
                self._summary_builder.advance()
                store_summary(self._folder, self._summary_builder.summary)
            elif not self._segment.rank:
                store_summary(self._folder, summarize(self._folder, self._folder.segments()))


def _died_open(segment: Segment) -> bool:
    """After a requeue, the pulse of a writer on another node may not have run out yet."""
    status = ending_of(segment)["status"]
    return status == "killed" or (
        status == "running" and not is_local(read_json(segment.heartbeat) or {})
    )


def _start_frame(info: RunIdentity, segment: Segment) -> bytes:
    names = ("id", "name", "started", "project", "tags", "config", "overrides", "environment")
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
