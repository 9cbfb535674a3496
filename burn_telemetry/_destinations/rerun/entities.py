"""The entity path of each logged name. Two names never share one."""

from __future__ import annotations

import rerun as rr

from burn_telemetry._destinations.base import RunInfo
from burn_telemetry._destinations.encoding import utf8
from burn_telemetry._destinations.output_files import staged

_MOST_REMEMBERED = 5000
_OURS = "_run"


class Entities:
    """A name keeps its first path, so that a later `define` does not cut its curve in two."""

    def __init__(self, run: RunInfo) -> None:
        self._run = run
        self._root = [f"rank{run.rank}"] if run.rank else []
        self._paths: dict[str, str] = run.state.setdefault("paths", {})
        self._taken = set(self._paths.values())

    def of(self, name: str) -> str:
        if (path := self._paths.get(name)) is not None:
            return path
        stage, rest = staged(self._run, name)
        *folders, last = (*([stage] if stage else []), *rest.split("/"))
        folders = ["logged", *folders] if folders[:1] == [_OURS] else folders
        path, number = self._path(*folders, last), 1
        while path in self._taken:
            number += 1
            path = self._path(*folders, f"{last}_{number}")
        if len(self._paths) < _MOST_REMEMBERED:
            self._paths[name] = path
            self._taken.add(path)
        return path

    def about_the_run(self, topic: str) -> str:
        return self._path(_OURS, topic)

    def _path(self, *parts: str) -> str:
        return rr.new_entity_path([*self._root, *(utf8(part) or "_" for part in parts)])
