"""Bringing logged values from accelerators to the host, without waiting for them.

A `Transfer` holds the copies of one call, and the `Backlog` keeps records in order while some of
them wait for theirs.

Only the thread that logged a value calls its device, and never during a graph capture. Any other
thread tells that a copy has arrived by reading host memory: the copy ends with a random mark.
"""

from __future__ import annotations

import ctypes
import dataclasses
import os
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from burn_telemetry._capture.arrays import MAX_ELEMENTS, check_size
from burn_telemetry._capture.nesting import reason_of
from burn_telemetry._capture.numbers import is_instance, is_torch_tensor, local_tensor
from burn_telemetry._model.notices import Once
from burn_telemetry._model.values import KINDS, with_fields

#: The most pinned memory that tensors with more than one element ever take.
MAX_PINNED = 256 << 20
# Small tensors have a share of their own, so that large ones cannot make them wait.
_SMALL_BLOCK, _SMALL_SHARE = 1 << 20, 1 / 4
# A copy's last bytes need not arrive last, but the rest follows within microseconds.
_SETTLING = 0.05
_DEEPEST = 4
_ON_HOST = frozenset((float, int, bool, str, type(None)))
_WITH_STREAMS = ("cuda", "xpu", "mps")
_once = Once()


class LostOnDevice(Exception):
    """The value will never reach the host."""


def is_capturing(device: Any) -> bool:
    """Whether this thread is recording a graph, during which kernels do not run."""
    backend = getattr(sys.modules["torch"], device.type, None)
    return bool(getattr(backend, "is_current_stream_capturing", bool)())


class _PinnedMemory:
    """Keeps the copies that hold pinned memory alive, and bounds how much they take.

    Freeing pinned memory is a device call, which aborts the process after a device error or in a
    forked child. So only a thread that is about to log a tensor frees any, and this object is never
    destroyed, not even when the interpreter exits.
    """

    def __init__(self) -> None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.copies: set[_TorchCopy] = set()
        #: The copies that have been read or given up.
        self.released: list[_TorchCopy] = []
        self._lock = threading.RLock()
        # PyTorch rounds a block up to a power of two, and keeps a freed one for the same size. By
        # size, these count the blocks that we use now and the most that we ever used at once.
        self._in_use: Counter[int] = Counter()
        self._cached: Counter[int] = Counter()

    def reserve(self, size: int) -> int | None:
        """The size of the block that `size` bytes may take, or None if that passes the bound."""
        block = 1 << (size - 1).bit_length()
        small = block <= _SMALL_BLOCK
        # Half, as a freed block is replaced by a new one until the device has caught up.
        allowed = MAX_PINNED / 2 * (_SMALL_SHARE if small else 1 - _SMALL_SHARE)
        with self._lock:
            if self._in_use[block] == self._cached[block]:
                taken = sum(b * n for b, n in self._cached.items() if (b <= _SMALL_BLOCK) == small)
                if taken + block > allowed:
                    return None
                self._cached[block] += 1
            self._in_use[block] += 1
        return block

    def free_released(self) -> None:
        with self._lock:
            released, self.released = self.released, []
            for copy in released:
                if copy.device_works():
                    self._in_use.subtract(copy.free())
                    self.copies.discard(copy)


_pinned = _PinnedMemory()


def _forget_the_parents_memory() -> None:
    global _pinned
    _pinned = _PinnedMemory()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_memory)


