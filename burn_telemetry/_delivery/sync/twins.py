"""Folders that hold one and the same run, as a backup does."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from burn_telemetry._delivery.cursor import Cursor
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._read.state import RunState, read_state


class Twin(NamedTuple):
    path: Path
    #: Whether that folder, and not the one asked about, delivers to places outside the runs.
    leads: bool


class Twins:
    """Knows the runs in `paths`. The longest of a run's copies leads, or else the first."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._lengths: dict[str, dict[Path, int]] = defaultdict(dict)
        for path in paths:
            self._add(path)

    def of(self, state: RunState, cursors: Iterable[Cursor]) -> Twin | None:
        here, lengths = state.folder.path.resolve(), self._lengths[state.info.id]
        self._add(here)
        found = set(lengths)
        origins = filter(None, (cursor.progress.stored_in for cursor in cursors))
        for origin in set(map(Path, origins)) - found:
            self._add(origin)
        # The folder that it was copied from is no part of this sync, and matters only if longer.
        for origin in lengths.keys() - found:
            if lengths[origin] <= lengths.get(here, 0):
                del lengths[origin]
        others = [path for path in lengths if path != here]
        if not others:
            return None
        longest = max(lengths, key=lengths.__getitem__)
        return Twin(others[0], False) if longest == here else Twin(longest, True)

    def _add(self, path: Path) -> None:
        with contextlib.suppress(TelemetryError, OSError):  # no run, or one that sync will name
            state = read_state(path)
            length = sum(segment.path.stat().st_size for segment in state.segments)
            self._lengths[state.info.id][path.resolve()] = length
