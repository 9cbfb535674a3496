"""Copying accelerator tensors to the host without making the caller wait for the device."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

from burn_telemetry._capture.numbers import as_number, is_torch_tensor
from burn_telemetry._model.values import KINDS

_DEEPEST = 4


class Transfer:
    """The copies of one call. Each is queued on the device's stream, ahead of later changes."""

    def __init__(self) -> None:
        self._devices: set[Any] = set()
        self._events: list[Any] = []

    def __bool__(self) -> bool:
        return bool(self._devices)

    def to_host(self, value: Any, _depth: int = 0) -> Any:
        """`value` itself if it holds no accelerator tensor; else a twin, valid once `ready`."""
        if type(value) in (float, int, str) or _depth > _DEEPEST or "torch" not in sys.modules:
            return value
        if is_torch_tensor(value):
            return value if value.is_cpu else self._copy(value)
        if isinstance(value, list | tuple):
            items = [self.to_host(item, _depth + 1) for item in value]
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if isinstance(value, dict):
            old = list(value.values())
            new = self.to_host(old, _depth)
            return value if new is old else dict(zip(value, new, strict=True))
        if isinstance(value, KINDS) and not isinstance(value, str):
            fields = vars(value)
            copied = self.to_host(fields, _depth)
            return value if copied is fields else dataclasses.replace(value, **copied)
        return value

    def number(self, value: Any) -> Any:
        """Something that `as_number` can read once `ready`, whatever happens to `value`."""
        twin = self.to_host(value)
        number = as_number(value) if twin is value else None
        return twin if number is None else number

    def mark(self) -> None:
        """Call after the last `to_host`."""
        self._events = [record_event(device) for device in self._devices]

    def ready(self) -> bool:
        return all(event.query() for event in self._events)

    def _copy(self, tensor: Any) -> Any:
        tensor = tensor.detach()
        if not has_events(tensor.device):
            return tensor.cpu()
        self._devices.add(tensor.device)
        return tensor.to("cpu", non_blocking=True)


def has_events(device: Any) -> bool:
    return device.type in ("cuda", "xpu", "mps")


def record_event(device: Any) -> Any:
    backend = getattr(sys.modules["torch"], device.type)
    event = backend.Event()
    if device.type == "mps":
        event.record()
    else:
        event.record(backend.current_stream(device))
    return event
