"""Copies from a device that are under way.

Only the thread that logged a value calls its device, and never during a graph capture. Any other
thread tells that a copy has arrived by reading host memory: the copy ends with a random mark.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

# A copy's last bytes need not arrive last, but the rest follows within microseconds.
_SETTLING = 0.05

# The only references to pinned memory and events, by copy. Freeing either is a device call, so it
# is left to the next thread that starts a copy.
_held: dict[object, list[Any]] = {}
_released: list[object] = []


def _never_free() -> None:
    """A device call aborts a forked child, even one made as its interpreter shuts down."""
    global _held
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held))
    _held = {}
    _released.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_never_free)


def is_capturing(device: Any) -> bool:
    """Whether this thread is recording a graph, during which kernels do not run."""
    backend = getattr(sys.modules["torch"], device.type, None)
    return bool(getattr(backend, "is_current_stream_capturing", bool)())


class TorchCopy:
    """The tensors of one call on one device. All that have one element travel together."""

    def __init__(self, device: Any) -> None:
        while _released:
            _held.pop(_released.pop(), None)
        self._device, self._thread, self._key = device, threading.current_thread(), object()
        self._scalars: dict[Any, list[Any]] = defaultdict(list)
        self._offsets: dict[Any, int] = {}
        self._mark = int.from_bytes(os.urandom(7), "little")
        self._seen: float | None = None
        _held[self._key] = []

    def add(self, tensor: Any) -> Callable[[], Any]:
        """Returns what reads the tensor once it is `ready`, into memory that is not pinned."""
        torch, held = sys.modules["torch"], _held[self._key]
        if tensor.numel() != 1 or tensor.layout is not torch.strided:
            index = len(held)
            held.append(tensor.to("cpu", non_blocking=True))
            return lambda: _held[self._key][index].clone()
        dtype, shape, group = tensor.dtype, tensor.shape, self._scalars[tensor.dtype]
        within = len(group) * dtype.itemsize
        group.append(tensor.reshape(1))

        def read() -> Any:
            data = _held[self._key][-2][self._offsets[dtype] + within :][: dtype.itemsize]
            return torch.from_numpy(data.copy()).view(dtype).reshape(shape)

        return read

    def start(self) -> None:
        """Queues the scalars and the mark, which the stream copies after the larger tensors."""
        torch, device, held = sys.modules["torch"], self._device, _held[self._key]
        parts, at = [], 0
        while self._scalars:
            dtype, group = self._scalars.popitem()
            self._offsets[dtype], at = at, at + len(group) * dtype.itemsize
            parts.append(torch.cat(group).view(torch.uint8))
        mark = torch.full((1,), self._mark, dtype=torch.int64, device=device)
        held.append(
            torch.cat([*parts, mark.view(torch.uint8)]).to("cpu", non_blocking=True).numpy()
        )
        backend = getattr(torch, device.type)
        held.append(backend.Event())
        held[-1].record(*(() if device.type == "mps" else (backend.current_stream(device),)))

    def ready(self) -> bool:
        if threading.current_thread() is self._thread and not is_capturing(self._device):
            return bool(_held[self._key][-1].query())
        if self._seen is None:
            if int.from_bytes(_held[self._key][-2][-8:].tobytes(), sys.byteorder) != self._mark:
                return False
            self._seen = time.monotonic()
        return time.monotonic() - self._seen >= _SETTLING

    def release(self) -> None:
        _released.append(self._key)


class JaxCopy:
    """JAX gives no sight of host memory, so a call from the user's code has to finish the copy."""

    def __init__(self, array: Any) -> None:
        # Copied on the device first, as the next step may donate the array's buffer.
        self._array = array.copy()

    def read(self) -> Any:
        return self._array

    def start(self) -> None:
        self._array.copy_to_host_async()

    def ready(self) -> bool:
        if not isinstance(self._array, np.ndarray):
            if threading.current_thread().name.startswith("bt-") or not self._array.is_ready():
                return False
            self._array = np.array(self._array)
        return True

    def release(self) -> None:
        """Nothing is pinned."""
