"""The process that talks to the store, as its owner sees it.

A store's client takes half a second and 50 MB to load, can hang, and draws from `random` when it
retries. None of that may happen in a training's process.
"""

from __future__ import annotations

from typing import Any

from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import warn
from burn_telemetry._process.supervisor import Subprocess
from burn_telemetry._remote.service import serve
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
