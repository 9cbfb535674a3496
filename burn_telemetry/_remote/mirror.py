"""An open run's upload, as the training's process sees it: it asks, and waits while bytes move."""

from __future__ import annotations

import contextlib
import math
import queue
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.formatting import byte_size
from burn_telemetry._model.notices import warn, warn_of_loss
from burn_telemetry._remote.helper import Helper
from burn_telemetry._remote.place import media_mark, own_folder
from burn_telemetry._remote.rounds import Report, Wish
from burn_telemetry._remote.uploading import Share

_POLL, _POLL_WHILE_WAITING = 2.0, 0.02
_TROUBLE_WORTH_A_WARNING = 60.0
# How long a helper may take to start on a busy machine.
_START = 60.0
_MOST_DEATHS = 5


class Mirror:
    """`helper` is the one that has claimed the run, if any. `first` is for `Service.upload`.

    Its methods take no lock, as a signal handler may call them in the middle of one another.
    """

    def __init__(
        self,
        folder: RunFolder,
        share: Share,
        patience: float,
        helper: Helper | None = None,
        first: tuple[dict[str, Any], dict[str, Any]] = ({}, {}),
    ) -> None:
        self._folder = folder
        self._share = share
        self._patience = patience
        self._helper = helper
        self._first = first
        self._wish = Wish(share.folder)
        self._report = Report()
        #: The wish with which the journal ended.
        self._ending = math.inf
        self._started_at: float | None = time.monotonic()
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._is_over = self._has_warned = False
        #: For each call of `statuses` that waits: its deadline, and where the answer goes.
        self._askers: deque[tuple[float, queue.SimpleQueue[dict[int, str] | None]]] = deque()
        #: Whether the job will add to the run after the close, and then call `leave`.
        self.stays = False
        with contextlib.suppress(OSError):  # the folder's keeper then sends the media as well
            own_folder(share.folder).mkdir(exist_ok=True)
            media_mark(share.folder, share.place.claim, share.media_id).touch()
        threading.Thread(target=self._main, name="bt-remote", daemon=True).start()

    def follow_note(self, path: Path) -> None:
        """Also uploads the note of the run's job in its sweep."""
        self._ask(job_note=path)

    def hurry(self) -> None:
        self._ask(hurried=True)

    def note_end(self, status: str) -> None:
        """Call it once the journal has its end record."""
        self._ending = self._ask(status=status)

    def statuses(self, timeout: float) -> dict[int, str] | None:
        """What the store says of each rank of this start. None if it does not answer in time."""
        answer: queue.SimpleQueue[dict[int, str] | None] = queue.SimpleQueue()
        if self._is_over or self._report.trouble:
            return None
        self._askers.append((time.monotonic() + timeout, answer))
        self._wakes.put(None)
        with contextlib.suppress(queue.Empty):
            return answer.get(timeout=timeout)
        return None

    def flush(self, timeout: float | None) -> bool:
        if self._is_over:
            return self._report.done >= self._ending
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        return self._await(
            self._ask(), lambda: deadline, self._patience if timeout is None else None
        )

    def close(self, deadline: Callable[[], float]) -> bool:
        """Whether all of the run is in the store. If not, it says what is left."""
        return self._finish(deadline, leaving=not self.stays)

    def leave(self) -> None:
        self.stays = False
        if self._wish.closed and not self._is_over:
            deadline = time.monotonic() + self._patience if self._wish.hurried else math.inf
            self._finish(lambda: deadline, leaving=True)

    def hand_over(self, other: Mirror) -> None:
        """The job goes on in the run of `other`, and adds nothing more to this one."""
        other.stays = self.stays
        if self._wish.job_note is not None:
            other.follow_note(self._wish.job_note)
        self.leave()

    def _finish(self, deadline: Callable[[], float], *, leaving: bool) -> bool:
        is_whole, was_over = False, self._is_over
        try:
            if not was_over:
                number = self._ask(closed=True, leaving=leaving)
                is_whole = self._await(number, deadline, self._patience)
        finally:
            if leaving or not is_whole:
                self._stop()
            if not is_whole and not self._has_warned:
                self._has_warned = True
                self._say_what_is_left()
        return self._report.done >= self._ending

    def _ask(self, **changes: Any) -> int:
        wish = self._wish = self._wish._replace(number=self._wish.number + 1, **changes)
        self._wakes.put(None)
        return wish.number

    def _await(self, number: int, deadline: Callable[[], float], patience: float | None) -> bool:
        progress, moved_at = self._report.progress, time.monotonic()
        while self._report.done < number and not self._is_over:
            now, started_at = time.monotonic(), self._started_at
            if self._report.progress != progress or (started_at and now < started_at + _START):
                progress, moved_at = self._report.progress, now
            if now > deadline() or (patience is not None and now > moved_at + patience):
                break
            time.sleep(_POLL_WHILE_WAITING / 2)
        return self._report.done >= number

    def _stop(self) -> None:
        self._is_over = True
        self._wakes.put(None)
        if helper := self._helper:
            helper.kill()

    def _main(self) -> None:
        for deaths in range(_MOST_DEATHS):
            try:
                helper = self._helper = self._helper or Helper(self._share.place.url)
                try:
                    helper.call("upload", self._share._replace(generation=deaths), *self._first)
                    self._follow(helper)
                finally:
                    self._helper = None
                    helper.close()
            except (TelemetryError, OSError) as error:
                if not self._is_over:
                    self._report = self._report._replace(trouble=str(error))
            if self._is_over:
                return
            self._started_at = time.monotonic()
        self._is_over = True
        warn_of_loss(f"the run is no longer uploaded: {self._report.trouble}. Training goes on.")

    def _follow(self, helper: Helper) -> None:
        fine_at, has_warned = time.monotonic(), False
        while not self._is_over:
            report: Report = helper.call("report", self._wish._replace(folder=self._folder.path))
            self._report, self._started_at = report, None
            if report.replaced:
                self._is_over = self._has_warned = True
                warn_of_loss(
                    f"another start has taken over {self._share.place.address}, so what this "
                    f"process logs from now on stays in {self._folder.path}."
                )
            elif report.trouble is None:
                fine_at, has_warned = time.monotonic(), False
            elif not has_warned and time.monotonic() > fine_at + _TROUBLE_WORTH_A_WARNING:
                has_warned = True
                warn(f"{report.trouble}. Training goes on, and the upload will catch up.")
            while self._askers:
                deadline, answer = self._askers.popleft()
                answer.put(helper.call("statuses", self._share.place, deadline - time.monotonic()))
            is_waited_for = self._wish.number > max(report.done, 0) and not report.trouble
            pause = _POLL_WHILE_WAITING if is_waited_for else _POLL
            with contextlib.suppress(queue.Empty):
                self._wakes.get(timeout=0.2 if report.trouble else pause)

    def _say_what_is_left(self) -> None:
        report, place = self._report, self._share.place
        if report.journal_done < self._ending:
            left = "anything"
            if report.uploaded_at is not None:
                since = time.strftime("%H:%M:%S", time.localtime(report.uploaded_at))
                left = f"what was logged since {since}, or how the run ended"
        elif report.done < self._ending:
            files = [pair for pair in report.left if pair[0].startswith("artifacts/")]
            left = "the latest artifacts"
            if files:
                more = f" and {len(files) - 1} more" * (len(files) > 1)
                left = f"{files[0][0]}{more} ({byte_size(sum(size for _, size in files))})"
        elif self._wish.hurried:
            return
        else:
            left = "the run's summary, or what its job returned"
        command = shlex.join([str(self._folder.path), f"telemetry.remote={place.url}"])
        warn_of_loss(
            f"{place.address} does not have {left} yet: {report.trouble or 'the time was up'}. To "
            f"upload it, run: burn-telemetry sync {command}"
        )
