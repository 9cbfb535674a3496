"""All the workers of one rank: waiting for them, and saying what went wrong."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
import queue
import shlex
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.bookmark import Position, backlog
from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._delivery.isolation import HelperLost
from burn_telemetry._delivery.recipes import judges_its_options
from burn_telemetry._delivery.refusals import describe_refusals
from burn_telemetry._delivery.served_run import ServedRun
from burn_telemetry._delivery.sources import FolderSource
from burn_telemetry._delivery.worker import Worker
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.held import HeldFolder
from burn_telemetry._journal.scan import FileSource, JournalSource, Scanner
from burn_telemetry._model.errors import ConfigError, DeliveryError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import Once, logger, printable, warn_of_loss

_HUNG_AFTER = 60.0
_PROGRESS_INTERVAL = 2.0
# A call is busy while it uses this share of a core, which is more than a loop that polls. A helper
# has a low priority, and gets less on a crowded machine. It is judged after each `_LEAST_CPU` s.
_BUSY_SHARE, _BUSY_SHARE_OF_A_HELPER, _LEAST_CPU = 0.02, 0.005, 0.005
# How long a call may be busy without progress: in CPU seconds for each of patience, and in seconds.
_CPU_PER_PATIENCE, _LONGEST_COMPUTING = 30, 600.0
_UNREACHED_FOR, _WAIT_FOR_THE_HUNG = 300.0, 0.25

#: Addresses that an earlier job of this process could not reach: when, and whether they hung.
_unreached: dict[str, tuple[float, bool]] = {}


class _Activity:
    """When a worker last showed that it does not hang: by making progress, or by computing.

    A call that encodes a long video reports nothing, but it uses the processor. So does an endless
    loop, and so computing counts only up to a limit, which starts afresh with real progress.
    """

    def __init__(self, worker: Worker, patience: float) -> None:
        self._worker = worker
        self._share = (
            _BUSY_SHARE_OF_A_HELPER if worker.destination.needs_own_process else _BUSY_SHARE
        )
        self._most_cpu = _CPU_PER_PATIENCE * patience
        self._most_seconds = max(_LONGEST_COMPUTING, self._most_cpu)
        self._error = worker.pulse.error
        self._progressed = worker.pulse.progressed
        self._cpu_at_progress = self._cpu = worker.cpu_seconds()
        self._looked = self._began = time.monotonic()
        self._computed = -math.inf

    def latest(self) -> float:
        """The monotonic time of the latest sign. Only what happens between calls to it is seen."""
        worker, now, cpu = self._worker, time.monotonic(), self._worker.cpu_seconds()
        if worker.pulse.progressed != self._progressed:
            self._progressed = self._began = worker.pulse.progressed
            self._cpu_at_progress, self._error = cpu, worker.pulse.error
        # The try that was under way may finish. Later ones would compute only to fail again.
        keeps_failing = worker.pulse.error is not None and worker.pulse.error is not self._error
        within_limit = (
            cpu - self._cpu_at_progress < self._most_cpu and now - self._began < self._most_seconds
        )
        if cpu - self._cpu >= _LEAST_CPU:
            busy = cpu - self._cpu >= self._share * (now - self._looked)
            if busy and within_limit and not keeps_failing:
                self._computed = now
            self._cpu, self._looked = cpu, now
        return max(self._progressed, self._computed)


class Dispatcher:
    """Serves `destinations` from `sources`, the journals of one rank by attempt."""

    def __init__(
        self,
        destinations: Mapping[str, Destination],
        run: RunIdentity,
        sources: Mapping[int, JournalSource],
        *,
        patience: float,
        redactor: Redactor,
        on_failure: Callable[[DeliveryError], None] | None = None,
    ) -> None:
        self._folder = HeldFolder(run.dir, run.id)
        self._sources = sources = {
            attempt: FolderSource(self._folder, run.rank, attempt)
            if isinstance(source, FileSource)
            else source
            for attempt, source in sources.items()
        }
        self._patience = patience
        self._redactor = redactor
        self._on_failure = on_failure
        self._once = Once()
        self._deadline = math.inf
        self._waiters: set[queue.SimpleQueue[None]] = set()
        self.workers: list[Worker] = []
        for key, destination in destinations.items():
            config = copy.deepcopy(run.config)  # one may edit it before passing it to its backend
            own = ServedRun.of(run, key=key, config=config)
            worker = Worker(
                destination,
                own,
                sources,
                Cursor.of(self._folder, run.rank, key, destination, redactor),
                patience=patience,
                on_change=self._notify,
                on_error=self._report,
            )
            own.on_wait = partial(self.flush, only=worker)
            self.workers.append(worker)
        self._activity = {worker: _Activity(worker, patience) for worker in self.workers}

    def start(self, *, resend: bool = False) -> None:
        """With `resend`, what was refused goes first."""
        for worker in self.workers:
            worker.start(resend=resend)

    def flush(self, timeout: float | None = None, only: Worker | None = None) -> bool:
        """Whether everything logged so far was taken, in `timeout` or else before a stall."""
        workers = self.workers if only is None else [only]
        attempt = max(self._sources)
        end = Position(attempt, self._sources[attempt].size())
        rounds = {worker: worker.wake() for worker in workers}

        def awaited(worker: Worker) -> bool:
            if worker.done or (
                worker.pulse.error and self._on_failure
            ):  # which is about to be raised
                return False
            return worker.pulse.delivered < end or worker.answered < rounds[worker]

        self._wait(
            lambda: list(filter(awaited, workers)),
            limit=math.inf if timeout is None else timeout,
            patience=lambda _: self._patience if timeout is None else math.inf,
        )
        return all(worker.pulse.delivered >= end for worker in workers)

    def finish(self, status: str, error: str | None, ended: float | None) -> None:
        """Says that the journal is complete."""
        for worker in self.workers:
            worker.run.error, worker.run.ended = error, ended
            worker.finish(status)

    def close(self, limit: float = math.inf, *, advise: bool = True) -> list[str]:
        """Waits for the workers after `finish`; returns the destinations that fell short."""
        try:
            self._wait(self._unfinished, limit=limit, patience=self._patience_at_close, show=True)
        finally:
            for worker in self._unfinished():
                worker.abandon()
            short = [worker for worker in self.workers if worker.cursor.progress.closed is None]
            for worker in self.workers:
                if worker not in short or worker.pulse.reached:
                    _unreached.pop(worker.cursor.recipe.address, None)
                elif worker.run.sweep and not self._was_unreached(worker):
                    _unreached[worker.cursor.recipe.address] = (
                        time.monotonic(),
                        not worker.pulse.error,
                    )
            if short and advise:
                self._advise(short)
        # Give those that were only waiting to retry a moment to let go of their files.
        deadline = time.monotonic() + 0.2
        for worker in self.workers:
            if worker.pulse.busy_since is None:
                worker.join(max(0.0, deadline - time.monotonic()))
            if advise and (refused := describe_refusals(worker.cursor.progress.refusals)):
                command = self._command([worker], "--retry-refused")
                warn_of_loss(f"{worker.key} {refused}. To send them again, run: {command}")
        self._folder.release()
        return [worker.key for worker in short]

    def cut_short(self, deadline: float) -> None:
        """Ends all waiting by this monotonic time. Safe in a signal handler."""
        self._deadline = min(self._deadline, deadline)
        self._notify()

    def watch(self) -> None:
        """Reports destinations that hang."""
        for worker in self.workers:
            limit = max(_HUNG_AFTER, self._patience)
            if self._silent_for(worker) > limit:
                self._report(worker, TimeoutError(f"no answer for {limit:.0f} s"))

    def stopped(self) -> dict[str, str]:
        """By key, why each destination has stopped or has long made no progress."""
        found = {}
        for worker in self.workers:
            error, trouble = worker.pulse.error, worker.cursor.progress.trouble
            for_good = worker.done or getattr(error, "retry_after", None) == math.inf
            if error and (for_good or time.monotonic() - worker.pulse.progressed > _HUNG_AFTER):
                found[worker.key] = trouble or "it keeps failing"
            elif self._silent_for(worker) > _HUNG_AFTER:
                found[worker.key] = f"no answer for {_HUNG_AFTER:.0f} s"
        return found

    def shortfall(self, worker: Worker) -> str:
        cause = "it kept failing" if worker.pulse.error else "it did not finish in time"
        share = self._share(worker, worker.cursor.progress.position)
        if share == "100%":
            return f"{cause}, and has not confirmed the end of the run"
        return f"{cause}, with {share} of the run delivered"

    def _silent_for(self, worker: Worker) -> float:
        """Seconds for which the call under way has shown no sign of life; 0 between calls."""
        since, sign = worker.pulse.busy_since, self._activity[worker].latest()
        return 0.0 if since is None else time.monotonic() - max(since, sign)

    def _patience_at_close(self, worker: Worker) -> float:
        """A sweep does not wait out a backend that is down, job after job. `sync` has the rest."""
        if worker.run.sweep is None or worker.pulse.reached:
            return self._patience
        if not self._was_unreached(worker):
            return self._patience / 5 if worker.pulse.error else self._patience
        if worker.pulse.error:
            return 0.0
        hung = _unreached[worker.cursor.recipe.address][1]
        return min(self._patience, _WAIT_FOR_THE_HUNG) if hung else self._patience

    def _was_unreached(self, worker: Worker) -> bool:
        since, _ = _unreached.get(worker.cursor.recipe.address, (-math.inf, False))
        return time.monotonic() - since < _UNREACHED_FOR

    def _unfinished(self) -> list[Worker]:
        return [worker for worker in self.workers if not worker.done]

    def _wait(
        self,
        pending: Callable[[], list[Worker]],
        *,
        limit: float,
        patience: Callable[[Worker], float],
        show: bool = False,
    ) -> None:
        started = shown = time.monotonic()
        changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        activity = {worker: _Activity(worker, self._patience) for worker in self.workers}
        self._waiters.add(changes)
        try:
            while workers := pending():
                now = time.monotonic()
                stall = max(max(started, activity[w].latest()) + patience(w) for w in workers)
                left = min(started + limit, stall, self._deadline) - now
                if left <= 0:
                    return
                if show and now - shown >= _PROGRESS_INTERVAL:
                    shown = now
                    self._show(workers)
                with contextlib.suppress(queue.Empty):  # no news: look at the clock again
                    changes.get(timeout=min(left, _PROGRESS_INTERVAL / 4))
        finally:
            self._waiters.discard(changes)

    def _notify(self) -> None:
        for waiter in list(self._waiters):
            waiter.put(None)

    def _share(self, worker: Worker, position: Position) -> str:
        try:
            sizes = {attempt: source.size() for attempt, source in self._sources.items()}
            # The start record is most of a short run's journal, and passing it delivers nothing.
            start = Scanner(self._sources[min(sizes)]).read(1)
        except OSError:
            return "an unknown share"
        total, behind = sum(sizes.values()) - sum(map(len, start)), backlog(sizes, position)
        if (
            behind
            and position == worker.cursor.progress.position
            and not worker.cursor.progress.took_any
        ):
            return "0%"
        return f"{max(0, 100 - math.ceil(100 * behind / max(1, total)))}%"

    def _show(self, workers: list[Worker]) -> None:
        shares = ", ".join(f"{w.key} {self._share(w, w.pulse.written)}" for w in workers)
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # stderr is closed or busy
            print(printable(f"burn-telemetry: delivering: {shares}"), file=sys.stderr, flush=True)

    def _advise(self, short: list[Worker]) -> None:
        parts = [f"{worker.key}: {self.shortfall(worker)}" for worker in short]
        advice = f"To deliver the rest from the journal, run: {self._command(short)}"
        if self._folder.locate() is None:
            advice = "The run's folder is gone, and the rest with it."
        warn_of_loss(f"undelivered: {'; '.join(parts)}. {advice}")

    def _command(self, workers: list[Worker], *flags: str) -> str:
        path = self._folder.path
        trust = False
        with contextlib.suppress(OSError):  # the disk is failing; sync will ask for it if need be
            trust = any(
                not judges_its_options(worker.cursor.recipe.target)
                or _needs_trust_elsewhere(worker, path)
                for worker in workers
                if not worker.cursor.recipe.transient
            )
        return shlex.join(["burn-telemetry", "sync", str(path), *flags, *["--trust"] * trust])

    def _report(self, worker: Worker, error: BaseException) -> str:
        ours = isinstance(error, DeliveryError | HelperLost)
        cause = self._redactor.text(str(error) if ours else f"{type(error).__name__}: {error}")
        message = f"destination {worker.key!r} failed: {cause[:1000]}"
        # A refusal is news even after an outage was reported.
        refusal = isinstance(error, DeliveryError) and (
            error.permanent or error.retry_after == math.inf
        )
        if self._once.warn((worker.key, refusal), f"{message} (its records stay in the journal)"):
            trace = "".join(traceback.format_exception(error))
            logger.debug("%s", self._redactor.text(trace))
            if self._on_failure is not None:
                failure = DeliveryError(message)
                failure.__cause__ = error
                self._on_failure(failure)
        return cause[:300]


def _needs_trust_elsewhere(worker: Worker, run_dir: Path) -> bool:
    """Whether `sync` would ask for it in a shell that lacks the job's variables and folder."""
    destination = worker.destination
    if worker.cursor.recipe.ambient:
        with contextlib.suppress(ConfigError):  # an address lost its secret: `sync` asks for that
            destination = dataclasses.replace(destination, **worker.cursor.recipe.ambient)
    return bool(destination.needs_trust(run_dir))
