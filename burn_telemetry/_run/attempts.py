"""Claiming a run on disk: a new one, or the next attempt of an earlier one."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from burn_telemetry._journal.files import create_json, read_json
from burn_telemetry._journal.frames import FORMAT_VERSION
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once, warn
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT, is_alive, is_local, this_process
from burn_telemetry._read.state import RunState, ending_of, holds_run, latest, read_state

# How long to wait for an earlier attempt, or a sync, that is still delivering.
_DELIVERY_TIMEOUT = 60.0


@dataclass(frozen=True)
class RunAttempt:
    id: str
    name: str
    dir: str
    started: float
    number: int = 0


def create(folder: Path, name: str, fingerprint: str) -> RunAttempt:
    """A new run in `folder`, or below it if another is there."""
    identity: dict[str, Any] = {"id": os.urandom(8).hex(), "name": name, "started": time.time()}
    stored = {"format": FORMAT_VERSION, **identity, "fingerprint": fingerprint}
    for path in _candidates(folder):
        try:
            if holds_run(path):
                continue
            RunFolder(path).journal.mkdir(parents=True, exist_ok=True)
            if create_json(RunFolder(path).identity, stored | this_process()):
                break
        except OSError:
            break  # the journal's writer will say so, and go on from memory
    if path != folder:
        warn(f"{folder} already holds another run, so this one is stored in {path}")
    return RunAttempt(dir=str(path), **identity)


def resumable(folder: Path, fingerprint: str | None) -> RunAttempt | None:
    """The next attempt of this job's latest run there, if that is over and did not finish.

    Without a `fingerprint`, of the latest run of any job, however it ended.
    """
    with contextlib.suppress(TelemetryError, OSError):  # an unreadable run is left alone
        for path in reversed(list(itertools.takewhile(holds_run, _candidates(folder)))):
            identity = read_json(RunFolder(path).identity) or {}
            if fingerprint in (None, identity.get("fingerprint")):
                state = _once_stopped(path)
                if state is None or (fingerprint and state.status == "finished"):
                    break
                return _next_attempt(state)
    return None


def requeued(run_dir: str, run_id: str) -> RunAttempt | None:
    """The next attempt of a run, however it ended. The scheduler has stopped it on other nodes."""
    with contextlib.suppress(TelemetryError, OSError):  # an unreadable run is left alone
        state = read_state(Path(run_dir))
        if state.info.id == run_id and not any(map(is_local, _writers(state))):
            return _next_attempt(state)
    return None


def claim(wanted: RunAttempt | None) -> RunAttempt | None:
    """Takes that attempt, unless another job is quicker."""
    if wanted is None:
        return None
    folder = RunFolder(Path(wanted.dir))
    with contextlib.suppress(OSError):  # a folder that cannot be written gets a new run
        for number in itertools.count(wanted.number):
            path = folder.journal / f"a{number}.claim"
            if create_json(path, this_process()):
                _await_deliveries(folder)
                return replace(wanted, number=number)
            if is_alive(read_json(path) or {}):
                break
    return None


def _candidates(folder: Path) -> Iterator[Path]:
    yield folder
    yield from (folder / f"run-{number}" for number in itertools.count(2))


def _next_attempt(state: RunState) -> RunAttempt:
    # Counted from the state that was seen to be over, so two jobs that saw it want the same one.
    attempt = max((segment.attempt for segment in state.segments), default=0) + 1
    info = state.info
    return RunAttempt(info.id, info.name, str(info.dir), info.started, attempt)


def _writers(state: RunState) -> list[dict[str, Any]]:
    """The heartbeats of the processes that seem to be logging to it."""
    running = [s.heartbeat for s in latest(state.segments) if ending_of(s)["status"] == "running"]
    if not state.segments and state.live:
        running = [state.folder.identity]
    return [read_json(path) or {} for path in running]


def _once_stopped(path: Path) -> RunState | None:
    """The run's state, or None if it is going on.

    A restarted container counts as another machine, where only waiting shows that a writer is gone.
    """
    once, deadline = Once(), time.monotonic() + HEARTBEAT_TIMEOUT + 1
    state = read_state(path)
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
    return state if state.status != "running" else _once_stopped(path)


def _await_deliveries(folder: RunFolder) -> None:
    """Two processes must not write to one destination's files."""
    deadline = time.monotonic() + _DELIVERY_TIMEOUT
    while time.monotonic() < deadline:
        heartbeats = [read_json(segment.heartbeat) or {} for segment in folder.segments()]
        syncs = [read_json(path) or {} for path in folder.journal.glob("sync-*.claim")]
        if not any(map(is_alive, [*filter(is_local, heartbeats), *syncs])):
            return
        time.sleep(0.05)
