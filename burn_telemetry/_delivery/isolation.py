"""Running a destination in a helper process, where its SDK cannot hold the training's GIL.

The worker keeps the cursor and the retries; only the four calls cross over. After any error but a
`DeliveryError`, a new helper starts again from the cursor. Every helper has the environment and the
working folder that the training had when the run started, so all of them find the same address.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from burn_telemetry._delivery.served_run import ServedRun
from burn_telemetry._destinations.base import Destination, RunInfo
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import logger
from burn_telemetry._model.options import option_values
from burn_telemetry._model.records import Entry, Scalars
from burn_telemetry._process.channel import Channel
from burn_telemetry._process.supervisor import Subprocess
from burn_telemetry._process.system import thread_clock

# The parts of `RunInfo` that the worker changes, and those that the destination changes.
_FROM_WORKER = (
    "definitions",
    "params",
    "error",
    "ended",
    "resending",
    "attached_job",
    "from_rank",
    "files_edited",
)
_FROM_HELPER = ("state", "replay", "files", "files_edited")
_MOST_NOTICES = 1000
_CPU_REPORT_INTERVAL = 0.1

# Each job of a sweep has a new helper, which cannot know what the earlier ones have said.
_said: set[str] = set()


class HelperLost(RuntimeError):
    """The helper is gone, and with it whatever had been written but not flushed."""


class Isolated:
    """Stands in for a destination that runs in a helper process."""

    def __init__(self, destination: Destination) -> None:
        self.interval = destination.interval
        #: The processor time that its helpers have spent in calls.
        self.cpu_seconds = 0.0
        self._destination = destination
        self._environment = dict(os.environ)
        self._folder: str | None = None
        with contextlib.suppress(OSError):  # the working folder was removed
            self._folder = os.getcwd()
        self._process: Subprocess | None = None
        self._killed = False
        self._sent = b""
        self._failed_to_open = False
        self._batches: Iterator[object] = iter(())

    def open(self, run: RunInfo) -> None:
        self._run, self._sent = run, b""
        if self._process is None or not self._failed_to_open:
            self._drop()
            self._process = Subprocess(serve)
        kind, options = type(self._destination), option_values(self._destination)
        try:
            self._call("open", self._environment, self._folder, kind, options, ServedRun.of(run))
        except BaseException as error:
            # Through an outage the helper stays, or each try would import the SDK again.
            if not isinstance(error, DeliveryError) or error.retry_after == math.inf:
                self._drop()
            self._failed_to_open = True
            raise
        self._failed_to_open = False

    def write(self, records: Sequence[Entry]) -> None:
        # Plain tuples pickle several times faster than named ones.
        rows = [record[:] if type(record) is Scalars else record for record in records]
        self._call("write", [rows], self._changes())

    def flush(self) -> None:
        self._call("flush", [], self._changes())

    def close(self, status: str) -> None:
        self._call("close", [status], self._changes())
        if self._process is not None:
            self._process.wait()
        self._drop()

    def after_interval(self) -> None:
        if type(self._destination).after_interval is not Destination.after_interval:
            self._call("after_interval", [], self._changes())

    def kill(self) -> None:
        """Ends the helper for good. Safe from any thread."""
        self._killed = True
        if (process := self._process) is not None:
            process.kill()

    def __del__(self) -> None:
        # Only the socket: this also runs in forks, which must leave the helper alone.
        if self._process is not None:
            self._process.channel.close()

    def _drop(self) -> None:
        if (process := self._process) is not None:
            process.close()
            self._process = None

    def _changes(self) -> dict[str, Any]:
        values = {name: getattr(self._run, name) for name in _FROM_WORKER}
        sent, self._sent = self._sent, pickle.dumps(values)
        return {} if sent == self._sent else values

    def _call(self, name: str, *message: object) -> None:
        match self._exchange(name, *message):
            case "done", changes:
                vars(self._run).update(changes)
            case "refused", cause, keywords, state:
                self._run.state = state
                raise DeliveryError(cause, **keywords)
            case reply:
                self._drop()
                raise HelperLost(reply[1] if reply else f"its helper process died during {name}")

    def _exchange(self, *message: object) -> Any:
        """The helper's reply; None if it is gone."""
        if self._process is None or self._killed:
            return None
        channel = self._process.channel
        try:
            channel.send(*message)
            while (reply := channel.receive())[0] in ("progress", "cpu", "notice", "records"):
                if reply[0] == "cpu":
                    self.cpu_seconds += reply[1]
                elif reply[0] == "records":
                    if reply[1]:
                        self._batches = self._run.records()
                    channel.send(next(self._batches, None))
                elif reply[0] == "progress":
                    # Starting up only to fail again would keep `close` waiting for ever.
                    if not self._failed_to_open:
                        self._run.progress()
                elif reply[2] not in _said:
                    if len(_said) < _MOST_NOTICES:
                        _said.add(reply[2])
                    logger.log(reply[1], "%s", reply[2])
        except EOFError:
            return None
        except OSError as error:  # from reading the records that the helper is waiting for
            return "failed", f"{type(error).__name__}: {error}"
        return reply


