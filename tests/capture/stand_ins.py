"""A stand-in for CUDA, which notes each breach of the rules that the real one punishes."""

import os
import threading
import weakref

import torch

CUDA = torch.device("cuda", 0)
#: What neither waits for a device nor reads from it.
QUEUED = {"detach", "reshape", "view", "cat", "add_", "numel", "dim", "size", "__get__"}


class Device:
    """Until `finish`, a copy to the host holds garbage."""

    def __init__(self, monkeypatch, kind=CUDA):
        self.breaches = []
        self.capturing = self.failed = False
        self.started = self.finished = self.pinned = 0
        #: The size of each pinned block that is in use, and the most that they took together.
        self.blocks, self.most_pinned = [], 0
        self._queue = []
        self._pid = os.getpid()
        device, full = self, torch.full

        class Remote(torch.Tensor):
            is_cpu = False

            @classmethod
            def __torch_function__(cls, call, types, args=(), kwargs=None):
                if call.__name__ != "__get__":
                    device.called(call.__name__)
                if call is torch.Tensor.to and (kwargs or {}).get("non_blocking"):
                    return device._copy(args[0])
                if call.__name__ not in QUEUED:
                    device.breaches.append(f"{call.__name__} waits for the device")
                if call is torch.Tensor.cpu:
                    return args[0].as_subclass(torch.Tensor)
                return super().__torch_function__(call, types, args, kwargs)

        class Event:
            def record(self, stream):
                device.called("record")
                device.check()
                self.after = device.started

            def query(self):
                device.called("query")
                device.check()
                return device.finished >= self.after

            def __del__(self):
                device.freed("an event")

        def on_device(*args, device=None, **options):
            return full(*args, **options).as_subclass(Remote if device else torch.Tensor)

        Remote.device = kind
        self.tensor = lambda data, dtype=None: torch.tensor(data, dtype=dtype).as_subclass(Remote)
        monkeypatch.setattr(torch, "full", on_device)
        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: self.called("current_stream"))
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", self._is_capturing)

    def called(self, name):
        if threading.current_thread().name.startswith("bt-"):
            self.breaches.append(f"{name} on a thread of ours")
        if self.capturing:
            self.breaches.append(f"{name} during a capture")

    def check(self):
        """CUDA's errors are sticky: every later call reports them."""
        if self.failed:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def freed(self, what):
        if os.getpid() != self._pid:
            os._exit(134)
        if self.failed and what == "pinned memory":
            self.breaches.append("freeing pinned memory after an error aborts the process")
        self.called(f"freeing {what}")

    def finish(self):
        while self._queue:
            source, target = self._queue.pop(0)
            target.copy_(source)
        self.finished = self.started

    def _is_capturing(self):
        if threading.current_thread().name.startswith("bt-"):
            self.breaches.append("a question about capturing on a thread of ours")
        return self.capturing

    def _copy(self, tensor):
        with torch._C.DisableTorchFunctionSubclass():
            source = tensor.clone()
        # The array lives for as long as any view of the tensor's memory does.
        memory = torch.ones(source.numel() * source.itemsize, dtype=torch.uint8).numpy().copy()
        block = 1 << (memory.nbytes - 1).bit_length()
        self.blocks.append(block)
        self.most_pinned = max(self.most_pinned, sum(self.blocks))
        weakref.finalize(memory, self._unpin, block).atexit = False
        target = torch.from_numpy(memory).view(source.dtype).reshape(source.shape)
        self._queue.append((source, target))
        self.started += 1
        self.pinned += 1
        return target

    def _unpin(self, block):
        self.blocks.remove(block)
        self.pinned -= 1
        self.freed("pinned memory")
