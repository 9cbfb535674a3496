"""The values of one `log` call, in their stored forms."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from burn_telemetry._capture.entries import Skip, check_name, entries
from burn_telemetry._capture.media import capture_media
from burn_telemetry._capture.numbers import as_number
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._capture.transfer import Transfer
from burn_telemetry._model.values import Number, Value


class Call:
    """Converts what is on the host at once, and what is on a device when `transfer` is ready."""

    def __init__(self, data: Any, counters: Any, redactor: Redactor, skip: Skip) -> None:
        if not isinstance(data, Mapping):
            raise TypeError(
                f"log takes a mapping, as in run.log({{'loss': loss}}), not {type(data).__name__}"
            )
        if not isinstance(counters, Mapping | None):
            raise TypeError(f"counters must be a mapping, not {type(counters).__name__}")
        self.transfer = Transfer()
        self._redactor, self._skip = redactor, skip
        self._on_device: set[str] = set()
        self._values = self._each(entries(data, skip), self._start)
        self._counters = {
            check_name(n): self.transfer.number(v) for n, v in (counters or {}).items()
        }
        self.transfer.mark()
        self.names = list(self._values)

    def detach(self) -> None:
        """Stops sharing memory with the caller, for a call that is stored after it has returned."""
        for name in self._values.keys() - self._on_device:
            self._values[name] = copy.deepcopy(self._values[name])

    def result(self) -> tuple[dict[str, Number | Value], dict[str, Number]]:
        """The values and the counters."""
        values = self._each(self._values, self._finish) if self._on_device else self._values
        return values, self._each(self._counters, _counter)

    def _each(
        self, values: Mapping[str, Any], convert: Callable[[str, Any], Any]
    ) -> dict[str, Any]:
        converted = {}
        for name, value in values.items():
            try:
                converted[name] = value if type(value) is float else convert(name, value)
            except Exception as error:
                self._skip(name, value, str(error))
        return converted

    def _start(self, name: str, value: Any) -> Any:
        on_host = self.transfer.to_host(value)
        if on_host is value:
            return self._stored_form(name, value)
        self._on_device.add(name)
        return on_host

    def _finish(self, name: str, value: Any) -> Any:
        return self._stored_form(name, value) if name in self._on_device else value

    def _stored_form(self, name: str, value: Any) -> Any:
        number = as_number(value)
        return self._redactor.logged(name, capture_media(value)) if number is None else number


def _counter(name: str, value: Any) -> Number:
    number = as_number(value)
    if number is None:
        raise TypeError("a counter must be a number")
    return number
