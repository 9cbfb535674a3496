"""The code and the parameters that made a run's points, for a start by hand to compare with."""

from __future__ import annotations

import hashlib
import itertools
import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from burn_telemetry._journal.code import read_code
from burn_telemetry._journal.frames import EVENT, KIND_AT, LOOSE_ROW, ROW, ROW_PREFIX, json_payload
from burn_telemetry._journal.layout import Segment
from burn_telemetry._journal.scan import FileSource, JournalSource, Scanner
from burn_telemetry._model.setting_keys import differ_only_in_place
from burn_telemetry._process import provenance
from burn_telemetry._process.git import GitError, changed_paths, git, git_state, listed
from burn_telemetry._read.state import RunState, start_of
from burn_telemetry._run import differences, setups
from burn_telemetry._run.setups import Setup

_STEP = struct.Struct("<q")
_MOST_FRAMES = 10_000
_CODE_FILES = ("py", "pyx", "c", "cc", "cpp", "cu", "cuh", "h", "hpp", "rs")


@dataclass
class Beginning:
    """What a journal holds before its second step. Parameters logged later may be results."""

    steps: set[int] = field(default_factory=set)
    events: list[dict[str, Any]] = field(default_factory=list)


def beginning_of(source: JournalSource) -> Beginning:
    found, scanner = Beginning(), Scanner(source)
    frames = itertools.chain.from_iterable(iter(lambda: scanner.read(256, 64 << 10), []))
    for frame in itertools.islice(frames, _MOST_FRAMES):
        if frame[KIND_AT] in (ROW, LOOSE_ROW):
            found.steps.update(_STEP.unpack_from(frame, ROW_PREFIX))
            if len(found.steps) > 1:
                break
        elif frame[KIND_AT] == EVENT:
            found.events.append(json_payload(frame))
    return found


class EarlierWork:
    """`state` is the run as it was before this start, whose setup is `new`."""

    def __init__(self, state: RunState, new: Setup) -> None:
        self.state = state
        self._new = new

    def has_other_code(self) -> bool:
        """An attempt that ended before it trained, as after a slip in the fix, does not count."""
        logged = None
        for segment, beginning in self._attempts():
            if len(beginning.steps) > 1:
                return self._differs_from(segment)
            logged = logged or (segment if beginning.steps else None)
        return logged is not None and self._differs_from(logged)

    def other_parameters(self, given: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """The old and new value of each of `given` that the run began with another value for."""
        changes = {}
        for name in given.keys() & self._parameters.keys():
            old, values = self._parameters[name]
            pairs = [(value, given[name]) for value in values]
            if not any(self._is_same(p, old) or differ_only_in_place(name, p) for p in pairs):
                changes[name] = pairs[0]
        info = self.state.info
        resuming = differences.checkpoints_among(changes, Setup(), info.dir, info.started)
        return {name: changes[name] for name in sorted(changes.keys() - resuming.keys())}

    def parameter_names(self) -> set[str]:
        return set(self._parameters)

    def _is_same(self, pair: tuple[Any, Any], old: Setup) -> bool:
        """A parameter that repeats a value of the config has been compared there."""
        before, now = old.config or {}, self._new.config or {}
        return differences.are_alike(pair, old, self._new) or any(
            (before.get(key), value) == pair for key, value in now.items()
        )

    @cached_property
    def _parameters(self) -> dict[str, tuple[Setup, list[Any]]]:
        """By name, the last attempt that began with it, and each value that it had there."""
        found: dict[str, tuple[Setup, list[Any]]] = {}
        for segment, beginning in self._attempts():
            logged = [e["values"] for e in beginning.events if e.get("type") == "params"]
            setup = setups.read(self.state, segment.attempt) if logged else Setup()
            for name, value in (pair for values in logged for pair in values.items()):
                if found.setdefault(name, (setup, []))[0] is setup:
                    found[name][1].append(value)
        return found

    def _attempts(self) -> Iterator[tuple[Segment, Beginning]]:
        """The latest first."""
        for segment in reversed(self.state.segments):
            if not segment.rank:
                yield segment, beginning_of(FileSource(segment.path))

    def _differs_from(self, segment: Segment) -> bool:
        old, new = setups.read(self.state, segment.attempt).sources, setups.sources()
        if any(old[name] != new[name] for name in old.keys() & new.keys()):
            return True
        # Modules that are imported after the run has opened show only in the repository.
        environment = start_of(segment).get("environment") or {}
        return _repository_differs(self.state, environment)


def _repository_differs(state: RunState, environment: Mapping[str, Any]) -> bool:
    """Whether a source file is not as it was then. Committing it, or a new README, changes none."""
    folder = provenance.app_folder()
    commit, now = (environment.get("git") or {}).get("commit"), git_state(folder).get("commit")
    if not (commit and now):
        return False
    code = environment.get("code") or {}
    try:
        root = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")[:-1]))
        words = ("diff-tree", "-r", "-z", "--name-only", "--end-of-options", commit, now)
        changed = set(listed(git(root, *words)))
        if code:  # without it, what was uncommitted then is not known
            changed.update(changed_paths(root))
        saved = {file.path: file for file in read_code(state.folder, code)}
    except (GitError, ValueError):
        return bool(commit != now)
    changed.update(path for path, file in saved.items() if file.tracked or not file.left_out)
    return any(
        path not in saved or _has_changed(root / path, saved[path].digest)
        for path in changed
        if path.rpartition(".")[2] in _CODE_FILES
    )


def _has_changed(path: Path, digest: str | None) -> bool:
    """`digest` is that of a `SavedFile`: None for a deleted one, and a word if it was not read."""
    if digest is None or len(digest) != 64:
        return digest is None and path.exists()
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest() != digest
    except OSError:
        return True
