"""The rules for accelerators, on stand-ins. `test_gpu.py` checks them on a real device."""

import gc
import logging
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import burn_telemetry as bt
from burn_telemetry._capture import devices
from burn_telemetry._model.notices import Once
from burn_telemetry.integrations.logging import TelemetryHandler
from tests.capture.stand_ins import Device
from tests.probes import ROOT, notices, wait_for
from tests.programs import python


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(devices, "_pinned", devices._PinnedMemory())
    device = Device(monkeypatch)
    yield device
    assert device.breaches == []


def values(name):
    history = bt.load("run")
    return history.series(name).value.tolist() if name in history.names else []


def test_values_are_journaled_in_order_once_copied_with_no_further_call(device):
    with bt.Run(dir="run") as run:
        run.log({"loss": torch.tensor(0.5)})
        loss, host = device.tensor(1.0), np.ones(3)
        run.log({"loss": loss, "host": host}, counters={"token": device.tensor(64)})
        loss.add_(1)
        host += 1
        run.log({"loss": loss, "weights": bt.Histogram([device.tensor([1.0, 3.0]), host])})
        host += 1
        run.log({"loss": torch.tensor(3.0)})
        assert values("loss") == [0.5]
        device.finish()
        wait_for(lambda: len(values("loss")) == 4)
    history = bt.load("run")
    assert [(p.step, p.value) for p in history.series("loss")] == [(0, 0.5), (1, 1), (2, 2), (3, 3)]
    assert history.series("loss")[1].counters == {"token": 64}
    assert history.last["host"].data.tolist() == [1, 1, 1]
    assert history.last["weights"].sum == 10.0


def test_all_scalars_of_a_call_are_one_exact_copy(device):
    given = {
        "flag": (True, torch.bool),
        "half": (1e6, torch.bfloat16),
        "count": (2**60 + 1, torch.int64),
        "a": ([[0.5]], torch.float32),
        "b": (1.5, torch.float32),
        "fine": (0.1, torch.float64),
    }
    with bt.Run(dir="run") as run:
        data = {name: device.tensor(*value) for name, value in given.items()}
        run.log(data, counters={"token": device.tensor(7)})
        assert device.started == 1
        device.finish()
    expected = {"flag": 1, "half": 999424, "count": 2**60 + 1, "a": 0.5, "b": 1.5, "fine": 0.1}
    assert bt.load("run").last == expected


def test_repeated_calls_never_wait_and_give_their_pinned_memory_back(device):
    gc.disable()
    try:
        with bt.Run(dir="run") as run:
            for step in range(20):
                run.log({"loss": device.tensor(float(step)), "lr": 0.1})
                if step % 3 == 0:
                    device.finish()
            device.finish()
            assert device.pinned <= 6
    finally:
        gc.enable()
    assert values("loss") == list(range(20))


def test_nothing_touches_the_device_during_a_capture(device, caplog):
    with bt.Run(dir="run") as run:
        loss = device.tensor(1.0)
        run.log({"loss": loss})
        device.finish()
        run.log({"loss": loss})
        device.capturing = True
        run.log({"lr": 0.1, "captured": loss})
        run.update("mean", loss)
        device.finish()
        wait_for(lambda: values("lr") == [0.1])
        device.capturing = False
    assert bt.load("run").last == {"loss": 1.0, "lr": 0.1}
    assert ["after the graph's replay" in notice for notice in notices(caplog)] == [True, True]


