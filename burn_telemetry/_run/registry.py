"""The open runs of this process, and the process-wide hooks that close them."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._process.endings import Ending, ending_for
from burn_telemetry._process.exits import ExitWatch
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._run.job import PARENT_VARIABLE

if TYPE_CHECKING:
    from burn_telemetry._run.run import Run
    from burn_telemetry._run.session import Session

# Beyond `close_timeout`, the time for saying what is undelivered before a signal takes effect.
_LAST_WORDS = 3.0

#: In the order they were opened, each with the thread that opened it.
_runs: dict[Run, threading.Thread] = {}
_lock = threading.RLock()
_forked = False


def current() -> Run:
    """The open run. Of several, the last that this thread opened, or else the last of all."""
    runs, thread = _runs.copy(), threading.current_thread()
    if not runs:
        raise TelemetryError(
            "no run is open: call this inside `with bt.start(cfg):` or `with bt.Run(...):`"
        )
    return ([run for run, opener in runs.items() if opener is thread] or list(runs))[-1]


def open_runs() -> list[Run]:
    return list(_runs)


def add(run: Run) -> None:
    with _lock:
        _runs[run] = threading.current_thread()
        signals.install()
        _exits.install()
        _publish()
        # Registered anew, so that it runs before the exit hooks of the SDKs just imported.
        atexit.unregister(_at_exit)
        atexit.register(_at_exit)


def remove(run: Run) -> None:
    signals.await_death()
    with _lock:
        _runs.pop(run, None)
        if not _sessions():
            signals.uninstall()
            _exits.uninstall()
        _publish()


def error_at_exit() -> BaseException | None:
    """In an exit hook, what ended the program; None anywhere else."""
    main = threading.main_thread()
    return _exits.error() if threading.current_thread() is main and not main.is_alive() else None


def _sessions() -> list[Session]:
    return [run._session for run in open_runs() if run._session]


def _publish() -> None:
    if attempts := [run._place for run in open_runs() if not run._rank]:
        os.environ[PARENT_VARIABLE] = json.dumps(asdict(attempts[-1]))
    else:
        os.environ.pop(PARENT_VARIABLE, None)


def _at_exit() -> None:
    signals.await_death()
    multiprocessing = sys.modules.get("multiprocessing")
    if _forked and multiprocessing and multiprocessing.parent_process():
        return  # it has swallowed any exception by now, and "killed" is safer than "finished"
    runs = open_runs()
    try:
        error = _exits.error()
        _close_all(lambda session: session.ending_for(error))
    finally:
        for run in runs:
            remove(run)


def _close_all(ending_of: Callable[[Session], Ending]) -> None:
    """Every journal gets its status before any destination is waited for."""
    sessions = _sessions()
    for session in sessions:
        session.begin_closing(ending_of(session))
    for session in reversed(sessions):
        session.finish_closing()


def _on_thread_error(thread: threading.Thread, error: BaseException) -> None:
    for run, opener in _runs.copy().items():
        if opener is thread:
            run._end(error)


def _on_signal(number: int) -> None:
    for session in _sessions():
        session.note_signal(number)


def _on_fatal(number: int) -> None:
    _close_all(lambda _: ending_for(None, number))


def _on_arrival(number: int) -> None:
    for session in _sessions():
        session.note_arrival(number)


def _grace() -> float:
    return max((session.close_timeout for session in _sessions()), default=0.0) + _LAST_WORDS


def _after_fork_in_parent() -> None:
    for session in _sessions():
        session.inbox.expected = True
    signals.after_fork(child=False)


def _after_fork_in_child() -> None:
    global _lock, _forked
    _lock, _forked = threading.RLock(), True
    _exits.uninstall()
    for run in _runs:
        run._become_guest()
    signals.after_fork(child=True)


_exits = ExitWatch(_on_thread_error)
signals = SignalWatch(_on_signal, _on_arrival, _on_fatal, _grace)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=signals.before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
