"""How far each destination has got, stored in the run's folder."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from burn_telemetry._capture.redact import Redactor
from burn_telemetry._delivery.targets import installed_class, target_of
from burn_telemetry._destinations.base import Destination
from burn_telemetry._journal.files import read_json, write_json
from burn_telemetry._journal.layout import RunFolder
from burn_telemetry._model.options import option_values


class Position(NamedTuple):
    attempt: int = 0
    offset: int = 0


class Cursor:
    """One destination of one rank: what it is, and what it has taken.

    Progress is kept for each address the key has had, so a new address gets the whole run.
    """

    def __init__(self, path: Path, stored: dict[str, Any]) -> None:
        self._path = path
        self._stored = stored
        self.key: str = str(stored["key"])
        self.rank: int = int(stored["rank"])
        self.target: str = str(stored["target"])
        self.options: dict[str, Any] = dict(stored["options"])
        progress = stored["progress"].get(stored["address"], {})
        self.position = Position(*map(int, progress.get("position", ())))
        self.state: dict[str, Any] = dict(progress.get("state", {}))
        #: The status it was closed with, if nothing has happened since.
        self.closed: str | None = progress.get("closed")
        self.rejected = int(progress.get("rejected", 0))

    @classmethod
    def of(
        cls, folder: RunFolder, rank: int, key: str, destination: Destination, redactor: Redactor
    ) -> Cursor:
        path = folder.cursors / f"{quote(key, safe='')}.r{rank}.json"
        options = _stored_options(destination, folder, redactor)
        target = target_of(type(destination))
        address = json.dumps([target, *(options[name] for name in destination.address_options)])
        stored = {"key": key, "rank": rank, "target": target, "options": options}
        stored |= {"address": address, "transient": destination.ends_with_process}
        # A cursor that is missing or damaged starts at the beginning.
        with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
            return cls(path, {**stored, "progress": (read_json(path) or {})["progress"]})
        return cls(path, {**stored, "progress": {}})

    @classmethod
    def stored(cls, folder: RunFolder) -> Iterator[Cursor]:
        for path in sorted(folder.cursors.glob("*.json")):
            try:
                cursor = cls(path, read_json(path) or {})
            except (KeyError, TypeError, ValueError, AttributeError):
                continue
            yield cursor

    @property
    def transient(self) -> bool:
        """Whether what it showed went with its process, so that `sync` leaves it alone."""
        if "transient" in self._stored:
            return bool(self._stored["transient"])
        kind = installed_class(self.target)
        return kind is not None and kind.ends_with_process

    @property
    def provisional(self) -> bool:
        return bool(self.state.get("provisional"))

    def has(self, attempt: int, status: str) -> bool:
        """Whether it has all of a run whose last attempt and present status are these."""
        # A destination is closed only at the journal's end, which may be a torn record.
        return self.closed == status and self.position.attempt == attempt

    def commit(self, position: Position, state: dict[str, Any], closed: str | None = None) -> None:
        self._stored["progress"][self._stored["address"]] = {
            "position": position,
            "state": (state := copy.deepcopy(state)),
            "closed": closed,
            "rejected": self.rejected,
        }
        # A cursor that cannot be stored means at worst that some records are sent again.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            write_json(self._path, self._stored)
        self.position, self.state, self.closed = position, state, closed


def _stored_options(
    destination: Destination, folder: RunFolder, redactor: Redactor
) -> dict[str, Any]:
    options = option_values(destination)
    for name, value in options.items():
        if isinstance(value, Path) and value.is_relative_to(folder.path):
            options[name] = value.relative_to(folder.path)  # so that the folder can be moved
    options["level"] = getattr(destination.level, "name", destination.level)
    return redactor.config(options)