class _TorchCopy:
    """The tensors of one call on one device. All that have one element travel together."""

    def __init__(self, device: Any) -> None:
        _pinned.free_released()
        _pinned.copies.add(self)
        self._device = device
        #: The only thread that may ask the device, until the copy is given up.
        self._thread: threading.Thread | None = threading.current_thread()
        self._scalars: dict[Any, list[Any]] = defaultdict(list)
        self._offsets: dict[Any, int] = {}
        self._mark = int.from_bytes(os.urandom(7), "little")
        self._mark_seen_at: float | None = None
        self._failed = False
        self._lost: str | None = None
        # In pinned memory: the larger tensors, and the bytes of the scalars followed by the mark.
        self._tensors: list[Any] = []
        self._bytes: Any = None
        self._blocks: list[int] = []
        self._event: Any = None

    def add(self, tensor: Any) -> Callable[[], Any]:
        """Returns what reads the tensor once it is `ready`, into memory that is not pinned."""
        torch = sys.modules["torch"]
        if tensor.numel() != 1 or tensor.layout is not torch.strided:
            return self._add_whole(tensor)
        dtype, shape, group = tensor.dtype, tensor.shape, self._scalars[tensor.dtype]
        within = len(group) * dtype.itemsize
        group.append(tensor.reshape(1))

        def read() -> Any:
            self._check_arrived()
            data = self._bytes[self._offsets[dtype] + within :][: dtype.itemsize]
            return torch.from_numpy(data.copy()).view(dtype).reshape(shape)

        return read

    def _add_whole(self, tensor: Any) -> Callable[[], Any]:
        block = _pinned.reserve(tensor.numel() * tensor.dtype.itemsize)
        if block is None:
            _once.warn(
                "pinned",
                f"logging a tensor of shape {tuple(tensor.shape)} waits for its device, as it "
                f"would take our pinned memory past {MAX_PINNED >> 20} MiB. Nothing is lost.",
            )
            on_host = tensor.cpu()
            return lambda: on_host
        index = len(self._tensors)
        self._blocks.append(block)
        self._tensors.append(tensor.to("cpu", non_blocking=True))

        def read() -> Any:
            self._check_arrived()
            return self._tensors[index].clone()

        return read

    def start(self) -> None:
        """Queues the scalars and the mark, which the stream copies after the larger tensors."""
        torch = sys.modules["torch"]
        parts, at = [], 0
        while self._scalars:
            dtype, group = self._scalars.popitem()
            self._offsets[dtype], at = at, at + len(group) * dtype.itemsize
            parts.append(torch.cat(group).view(torch.uint8))
        mark = torch.full((1,), self._mark, dtype=torch.int64, device=self._device)
        together = torch.cat([*parts, mark.view(torch.uint8)])
        self._bytes = together.to("cpu", non_blocking=True).numpy()
        self._record_event()

    def ready(self) -> bool:
        """Whether the values have arrived, or never will."""
        if threading.current_thread() is self._thread:
            try:
                if not is_capturing(self._device):
                    return bool(self._event.query())
            except RuntimeError as error:
                # After an error CUDA fails every call, even about a copy that was done long ago.
                self._failed = True
                self.give_up(f"it was on a failed device: {reason_of(error)}")
        if self._failed or self._lost is not None:
            return True
        self.look()
        return self._mark_seen_at is not None and time.monotonic() - self._mark_seen_at >= _SETTLING

    def look(self) -> None:
        """Notes when the mark is first seen in host memory."""
        data = self._bytes
        if self._mark_seen_at is None and data is not None:
            found = int.from_bytes(data[-8:].tobytes(), sys.byteorder)
            self._mark_seen_at = time.monotonic() if found == self._mark else None

    def give_up(self, reason: str) -> None:
        """Stops asking the device. Values that have arrived are kept."""
        self._thread = None
        self.look()
        if self._mark_seen_at is None:
            self._lost = self._lost or reason

    def release(self) -> None:
        self._scalars.clear()
        _pinned.released.append(self)

    def device_works(self) -> bool:
        try:
            if self._event is None:
                self._record_event()
            self._event.query()
        except RuntimeError:
            return False
        return True

    def free(self) -> list[int]:
        """Returns the blocks that it had reserved."""
        self._tensors, self._bytes, self._event = [], None, None
        return self._blocks

    def _record_event(self) -> None:
        device = self._device
        backend = getattr(sys.modules["torch"], device.type)
        event = backend.Event()
        event.record(*(() if device.type == "mps" else (backend.current_stream(device),)))
        self._event = event

    def _check_arrived(self) -> None:
        if self._lost is not None:
            raise LostOnDevice(self._lost)


