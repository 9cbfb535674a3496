"""Any other URL that fsspec knows, as a place to fetch from."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._remote.fetch.places import Listed, Place
from burn_telemetry._remote.store import Store
from burn_telemetry._remote.urls import Unreachable

_Result = TypeVar("_Result")

#: The pauses before a call is made again. One that took long to fail is not: someone is waiting.
_PAUSES, _QUICK = (0.2, 1.0), 5.0


class Bucket(Place):
    def __init__(self, site: str) -> None:
        super().__init__(site)
        self._store = Store(site)

    def listing(self, folder: str, count: Callable[[int], object]) -> dict[str, Listed]:
        found = _retried(lambda: self._store.list(folder[1:]))
        count(len(found))
        # A bucket has no folders, so one that has nothing in it yet cannot be told from none.
        objects = {f"/{key}": Listed(each.size, each.mark) for key, each in found.items()}
        return objects or {folder: Listed(is_folder=True)}

    def read(self, path: str, start: int = 0, end: int | None = None) -> bytes:
        size = None if end is None else end - start
        data = _retried(lambda: self._store.read(path[1:], start, size))
        if data is None:
            raise FileNotFoundError(f"{self.site}{path} is missing")
        return data

    def create(self, path: str, data: dict[str, Any]) -> bool:
        return _retried(lambda: self._store.create(path[1:], data))

    def put(self, path: str, data: bytes) -> None:
        _retried(lambda: self._store.write(path[1:], data))


def _retried(call: Callable[[], _Result]) -> _Result:
    pauses, started = list(_PAUSES), time.monotonic()
    while True:
        try:
            return call()
        except TelemetryError as error:
            if (
                not (isinstance(error, Unreachable) and pauses)
                or time.monotonic() > started + _QUICK
            ):
                raise FetchError(str(error)) from error
        time.sleep(pauses.pop(0))
