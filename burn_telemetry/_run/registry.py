"""The open runs of this process, and the ways in which they are closed."""

from __future__ import annotations

import atexit
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from burn_telemetry._process.endings import Ending, ending_for, explain_preemption
from burn_telemetry._process.exits import ExitWatch
from burn_telemetry._process.inheritance import hand_down
from burn_telemetry._process.ranks import note_first_on_node
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._run.child_process import ChildProcess
from burn_telemetry._run.job import publish_to_ranks
from burn_telemetry._run.session import Session

# Beyond `close_timeout`, the time for saying what is undelivered before a signal takes effect.
_WARNING_TIME = 3.0


class OpenRun(Protocol):
    _session: Session | ChildProcess


#: In the order they were opened, each with the thread that opened it.
_runs: dict[OpenRun, threading.Thread] = {}
_lock = threading.RLock()
_forked = False


def latest() -> OpenRun | None:
    """The last open run that this thread opened, or else the last of all."""
    runs, thread = _runs.copy(), threading.current_thread()
    own = [run for run, opener in runs.items() if opener is thread]
    return next(reversed(own or runs), None)


def open_runs() -> list[OpenRun]:
    return list(_runs)


def add(run: OpenRun) -> None:
    session = run._session
    with _lock:
        _runs[run] = threading.current_thread()
        hand_down(_for_spawned_child)
        _publish(session)
        if session in _hooked():
            signals.install()
            _exits.install()
            # Registered anew, so that it runs before the exit hooks of the SDKs just imported.
            atexit.unregister(_at_exit)
            atexit.register(_at_exit)


def end(run: OpenRun, error: BaseException | None) -> None:
    """Closes with the status that follows from `error`, or from a normal end if it is None."""
    session = run._session
    if not isinstance(session, Session):
        return
    # After a signal the status is settled, and the time is short.
    unsettled = error is None and _ending(session, None).status == "finished"
    if session.settings.strict and unsettled and not session.recorder.closed:
        try:
            session.flush(None)  # a failure that is about to be raised must count in the status
            session.recorder.raise_failure()
        except BaseException as failure:
            end(run, failure)
            raise
    ending = _ending(session, error)
    if not (session.recorder.closed or session.identity.rank or session.journal.attached):
        explain_preemption(error, session.journal.pending_signal)
    close(run, ending, quiet=error is not None)


def close(run: OpenRun, ending: Ending, *, quiet: bool = False) -> None:
    """Unless `quiet`, it raises the failure that strict mode has kept."""
    session = run._session
    if not isinstance(session, Session):
        return
    try:
        session.shutdown.begin(ending)
        session.shutdown.finish()
    finally:
        _remove(run)
    if not quiet:
        session.recorder.raise_failure()


def error_at_exit() -> BaseException | None:
    """In an exit hook, what ended the program; None anywhere else."""
    main = threading.main_thread()
    return _exits.error() if threading.current_thread() is main and not main.is_alive() else None


def _ending(session: Session, error: BaseException | None) -> Ending:
    signals.poll(act=False)
    return ending_for(error, session.journal.pending_signal)


def _remove(run: OpenRun) -> None:
    signals.await_death()
    with _lock:
        _runs.pop(run, None)
        if not _hooked():
            signals.uninstall()
            _exits.uninstall()
        _publish(run._session)


def _sessions() -> list[Session]:
    return [run._session for run in open_runs() if isinstance(run._session, Session)]


def _hooked() -> list[Session]:
    """Those that signals and exits close."""
    return [session for session in _sessions() if session.settings.process_hooks]


def _publish(changed: Session | ChildProcess) -> None:
    if isinstance(changed, Session) and changed.role is not None:
        joinable = [session for session in _sessions() if session.role is not None]
        publish_to_ranks([(s.role, s.identity, s.segment.attempt) for s in joinable])
        note_first_on_node()


def _for_spawned_child() -> dict[str, bytes] | None:
    run = latest()
    return None if run is None else {"run": pickle.dumps(ChildProcess.of(run._session))}


def _at_exit() -> None:
    signals.await_death()
    multiprocessing = sys.modules.get("multiprocessing")
    if _forked and multiprocessing and multiprocessing.parent_process():
        return  # it has swallowed any exception by now, and "killed" is safer than "finished"
    runs = [run for run in open_runs() if run._session in _hooked()]
    try:
        error = _exits.error()
        _close_all(lambda session: _ending(session, error))
    finally:
        for run in runs:
            _remove(run)


def _close_all(ending_of: Callable[[Session], Ending]) -> None:
    """Every journal gets its status before any destination is waited for."""
    sessions = _hooked()
    for session in sessions:
        session.shutdown.begin(ending_of(session))
    for session in reversed(sessions):
        session.shutdown.finish()


def _on_thread_error(thread: threading.Thread, error: BaseException) -> None:
    for run, opener in _runs.copy().items():
        if opener is thread and run._session in _hooked():
            end(run, error)


def _on_signal(number: int) -> None:
    for session in _hooked():
        session.note_signal(number)


def _on_fatal(number: int) -> None:
    _close_all(lambda _: ending_for(None, number))


def _on_arrival(number: int) -> None:
    for session in _hooked():
        session.journal.note_arrival(number)


def _grace() -> float:
    return max((s.settings.close_timeout for s in _hooked()), default=0.0) + _WARNING_TIME


def _after_fork_in_parent() -> None:
    for session in _sessions():
        session.journal.child_logs.expected = True
    signals.after_fork(child=False)


def _after_fork_in_child() -> None:
    global _lock, _forked
    _lock, _forked = threading.RLock(), True
    _exits.uninstall()
    for run in _runs:
        run._session = ChildProcess.of(run._session)
    signals.after_fork(child=True)


_exits = ExitWatch(_on_thread_error)
signals = SignalWatch(_on_signal, _on_arrival, _on_fatal, _grace)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=signals.before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