class _JaxCopy:
    """JAX gives no sight of host memory, so a call from the user's code has to finish the copy."""

    def __init__(self, array: Any) -> None:
        # Copied on the device first, as the next step may donate the array's buffer.
        # That does not wait, but JAX compiles the copy once for each shape.
        self._array = array.copy()
        self._lost: str | None = None

    def read(self) -> Any:
        if self._lost is not None:
            raise LostOnDevice(self._lost)
        return self._array

    def start(self) -> None:
        self._array.copy_to_host_async()

    def ready(self) -> bool:
        if self._lost is None and not isinstance(self._array, np.ndarray):
            try:
                if threading.current_thread().name.startswith("bt-") or not self._array.is_ready():
                    return False
                self._array = np.array(self._array)
            except (RuntimeError, MemoryError) as error:
                self._lost = f"copying it from its device failed: {reason_of(error)}"
        return True

    def look(self) -> None:
        """There is no mark to look for."""

    def give_up(self, reason: str) -> None:
        if not self.ready():
            self._lost = reason

    def release(self) -> None:
        """Nothing is pinned."""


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

    def look(self) -> None:
        for copy in list(self._copies.values()):
            copy.look()

    def give_up(self, reason: str) -> None:
        for copy in self._copies.values():
            copy.give_up(reason)

    def result(self, stand_in: Any) -> Any:
        """Raises `LostOnDevice` if a part of the value did not arrive."""
        return _map_leaves(stand_in, lambda x: x.read() if type(x) is _Pending else x, {})

    def release(self) -> None:
        """Call once the results have been read."""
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
            self._copies[device] = _TorchCopy(device)
        return _Pending(self._copies[device].add(tensor))

    def _from_jax(self, array: Any) -> Any:
        check_size(array.size, MAX_ELEMENTS, "elements")
        if not array.is_fully_addressable:
            if not array.is_fully_replicated:
                raise ValueError("it is sharded over hosts: gather it with process_allgather first")
            array = array.addressable_data(0)
        if array.is_ready():
            return array
        copy = self._copies[len(self._copies)] = _JaxCopy(array)
        return _Pending(copy.read)


class Backlog(deque[tuple[Transfer | None, Callable[[], object]]]):
    """Actions, each with the transfer that it waits for. They run in order, under `lock`."""

    def __init__(self, lock: AbstractContextManager[Any]) -> None:
        self._lock = lock

    def poll(self) -> bool:
        """Runs the actions whose transfers are over; returns whether none is left."""
        with self._lock:
            while self:
                transfer, action = self[0]
                if transfer and not transfer.ready():
                    return False
                self.popleft()
                try:
                    action()
                finally:
                    if transfer:
                        transfer.release()
            return True

    def catch_up(self) -> bool:
        """`poll` for a thread that goes by the marks, so that all of them settle at one time."""
        for transfer in self._transfers():
            transfer.look()
        return self.poll()

    def settle(self, timeout: float, *, give_up: bool = False) -> bool:
        """Waits for the devices. With `give_up`, only what has not arrived by then is lost."""
        deadline = time.monotonic() + timeout
        while not self.catch_up():
            if time.monotonic() >= deadline:
                if not give_up:
                    return False
                with self._lock:
                    for transfer in self._transfers():
                        transfer.give_up("it was on a device that does not answer")
            time.sleep(0.001)  # an event can be waited for only without a time limit
        return True

    def _transfers(self) -> list[Transfer]:
        with self._lock:
            return [transfer for transfer, _ in list(self) if transfer]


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
    return with_fields(container, **dict(zip(vars(container), items, strict=True)))
