"""The values of one `log` call, in their stored forms."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from burn_telemetry._capture.devices import LostOnDevice, Transfer
from burn_telemetry._capture.entries import by_name, entries
from burn_telemetry._capture.failures import Failures
from burn_telemetry._capture.kinds import advice_for, capture
from burn_telemetry._capture.kinds.kind import Capturing
from burn_telemetry._capture.kinds.table import is_frame
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import as_number, is_instance
from burn_telemetry._capture.redact import Redactor
from burn_telemetry._model.values import Number, Value

MAX_COUNTERS = 1000


class Call:
    """Converts what is on the host at once, and what is on a device when `transfer` is ready.

    Whatever goes wrong with a value goes to `failures`.
    """

    def __init__(self, data: Any, counters: Any, redactor: Redactor, failures: Failures) -> None:
        self.transfer = Transfer()
        self._redactor, self._failures = redactor, failures
        self._skip = skip = failures.skip
        self._values = self._started(self._entries("data", data), self._stored_form)
        given = {} if counters is None else self._entries("counters", counters)
        if len(given) > MAX_COUNTERS:
            skip("the counters", counters, f"a call takes at most {MAX_COUNTERS} counters")
            given = {}
        self._counters = self._started(given, _counter)
        try:
            self.transfer.start()
        except Exception as error:
            for values in (self._values, self._counters):
                for name in [name for name, value in values.items() if type(value) is _Later]:
                    skip(name, values.pop(name).given, reason_of(error))
        self.names = list(self._values)

    def detach(self) -> None:
        """Stops sharing memory with the caller, for a call that is stored after it has returned."""
        for name, value in list(self._values.items()):
            if type(value) not in (float, int, _Later):
                try:
                    self._values[name] = copy.deepcopy(value)
                except MemoryError as error:
                    self._skip(name, self._values.pop(name), reason_of(error))

    def result(self, step: int) -> tuple[dict[str, Number | Value], dict[str, Number]]:
        """The values and the counters. `step` is for the problem that a lost value gives."""
        values = self._finished(self._values, self._stored_form, step)
        return values, self._finished(self._counters, _counter, step)

    def _entries(self, label: str, mapping: Any) -> dict[str, Any]:
        try:
            is_series = is_instance(mapping, "pandas", "Series")  # such as `frame.mean()`
            parts = mapping.to_dict() if is_series else by_name(mapping)
            if parts is not None:
                return entries(parts, self._skip)
            reason = advice_for(mapping) or "log takes mappings, as in run.log({'loss': loss})"
        except Exception as error:
            reason = reason_of(error)
        self._skip(f"the {label}", mapping, reason)
        return {}

    def _started(self, values: dict[str, Any], convert: _Convert) -> dict[str, Any]:
        started: dict[str, Any] = {}
        for name, value in values.items():
            try:
                if type(value) is float:
                    started[name] = value
                    continue
                on_host = self.transfer.to_host(value)
                if on_host is value:
                    started[name] = convert(name, value)
                else:
                    started[name] = _Later(on_host, type(value))
            except Exception as error:
                self._skip(name, value, reason_of(error))
        return started

    def _finished(self, values: dict[str, Any], convert: _Convert, step: int) -> dict[str, Any]:
        finished = {}
        for name, value in values.items():
            try:
                if type(value) is _Later:
                    value = convert(name, self.transfer.result(value.stand_in))
                finished[name] = value
            except LostOnDevice as error:
                self._failures.lose_on_device(name, step, str(error))
            except Exception as error:
                self._skip(name, values[name].given, reason_of(error))
        return finished

    def _stored_form(self, name: str, value: Any) -> Any:
        number = as_number(value)
        if number is not None and not (is_frame(value) and len(value.shape) > 1):
            return number
        call = Capturing(
            redact=partial(self._redactor.logged, name),
            redact_text=self._redactor.text,
            leave_out=lambda part, given, error: self._skip(
                f"{part} of {name}", given, reason_of(error)
            ),
            advise=lambda kind, advice: self._failures.advise(f"the {kind} {name!r}", advice),
        )
        return capture(value, call)


_Convert = Callable[[str, Any], Any]


class _Later:
    """A value on its way from a device. Only its type is kept, so its device memory can go."""

    def __init__(self, stand_in: Any, given: type) -> None:
        self.stand_in, self.given = stand_in, given


def _counter(name: str, value: Any) -> Number:
    number = as_number(value)
    if number is None:
        raise TypeError("a counter must be a number")
    return number