def test_another_thread_of_the_app_does_not_ask_the_device(device):
    with bt.Run(dir="run") as run:
        run.log({"loss": device.tensor(1.0)})
        record = logging.makeLogRecord({"msg": "hello", "levelno": logging.INFO})
        other = threading.Thread(target=TelemetryHandler().handle, args=(record,))
        device.capturing = True
        other.start()
        other.join()
        device.capturing = False
        device.finish()
    assert bt.load("run").names == ["log/info", "loss"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_frees_nothing_pinned(device):
    with bt.Run(dir="run") as run:
        run.log({"done": device.tensor(1.0), "weights": device.tensor([1.0, 2.0])})
        device.finish()
        run.log({"waiting": device.tensor(2.0)})
        assert device.pinned
        if not (child := os.fork()):
            run.log({"child": 3.0})
            vars(devices).clear()  # as when an interpreter shuts down
            gc.collect()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        device.finish()
    assert bt.load("run").names == ["child", "done", "waiting", "weights"]


def test_meters_take_device_values(device):
    with bt.Run(dir="run") as run:
        run.update("loss", device.tensor(1.0), device.tensor(3))
        assert device.started == 1
        run.update("loss", 5.0)
        run.report()
        run.update("loss", 7.0)
        run.end_epoch()
        device.finish()
    assert bt.load("run").last == {"loss": 2.0, "loss_epoch": 3.0}


def test_an_image_keeps_its_layout_and_overlays(device):
    box = {"xyxy": device.tensor([0, 0, 2, 2]), "score": device.tensor(0.5)}
    pixels = device.tensor(np.ones((3, 4, 3)))
    with bt.Run(dir="run") as run:
        run.log({"image": bt.Image(pixels, boxes=[box])})
        device.finish()
    image = bt.load("run").last["image"]
    assert (image.data.shape, image.boxes) == ((4, 3, 3), [{"xyxy": [0, 0, 2, 2], "score": 0.5}])


@pytest.mark.parametrize(("failed", "said"), [(False, "does not answer"), (True, "failed device")])
def test_a_hung_or_failed_device_does_not_hold_up_the_close(device, caplog, failed, said):
    with bt.Run(dir="run", close_timeout=0.05) as run:
        run.log({"loss": device.tensor(1.0)})
        device.failed = failed
        run.log({"lr": 0.1})
        assert run.flush(0.01) is failed
    history = bt.load("run")
    assert history.last == {"lr": 0.1}
    assert said in notices(caplog)[0]
    assert said in history.problems[0]


def test_all_that_has_arrived_is_stored_together_however_many_wait(device, monkeypatch):
    looks = []
    real = devices.Backlog.catch_up
    with bt.Run(dir="run") as run:
        for layer in range(300):
            run.log({f"norm/{layer}": device.tensor(1.0)}, step=0)
        with run._recorder.lock:
            device.finish()
            monkeypatch.setattr(
                devices.Backlog, "catch_up", lambda self: looks.append(len(self)) or real(self)
            )
        wait_for(lambda: len(bt.load("run").names) == 300)
        assert len(looks) <= 2  # one sees the marks, and the next stores the values


def test_a_close_from_another_thread_keeps_all_that_has_arrived(device):
    run = bt.Run(dir="run", close_timeout=0.01)
    for step in range(300):
        run.log({"loss": device.tensor(float(step))})
    device.finish()
    run.log({"loss": device.tensor(300.0), "lr": 0.1})
    closer = threading.Thread(target=run.close)
    closer.start()
    closer.join()
    assert (values("loss"), values("lr")) == (list(range(300)), [0.1])
    assert bt.load("run").problems == [
        "'loss' at step 300 is not stored: it was on a device that does not answer"
    ]


@pytest.mark.parametrize("strict", [False, True])
def test_a_device_error_keeps_what_arrived_before_it_and_what_was_on_the_host(device, strict):
    with bt.Run(dir="run", strict=strict) as run:
        run.update("mean", device.tensor(2.0))
        run.log({"norm": device.tensor(float("inf")), "w": device.tensor([1.0, 2.0])}, step=7)
        arrived = device._queue.copy()
        run.log({"norm": device.tensor(1.0), "lr": 0.1}, 8, counters={"token": device.tensor(9)})
        run.update("mean", device.tensor(4.0))
        device._queue, device.failed = arrived, True
        device.finish()
        run.report(8)
    history = bt.load("run")
    assert (values("norm"), values("lr"), values("mean")) == ([float("inf")], [0.1], [2.0])
    assert history.last["w"].data.tolist() == [1, 2]
    assert [problem.split(" is not stored")[0] for problem in history.problems] == [
        "'norm' at step 8",
        "'token' at step 8",
        "'mean' at step 8",
    ]
    assert "illegal memory access" in history.problems[0]


def test_logging_after_a_device_error_frees_no_pinned_memory(device):
    with bt.Run(dir="run") as run:
        run.log({"loss": device.tensor(1.0), "w": device.tensor([1.0, 2.0])})
        device.finish()
        run.flush()
        device.failed = True
        for _ in range(3):
            run.log({"loss": device.tensor(2.0), "lr": 0.1})
    gc.collect()
    assert (values("loss"), values("lr")) == ([1.0], [0.1] * 3)


EXIT_AFTER_AN_ERROR = """
import os, pytest
import burn_telemetry as bt
from tests.capture.stand_ins import Device

class Abort:
    def __del__(self, exit=os._exit):
        exit(134)

device = Device(pytest.MonkeyPatch())
real = device._copy

def copy(tensor):
    pinned = real(tensor)
    if pinned.is_floating_point():
        pinned.abort = Abort()
    return pinned

device._copy = copy
with bt.Run(dir="run") as run:
    run.log({"w": device.tensor([1.0, 2.0])})
    device.finish()
    device.failed = True
    raise SystemExit(3)
"""


@pytest.mark.slow
def test_a_device_error_keeps_the_exit_code():
    command = [sys.executable, "-c", EXIT_AFTER_AN_ERROR]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert (done.returncode, bt.load("run").names) == (3, ["w"])


def test_pinned_memory_is_bounded_and_what_does_not_fit_waits(device, monkeypatch, caplog):
    monkeypatch.setattr(devices, "MAX_PINNED", 1 << 16)
    monkeypatch.setattr(devices, "_SMALL_BLOCK", 1 << 8)
    monkeypatch.setattr(devices, "_once", Once())
    layers = [device.tensor(np.ones(size, np.float32)) for size in range(300, 3000, 100)]
    with bt.Run(dir="run") as run:
        for _ in range(3):
            run.log({"weights": bt.Histogram(layers)})
            assert set(device.breaches) == {"cpu waits for the device"}
            device.breaches.clear()
            run.log({"small": device.tensor([1.0, 2.0])})
            assert device.breaches == []
            device.finish()
    assert 1 << 14 < device.most_pinned <= 1 << 15
    assert [histogram.sum for histogram in values("weights")] == [sum(range(300, 3000, 100))] * 3
    assert ["waits for its device" in notice for notice in notices(caplog)] == [True]


def test_a_device_without_streams_is_waited_for_with_a_notice(monkeypatch, caplog):
    device = Device(monkeypatch, torch.device("xla"))
    with bt.Run(dir="run") as run:
        for _ in range(2):
            run.log({"loss": device.tensor(1.0)})
    assert values("loss") == [1.0, 1.0]
    assert ["add_step_closure" in notice for notice in notices(caplog)] == [True]


class JaxArray:
    is_fully_addressable, size, shape = True, 1, ()

    def __init__(self, value, computed):
        self.value, self.computed = value, computed

    def is_ready(self):
        assert threading.current_thread() is threading.main_thread()
        return self.computed.is_set()

    def copy(self):
        return JaxArray(self.value, self.computed)

    def copy_to_host_async(self):
        pass

    def __array__(self, dtype=None, copy=None):
        assert self.is_ready(), "this would wait"
        return np.array(self.value)


def test_a_jax_array_is_not_waited_for_and_may_be_donated(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(Array=JaxArray))
    loss = JaxArray(2.5, threading.Event())
    with bt.Run(dir="run") as run:
        run.log({"loss": loss})
        loss.value = None
        assert values("loss") == []
        loss.computed.set()
        run.log({"lr": 0.1})
        assert values("loss") == [2.5]
    assert notices(caplog) == []


DTENSORS = """
import os, sys, torch, torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
import burn_telemetry as bt

rank = int(os.fork() == 0)
dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
w = DTensor.from_local(torch.tensor([[3.0, 0.0], [0.0, 4.0]][rank]), mesh, [Shard(0)])
whole = w.sum().redistribute(mesh, [Replicate()])
gathered, parts = w.norm().full_tensor(), {"sum": w.sum(), "norm": w.norm(), "w": bt.Histogram(w)}
if rank == 0:  # alone, so that a collective would hang
    with bt.Run(dir="run") as run:
        for value in (whole, whole, whole, parts["sum"]):
            run.log({"whole": value})
        run.log({"gathered": gathered, **parts})
        run.update("meter", parts["sum"])
        run.report()
        run.log_params({"sum": parts["sum"]})
dist.barrier()
os._exit(0)
"""


@pytest.mark.slow
def test_a_dtensor_gives_its_true_value_or_is_skipped_with_the_fix():
    printed = python(
        "-c", DTENSORS, env={"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    )
    history = bt.load("run")
    assert (history.last, values("whole")) == ({"whole": 7.0, "gathered": 5.0}, [7.0] * 3)
    assert history.params == {"sum": "<DTensor>"}
    assert printed.count(".full_tensor() on every rank") == 5
