"""The rules for accelerators on a real CUDA device: `make test-gpu`."""

import gc
import statistics
import subprocess
import sys
import time

import pytest
import torch
from torch.utils.data import DataLoader

import burn_telemetry as bt
from burn_telemetry._capture.devices import MAX_PINNED
from tests.probes import notices, wait_for

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def values(name):
    history = bt.load("run")
    return history.series(name).value.tolist() if name in history.names else []


def test_no_sync():
    loss = torch.zeros((), device="cuda")
    with bt.Run(dir="run") as run:
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(100):
                run.log({"loss": loss.add_(1), "count": loss.long(), "half": loss.bfloat16()})
                run.update("mean", loss)
            run.report()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert values("loss") == values("count") == values("half") == list(range(1, 101))
    assert values("mean") == [50.5]


def test_the_last_value_is_stored_with_no_further_call():
    with bt.Run(dir="run") as run:
        torch.cuda._sleep(1_000_000_000)
        run.log({"loss": torch.ones((), device="cuda"), "w": torch.ones(1000, device="cuda")})
        wait_for(lambda: values("loss") == [1.0] and values("w"))
    assert bt.load("run").last["w"].data.sum() == 1000


def test_a_graph_can_be_captured_right_after_a_call(caplog):
    x, graph = torch.ones((), device="cuda"), torch.cuda.CUDAGraph()
    with bt.Run(dir="run") as run:
        torch.cuda._sleep(100_000_000)
        run.log({"loss": x})
        with torch.cuda.graph(graph):
            y = x * 2
            run.log({"lr": 0.1, "too_early": y})
            time.sleep(1)  # for our threads to have their turns
        graph.replay()
        run.log({"loss": y})
    assert values("loss") == [1.0, 2.0]
    assert ["being captured" in notice for notice in notices(caplog)] == [True]


def collecting(batch):
    gc.collect()
    return batch


def test_forked_workers_survive():
    options = {"num_workers": 2, "multiprocessing_context": "fork", "collate_fn": collecting}
    with bt.Run(dir="run") as run:
        for _ in range(3):
            for (item,) in DataLoader(range(4), **options):
                run.log({"loss": torch.full((), float(item), device="cuda")})
    assert values("loss") == [0, 1, 2, 3] * 3


def test_many_values_that_have_arrived_are_stored_within_a_second():
    one = torch.ones((), device="cuda")
    with bt.Run(dir="run") as run:
        torch.cuda._sleep(2_000_000_000)
        for layer in range(200):
            run.log({f"norm/{layer}": one}, step=0)
        torch.cuda.synchronize()
        time.sleep(1)
        assert len(bt.load("run").names) == 200


DEVICE_ERROR = """
import torch, burn_telemetry as bt

x, beyond = torch.ones(4, device="cuda"), torch.tensor([99], device="cuda")
with bt.Run(dir="run") as run:
    for _ in range(2):  # loads the kernels, which waits for the device
        run.log({"norm": x.sum() / 1, "w": x}, step=6)
        x[beyond * 0].sum()
    torch.cuda._sleep(500_000_000)
    run.log({"norm": x.sum() / 0, "w": x, "lr": 0.1}, step=7)
    try:
        x[beyond].sum()
        torch.cuda.synchronize()
    finally:
        run.log({"after": x, "lr": 0.2}, step=8)
"""


def test_a_device_error_keeps_the_values_before_it_and_the_exit_code():
    done = subprocess.run([sys.executable, "-c", DEVICE_ERROR], capture_output=True, text=True)
    history = bt.load("run")
    assert (done.returncode, history.status) == (1, "failed"), done.stderr
    assert (history.last["norm"], values("lr")) == (float("inf"), [0.1, 0.2])
    assert "'after'" in history.problems[0]


def test_pinned_memory_stays_within_its_bound():
    def pinned():
        return torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)

    layers = [torch.ones(3_000_000 + n, device="cuda") for n in range(60)]
    before = most = pinned()
    with bt.Run(dir="run") as run:
        for _ in range(3):
            run.log({f"w/{n}": bt.Histogram(layer) for n, layer in enumerate(layers)})
            most = max(most, pinned())
    assert 0 < most - before <= MAX_PINNED
    assert [histogram.sum for histogram in values("w/59")] == [3_000_059] * 3


def test_watch_does_not_wait_and_divides_by_the_loss_scale():
    model, scaler = torch.nn.Linear(4, 1, bias=False).cuda(), torch.amp.GradScaler(init_scale=8.0)
    x = torch.ones(4, device="cuda")
    with bt.Run(dir="run") as run:
        run.watch(model, every=1)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(3):
                scaler.scale(model(x).sum()).backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert values("grad_norm/weight") == [2.0, 4.0, 6.0]


def test_a_call_costs_less_than_waiting_for_the_device():
    """Prints the host's time for ten tensors, while the device has a millisecond or so to do."""
    from torch.utils.tensorboard import SummaryWriter

    data = {f"m{n}": torch.full((), float(n), device="cuda") for n in range(10)}
    with bt.Run(dir="run") as run, SummaryWriter("events") as writer:
        calls = {
            "run.log": lambda: run.log(data),
            ".item()": lambda: [value.item() for value in data.values()],
            "SummaryWriter": lambda: [writer.add_scalar(*pair) for pair in data.items()],
        }
        seconds = {name: [] for name in calls}
        for _ in range(200):
            for name, call in calls.items():
                torch.cuda.synchronize()
                torch.cuda._sleep(2_000_000)
                started = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(found) for name, found in seconds.items()}
    print({name: f"{median * 1e6:.0f} us" for name, median in medians.items()})
    assert values("m9") == [9.0] * 200
    assert min(medians, key=medians.get) == "run.log"
