"""The open runs of this process, and the ways in which they are closed."""

from __future__ import annotations

import atexit
import multiprocessing
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any, Protocol

from burn_telemetry._process import system
from burn_telemetry._process.endings import Ending
from burn_telemetry._process.exits import ExitWatch, UnseenExit
from burn_telemetry._process.inheritance import Bulletin, hand_down
from burn_telemetry._process.prompts import CellWatch
from burn_telemetry._process.ranks import note_first_on_node
from burn_telemetry._process.signals import SignalWatch
from burn_telemetry._run import aftermath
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
#: Tells the children that outlive a run, as persistent DataLoader workers do, of the next one.
bulletin = Bulletin()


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
        if isinstance(session, Session) and session.settings.process_hooks:
            # A program that is on its way out may still open the run of its next fold.
            if any(other.outcome.stop_signal == signal.SIGTERM for other in _hooked()):
                session.note_signal(signal.SIGTERM)
            _cells.install()
            signals.install()
            _exits.install()
            # Registered anew, so that it runs before the exit hooks of the SDKs just imported.
            atexit.unregister(_at_exit)
            atexit.register(_at_exit)
            if _ends_without_exit_hooks():
                Finalize(None, _at_end_of_fork, exitpriority=1)


def forget(run: OpenRun) -> None:
    """In a child process, for a run that its parent has closed."""
    _runs.pop(run, None)


def end_abandoned() -> None:
    """Closes the runs of cells that broke off, before a cell that is run again opens its own."""
    for run in open_runs():
        session = run._session
        if isinstance(session, Session) and session.settings.process_hooks:
            _look_at_prompt(session)
            if session.left_open.is_abandoned:
                close(run, _ending(session, None), quiet=True)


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
    speaks = not (session.recorder.closed or session.identity.rank or session.attached)
    if error is None and speaks and not session.left_open.broken:
        session.outcome.explain(ending)
    close(run, ending, quiet=error is not None)


def close(run: OpenRun, ending: Ending, *, quiet: bool = False) -> None:
    """Unless `quiet`, it raises the failure that strict mode has kept."""
    session = run._session
    if not isinstance(session, Session):
        return
    if not session.recorder.closed and session.settings.process_hooks:
        session.left_open.note_closed()
        aftermath.note_closed(session)
    try:
        session.begin_close(ending)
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
    _look_at_prompt(session)
    broken = session.left_open.broken if error is None else None
    return broken or session.outcome.ending(error)


def _ending_at_exit(session: Session, error: BaseException | None) -> Ending:
    ending = _ending(session, error)
    return (session.left_open.doubt() if ending.status == "finished" else None) or ending


def _look_at_prompt(session: Session) -> None:
    if session.settings.process_hooks and not _cells.active:
        session.left_open.look_at_prompt()


def _remove(run: OpenRun) -> None:
    signals.await_death()
    with _lock:
        _runs.pop(run, None)
        if not _hooked():
            signals.uninstall()
            _exits.uninstall()
            _cells.uninstall()
        _publish(run._session)


def _sessions() -> list[Session]:
    return [run._session for run in open_runs() if isinstance(run._session, Session)]


def _hooked() -> list[Session]:
    """Those that signals and exits close."""
    return [session for session in _sessions() if session.settings.process_hooks]


def _publish(changed: Session | ChildProcess) -> None:
    if isinstance(changed, Session) and bulletin.has_readers:
        _post_open_runs()
    if isinstance(changed, Session) and changed.role is not None:
        joinable = [session for session in _sessions() if session.role is not None]
        publish_to_ranks([(s.role, s.identity, s.segment.attempt) for s in joinable])
        note_first_on_node()


def _post_open_runs() -> None:
    """For `bt.current` in children: the ids of the open runs, and the last of them."""
    sessions = _sessions()
    last = pickle.dumps(ChildProcess.of(sessions[-1])) if sessions else None
    bulletin.post(pickle.dumps(([session.identity.id for session in sessions], last)))


def _for_spawned_child() -> dict[str, Any] | None:
    run = latest()
    if run is None:
        return None
    news = bulletin.for_spawned_child() if isinstance(run._session, Session) else None
    return {"run": pickle.dumps(ChildProcess.of(run._session)), "news": news}


def _ends_without_exit_hooks() -> bool:
    """A forked child of multiprocessing runs its finalizers, and then calls `os._exit`."""
    is_child = multiprocessing.parent_process() is not None
    return is_child and multiprocessing.get_start_method(True) in ("fork", "forkserver")


def _at_end_of_fork() -> None:
    # In older Pythons the child's exception is still on its way. Newer ones have caught it.
    _close_left_open(sys.exc_info()[1] or UnseenExit())


def _at_exit() -> None:
    if not _ends_without_exit_hooks():  # newer Pythons call exit hooks there too
        _close_left_open(_exits.error())


def _close_left_open(error: BaseException | None) -> None:
    signals.await_death()
    runs = [run for run in open_runs() if run._session in _hooked()]
    try:
        _close_all(lambda session: _ending_at_exit(session, error))
        if not runs:
            aftermath.at_exit()
    finally:
        for run in runs:
            _remove(run)


def _close_all(ending_of: Callable[[Session], Ending]) -> None:
    """Every journal gets its status before any destination is waited for."""
    sessions = _hooked()
    for session in sessions:
        session.begin_close(ending_of(session))
    for session in reversed(sessions):
        session.shutdown.finish()


def _on_thread_error(thread: threading.Thread, error: BaseException) -> None:
    for run, opener in _runs.copy().items():
        if opener is thread and run._session in _hooked():
            end(run, error)


def _on_cell_end(error: BaseException | None) -> None:
    for session in _hooked():
        session.left_open.after_cell(error)


def _on_signal(number: int) -> None:
    for session in _hooked():
        session.note_signal(number)


def _on_fatal(number: int) -> None:
    def ending_of(session: Session) -> Ending:
        ending = session.outcome.ending(None, fatal=number)
        if ending.status == "finished":  # it has reached its plan, yet its job breaks off
            aftermath.note_closed(session)
            aftermath.end_job(None, number)
        return ending

    _close_all(ending_of)


def _on_arrival(number: int) -> None:
    for session in _hooked():
        session.note_arrival(number)


def _grace() -> float:
    return max((s.settings.close_timeout for s in _hooked()), default=0.0) + _WARNING_TIME


def _before_fork() -> None:
    if _sessions():
        bulletin.prepare()
    signals.before_fork()


def _after_fork_in_parent() -> None:
    for session in _sessions():
        session.expect_children()
    signals.after_fork(child=False)


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    _exits.uninstall()
    bulletin.after_fork_in_child()
    for run in _runs:
        run._session = ChildProcess.of(run._session)
    signals.after_fork(child=True)


_exits = ExitWatch(_on_thread_error)
_cells = CellWatch(_on_cell_end)
signals = SignalWatch(_on_signal, _on_arrival, _on_fatal, _grace)
system.at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
