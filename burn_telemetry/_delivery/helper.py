"""The helper process of an isolated destination. `isolation.py` is the other end.

It forks at once. The child runs the destination; the parent is its warden, which stays responsive
whatever the SDK does, and ends the whole process group when the child or the training is gone.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from typing import Any, NoReturn

from burn_telemetry._delivery.wire import Wire
from burn_telemetry._model.errors import DeliveryError
from burn_telemetry._model.notices import logger
from burn_telemetry._model.records import Scalars

#: A scheduler sends these to every process of a job, and the training still needs us to close.
SURVIVED = ("SIGHUP", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_PARENT_CHECK_INTERVAL = 0.1
# More would starve it on a full machine, and `close` waits for it.
_NICENESS = 5


def main() -> NoReturn:
    parent, scratch = int(sys.argv[1]), sys.argv[2]
    del sys.argv[1:]
    _settle()
    child = os.fork()
    if child:
        _guard(child, parent, scratch)
    end = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # the null device
    _keep_children_in_group()
    with contextlib.suppress(EOFError, OSError):
        _Server(Wire(end)).serve()
    os._exit(0)


def _settle() -> None:
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 16))
    # Unlike an ignored or blocked signal, a handler is not passed on to the SDK's programs.
    for name in SURVIVED:
        signal.signal(getattr(signal, name), lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # we write to the terminal from the background
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with contextlib.suppress(OSError, AttributeError):
        os.nice(_NICENESS)
        # When a batch process wakes up, it does not take the core from a training step.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _guard(child: int, parent: int, scratch: str) -> NoReturn:
    def kill_when_orphaned() -> None:
        # The socket cannot tell: a forked DataLoader worker may hold it open.
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_INTERVAL)
        os.kill(child, signal.SIGKILL)

    try:
        os.close(0)
        threading.Thread(target=kill_when_orphaned, daemon=True).start()
        os.waitpid(child, 0)
        shutil.rmtree(scratch, ignore_errors=True)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)
    raise SystemExit


def _keep_children_in_group() -> None:
    """An SDK's service that left the group could outlive us, and race with a later `sync`."""
    start: Any = subprocess.Popen.__init__

    def start_in_group(*args: Any, **options: Any) -> None:
        options.pop("start_new_session", None)
        start(*args, **options)

    subprocess.Popen.__init__ = start_in_group  # type: ignore[method-assign]


class _Server(logging.Handler):
    """Answers the worker's calls, and passes our notices on to the training's own logger."""

    def __init__(self, wire: Wire) -> None:
        super().__init__()
        self._wire = wire
        self._sending = threading.Lock()
        self._in_call = False
        logger.addHandler(self)
        logger.setLevel(logging.INFO)
        logger.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            self._send("notice", record.levelno, record.getMessage())

    def serve(self) -> None:
        self._send("progress")
        kind, options, self._run = self._wire.receive()
        self._run.on_progress = self._progress
        destination = kind(**options)
        self._answer(partial(destination.open, self._run))
        while True:
            name, arguments, news = self._wire.receive()
            vars(self._run).update(news)
            if name == "write":
                arguments = [[Scalars._make(r) if type(r) is tuple else r for r in arguments[0]]]
            if self._answer(partial(getattr(destination, name), *arguments)) and name == "close":
                return

    def _answer(self, call: partial[None]) -> bool:
        self._in_call = True
        try:
            call()
        except DeliveryError as error:
            steering = {k: getattr(error, k) for k in ("retry_after", "permanent", "rejected")}
            self._send("refused", str(error), steering)
        except BaseException as error:
            self._send("failed", f"{type(error).__name__}: {error}")
        else:
            self._send("done", self._run.state, self._run.replay)
            return True
        finally:
            self._in_call = False
        return False

    def _progress(self) -> None:
        if self._in_call:  # between calls nobody reads, and the socket would fill up
            self._send("progress")

    def _send(self, *message: object) -> None:
        with self._sending:
            self._wire.send(*message)
