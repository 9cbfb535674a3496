"""The deferred path, on a stand-in device whose copies end when the test says so."""

import numpy as np
import pytest
import torch

import burn_telemetry as bt
from burn_telemetry._capture import transfer
from tests.probes import notices, wait_for


class Device:
    """Until `finish`, a copy holds garbage, and any call that would wait for the device fails."""

    def __init__(self):
        self.copies = []
        self.finished = 0
        self.syncs = []
        device = self

        class Remote(torch.Tensor):
            is_cpu = False

            @classmethod
            def __torch_function__(cls, call, types, args=(), kwargs=None):
                if call is torch.Tensor.to and (kwargs or {}).get("non_blocking"):
                    with torch._C.DisableTorchFunctionSubclass():
                        source = args[0].clone()
                    device.copies.append((source, torch.full_like(source, -99)))
                    return device.copies[-1][1]
                if call.__name__ not in ("detach", "__get__", "add_", "numel", "dim", "size"):
                    device.syncs.append(call.__name__)
                return super().__torch_function__(call, types, args, kwargs)

        self.tensor = lambda data: torch.tensor(data).as_subclass(Remote)

    def event(self, _):
        wanted = len(self.copies)
        return type("Event", (), {"query": lambda _: self.finished >= wanted})()

    def finish(self):
        for source, target in self.copies:
            target.copy_(source)
        self.finished = len(self.copies)


@pytest.fixture
def device(monkeypatch):
    device = Device()
    monkeypatch.setattr(transfer, "has_events", lambda _: True)
    monkeypatch.setattr(transfer, "record_event", device.event)
    yield device
    assert device.syncs == []


def test_values_are_journaled_in_order_once_copied(device):
    with bt.Run(dir="run") as run:
        run.log({"loss": torch.tensor(0.5)})
        loss, host = device.tensor(1.0), np.ones(3)
        run.log({"loss": loss, "host": host}, counters={"token": device.tensor(64)})
        loss.add_(1)
        host += 1
        run.log({"loss": loss, "weights": bt.Histogram(device.tensor([1.0, 3.0]))})
        run.log({"loss": torch.tensor(3.0)})
        assert bt.load("run").series("loss").value.tolist() == [0.5]
        device.finish()
        wait_for(lambda: len(bt.load("run").series("loss")) == 4)
    history = bt.load("run")
    assert [(p.step, p.value) for p in history.series("loss")] == [(0, 0.5), (1, 1), (2, 2), (3, 3)]
    assert history.series("loss")[1].counters == {"token": 64}
    assert history.last["host"].data.tolist() == [1, 1, 1]
    assert history.last["weights"].sum == 4.0


def test_repeated_calls_never_wait_for_the_device(device):
    with bt.Run(dir="run") as run:
        for step in range(20):
            run.log({"loss": device.tensor(float(step)), "lr": 0.1})
            if step % 3 == 0:
                device.finish()
        device.finish()
    assert bt.load("run").series("loss").value.tolist() == list(range(20))


def test_meters_take_device_values(device):
    with bt.Run(dir="run") as run:
        run.update("loss", device.tensor(1.0), device.tensor(3))
        run.update("loss", 5.0)
        run.report()
        run.update("loss", 7.0)
        run.end_epoch()
        device.finish()
    assert bt.load("run").last == {"loss": 2.0, "loss_epoch": 3.0}


def test_a_hung_device_does_not_hold_up_the_close(device, caplog):
    with bt.Run(dir="run", close_timeout=0.05) as run:
        run.log({"loss": device.tensor(1.0)})
        run.log({"lr": 0.1})
        assert run.flush(0.01) is False
    history = bt.load("run")
    assert (history.status, history.last) == ("finished", {"lr": 0.1})
    assert "does not answer" in notices(caplog)[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_no_sync_on_a_real_gpu():
    loss = torch.zeros((), device="cuda")
    with bt.Run(dir="run") as run:
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(100):
                run.log({"loss": loss.add_(1)})
                run.update("mean", loss)
            run.report()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert bt.load("run").series("loss").value.tolist() == list(range(1, 101))
    assert bt.load("run").last["mean"] == 50.5
