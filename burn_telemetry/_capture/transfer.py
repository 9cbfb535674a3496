"""Bringing the values of a call from accelerators to the host, without waiting for them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import MAX_ELEMENTS, check_size
from burn_telemetry._capture.copies import JaxCopy, TorchCopy, is_capturing
from burn_telemetry._capture.numbers import is_instance, is_torch_tensor, local_tensor
from burn_telemetry._model.notices import Once
from burn_telemetry._model.values import KINDS

_DEEPEST = 4
_ON_HOST = frozenset((float, int, bool, str, type(None)))
_WITH_STREAMS = ("cuda", "xpu", "mps")
_once = Once()


@dataclasses.dataclass
class _Pending:
    read: Callable[[], Any]


class Transfer:
    """The copies of one call. Each is queued on the device's stream, ahead of later changes."""

    def __init__(self) -> None:
        self._copies: dict[object, Any] = {}

    def __bool__(self) -> bool:
        return bool(self._copies)

    def to_host(self, value: Any) -> Any:
        """`value` itself if nothing in it is on a device; else a stand-in to give to `result`."""
        if "torch" not in sys.modules and "jax" not in sys.modules:
            return value
        changed = _map_leaves(value, self._leaf, {})
        return changed if changed is value else _map_leaves(changed, _snapshot, {})

    def start(self) -> None:
        """Call after the last `to_host`. If it raises, none of the stand-ins has a result."""
        try:
            for copy in self._copies.values():
                copy.start()
        except BaseException:
            self.release()
            raise

    def ready(self) -> bool:
        return all([copy.ready() for copy in self._copies.values()])  # noqa: C419 (each must look)

    def result(self, stand_in: Any) -> Any:
        return _map_leaves(stand_in, lambda x: x.read() if type(x) is _Pending else x, {})

    def release(self) -> None:
        """Call once the results have been read, or given up."""
        while self._copies:
            self._copies.popitem()[1].release()

    def _leaf(self, value: Any) -> Any:
        if is_torch_tensor(value):
            tensor = local_tensor(value)
            return tensor if tensor.is_cpu else self._from_torch(tensor)
        if is_instance(value, "jax", "Array") and hasattr(value, "is_ready"):
            return self._from_jax(value)
        return value

    def _from_torch(self, tensor: Any) -> Any:
        device = tensor.device
        if is_capturing(device):
            raise ValueError("a graph is being captured: log the tensor after the graph's replay")
        check_size(tensor.numel(), MAX_ELEMENTS, "elements")
        tensor = tensor.detach()
        if device.type not in _WITH_STREAMS:
            on_host = tensor.cpu()
            advice = " Log it in a step closure (add_step_closure)." if device.type == "xla" else ""
            _once.warn(device.type, f"logging a tensor on {device.type} waits for it.{advice}")
            return on_host
        if device not in self._copies:
            self._copies[device] = TorchCopy(device)
        return _Pending(self._copies[device].add(tensor))

    def _from_jax(self, array: Any) -> Any:
        check_size(array.size, MAX_ELEMENTS, "elements")
        if not array.is_fully_addressable:
            if not array.is_fully_replicated:
                raise ValueError("it is sharded over hosts: gather it with process_allgather first")
            array = array.addressable_data(0)
        if array.is_ready():
            return array
        copy = self._copies[len(self._copies)] = JaxCopy(array)
        return _Pending(copy.read)


def _snapshot(leaf: Any) -> Any:
    """What is on the host beside a device's values may change before those arrive."""
    if is_torch_tensor(leaf):
        return leaf.detach().clone()
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _map_leaves(
    value: Any, change: Callable[[Any], Any], seen: dict[int, Any], depth: int = 0
) -> Any:
    """`value` itself if `change` returned each of its leaves as it was."""
    if type(value) in _ON_HOST or depth > _DEEPEST:
        return value
    if isinstance(value, list | tuple):
        old = value
    elif isinstance(value, dict):
        old = list(value.values())
    elif isinstance(value, KINDS) and not isinstance(value, str):
        old = list(vars(value).values())
    else:
        return change(value)
    if id(value) not in seen:
        seen[id(value)] = value
        if not _ON_HOST.issuperset(map(type, old)):
            new = [_map_leaves(item, change, seen, depth + 1) for item in old]
            if any(a is not b for a, b in zip(new, old, strict=True)):
                seen[id(value)] = _rebuilt(value, new)
    return seen[id(value)]


def _rebuilt(container: Any, items: list[Any]) -> Any:
    if isinstance(container, list | tuple):
        return items if isinstance(container, list) else tuple(items)
    if isinstance(container, dict):
        return dict(zip(container, items, strict=True))
    return dataclasses.replace(container, **dict(zip(vars(container), items, strict=True)))