def serve(channel: Channel) -> None:
    """The helper process's main function."""
    _Helper(channel).serve()


class _Helper(logging.Handler):
    """Answers the worker's calls, and passes our notices on to the training's own logger."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel
        self._in_call = False
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(EOFError):  # the training has gone, and nobody would read it
            self._channel.send("notice", record.levelno, record.getMessage())

    def serve(self) -> None:
        self._channel.send("progress")
        threading.Thread(target=self._report_cpu, args=[thread_clock()], daemon=True).start()
        while not self._open():
            pass  # the worker tries again, or ends this process
        while True:
            name, arguments, changes = self._channel.receive()
            vars(self._run).update(changes)
            if name == "write":
                arguments = [[Scalars._make(r) if type(r) is tuple else r for r in arguments[0]]]
            call = partial(getattr(self._destination, name), *arguments)
            if self._answer(call) and name == "close":
                return

    def _open(self) -> bool:
        _, environment, folder, kind, options, self._run = self._channel.receive()
        self._run.on_progress, self._run.on_records = self._progress, self._records
        scratch = os.environ["TMPDIR"]  # the helper's own, which is removed when it ends
        os.environ.clear()
        os.environ.update(environment, TMPDIR=scratch)
        if folder is not None:
            with contextlib.suppress(OSError):  # it has been removed since
                os.chdir(folder)
        self._destination = kind(**options)
        return self._answer(partial(self._destination.open, self._run))

    def _report_cpu(self, clock: Callable[[], float]) -> None:
        """Tells the worker how much the calls compute, by which it knows a busy one from a hang."""
        reported = clock()
        with contextlib.suppress(EOFError):  # the training has gone
            while True:
                time.sleep(_CPU_REPORT_INTERVAL)
                used = clock()
                if used > reported:  # it stands still between calls, so the socket cannot fill up
                    self._channel.send("cpu", used - reported)
                    reported = used

    def _answer(self, call: Callable[[], None]) -> bool:
        self._in_call = True
        try:
            call()
        except DeliveryError as error:
            names = ("retry_after", "permanent", "rejected", "part")
            keywords = {name: getattr(error, name) for name in names}
            self._channel.send("refused", str(error), keywords, self._run.state)
        except BaseException as error:
            self._channel.send("failed", f"{type(error).__name__}: {error}")
        else:
            self._channel.send("done", {name: getattr(self._run, name) for name in _FROM_HELPER})
            return True
        finally:
            self._in_call = False
        return False

    def _records(self) -> Iterator[object]:
        for number in itertools.count():
            self._channel.send("records", number == 0)
            if (batch := self._channel.receive()[0]) is None:
                return
            yield batch

    def _progress(self) -> None:
        if self._in_call:  # between calls nobody reads, and the socket would fill up
            self._channel.send("progress")
