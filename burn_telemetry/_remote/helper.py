"""The process that talks to the store, as its owner sees it.

A store's client takes half a second and 50 MB to load, can hang, and draws from `random` when it
retries. None of that may happen in a training's process.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from burn_telemetry._journal.fetched import FetchError
from burn_telemetry._journal.unfetched import is_unfetched
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._process.supervisor import Subprocess
from burn_telemetry._remote.service import serve
from burn_telemetry._remote.tickets import Ticket
from burn_telemetry._remote.urls import clean_url


class Helper:
    """Raises `ConfigError` for a URL that cannot work. One thread at a time may use it."""

    def __init__(self, url: str) -> None:
        self.url = clean_url(url)
        self._process = Subprocess(serve)
        self._process.channel.send(self.url)

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of `Service` there, and raises its `TelemetryError` here."""
        try:
            self._process.channel.send(method, arguments)
            while True:
                kind, value = self._process.channel.receive()
                if kind == "result":
                    return value
                if kind == "error":
                    raise value
                warn(value)
        except EOFError:
            raise TelemetryError(f"the process that talks to {self.url} has died") from None

    def kill(self) -> None:
        """Safe from any thread."""
        self._process.kill()

    def close(self) -> None:
        self._process.close()


def fetch_files(files: list[Path]) -> None:
    """For `unfetched.fetch`. It starts its own helper, so any thread or process may call it."""
    try:
        ticket = next(filter(None, map(Ticket.read, files)), None)
        if ticket is not None:
            with contextlib.closing(Helper(ticket.url)) as helper:
                helper.call("fetch", files)
        if any(map(is_unfetched, files)):
            raise TelemetryError("the record of where it is stored is damaged")
    except (TelemetryError, OSError) as error:
        raise FetchError(f"cannot fetch {os.path.commonpath(files)}: {error}") from None
