"""How the ranks and restarts of one job find each other: through files, never a collective call."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from burn_telemetry._journal.claims import create_first
from burn_telemetry._journal.files import load_json, write_json
from burn_telemetry._journal.retrying import retried
from burn_telemetry._model.notices import warn
from burn_telemetry._process.heartbeat import HEARTBEAT_TIMEOUT, is_alive, is_local, this_process
from burn_telemetry._process.ranks import Launch

# Where nothing tells two launches apart, ranks that start further apart than this are not joined.
_JOIN_WINDOW = 600.0
# Deciding can mean waiting for an earlier attempt's heartbeat to run out.
_DECISION_TIMEOUT = 2 * HEARTBEAT_TIMEOUT
_DAY = 86400.0
_KEPT_FOR = 60 * _DAY


class Agreement:
    """Makes a decision the same on all ranks of a job, and known to its later starts."""

    def __init__(self, root: Path, launch: Launch, fingerprint: str, meeting: str) -> None:
        self._ranks: Rendezvous | None = None
        self._restarts: RestartNotes | None = None
        with self._or_alone():
            self._ranks = Rendezvous(root, launch, meeting) if launch.group else None
            if launch.job or launch.agent:
                self._restarts = RestartNotes(root, launch, fingerprint)

    def reach(self, topic: str, decide: Callable[[Any], Any]) -> Any:
        """What `decide` makes of an earlier start's decision, if any. One rank decides for all."""
        noted = self._restarts and self._restarts.notes.get(topic)
        decision = functools.cache(lambda: decide(noted))
        with self._or_alone():
            if self._ranks is not None:
                agreed = self._ranks.agree(topic, decision)
                decision = functools.cache(lambda: agreed)
            if self._restarts is not None:
                self._restarts.note(topic, decision())
        return decision()

    @contextlib.contextmanager
    def _or_alone(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._ranks = self._restarts = None
            warn(f"ranks and requeues of this job may become separate runs: {error}")


class Rendezvous:
    """The nth run that a rank opens meets the nth of each other rank.

    The first rank to come decides, and the others read its decision, however late they are.
    """

    def __init__(self, root: Path, launch: Launch, meeting: str) -> None:
        folder = shared_folder(root, f"ranks {launch.group} {meeting}")
        for number in itertools.count():
            self._stem = folder / str(number)
            if not (launch.reusable and self._is_stale()) and _take(self._stem, f"r{launch.rank}"):
                break

    def agree(self, topic: str, decide: Callable[[], Any]) -> Any:
        # The decision is appended to a file that exists: NFS caches a miss for up to a minute.
        path = self._stem.with_suffix(f".{topic}")
        deadline = time.monotonic() + _DECISION_TIMEOUT
        deciding = create_first(path, this_process())
        while True:
            decider, *decisions = _lines(path) or [{}]
            if decisions:
                return decisions[0]["value"]
            abandoned = is_local(decider) and not is_alive(decider)
            if deciding or abandoned or time.monotonic() > deadline:
                break
            time.sleep(0.01)  # another rank is in the middle of deciding
        if decisions := _lines(path)[1:]:  # made just before the decider ended
            return decisions[0]["value"]
        decision = decide()
        retried(_add_line, path, {"value": decision})
        return decision

    def _is_stale(self) -> bool:
        path = self._stem.with_suffix(".first")
        if not os.path.exists(
            path
        ):  # a miss that NFS has cached is corrected by the attempt to create it
            create_first(path, {"time": time.time()})
        first = _read(path).get("time", 0.0)
        return not isinstance(first, float) or time.time() - first > _JOIN_WINDOW


class RestartNotes:
    """Notes that one rank leaves for itself, for when its job is requeued or restarted.

    A job may run the same training several times; the nth of each start has the same notes.
    """

    def __init__(self, root: Path, launch: Launch, fingerprint: str) -> None:
        def next_path(scope: str, restart: object) -> str:
            folder = shared_folder(root, f"starts {scope} {fingerprint} {launch.task}")
            number = next(n for n in itertools.count() if _take(folder / str(n), str(restart)))
            return str(folder / f"{number}.notes")

        # A scheduler's job may hold several torchruns, each of which restarts only its own.
        paths = [next_path(launch.agent, launch.agent_restart)] if launch.agent else []
        self.notes = _read(paths[0]) if paths else {}
        if not self.notes:
            paths += [next_path(launch.job, launch.restart)] if launch.job else []
            self.notes = _read(paths[-1]) | {"copies": paths}

    def note(self, topic: str, value: Any) -> None:
        self.notes[topic] = value
        for path in self.notes["copies"]:
            retried(write_json, Path(path), self.notes)


def _read(path: str | Path) -> dict[str, Any]:
    return retried(load_json, Path(path)) or {}


def _lines(path: Path) -> list[dict[str, Any]]:
    found = []
    for line in retried(path.read_bytes).splitlines():
        with contextlib.suppress(ValueError):  # it is still being written
            found.append(json.loads(line))
    return found


def _add_line(path: Path, data: dict[str, Any]) -> None:
    with path.open("a") as file:
        file.write("\n" + json.dumps(data))


def _take(stem: Path, taker: str) -> bool:
    path = stem.with_suffix(f".{taker}")
    return not os.path.exists(path) and create_first(path, {})


def shared_folder(root: Path, key: str, *, lasting: bool = False) -> Path:
    """Unless it is `lasting`, it is removed two months after its last change."""
    home = root / ".burn-telemetry"
    name = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:20]
    folder = home / (f"kept-{name}" if lasting else name)
    _remove_old(home)
    retried(folder.mkdir, parents=True, exist_ok=True)
    return folder


def _remove_old(home: Path) -> None:
    stamp = home / ".gitignore"
    with contextlib.suppress(OSError):  # another job is doing it, or a later one will
        if stamp.exists() and time.time() - stamp.stat().st_mtime < _DAY:
            return
        home.mkdir(parents=True, exist_ok=True)
        stamp.write_text("*\n")
        for folder in home.glob("[0-9a-f]" * 20):
            if time.time() - folder.stat().st_mtime > _KEPT_FOR:
                shutil.rmtree(folder)
