"""Claiming a run on disk: a new one, or the next attempt of an earlier one."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from burn_telemetry._journal.claims import create_first
from burn_telemetry._journal.files import create_json, load_json, read_json
from burn_telemetry._journal.frames import FORMAT_VERSION
from burn_telemetry._journal.layout import RunFolder, names_in
from burn_telemetry._journal.retrying import retried
from burn_telemetry._journal.room import was_removed
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.identity import RunIdentity
from burn_telemetry._model.notices import Once
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT, is_alive, is_local, this_process
from burn_telemetry._read.state import RunState, ending_of, holds_run, latest, read_state

# How long to wait for an earlier attempt, or a sync, that is still delivering.
_DELIVERY_TIMEOUT = 60.0
COMPLETE = ("finished", "pruned")

_Arguments = ParamSpec("_Arguments")
_T = TypeVar("_T")


@dataclass(frozen=True)
class RunAttempt:
    id: str
    name: str
    dir: str
    started: float
    number: int = 0
    #: For a later attempt: whether no scheduler has started it, and then whether its code is new.
    by_hand: bool = False
    changed_code: bool = False
    #: See `Setup.checkpoints` and `Setup.changed`.
    checkpoints: dict[str, Any] = field(default_factory=dict)
    changed: dict[str, Any] = field(default_factory=dict)


def _or_none(function: Callable[_Arguments, _T]) -> Callable[_Arguments, _T | None]:
    """Gives None if a run cannot be read or written, so that it is left alone."""

    @functools.wraps(function)
    def trying(*args: _Arguments.args, **options: _Arguments.kwargs) -> _T | None:
        try:
            return retried(function, *args, **options)
        except (TelemetryError, OSError):
            return None

    return trying


def create(
    folder: Path, name: str, fingerprint: str, start: int, run_id: str | None = None
) -> RunAttempt:
    """A new run in `folder`, or below it if another is there."""
    run_id = run_id or os.urandom(8).hex()
    run = RunIdentity(
        id=run_id, name=name, dir=folder, started=time.time(), fingerprint=fingerprint
    )

    def take_free_folder() -> None:
        for run.dir in _candidates(folder):
            if not holds_run(run.dir):
                other = None if run.dir == folder or start else main_run(folder)
                bystander = other is not None and other.status == "running" and other.live
                if store_identity(RunFolder(run.dir), run, start=start, bystander=bystander):
                    return
            elif (load_json(RunFolder(run.dir).identity) or {}).get("started") == run.started:
                return  # a try that seemed to fail

    _or_none(take_free_folder)()  # failing that, the journal says so and goes on from memory
    return RunAttempt(run.id, name, str(run.dir), run.started)


def store_identity(folder: RunFolder, run: RunIdentity, **more: Any) -> bool:
    """False if the folder has another."""
    stored = {key: getattr(run, key) for key in ("id", "name", "started", "fingerprint")}
    folder.journal.mkdir(parents=True, exist_ok=True)
    return create_json(folder.identity, {"format": FORMAT_VERSION} | stored | more | this_process())


@_or_none
def main_run(folder: Path, fingerprint: str = "", start: int = 0) -> RunState | None:
    """The latest run there of the job with this fingerprint, or else of any job.

    One that was opened while another was going, as an evaluation's is, comes last.
    """
    runs = [run for run in _runs(folder) if run[1].get("start", 0) == start]
    runs.sort(key=lambda run: (run[1].get("fingerprint") == fingerprint, _is_main(run[1])))
    return read_state(runs[-1][0]) if runs else None


@_or_none
def runs_in(folder: Path) -> list[tuple[Path, dict[str, Any]]]:
    """The folder and the stored identity of each run there, the earliest first."""
    return list(_runs(folder))


@_or_none
def own_run(folder: Path, fingerprint: str) -> RunState | None:
    """The latest run there of the job with this fingerprint."""
    paths = [path for path, stored in _runs(folder) if stored.get("fingerprint") == fingerprint]
    return read_state(paths[-1]) if paths else None


@_or_none
def after(state: RunState | None, *, if_complete: bool) -> RunAttempt | None:
    """The next attempt of a run that has stopped."""
    state = state and _once_stopped(state)
    return _next_attempt(state) if state and (if_complete or state.status not in COMPLETE) else None


@_or_none
def requeued(run_dir: str | Path, run_id: str) -> RunAttempt | None:
    """The next attempt of a run, however it ended. The scheduler has stopped it on other nodes."""
    state = read_state(Path(run_dir))
    stopped = state.info.id == run_id and not any(map(is_local, _writers(state)))
    return _next_attempt(state) if stopped else None


def claim(wanted: RunAttempt | None) -> RunAttempt | None:
    """Takes that attempt, unless another job is quicker."""
    if wanted is None:
        return None
    folder = RunFolder(Path(wanted.dir))
    for number in itertools.count(wanted.number):
        path = folder.journal / f"a{number}.claim"
        taken = _or_none(create_first)(path, this_process())
        if taken is None or (not taken and is_alive(read_json(path) or {})):
            return None
        if taken:
            break
    _await_deliveries(folder)
    return replace(wanted, number=number)


def free_folder(folder: Path) -> Path:
    """Where a run that is not there yet would go."""
    return next(path for path in _candidates(folder) if not (holds_run(path) or was_removed(path)))


def _candidates(folder: Path) -> Iterator[Path]:
    yield folder
    yield from (folder / f"run-{number}" for number in itertools.count(2))


def _runs(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in _candidates(folder):
        if not holds_run(path):
            if was_removed(path):
                continue
            return
        stored = load_json(RunFolder(path).identity)
        if stored is None:
            with contextlib.suppress(TelemetryError):  # its journals cannot tell either
                info = read_state(path).info
                stored = {"fingerprint": info.fingerprint, "start": info.child.get("start", 0)}
        yield path, stored or {}


def _is_main(stored: dict[str, Any]) -> bool:
    return not stored.get("bystander")


def _next_attempt(state: RunState) -> RunAttempt:
    # Counted from the state that was seen to be over, so two jobs that saw it want the same one.
    number = max((segment.attempt for segment in state.segments), default=0) + 1
    info = state.info
    return RunAttempt(info.id, info.name, str(info.dir), info.started, number)


def _writers(state: RunState) -> list[dict[str, Any]]:
    """The heartbeats of the processes that seem to be logging to it."""
    endings = {segment.heartbeat: ending_of(segment) for segment in latest(state.segments)}
    running = [
        path
        for path, ending in endings.items()
        if ending["live"] and (ending["status"] == "running" or ending.get("open"))
    ]
    if not state.segments and state.live:
        running = [state.folder.identity]
    return [read_json(path) or {} for path in running]


def _once_stopped(state: RunState) -> RunState | None:
    """The run's state, or None if it is going on.

    A restarted container counts as another machine, where only waiting shows that a writer is gone.
    """
    path, once, deadline = state.info.dir, Once(), time.monotonic() + HEARTBEAT_TIMEOUT + 1
    first = writers = _writers(state)
    while writers:
        beat_again = any(writer not in first for writer in writers)
        if beat_again or any(map(is_local, writers)) or time.monotonic() > deadline:
            return None
        once.warn(
            "wait",
            f"{path} holds a run of this job from another machine. Waiting up to "
            f"{HEARTBEAT_TIMEOUT:.0f} s to see whether it has stopped and can be continued.",
        )
        time.sleep(0.2)
        writers = _writers(state := read_state(path))
    # A copy of a live run reads as running, although nothing writes to it.
    is_over = state.status != "running" or not state.live
    return state if is_over else _once_stopped(read_state(path))


@_or_none
def _await_deliveries(folder: RunFolder) -> None:
    """Two processes must not write to one destination's files."""
    deadline = time.monotonic() + _DELIVERY_TIMEOUT
    while time.monotonic() < deadline:
        names = names_in(journal := folder.journal)
        heartbeats = [read_json(journal / name) or {} for name in names if name.endswith(".alive")]
        syncs = [read_json(journal / name) or {} for name in names if name.startswith("sync-")]
        if not any(map(is_alive, [*filter(is_local, heartbeats), *syncs])):
            return
        time.sleep(0.05)
